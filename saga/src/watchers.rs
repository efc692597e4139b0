//! Those who wait for news of a run. They are kept apart from its activation, so that a run can
//! leave memory, or be reloaded, while someone waits for it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use redrive_core::{Address, Payload};
use tokio::sync::watch;

use crate::machine::Machine;
use crate::{Outcome, Status};

/// A run as of one commit.
pub(crate) struct Report {
    pub(crate) sequence: u64,
    pub(crate) status: Status,
    pub(crate) position: Vec<String>,
    pub(crate) data: Payload,
    pub(crate) outcome: Option<Outcome<()>>,
}

impl Report {
    pub(crate) fn of(machine: &Machine, sequence: u64) -> Self {
        Self {
            sequence,
            status: machine.status(),
            position: machine.position(),
            data: machine.root_data().clone(),
            outcome: machine.outcome(),
        }
    }
}

type Latest = Option<Arc<Report>>;

struct Watched {
    latest: watch::Sender<Latest>,
    subscribers: usize,
    /// How many of them want every change, not only an outcome.
    eager: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Watchers(Arc<Mutex<HashMap<Address, Watched>>>);

impl Watchers {
    pub(crate) fn subscribe(&self, address: &Address, eager: bool) -> Subscription {
        let mut all = self.0.lock();
        let watched = all.entry(address.clone()).or_insert_with(|| Watched {
            latest: watch::Sender::new(None),
            subscribers: 0,
            eager: 0,
        });
        watched.subscribers += 1;
        watched.eager += usize::from(eager);
        Subscription {
            latest: watched.latest.subscribe(),
            watchers: self.clone(),
            address: address.clone(),
            eager,
        }
    }

    pub(crate) fn publish(&self, address: &Address, has_outcome: bool, report: impl FnOnce() -> Report) {
        let wanted = self
            .0
            .lock()
            .get(address)
            .filter(|watched| has_outcome || watched.eager > 0)
            .map(|watched| watched.latest.clone());
        wanted.inspect(|latest| drop(latest.send_replace(Some(Arc::new(report())))));
    }
}

pub(crate) struct Subscription {
    latest: watch::Receiver<Latest>,
    watchers: Watchers,
    address: Address,
    eager: bool,
}

impl Subscription {
    /// The next report that is later than the one at `sequence`.
    pub(crate) async fn after(&mut self, sequence: u64) -> Arc<Report> {
        // The sender lives as long as any subscription does.
        while self.latest.changed().await.is_ok() {
            if let Some(report) =
                self.latest.borrow_and_update().as_ref().filter(|report| report.sequence > sequence)
            {
                return report.clone();
            }
        }
        std::future::pending().await
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut all = self.watchers.0.lock();
        let Some(watched) = all.get_mut(&self.address) else { return };
        watched.subscribers -= 1;
        watched.eager -= usize::from(self.eager);
        if watched.subscribers == 0 {
            all.remove(&self.address);
        }
    }
}
