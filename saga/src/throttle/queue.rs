//! One throttle in one tenure, and the guards that keep its ledger true however a run ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use redrive_core::store::RowChange;
use redrive_core::{Address, Clock, Timestamp};
use tokio::sync::Notify;

use super::ledger::{Expected, Ledger};

pub(crate) struct Queue {
    pub(crate) address: Address,
    /// This build has it. One that only an earlier build had lets all its waiters through.
    pub(super) is_declared: bool,
    pub(super) clock: Arc<dyn Clock>,
    ledger: Mutex<Ledger>,
    /// Rung when the dispatcher may have something to do.
    pub(super) work: Notify,
    /// Set and rung at the first change since the metrics were last taken.
    pub(super) has_changed: AtomicBool,
    pub(super) changed: Notify,
}

impl Queue {
    pub(super) fn new(address: Address, is_declared: bool, clock: Arc<dyn Clock>, ledger: Ledger) -> Self {
        let (work, changed, has_changed) = Default::default();
        Self { address, is_declared, clock, ledger: Mutex::new(ledger), work, has_changed, changed }
    }

    /// Looks at the ledger, which is given a way to tell the time.
    pub(super) fn read<T>(&self, look: impl FnOnce(&mut Ledger, &dyn Fn() -> Timestamp) -> T) -> T {
        look(&mut self.ledger.lock(), &|| self.clock.now())
    }

    /// Changes the ledger, and tells those who follow it.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Ledger, &dyn Fn() -> Timestamp) -> T) -> T {
        let (result, has_work) = self.read(|ledger, now| (change(ledger, now), ledger.has_work()));
        if has_work {
            self.work.notify_one();
        }
        if !self.has_changed.load(Ordering::Relaxed) && !self.has_changed.swap(true, Ordering::Relaxed) {
            self.changed.notify_one();
        }
        result
    }

    /// A permit, if one can be had without passing anyone. If not, the run must join the queue.
    pub(crate) fn take(self: &Arc<Self>, key: &Arc<str>, undo: bool) -> Result<Permit, Arrival> {
        match self.change(|ledger, now| ledger.take(key, undo, now)) {
            Ok(()) => Ok(Permit::new(self.clone(), key.clone(), false)),
            Err(expected) => Err(Arrival { queue: self.clone(), key: key.clone(), expected }),
        }
    }

    pub(crate) fn bounds_concurrency(&self) -> bool {
        self.read(|ledger, _| ledger.limits().bounds_concurrency())
    }
}

/// A place among those that a throttle has admitted. It goes back when this is dropped.
pub(crate) struct Permit {
    pub(crate) queue: Arc<Queue>,
    pub(crate) key: Arc<str>,
    has_started: bool,
}

impl Permit {
    /// The guard of a permit that the ledger has counted.
    pub(super) fn new(queue: Arc<Queue>, key: Arc<str>, has_started: bool) -> Self {
        Self { queue, key, has_started }
    }

    /// What the commit that records the start must store, so that a restart knows of it.
    pub(crate) fn row_for_start(&self, now: Timestamp) -> Option<RowChange> {
        let starts = self.queue.read(|ledger, _| ledger.row_for_start(now))?;
        Some(starts.save(&self.queue.address))
    }

    /// Counts the start against the rate. Until now, the permit has counted as if it started at every moment.
    pub(crate) fn start(&mut self) {
        if !std::mem::replace(&mut self.has_started, true) {
            self.queue.change(Ledger::start);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.queue.change(|ledger, _| ledger.give_back(&self.key, self.has_started));
    }
}

/// A waiter on its way into a queue. It is dropped once the commit of its row has ended in any way.
pub(crate) struct Arrival {
    queue: Arc<Queue>,
    key: Arc<str>,
    expected: Expected,
}

impl Drop for Arrival {
    fn drop(&mut self) {
        self.queue.change(|ledger, _| ledger.arrive(&self.key, self.expected));
    }
}
