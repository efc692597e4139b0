//! What an operator can be offered to do.

use std::fmt;

use redrive::admin::{Action, Place};
use redrive::{Address, Timestamp};
use serde::{Deserialize, Serialize};

/// An action or a repair, without the values that the operator has yet to type.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wish {
    Amend,
    Rewind,
    Migrate,
    #[serde(untagged)]
    Act(Action),
}

impl fmt::Display for Wish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amend => f.write_str("amend"),
            Self::Rewind => f.write_str("rewind"),
            Self::Migrate => f.write_str("migrate"),
            Self::Act(action) => action.fmt(f),
        }
    }
}

/// What the operator saw of the target. It words the question, and the action is refused if it no longer holds.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    #[default]
    Nothing,
    /// Where a run stood.
    Places(Vec<Place>),
    /// When a timer was due.
    Due(Timestamp),
    /// That a projection is a view.
    View,
    /// That a message is an action which waits for an engine, in these words.
    Pending(String),
}

#[derive(Clone)]
pub struct Offer {
    pub address: Address,
    pub wish: Wish,
    pub seen: Seen,
}

impl Offer {
    pub fn new(address: &Address, action: Action, seen: Seen) -> Self {
        Self { address: address.clone(), wish: Wish::Act(action), seen }
    }
}
