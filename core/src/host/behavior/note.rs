//! What the host keeps in a stream's head.

use serde::{Deserialize, Serialize};

use crate::store::{Head, StoreError};
use crate::wire;

/// The note in a [`Head`]. Its flags spare an activation the reads that would find nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeadNote {
    /// The state is empty as of this sequence number, because what came before was erased.
    pub erased: u64,
    /// The owner has timers.
    pub has_timers: bool,
    /// The owner has, or had, snapshots.
    pub has_snapshots: bool,
    /// The owner has remembered keys.
    pub has_keys: bool,
    /// What the behaviour wants listings to know.
    #[serde(with = "serde_bytes")]
    pub detail: Vec<u8>,
}

impl HeadNote {
    /// The note in `head`.
    pub fn of(head: &Head) -> Result<Self, StoreError> {
        if head.note.is_empty() { Ok(Self::default()) } else { wire::decode(&head.note, "a head's note") }
    }

    pub(in crate::host) fn encode(&self) -> Vec<u8> {
        if *self == Self::default() { Vec::new() } else { wire::encode(self) }
    }
}
