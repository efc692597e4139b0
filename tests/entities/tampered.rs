//! A store in memory whose reads a test can delay or rewrite.

use std::sync::Arc;

use redrive::MemoryStore;
use redrive::store::{Epoch, Found, Item, Read, Reader, Store, StoreFuture, Verdicts, Write};

/// The function gets each read with its true answer, and gives the answer that the engine sees.
pub struct Tampered<F>(pub MemoryStore, pub F);

impl<F, Answer> Reader for Tampered<F>
where
    F: Fn(Read, Found) -> Answer + Send + Sync + 'static,
    Answer: Future<Output = Found> + Send,
{
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(async move {
            let found = self.0.read(read.clone()).await?;
            Ok(self.1(read, found).await)
        })
    }
}

impl<F> Store for Tampered<F>
where
    Self: Reader,
{
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        self.0.acquire()
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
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
}
