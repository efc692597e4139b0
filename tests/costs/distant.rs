//! A store that is a round trip away, behind a wrapper with only the methods that it must have.

use std::sync::Arc;
use std::time::Duration;

use redrive::store::{Epoch, Found, Item, Read, Reader, Store, StoreFuture, Verdicts, Write};
use redrive::{Builder, Engine, MemoryStore};
use redrive_testkit::{FaultyStore, VirtualClock};
use tokio::time::{Instant, sleep};

const ROUND_TRIP: Duration = Duration::from_millis(1);

/// With how long a read takes.
struct Distant(MemoryStore, Duration);

pub async fn open(builder: Builder, memory: &MemoryStore) -> (Engine, FaultyStore) {
    open_on(builder, Distant(memory.clone(), ROUND_TRIP)).await
}

/// Like [`open`], where only commits wait, as on a file.
pub async fn open_with_cache(builder: Builder, memory: &MemoryStore) -> (Engine, FaultyStore) {
    open_on(builder, Distant(memory.clone(), Duration::ZERO)).await
}

async fn open_on(builder: Builder, store: Distant) -> (Engine, FaultyStore) {
    let store = FaultyStore::new(store);
    (builder.clock(VirtualClock::default()).open_store(store.clone()).await.unwrap(), store)
}

/// How many round trips, one after another, `work` waits for.
pub async fn round_trips(work: impl Future) -> usize {
    let began = Instant::now();
    work.await;
    began.elapsed().div_duration_f64(ROUND_TRIP) as usize
}

impl Reader for Distant {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(async {
            if !self.1.is_zero() {
                sleep(self.1).await;
            }
            self.0.read(read).await
        })
    }
}

impl Store for Distant {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        self.0.acquire()
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        Box::pin(async move {
            sleep(ROUND_TRIP).await;
            self.0.commit(epoch, writes).await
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
