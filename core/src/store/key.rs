//! Keys whose bytes sort as their parts do.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use smallvec::SmallVec;

use super::StoreError;
use crate::{Address, Family, Kind, Timestamp};

/// Builds a key from parts. No key made of whole parts is a prefix of a different one with as
/// many parts, so any text can be an id.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(SmallVec<[u8; 88]>);

impl Key {
    /// The empty key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one byte.
    #[must_use]
    pub fn byte(mut self, byte: u8) -> Self {
        self.0.push(byte);
        self
    }

    /// Adds bytes as they are.
    #[must_use]
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// Adds a number.
    #[must_use]
    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    /// Adds an instant.
    #[must_use]
    pub fn time(self, time: Timestamp) -> Self {
        self.number(time.unix_micros().cast_unsigned() ^ (1 << 63))
    }

    /// Adds the start of a text, to find every text that begins so.
    #[must_use]
    pub fn text_prefix(mut self, text: &str) -> Self {
        // UTF-8 never holds 0xFF. Adding one to each byte frees 0 to end the text.
        let start = self.0.len();
        self.0.extend_from_slice(text.as_bytes());
        self.0[start..].iter_mut().for_each(|byte| *byte += 1);
        self
    }

    /// Adds a whole text.
    #[must_use]
    pub fn text(self, text: &str) -> Self {
        self.text_prefix(text).byte(0)
    }

    /// Adds a family.
    #[must_use]
    pub fn family(self, family: Family) -> Self {
        self.byte(family as u8)
    }

    /// Adds a type.
    #[must_use]
    pub fn kind(self, kind: &Kind) -> Self {
        self.family(kind.family()).text(kind.name())
    }

    /// Adds an address.
    #[must_use]
    pub fn address(self, address: &Address) -> Self {
        self.kind(address.kind()).text(address.id())
    }
}

impl Deref for Key {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Key> for Vec<u8> {
    fn from(key: Key) -> Self {
        key.0.into_vec()
    }
}

/// Takes a [`Key`] apart, in the order in which it was built.
#[derive(Debug)]
pub struct KeyReader<'a>(&'a [u8]);

fn malformed() -> StoreError {
    StoreError::damaged("a key is malformed")
}

impl<'a> KeyReader<'a> {
    /// Starts at the first byte of `key`.
    pub fn new(key: &'a [u8]) -> Self {
        Self(key)
    }

    /// Reads one byte.
    pub fn byte(&mut self) -> Result<u8, StoreError> {
        self.0.split_off_first().copied().ok_or_else(malformed)
    }

    /// Reads a number.
    pub fn number(&mut self) -> Result<u64, StoreError> {
        let (number, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(u64::from_be_bytes(*number))
    }

    /// Reads an instant.
    pub fn time(&mut self) -> Result<Timestamp, StoreError> {
        Ok(Timestamp::from_unix_micros((self.number()? ^ (1 << 63)).cast_signed()))
    }

    /// Reads a whole text.
    pub fn text(&mut self) -> Result<String, StoreError> {
        let end = self.0.iter().position(|&byte| byte == 0).ok_or_else(malformed)?;
        let bytes = self.0[..end].iter().map(|byte| byte - 1).collect();
        self.0 = &self.0[end + 1..];
        String::from_utf8(bytes).map_err(|_| malformed())
    }

    /// Reads an address.
    pub fn address(&mut self) -> Result<Address, StoreError> {
        let family = *Family::ALL.get(usize::from(self.byte()?)).ok_or_else(malformed)?;
        Ok(Address::new(family, &self.text()?, &self.text()?))
    }
}

/// The keys from `start` up to, but not including, `end`. It is empty unless `start < end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    /// The first key in the range.
    pub start: Vec<u8>,
    /// The first key after the range.
    pub end: Vec<u8>,
}

impl KeyRange {
    /// Every key. No key begins with `0xFF`.
    pub fn all() -> Self {
        Self::prefix(&[])
    }

    /// The keys that begin with `prefix`.
    pub fn prefix(prefix: &[u8]) -> Self {
        let end = match prefix.iter().rposition(|&byte| byte != 0xFF) {
            Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
            None => vec![0xFF],
        };
        Self { start: prefix.to_vec(), end }
    }

    /// Leaves out `key` and what is before it.
    #[must_use]
    pub fn after(mut self, key: &[u8]) -> Self {
        self.start = self.start.max([key, &[0]].concat());
        self
    }

    /// Leaves out what is after `key`.
    #[must_use]
    pub fn through(mut self, key: &[u8]) -> Self {
        self.end = self.end.min([key, &[0]].concat());
        self
    }

    /// Whether no key can be in the range.
    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    /// Whether `key` is in the range.
    pub fn contains(&self, key: &[u8]) -> bool {
        self.start.as_slice() <= key && key < self.end.as_slice()
    }
}
