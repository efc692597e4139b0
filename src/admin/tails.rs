//! Keeping a reader's place in the log, or in a run's history, from one page to the next.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use redrive_saga::Narrator;

use crate::{Address, Offset, Timestamp};

/// How many readers can go on side by side, and each keep its place.
const MOST_TAILS: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Reached {
    Log(Offset),
    /// A run, and the number and time of an event. The time tells it from an earlier run with the id.
    History(Address, u64, Timestamp),
}

/// What the latest readers knew of their runs. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tails(Arc<Mutex<VecDeque<(Reached, Narrator)>>>);

impl Tails {
    pub(super) fn take(&self, after: &Reached) -> Narrator {
        let mut tails = self.0.lock();
        let place = tails.iter().position(|(reached, _)| reached == after);
        place.and_then(|place| tails.remove(place)).map(|(_, narrator)| narrator).unwrap_or_default()
    }

    pub(super) fn keep(&self, reached: Reached, narrator: Narrator) {
        let mut tails = self.0.lock();
        tails.push_front((reached, narrator));
        tails.truncate(MOST_TAILS);
    }
}
