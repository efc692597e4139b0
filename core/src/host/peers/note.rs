//! What nodes tell each other. Builds that differ must agree on it, so it is a part of the format.

use serde::{Deserialize, Serialize};

use crate::host::behavior::{CarriedError, Parcel};
use crate::host::shared::Topic;
use crate::message::Instruction;
use crate::{Address, Kind};

#[derive(Serialize, Deserialize)]
pub(in crate::host) enum Note {
    /// It is answered under this number.
    Errand(u64, Errand),
    Answer(u64, Answer),
    /// Nobody awaits the wait of this number any more.
    GiveUp(u64),
    /// These have messages.
    Wake(Vec<Address>),
    /// Announce the commits to this type from now on.
    Follow(Kind),
    Announce(Vec<Topic>),
    /// The roster has changed, or wake-ups and announcements may have gone astray.
    LookAgain,
    /// The sender has acted on no errand that it has not answered, and never will.
    Farewell,
}

/// What a caller wants of an address, wherever that is run.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::host) struct Errand {
    pub(in crate::host) address: Address,
    pub(in crate::host) once: Option<String>,
    pub(in crate::host) content: Wish,
    /// If not, it is answered as soon as it is in the mailbox.
    pub(in crate::host) wants_reply: bool,
    /// A node that is shutting down still takes what tasks ask, since their results must be stored.
    pub(in crate::host) is_from_task: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::host) enum Wish {
    Parcel(Parcel),
    Instruction(Instruction),
    Wait(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl Errand {
    pub(in crate::host) fn is_wait(&self) -> bool {
        matches!(self.content, Wish::Wait(_))
    }

    pub(in crate::host) fn is_repeatable(&self) -> bool {
        self.is_wait() || matches!(&self.content, Wish::Parcel(parcel) if parcel.manner.is_repeatable)
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::host) enum Answer {
    Reply(#[serde(with = "serde_bytes")] Vec<u8>),
    Failed(CarriedError),
    /// Nothing was done, since the node does not run the address, or is about to cease.
    NotHere,
}
