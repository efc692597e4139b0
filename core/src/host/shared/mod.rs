//! What all activations use: the node's [`Resources`], and their tenure's [`Term`].

mod alarm;
mod commit_queue;
mod holdings;
mod monitor;
mod subscriptions;
pub(super) mod telemetry;
mod term;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

pub(super) use self::alarm::Alarm;
pub(super) use self::commit_queue::{Commit, CommitQueue, Submitted};
pub(super) use self::holdings::{Grip, Holding, Holdings};
pub(super) use self::monitor::Monitor;
pub(super) use self::subscriptions::Subscriptions;
pub(crate) use self::subscriptions::{Subscription, Topic};
pub(super) use self::term::{Stage, Term};
use super::behavior::{Catalog, Surroundings};
use crate::store::Reader;
use crate::{Limit, Limits, doubling};

/// The pause after `failures` failures of the store in a row.
pub(super) fn store_backoff(failures: u32) -> Duration {
    doubling(Duration::from_millis(20), Duration::from_secs(2), failures)
}

/// A step holds a permit of `Limit::Steps` while its start is being stored. With fewer rounds than permits, a crowd
/// of callers waits before its decisions, which costs nothing, and not in that throttle's stored queue.
pub(super) fn most_rounds(limits: &Limits) -> usize {
    (limits.get(Limit::Steps) / 8 * 7).clamp(512, Semaphore::MAX_PERMITS)
}

/// The part of a node that its activations use. It outlives every tenure.
pub(super) struct Resources {
    pub(super) surroundings: Surroundings,
    pub(super) catalog: Catalog,
    pub(super) monitor: Arc<Monitor>,
    pub(super) commits: CommitQueue,
    /// One permit for each recovery that may run at once.
    pub(super) recoveries: Semaphore,
    /// One permit for each round that may be between its decision and its release.
    pub(super) rounds: Arc<Semaphore>,
    pub(super) runtime: tokio::runtime::Handle,
}

impl Resources {
    pub(super) fn reader(&self) -> &dyn Reader {
        &*self.monitor
    }
}
