//! The log's records: those in its table, through the changes that only the ring has.

use std::ops::Bound::{Excluded, Included};

use bytes::Bytes;
use redb::{AccessGuard, ReadableTable, Table};

use super::index::Index;
use super::layout::{self, FileError, RECORD_PREFIX, TAIL_START};
use super::moment::Moment;
use super::overlay::Overlay;
use crate::store::{KeyRange, KeyReader, Order, StoreError};

/// Records that lie this close are deleted in one pass, which is far quicker than a search for each.
const NEIGHBOURLY_OFFSETS: u64 = 32;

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

/// The record whose last event is at `offset`, with its checksum.
pub(super) fn record(index: Index<'_>, offset: u64) -> Result<Bytes, FileError> {
    let sealed = match index.change(&layout::record_key(offset)) {
        Some(change) => change.into_owned().value.map(Bytes::from),
        None => index.tables().log.get(offset)?.map(|sealed| Bytes::copy_from_slice(sealed.value())),
    };
    Ok(sealed.ok_or_else(|| StoreError::damaged(format!("log record {offset} is missing")))?)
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
    let mut deleted = Vec::new();
    for (key, change) in overlay.from(&[RECORD_PREFIX]).take_while(|(key, _)| *key < &*first_new) {
        match &change.value {
            Some(sealed) => drop(log.insert(offset_in(key)?, &**sealed)?),
            None => deleted.push(offset_in(key)?),
        }
    }
    for neighbours in deleted.chunk_by(|one, next| next - one <= NEIGHBOURLY_OFFSETS) {
        match *neighbours {
            [first, .., last] => {
                log.retain_in(first..=last, |offset, _| neighbours.binary_search(&offset).is_err())?;
            }
            [only] => drop(log.remove(only)?),
            [] => {}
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
