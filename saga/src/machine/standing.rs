//! Where a run's threads stand with their throttles.

use redrive_core::Address;

use super::{Machine, Stamp};
use crate::stored::journal::ThreadId;
use crate::stored::throttle::{self, Holding, Queued, Standing, WHOLE_RUN};

impl Machine {
    pub(super) fn stand(&mut self, thread: ThreadId, standing: Option<&Standing>, stamp: Stamp) {
        let earlier = match standing {
            Some(standing) => self.standings.insert(thread, standing.clone()),
            None => self.standings.remove(&thread),
        };
        // The time in a queue does not count against the step's retry deadline.
        if let Some(Standing::Queued(queued)) = earlier
            && let Some(work) = self.threads.get_mut(&thread).and_then(|thread| thread.work.as_mut())
            && let Some(first_started) = &mut work.first_started
        {
            *first_started = *first_started + stamp.time.since(queued.since);
        }
    }

    pub(crate) fn queued(&self, thread: ThreadId) -> Option<&Queued> {
        match self.standings.get(&thread) {
            Some(Standing::Queued(queued)) => Some(queued),
            _ => None,
        }
    }

    /// The permits that it holds for the whole run.
    pub(crate) fn run_permits(&self) -> Option<&Holding> {
        match self.standings.get(&WHOLE_RUN) {
            Some(Standing::Holding(holding)) => Some(holding),
            _ => None,
        }
    }

    /// Whether the run has yet to be admitted by its own throttles.
    pub(crate) fn awaits_admission(&self) -> bool {
        matches!(self.standings.get(&WHOLE_RUN), Some(Standing::Unadmitted | Standing::Queued(_)))
    }

    /// Whether the thread waits for one of the application's throttles. A step that waits for
    /// `max_concurrent` or `Limit::Steps` counts as running.
    pub(super) fn is_throttled(&self, thread: ThreadId) -> bool {
        self.awaits_admission()
            || self.queued(thread).is_some_and(|queued| throttle::is_named(&queued.throttle))
    }

    /// The throttles and the signals' keys that it waits at, each once.
    pub(crate) fn waiting_for(&self) -> Vec<Address> {
        let queued = self.standings.keys().filter_map(|thread| self.queued(*thread));
        let mut all = Vec::from_iter(queued.map(|queued| queued.throttle.clone()).chain(self.awaited_keys()));
        all.sort();
        all.dedup();
        all
    }
}
