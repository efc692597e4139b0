//! One throttle in one tenure, and the guards that keep its ledger true however a run ends.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use redrive_core::store::{RowChange, StoreError};
use redrive_core::{Address, Clock, Timestamp};
use tokio::sync::Notify;

use super::declared::Declaration;
use super::ledger::{Expected, Ledger, Use};
use crate::stored::throttle::Overrides;

pub(crate) struct Queue {
    pub(crate) address: Address,
    /// Absent if only an earlier build had it. It then lets all its waiters through.
    pub(super) declared: Option<Declaration>,
    /// Why its overrides could not be read.
    pub(super) damaged_head: Option<StoreError>,
    pub(super) clock: Arc<dyn Clock>,
    ledger: Mutex<Ledger>,
    /// The same throttle in the next tenure. It is set and read under the ledger's lock.
    heir: OnceLock<Arc<Queue>>,
    /// Rung when the dispatcher may have something to do.
    pub(super) work: Notify,
    /// Set and rung at the first change since the metrics were last taken.
    pub(super) has_changed: AtomicBool,
    pub(super) changed: Notify,
}

impl Queue {
    pub(super) fn new(
        address: Address,
        declared: Option<Declaration>,
        damaged_head: Option<StoreError>,
        clock: Arc<dyn Clock>,
        ledger: Ledger,
    ) -> Self {
        let (heir, work, changed, has_changed) = Default::default();
        let ledger = Mutex::new(ledger);
        Self { address, declared, damaged_head, clock, ledger, heir, work, has_changed, changed }
    }

    pub(super) fn set_overrides(&self, overrides: Overrides) {
        if let Some(declared) = &self.declared {
            let mut overrides = declared.allowed(overrides);
            overrides.limits = declared.limits_under(&self.address, overrides.limits);
            self.change(|ledger, _| ledger.set_overrides(overrides));
        }
    }

    /// Has `heir` count this tenure's attempts until they end. One that blocks its thread cannot be dropped.
    pub(super) fn hand_over(&self, heir: &Arc<Self>) {
        self.read(|ledger, _| {
            for key in ledger.attempts() {
                heir.restore_permit(key, Use::Attempt);
            }
            self.heir.get_or_init(|| heir.clone());
        });
    }

    /// The queue that must also count a permit in this use.
    fn heir_of(&self, used: Use) -> Option<&Arc<Self>> {
        self.heir.get().filter(|_| used == Use::Attempt)
    }

    pub(super) fn restore_permit(&self, key: &Arc<str>, used: Use) {
        self.change(|ledger, _| {
            ledger.restore_permit(key, used);
            self.heir_of(used).inspect(|heir| heir.restore_permit(key, used));
        });
    }

    fn give_back(&self, key: &Arc<str>, used: Use) {
        self.change(|ledger, _| {
            ledger.give_back(key, used);
            self.heir_of(used).inspect(|heir| heir.give_back(key, used));
        });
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
        self.note_change();
        result
    }

    /// Has the metrics taken again soon.
    pub(crate) fn note_change(&self) {
        if !self.has_changed.load(Ordering::Relaxed) && !self.has_changed.swap(true, Ordering::Relaxed) {
            self.changed.notify_one();
        }
    }

    /// A permit, if one can be had without passing anyone. If not, the run must join the queue.
    pub(crate) fn take(self: &Arc<Self>, key: &Arc<str>, undo: bool) -> Result<Permit, Arrival> {
        match self.change(|ledger, now| ledger.take(key, undo, now)) {
            Ok(()) => Ok(Permit::new(self.clone(), key.clone(), Use::Unstarted)),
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
    used: Use,
}

impl Permit {
    /// The guard of a permit that the ledger has counted.
    pub(super) fn new(queue: Arc<Queue>, key: Arc<str>, used: Use) -> Self {
        Self { queue, key, used }
    }

    /// What the commit that records the start must store, so that a restart knows of it.
    pub(crate) fn row_for_start(&self, now: Timestamp) -> Option<RowChange> {
        let starts = self.queue.read(|ledger, _| ledger.row_for_start(now))?;
        Some(starts.save(&self.queue.address))
    }

    /// Its attempt begins.
    pub(crate) fn start(&mut self) {
        self.start_as(Use::Attempt);
    }

    /// Counts the start against the rate. Until now, the permit has counted as if it started at every moment.
    pub(super) fn start_as(&mut self, used: Use) {
        if self.used == Use::Unstarted {
            self.queue.change(|ledger, now| {
                ledger.start(&self.key, used, now);
                self.used = used;
                self.queue.heir_of(used).inspect(|heir| heir.restore_permit(&self.key, used));
            });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.queue.give_back(&self.key, self.used);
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
