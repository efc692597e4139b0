//! Which format a store has, and raising it.
//!
//! The number is kept in an ordinary row, the *marker*, so that every store carries it, and so
//! does every dump. A store without a marker has the first format.

use super::{Epoch, Key, Reader, RowChange, Store, StoreError, Write};
use crate::rows::{self, Space};

/// The format that this build's engine writes, and the newest that it reads.
pub const FORMAT: u64 = 2;

/// The format of a store that has no marker. A store is made with it, and an engine raises it.
pub const FIRST_FORMAT: u64 = 1;

/// The first byte of the marker's value, where a record has its version. Release 1 knows only 1.
const MARKER_VERSION: u8 = 2;

/// The marker stands among the shapes of plans, under a number that no shape has. Release 1 reads
/// every shape before it writes anything, so it stops here even in a store that checks no format.
pub fn marker_key() -> Key {
    rows::key(Space::Shape).text("").number(0)
}

/// The format that storing this row sets, if it is a sound marker. A store that keeps a number of
/// its own raises that in the same transaction.
pub fn format_set_by(key: &[u8], value: &[u8]) -> Option<u64> {
    let number = value.strip_prefix(&[MARKER_VERSION])?.try_into().ok()?;
    (key == &*marker_key()).then_some(u64::from_be_bytes(number))
}

/// The format of `store`, which is at most [`FORMAT`]. A newer one is [`StoreError::NewerFormat`].
pub async fn format_of(store: &dyn Reader) -> Result<u64, StoreError> {
    let key = marker_key();
    let Some(value) = store.row(&key).await? else { return Ok(FIRST_FORMAT) };
    match format_set_by(&key, &value) {
        Some(found) if found > FORMAT => {
            Err(StoreError::NewerFormat { place: "the store".to_owned(), found, supported: FORMAT })
        }
        Some(found) if found > FIRST_FORMAT => Ok(found),
        _ => Err(StoreError::damaged("the row that gives its format makes no sense")),
    }
}

/// The write that raises a store to [`FORMAT`].
pub fn marker() -> Write {
    let value = [&[MARKER_VERSION][..], &FORMAT.to_be_bytes()].concat();
    Write::rows(vec![RowChange::Put(marker_key().into(), value)])
}

/// Raises `store`, which the caller holds in `epoch`, to [`FORMAT`]. It refuses a newer store.
pub async fn upgrade(store: &dyn Store, epoch: Epoch) -> Result<(), StoreError> {
    let from = format_of(store).await?;
    if from == FORMAT {
        return Ok(());
    }
    store.commit(epoch, vec![marker()]).await?.into_iter().collect::<Result<(), _>>()?;
    let is_new = epoch == Epoch(1);
    if !is_new {
        tracing::info!(from, to = FORMAT, "upgraded the store's format; earlier releases cannot open it now");
    }
    Ok(())
}
