//! What a group of writes comes to, worked out with no I/O.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use redrive_core::Address;
use redrive_core::store::{
    Epoch, Event, EventData, Head, Item, Key, KeyRange, Offset, Position, RowChange, StoreError, StreamWrite,
    Write,
};

use crate::session::Query;

/// An index entry holds about 2,700 bytes. No key that the engine makes comes near this.
const MAX_KEY_BYTES: usize = 2600;
/// A request holds 1 GB, and a group can have two writes of any size.
const MAX_WRITE_BYTES: usize = 480_000_000;

/// A stream. Its events are filed under `number`, which is short and never used again.
pub(crate) struct Stream {
    pub(crate) number: u64,
    pub(crate) head: Head,
}

/// What the table holds for an address, and what it is to hold.
#[derive(Default)]
pub(crate) struct Slot {
    pub(crate) is_stored: bool,
    pub(crate) is_changed: bool,
    pub(crate) stream: Option<Stream>,
}

/// The net effect of a group. Ranges are deleted before rows are put, and trims come after events.
#[derive(Default)]
pub(crate) struct Stage {
    pub(crate) position: Position,
    pub(crate) last_stream: u64,
    /// The store's format before this group.
    pub(crate) format: u64,
    pub(crate) streams: BTreeMap<Address, Slot>,
    /// Each with its stream's number.
    pub(crate) events: Vec<(u64, Event)>,
    /// A stream's number, and the sequence numbers that it loses.
    pub(crate) trims: Vec<(u64, RangeInclusive<u64>)>,
    pub(crate) deleted_ranges: Vec<KeyRange>,
    /// Each key with its value, unless it is deleted.
    pub(crate) rows: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// Changes to the tables that hold neither streams nor rows.
    pub(crate) others: Vec<Query>,
}

/// Roughly the bytes that `write` sends.
pub(crate) fn size(write: &Write) -> usize {
    let events = write.stream.iter().flat_map(|stream| &stream.events).map(EventData::size);
    events.chain(write.rows.iter().map(RowChange::size)).sum()
}

/// The server would refuse such a write together with its whole group, each time it was tried.
fn check_fits(write: &Write) -> Result<(), StoreError> {
    let rows = write.rows.iter().map(|change| match change {
        RowChange::Put(key, _) | RowChange::Append(key, _) => key.len(),
        RowChange::Delete(_) | RowChange::DeleteRange(_) => 0,
    });
    let names = write.stream.iter().flat_map(|StreamWrite { address, events, .. }| {
        let tags = events.iter().flat_map(|event| &event.tags).map(String::len);
        tags.chain([address.kind().name().len() + address.id().len()])
    });
    let longest = rows.chain(names).max().unwrap_or(0);
    for (what, found, max) in
        [("a key", longest, MAX_KEY_BYTES), ("its content", size(write), MAX_WRITE_BYTES)]
    {
        if found > max {
            let reason = format!("{what} has {found} bytes, and PostgreSQL takes {max}; make it smaller");
            return Err(StoreError::Rejected { reason });
        }
    }
    Ok(())
}

impl Stage {
    /// Adds `write` whole, or rejects it and changes nothing.
    pub(crate) fn write(&mut self, writer: Epoch, write: Write) -> Result<(), StoreError> {
        check_fits(&write)?;
        write.stream.map_or(Ok(()), |stream| self.write_stream(writer, stream))?;
        write.rows.into_iter().for_each(|change| self.change_row(change));
        Ok(())
    }

    pub(crate) fn restore(&mut self, item: Item) -> Result<(), StoreError> {
        match item {
            Item::Stream(address, head) => {
                let number = self.number_of(&address).unwrap_or_else(|| self.next_number());
                self.set_stream(address, Some(Stream { number, head }));
            }
            Item::Event(event) => {
                let headless = || StoreError::damaged(format!("{} has events and no head", event.address));
                self.events.push((self.number_of(&event.address).ok_or_else(headless)?, event));
            }
            Item::Row(row) => self.change_row(RowChange::Put(row.key, row.value)),
            Item::Position(position) => self.position = position,
        }
        Ok(())
    }

    fn write_stream(&mut self, writer: Epoch, write: StreamWrite) -> Result<(), StoreError> {
        let current = self.stream(&write.address).map(|stream| &stream.head);
        let (head, trimmed) = (write.next_head(current)?, current.map_or(0, |head| head.trimmed));
        let StreamWrite { address, expected, time, events, remove, .. } = write;
        let number = self.number_of(&address).unwrap_or_else(|| self.next_number());
        for (sequence, data) in (expected + 1..).zip(events) {
            let (address, offset) = (address.clone(), self.next_offset());
            self.events.push((number, Event { address, sequence, offset, writer, time, data }));
        }
        if head.trimmed > trimmed {
            self.trims.push((number, trimmed + 1..=head.trimmed));
        }
        self.set_stream(address, (!remove).then_some(Stream { number, head }));
        Ok(())
    }

    fn change_row(&mut self, change: RowChange) {
        let (key, value) = match change {
            RowChange::Put(key, value) => (key, Some(value)),
            RowChange::Append(prefix, value) => {
                (Key::new().bytes(&prefix).number(self.next_offset().into()).into(), Some(value))
            }
            RowChange::Delete(key) => (key, None),
            RowChange::DeleteRange(range) if range.is_empty() => return,
            RowChange::DeleteRange(range) => {
                self.rows.extract_if(range.start.clone()..range.end.clone(), |_, _| true).for_each(drop);
                return self.deleted_ranges.push(range);
            }
        };
        self.rows.insert(key, value);
    }

    fn stream(&self, address: &Address) -> Option<&Stream> {
        self.streams.get(address)?.stream.as_ref()
    }

    fn number_of(&self, address: &Address) -> Option<u64> {
        self.stream(address).map(|stream| stream.number)
    }

    fn set_stream(&mut self, address: Address, stream: Option<Stream>) {
        let slot = self.streams.entry(address).or_default();
        (slot.is_changed, slot.stream) = (true, stream);
    }

    fn next_number(&mut self) -> u64 {
        self.last_stream += 1;
        self.last_stream
    }

    fn next_offset(&mut self) -> Offset {
        self.position.offset = Offset::from(u64::from(self.position.offset) + 1);
        self.position.offset
    }
}
