//! The file's tables, the keys of its index, and the records in them. See `docs/format.md`.

use std::io::ErrorKind;

use redb::TableDefinition;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use smallvec::SmallVec;

use super::overlay::{Change, Overlay};
use crate::store::{Head, Key, Position, StoreError};
use crate::{Address, panic, wire};

/// `format`: the format version.
pub(super) const META: TableDefinition<&str, u64> = TableDefinition::new("redrive");
/// Each record under the offset of its last event, and then each [`Entry`] of the tail under its [`tail_key`].
pub(super) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// Heads, chunks, marks, tags and rows, each under its own first byte.
pub(super) const INDEX: TableDefinition<&[u8], &[u8]> = TableDefinition::new("index");
/// While the file has a ring: one value, whose inside that is.
pub(super) const RING: TableDefinition<(), &[u8]> = TableDefinition::new("ring");

/// Above every offset, and below every [`tail_key`].
pub(super) const TAIL_START: u64 = 1 << 63;

/// The tail grows downwards and the records upwards. So a commit inserts both at one place, and a
/// small one dirties one leaf. This is its own inverse.
pub(super) fn tail_key(commit: u64) -> u64 {
    u64::MAX - commit
}

/// What a record's key begins with until it is in the log's table. It is above every key of the index.
pub(super) const RECORD_PREFIX: u8 = b'z';

pub(super) fn record_key(last_offset: u64) -> Key {
    Key::new().byte(RECORD_PREFIX).number(last_offset)
}

pub(super) fn head_prefix() -> Key {
    Key::new().byte(b'h')
}

/// Followed by the sequence number of the chunk's last event.
pub(super) fn chunk_prefix(address: &Address) -> Key {
    Key::new().byte(b'c').address(address)
}

/// Followed by the address.
pub(super) fn mark_prefix(bit: u8) -> Key {
    Key::new().byte(b'm').byte(bit)
}

/// Followed by the event's offset.
pub(super) fn tag_prefix(tag: &str) -> Key {
    Key::new().byte(b't').text(tag)
}

pub(super) fn row_prefix() -> Key {
    Key::new().byte(b'r')
}

/// Where a record is: the sequence number and the offset of its last event.
pub(super) type Locator = (u64, u64);

/// A head with the locators of its latest records, so that a short stream is one index entry.
/// Earlier locators are moved out to chunks.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct IndexedHead {
    pub(super) head: Head,
    /// The last sequence number that was moved to a chunk.
    pub(super) chunked: u64,
    pub(super) recent: SmallVec<[Locator; 6]>,
}

/// What a commit in the ring changed, or what a checkpoint in the tail changed in the index: each
/// key, with its value unless it was deleted.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    position: Position,
    #[serde(borrow)]
    changes: Vec<(&'a Bytes, Option<&'a Bytes>)>,
}

impl<'a> Entry<'a> {
    pub(super) fn encode(
        position: Position,
        changes: impl Iterator<Item = (&'a [u8], &'a Change)>,
    ) -> Vec<u8> {
        let changes = changes.map(|(key, change)| (Bytes::new(key), change.value.as_deref().map(Bytes::new)));
        wire::encode(&Self { position, changes: changes.collect() })
    }

    /// Makes the changes of an encoded entry in `overlay`, and returns the position after them.
    pub(super) fn replay(bytes: &'a [u8], overlay: &mut Overlay) -> Result<Position, StoreError> {
        let Self { position, changes } = wire::decode(bytes, "the entry of a commit")?;
        for (key, value) in changes {
            overlay.set(key, Change { value: value.map(|value| (**value).into()), fresh: false });
        }
        Ok(position)
    }
}

/// The key is covered too, so that a value cannot pass as another key's.
pub(super) fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

/// Ends `value` with its checksum.
pub(super) fn seal(key: &[u8], value: &mut Vec<u8>) {
    value.extend(checksum(key, value));
}

fn unseal<'a>(key: &[u8], sealed: &'a [u8]) -> Option<&'a [u8]> {
    sealed.split_last_chunk().filter(|(value, sum)| checksum(key, value) == **sum).map(|(value, _)| value)
}

pub(super) fn unseal_numbered<'a>(what: &str, number: u64, sealed: &'a [u8]) -> Result<&'a [u8], StoreError> {
    unseal(&number.to_be_bytes(), sealed)
        .ok_or_else(|| StoreError::damaged(format!("{what} {number} fails its checksum")))
}

pub(super) fn unseal_indexed<'a>(key: &[u8], sealed: &'a [u8]) -> Result<&'a [u8], StoreError> {
    unseal(key, sealed).ok_or_else(|| {
        // Texts in keys are shifted by one; shifting them back makes the id legible.
        let legible: Vec<u8> = key.iter().skip(1).map(|byte| byte.saturating_sub(1)).collect();
        StoreError::damaged(format!("the index entry \"{}\" fails its checksum", legible.escape_ascii()))
    })
}

/// An error of redb or of this module, before it is known which file to name.
#[derive(Debug)]
pub(super) enum FileError {
    Redb(redb::Error),
    Store(StoreError),
}

impl<E: Into<redb::Error>> From<E> for FileError {
    fn from(error: E) -> Self {
        Self::Redb(error.into())
    }
}

impl From<StoreError> for FileError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl FileError {
    pub(super) fn at(self, place: &str) -> StoreError {
        let place = place.to_owned();
        match self {
            Self::Store(error) => error,
            Self::Redb(redb::Error::DatabaseAlreadyOpen) => StoreError::Locked { place },
            Self::Redb(redb::Error::Corrupted(detail)) if detail.contains("truncated") => {
                StoreError::Truncated { place }
            }
            Self::Redb(redb::Error::Corrupted(detail)) => StoreError::damaged(format!("{place}: {detail}")),
            Self::Redb(redb::Error::Io(cause)) => match cause.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                    StoreError::Full { place }
                }
                ErrorKind::UnexpectedEof => StoreError::Truncated { place },
                ErrorKind::InvalidData => StoreError::Foreign { place },
                _ => StoreError::Unavailable { place, detail: cause.to_string() },
            },
            Self::Redb(cause) => StoreError::Unavailable { place, detail: cause.to_string() },
        }
    }
}

/// Runs `work` on the file at `place`. redb can panic on a damaged page.
pub(super) fn guarded<T>(place: &str, work: impl FnOnce() -> Result<T, FileError>) -> Result<T, StoreError> {
    match panic::catch(work) {
        Ok(result) => result.map_err(|error| error.at(place)),
        Err(message) => {
            Err(StoreError::damaged(format!("{place} holds a page that makes no sense ({message})")))
        }
    }
}
