//! The keys of the engine's rows, and reading many by their keys.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use crate::message::{EncodedMessage, StoredMessage};
use crate::store::{Key, KeyRange, KeyReader, Reader, RowChange, StoreError};
use crate::{Address, Headers, Timestamp};

const READS_AT_ONCE: usize = 1024;

/// The first byte of a row's key, which says what follows and what the value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Space {
    /// Target and offset, to a [`StoredMessage`].
    Inbox = 1,
    /// Owner and name, to a [`Timer`](crate::message::Timer).
    Timer = 2,
    /// Instant, owner and name, to nothing: every timer, in the order in which they come due.
    Due = 3,
    /// Owner and sequence number, to a [`Snapshot`](crate::snapshot::Snapshot).
    Snapshot = 4,
    /// Owner and key, to the answer that is [`Remembered`](crate::message::Remembered) for it.
    Once = 5,
    /// Type and number, to the shape of a plan.
    Shape = 6,
    /// Projection and key, to a [`Payload`](crate::Payload).
    View = 7,
    /// Offset, to an [`Audited`](crate::message::Audited) action.
    Audit = 8,
    /// Nothing, to nothing: an import or a copy into this store has not finished.
    Loading = 9,
    /// Throttle and part, to its limits, a waiter, a holder or recent starts.
    Throttle = 10,
    /// Run and thread, to the latest heartbeat of its step.
    Heartbeat = 11,
    /// Type, index, term and a run's id, to nothing.
    Index = 12,
    /// Type, to how far its stored runs have been brought up to date with a build.
    Rollout = 13,
    /// Record type, to the highest revision of any of its records that expiry has removed.
    Floor = 14,
    /// Nothing, to the instant from which the `once` keys of format 1, which have no times, age.
    Undated = 15,
}

/// The start of every key in `space`.
pub fn key(space: Space) -> Key {
    Key::new().byte(space as u8)
}

/// The start of the keys in `space` that belong to `owner`.
pub fn owned(space: Space, owner: &Address) -> Key {
    key(space).address(owner)
}

/// The rows in `space` that belong to `owner`.
pub fn all_owned(space: Space, owner: &Address) -> KeyRange {
    KeyRange::prefix(&owned(space, owner))
}

/// The owner in a key that [`owned`] began, and a reader of the rest.
pub fn owner_of(key: &[u8]) -> Result<(Address, KeyReader<'_>), StoreError> {
    let mut reader = KeyReader::new(key);
    reader.byte()?;
    Ok((reader.address()?, reader))
}

/// The key that puts a timer in due order.
pub fn due(time: Timestamp, owner: &Address, name: &str) -> Key {
    key(Space::Due).time(time).address(owner).text(name)
}

/// The parts of a key that [`due`] made.
pub fn parse_due(key: &[u8]) -> Result<(Timestamp, Address, String), StoreError> {
    let mut reader = KeyReader::new(key);
    reader.byte()?;
    Ok((reader.time()?, reader.address()?, reader.text()?))
}

/// Puts `message` at the end of its target's inbox.
pub fn post(from: Option<Address>, sent: Timestamp, message: EncodedMessage, headers: Headers) -> RowChange {
    let inbox = owned(Space::Inbox, &message.to).into();
    RowChange::Append(inbox, StoredMessage { from, sent, message, trouble: None, headers }.encode())
}

/// The value of a row, unless there is none, or why it cannot be read.
pub type Lookup = Result<Option<Vec<u8>>, StoreError>;

/// Reads the rows under `keys` at the same time, so that a store can answer them in one round trip.
pub async fn read_each(store: &dyn Reader, keys: BTreeSet<Key>) -> BTreeMap<Key, Lookup> {
    let (keys, mut values) = (Vec::from_iter(keys), Vec::new());
    for some in keys.chunks(READS_AT_ONCE) {
        values.extend(join_all(some.iter().map(|key| store.row(key))).await);
    }
    keys.into_iter().zip(values).collect()
}
