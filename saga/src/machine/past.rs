//! What a run, or a branch of a race, has done and may have to undo.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redrive_core::Payload;
use serde::{Deserialize, Serialize};

use super::path::Coordinates;
use crate::stored::instance::Instance;
use crate::stored::journal::ThreadId;
use crate::stored::shape::NodeId;

/// The names of the nodes that have an undo in this build.
pub(crate) type Undoable = Arc<BTreeSet<String>>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Past {
    /// Every step and call that took effect or may have, in that order.
    pub(crate) done: Vec<Done>,
    /// The last data of items that have ended.
    pub(super) items: BTreeMap<ThreadId, Payload>,
    /// The number of the next that is done.
    pub(crate) next_number: u64,
    /// Those that are numbered below this came before a point of no return.
    pub(super) sealed_below: u64,
    /// What the run's undoing has gone back through so far, which a rewind must know.
    pub(crate) unwound: Vec<Unwound>,
    /// What else a rewind or a migration could run a second time. Only the run itself keeps this.
    pub(crate) bygones: Vec<Bygone>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Done {
    pub(crate) node: NodeId,
    pub(crate) instance: Instance,
    pub(super) coordinates: Coordinates,
    pub(super) scope: ThreadId,
    pub(super) child: u64,
    pub(crate) output: Option<Payload>,
    pub(crate) unknown: bool,
    /// Its place in the order of its past.
    pub(crate) number: u64,
    /// How many nodes the root had come to when it began.
    pub(super) arrival: u64,
    pub(super) put_off: Option<Box<PutOffUndo>>,
}

/// The attempts at an undo that began for an `or_else`, and must now wait for its turn in a larger undoing.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PutOffUndo {
    pub(super) instance: Instance,
    pub(super) attempts: u32,
    pub(super) unknown: bool,
    pub(super) seen: Option<Payload>,
}

/// A step or a call that may have taken effect, and that the run's undoing will not come to: it was in a loser
/// of a race, was undone for an `or_else`, was a child that failed, or has left the plan.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bygone {
    pub(crate) name: String,
    /// How many nodes the root had come to when it began.
    pub(crate) arrival: u64,
    pub(crate) how: How,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Unwound {
    pub(crate) number: u64,
    pub(crate) name: String,
    pub(crate) how: How,
    /// Unless a migration has left its node behind.
    pub(crate) done: Option<Done>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum How {
    /// It has no undo.
    Passed,
    /// Its undo has begun.
    Undone,
    /// An operator skipped its undo.
    Skipped,
}

impl Past {
    pub(super) fn extend(&mut self, more: impl IntoIterator<Item = Done>) {
        for done in more {
            self.done.push(Done { number: self.next_number, ..done });
            self.next_number = self.next_number.wrapping_add(1);
        }
    }
}
