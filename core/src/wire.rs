//! The engine's own records: one version byte, then postcard.
//!
//! Postcard is positional, so any change to a stored type needs a new format (`docs/format.md`).

use serde::{Deserialize, Serialize};

use crate::store::StoreError;

const VERSION: u8 = 1;

/// Encodes one of the engine's own records.
pub fn encode<T: Serialize + ?Sized>(record: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    append(record, &mut bytes);
    bytes
}

/// Like [`encode`], at the end of `bytes`.
pub fn append<T: Serialize + ?Sized>(record: &T, bytes: &mut Vec<u8>) {
    bytes.push(VERSION);
    postcard::to_io(record, bytes).expect("the engine's records have known lengths, and a Vec has room");
}

/// Decodes a record, calling it `what` if it is damaged.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8], what: &str) -> Result<T, StoreError> {
    match bytes.split_first() {
        Some((&VERSION, rest)) => match postcard::take_from_bytes(rest) {
            Ok((record, [])) => Ok(record),
            Ok(_) => Err(StoreError::damaged(format!("{what} has bytes after its end"))),
            Err(cause) => Err(StoreError::damaged(format!("{what} does not decode: {cause}"))),
        },
        Some((version, _)) => Err(StoreError::damaged(format!("{what} has the unknown version {version}"))),
        None => Err(StoreError::damaged(format!("{what} is empty"))),
    }
}
