//! Which of the engines that share the file may write, decided as a database's lease would be.

use std::sync::Mutex;
use std::time::Duration;

use redrive::StoreError;
use redrive::store::Epoch;
use tokio::sync::Notify;
use tokio::time::Instant;

/// How long a lease lasts that nobody attends to.
const TERM: Duration = Duration::from_millis(500);
/// An engine hears that its lease has lapsed this long before another can have it.
const MARGIN: Duration = Duration::from_millis(5);
const NEVER: Duration = Duration::from_hours(24 * 365);

#[derive(Default)]
pub struct Lease {
    state: Mutex<State>,
    lapsed: Notify,
}

#[derive(Default)]
struct State {
    holder: Option<Epoch>,
    taken_until: Option<Instant>,
}

/// Starts the lease's last term when its holder stops attending.
struct Attendance<'a>(&'a Lease, Epoch);

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        self.0.extend(self.1, TERM);
    }
}

impl Lease {
    pub fn is_free(&self) -> bool {
        self.state.lock().unwrap().taken_until.is_none_or(|until| until <= Instant::now())
    }

    pub fn grant(&self, epoch: Epoch) {
        *self.state.lock().unwrap() = State { holder: Some(epoch), taken_until: Some(Instant::now() + TERM) };
    }

    /// Returns false if `epoch` no longer holds it.
    fn extend(&self, epoch: Epoch, term: Duration) -> bool {
        let mut state = self.state.lock().unwrap();
        let holds = state.holder == Some(epoch);
        if holds {
            state.taken_until = Some(Instant::now() + term);
        }
        holds
    }

    pub fn release(&self, epoch: Epoch) {
        self.extend(epoch, Duration::ZERO);
    }

    pub fn lapse(&self) {
        *self.state.lock().unwrap() = State { holder: None, taken_until: Some(Instant::now() + MARGIN) };
        self.lapsed.notify_waiters();
    }

    /// Keeps the lease until it lapses.
    pub async fn attend(&self, epoch: Epoch) -> Result<(), StoreError> {
        let _attendance = Attendance(self, epoch);
        while self.extend(epoch, NEVER) {
            self.lapsed.notified().await;
        }
        Err(StoreError::Fenced)
    }
}
