//! The form of a sealed value, and what is said of one that is met where it should have been opened.
//!
//! Values are sealed and opened just outside the store. So the engine meets a sealed one only if it has no key for it.

use crate::{Address, Codec, Error, Payload, wire};

/// The first byte of sealed bytes, where one of the engine's records has its version.
const MARK: u8 = 0xF5;
const REASON: &str = "it is sealed";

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

/// Why `bytes` cannot be read.
pub(crate) fn reason(bytes: &[u8]) -> Option<String> {
    let (key_id, _) = unwrap(bytes)?;
    Some(format!(
        "{REASON} with the key {key_id:?}, which is missing or does not open it; give that key to the engine's sealer, or to \
         the command in REDRIVE_KEYS"
    ))
}

/// Fails if `value`, which `owner` needs, is sealed.
pub fn check(owner: &Address, value: &Payload) -> Result<(), Error> {
    match (value.codec() == Codec::Sealed).then(|| reason(value.bytes())).flatten() {
        Some(reason) => Err(Error::recovery(owner, reason)),
        None => Ok(()),
    }
}

/// The reason in `error`, if that is that something is sealed.
pub fn reason_of(error: &Error) -> Option<&str> {
    use crate::store::StoreError::Unavailable;
    match error {
        Error::Recovery { reason, .. } | Error::Store(Unavailable { detail: reason, .. }) => {
            Some(&**reason).filter(|reason| reason.starts_with(REASON))
        }
        _ => None,
    }
}
