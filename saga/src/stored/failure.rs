//! The failure of a node.

use std::fmt;

use redrive_core::{Codec, Payload};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The failure of one node of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The node's name.
    pub step: String,
    /// Whether it was the node's undo that failed.
    pub undo: bool,
    /// What went wrong.
    pub message: String,
    /// Whether some attempt may have taken effect.
    pub outcome_unknown: bool,
    /// As JSON.
    pub(crate) detail: Option<String>,
    /// What kind of failure it is.
    pub kind: FailureKind,
}

/// What kind of [`Failure`] a node had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// None of the others, or a failure that release 1 recorded.
    #[default]
    Other,
    /// A step rejected, or an entity refused.
    Rejected,
    /// A step used up the attempts, or the time, that its `Retry` allows.
    OutOfAttempts,
    /// A wait's deadline passed.
    MissedDeadline,
    /// An `ensure` did not hold.
    UnmetCondition,
    /// A child was compensated.
    ChildFailed,
    /// Every branch of a race failed.
    AllBranchesFailed,
}

/// Each kind at its stored number.
const KINDS: [FailureKind; 7] = [
    FailureKind::Other,
    FailureKind::Rejected,
    FailureKind::OutOfAttempts,
    FailureKind::MissedDeadline,
    FailureKind::UnmetCondition,
    FailureKind::ChildFailed,
    FailureKind::AllBranchesFailed,
];

impl Failure {
    /// The value given to [`StepError::reject_with`](crate::StepError::reject_with), or an
    /// entity's refusal that is stored as JSON, if there is one and it is a `T`.
    pub fn detail<T: DeserializeOwned>(&self) -> Option<T> {
        Payload::new(Codec::Json, 1, self.detail.clone()?.into_bytes()).decode().ok()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} failed: {}", if self.undo { "the undo of " } else { "" }, self.step, self.message)
    }
}

/// A [`Failure`] where fields have names, so that one can be missing.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Failure")]
struct Named {
    step: String,
    undo: bool,
    message: String,
    outcome_unknown: bool,
    detail: Option<String>,
    #[serde(default)]
    kind: FailureKind,
}

/// A [`Failure`] where fields have only positions. Format 1 has no field for the kind, in journals or
/// in applications' own data, so it goes above the lowest bit of the byte that holds `undo`.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Failure")]
struct Packed {
    step: String,
    undo: u8,
    message: String,
    outcome_unknown: bool,
    detail: Option<String>,
}

impl Serialize for Failure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return Named::serialize(self, serializer);
        }
        let Self { step, undo, message, outcome_unknown, detail, kind } = self.clone();
        let undo = (kind as u8) << 1 | u8::from(undo);
        Packed { step, undo, message, outcome_unknown, detail }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Failure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return Named::deserialize(deserializer);
        }
        let Packed { step, undo, message, outcome_unknown, detail } = Packed::deserialize(deserializer)?;
        let kind = KINDS.get(usize::from(undo >> 1)).copied().unwrap_or_default();
        Ok(Self { step, undo: undo & 1 == 1, message, outcome_unknown, detail, kind })
    }
}
