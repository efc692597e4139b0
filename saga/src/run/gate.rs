//! The permits that bound how many attempts run at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::decide::Permits;
use crate::plan::code::StepCode;
use crate::stored::journal::ThreadId;
use crate::stored::shape::NodeId;

type Place = (ThreadId, NodeId);

/// The engine's permit, and the step's own if it has a `max_concurrent`.
pub(crate) struct Permit {
    _permits: (Option<OwnedSemaphorePermit>, Option<OwnedSemaphorePermit>),
}

/// A permit that was waited for.
pub(crate) struct Granted(Place, Permit);

/// One run's permits.
pub(crate) struct Gate {
    engine: Arc<Semaphore>,
    /// Nothing new may start.
    pub(crate) shut: bool,
    held: BTreeMap<Place, Permit>,
    queued: BTreeSet<Place>,
    /// Waits that have yet to be handed to the host.
    pub(crate) waits: Vec<BoxFuture<'static, Granted>>,
}

impl Gate {
    pub(crate) fn new(engine: Arc<Semaphore>) -> Self {
        Self { engine, shut: false, held: BTreeMap::new(), queued: BTreeSet::new(), waits: Vec::new() }
    }

    pub(crate) fn grant(&mut self, Granted(place, permit): Granted) {
        self.queued.remove(&place);
        self.held.insert(place, permit);
    }

    /// Gives back permits that came too late to be of use.
    pub(crate) fn release_unused(&mut self) {
        self.held.clear();
    }

    pub(crate) fn take(&mut self, thread: ThreadId, node: NodeId) -> Option<Permit> {
        self.held.remove(&(thread, node))
    }
}

impl Permits for Gate {
    fn acquire(&mut self, thread: ThreadId, node: NodeId, code: &StepCode) -> bool {
        let place = (thread, node);
        if self.shut || self.queued.contains(&place) {
            return false;
        }
        if self.held.contains_key(&place) {
            return true;
        }
        let own = code.permits.clone().map(Semaphore::try_acquire_owned).transpose();
        if let Ok(own) = own
            && let Ok(shared) = self.engine.clone().try_acquire_owned()
        {
            self.held.insert(place, Permit { _permits: (own, Some(shared)) });
            return true;
        }
        let (own, engine) = (code.permits.clone(), self.engine.clone());
        self.queued.insert(place);
        // The step's own permit comes first, so that a throttled step holds none of the engine's.
        self.waits.push(Box::pin(async move {
            let own = match own {
                Some(own) => own.acquire_owned().await.ok(),
                None => None,
            };
            Granted(place, Permit { _permits: (own, engine.acquire_owned().await.ok()) })
        }));
        false
    }
}
