//! A repair as it travels to its run, and the run's answer.

use redrive_core::Payload;
use serde::{Deserialize, Serialize};

use crate::Place;
use crate::stored::instance::Instance;
use crate::stored::shape::NodeId;

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) deed: Deed,
    /// The run must stand at each of these.
    pub(crate) places: Vec<Place>,
    pub(crate) new_key: bool,
    pub(crate) may_repeat: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Deed {
    Retry,
    /// With the output as JSON.
    Skip(Option<Payload>),
    Amend(Amendment),
    Rewind(Box<RewindOrder>),
    Migrate,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Amendment {
    /// A JSON merge patch.
    Patch(String),
    /// What a closure made of each value that it was shown. It does not apply to any other.
    Replace(Vec<(Payload, Payload)>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RewindOrder {
    pub(crate) rewind: Rewind,
    /// The run's, as they were when its journal was read for the target.
    pub(crate) uid: [u8; 16],
    pub(crate) generation: Option<Instance>,
    pub(crate) amendment: Option<Amendment>,
    /// The types of child that have a step with no undo or one that may run only once, or a child that has.
    pub(crate) irreversible_children: Vec<String>,
    /// Something other than its plan has changed the data since the target.
    pub(crate) has_outside_changes: bool,
}

/// A moment at which the root was about to begin a node, and to which the run can go back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rewind {
    pub(crate) node: NodeId,
    pub(crate) turns: Vec<(NodeId, u64)>,
    /// How many nodes the root had come to.
    pub(crate) arrival: u64,
    /// Steps that are numbered below this came before it.
    pub(crate) kept: u64,
    pub(crate) data: Payload,
}

/// What a repair did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Repaired {
    /// Whether it has taken effect.
    pub status: RepairStatus,
    /// What was retried or skipped, as it was before.
    pub touched: Vec<Place>,
    /// What changed in the data, such as `/cents: 100 -> 120`.
    pub changes: Vec<String>,
    /// The nodes that a rewind undoes, in that order.
    pub undoes: Vec<String>,
    /// The nodes that a rewind may run a second time, though the first cannot be undone or may be the only one.
    pub repeats: Vec<String>,
    /// The new nodes that a migrated run may come to. Required ones that it had passed are first.
    pub takes: Vec<String>,
    /// The nodes that a migrated run has not taken, and that lie behind it.
    pub behind: Vec<String>,
    /// What else to know, such as which steps keep their keys.
    pub notes: Vec<String>,
    /// What could not be checked without the application's code. An engine may yet refuse it for these.
    pub unchecked: Vec<String>,
}

/// Whether a repair has taken effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RepairStatus {
    /// It is on disk, and in the run's history.
    #[default]
    Done,
    /// It was a dry run.
    DryRun,
    /// No engine was reached. It is stored for the one that is active, or that opens the store next.
    Stored,
    /// The run has had it already, or is as it would leave it.
    Needless,
}
