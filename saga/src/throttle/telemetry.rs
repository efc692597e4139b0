//! The metrics of throttles. `docs/operating.md` lists them.

use std::sync::atomic::Ordering;
use std::time::Duration;

use metrics::{Unit, describe_gauge, gauge};
use redrive_core::store::Reader;
use tokio::time::{Instant, sleep, timeout};

use super::queue::Queue;
use crate::inspect::throttles::{Waiters, count_waiters};

const HOLDERS: &str = "redrive_throttle_holders";
const WAITERS: &str = "redrive_throttle_waiters";
const OLDEST_WAIT: &str = "redrive_throttle_oldest_wait_seconds";
const BUSIEST_KEY: &str = "redrive_throttle_busiest_key_waiters";

/// Counting reads the whole queue, so a long one is counted less often.
const PAUSE: Duration = Duration::from_secs(5);
const PAUSE_FOR_EACH_WAITER: Duration = Duration::from_micros(200);
/// While nothing changes, only the oldest wait grows. Its gauge may lag by one part in this many.
const QUIET_PARTS: u32 = 16;

pub(super) fn describe() {
    describe_gauge!(HOLDERS, Unit::Count, "Permits of a throttle that are out");
    describe_gauge!(WAITERS, Unit::Count, "Steps and runs in a throttle's queue");
    describe_gauge!(OLDEST_WAIT, Unit::Seconds, "How long a throttle's oldest waiter has waited");
    describe_gauge!(BUSIEST_KEY, Unit::Count, "Waiters of the key that has the most");
}

fn set(queue: &Queue, holders: usize, waiters: &Waiters) {
    let labels =
        [("throttle", queue.address.id().to_owned()), ("type", queue.address.kind().name().to_owned())];
    let oldest_wait = waiters.oldest.map(|since| queue.clock.now().since(since));
    gauge!(HOLDERS, &labels).set(holders as f64);
    gauge!(WAITERS, &labels).set(waiters.count as f64);
    gauge!(OLDEST_WAIT, &labels).set(oldest_wait.unwrap_or_default());
    gauge!(BUSIEST_KEY, &labels).set(waiters.busiest_keys.first().map_or(0, |(_, count)| *count) as f64);
}

pub(super) fn clear(queue: &Queue) {
    if queue.declared.is_some() {
        set(queue, 0, &Waiters::default());
    }
}

/// Keeps the gauges up to date, and does nothing while the throttle is idle. It never ends.
pub(super) async fn follow(queue: &Queue, store: &dyn Reader) {
    clear(queue);
    let (mut waiting, mut last_change) = (0, Instant::now());
    loop {
        if waiting == 0 {
            queue.changed.notified().await;
            last_change = Instant::now();
        } else if timeout(last_change.elapsed() / QUIET_PARTS, queue.changed.notified()).await.is_ok() {
            last_change = Instant::now();
        }
        sleep(PAUSE + PAUSE_FOR_EACH_WAITER * u32::try_from(waiting).unwrap_or(u32::MAX)).await;
        queue.has_changed.store(false, Ordering::Relaxed);
        let (holders, may_have_waiters) = queue.read(|ledger, _| (ledger.held, ledger.may_have_waiters()));
        let counted = if may_have_waiters {
            count_waiters(store, &queue.address).await
        } else {
            Ok(Waiters::default())
        };
        match counted {
            Ok(waiters) => {
                waiting = waiters.count;
                set(queue, holders, &waiters);
            }
            // Health reports the failure, and this tries again.
            Err(_) => {
                waiting = waiting.max(1);
                last_change = Instant::now();
            }
        }
    }
}
