//! What a store holds.

use std::borrow::Cow;
use std::fmt;
use std::ops::BitOr;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{Address, Payload, Timestamp};

/// No counter ever comes near the top half of its range. Refusing one there, wherever it is read
/// from, keeps all arithmetic on counters from overflowing.
pub(super) fn counter<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let count = u64::deserialize(deserializer)?;
    i64::try_from(count).map(|_| count).map_err(|_| de::Error::custom("a counter is out of range"))
}

/// An event's place among all the events of a store. Offsets rise in commit order, with gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Offset(#[serde(deserialize_with = "counter")] u64);

impl Offset {
    /// Before every event.
    pub const START: Self = Self(0);
    /// After every event.
    pub const END: Self = Self(i64::MAX.cast_unsigned());
}

impl From<u64> for Offset {
    fn from(offset: u64) -> Self {
        Self(offset).min(Self::END)
    }
}

impl From<Offset> for u64 {
    fn from(offset: Offset) -> Self {
        offset.0
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One engine's tenure of a store. It fences earlier engines, and is the writer id of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Epoch(#[serde(deserialize_with = "counter")] pub u64);

impl Epoch {
    /// No tenure: a tool that leaves rows for the engine. It is never fenced.
    pub const VISITOR: Self = Self(0);
}

/// Sixteen flags on a stream, by each of which a store can list streams quickly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Marks(pub u16);

impl Marks {
    /// No flag.
    pub const NONE: Self = Self(0);
    /// There is unconfirmed work, so the stream's owner is woken at `open`.
    pub const UNCONFIRMED: Self = Self::bit(0);
    /// An operator should look.
    pub const ATTENTION: Self = Self::bit(1);
    /// The value is deleted, and only the numbering is left.
    pub const DELETED: Self = Self::bit(2);

    /// The flag at `index`, from 0 to 15. Those from 4 up mean what the stream's family says.
    pub const fn bit(index: u8) -> Self {
        Self(1 << index)
    }

    /// Whether every flag of `other` is set.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// The indexes of the flags that are set.
    pub fn bits(self) -> impl Iterator<Item = u8> {
        (0..16).filter(move |&index| self.contains(Self::bit(index)))
    }

    /// These flags if `condition` holds, else none.
    #[must_use]
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}

impl BitOr for Marks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a store knows of a stream as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The number of the last event ever written. Deleting events never lowers it.
    #[serde(deserialize_with = "counter")]
    pub sequence: u64,
    /// Events up to this number are deleted.
    #[serde(deserialize_with = "counter")]
    pub trimmed: u64,
    /// The flags of the last write.
    pub marks: Marks,
    /// The time of the first write.
    pub created: Timestamp,
    /// The time of the last write.
    pub updated: Timestamp,
    /// The note of the last write: a few bytes that spare readers a replay.
    #[serde(with = "serde_bytes")]
    pub note: Vec<u8>,
}

/// What the writer of an event supplies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventData {
    /// The event's type name: for an enum, its variant as serde names it.
    pub name: Cow<'static, str>,
    /// The encoded event.
    pub payload: Payload,
    /// The tags under which queries find it.
    pub tags: Vec<String>,
    /// Pairs of a name and a text, such as a correlation id.
    pub metadata: Vec<(String, String)>,
}

impl EventData {
    /// An event with no tags or metadata.
    pub fn new(name: impl Into<Cow<'static, str>>, payload: Payload) -> Self {
        Self { name: name.into(), payload, tags: Vec::new(), metadata: Vec::new() }
    }

    /// Roughly the bytes that it takes.
    pub fn size(&self) -> usize {
        let tags: usize = self.tags.iter().map(String::len).sum();
        let metadata: usize = self.metadata.iter().map(|(name, text)| name.len() + text.len()).sum();
        8 + self.name.len() + self.payload.bytes().len() + tags + metadata
    }
}

/// An event as it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Its stream.
    pub address: Address,
    /// Its number in the stream, from 1.
    #[serde(deserialize_with = "counter")]
    pub sequence: u64,
    /// Its place among all events.
    pub offset: Offset,
    /// The engine that wrote it.
    pub writer: Epoch,
    /// When it was decided.
    pub time: Timestamp,
    /// Its content.
    pub data: EventData,
}

/// A key and its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The key, which does not begin with `0xFF`.
    #[serde(with = "serde_bytes")]
    pub key: Vec<u8>,
    /// The value.
    #[serde(with = "serde_bytes")]
    pub value: Vec<u8>,
}

/// A store's two counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The last offset given to an event or an appended row.
    pub offset: Offset,
    /// The last epoch given to an engine.
    pub epoch: Epoch,
}

/// One piece of a [`dump`](super::dump), which gives them in the order of these variants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    /// A stream's head. These come in address order.
    Stream(Address, Head),
    /// An event of a stream that came before. These come in offset order.
    Event(Event),
    /// A row. These come in key order.
    Row(Row),
    /// The counters, which end the dump.
    Position(Position),
}
