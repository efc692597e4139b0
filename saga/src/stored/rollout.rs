//! How far a type's stored runs have been brought up to date with a build.

use std::collections::BTreeSet;
use std::time::Duration;

use redrive_core::rows::{self, Space};
use redrive_core::store::{Key, Reader, RowChange, StoreError};
use redrive_core::wire;
use serde::{Deserialize, Serialize};

/// What a build wants of every run of a type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Goal {
    pub(crate) indexes: BTreeSet<String>,
    /// The shape that unfinished runs migrate to by themselves.
    pub(crate) shape: Option<u32>,
    pub(crate) forget_after: Option<Duration>,
}

/// A type whose builds have all had the default goal has none, nor has any type in a store of format 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rollout {
    pub(crate) goal: Goal,
    /// The indexes that every run is in.
    pub(crate) built: BTreeSet<String>,
    /// Unless it is done: the id of the last run that has had its turn, which is empty at first.
    pub(crate) after: Option<String>,
    /// Whether every run needs a turn, and not only those that are to migrate.
    pub(crate) is_indexing: bool,
    /// Whether finished runs need one, to set the timers that forget them.
    pub(crate) is_retiming: bool,
}

fn key(saga: &str) -> Key {
    rows::key(Space::Rollout).text(saga)
}

impl Rollout {
    /// What it becomes under a build that wants `goal`.
    pub(crate) fn towards(&self, goal: Goal) -> Self {
        if goal == self.goal {
            return self.clone();
        }
        let is_indexing = self.is_indexing || goal.indexes != self.goal.indexes;
        let is_retiming = self.is_retiming || goal.forget_after != self.goal.forget_after;
        let after = (is_indexing || is_retiming || goal.shape.is_some()).then(String::new);
        Self { built: &self.built & &goal.indexes, goal, after, is_indexing, is_retiming }
    }

    pub(crate) fn done(self) -> Self {
        Self { built: self.goal.indexes.clone(), goal: self.goal, ..Self::default() }
    }

    pub(crate) fn save(&self, saga: &str) -> RowChange {
        RowChange::Put(key(saga).into(), wire::encode(self))
    }

    pub(crate) fn decode(row: &[u8]) -> Result<Self, StoreError> {
        wire::decode(row, "the progress of a type's indexes, migration and retention")
    }

    pub(crate) async fn load(store: &dyn Reader, saga: &str) -> Result<Self, StoreError> {
        store.row(&key(saga)).await?.map_or_else(|| Ok(Self::default()), |row| Self::decode(&row))
    }
}
