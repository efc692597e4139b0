//! Snapshots, which are rows, so that they ride in the commit of their events.

use serde::{Deserialize, Serialize};

use crate::rows::{self, Space};
use crate::store::{KeyRange, Order, Reader, RowChange, StoreError};
use crate::{Address, Payload, Timestamp, wire};

/// The state of a stream's owner after one of its events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The last event that it includes.
    pub sequence: u64,
    /// When it was taken.
    pub time: Timestamp,
    /// The version of the fold that built the state.
    pub fold_version: u32,
    /// The state.
    pub state: Payload,
}

/// Which snapshots a recovery may start from. It takes the latest of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SnapshotSelection {
    max_sequence: u64,
    max_time: Timestamp,
}

impl SnapshotSelection {
    /// Any snapshot. This is the default.
    pub const LATEST: Self = Self { max_sequence: u64::MAX, max_time: Timestamp::MAX };
    /// No snapshot: replay every event.
    pub const NONE: Self = Self { max_sequence: 0, ..Self::LATEST };

    /// Only snapshots at or below this sequence number.
    #[must_use]
    pub fn up_to_sequence(self, sequence: u64) -> Self {
        Self { max_sequence: self.max_sequence.min(sequence), ..self }
    }

    /// Only snapshots taken at or before this instant.
    #[must_use]
    pub fn up_to_time(self, time: impl Into<Timestamp>) -> Self {
        Self { max_time: self.max_time.min(time.into()), ..self }
    }
}

impl Default for SnapshotSelection {
    fn default() -> Self {
        Self::LATEST
    }
}

fn up_to(owner: &Address, sequence: u64) -> KeyRange {
    rows::all_owned(Space::Snapshot, owner).through(&rows::owned(Space::Snapshot, owner).number(sequence))
}

/// The latest snapshot of `owner` that `selection` allows.
pub async fn load(
    store: &dyn Reader,
    owner: &Address,
    selection: SnapshotSelection,
) -> Result<Option<Snapshot>, StoreError> {
    let mut range = up_to(owner, selection.max_sequence);
    while let Some(row) = store.rows(range.clone(), Order::Descending, 1).await?.items.pop() {
        let snapshot: Snapshot = wire::decode(&row.value, "a snapshot")?;
        if snapshot.time <= selection.max_time {
            return Ok(Some(snapshot));
        }
        range.end = row.key;
    }
    Ok(None)
}

/// Stores `snapshot`, in place of any other at its sequence number.
pub fn save(owner: &Address, snapshot: &Snapshot) -> RowChange {
    RowChange::Put(
        rows::owned(Space::Snapshot, owner).number(snapshot.sequence).into(),
        wire::encode(snapshot),
    )
}

/// Deletes the snapshots of `owner` from sequence number `first` to `last`.
pub fn delete(owner: &Address, first: u64, last: u64) -> RowChange {
    let start = rows::owned(Space::Snapshot, owner).number(first).into();
    RowChange::DeleteRange(KeyRange { start, ..up_to(owner, last) })
}
