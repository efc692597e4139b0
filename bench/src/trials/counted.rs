//! An engine whose commits are counted.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use redrive::store::{
    Epoch, FileOptions, FileStore, Found, Item, Read, Reader, Store, StoreFuture, Verdicts, Write,
};
use redrive::{Builder, Engine};

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    /// The commits since the last call.
    pub fn take(&self) -> f64 {
        self.0.swap(0, Ordering::Relaxed) as f64
    }
}

struct Counted<S>(S, Counter);

pub async fn open_on(builder: Builder, store: impl Store) -> Result<(Engine, Counter)> {
    let counter = Counter::default();
    Ok((builder.open_store(Counted(store, counter.clone())).await?, counter))
}

pub async fn open(builder: Builder, path: &Path) -> Result<(Engine, Counter)> {
    open_on(builder, FileStore::open(path, FileOptions::default()).await?).await
}

impl<S: Store> Reader for Counted<S> {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        self.0.read(read)
    }
}

impl<S: Store> Store for Counted<S> {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        self.0.acquire()
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        self.1.0.fetch_add(1, Ordering::Relaxed);
        self.0.commit(epoch, writes)
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        self.0.freeze()
    }

    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        self.0.restore(items)
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        self.0.close()
    }

    fn attend(&self, epoch: Epoch) -> StoreFuture<'_, ()> {
        self.0.attend(epoch)
    }
}
