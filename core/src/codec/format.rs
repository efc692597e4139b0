//! How one type is written, and how its older versions are read.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::fingerprint::{self, WalkError};
use super::sorted::Sorted;
use super::{Codec, Payload, Slot, Storable, guard_read};
use crate::{BoxError, Error, Limit, Limits, panic};

type Read<T> = Arc<dyn Fn(&Payload) -> Result<T, Error> + Send + Sync>;
type Write<T> = Arc<dyn Fn(&T, Codec, u32, &Limits) -> Result<Encoded<T>, Error> + Send + Sync>;

/// How values of one type are stored: a codec, a version, and upcasters from older versions.
///
/// The default is JSON at version 1. A change that serde absorbs, such as a new field with a
/// default, needs no new version. A panic in an upcaster, an adapter or one of serde's traits is
/// caught, and becomes [`Error::Decode`] or [`Error::Encode`].
///
/// ```
/// # use redrive_core::Format;
/// # use serde::{Deserialize, Serialize};
/// #[derive(Deserialize)]
/// struct PriceV1 { euros: u64 }
///
/// #[derive(Serialize, Deserialize)]
/// struct Price { cents: u64 }
///
/// let format = Format::json().version(2).upcast(1, |old: PriceV1| Price { cents: old.euros * 100 });
/// ```
pub struct Format<T> {
    codec: Codec,
    version: u32,
    upcasters: Vec<(u32, Read<T>)>,
    adapter: Option<(Write<T>, Read<T>)>,
}

/// A value that is ready to be stored, and is known to read back.
#[derive(Debug)]
pub struct Encoded<T> {
    /// What to store.
    pub payload: Payload,
    /// The value as recovery will see it.
    pub decoded: T,
    /// The name of its enum variant or struct, if serde gives one.
    pub name: &'static str,
}

impl<T> Format<T> {
    /// JSON, at version 1.
    pub fn json() -> Self {
        Self { codec: Codec::Json, version: 1, upcasters: Vec::new(), adapter: None }
    }

    /// postcard, at version 1. What is already stored as JSON stays readable.
    pub fn postcard() -> Self {
        Self { codec: Codec::Postcard, ..Self::json() }
    }

    /// Sets the version that is written. Each older one that is stored needs an upcaster.
    #[must_use]
    pub fn version(mut self, version: u32) -> Self {
        self.version = version;
        self
    }
}

/// What tells a format from each that a builder method has made of it.
#[derive(Debug, PartialEq, Eq)]
pub struct Stamp(Codec, u32, Vec<usize>);

impl<T> Format<T> {
    /// The stamp holds only while this, or a clone of it, lives.
    #[doc(hidden)]
    pub fn stamp(&self) -> Stamp {
        let readers =
            self.upcasters.iter().map(|(_, read)| read).chain(self.adapter.iter().map(|(_, read)| read));
        Stamp(self.codec, self.version, readers.map(|read| Arc::as_ptr(read).addr()).collect())
    }
}

impl<T: Storable> Format<T> {
    /// Reads what was stored at `version` as an `Old`, and converts it.
    #[must_use]
    pub fn upcast<Old: DeserializeOwned>(
        mut self,
        version: u32,
        convert: impl Fn(Old) -> T + Send + Sync + 'static,
    ) -> Self {
        self.upcasters.retain(|(from, _)| *from != version);
        self.upcasters.push((version, Arc::new(move |payload| payload.decode().map(&convert))));
        self
    }

    /// Stores values in another shape: `wrap` on the way in, `unwrap` on the way out.
    #[must_use]
    pub fn adapt<Stored: Storable>(
        self,
        wrap: impl Fn(&T) -> Stored + Send + Sync + 'static,
        unwrap: impl Fn(Stored) -> T + Send + Sync + 'static,
    ) -> Self {
        self.try_adapt(move |value| Ok(wrap(value)), move |stored| Ok(unwrap(stored)))
    }

    /// Like [`adapt`](Self::adapt), for conversions that can fail. A value that cannot go in and
    /// come out again gives [`Error::Encode`], and a stored one that `unwrap` refuses gives
    /// [`Error::Decode`].
    #[must_use]
    pub fn try_adapt<Stored: Storable>(
        mut self,
        wrap: impl Fn(&T) -> Result<Stored, BoxError> + Send + Sync + 'static,
        unwrap: impl Fn(Stored) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let refusal = |cause: BoxError| format!("its adapter refused it: {cause}");
        let unwrap = Arc::new(move |stored| unwrap(stored).map_err(refusal));
        let unwrap_written = unwrap.clone();
        let write: Write<T> = Arc::new(move |value, codec, version, limits| {
            let stored = wrap(value).map_err(refusal).map_err(Error::encode::<T>)?;
            let Encoded { payload, decoded, name } = round_trip(&stored, codec, version, limits)?;
            Ok(Encoded { payload, decoded: unwrap_written(decoded).map_err(Error::encode::<T>)?, name })
        });
        let read: Read<T> = Arc::new(move |payload| {
            let remedy = "run a build whose adapter takes it";
            unwrap(payload.decode()?).map_err(|cause| Error::unreadable::<T>(cause, remedy))
        });
        self.adapter = Some((write, read));
        self
    }

    #[doc(hidden)]
    pub fn write(&self, value: &T, limits: &Limits) -> Result<Encoded<T>, Error> {
        let written = panic::catch(|| match &self.adapter {
            Some((write, _)) => write(value, self.codec, self.version, limits),
            None => round_trip(value, self.codec, self.version, limits),
        });
        written.map_err(|message| Error::encode::<T>(format!("encoding it panicked: {message}")))?
    }

    /// Writes a value that is about to be read, and leaves its decoded copy in the payload.
    ///
    /// A format with an adapter neither leaves nor takes a copy, since another format of the same
    /// type would read the same bytes differently.
    #[doc(hidden)]
    pub fn write_with_copy(&self, value: &T, limits: &Limits) -> Result<Payload, Error> {
        let Encoded { mut payload, decoded, .. } = self.write(value, limits)?;
        if self.adapter.is_none() {
            payload.copy = Some(Arc::new(Slot::new(Some(decoded))));
        }
        Ok(payload)
    }

    /// Whether `payload` is fresh from [`write_with_copy`](Self::write_with_copy), and is what this
    /// format would write for its value.
    #[doc(hidden)]
    pub fn would_write(&self, payload: &Payload) -> bool {
        self.adapter.is_none()
            && (payload.codec, payload.version) == (self.codec, self.version)
            && payload.slot::<T>().is_some()
    }

    #[doc(hidden)]
    pub fn read(&self, payload: &Payload) -> Result<T, Error> {
        payload.check_is_open::<T>()?;
        let (found, current) = (payload.version, self.version);
        if found == current {
            return match &self.adapter {
                Some((_, read)) => guard_read(|| read(payload)),
                None => payload.take_copy().map_or_else(|| payload.decode(), Ok),
            };
        }
        match self.upcasters.iter().find(|(from, _)| *from == found) {
            Some((_, upcast)) => guard_read(|| upcast(payload)),
            None if found > current => Err(Error::unreadable::<T>(
                format!("it has version {found}, but this build reads only up to {current}"),
                format!("run a build that reads version {found}"),
            )),
            None => Err(Error::unreadable::<T>(
                format!("it has version {found}, and this build writes {current}"),
                format!("add `.upcast({found}, ..)` to its `Format`"),
            )),
        }
    }
}

fn round_trip<T: Storable>(
    value: &T,
    codec: Codec,
    version: u32,
    limits: &Limits,
) -> Result<Encoded<T>, Error> {
    let subject = format_args!("a value of type {}", type_name::<T>());
    let nesting = limits.get(Limit::Nesting);
    // First, because it is the one walk of the value that stops before the stack runs out.
    let written = fingerprint::of(value, codec, nesting).map_err(|fault| match fault {
        WalkError::TooDeep => Error::Limit {
            limit: Limit::Nesting,
            subject: subject.to_string(),
            found: nesting + 1,
            max: nesting,
        },
        WalkError::Other(cause) => Error::encode::<T>(cause),
    })?;
    let bytes = match codec {
        Codec::Json => serde_json::to_vec(&Sorted(value)).map_err(Error::encode::<T>)?,
        Codec::Sealed => return Err(Error::encode::<T>("no format has the codec of sealed values")),
        Codec::Postcard => postcard::to_stdvec(&Sorted(value)).map_err(Error::encode::<T>)?,
    };
    limits.check(Limit::PayloadBytes, bytes.len(), subject)?;
    let payload = Payload { levels: written.levels as u8, ..Payload::new(codec, version, bytes) };
    let decoded =
        payload.parse().map_err(|cause| Error::encode::<T>(format!("it does not read back: {cause}")))?;
    match fingerprint::of(&decoded, codec, nesting) {
        Ok(read) if read.hash == written.hash => Ok(Encoded { payload, decoded, name: written.name }),
        _ => Err(Error::encode::<T>(format!("as {codec:?} it reads back as a different value"))),
    }
}

impl<T> Default for Format<T> {
    fn default() -> Self {
        Self::json()
    }
}

impl<T> Clone for Format<T> {
    fn clone(&self) -> Self {
        Self { upcasters: self.upcasters.clone(), adapter: self.adapter.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Format<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Format")
            .field("codec", &self.codec)
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}
