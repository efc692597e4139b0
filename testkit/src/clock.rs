//! A wall clock that follows tokio's paused one.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redrive::{Clock, Timestamp};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

/// Tokio's timers lose their order past about two years.
const LONGEST_SLEEP: Duration = Duration::from_hours(24 * 100);

/// A clock on which waiting takes no real time.
///
/// On a paused runtime, tokio moves time to the next deadline whenever every task is idle. So
/// awaiting the outcome of a saga that sleeps for 72 hours just works, and
/// [`advance`](Self::advance) lets a chosen time pass. Clones share the time.
#[derive(Clone, Debug)]
pub struct VirtualClock {
    /// What the clock showed at some instant of tokio's.
    anchor: Arc<Mutex<(Instant, Timestamp)>>,
    /// Not a `watch`, which wakes its receivers in a random order that no seed repeats.
    moved: Arc<Notify>,
}

impl Default for VirtualClock {
    /// A clock at 2027-01-01T00:00:00Z.
    fn default() -> Self {
        Self::at(Timestamp::from_unix_micros(1_798_761_600_000_000))
    }
}

impl VirtualClock {
    /// A clock that starts at `start`.
    pub fn at(start: impl Into<Timestamp>) -> Self {
        Self { anchor: Arc::new(Mutex::new((Instant::now(), start.into()))), moved: Arc::default() }
    }

    fn anchor_at(&self, instant: Instant, time: Timestamp) {
        *self.anchor.lock() = (instant, time);
        self.moved.notify_waiters();
    }

    /// The present instant.
    pub fn now(&self) -> Timestamp {
        let (instant, time) = *self.anchor.lock();
        time + instant.elapsed()
    }

    /// Lets `duration` pass. Everything that comes due by then, the last instant included, runs in
    /// its order and as far as it can.
    pub async fn advance(&self, duration: Duration) {
        let mut left = duration;
        while !left.is_zero() {
            let nap = left.min(LONGEST_SLEEP);
            sleep(nap).await;
            left -= nap;
        }
        self.settle().await;
    }

    /// Like [`advance`](Self::advance), up to an instant.
    pub async fn advance_to(&self, instant: impl Into<Timestamp>) {
        self.advance(instant.into().since(self.now())).await;
    }

    /// Returns when every task has run as far as it can. The wall clock stands still meanwhile.
    pub async fn settle(&self) {
        // A paused runtime lets time pass only when it has nothing else to do. The wall clock is
        // anchored at the end of that sleep, and does not run before its anchor.
        let tick = Duration::from_millis(1);
        self.anchor_at(Instant::now() + tick, self.now());
        sleep(tick).await;
    }

    /// Sets the wall clock, forward or back, as an operator or a suspend would. No time passes for
    /// timeouts.
    pub fn jump_to(&self, instant: impl Into<Timestamp>) {
        self.anchor_at(Instant::now(), instant.into());
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        self.now()
    }

    fn sleep_until(&self, deadline: Timestamp) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async move {
            loop {
                let moved = self.moved.notified();
                match deadline.since(self.now()) {
                    Duration::ZERO => return,
                    _ if deadline == Timestamp::MAX => moved.await,
                    left => drop(timeout(left.min(LONGEST_SLEEP), moved).await),
                }
            }
        })
    }
}
