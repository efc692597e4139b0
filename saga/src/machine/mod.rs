//! The state of a run: a pure fold of its journal over its shape, which runs none of the user's
//! code. The same fold serves live decisions, recovery and operators' tools.

mod ahead;
mod apply;
mod children;
mod claims;
mod invariants;
mod key;
mod migrate;
mod past;
mod path;
mod places;
mod race;
mod replay;
mod rewind;
mod standing;
mod status;
mod unread;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;

use redrive_core::store::Epoch;
use redrive_core::{Codec, Headers, Payload, Timestamp, wire};
use serde::{Deserialize, Serialize};

pub(crate) use self::claims::{AwaitedKey, Claim};
pub(crate) use self::key::KeyState;
pub(crate) use self::migrate::{Migration, Obstacle};
pub(crate) use self::past::{Done, How, Past, Undoable};
use self::path::Path;
pub(crate) use self::path::{Turns, turns_at};
pub(crate) use self::race::{Branch, BranchState, Course};
pub(crate) use self::replay::Journal;
pub(crate) use self::rewind::has_changed_sides;
pub(crate) use self::unread::Unread;
use crate::stored::index::Indexed;
use crate::stored::instance::Instance;
use crate::stored::journal::{Identity, Overdue, ThreadId};
use crate::stored::repair::Rewind;
use crate::stored::shape::{NodeId, Shape};
use crate::stored::throttle::Standing;
use crate::{Failure, Trigger};

/// Rises with each change to [`Machine`] or its parts. A snapshot is only a cache of the journal,
/// so one of another version is passed over.
pub(crate) const FOLD_VERSION: u32 = 5;

pub(crate) const ROOT: ThreadId = 0;

/// When and by which engine an entry was recorded.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) time: Timestamp,
    pub(crate) writer: Epoch,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Machine {
    #[serde(skip)]
    pub(crate) shape: Arc<Shape>,
    pub(crate) identity: Identity,
    pub(crate) mode: Mode,
    /// Never without the root.
    pub(crate) threads: BTreeMap<ThreadId, Box<Thread>>,
    /// Numbers threads, signals and waits with a key.
    counter: u64,
    /// What is unread when the run ends stays, to be shown.
    pub(crate) unread: Unread,
    /// What its waits have asked of their keys, by the wait's number.
    pub(crate) claims: BTreeMap<u64, Claim>,
    /// Each branch of a race, by its first thread, until it has won or been undone.
    pub(crate) branches: BTreeMap<ThreadId, Branch>,
    /// The threads that have a heartbeat's row, each with the step that it is of, and whether of its undo.
    pub(crate) beating: BTreeMap<ThreadId, (Instance, bool)>,
    /// How many refused signals the journal holds.
    pub(crate) refused_signals: u32,
    /// How many children it has started, by their type.
    pub(crate) children: BTreeMap<String, u64>,
    /// The ids that it chose for them, by type and number, each with the node that did.
    child_ids: BTreeMap<(String, u64), (String, Instance)>,
    pub(crate) not_undone: Vec<String>,
    pub(crate) sealed: bool,
    /// How many nodes the root had come to at its last point of no return.
    sealed_at: u64,
    pub(crate) pause: Pause,
    pub(crate) blocked: Option<String>,
    pub(crate) reported: Option<Failure>,
    /// Each thread that waits for a throttle or holds one, and the run as a whole if it does.
    pub(crate) standings: BTreeMap<ThreadId, Standing>,
    /// Changes whenever a node's position could stand for something that it stood for before: at a rewind,
    /// a migration, and the rerun of a race. It is a part of each instance that is named after that.
    pub(crate) generation: Option<Instance>,
    /// How many nodes the root has come to. The end of the plan counts as one.
    pub(crate) arrivals: u64,
    /// Where it is being rewound to.
    pub(crate) rewind: Option<Box<Rewind>>,
    pub(crate) required: Vec<Required>,
    pub(crate) detour: Option<Detour>,
    /// The shape that it can never migrate to, and if it needs attention for that, why.
    pub(crate) unmigratable: Option<(u32, Option<String>)>,
    pub(crate) indexed: Indexed,
    pub(crate) headers: Headers,
    pub(crate) signal_headers: Headers,
    /// The nodes whose outputs the past keeps.
    #[serde(skip)]
    undoable: Undoable,
    /// Left out of snapshots, and dropped from memory once it is long, since it grows with every turn of
    /// a loop. A run that lacks it replays its whole journal if it has to compensate.
    #[serde(skip)]
    pub(crate) past: Option<Past>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Mode {
    Forward,
    /// Compensation has begun, and waits for the attempts in flight.
    Draining(Trigger),
    Unwinding(Trigger),
    Completed(Timestamp),
    Compensated(Trigger, Timestamp),
}

/// Who has paused the run. It starts nothing while anyone has.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Pause {
    pub(crate) own: bool,
    pub(crate) by_parent: bool,
    /// Why the run will be undone once the pause ends.
    pub(crate) undoing_due: Option<Trigger>,
}

/// A node that lay behind the run when it migrated, and that it takes all the same.
#[derive(Serialize, Deserialize)]
pub(crate) struct Required {
    pub(crate) node: NodeId,
    /// How many nodes the root had come to when it turned aside for it.
    pub(crate) taken_at: Option<u64>,
}

/// Where the root goes on after a required node.
#[derive(Serialize, Deserialize)]
pub(crate) struct Detour {
    /// With `None`, the plan is at its end.
    next: Option<NodeId>,
    turns: Turns,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Thread {
    /// The thread that forked it, and which branch or item it is. A race's loser has none any more.
    pub(crate) parent: Option<(ThreadId, u32)>,
    /// The thread that holds its data: the root, an item, or the first of a race's branch.
    pub(crate) scope: ThreadId,
    /// The innermost branch of a race that it is in.
    pub(crate) branch: Option<ThreadId>,
    pub(crate) data: Option<Payload>,
    pub(crate) at: NodeId,
    pub(crate) path: Path,
    pub(crate) phase: Phase,
    /// Set at a step or a call.
    pub(crate) work: Option<Work>,
    pub(crate) stuck: Option<Failure>,
    /// Set at a wait with a key.
    pub(crate) awaited: Option<Box<AwaitedKey>>,
    /// The data for which its `wait_until` was last found not to hold.
    #[serde(skip)]
    pub(crate) checked: Option<Payload>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Phase {
    /// At a node whose outcome is open.
    Ready,
    Waiting(Option<Timestamp>),
    Forked(Fork),
    /// Confirmed; the output has yet to be kept.
    Returned(Option<Payload>),
    /// Failed; what follows from that has yet to be decided.
    Failed(Failure),
    /// The root, or the first thread of a race's branch, is past its last node or between two undos.
    Idle,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Fork {
    pub(crate) items: Vec<Payload>,
    pub(crate) total: u32,
    pub(crate) begun: u32,
    pub(crate) open: u32,
    concurrency: u32,
    /// Of a race: its branches, and why those that have failed did.
    pub(crate) branches: Vec<ThreadId>,
    pub(crate) failures: Vec<Failure>,
}

/// The attempts at one instance of a step or a call, or at its undo.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) instance: Instance,
    /// How many nodes the root had come to when the step or call began.
    arrival: u64,
    /// The number of the child that it started.
    pub(crate) child: u64,
    pub(crate) undo: Option<Undo>,
    /// The engine under which the attempt in flight began.
    pub(crate) flight: Option<Epoch>,
    pub(crate) not_before: Option<Timestamp>,
    pub(crate) first_started: Option<Timestamp>,
    pub(crate) attempts: u32,
    pub(crate) failures: u32,
    /// Errors that used up no attempt, because the engine was their cause.
    pub(crate) outages: u32,
    pub(crate) crashes: u32,
    /// Some attempt may have taken effect.
    pub(crate) unknown: bool,
    /// The data that the first such attempt at a step saw, or else the attempt in flight.
    pub(crate) seen: Option<Payload>,
    /// The last attempt may have taken effect, and no operator has said to try again.
    pub(crate) in_doubt: bool,
    pub(crate) error: Option<String>,
    pub(crate) abort_sent: bool,
    pub(crate) child_trouble: Option<Failure>,
    /// Of the attempt in flight.
    pub(crate) overdue: Option<Overdue>,
    pub(crate) interrupt_ordered: bool,
    /// The data was amended during it, so if it does nothing, the next has a new key.
    rekey_if_clear: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Undo {
    pub(crate) of: Done,
    /// For an `or_else`: the failure to fold in afterwards.
    then: Option<Failure>,
}

impl Machine {
    /// What there is to undo in a branch of a race, or with `None` in the run.
    pub(crate) fn past_of(&self, branch: Option<ThreadId>) -> Option<&Past> {
        branch.map_or(self.past.as_ref(), |branch| Some(&self.branches.get(&branch)?.past))
    }

    fn past_mut(&mut self, branch: Option<ThreadId>) -> Option<&mut Past> {
        branch.map_or(self.past.as_mut(), |branch| Some(&mut self.branches.get_mut(&branch)?.past))
    }

    /// The data that the undo of `done`, which is in the past of `branch`, would see.
    pub(crate) fn data_of(&self, done: &Done, branch: Option<ThreadId>) -> Option<&Payload> {
        self.data_in(done.scope, branch)
    }

    /// The thread that holds the data that this one's node, or its undo, sees.
    pub(crate) fn scope_of(&self, thread: &Thread) -> ThreadId {
        thread.work.as_ref().and_then(|work| work.undo.as_ref()).map_or(thread.scope, |undo| undo.of.scope)
    }

    pub(crate) fn data(&self, thread: &Thread) -> Option<&Payload> {
        self.data_in(self.scope_of(thread), thread.branch)
    }

    fn data_in(&self, scope: ThreadId, branch: Option<ThreadId>) -> Option<&Payload> {
        self.threads
            .get(&scope)
            .and_then(|holder| holder.data.as_ref())
            .or_else(|| self.past_of(branch)?.items.get(&scope))
    }

    pub(crate) fn root_data(&self) -> &Payload {
        self.threads.get(&ROOT).and_then(|root| root.data.as_ref()).unwrap_or(&self.identity.input)
    }

    /// Lets go of the decoded copies that no closure has taken, since the run now waits. Only a
    /// completed run keeps its data's, for whoever awaits its outcome.
    pub(crate) fn drop_copies(&mut self) {
        if matches!(self.mode, Mode::Completed(_)) {
            return;
        }
        for thread in self.threads.values_mut() {
            if let Some(data) = &mut thread.data {
                data.drop_copy();
            }
            if let Phase::Returned(Some(output)) = &mut thread.phase {
                output.drop_copy();
            }
        }
    }

    pub(crate) fn to_snapshot(&self) -> Payload {
        Payload::new(Codec::Postcard, 1, wire::encode(self))
    }
}
