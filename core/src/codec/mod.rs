//! Users' values as stored bytes.

pub mod as_json;
mod fingerprint;
mod format;
mod sorted;

use std::any::Any;
use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::format::{Encoded, Format};
use crate::{Error, Limit, Limits, panic};

/// What the engine can store: any owned type with serde's two traits.
pub trait Storable: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Storable for T {}

/// How a payload's bytes are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Codec {
    /// JSON, the default: readable by an operator, and tolerant of added and reordered fields.
    Json,
    /// postcard: smaller and faster, but positional, so any change to the type needs an upcaster.
    Postcard,
    /// The value is sealed, and whoever has read it has no key for it.
    Sealed,
}

/// A value as it is stored: bytes, their codec, and the version of the type that wrote them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Payload {
    codec: Codec,
    version: u32,
    bytes: Bytes,
    /// The nesting of a value that was just encoded. A message is encoded before the engine's
    /// limit is known, and is checked when it is sent.
    #[serde(skip)]
    pub(crate) levels: u8,
    /// The value as it read back when it was written, in a [`Slot`]. The first reader takes it,
    /// and is spared decoding. Clones share it.
    #[serde(skip)]
    copy: Option<Arc<dyn Any + Send + Sync + RefUnwindSafe>>,
}

type Slot<T> = Mutex<Option<T>>;

impl Eq for Payload {}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        (self.codec, self.version, &self.bytes) == (other.codec, other.version, &other.bytes)
    }
}

impl Payload {
    /// A payload of bytes that are already encoded.
    pub fn new(codec: Codec, version: u32, bytes: Vec<u8>) -> Self {
        Self::sharing(codec, version, bytes.into())
    }

    pub(crate) fn sharing(codec: Codec, version: u32, bytes: Bytes) -> Self {
        Self { codec, version, bytes, levels: 0, copy: None }
    }

    /// How the bytes are laid out.
    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// The version that the writer's [`Format`] had.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The encoded value.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Reads the bytes as a `T`, whatever their version.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.check_is_open::<T>()?;
        let version = self.version;
        let misfit = |cause| {
            let remedy = format!(
                "run the build that wrote it, or raise the version of its `Format` and add an \
                 upcaster from version {version}"
            );
            Error::unreadable::<T>(cause, remedy)
        };
        guard_read(|| self.parse().map_err(misfit))
    }

    /// Lets go of the decoded copy, which a value that is kept or that waits must not hold.
    #[doc(hidden)]
    pub fn drop_copy(&mut self) {
        self.copy = None;
    }

    /// A clone that does not keep the decoded copy in memory.
    #[doc(hidden)]
    #[must_use]
    pub fn without_copy(&self) -> Self {
        Self { bytes: self.bytes.clone(), copy: None, ..*self }
    }

    fn check_is_open<T>(&self) -> Result<(), Error> {
        crate::sealed::check(format_args!("a value of type {}", std::any::type_name::<T>()), self)
    }

    fn slot<T: Any>(&self) -> Option<&Slot<T>> {
        let copy: &dyn Any = self.copy.as_deref()?;
        copy.downcast_ref()
    }

    fn take_copy<T: Any>(&self) -> Option<T> {
        self.slot()?.lock().ok()?.take()
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        match self.codec {
            Codec::Json => {
                serde_json::from_slice(&self.bytes).map_err(|cause| without_value(cause.to_string()))
            }
            Codec::Sealed => Err("it is sealed".to_owned()),
            Codec::Postcard => match postcard::take_from_bytes(&self.bytes) {
                Ok((value, [])) => Ok(value),
                Ok(_) => Err("bytes are left over".to_owned()),
                Err(cause) => Err(cause.to_string()),
            },
        }
    }
}

/// The name of a value's enum variant or struct, as serde gives it, or else nothing.
pub fn name_of(value: &impl Serialize) -> &'static str {
    let nesting = Limits::widest().get(Limit::Nesting);
    fingerprint::of(value, Codec::Postcard, nesting).map_or("", |fingerprint| fingerprint.name)
}

/// Runs the application's code on a stored value, which must never make a call unwind.
fn guard_read<T>(read: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    panic::catch(read).map_err(|message| {
        Error::unreadable::<T>(format!("decoding it panicked: {message}"), "run a build whose code takes it")
    })?
}

/// serde quotes a value that does not fit, and errors end up in logs.
fn without_value(cause: String) -> String {
    match cause.rsplit_once(", expected ") {
        Some((found, expected))
            if found.starts_with("invalid type") || found.starts_with("invalid value") =>
        {
            let sort = found.split(['"', '`']).next().unwrap_or_default();
            format!("{}, expected {expected}", sort.trim_end())
        }
        _ => cause,
    }
}

/// Shows no content, which keeps payloads out of logs.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({:?} v{}, {} bytes)", self.codec, self.version, self.bytes.len())
    }
}
