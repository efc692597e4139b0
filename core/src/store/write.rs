//! What a store is asked to write.

use super::{EventData, Head, KeyRange, Marks, StoreError};
use crate::{Address, Timestamp};

/// For each write of a group, in order: stored, or [`StoreError::Rejected`].
pub type Verdicts = Vec<Result<(), StoreError>>;

/// Changes that land together or not at all. They touch at most one stream.
#[derive(Clone, Debug, Default)]
pub struct Write {
    /// The change to a stream, with the expectation on which the whole write depends.
    pub stream: Option<StreamWrite>,
    /// Changes to rows, applied in order.
    pub rows: Vec<RowChange>,
}

impl Write {
    /// A write of rows alone.
    pub fn rows(rows: Vec<RowChange>) -> Self {
        Self { stream: None, rows }
    }
}

/// A change to one stream, which is made if it does not exist.
#[derive(Clone, Debug)]
pub struct StreamWrite {
    /// The stream.
    pub address: Address,
    /// The sequence number that its head must have: 0 if it does not exist.
    pub expected: u64,
    /// The time of the events and of the head's update.
    pub time: Timestamp,
    /// Events to append, numbered from `expected + 1`.
    pub events: Vec<EventData>,
    /// Then delete the events up to this number.
    pub trim: u64,
    /// The head's flags from now on.
    pub marks: Marks,
    /// The head's note from now on.
    pub note: Vec<u8>,
    /// Finally delete the head and every event, so that numbering would begin again.
    pub remove: bool,
}

impl StreamWrite {
    /// A write that only appends `events`.
    pub fn append(address: Address, expected: u64, time: Timestamp, events: Vec<EventData>) -> Self {
        Self { address, expected, time, events, trim: 0, marks: Marks::NONE, note: Vec::new(), remove: false }
    }

    /// The head that this write leaves, or its rejection. With [`remove`](Self::remove), the head
    /// shows every event as deleted and is not to be kept.
    pub fn next_head(&self, current: Option<&Head>) -> Result<Head, StoreError> {
        let found = current.map_or(0, |head| head.sequence);
        if found != self.expected {
            let reason = format!("{} is at sequence number {found}, not {}", self.address, self.expected);
            return Err(StoreError::Rejected { reason });
        }
        let sequence = found + self.events.len() as u64;
        let trim = if self.remove { sequence } else { self.trim.min(sequence) };
        Ok(Head {
            sequence,
            trimmed: trim.max(current.map_or(0, |head| head.trimmed)),
            marks: self.marks,
            created: current.map_or(self.time, |head| head.created),
            updated: self.time,
            note: self.note.clone(),
        })
    }
}

/// A change to rows.
#[derive(Clone, Debug)]
pub enum RowChange {
    /// Sets a key to a value.
    Put(Vec<u8>, Vec<u8>),
    /// Adds a value under a prefix followed by the next offset, as 8 big-endian bytes, so that
    /// such rows sort in commit order. A write's events take their offsets before its rows.
    Append(Vec<u8>, Vec<u8>),
    /// Deletes a key, if it is there.
    Delete(Vec<u8>),
    /// Deletes every key in a range.
    DeleteRange(KeyRange),
}

impl RowChange {
    /// Roughly the bytes that it takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Put(key, value) | Self::Append(key, value) => key.len() + value.len(),
            Self::Delete(key) => key.len(),
            Self::DeleteRange(range) => range.start.len() + range.end.len(),
        }
    }
}
