//! Waking the owner of each timer when it comes due.
//!
//! The scheduler holds one page of the due index and a cursor, whatever the number of timers. It
//! decides nothing and writes nothing: an owner that is woken for no reason does nothing.

use std::sync::Arc;

use redrive_core::Timestamp;
use redrive_core::host::{Host, Waker};
use redrive_core::rows::{self, Space};
use redrive_core::store::{KeyRange, Order, StoreError};

const LARGEST_PAGE: usize = 512;

/// Runs until it is dropped.
pub async fn run_scheduler(host: Arc<Host>) {
    let mut scheduler =
        Scheduler { waker: Waker::new(host.clone()), host, unseen: KeyRange::prefix(&rows::key(Space::Due)) };
    let mut failures = 0;
    loop {
        match scheduler.wake_due().await {
            Ok(next) => {
                failures = 0;
                scheduler.sleep_until(next).await;
            }
            Err(error) => Waker::back_off(&mut failures, &error).await,
        }
    }
}

struct Scheduler {
    host: Arc<Host>,
    waker: Waker,
    /// The part of the due index whose owners have not been woken.
    unseen: KeyRange,
}

impl Scheduler {
    /// Takes in the timers that were set meanwhile, and returns the earliest.
    fn hear_alarm(&mut self) -> Option<Timestamp> {
        let due = self.host.alarm().take()?;
        let key = Vec::from(rows::key(Space::Due).time(due));
        if key < self.unseen.start {
            self.unseen.start = key;
        }
        Some(due)
    }

    /// Wakes the owners of all that is due, in due order, and returns when the next one is.
    async fn wake_due(&mut self) -> Result<Timestamp, StoreError> {
        // Mostly one or two are due, so pages start small.
        let mut limit = 4;
        loop {
            self.hear_alarm();
            let page = self.host.reader().rows(self.unseen.clone(), Order::Ascending, limit).await?;
            let now = self.host.surroundings().clock.now();
            for row in page.items {
                let (due, owner, _) = rows::parse_due(&row.key)?;
                if due > now {
                    return Ok(due);
                }
                self.waker.wake(&owner).await;
                self.unseen = self.unseen.clone().after(&row.key);
            }
            if !page.more {
                return Ok(Timestamp::MAX);
            }
            limit = LARGEST_PAGE.min(limit * 4);
        }
    }

    async fn sleep_until(&mut self, mut next: Timestamp) {
        let host = self.host.clone();
        loop {
            tokio::select! {
                biased;
                () = host.surroundings().clock.sleep_until(next) => return,
                () = host.alarm().rung() => next = next.min(self.hear_alarm().unwrap_or(next)),
            }
        }
    }
}
