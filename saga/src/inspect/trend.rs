//! What runs have done in each stretch of time, counted from their events with no replay.

use std::collections::HashMap;
use std::time::Duration;

use redrive_core::store::{Event, StoreError};
use redrive_core::{Codec, Family, Timestamp};

use crate::stored::journal::{self, Entry};

const STRETCHES: u32 = 30;

/// Equal stretches of time, the earliest first.
#[derive(Debug, Default)]
pub struct Trend {
    /// How long they are together.
    pub span: Duration,
    /// What happened in each.
    pub stretches: Vec<Stretch>,
}

/// What happened in one stretch of time.
#[derive(Clone, Debug, Default)]
pub struct Stretch {
    /// Runs that began.
    pub begun: u64,
    /// Runs that completed, or were undone.
    pub ended: u64,
    /// Attempts that failed.
    pub failures: u64,
    /// How long each step, undo or call took that succeeded.
    pub step_times: Vec<Duration>,
}

impl Trend {
    /// The trend of `events`, which are in the log's order, from `since` to `now`.
    pub fn of<'a>(
        events: impl Iterator<Item = &'a Event>,
        since: Timestamp,
        now: Timestamp,
    ) -> Result<Self, StoreError> {
        let span = now.since(since).max(Duration::from_secs(1));
        let (mut stretches, mut attempts) = (vec![Stretch::default(); STRETCHES as usize], HashMap::new());
        for event in events.filter(|event| {
            event.address.kind().family() == Family::Saga && event.data.payload.codec() != Codec::Sealed
        }) {
            let index = (event.time.since(since).div_duration_f64(span / STRETCHES) as usize)
                .min(stretches.len() - 1);
            let mut too_early = Stretch::default();
            let stretch = if event.time < since { &mut too_early } else { &mut stretches[index] };
            for entry in journal::decode(event)? {
                let mut end = |thread| attempts.remove(&(&event.address, thread));
                match entry {
                    Entry::Started { identity, .. } if identity.round == 0 => stretch.begun += 1,
                    Entry::Finished => stretch.ended += 1,
                    Entry::AttemptStarted(thread) => {
                        attempts.insert((&event.address, thread), event.time);
                    }
                    Entry::Confirmed { thread, .. } => {
                        stretch.step_times.extend(end(thread).map(|began| event.time.since(began)))
                    }
                    Entry::AttemptFailed { thread, error: None, .. } => {
                        end(thread);
                    }
                    // One attempt's failure can be told by several of these.
                    Entry::AttemptFailed { thread, .. }
                    | Entry::Failed { thread, .. }
                    | Entry::Stuck { thread, .. } => {
                        stretch.failures += u64::from(end(thread).is_some());
                    }
                    _ => {}
                }
            }
        }
        Ok(Self { span, stretches })
    }
}
