//! The file store behind delays and lies, so that commits and reads interleave as on real threads.

use std::sync::{Arc, Mutex};

use redrive::store::{
    Epoch, FileStore, Found, Item, Read, Reader, Store, StoreError, StoreFuture, Verdicts, Write,
};

use super::lease::Lease;
use super::world::World;

/// One engine's way to a file that it may share with a standby.
pub struct Unreliable {
    file: Arc<FileStore>,
    lease: Arc<Lease>,
    world: World,
    /// The last epoch that this engine was given.
    epoch: Mutex<Option<Epoch>>,
}

impl Unreliable {
    pub fn new(file: Arc<FileStore>, lease: Arc<Lease>, world: World) -> Self {
        Self { file, lease, world, epoch: Mutex::default() }
    }

    async fn delay(&self, percent: u64) {
        if self.world.chance(percent) {
            self.world.pause(4).await;
        }
    }

    fn maybe_fail(&self, what: &'static str, percent: u64) -> Result<(), StoreError> {
        let failure =
            || StoreError::Unavailable { place: "the simulation".to_owned(), detail: what.to_owned() };
        if self.world.fault(what, percent) { Err(failure()) } else { Ok(()) }
    }
}

impl Reader for Unreliable {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(async {
            self.delay(10).await;
            self.maybe_fail("failed reads", 1)?;
            let found = self.file.read(read).await;
            self.delay(10).await;
            found
        })
    }
}

impl Store for Unreliable {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        Box::pin(async {
            if !self.lease.is_free() {
                return Ok(None);
            }
            let epoch = self.file.acquire().await?;
            if let Some(epoch) = epoch {
                self.lease.grant(epoch);
                *self.epoch.lock().unwrap() = Some(epoch);
                let stormy = self.world.facts().stormy;
                self.world.count(if stormy { "take-overs among faults" } else { "other tenures" });
            }
            Ok(epoch)
        })
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        Box::pin(async move {
            self.delay(70).await;
            self.maybe_fail("commits that failed", 1)?;
            let verdicts = self.file.commit(epoch, writes).await?;
            self.world.count("commits");
            let rejection = verdicts.iter().find_map(|verdict| verdict.as_ref().err());
            self.world
                .require(rejection.is_none(), || format!("memory and the store disagreed: {rejection:?}"));
            self.delay(30).await;
            self.maybe_fail("commits that failed but landed", 2).map(|()| verdicts)
        })
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        self.file.freeze()
    }

    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        self.file.restore(items)
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        if let Some(epoch) = *self.epoch.lock().unwrap() {
            self.lease.release(epoch);
        }
        Box::pin(async { Ok(()) })
    }

    fn attend(&self, epoch: Epoch) -> StoreFuture<'_, ()> {
        Box::pin(self.lease.attend(epoch))
    }
}
