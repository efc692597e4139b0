//! What operators ask for, and the record of it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ThrottleLimits;
use crate::rows::{self, Space};
use crate::store::{Offset, RowChange};
use crate::{Address, Family, Payload, Timestamp, wire};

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
    /// Remove the failing message with this number. If it asked for an answer, that is a refusal. While no engine runs,
    /// this also withdraws an action that was stored for one.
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
    /// What `Admin::in_bulk` sends: an action that shares its entry in the log with others.
    #[doc(hidden)]
    InBulk(#[serde(with = "super::nested")] Box<Action>, Box<Bulk>),
}

impl Action {
    /// The action itself, whether or not it is one of many.
    #[doc(hidden)]
    pub fn plain(&self) -> &Self {
        match self {
            Self::InBulk(action, _) => action.plain(),
            action => action,
        }
    }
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
            Self::InBulk(action, _) => action.fmt(f),
        }
    }
}

/// An operator's action, as the audit log keeps it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audited {
    /// When it was carried out or refused.
    pub time: Timestamp,
    /// What it was aimed at. The id is empty for a bulk action.
    pub address: Address,
    /// The action, in words, without any payload.
    pub action: String,
    /// The operator's reason.
    pub reason: Option<String>,
    /// Why it had no effect.
    pub refusal: Option<String>,
}

/// What the parts of one bulk action share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bulk {
    /// The last offset when it began, which is its place in the log of actions.
    pub offset: Offset,
    /// When it began.
    pub began: Timestamp,
    /// The type of all its targets, or else nothing.
    pub type_name: String,
    /// How they were chosen, in words.
    pub targets: String,
}

impl Bulk {
    /// Makes `instruction` a part of it.
    pub fn include(&self, instruction: &mut Instruction) {
        let action = std::mem::replace(&mut instruction.action, Action::Retry);
        instruction.action = Action::InBulk(Box::new(action), Box::new(self.clone()));
    }

    /// Every part writes the same row, so the log has it as soon as any has taken effect.
    pub(crate) fn entry(&self, part: &Instruction, family: Family, time: Timestamp) -> RowChange {
        let verb = match part.action.plain() {
            Action::FireTimer(_) => "fire timers".to_owned(),
            Action::CancelTimer(_) => "cancel timers".to_owned(),
            Action::RetryMessage(_) => "retry messages".to_owned(),
            Action::DiscardMessage(_) => "discard messages".to_owned(),
            action => action.to_string(),
        };
        let (action, reason) = (format!("{verb}, in bulk: {}", self.targets), part.reason.clone());
        let digest = crc32fast::hash(&wire::encode(&(&action, &reason)));
        let key = rows::key(Space::Audit).number(self.offset.into()).time(self.began).number(digest.into());
        let address = Address::new(family, &self.type_name, "");
        RowChange::Put(key.into(), wire::encode(&Audited { time, address, action, reason, refusal: None }))
    }
}
