//! What an engine and the keeper of its lease know of each other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redrive_core::store::StoreError;
use tokio::sync::{Notify, SetOnce};

/// How long an engine has to call `attend` again, after it dropped a call unfinished.
const GRACE: Duration = Duration::from_millis(500);

/// One holding of the lease.
pub(super) struct Tenure {
    pub(super) visited: Notify,
    lost: SetOnce<StoreError>,
    signs: Mutex<Signs>,
}

/// The engine's signs of life.
struct Signs {
    /// When the application's runtime last ran a task of ours.
    pulse: Instant,
    /// The calls of `attend` that are under way.
    attending: usize,
    /// When a call was dropped unfinished, if none has begun since.
    dropped: Option<Instant>,
}

impl Signs {
    fn abandoned(&self) -> Option<Instant> {
        self.dropped.filter(|_| self.attending == 0)
    }
}

/// One call of `attend`.
struct Attendance {
    tenure: Arc<Tenure>,
    is_finished: bool,
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let mut signs = self.tenure.signs.lock();
        signs.attending -= 1;
        signs.dropped = (!self.is_finished).then(Instant::now);
    }
}

impl Tenure {
    pub(super) fn new() -> Self {
        let signs = Signs { pulse: Instant::now(), attending: 0, dropped: None };
        Self { visited: Notify::new(), lost: SetOnce::new(), signs: Mutex::new(signs) }
    }

    /// The call counts from now, even if it is never polled.
    pub(super) fn attend(self: &Arc<Self>) -> impl Future<Output = Result<(), StoreError>> + use<> {
        self.signs.lock().attending += 1;
        let attendance = Attendance { tenure: self.clone(), is_finished: false };
        async move {
            let mut attendance = attendance;
            let result = tokio::select! {
                biased;
                error = attendance.tenure.lost.wait() => Err(error.clone()),
                () = attendance.tenure.visited.notified() => Ok(()),
            };
            attendance.is_finished = true;
            drop(attendance);
            result
        }
    }

    /// Tells the engine, unless it has been given a reason already.
    pub(super) fn lose(&self, reason: StoreError) {
        let _ = self.lost.set(reason);
    }

    pub(super) fn beat(&self) {
        self.signs.lock().pulse = Instant::now();
    }

    /// Whether the engine dropped a call of `attend` unfinished, and has made none since.
    pub(super) fn is_abandoned(&self) -> bool {
        self.signs.lock().abandoned().is_some()
    }

    /// Why the lease should be kept no longer, if that is so.
    pub(super) fn reason_to_give_up(&self, stall_limit: Duration) -> Option<String> {
        let signs = self.signs.lock();
        if signs.abandoned().is_some_and(|since| since.elapsed() > GRACE) {
            Some("the engine stopped attending to the lease, so that was given up".to_owned())
        } else if signs.pulse.elapsed() > stall_limit {
            Some(format!(
                "the application's runtime ran no task for {stall_limit:?}, so the lease was given up; move \
                 blocking work to `spawn_blocking`, or lengthen `PostgresOptions::stall_limit`"
            ))
        } else {
            None
        }
    }
}
