//! The state of a run: a pure fold of its journal over its shape, which runs none of the user's
//! code. The same fold serves live decisions, recovery and operators' tools.

mod apply;
mod place;
mod status;
mod walk;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use redrive_core::host::{Recover, Recovery};
use redrive_core::snapshot::Snapshot;
use redrive_core::store::{Epoch, Event, StoreError};
use redrive_core::{Codec, Error, Payload, Timestamp, wire};
use serde::{Deserialize, Serialize};

use self::place::Place;
use crate::stored::instance::Instance;
use crate::stored::journal::{self, Entry, Identity, Received, ThreadId};
use crate::stored::shape::{NodeId, Shape, Shapes};
use crate::{Failure, Trigger};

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
    /// By signal, each with its number.
    pub(crate) unread: BTreeMap<String, VecDeque<(u64, Received)>>,
    /// How many children it has started, by their type.
    pub(crate) children: BTreeMap<String, u64>,
    pub(crate) not_undone: Vec<String>,
    pub(crate) sealed: bool,
    pub(crate) paused: bool,
    pub(crate) blocked: Option<String>,
    pub(crate) reported: Option<Failure>,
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
    /// The last one may have, and no operator has said to try again.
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

    pub(crate) fn to_snapshot(&self) -> Payload {
        Payload::new(Codec::Postcard, 1, wire::encode(self))
    }
}

/// A run that may not have started, and the shapes that it may follow.
pub(crate) struct Journal {
    pub(crate) shapes: Arc<Shapes>,
    pub(crate) machine: Option<Box<Machine>>,
}

impl Journal {
    pub(crate) fn new(shapes: Arc<Shapes>) -> Self {
        Self { shapes, machine: None }
    }

    fn shape(&self, number: u32) -> Result<Arc<Shape>, StoreError> {
        self.shapes
            .get(&number)
            .cloned()
            .ok_or_else(|| StoreError::damaged(format!("the run's shape {number} is missing")))
    }

    pub(crate) fn apply(&mut self, entry: &Entry, stamp: Stamp) -> Result<(), StoreError> {
        if let Entry::Started { identity, data, unread } = entry {
            self.machine =
                Some(Box::new(Machine::start(self.shape(identity.shape)?, identity, data, unread)));
            return Ok(());
        }
        let applied = self.machine.as_mut().and_then(|machine| machine.apply(entry, stamp));
        applied.ok_or_else(|| {
            StoreError::damaged("the run's journal holds an entry that cannot follow those before it")
        })
    }
}

impl Recover for Journal {
    fn recovery(&self) -> Recovery {
        // A restart deletes the events before it, and only a very long journal is slow to replay.
        Recovery { starts_anywhere: true, timeout: std::time::Duration::from_mins(10), ..Recovery::default() }
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<bool, Error> {
        let mut machine: Box<Machine> = wire::decode(snapshot.state.bytes(), "a run's snapshot")?;
        machine.shape = self.shape(machine.identity.shape)?;
        let sound = |thread: &Thread| {
            machine.shape.nodes.get(thread.at as usize).is_some_and(|node| node.role.class().is_some())
        };
        if !machine.threads.contains_key(&ROOT) || !machine.threads.values().all(|thread| sound(thread)) {
            return Err(StoreError::damaged("a run's snapshot does not fit its shape").into());
        }
        self.machine = Some(machine);
        Ok(true)
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        let stamp = Stamp { time: event.time, writer: event.writer };
        Ok(journal::decode(event)?.iter().try_for_each(|entry| self.apply(entry, stamp))?)
    }
}
