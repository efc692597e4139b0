//! The engine's own records: one version byte, then postcard.
//!
//! Postcard is positional, so a stored type that changes takes the next version byte, and its old
//! type is kept to read the old one (`docs/format.md`).

use serde::{Deserialize, Serialize};

use crate::store::StoreError;

/// Encodes one of the engine's own records.
pub fn encode<T: Serialize + ?Sized>(record: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    append(record, &mut bytes);
    bytes
}

/// Like [`encode`], at the end of `bytes`.
pub fn append<T: Serialize + ?Sized>(record: &T, bytes: &mut Vec<u8>) {
    append_as(1, record, bytes);
}

/// Encodes a record that has changed once.
pub fn encode_v2<T: Serialize + ?Sized>(record: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    append_as(2, record, &mut bytes);
    bytes
}

fn append_as<T: Serialize + ?Sized>(version: u8, record: &T, bytes: &mut Vec<u8>) {
    bytes.push(version);
    postcard::to_io(record, bytes).expect("the engine's records have known lengths, and a Vec has room");
}

/// Decodes a record, calling it `what` if it is damaged.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8], what: &str) -> Result<T, StoreError> {
    match bytes.split_first() {
        Some((1, body)) => parse(body, what),
        Some((version, _)) => {
            crate::sealed::check_bytes(what, bytes)?;
            Err(StoreError::damaged(format!("{what} has the unknown version {version}")))
        }
        None => Err(StoreError::damaged(format!("{what} is empty"))),
    }
}

/// Decodes what [`encode_v2`] wrote, or what [`encode`] wrote while the record was a `V1`.
pub fn decode_v2<'a, V1, T>(bytes: &'a [u8], what: &str) -> Result<T, StoreError>
where
    V1: Deserialize<'a> + Into<T>,
    T: Deserialize<'a>,
{
    match bytes.split_first() {
        Some((2, body)) => parse(body, what),
        _ => decode(bytes, what).map(V1::into),
    }
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8], what: &str) -> Result<T, StoreError> {
    match postcard::take_from_bytes(body) {
        Ok((record, [])) => Ok(record),
        Ok(_) => Err(StoreError::damaged(format!("{what} has bytes after its end"))),
        Err(cause) => Err(StoreError::damaged(format!("{what} does not decode: {cause}"))),
    }
}
