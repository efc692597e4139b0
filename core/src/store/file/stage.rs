//! Turning writes into log records and index changes, in memory.

use super::index::Index;
use super::layout::{self, FileError, IndexedHead, Locator};
use super::log;
use super::moment::{Moment, Tables};
use super::overlay::{Change, Overlay};
use super::read;
use super::record::Record;
use crate::store::{
    Epoch, Event, EventData, Item, Key, KeyRange, Marks, Order, Position, RowChange, StoreError, StreamWrite,
    Write, format_set_by,
};
use crate::{Address, wire};

/// A write's events are split into records of about this size: a value that outgrows a page takes
/// the next power of two, and reading one event means decoding its whole record.
const RECORD_BYTES: usize = 3600;
/// Locators kept in a head before they are moved to a chunk.
const RECENT_LOCATORS: usize = 16;

pub(super) struct Stage<'a> {
    tables: &'a Tables,
    recent: &'a Overlay,
    older: &'a Overlay,
    scratch: Vec<u8>,
    changes: Overlay,
    position: Position,
    format: Option<u64>,
}

pub(super) struct Staged {
    pub(super) changes: Overlay,
    pub(super) position: Position,
    /// The file's new format, if a marker was stored.
    pub(super) format: Option<u64>,
}

/// What `work` writes on top of `latest`, which no commit may change meanwhile.
pub(super) fn stage<T>(
    latest: &Moment,
    work: impl FnOnce(&mut Stage<'_>) -> Result<T, FileError>,
) -> Result<(T, Staged), FileError> {
    let mut stage = Stage {
        tables: &latest.tables,
        recent: &latest.recent.overlay.read(),
        older: &latest.older.overlay.read(),
        scratch: Vec::new(),
        changes: Overlay::default(),
        position: latest.position,
        format: None,
    };
    let result = work(&mut stage)?;
    Ok((result, Staged { changes: stage.changes, position: stage.position, format: stage.format }))
}

impl Stage<'_> {
    /// The outer error spoils the commit; the inner one rejects this write alone.
    pub(super) fn write(
        &mut self,
        writer: Epoch,
        write: &Write,
    ) -> Result<Result<(), StoreError>, FileError> {
        if let Some(stream) = &write.stream
            && let Err(rejection) = self.write_stream(writer, stream)?
        {
            return Ok(Err(rejection));
        }
        for change in &write.rows {
            let row = layout::row_prefix();
            match change {
                RowChange::Put(key, value) => self.put_row(key, value),
                RowChange::Append(prefix, value) => {
                    let offset = self.take_offsets(1);
                    self.put(&row.bytes(prefix).number(offset), value, true);
                }
                RowChange::Delete(key) => self.delete(&row.bytes(key)),
                RowChange::DeleteRange(range) => self.delete_range(&read::within(&row, range))?,
            }
        }
        Ok(Ok(()))
    }

    pub(super) fn restore(&mut self, item: Item) -> Result<(), FileError> {
        match item {
            Item::Stream(address, head) => {
                self.move_marks(&address, Marks::NONE, head.marks);
                let indexed = IndexedHead { head, ..IndexedHead::default() };
                self.put_head(&layout::head_prefix().address(&address), &indexed, false);
            }
            Item::Event(Event { address, sequence, offset, writer, time, data }) => {
                let key = layout::head_prefix().address(&address);
                let headless = || StoreError::damaged(format!("{address} has events and no head"));
                let mut indexed = read::indexed_head(self.index(), &key)?.ok_or_else(headless)?;
                self.position.offset = offset;
                let events = [data];
                let record = Record::new(&address, sequence, writer, time, &events);
                self.append(&address, &mut indexed, &record, offset.into());
                self.put_head(&key, &indexed, false);
            }
            Item::Row(row) => self.put_row(&row.key, &row.value),
            Item::Position(position) => self.position = position,
        }
        Ok(())
    }

    fn write_stream(
        &mut self,
        writer: Epoch,
        write: &StreamWrite,
    ) -> Result<Result<(), StoreError>, FileError> {
        let key = layout::head_prefix().address(&write.address);
        let found = read::indexed_head(self.index(), &key)?;
        let head = match write.next_head(found.as_ref().map(|found| &found.head)) {
            Ok(head) => head,
            Err(rejection) => return Ok(Err(rejection)),
        };
        let (is_new, mut indexed) = (found.is_none(), found.unwrap_or_default());
        let StreamWrite { ref address, time, expected, ref events, .. } = *write;
        if head.trimmed > indexed.head.trimmed {
            self.trim(address, &mut indexed, head.trimmed)?;
        }
        // Events that the same write deletes use up their numbers, and are never stored.
        let stillborn = head.trimmed.saturating_sub(expected);
        self.take_offsets(stillborn);
        let mut last_sequence = expected + stillborn;
        for events in split(&events[stillborn as usize..]) {
            last_sequence += events.len() as u64;
            let offset = self.take_offsets(events.len() as u64);
            self.append(
                address,
                &mut indexed,
                &Record::new(address, last_sequence, writer, time, events),
                offset,
            );
        }
        self.move_marks(address, indexed.head.marks, head.marks.when(!write.remove));
        if write.remove {
            self.delete(&key);
        } else {
            indexed.head = head;
            self.put_head(&key, &indexed, is_new);
        }
        Ok(Ok(()))
    }

    fn append(
        &mut self,
        address: &Address,
        indexed: &mut IndexedHead,
        record: &Record<'_>,
        last_offset: u64,
    ) {
        for (offset, event) in (0..=last_offset).rev().zip(record.events.iter().rev()) {
            for tag in &event.tags {
                self.put(&layout::tag_prefix(tag).number(offset), &[], true);
            }
        }
        self.put_record(last_offset, record, true);
        indexed.recent.push((record.last_sequence, last_offset));
        if indexed.recent.len() > RECENT_LOCATORS {
            indexed.chunked = record.last_sequence;
            let chunk = wire::encode(&std::mem::take(&mut indexed.recent));
            self.put(&layout::chunk_prefix(address).number(indexed.chunked), &chunk, true);
        }
    }

    /// Deletes the stored events up to `sequence`.
    fn trim(&mut self, address: &Address, indexed: &mut IndexedHead, sequence: u64) -> Result<(), FileError> {
        let first = indexed.head.trimmed + 1;
        let mut locators: Vec<Locator> = Vec::new();
        if first <= indexed.chunked {
            let mut spent = Vec::new();
            for chunk in read::chunks(self.index(), address, first)? {
                let (key, chunk) = chunk?;
                let outlives = chunk.last().is_some_and(|(last, _)| *last > sequence);
                locators.extend(chunk);
                if outlives {
                    break;
                }
                spent.push(key);
            }
            spent.iter().for_each(|key| self.delete(key));
        }
        locators.extend(&indexed.recent);
        indexed.recent.retain(|(last, _)| *last > sequence);
        for (last, offset) in locators.into_iter().filter(|(last, _)| *last >= first) {
            self.trim_record(offset, last.saturating_sub(sequence))?;
            if last >= sequence {
                break;
            }
        }
        Ok(())
    }

    /// Deletes all but the last `keep` events of a record.
    fn trim_record(&mut self, last_offset: u64, keep: u64) -> Result<(), FileError> {
        let sealed = log::record(self.index(), last_offset)?;
        let mut record = Record::decode(last_offset, &sealed)?;
        let count = record.events.len() as u64;
        let deleted = record.events.drain(..count.saturating_sub(keep) as usize);
        for (offset, event) in (last_offset - count + 1..).zip(deleted) {
            event.tags.iter().for_each(|tag| self.delete(&layout::tag_prefix(tag).number(offset)));
        }
        if record.events.is_empty() {
            self.delete(&layout::record_key(last_offset));
        } else {
            self.put_record(last_offset, &record, false);
        }
        Ok(())
    }

    fn move_marks(&mut self, address: &Address, old: Marks, new: Marks) {
        for bit in Marks(old.0 ^ new.0).bits() {
            let key: Key = layout::mark_prefix(bit).address(address);
            if new.contains(Marks::bit(bit)) {
                self.put(&key, &[], true);
            } else {
                self.delete(&key);
            }
        }
    }

    /// Uses up `count` offsets, and returns the last.
    fn take_offsets(&mut self, count: u64) -> u64 {
        self.position.offset = (u64::from(self.position.offset) + count).into();
        self.position.offset.into()
    }

    fn index(&self) -> Index<'_> {
        Index::Staged { tables: self.tables, overlays: [&self.changes, self.recent, self.older] }
    }

    fn put(&mut self, key: &[u8], value: &[u8], known_absent: bool) {
        self.changes.set(key, Change { value: Some(value.into()), fresh: known_absent });
    }

    fn put_row(&mut self, key: &[u8], value: &[u8]) {
        self.format = format_set_by(key, value).or(self.format);
        self.put(&layout::row_prefix().bytes(key), value, false);
    }

    fn put_head(&mut self, key: &[u8], head: &IndexedHead, known_absent: bool) {
        self.scratch.clear();
        wire::append(head, &mut self.scratch);
        self.changes.set(key, Change { value: Some(self.scratch.as_slice().into()), fresh: known_absent });
    }

    fn put_record(&mut self, last_offset: u64, record: &Record<'_>, known_absent: bool) {
        record.seal_into(last_offset, &mut self.scratch);
        let change = Change { value: Some(self.scratch.as_slice().into()), fresh: known_absent };
        self.changes.set(&layout::record_key(last_offset), change);
    }

    fn delete(&mut self, key: &[u8]) {
        self.changes.set(key, Change { value: None, fresh: false });
    }

    fn delete_range(&mut self, range: &KeyRange) -> Result<(), FileError> {
        let keys = self.index().scan(range, Order::Ascending)?.map(|entry| entry.map(|(key, _)| key));
        keys.collect::<Result<Vec<_>, _>>()?.iter().for_each(|key| self.delete(key));
        Ok(())
    }
}

fn split(mut events: &[EventData]) -> impl Iterator<Item = &[EventData]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = events.iter().take_while(|event| {
            bytes += event.size();
            bytes <= RECORD_BYTES
        });
        let count = fitting.count().max(1);
        events.split_off(..count)
    })
}
