//! Deciding what a run does next. It has no I/O and no clock: it is given the time, and yields
//! entries to record, messages to send and attempts to launch once those entries are on disk.

mod admission;
mod advance;
mod claims;
mod family;
mod indexing;
mod instructions;
mod long_steps;
mod pause;
mod repair;
mod requests;
mod results;
mod signals;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use redrive_core::message::EncodedMessage;
use redrive_core::store::{RowChange, StoreError};
use redrive_core::{Address, Error, Limits, Timestamp, panic};

pub(crate) use self::admission::Permits;
pub(crate) use self::advance::Halt;
pub(crate) use self::family::BLOCKED_CHILD;
pub(crate) use self::pause::check_unpaused;
pub(crate) use self::repair::changes_between;
use crate::machine::{Machine, Stamp, Thread};
use crate::plan::code::{Attempt, Library, Patience};
use crate::plan::tether::Tether;
use crate::stored::journal::{Entry, ThreadId};
use crate::stored::outcome::clipped;
use crate::stored::shape::{NodeId, Shape};
use crate::{Definition, Failure, FailureKind};

/// An attempt whose start has been recorded.
pub(crate) struct Launch {
    pub(crate) thread: ThreadId,
    pub(crate) node: NodeId,
    pub(crate) undo: bool,
    pub(crate) number: u32,
    pub(crate) attempt: Attempt,
    pub(crate) patience: Patience,
    pub(crate) tether: Arc<Tether>,
}

#[derive(Default)]
pub(crate) struct Decided {
    pub(crate) entries: Vec<Entry>,
    /// How much data the entries hold.
    data_bytes: usize,
    pub(crate) messages: Vec<EncodedMessage>,
    pub(crate) launches: Vec<Launch>,
    /// Changes to its heartbeats and terms, and to its rows among the throttles'.
    pub(crate) rows: Vec<RowChange>,
    /// The threads that have asked, in the last round of advancing, to stay in their queues.
    still_queued: BTreeSet<ThreadId>,
    /// The throttles whose queues it has left.
    pub(crate) left_queues: Vec<Address>,
    /// The run as a whole has been given its permits.
    pub(crate) admits_run: bool,
    /// The run is to be removed.
    pub(crate) forget: bool,
    /// The machine refused an entry, which only a state that no true journal gives can cause.
    /// Nothing of the decision may be kept.
    pub(crate) impossible: Option<StoreError>,
}

pub(crate) struct Decider<'a> {
    pub(crate) machine: &'a mut Machine,
    pub(crate) address: &'a Address,
    /// The shape that the run would take at a `restart_if` or a migration, and its number, if that is known.
    pub(crate) next_shape: Option<(u32, &'a Arc<Shape>)>,
    /// The code of its type, unless that is not at hand.
    pub(crate) definition: Option<&'a Definition>,
    pub(crate) setting: Setting,
    pub(crate) stamp: Stamp,
    /// When the input was sent.
    pub(crate) sent: Timestamp,
    pub(crate) limits: &'a Limits,
    pub(crate) random: &'a dyn Fn() -> u128,
    pub(crate) decided: Decided,
}

/// Among whom a decision is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setting {
    Alone,
    /// In a cluster, where throttles lend their permits by messages.
    Cluster,
    /// The same, while the nodes' builds differ.
    MixedCluster,
}

/// Why this build cannot take the run further.
pub(crate) struct Blocked(pub(crate) String);

impl<'a> Decider<'a> {
    fn library(&self) -> Option<&'a Library> {
        self.definition.map(|definition| &definition.plan.library)
    }

    fn now(&self) -> Timestamp {
        self.stamp.time
    }

    /// Live entries go through the same fold as recovered ones, so the two cannot differ.
    pub(crate) fn record(&mut self, entry: Entry) {
        if let Err(error) = self.machine.apply(&entry, self.stamp) {
            self.decided.impossible.get_or_insert(error);
        }
        self.decided.data_bytes += entry.data_bytes();
        self.decided.entries.push(entry);
    }

    fn refuse<T>(&self, reason: impl Display) -> Result<T, Error> {
        Err(Error::refused(self.address, reason))
    }

    fn check_unfinished(&self) -> Result<(), Error> {
        if self.machine.finished_at().is_some() { Err(Error::finished(self.address)) } else { Ok(()) }
    }

    /// Refuses something from outside, which `what` names, that a run takes only while it goes forward.
    fn check_forward(&self, what: &str) -> Result<(), Error> {
        self.check_unfinished()?;
        match self.machine.trigger() {
            Some(trigger) => self.refuse(format!("it is being undone ({trigger}), and reads no more {what}")),
            None => Ok(()),
        }
    }

    fn thread(&self, id: ThreadId) -> &Thread {
        &self.machine.threads[&id]
    }

    fn name(&self, id: ThreadId) -> &str {
        &self.machine.shape.node(self.thread(id).at).name
    }

    fn failure(&self, id: ThreadId, kind: FailureKind, message: String, unknown: bool) -> Failure {
        let work = self.thread(id).work.as_ref();
        Failure {
            step: self.name(id).to_owned(),
            undo: work.is_some_and(|work| work.undo.is_some()),
            message: clipped(message),
            outcome_unknown: unknown || work.is_some_and(|work| work.unknown),
            detail: None,
            kind,
        }
    }

    /// A step that gives up has failed; an undo that gives up needs a person.
    fn give_up(&mut self, thread: ThreadId, failure: Failure) {
        self.record(if failure.undo {
            Entry::Stuck { thread, failure }
        } else {
            Entry::Failed { thread, failure }
        });
    }
}

/// Runs the user's code for the node called `name`.
fn guarded<T>(name: &str, code: impl FnOnce() -> Result<T, Error>) -> Result<T, Blocked> {
    match panic::catch(code) {
        Ok(result) => result.map_err(|error| Blocked(clipped(format!("at {name:?}: {error}")))),
        Err(message) => Err(Blocked(clipped(format!(
            "the code of {name:?} panicked: {message}; deploy a build that mends it"
        )))),
    }
}
