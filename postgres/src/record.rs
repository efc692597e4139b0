//! Heads, events and rows as the tables hold them: a key and a body, under a checksum.

use redrive_core::store::{Event, Head, KeyReader, Row, StoreError};
use redrive_core::{Address, wire};

/// It covers the key too, so that a body cannot pass as another key's.
pub(crate) fn checksum(key: &[u8], body: &[u8]) -> i32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc32fast::hash(key));
    hasher.update(body);
    hasher.finalize().cast_signed()
}

/// A counter as a `bigint`. No counter gets past the largest one; only the ends of ranges do.
pub(crate) fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The key and the body in an answer that begins with `key, body, checksum`.
pub(crate) fn verified<'a>(
    row: &'a tokio_postgres::Row,
    table: &str,
) -> Result<(&'a [u8], &'a [u8]), StoreError> {
    let unreadable = |error| StoreError::damaged(format!("{table} has been altered: {error}"));
    let (key, body) = (row.try_get(0).map_err(unreadable)?, row.try_get(1).map_err(unreadable)?);
    if checksum(key, body) != row.try_get::<_, i32>(2).map_err(unreadable)? {
        let key: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
        return Err(StoreError::damaged(format!(
            "the row of {table} with the key \\x{key} fails its checksum"
        )));
    }
    Ok((key, body))
}

pub(crate) fn head(row: &tokio_postgres::Row) -> Result<(Address, Head), StoreError> {
    let (key, body) = verified(row, "redrive_streams")?;
    Ok((KeyReader::new(key).address()?, wire::decode(body, "a stream's head")?))
}

pub(crate) fn event(row: &tokio_postgres::Row) -> Result<Event, StoreError> {
    wire::decode(verified(row, "redrive_events")?.1, "an event")
}

pub(crate) fn row(row: &tokio_postgres::Row) -> Result<Row, StoreError> {
    let (key, value) = verified(row, "redrive_rows")?;
    Ok(Row { key: key.to_vec(), value: value.to_vec() })
}
