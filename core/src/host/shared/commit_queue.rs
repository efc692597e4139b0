//! The writes that wait for the node's committer.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{mpsc, oneshot};

use super::telemetry;
use crate::store::{Epoch, StoreError, Write};
use crate::{Address, Error};

/// A write, and whom it sends messages to.
#[derive(Default)]
pub(in crate::host) struct Commit {
    /// The epoch of its address's holding.
    pub(in crate::host) writer: Epoch,
    pub(in crate::host) write: Write,
    pub(in crate::host) bytes: usize,
    pub(in crate::host) recipients: Vec<Address>,
}

pub(in crate::host) struct Submitted {
    pub(in crate::host) epoch: Epoch,
    pub(in crate::host) commit: Commit,
    pub(in crate::host) done: oneshot::Sender<Result<(), Error>>,
}

/// It needs no bound of its own: an activation has at most one write in it.
pub(in crate::host) struct CommitQueue {
    sender: mpsc::UnboundedSender<Submitted>,
    /// Writes that are queued, or are in the commit that is under way.
    unanswered: AtomicUsize,
}

impl CommitQueue {
    pub(in crate::host) fn new() -> (Self, mpsc::UnboundedReceiver<Submitted>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender, unanswered: AtomicUsize::new(0) }, receiver)
    }

    pub(in crate::host) fn submit(
        &self,
        epoch: Epoch,
        commit: Commit,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        telemetry::set_commit_queue(self.unanswered.fetch_add(1, Ordering::Relaxed) + 1);
        let (done, result) = oneshot::channel();
        let _ = self.sender.send(Submitted { epoch, commit, done });
        async { result.await.unwrap_or(Err(Error::OutcomeUnknown(StoreError::Closed))) }
    }

    pub(in crate::host) fn note_answered(&self, writes: usize) {
        telemetry::set_commit_queue(self.unanswered.fetch_sub(writes, Ordering::Relaxed) - writes);
    }
}
