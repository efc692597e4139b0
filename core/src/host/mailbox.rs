//! The queue in front of one activation.

use std::collections::VecDeque;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::AbortHandle;

use super::batch::Pending;
use super::{Input, Value};
use crate::Error;

pub(super) type Responder = oneshot::Sender<Result<Value, Error>>;

pub(super) struct Call {
    pub(super) input: Input,
    pub(super) once: Option<String>,
    pub(super) responder: Option<Responder>,
}

/// Asks an activation to look at what is stored for it. Nudges merge, so they need no bound.
#[derive(Default)]
pub(super) struct Nudge {
    /// There may be new rows in its inbox.
    pub(super) mail: bool,
    /// Held until it has looked, which paces whoever wakes many.
    pub(super) ticket: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) calls: VecDeque<Call>,
    pub(super) nudged: bool,
    pub(super) mail: bool,
    pub(super) tickets: Vec<OwnedSemaphorePermit>,
    /// Senders that wait for room.
    pub(super) waiting: usize,
    /// It is out of the registry, and nothing more will come.
    pub(super) retired: bool,
    pub(super) task: Option<AbortHandle>,
}

impl Queue {
    pub(super) fn has_work(&self) -> bool {
        self.nudged || !self.calls.is_empty()
    }

    pub(super) fn is_unused(&self) -> bool {
        !self.has_work() && self.waiting == 0
    }
}

pub(super) struct Mailbox {
    queue: Mutex<Queue>,
    /// One permit for each call that there is room for. It is fair, so senders keep their order.
    pub(super) room: Semaphore,
    pub(super) bell: Notify,
}

impl Mailbox {
    pub(super) fn new(capacity: usize) -> Self {
        Self { queue: Mutex::default(), room: Semaphore::new(capacity), bell: Notify::new() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock()
    }

    pub(super) fn take_calls(&self) -> VecDeque<Call> {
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
        self.take_calls().into_iter().for_each(|call| Pending::call(call).abandon(error));
    }
}
