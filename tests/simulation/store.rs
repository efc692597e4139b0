//! The file store behind delays and lies, so that commits and reads interleave as on real threads.

use std::sync::Arc;

use redrive::store::{
    Epoch, FileStore, Found, Item, Read, Reader, Store, StoreError, StoreFuture, Verdicts, Write,
};

use super::world::World;

pub struct Unreliable(pub FileStore, pub World);

impl Unreliable {
    async fn delay(&self, percent: u64) {
        if self.1.chance(percent) {
            self.1.pause(4).await;
        }
    }

    fn maybe_fail(&self, what: &'static str, percent: u64) -> Result<(), StoreError> {
        let failure =
            || StoreError::Unavailable { place: "the simulation".to_owned(), detail: what.to_owned() };
        if self.1.fault(what, percent) { Err(failure()) } else { Ok(()) }
    }
}

impl Reader for Unreliable {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(async {
            self.delay(10).await;
            self.maybe_fail("failed reads", 1)?;
            let found = self.0.read(read).await;
            self.delay(10).await;
            found
        })
    }
}

impl Store for Unreliable {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        self.0.acquire()
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        Box::pin(async move {
            self.delay(70).await;
            self.maybe_fail("commits that failed", 1)?;
            let verdicts = self.0.commit(epoch, writes).await?;
            self.1.count("commits");
            let rejection = verdicts.iter().find_map(|verdict| verdict.as_ref().err());
            self.1.require(rejection.is_none(), || format!("memory and the store disagreed: {rejection:?}"));
            self.delay(30).await;
            self.maybe_fail("commits that failed but landed", 2).map(|()| verdicts)
        })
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
