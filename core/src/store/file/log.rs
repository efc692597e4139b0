//! The log's records: those in its table, through the changes that only the ring has.

use std::ops::Bound::{Excluded, Included};

use redb::{AccessGuard, ReadableTable, Table};

use super::index::Index;
use super::layout::{self, FileError, RECORD_PREFIX, Record, TAIL_START};
use super::moment::Moment;
use super::overlay::Overlay;
use crate::store::{KeyRange, KeyReader, Order, StoreError};

/// A record with its checksum.
pub(super) enum Sealed<'a> {
    Stored(AccessGuard<'a, &'static [u8]>),
    Recent(Box<[u8]>),
}

impl Sealed<'_> {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Stored(stored) => stored.value(),
            Self::Recent(bytes) => bytes,
        }
    }
}

fn offset_in(key: &[u8]) -> Result<u64, StoreError> {
    KeyReader::new(&key[1..]).number()
}

/// The offset of the last record in the table, or 0.
pub(super) fn last_record(log: &impl ReadableTable<u64, &'static [u8]>) -> Result<u64, FileError> {
    Ok(log.range(..TAIL_START)?.next_back().transpose()?.map_or(0, |(offset, _)| offset.value()))
}

/// The record whose last event is at `offset`.
pub(super) fn record(index: Index<'_>, offset: u64) -> Result<Record<'static>, FileError> {
    let decode = |sealed: &[u8]| Record::decode(offset, sealed);
    let record = match index.change(&layout::record_key(offset)) {
        Some(change) => change.value.as_deref().map(decode),
        None => index.tables().log.get(offset)?.map(|sealed| decode(sealed.value())),
    };
    Ok(record.ok_or_else(|| StoreError::damaged(format!("log record {offset} is missing")))??)
}

/// Each record that ends past `offset`, in order, with the offset at which it does.
pub(super) fn records_after(
    moment: &Moment,
    offset: u64,
) -> Result<impl Iterator<Item = Result<(u64, Sealed<'_>), FileError>>, FileError> {
    let last_stored = moment.tables.last_record.max(offset);
    let stored = moment.tables.log.range((Excluded(offset), Included(last_stored)))?.filter_map(|entry| {
        let (offset, stored) = match entry {
            Ok((offset, stored)) => (offset.value(), stored),
            Err(error) => return Some(Err(error.into())),
        };
        let sealed = match moment.recent.change(&layout::record_key(offset)) {
            Some(trimmed) => Sealed::Recent(trimmed.value?),
            None => Sealed::Stored(stored),
        };
        Some(Ok((offset, sealed)))
    });
    let later = KeyRange::prefix(&[RECORD_PREFIX]).after(&layout::record_key(last_stored));
    let recent = moment.recent.changes(later, Order::Ascending).filter_map(|(key, change)| {
        let sealed = Sealed::Recent(change.value?);
        Some(offset_in(&key).map(|offset| (offset, sealed)).map_err(FileError::Store))
    });
    Ok(stored.chain(recent))
}

/// Makes the changes of `overlay` to the log in its table.
pub(super) fn store_records(
    log: &mut Table<'_, u64, &'static [u8]>,
    overlay: &Overlay,
) -> Result<(), FileError> {
    let first_new = layout::record_key(last_record(log)? + 1);
    for (key, change) in overlay.from(&[RECORD_PREFIX]).take_while(|(key, _)| *key < &*first_new) {
        match &change.value {
            Some(sealed) => drop(log.insert(offset_in(key)?, &**sealed)?),
            None => drop(log.remove(offset_in(key)?)?),
        }
    }
    // One pass is faster than an insert for each, and fills its pages.
    let mut cursor = log.upper_bound_mut(Excluded(TAIL_START))?;
    for (key, change) in overlay.from(&first_new) {
        if let Some(sealed) = &change.value {
            cursor.insert_before(offset_in(key)?, &**sealed)?;
        }
    }
    Ok(cursor.close()?)
}
