//! Those who wait for news of a run. They are kept apart from its activation, so that a run can
//! leave memory, or be reloaded, while someone waits for it.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use redrive_core::{Address, Payload};
use tokio::sync::Notify;

use crate::machine::Machine;
use crate::{Outcome, Status};

/// A run as of one commit.
pub(crate) struct Report {
    pub(crate) sequence: u64,
    pub(crate) status: Status,
    pub(crate) paused: bool,
    pub(crate) unread_signals: Vec<(String, usize)>,
    pub(crate) position: Vec<String>,
    pub(crate) data: Payload,
    pub(crate) outcome: Option<Outcome<()>>,
}

impl Report {
    pub(crate) fn of(machine: &Machine, sequence: u64) -> Self {
        Self {
            sequence,
            status: machine.status(),
            paused: machine.is_paused(),
            unread_signals: machine.unread_counts(),
            position: machine.position(),
            data: machine.root_data().clone(),
            outcome: machine.outcome(),
        }
    }
}

/// Where one subscriber's latest report waits for it.
#[derive(Default)]
struct Slot {
    latest: Mutex<Option<Arc<Report>>>,
    filled: Notify,
    /// Whether it wants every change, not only an outcome.
    eager: bool,
}

#[derive(Default)]
struct Slots {
    by_run: Mutex<HashMap<Address, Vec<Arc<Slot>>>>,
    /// How many are eager. While none is, most commits need not take the lock.
    eager: AtomicUsize,
}

#[derive(Clone, Default)]
pub(crate) struct Watchers(Arc<Slots>);

impl Watchers {
    pub(crate) fn subscribe(&self, address: &Address, eager: bool) -> Subscription {
        let slot = Arc::new(Slot { eager, ..Slot::default() });
        if eager {
            self.0.eager.fetch_add(1, Ordering::SeqCst);
        }
        self.0.by_run.lock().entry(address.clone()).or_default().push(slot.clone());
        Subscription { slot, watchers: self.clone(), address: address.clone() }
    }

    pub(crate) fn publish(&self, address: &Address, has_outcome: bool, report: impl FnOnce() -> Report) {
        if !has_outcome && self.0.eager.load(Ordering::SeqCst) == 0 {
            return;
        }
        let slots = self.0.by_run.lock().get(address).cloned().unwrap_or_default();
        let report = LazyCell::new(|| Arc::new(report()));
        for slot in slots.iter().filter(|slot| has_outcome || slot.eager) {
            *slot.latest.lock() = Some(Arc::clone(&report));
            slot.filled.notify_one();
        }
    }
}

pub(crate) struct Subscription {
    slot: Arc<Slot>,
    watchers: Watchers,
    address: Address,
}

impl Subscription {
    /// The next report that is later than the one at `sequence`.
    pub(crate) async fn after(&mut self, sequence: u64) -> Arc<Report> {
        loop {
            if let Some(report) = self.slot.latest.lock().take().filter(|report| report.sequence > sequence) {
                return report;
            }
            self.slot.filled.notified().await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.slot.eager {
            self.watchers.0.eager.fetch_sub(1, Ordering::SeqCst);
        }
        let mut by_run = self.watchers.0.by_run.lock();
        let Some(slots) = by_run.get_mut(&self.address) else { return };
        slots.retain(|slot| !Arc::ptr_eq(slot, &self.slot));
        if slots.is_empty() {
            by_run.remove(&self.address);
        }
    }
}
