//! The state of a run: a pure fold of its journal over its shape, which runs none of the user's
//! code. The same fold serves live decisions, recovery and operators' tools.

mod ahead;
mod apply;
mod invariants;
mod place;
mod replay;
mod standing;
mod status;
mod walk;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use redrive_core::store::Epoch;
use redrive_core::{Codec, Payload, Timestamp, wire};
use serde::{Deserialize, Serialize};

use self::place::Place;
pub(crate) use self::replay::Journal;
use crate::stored::instance::Instance;
use crate::stored::journal::{Identity, Received, ThreadId};
use crate::stored::shape::{NodeId, Shape};
use crate::stored::throttle::Standing;
use crate::{Failure, Trigger};

/// Rises with each change to [`Machine`] or its parts. A snapshot is only a cache of the journal,
/// so one of another version is passed over.
pub(crate) const FOLD_VERSION: u32 = 2;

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
    /// Numbers threads and signals.
    counter: u64,
    /// By signal, each with its number. What is unread when the run ends stays, to be shown.
    pub(crate) unread: BTreeMap<String, VecDeque<(u64, Received)>>,
    /// How many refused signals the journal holds.
    pub(crate) refused_signals: u32,
    /// How many children it has started, by their type.
    pub(crate) children: BTreeMap<String, u64>,
    pub(crate) not_undone: Vec<String>,
    pub(crate) sealed: bool,
    pub(crate) pause: Pause,
    pub(crate) blocked: Option<String>,
    pub(crate) reported: Option<Failure>,
    /// Each thread that waits for a throttle or holds one, and the run as a whole if it does.
    pub(crate) standings: BTreeMap<ThreadId, Standing>,
    /// Left out of snapshots, which would otherwise grow with every turn of a loop. A run that
    /// was restored from one replays its whole journal if it has to compensate.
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

/// What compensation needs.
#[derive(Default)]
pub(crate) struct Past {
    /// Every step and call that took effect or may have, in that order.
    pub(crate) done: Vec<Done>,
    /// The last data of items that have ended.
    items: BTreeMap<ThreadId, Payload>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Done {
    pub(crate) node: NodeId,
    instance: Instance,
    scope: ThreadId,
    child: u64,
    pub(crate) output: Option<Payload>,
    pub(crate) unknown: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Thread {
    /// The thread that forked it, and which branch or item it is.
    pub(crate) parent: Option<(ThreadId, u32)>,
    /// The thread that holds its data: the root, or an item.
    pub(crate) scope: ThreadId,
    pub(crate) data: Option<Payload>,
    pub(crate) at: NodeId,
    place: Place,
    pub(crate) phase: Phase,
    /// Set at a step or a call.
    pub(crate) work: Option<Work>,
    pub(crate) stuck: Option<Failure>,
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
    /// The root is past the last node, or between two undos.
    Idle,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Fork {
    pub(crate) items: Vec<Payload>,
    pub(crate) total: u32,
    pub(crate) begun: u32,
    pub(crate) open: u32,
    concurrency: u32,
}

/// The attempts at one instance of a step or a call, or at its undo.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) instance: Instance,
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
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Undo {
    pub(crate) of: Done,
    /// For an `or_else`: the failure to fold in afterwards.
    then: Option<Failure>,
}

impl Machine {
    /// The data that the undo of `done` would see.
    pub(crate) fn data_of(&self, done: &Done) -> Option<&Payload> {
        self.data_in(done.scope)
    }

    /// The data that the thread's node, or its undo, sees.
    pub(crate) fn data(&self, thread: &Thread) -> Option<&Payload> {
        let scope = thread
            .work
            .as_ref()
            .and_then(|work| work.undo.as_ref())
            .map_or(thread.scope, |undo| undo.of.scope);
        self.data_in(scope)
    }

    fn data_in(&self, scope: ThreadId) -> Option<&Payload> {
        self.threads
            .get(&scope)
            .and_then(|holder| holder.data.as_ref())
            .or_else(|| self.past.as_ref()?.items.get(&scope))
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
