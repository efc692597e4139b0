//! The storage interface, and the memory and file stores.
//!
//! A store holds two things and understands neither: *streams* of events, each with a [`Head`],
//! and ordered *rows*. Messages, timers, snapshots and views are all rows.

mod cluster;
mod data;
mod error;
mod file;
mod format;
mod forward;
mod key;
mod memory;
mod read;
mod roster;
mod transfer;
mod write;

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;

pub use self::cluster::{Census, Cluster, NodeInfo};
pub use self::data::{Epoch, Event, EventData, Head, Item, Marks, Offset, Position, Row};
pub use self::error::StoreError;
pub use self::file::{Disk, FileOptions, FileStore};
pub use self::format::{FIRST_FORMAT, FORMAT, format_of, format_set_by, marker, marker_key, upgrade};
pub use self::key::{Key, KeyRange, KeyReader};
pub use self::memory::MemoryStore;
pub use self::read::{Found, LogFilter, LogPage, Order, PAGE_BYTES, Page, Read};
pub use self::roster::{Grant, Keys, Member, NodePhase, Roster, SHARDS, Shard, Standing, shard_of};
pub use self::transfer::{copy, dump, load};
pub use self::write::{RowChange, StreamWrite, Verdicts, Write};

/// The answer of a store, to come.
pub type StoreFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, StoreError>> + Send + 'a>>;

/// The reading half of a [`Store`]. `dyn Reader` has a typed method for each kind of [`Read`].
pub trait Reader: Send + Sync + 'static {
    /// Answers one read, from synced commits only.
    fn read(&self, read: Read) -> StoreFuture<'_, Found>;
}

/// Where an engine keeps everything. The test kit has a conformance suite for implementations.
pub trait Store: Reader {
    /// Makes the caller the one engine that may write, with an epoch above all earlier ones.
    /// Returns `None` while another engine holds the store.
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>>;

    /// Stores `writes`, in order, in one synced transaction, unless `epoch` has been superseded.
    ///
    /// Each write lands whole, or is rejected whole and leaves no gap in the offsets. After an
    /// error the group may have landed or not, but that is settled before the next read or
    /// commit is answered.
    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts>;

    /// A view of this moment, which later commits do not change.
    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>>;

    /// Adds the next `items` of a [`dump`] to a store that began empty, keeping their numbers.
    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()>;

    /// Lets the store go, so that another engine can have it at once.
    fn close(&self) -> StoreFuture<'_, ()>;

    /// For a store that processes share: keeps `epoch` alive for as long as it is awaited. It
    /// returns when a [visitor](Epoch::VISITOR) may have left rows, and fails when the epoch is
    /// lost. An engine drops it to give the store up, so that another can have it.
    fn attend(&self, _epoch: Epoch) -> StoreFuture<'_, ()> {
        Box::pin(std::future::pending())
    }

    /// Gives unused space back. Other work waits meanwhile.
    fn compact(&self) -> StoreFuture<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Like [`freeze`](Self::freeze), with what is sealed left so.
    #[doc(hidden)]
    fn freeze_as_stored(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        self.freeze()
    }

    /// What lets several nodes be active on it at once. Only redrive's own stores have that.
    #[doc(hidden)]
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }
}
