//! The bounds on everything that users can make large.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Error;

/// A bound that has a default and can be set with `Builder::limit`.
///
/// Most refuse what exceeds them with [`Error::Limit`]. The last three make the caller wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Limit {
    /// Bytes in an id, a timer's name, a tag or a key. Default 512, at most 1,024.
    IdBytes,
    /// Bytes in one encoded value. Default 8,000,000, at most 1,000,000,000.
    PayloadBytes,
    /// Levels of nesting in a value or a plan. Default 64, at most 120.
    Nesting,
    /// Events that one command persists. Default 10,000.
    EventsPerCommand,
    /// Items in one `for_each`. Default 100,000.
    Items,
    /// Values of one signal that one run has received and not yet read. Default 10,000.
    UnreadSignals,
    /// Commands in one entity's stash. Default 4,096.
    Stash,
    /// Pipes that one entity has running. Default 4,096.
    Pipes,
    /// Calls that wait for one address. Default 1,024.
    Mailbox,
    /// Steps and undos that run at once. Default 1,024.
    Steps,
    /// Recoveries that run at once. Default 50.
    Recoveries,
}

impl Limit {
    /// The highest setting that the stores and codecs can honour.
    fn ceiling(self) -> usize {
        match self {
            // An id and a name together must fit one PostgreSQL index entry.
            Self::IdBytes => 1024,
            // serde_json stops reading at 128 levels.
            Self::Nesting => 120,
            _ => 1_000_000_000,
        }
    }

    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::IdBytes | Self::PayloadBytes => "bytes",
            Self::Nesting => "or more levels of nesting",
            Self::EventsPerCommand => "events",
            Self::Items => "items",
            Self::UnreadSignals => "unread signals",
            Self::Stash | Self::Mailbox => "commands",
            Self::Pipes => "pipes",
            Self::Steps => "steps",
            Self::Recoveries => "recoveries",
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Limit::{self:?}")
    }
}

/// The setting of every [`Limit`].
#[derive(Clone, Copy, Debug)]
pub struct Limits([usize; 11]);

impl Default for Limits {
    fn default() -> Self {
        // A payload stays a little under 8 MiB because the file rounds large values up to a
        // power of two.
        Self([512, 8_000_000, 64, 10_000, 100_000, 10_000, 4096, 4096, 1024, 1024, 50])
    }
}

impl Limits {
    /// The highest settings, for values that are encoded before an engine is at hand.
    pub fn widest() -> Self {
        let mut limits = Self::default();
        for limit in [Limit::IdBytes, Limit::PayloadBytes, Limit::Nesting] {
            limits.0[limit as usize] = limit.ceiling();
        }
        limits
    }

    /// The setting of `limit`.
    pub fn get(&self, limit: Limit) -> usize {
        self.0[limit as usize]
    }

    /// Changes a setting, unless it is zero or above its ceiling.
    pub fn set(&mut self, limit: Limit, value: usize) -> Result<(), Error> {
        if !(1..=limit.ceiling()).contains(&value) {
            let reason = format!("{value} is not from 1 to {}", limit.ceiling());
            return Err(Error::invalid(format!("setting of {limit}"), reason));
        }
        self.0[limit as usize] = value;
        Ok(())
    }

    /// Refuses `found` if it exceeds `limit`.
    pub fn check(&self, limit: Limit, found: usize, subject: impl fmt::Display) -> Result<(), Error> {
        let max = self.get(limit);
        if found > max {
            return Err(Error::Limit { limit, subject: subject.to_string(), found, max });
        }
        Ok(())
    }

    /// Refuses an id, a name, a tag or a key that is empty or too long.
    pub fn check_id(&self, id: &str, subject: impl fmt::Display) -> Result<(), Error> {
        if id.is_empty() {
            return Err(Error::invalid(subject, "it is empty; give at least one character"));
        }
        self.check(Limit::IdBytes, id.len(), subject)
    }
}
