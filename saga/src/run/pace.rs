//! Keeping starts from outrunning the forgetting of finished runs.
//!
//! A start reads one head, while a run has to be recovered to be forgotten. So where reads are what
//! the store is short of, callers who never rest would leave more and more behind.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

/// Forgetting is behind while runs are forgotten later than this, and for as long again afterwards.
const TOLERANCE: Duration = Duration::from_millis(250);
/// Timers of any kind can be what holds forgetting up, and they must not shut callers out.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// With one, a backlog would keep its size.
const FORGOTTEN_FOR_A_START: u32 = 2;
/// What is saved up lets the starts of a light load pass with no wait.
const MOST_SAVED: usize = 256;

pub(crate) struct Pace {
    behind_until: Mutex<Option<Instant>>,
    /// A permit for each run that was forgotten while it was behind.
    forgotten: Semaphore,
}

impl Default for Pace {
    fn default() -> Self {
        Self { behind_until: Mutex::default(), forgotten: Semaphore::new(0) }
    }
}

impl Pace {
    pub(crate) fn note_forgotten(&self, lateness: Duration) {
        if lateness > TOLERANCE {
            *self.behind_until.lock() = Some(Instant::now() + TOLERANCE);
        }
        if self.behind_until().is_some() && self.forgotten.available_permits() < MOST_SAVED {
            self.forgotten.add_permits(1);
        }
    }

    fn behind_until(&self) -> Option<Instant> {
        self.behind_until.lock().filter(|until| *until > Instant::now())
    }

    /// Ends when a run that will have to be forgotten may start.
    pub(crate) async fn admit(&self) {
        if self.behind_until().is_none() {
            return;
        }
        let last_moment = Instant::now() + LONGEST_WAIT;
        let caught_up = async {
            while let Some(until) = self.behind_until().filter(|_| Instant::now() < last_moment) {
                sleep_until(until.min(last_moment)).await;
            }
        };
        tokio::select! {
            biased;
            Ok(permits) = self.forgotten.acquire_many(FORGOTTEN_FOR_A_START) => permits.forget(),
            () = caught_up => {}
        }
    }
}
