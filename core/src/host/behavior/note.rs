//! What the host keeps in a stream's head.

use serde::{Deserialize, Serialize};

use crate::store::{Head, StoreError};
use crate::{Payload, wire};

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

#[derive(Serialize, Deserialize)]
struct Stored(HeadNote, Option<Payload>);

impl From<HeadNote> for Stored {
    fn from(note: HeadNote) -> Self {
        Self(note, None)
    }
}

impl HeadNote {
    /// The note in `head`.
    pub fn of(head: &Head) -> Result<Self, StoreError> {
        Ok(Self::with_sealed_detail(&head.note)?.0)
    }

    /// The note in these bytes, and its true detail if that is sealed.
    pub fn with_sealed_detail(bytes: &[u8]) -> Result<(Self, Option<Payload>), StoreError> {
        if bytes.is_empty() {
            return Ok(Default::default());
        }
        let Stored(note, sealed) = wire::decode_v2::<Self, _>(bytes, "a head's note")?;
        Ok((note, sealed))
    }

    /// The bytes of this, whose detail only stands in for a `sealed` one.
    pub fn encode_with(self, sealed: Payload) -> Vec<u8> {
        wire::encode_v2(&Stored(self, Some(sealed)))
    }

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        if *self == Self::default() { Vec::new() } else { wire::encode(self) }
    }
}
