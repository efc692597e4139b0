//! Group commit: takes every write that is queued, commits once, and never waits to fill a group.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::mailbox::Nudge;
use super::{Host, store_backoff};
use crate::store::{StoreError, Verdicts, Write};
use crate::{Address, Error, Timestamp, panic};

/// A group stops growing here, which bounds the memory and the time of one transaction.
const GROUP_BYTES: usize = 16 << 20;

/// A write, and whom it gives something to do.
#[derive(Default)]
pub(super) struct Commit {
    pub(super) write: Write,
    pub(super) bytes: usize,
    pub(super) recipients: Vec<Address>,
    pub(super) earliest_timer: Option<Timestamp>,
}

pub(super) struct Queued {
    commit: Commit,
    done: oneshot::Sender<Result<(), Error>>,
}

/// The queue needs no bound of its own: an activation has at most one write in it.
pub(super) struct Committer(mpsc::UnboundedSender<Queued>);

impl Committer {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Queued>) {
        let (sender, queue) = mpsc::unbounded_channel();
        (Self(sender), queue)
    }

    pub(super) fn submit(&self, commit: Commit) -> impl Future<Output = Result<(), Error>> + use<> {
        let (done, result) = oneshot::channel();
        let _ = self.0.send(Queued { commit, done });
        async { result.await.unwrap_or(Err(Error::OutcomeUnknown(StoreError::Closed))) }
    }
}

pub(super) async fn run(host: Arc<Host>, mut queue: mpsc::UnboundedReceiver<Queued>) {
    let mut failures = 0;
    loop {
        let mut group = Vec::with_capacity(queue.len() + 1);
        if failures == 0 {
            let Some(first) = queue.recv().await else { return };
            group.push(first);
        } else {
            // With nothing to write, an empty commit finds out whether the store is back.
            group.extend(timeout(store_backoff(u32::MAX), queue.recv()).await.ok().flatten());
        }
        let mut bytes = 0;
        while bytes < GROUP_BYTES
            && let Ok(next) = queue.try_recv()
        {
            bytes += next.commit.bytes;
            group.push(next);
        }
        metrics::gauge!("redrive_commit_queue").set(queue.len() as f64);

        let result = commit(&host, &mut group).await;
        match &result {
            Ok(_) if failures > 0 => tracing::info!("the store works again"),
            Ok(_) => {}
            Err(error) => {
                tracing::error!(%error, "a commit failed");
                let _ = host.first_failure.set(error.clone().into());
            }
        }
        *host.problem.lock() = result.as_ref().err().cloned();
        if result == Err(StoreError::Fenced) {
            release(&host, group, result);
            return host.halt(Error::Standby);
        }
        failures = if result.is_ok() { 0 } else { failures + 1 };
        release(&host, group, result);
        if failures > 0 {
            sleep(store_backoff(failures)).await;
        }
    }
}

async fn commit(host: &Host, group: &mut [Queued]) -> Result<Verdicts, StoreError> {
    let writes: Vec<Write> =
        group.iter_mut().map(|queued| std::mem::take(&mut queued.commit.write)).collect();
    metrics::histogram!("redrive_commit_writes").record(writes.len() as f64);
    let began = Instant::now();
    let result = panic::catch_async(async { host.surroundings.store.commit(host.epoch, writes).await }).await;
    let result = result
        .unwrap_or_else(|detail| Err(StoreError::Unavailable { place: "the store".to_owned(), detail }));
    metrics::histogram!("redrive_commit_seconds").record(began.elapsed());
    metrics::counter!(if result.is_ok() { "redrive_commits_total" } else { "redrive_commit_failures_total" })
        .increment(1);
    result
}

/// Recipients and the scheduler are told even after a failure, since the group may have landed.
fn release(host: &Arc<Host>, group: Vec<Queued>, result: Result<Verdicts, StoreError>) {
    for (index, Queued { commit, done }) in group.into_iter().enumerate() {
        let _ = done.send(match &result {
            Ok(verdicts) => {
                verdicts.get(index).cloned().unwrap_or(Err(StoreError::Closed)).map_err(Error::Store)
            }
            Err(StoreError::Fenced) => Err(Error::Standby),
            Err(error) => Err(Error::OutcomeUnknown(error.clone())),
        });
        for recipient in &commit.recipients {
            host.nudge(recipient, Nudge { mail: true, ticket: None });
        }
        commit.earliest_timer.inspect(|due| host.alarm.set(*due));
    }
    host.commits.notify_waiters();
}
