//! What a stream, a message or a timer belongs to.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Error;

/// The sorts of thing that an engine stores. Each has its own type names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Family {
    /// Runs of sagas and jobs.
    Saga,
    /// Event-sourced entities.
    Entity,
    /// Durable-state entities.
    State,
    /// Records.
    Record,
    /// Named timers.
    Timer,
    /// Projections and views.
    Projection,
    /// Throttles.
    Throttle,
    /// The keys under which signals wait to be claimed. The type's name is the signal's.
    Signal,
}

impl Family {
    /// Every family, in the order in which their addresses sort.
    pub const ALL: &[Self] = &[
        Self::Saga,
        Self::Entity,
        Self::State,
        Self::Record,
        Self::Timer,
        Self::Projection,
        Self::Throttle,
        Self::Signal,
    ];

    /// The family's name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Saga => "saga",
            Self::Entity => "entity",
            Self::State => "state",
            Self::Record => "record",
            Self::Timer => "timer",
            Self::Projection => "projection",
            Self::Throttle => "throttle",
            Self::Signal => "signal",
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A stored type: a family, and the `NAME` that the application gave it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Kind {
    family: Family,
    name: Arc<str>,
}

impl Kind {
    const MAX_NAME_BYTES: usize = 128;

    /// The type called `name` in `family`.
    pub fn new(family: Family, name: &str) -> Self {
        Self { family, name: name.into() }
    }

    /// The family that the type belongs to.
    pub fn family(&self) -> Family {
        self.family
    }

    /// The type's stored name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The address of this type's instance `id`.
    pub fn address(&self, id: &str) -> Address {
        Address { kind: self.clone(), id: id.into() }
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Error> {
        if self.name.is_empty() || self.name.len() > Self::MAX_NAME_BYTES {
            let reason = format!("give it 1 to {} bytes", Self::MAX_NAME_BYTES);
            return Err(Error::invalid(format!("NAME of {self}"), reason));
        }
        Ok(())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.family, self.name)
    }
}

/// One run, entity, record, named timer or projection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    kind: Kind,
    id: Arc<str>,
}

impl Address {
    /// The instance `id` of the type `name` in `family`.
    pub fn new(family: Family, name: &str, id: &str) -> Self {
        Kind::new(family, name).address(id)
    }

    /// The type of what lives here.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// The id, exactly as it was given.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A hash of the address, from 0 to 1,023, that is the same in every release. A store can
    /// spread addresses over partitions by it.
    pub fn partition(&self) -> u16 {
        (crc32fast::hash(&crate::store::Key::new().address(self)) % 1024) as u16
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Quoted and escaped, since an id is any text and ends up in logs and terminals.
        write!(f, "{} id {:?}", self.kind, self.id)
    }
}
