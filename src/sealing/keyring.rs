//! A ready sealer.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use chacha20poly1305::aead::{Aead, Generate, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use redrive_core::store::Key;

use super::Sealer;
use crate::{Address, BoxError, Error};

/// A [`Sealer`] that uses XChaCha20-Poly1305, with a random nonce for each value. A value opens only for its own owner.
///
/// It is parsed from `ID:KEY,ID:KEY`, where each key is 64 hexadecimal digits, as from `openssl rand -hex 32`. The first key
/// seals, and any of them opens.
///
/// ```
/// let keys: redrive::Keyring = format!("2027:{}, 2026:{}", "a7".repeat(32), "3c".repeat(32)).parse()?;
/// let builder = redrive::Engine::builder().sealer(keys);
/// # Ok::<(), redrive::Error>(())
/// ```
#[derive(Clone)]
pub struct Keyring {
    current: String,
    ciphers: BTreeMap<String, XChaCha20Poly1305>,
}

/// No error repeats any of the text, since a key may be anywhere in one that is wrong.
impl FromStr for Keyring {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (mut current, mut ciphers) = (None, BTreeMap::new());
        let entries =
            text.trim_start_matches('\u{feff}').split([',', '\n']).filter(|entry| !entry.trim().is_empty());
        for (index, entry) in entries.enumerate() {
            let wrong = |reason| Error::invalid(format!("entry {} of the keys", index + 1), reason);
            let parts = entry.rsplit_once(':').filter(|(id, _)| !id.trim().is_empty());
            let (id, digits) = parts.ok_or_else(|| wrong("write an id, a colon and the key"))?;
            let mut key = [0; 32];
            hex::decode_to_slice(digits.trim(), &mut key)
                .map_err(|_| wrong("a key is 64 hexadecimal digits; make one with `openssl rand -hex 32`"))?;
            if ciphers.insert(id.trim().to_owned(), XChaCha20Poly1305::new(&key.into())).is_some() {
                return Err(wrong("an earlier key has its id; give each its own"));
            }
            current.get_or_insert(id.trim().to_owned());
        }
        Ok(Self {
            current: current.ok_or_else(|| Error::invalid("keys", "there are none; write ID:KEY"))?,
            ciphers,
        })
    }
}

impl Sealer for Keyring {
    fn seal(&self, owner: &Address, plain: &[u8]) -> Result<(String, Vec<u8>), BoxError> {
        let (nonce, owner) =
            (XNonce::try_generate().map_err(|cause| cause.to_string())?, Key::new().address(owner));
        let sealed = self.ciphers[&self.current]
            .encrypt(&nonce, Payload { msg: plain, aad: &owner })
            .or(Err("it is too long"))?;
        Ok((self.current.clone(), [&nonce[..], &sealed].concat()))
    }

    fn open(&self, owner: &Address, key_id: &str, sealed: &[u8]) -> Result<Vec<u8>, BoxError> {
        let cipher = self.ciphers.get(key_id).ok_or("the keyring has no such key")?;
        let (nonce, msg) = sealed.split_first_chunk::<24>().ok_or("it is too short")?;
        let opened = cipher.decrypt(&(*nonce).into(), Payload { msg, aad: &Key::new().address(owner) });
        Ok(opened.or(Err("it was sealed with another key of this id, or has been changed"))?)
    }

    fn key_ids(&self) -> Option<Vec<String>> {
        Some(self.ciphers.keys().cloned().collect())
    }
}

/// Shows only the ids.
impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.ciphers.keys()).finish()
    }
}
