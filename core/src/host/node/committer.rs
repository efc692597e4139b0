//! Group commit: takes every write that is queued, commits once, and never waits to fill a group.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::Node;
use super::milestones::Milestones;
use crate::host::activation::Wake;
use crate::host::peers::Note;
use crate::host::shared::{Stage, Submitted, Topic, store_backoff};
use crate::host::tenure::{CROWD, Tenure};
use crate::store::{Offset, Position, StoreError, Verdicts};
use crate::{Error, panic};

/// A group stops growing here, which bounds the memory and the time of one transaction.
const GROUP_BYTES: usize = 16 << 20;
/// A write with more recipients than this makes a crowd of them, once its group has had [`CROWD`] in all.
const FEW_RECIPIENTS: usize = 4;

struct Committer {
    node: Arc<Node>,
    queue: UnboundedReceiver<Submitted>,
    /// Failed commits in a row.
    failures: u32,
}

/// Runs until it is dropped.
pub(super) async fn run(node: Arc<Node>, queue: UnboundedReceiver<Submitted>) {
    let (mut committer, mut milestones) = (Committer { node, queue, failures: 0 }, Milestones::default());
    loop {
        let group = tokio::select! {
            biased;
            position = milestones.next() => {
                committer.pass_milestone(position);
                continue;
            }
            group = committer.next_group() => group,
        };
        let size = group.len();
        if let Ok(tenure) = committer.node.tenure() {
            // A group that is dropped tells its writers that its fate is unknown.
            let commit = panic::catch_async(committer.commit(&tenure, group, &mut milestones));
            match tenure.term.before(Stage::Ended, commit).await {
                Ok(Ok(())) => {}
                Ok(Err(message)) => tenure.die("the committer", &message),
                Err(_) => committer.failures = 0,
            }
        }
        committer.node.resources.commits.note_answered(size);
        if committer.failures > 0 {
            sleep(store_backoff(committer.failures)).await;
        }
    }
}

impl Committer {
    async fn next_group(&mut self) -> Vec<Submitted> {
        let first = if self.failures == 0 {
            self.queue.recv().await
        } else {
            // With nothing to write, an empty commit finds out whether the store is back.
            timeout(store_backoff(u32::MAX), self.queue.recv()).await.ok().flatten()
        };
        let mut group = Vec::with_capacity(self.queue.len() + 1);
        group.extend(first);
        let mut bytes = 0;
        while bytes < GROUP_BYTES
            && let Ok(next) = self.queue.try_recv()
        {
            bytes += next.commit.bytes;
            group.push(next);
        }
        group
    }

    async fn commit(&mut self, tenure: &Tenure, mut group: Vec<Submitted>, milestones: &mut Milestones) {
        let epoch = tenure.term.epoch;
        // What an earlier tenure decided rests on a state that may since have changed.
        group.retain(|submitted| submitted.epoch == epoch);
        let mut topics = Vec::new();
        for write in group.iter().filter_map(|submitted| submitted.commit.write.stream.as_ref()) {
            topics.extend(Topic::of(write));
            milestones.count(&write.events);
        }
        let result = self.store(tenure, &mut group).await;
        if let Some(peers) = &tenure.peers {
            let recipients = group.iter().flat_map(|submitted| &submitted.commit.recipients);
            peers.announce(&topics, recipients.cloned().collect());
            // The others may have looked before the commit that failed had landed.
            if self.failures > 0 && result.is_ok() {
                peers.tell_all(&Note::LookAgain);
            }
        }
        match &result {
            Ok(_) if self.failures > 0 => tracing::info!("the store works again"),
            Ok(_) => {}
            Err(error) => {
                tracing::error!(%error, "a commit failed");
                let _ = tenure.term.first_failure.set(error.clone().into());
            }
        }
        let is_fenced = result == Err(StoreError::Fenced);
        self.failures = if result.is_ok() || is_fenced { 0 } else { self.failures.saturating_add(1) };
        self.answer(group, &result);
        // Even after a failure, since the group may have landed.
        tenure.term.subscriptions.announce(&topics);
        if is_fenced {
            tenure.end(Error::Standby);
        } else if !tenure.term.subscriptions.is_empty() {
            milestones.read_if_due(&self.node);
        }
    }

    async fn store(&self, tenure: &Tenure, group: &mut [Submitted]) -> Result<Verdicts, StoreError> {
        let writes =
            Vec::from_iter(group.iter_mut().map(|submitted| std::mem::take(&mut submitted.commit.write)));
        let monitor = &self.node.resources.monitor;
        monitor
            .commit(writes.len(), |store| match store.cluster().filter(|_| tenure.peers.is_some()) {
                Some(cluster) => cluster
                    .commit_for(group.iter().map(|submitted| submitted.commit.writer).collect(), writes),
                None => store.commit(tenure.term.epoch, writes),
            })
            .await
    }

    /// No commit is under way, so all of this tenure's up to `position` have been announced.
    fn pass_milestone(&self, position: Position) {
        let Some(tenure) = self.node.tenure().ok().filter(|tenure| tenure.term.stage() == Stage::Serving)
        else {
            return;
        };
        if tenure.peers.is_some() {
            // Another node's announcement may be on its way, so readers must read up to there.
            tenure.term.subscriptions.pass_milestone(Offset::START);
        } else if tenure.term.epoch == position.epoch {
            // Under another epoch, the log may hold events that nobody here has announced.
            tenure.term.subscriptions.pass_milestone(position.offset);
        }
    }

    /// Recipients are woken even after a failure, since the group may have landed.
    fn answer(&self, group: Vec<Submitted>, result: &Result<Verdicts, StoreError>) {
        let mut recipients = 0;
        for (index, Submitted { commit, done, .. }) in group.into_iter().enumerate() {
            let _ = done.send(match result {
                Ok(verdicts) => {
                    verdicts.get(index).cloned().unwrap_or(Err(StoreError::Closed)).map_err(Error::Store)
                }
                Err(StoreError::Fenced) => Err(Error::Standby),
                Err(error) => Err(Error::OutcomeUnknown(error.clone())),
            });
            recipients += commit.recipients.len();
            let is_crowd = commit.recipients.len() > FEW_RECIPIENTS && recipients > CROWD;
            for recipient in commit.recipients {
                match self.node.tenure() {
                    Ok(tenure) if is_crowd => tenure.wake_in_turn(recipient),
                    Ok(tenure) => tenure.wake(&recipient, Wake::ForMessages, None),
                    Err(_) => {}
                }
            }
        }
        self.node.committed.notify_waiters();
    }
}
