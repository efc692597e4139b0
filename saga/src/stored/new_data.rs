//! What a journal entry says of a run's data.

use redrive_core::Payload;
use serde::{Deserialize, Serialize};

use crate::stored::delta::Delta;

/// Smaller data is stored whole, which is quicker and hardly larger.
const DELTA_FROM_BYTES: usize = 256;

/// Its first two variants have the bytes of format 1's `Option<Payload>`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) enum NewData {
    #[default]
    Same,
    Whole(Payload),
    /// With the codec and the version that it had.
    Changed {
        delta: Delta,
        /// As it was just written, which may have a decoded copy for its next reader.
        #[serde(skip)]
        written: Option<Payload>,
    },
}

impl NewData {
    pub(crate) fn between(old: &Payload, new: Payload) -> Self {
        if new == *old {
            return Self::Same;
        }
        let is_alike = (old.codec(), old.version()) == (new.codec(), new.version());
        let is_large = new.bytes().len() >= DELTA_FROM_BYTES;
        match (is_alike && is_large).then(|| Delta::between(old.bytes(), new.bytes())).flatten() {
            Some(delta) => Self::Changed { delta, written: Some(new) },
            None => Self::Whole(new),
        }
    }

    pub(crate) fn is_same(&self) -> bool {
        matches!(self, Self::Same)
    }

    /// The bytes that it holds in memory until it is stored.
    pub(crate) fn held_bytes(&self) -> usize {
        match self {
            Self::Whole(data) | Self::Changed { written: Some(data), .. } => data.bytes().len(),
            _ => 0,
        }
    }

    /// A delta is applied even where its result is at hand, so that none is stored that a recovery could not use.
    pub(crate) fn apply(&self, data: &mut Payload) -> Option<()> {
        match self {
            Self::Same => {}
            Self::Whole(new) => data.clone_from(new),
            Self::Changed { delta, written } => {
                let new = Payload::new(data.codec(), data.version(), delta.apply(data.bytes())?);
                *data = written.clone().unwrap_or(new);
            }
        }
        Some(())
    }
}
