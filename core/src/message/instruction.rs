//! What operators ask for, and the record of it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ThrottleLimits;
use crate::{Address, Payload, Timestamp};

/// An operator's action, and why it was taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instruction {
    /// What to do.
    pub action: Action,
    /// The operator's reason.
    pub reason: Option<String>,
}

/// What an operator can do to a run, a timer, a projection, a throttle or an entity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Try again now what a run is stuck on, or is waiting to retry. At a signal's key, offer what is
    /// overdue to the application's handler again.
    Retry,
    /// Go on as if the step or undo that a run is stuck on, or is retrying, had succeeded.
    Skip,
    /// Undo a run, or cancel a named timer.
    Cancel,
    /// Start nothing new in a run, a recurring timer or a projection, or admit nothing through a throttle.
    Pause,
    /// End a pause.
    Resume,
    /// Give a signal to a run, or to a signal's key.
    Signal {
        /// The signal's name.
        name: String,
        /// Its value.
        payload: Payload,
    },
    /// Remove a finished run and its children, or the oldest value at a signal's key.
    Forget,
    /// Start a projection again from the first event, with its view emptied.
    Rebuild,
    /// Remove an entity's events, snapshots, timers and keys, and keep its numbering.
    Erase,
    /// Fire the owner's timer of this name now. A recurring timer gets an extra tick.
    FireTimer(String),
    /// Remove the owner's timer of this name.
    CancelTimer(String),
    /// Deliver the failing or parked message with this number again now.
    RetryMessage(u64),
    /// Remove the message with this number. If it asked for an answer, that is a refusal.
    DiscardMessage(u64),
    /// Give a throttle these limits, across restarts, in place of those that the application gives it.
    Override(ThrottleLimits),
    /// Give a throttle the application's limits again.
    ClearOverride,
    /// Give a signal to the wait of a run that has this key.
    KeyedSignal {
        /// The signal's name.
        name: String,
        /// The wait's key.
        key: String,
        /// The signal's value.
        payload: Payload,
    },
    /// End a run's overdue attempts, or if none is, all that it has in flight. Their outcome is unknown.
    Interrupt,
    /// What `Admin::repair` sends: the repair in words, and in bytes that only a run understands.
    #[doc(hidden)]
    Repair(String, #[serde(with = "serde_bytes")] Vec<u8>),
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retry => f.write_str("retry"),
            Self::Skip => f.write_str("skip"),
            Self::Cancel => f.write_str("cancel"),
            Self::Pause => f.write_str("pause"),
            Self::Resume => f.write_str("resume"),
            Self::Signal { name, .. } => write!(f, "signal {name:?}"),
            Self::Forget => f.write_str("forget"),
            Self::Rebuild => f.write_str("rebuild"),
            Self::Erase => f.write_str("erase"),
            Self::FireTimer(name) => write!(f, "fire timer {name:?}"),
            Self::CancelTimer(name) => write!(f, "cancel timer {name:?}"),
            Self::RetryMessage(number) => write!(f, "retry message {number}"),
            Self::DiscardMessage(number) => write!(f, "discard message {number}"),
            Self::Override(limits) => write!(f, "override with {limits}"),
            Self::ClearOverride => f.write_str("clear override"),
            Self::KeyedSignal { name, key, .. } => write!(f, "signal {name:?} with key {key:?}"),
            Self::Interrupt => f.write_str("interrupt"),
            Self::Repair(words, _) => f.write_str(words),
        }
    }
}

/// An operator's action, as the audit log keeps it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audited {
    /// When it was carried out or refused.
    pub time: Timestamp,
    /// What it was aimed at.
    pub address: Address,
    /// The action, in words, without any payload.
    pub action: String,
    /// The operator's reason.
    pub reason: Option<String>,
    /// Why it had no effect.
    pub refusal: Option<String>,
}
