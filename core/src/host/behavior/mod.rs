//! What the host asks of each thing that lives on it.

mod call;
mod carried_error;
mod catalog;
mod company;
mod headed;
mod note;
mod parcel;
mod parting;
mod recovery;
mod replay_filter;
mod surroundings;
mod timers;
mod turn;

use std::any::Any;

use futures::future::BoxFuture;

pub(super) use self::call::{
    AnyCall, AnyQuestion, AnyReply, Barrier, ExpireKey, Task, unerase, unpack_for_any,
};
pub use self::call::{Call, Question};
pub use self::carried_error::CarriedError;
pub use self::catalog::{Catalog, Chore, Factory, Passivation};
pub use self::company::Company;
pub(in crate::host) use self::headed::headed;
pub use self::note::HeadNote;
pub(super) use self::parcel::{Content, Manner, Replies};
pub use self::parcel::{Parcel, Portable, Unpacked, Wire};
pub use self::parting::Parting;
pub use self::recovery::{Recover, Recovery, replay};
pub use self::replay_filter::ReplayFilter;
pub use self::surroundings::{Interceptor, Surroundings};
pub(super) use self::timers::{TimerId, Timers};
pub use self::turn::Turn;
pub(super) use self::turn::{Decision, Flow, Once};
use crate::message::{EncodedMessage, Instruction};
use crate::store::{Head, Marks, Reader, StoreError};
use crate::{Error, Payload, Timestamp};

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
///
/// The methods that take a [`Turn`] are decisions, as is each [`Call`]. After an error, what a
/// decision did to its turn is dropped, and it must have left the state as it was or have called
/// [`Turn::taint`].
pub trait Behavior: Recover + Any {
    /// Reads what it needs besides its stream. This ends its recovery, and is its only I/O.
    fn load<'a>(&'a mut self, _store: &'a dyn Reader) -> Option<BoxFuture<'a, Result<(), StoreError>>> {
        None
    }

    /// Its recovery has failed for `error`, so it will decide nothing. This gives the marks and the detail under which its
    /// stream is to be listed meanwhile, if those in `head` would mislead.
    fn listing_while_unrecoverable(&self, _head: &Head, _error: &Error) -> Option<(Marks, Vec<u8>)> {
        None
    }

    /// An operator is about to fire one of its timers, and has given this reason.
    fn note_hastening(&mut self, _reason: &str, _turn: &mut Turn<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// The state is rebuilt. This is always the first decision.
    fn recovered(&mut self, _turn: &mut Turn<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// A stored message. Its row is removed in the commit of this decision.
    fn receive(&mut self, _message: EncodedMessage, turn: &mut Turn<'_>) -> Result<(), Error> {
        Err(Error::refused(turn.address(), "it takes no messages"))
    }

    /// One of its timers, which was set for `due` and is removed in the commit of this decision. An
    /// operator may have fired it early.
    fn timer_fired(
        &mut self,
        _due: Timestamp,
        _payload: Option<Payload>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Error> {
        Err(Error::refused(turn.address(), "it sets no timers"))
    }

    /// An operator's instruction, other than those which the host carries out itself.
    fn obey(&mut self, instruction: Instruction, turn: &mut Turn<'_>) -> Result<(), Error>;

    /// The grace period of a shutdown is over, and its tasks have been dropped.
    fn tasks_cut_off(&mut self, _turn: &mut Turn<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Adds to a commit, after all of its inputs.
    fn conclude(&mut self, _turn: &mut Turn<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Whether it leaves a part of its inputs' effects to [`conclude`](Self::conclude), so that a
    /// [`Question`] is answered only after that.
    fn awaits_conclusion(&self) -> bool {
        false
    }

    /// Everything decided so far is on disk.
    fn committed(&mut self) {}

    /// Reports something that needs no decision.
    fn notify(&mut self, _event: Lifecycle) {}

    /// Whether it is amid something that a move to another node would spoil. The move then waits a few seconds,
    /// and after that drops its tasks.
    fn holds_up_move(&self) -> bool {
        false
    }

    /// It moves to another node, and all that it has decided is on disk.
    fn part(&mut self, _parting: &mut Parting) {}

    /// Whether it should stay in memory though it has nothing to do.
    fn is_pinned(&self) -> bool {
        false
    }

    /// Roughly what it takes in memory, if it is so large that it had better rest there than be recovered for
    /// each input. It then does for a while, as far as its type has room.
    fn bytes_worth_keeping(&self) -> Option<usize> {
        None
    }
}
