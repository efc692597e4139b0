//! What the host asks of each thing that lives on it.

use std::any::Any;
use std::time::Duration;

use super::{Recover, Recovery, Turn};
use crate::message::{Content, Letter, Order};
use crate::snapshot::Snapshot;
use crate::store::Event;
use crate::{Address, Error, Payload, Timestamp};

/// A request or an answer that never leaves the process.
pub type Value = Box<dyn Any + Send>;

/// What a behaviour is asked to decide on.
#[derive(Debug)]
pub enum Input {
    /// The state is rebuilt. This is always an activation's first input.
    RecoveryCompleted,
    /// A request from a handle, or the result of a task.
    Local(Value),
    /// A stored message. Its row is removed in the commit of this decision.
    Letter(Box<Letter>),
    /// One of the behaviour's timers. It is removed in the commit of this decision.
    Timer {
        /// The instant that it was set for, which an operator may have forestalled.
        due: Timestamp,
        /// What it was set with.
        payload: Option<Payload>,
    },
    /// An operator's order, other than those which the host carries out itself.
    Order(Order),
    /// The grace period is over, and the behaviour's tasks have been cut off.
    Interrupted,
}

/// What became of an input.
#[derive(Debug)]
pub enum Handled {
    /// It is decided. A caller gets this answer after the commit.
    Done(Value),
    /// It is set aside, and comes back as this [`Input::Local`] after [`Turn::unstash_all`].
    Stashed(Value),
}

/// An input that is decided, with nothing to say.
pub fn no_reply() -> Result<Handled, Error> {
    Ok(Handled::Done(Box::new(())))
}

/// Something that happened to an entity, for its optional hook.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's docs explain its fields")]
pub enum Lifecycle {
    /// The state is rebuilt as of `sequence`, for which `replayed` events were read.
    #[non_exhaustive]
    RecoveryCompleted { sequence: u64, replayed: u64 },
    /// The state could not be rebuilt.
    RecoveryFailed(Error),
    /// A write's fate is unknown, or the store rejected it. The entity is about to recover.
    WriteFailed(Error),
    /// The snapshot at `sequence` is on disk.
    #[non_exhaustive]
    SnapshotSaved { sequence: u64 },
    /// The state could not be stored as a snapshot. Nothing was deleted.
    SnapshotFailed(Error),
    /// Retention has deleted the events up to `sequence`.
    #[non_exhaustive]
    EventsDeleted { sequence: u64 },
    /// Retention has deleted the snapshots up to `sequence`.
    #[non_exhaustive]
    SnapshotsDeleted { sequence: u64 },
    /// The entity is leaving memory: it is idle, it stopped itself, or the engine is closing.
    Stopped,
}

/// One address's state and rules. Every method is synchronous, and does no I/O.
pub trait Behavior: Recover {
    /// Decides on one input. After an error, what it did to `turn` is dropped, and it must have
    /// left its state as it was or called [`Turn::taint`].
    fn handle(&mut self, input: Input, turn: &mut Turn<'_>) -> Result<Handled, Error>;

    /// Adds to a commit, after all of its inputs.
    fn conclude(&mut self, _turn: &mut Turn<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Everything decided so far is on disk.
    fn committed(&mut self) {}

    /// Reports something that needs no decision.
    fn notify(&mut self, _event: Lifecycle) {}

    /// Whether it should stay in memory though it has nothing to do.
    fn pinned(&self) -> bool {
        false
    }
}

/// When an idle activation leaves memory.
#[derive(Clone, Copy, Debug)]
pub struct Passivation {
    /// After this long with nothing to do. `Duration::MAX` means never.
    pub idle: Duration,
    /// Sooner, least recently used first, when the type has more than this many in memory.
    pub most_active: usize,
}

impl Passivation {
    /// As soon as there is nothing to do.
    pub const AT_ONCE: Self = Self { idle: Duration::ZERO, most_active: usize::MAX };
}

/// Makes the behaviours of one type.
pub trait Factory: Any + Send + Sync {
    /// A behaviour in its empty state.
    fn create(&self, address: &Address) -> Box<dyn Behavior>;

    /// When this type leaves memory.
    fn passivation(&self) -> Passivation {
        Passivation::AT_ONCE
    }

    /// Whether the result of a [task](Turn::spawn) is a command, which any state can take. A reload
    /// then neither waits for tasks nor drops their results.
    fn tasks_outlive_reloads(&self) -> bool {
        false
    }

    /// Fails if this type could not decode what `content` holds.
    fn check_payload(&self, _content: &Content) -> Result<(), Error> {
        Ok(())
    }
}

/// Stands in where there is no code, or recovery cannot succeed. Callers get the reason, messages
/// and timers back off visibly, and an operator can still erase the address.
pub(super) struct Broken(pub(super) Error);

impl Recover for Broken {
    fn recovery(&self) -> Recovery {
        Recovery::default()
    }

    fn restore(&mut self, _: &Snapshot) -> Result<bool, Error> {
        Err(self.0.clone())
    }

    fn replay(&mut self, _: &Event) -> Result<(), Error> {
        Err(self.0.clone())
    }
}

impl Behavior for Broken {
    fn handle(&mut self, _: Input, _: &mut Turn<'_>) -> Result<Handled, Error> {
        Err(self.0.clone())
    }
}
