//! The queue in front of one activation.

use std::collections::VecDeque;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;

use super::pending::Pending;
use crate::Error;

/// Why an address is woken, other than by a call. Wake-ups merge into the greater, so they need no bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::host) enum Wake {
    /// To recover, if it is not in memory, and to look at its timers.
    ToLook,
    /// The same, and there may be new rows in its inbox.
    ForMessages,
}

/// One of a waker's permits. The woken address holds it until it has committed what it found.
pub(in crate::host) type Ticket = OwnedSemaphorePermit;

#[derive(Default)]
pub(super) struct Contents {
    pub(super) calls: VecDeque<Pending>,
    pub(super) wake: Option<Wake>,
    pub(super) tickets: Vec<Ticket>,
    /// Senders that wait for room.
    pub(super) waiting: usize,
    /// It is out of the registry, and nothing more will come.
    pub(super) retired: bool,
    pub(super) task: Option<AbortHandle>,
}

impl Contents {
    pub(super) fn is_called(&self) -> bool {
        self.wake.is_some() || !self.calls.is_empty()
    }

    pub(super) fn wake(&mut self, wake: Wake) {
        self.wake = self.wake.max(Some(wake));
    }
}

pub(super) struct Mailbox {
    contents: Mutex<Contents>,
    /// One permit for each call that there is room for. It is fair, so senders keep their order.
    pub(super) room: Semaphore,
    /// Rung after each change of the contents, and of the tenure's stage.
    pub(super) bell: Notify,
}

impl Mailbox {
    pub(super) fn new(capacity: usize) -> Self {
        Self { contents: Mutex::default(), room: Semaphore::new(capacity), bell: Notify::new() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock()
    }

    pub(super) fn take_calls(&self) -> VecDeque<Pending> {
        let calls = std::mem::take(&mut self.lock().calls);
        self.room.add_permits(calls.len());
        calls
    }

    /// Turns away the calls that are queued, the senders that wait, and any to come.
    pub(super) fn close(&self, refusal: &Error) {
        self.lock().retired = true;
        self.room.close();
        self.fail_calls(refusal);
    }

    pub(super) fn fail_calls(&self, error: &Error) {
        for call in self.take_calls() {
            call.abandon(error);
        }
    }
}
