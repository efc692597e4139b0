//! How owners tell the scheduler of their next timers.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Timestamp;

#[derive(Default)]
pub(in crate::host) struct Alarm {
    state: Mutex<State>,
    rung: Notify,
}

#[derive(Default)]
struct State {
    /// The earliest instant that has been reported since the scheduler last looked.
    earliest: Option<Timestamp>,
    /// When the scheduler looks next, unless it is looking now.
    next_look: Option<Timestamp>,
}

impl Alarm {
    /// Has the scheduler look at `due`. This is cheap if it would anyway.
    pub(in crate::host) fn report(&self, due: Timestamp) {
        let mut state = self.state.lock();
        state.earliest = Some(state.earliest.map_or(due, |earliest| earliest.min(due)));
        if state.next_look.is_some_and(|next_look| due < next_look) {
            state.next_look = Some(due);
            self.rung.notify_one();
        }
    }

    /// Notes that the scheduler is looking, and returns the earliest instant that it must cover.
    pub(in crate::host) fn begin_look(&self) -> Option<Timestamp> {
        std::mem::take(&mut *self.state.lock()).earliest
    }

    /// When the scheduler must look next, given the first timer that it knows of.
    pub(in crate::host) fn next_look(&self, known: Timestamp) -> Timestamp {
        let mut state = self.state.lock();
        let next_look = state.earliest.map_or(known, |earliest| earliest.min(known));
        *state.next_look.insert(next_look)
    }

    /// Ends when [`next_look`](Self::next_look) may have become earlier.
    pub(in crate::host) async fn rung(&self) {
        self.rung.notified().await;
    }
}
