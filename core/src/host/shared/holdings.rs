//! The addresses that a tenure runs: all of them, or in a cluster those of some shards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Address;
use crate::store::{Epoch, Shard, shard_of};

/// How near a shard is to moving to another node. It only ever moves on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::host) enum Grip {
    Held,
    /// It takes no more calls, and its addresses leave memory.
    Moving,
    /// The move has waited long enough for those that hold it up.
    Overdue,
}

const GRIPS: [Grip; 3] = [Grip::Held, Grip::Moving, Grip::Overdue];

/// The whole store, or one shard, under one epoch.
#[derive(Default)]
pub(in crate::host) struct Holding {
    pub(in crate::host) epoch: Epoch,
    /// Whether everything in it that had messages when it was taken has been woken for them.
    pub(in crate::host) inboxes_scanned: AtomicBool,
    /// Whether the waking of its unconfirmed work has begun.
    pub(in crate::host) is_woken: AtomicBool,
    /// In a cluster: its activations, and the work that those have left behind in a move.
    pub(in crate::host) activations: TaskTracker,
    pub(in crate::host) left_behind: TaskTracker,
    /// It is moving, and has no activation left.
    pub(in crate::host) is_drained: AtomicBool,
    grip: AtomicU8,
    moving: CancellationToken,
}

impl Holding {
    pub(in crate::host) fn new(epoch: Epoch) -> Arc<Self> {
        let holding = Self { epoch, ..Self::default() };
        // Closed, they end a wait whenever they are empty.
        holding.activations.close();
        holding.left_behind.close();
        Arc::new(holding)
    }

    pub(in crate::host) fn grip(&self) -> Grip {
        GRIPS[usize::from(self.grip.load(Ordering::Acquire))]
    }

    pub(in crate::host) fn loosen(&self, grip: Grip) {
        self.grip.fetch_max(grip as u8, Ordering::AcqRel);
        self.moving.cancel();
    }

    /// Runs `work`, unless the shard begins to move first.
    pub(in crate::host) async fn while_held<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.moving.run_until_cancelled(work).await
    }
}

pub(in crate::host) enum Holdings {
    Whole(Arc<Holding>),
    Shards(RwLock<BTreeMap<Shard, Arc<Holding>>>),
}

impl Holdings {
    pub(in crate::host) fn of(&self, address: &Address) -> Option<Arc<Holding>> {
        match self {
            Self::Whole(holding) => Some(holding.clone()),
            Self::Shards(shards) => shards.read().get(&shard_of(address)).cloned(),
        }
    }

    pub(in crate::host) fn all(&self) -> Vec<Arc<Holding>> {
        match self {
            Self::Whole(holding) => vec![holding.clone()],
            Self::Shards(shards) => shards.read().values().cloned().collect(),
        }
    }

    pub(in crate::host) fn set(&self, held: BTreeMap<Shard, Arc<Holding>>) {
        if let Self::Shards(shards) = self {
            *shards.write() = held;
        }
    }
}
