//! The store, the host and event-sourced entities of redrive.
//!
//! Applications depend on the `redrive` crate, which re-exports what they need. The rest of this
//! crate serves its sibling crates, and can change in any release.

mod address;
mod codec;
mod entity;
mod entropy;
mod error;
pub mod expiry;
mod headers;
pub mod host;
mod limits;
pub mod message;
pub mod panic;
mod projection;
pub mod query;
pub mod revision;
pub mod rows;
pub mod scan;
pub mod sealed;
pub mod snapshot;
pub mod store;
mod time;
#[cfg_attr(feature = "opentelemetry", path = "trace/w3c.rs")]
#[cfg_attr(not(feature = "opentelemetry"), path = "trace/absent.rs")]
pub mod trace;
pub mod wire;

pub use crate::address::{Address, Family, Kind};
pub use crate::codec::{Codec, Encoded, Format, Payload, Storable, as_json, name_of};
pub use crate::entity::{
    Context, Effect, Entity, EntityHandle, EntityKind, EntityOptions, EntityTarget, EventCodec, NeedsReply,
    Snapshots,
};
pub use crate::entropy::{Entropy, SystemEntropy};
pub use crate::error::{BoxError, Error, Outage};
pub use crate::headers::Headers;
pub use crate::limits::{Limit, Limits};
pub use crate::projection::{
    Bookmark, Feed, Progress, Projection, ProjectionHandle, ProjectionKind, View, ViewHandle,
};
pub use crate::time::{Clock, SystemClock, Timestamp, When, doubling};

/// Implements `Debug` as the type's name alone, for types that hold closures or users' values.
#[doc(hidden)]
#[macro_export]
macro_rules! opaque_debug {
    ($($name:ident $(<$($parameter:tt $(: $bound:path)?),+>)?),+ $(,)?) => {$(
        impl$(<$($parameter $(: $bound)?),+>)? ::std::fmt::Debug for $name$(<$($parameter),+>)? {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}
