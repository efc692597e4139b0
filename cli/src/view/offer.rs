//! What an operator can be offered to do.

use std::fmt;

use redrive::admin::{Action, Admin, Place, Repair};
use redrive::{Address, Timestamp};
use serde::{Deserialize, Serialize};

/// The places travel in a link, which must not grow without bound. The next page offers the rest.
pub(super) const PLACES_OFFERED: usize = 50;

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
    /// Where a run stood, and in words, where the children stood to which it passes the action on.
    Places(Vec<Place>, Vec<String>),
    /// When the oldest value at a signal's key came.
    Oldest(Timestamp),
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

/// Where the children at `places` are stuck or retrying, and their children in turn.
pub async fn places_below(admin: &Admin, places: &[Place]) -> Vec<String> {
    let (mut children, mut found) =
        (Vec::from_iter(places.iter().filter_map(|place| place.child.clone())), Vec::new());
    while let Some(child) = children.pop() {
        let rehearsed = admin.repair(&child, &Repair::retry().dry_run()).await;
        for place in
            rehearsed.into_iter().flat_map(|repaired| repaired.touched).take(PLACES_OFFERED - found.len())
        {
            found.push(format!("{place} of child {}", child.id()));
            children.extend(place.child);
        }
    }
    found
}
