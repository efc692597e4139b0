//! The form of a sealed value, and what is said of one that is met where it should have been opened.
//!
//! Values are sealed and opened just outside the store. So the engine meets a sealed one only if it has no key for it.

use std::fmt::Display;

use crate::store::StoreError;
use crate::{Codec, Error, Payload, wire};

/// The first byte of sealed bytes, where one of the engine's records has its version.
const MARK: u8 = 0xF5;

/// What stands in the place of an error's text, for those who have no key.
pub const PLACEHOLDER: &str = "(sealed)";

/// The stored form of `ciphertext`.
pub fn wrap(key_id: &str, ciphertext: &[u8]) -> Vec<u8> {
    let mut bytes = vec![MARK];
    wire::append(&(key_id, serde_bytes::Bytes::new(ciphertext)), &mut bytes);
    bytes
}

/// The key's id and the ciphertext, if `bytes` are what [`wrap`] made.
pub fn unwrap(bytes: &[u8]) -> Option<(&str, &[u8])> {
    wire::decode(bytes.strip_prefix(&[MARK])?, "a sealed value").ok()
}

/// Fails if `bytes`, which are of `subject`, are sealed.
pub(crate) fn check_bytes(subject: impl Display, bytes: &[u8]) -> Result<(), StoreError> {
    match unwrap(bytes) {
        Some((key_id, _)) => {
            Err(StoreError::Sealed { subject: subject.to_string(), key_id: key_id.to_owned() })
        }
        None => Ok(()),
    }
}

/// Fails if `value`, which is of `subject`, is sealed.
pub(crate) fn check(subject: impl Display, value: &Payload) -> Result<(), Error> {
    if value.codec() == Codec::Sealed {
        check_bytes(subject, value.bytes())?;
    }
    Ok(())
}

pub(crate) fn explain(subject: &str, key_id: &str) -> String {
    format!(
        "{subject} is sealed with the key {key_id:?}, which is missing or does not open it; give that key to the engine's \
         sealer, or to the command in REDRIVE_KEYS"
    )
}
