//! One run's permits, from when it gets them until its attempts begin.

use std::collections::BTreeMap;
use std::sync::Arc;

use redrive_core::{Address, Timestamp};
use smallvec::SmallVec;
use tokio::sync::OwnedSemaphorePermit;

use crate::decide::Permits;
use crate::machine::Machine;
use crate::run::runtime::Runtime;
use crate::stored::journal::ThreadId;
use crate::stored::throttle::{Serial, WHOLE_RUN};
use crate::throttle::queue::{Arrival, Permit};

pub(crate) type Held = SmallVec<[Permit; 1]>;

pub(crate) struct Gate {
    runtime: Arc<Runtime>,
    /// Nothing new may start.
    pub(crate) is_shut: bool,
    held: BTreeMap<ThreadId, Held>,
    /// The queues that the commit under way joins.
    arrivals: Vec<Arrival>,
    seat: Option<OwnedSemaphorePermit>,
}

impl Gate {
    pub(crate) fn new(runtime: Arc<Runtime>) -> Self {
        Self { runtime, is_shut: false, held: BTreeMap::new(), arrivals: Vec::new(), seat: None }
    }

    pub(crate) fn accept(&mut self, thread: ThreadId, permit: Permit) {
        if !self.has(thread, &permit.queue.address) {
            self.held.entry(thread).or_default().push(permit);
        }
    }

    /// Takes out the permits of a thread that has been admitted.
    pub(crate) fn take_held(&mut self, thread: ThreadId) -> Held {
        self.held.remove(&thread).unwrap_or_default()
    }

    /// Keeps only the permits of threads that wait for another, and a seat for a `small` run that waits.
    pub(crate) fn tidy(&mut self, machine: &Machine, is_small: bool) {
        self.held.retain(|thread, permits| !permits.is_empty() && machine.queued(*thread).is_some());
        let is_queued = machine.standings.keys().any(|thread| machine.queued(*thread).is_some());
        if !(is_queued && is_small) {
            self.seat = None;
        } else if self.seat.is_none() && !self.arrivals.is_empty() {
            self.seat = self.runtime.queues.seat();
        }
    }

    /// Tells the throttles that the rows of this commit are there to be read.
    pub(crate) fn announce_arrivals(&mut self) {
        self.arrivals.clear();
    }

    pub(crate) fn keeps_run_in_memory(&self) -> bool {
        self.seat.is_some() || !self.held.is_empty()
    }

    fn permits_of(&self, thread: ThreadId) -> impl Iterator<Item = &Permit> {
        self.held.get(&thread).into_iter().flatten()
    }
}

impl Permits for Gate {
    fn is_shut(&self) -> bool {
        self.is_shut
    }

    fn of_all_steps(&self) -> (&Address, &Arc<str>) {
        (&self.runtime.queues.all_steps.address, &self.runtime.name)
    }

    fn has(&self, thread: ThreadId, throttle: &Address) -> bool {
        self.permits_of(thread).any(|permit| permit.queue.address == *throttle)
    }

    fn take(&mut self, thread: ThreadId, throttle: &Address, key: &Arc<str>, undo: bool) -> bool {
        // In a cluster only `Limit::Steps` has a queue here, and the others lend their permits.
        let Some(queue) = self.runtime.queues.get(throttle) else {
            return self.runtime.queues.company.is_none();
        };
        match queue.take(key, undo) {
            Ok(permit) => self.held.entry(thread).or_default().push(permit),
            Err(arrival) => {
                self.arrivals.push(arrival);
                return false;
            }
        }
        true
    }

    fn give_back(&mut self, thread: ThreadId, keep: &dyn Fn(&Address) -> bool) {
        if let Some(permits) = self.held.get_mut(&thread) {
            permits.retain(|permit| keep(&permit.queue.address));
        }
    }

    /// `Limit::Steps` is left out, so that a step with no throttle stores nothing for it. So is a rate
    /// alone on a whole run, which is done with once the run has begun.
    fn to_store(&self, thread: ThreadId) -> Vec<(Address, Arc<str>)> {
        let is_stored = |permit: &&Permit| match thread {
            WHOLE_RUN => permit.queue.bounds_concurrency(),
            _ => !Arc::ptr_eq(&permit.queue, &self.runtime.queues.all_steps),
        };
        let stored = self.permits_of(thread).filter(is_stored);
        stored.map(|permit| (permit.queue.address.clone(), permit.key.clone())).collect()
    }

    fn next_arrival(&self, now: Timestamp) -> (Serial, Timestamp) {
        self.runtime.queues.next_arrival(now)
    }
}
