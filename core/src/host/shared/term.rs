//! The part of a tenure that its activations use: its epoch, and how near its end it is.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Alarm, Holding, Holdings, Resources, Subscriptions};
use crate::Error;
use crate::host::behavior::Company;
use crate::store::Epoch;

/// How near its end a tenure is. It only ever moves on, and may skip stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::host) enum Stage {
    Serving,
    /// Shutdown has begun. Running tasks go on, and only their calls are taken.
    Closing,
    /// Tasks are cut off, and that is stored.
    GraceOver,
    Ended,
}

const STAGES: [Stage; 4] = [Stage::Serving, Stage::Closing, Stage::GraceOver, Stage::Ended];

tokio::task_local! {
    /// Set while a behaviour's task runs, to the identity of its term.
    static TASK_OF: usize;
}

pub(in crate::host) struct Term {
    pub(in crate::host) resources: Arc<Resources>,
    /// In a cluster, the one that the node joined with. Each shard then has its own.
    pub(in crate::host) epoch: Epoch,
    pub(in crate::host) company: Option<Arc<Company>>,
    pub(in crate::host) holdings: Holdings,
    pub(in crate::host) alarm: Alarm,
    pub(in crate::host) subscriptions: Subscriptions,
    /// What a shutdown waits for: activations, and in a cluster the results and answers that it owes.
    pub(in crate::host) activations: TaskTracker,
    /// The first commit or recovery that failed. `open` does not wait for the store to mend.
    pub(in crate::host) first_failure: SetOnce<Error>,
    stage: AtomicU8,
    /// For each stage, cancelled once it is reached.
    reached: [CancellationToken; STAGES.len()],
    /// What calls are told, from the end of [`Stage::Serving`].
    refusal: OnceLock<Error>,
}

impl Term {
    pub(in crate::host) fn new(
        resources: Arc<Resources>,
        epoch: Epoch,
        company: Option<Arc<Company>>,
    ) -> Self {
        Self {
            resources,
            epoch,
            holdings: match company {
                Some(_) => Holdings::Shards(Default::default()),
                None => Holdings::Whole(Holding::new(epoch)),
            },
            company,
            alarm: Alarm::default(),
            subscriptions: Subscriptions::default(),
            activations: TaskTracker::new(),

            first_failure: SetOnce::new(),
            stage: AtomicU8::new(Stage::Serving as u8),
            reached: Default::default(),
            refusal: OnceLock::new(),
        }
    }

    pub(in crate::host) fn stage(&self) -> Stage {
        STAGES[usize::from(self.stage.load(Ordering::Acquire))]
    }

    /// Moves on to `stage`. The first `refusal` stands.
    pub(in crate::host) fn enter(&self, stage: Stage, refusal: Error) {
        self.refusal.get_or_init(|| refusal);
        self.stage.fetch_max(stage as u8, Ordering::AcqRel);
        self.activations.close();
        for reached in &self.reached[..=stage as usize] {
            reached.cancel();
        }
    }

    pub(in crate::host) fn refusal(&self) -> Error {
        self.refusal.get().cloned().unwrap_or(Error::ShuttingDown)
    }

    /// Runs `work`, unless `stage` is reached first.
    pub(in crate::host) async fn before<T>(
        &self,
        stage: Stage,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        self.reached[stage as usize].run_until_cancelled(work).await.ok_or_else(|| self.refusal())
    }

    /// Sleeps, but not into another stage.
    pub(in crate::host) async fn pause(&self, duration: Duration) {
        let next = if self.stage() == Stage::Serving { Stage::Closing } else { Stage::GraceOver };
        let _ = self.before(next, tokio::time::sleep(duration)).await;
    }

    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Marks `task` as a behaviour's, whose calls are still taken in the grace period.
    pub(in crate::host) fn own<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        TASK_OF.scope(self.identity(), task)
    }

    pub(in crate::host) fn is_in_own_task(&self) -> bool {
        TASK_OF.try_with(|term| *term == self.identity()) == Ok(true)
    }

    /// Fails unless a call from the present task is taken.
    pub(in crate::host) fn admit(&self) -> Result<(), Error> {
        match self.stage() {
            Stage::Serving => Ok(()),
            Stage::Closing if self.is_in_own_task() => Ok(()),
            // Tasks whose shards have moved say then that they were cut off.
            Stage::GraceOver if self.company.is_some() && self.is_in_own_task() => Ok(()),
            _ => Err(self.refusal()),
        }
    }
}
