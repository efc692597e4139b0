//! Running one attempt of a step, and the permits that bound how many run at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use redrive_core::host::Value;
use redrive_core::{Payload, panic};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::{Instrument, Span};

use crate::StepError;
use crate::decide::{Launch, Permits};
use crate::plan::code::StepCode;
use crate::plan::step::Setback;
use crate::stored::journal::ThreadId;
use crate::stored::shape::NodeId;

type Place = (ThreadId, NodeId);

/// The engine's permit, and the step's own if it has a `max_concurrent`.
pub(crate) struct Permit {
    _permits: (Option<OwnedSemaphorePermit>, Option<OwnedSemaphorePermit>),
}

/// A permit that was waited for.
pub(crate) struct Granted(Place, Permit);

pub(crate) struct Ended {
    pub(crate) thread: ThreadId,
    pub(crate) node: NodeId,
    pub(crate) result: Result<Option<Payload>, StepError>,
}

/// One run's permits.
pub(crate) struct Gate {
    engine: Arc<Semaphore>,
    /// Nothing new may start.
    pub(crate) shut: bool,
    held: BTreeMap<Place, Permit>,
    queued: BTreeSet<Place>,
    /// Waits that have yet to be handed to the host.
    pub(crate) waits: Vec<BoxFuture<'static, Value>>,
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

    /// The task that runs `launch` under its permit.
    pub(crate) fn task(
        &mut self,
        launch: Launch,
        saga: &'static str,
        step: &str,
        run: &Span,
    ) -> impl Future<Output = Value> + use<> {
        let Launch { thread, node, undo, number, attempt, timeout } = launch;
        let permit = self.held.remove(&(thread, node));
        let span = tracing::info_span!(parent: run, "attempt", step, undo, number);
        if number > 1 {
            metrics::counter!("redrive_step_retries_total", "saga" => saga).increment(1);
        }
        let task = async move {
            let began = tokio::time::Instant::now();
            // Caught outside the timeout, since dropping the attempt runs the user's code too.
            let result = panic::catch_async(async move {
                let Some(limit) = timeout else { return Ok(attempt.await) };
                let ended = tokio::time::timeout(limit, attempt).await;
                ended.map_err(|_| format!("it timed out after {limit:?}"))
            });
            let result = result.await.unwrap_or_else(|message| Err(format!("it panicked: {message}")));
            drop(permit);
            let result = result.unwrap_or_else(|error| Err(StepError(Setback::Unknown(error))));
            let outcome = match &result {
                Ok(_) => "confirmed",
                Err(StepError(Setback::Rejected { .. })) => "rejected",
                Err(StepError(Setback::RetryAfter(_))) => "deferred",
                Err(_) => "unknown",
            };
            tracing::debug!(outcome, "the attempt ended");
            metrics::histogram!("redrive_step_seconds", "saga" => saga, "outcome" => outcome)
                .record(began.elapsed());
            Box::new(Ended { thread, node, result }) as Value
        };
        task.instrument(span)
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
            Box::new(Granted(place, Permit { _permits: (own, engine.acquire_owned().await.ok()) })) as Value
        }));
        false
    }
}
