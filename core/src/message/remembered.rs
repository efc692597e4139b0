//! The row of a `once` key.

use serde::{Deserialize, Serialize};

use super::Answer;
use crate::store::StoreError;
use crate::{Timestamp, wire};

/// The answer that a key was first given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remembered {
    /// When. Format 1 did not store that.
    pub time: Option<Timestamp>,
    /// The answer.
    pub answer: Answer,
}

impl From<Answer> for Remembered {
    fn from(answer: Answer) -> Self {
        Self { time: None, answer }
    }
}

impl Remembered {
    /// Its row.
    pub fn encode(&self) -> Vec<u8> {
        wire::encode_v2(self)
    }

    /// Reads a row of either format.
    pub fn decode(row: &[u8]) -> Result<Self, StoreError> {
        wire::decode_v2::<Answer, _>(row, "a remembered answer")
    }
}
