//! A disk that fills up, and is then given space.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redrive::store::{Disk, FileStore};
use redrive::{Engine, Error, FileOptions, Outcome, StoreError};
use redrive_testkit::{FakeDisk, Hold, VirtualClock};

use crate::till::{self, Deed, Sale, Till};

/// The hardest case: once it is full, not even a page that exists can be written again.
#[derive(Clone, Debug)]
struct CopyOnWrite(FakeDisk, Arc<AtomicBool>);

impl CopyOnWrite {
    fn new() -> Self {
        Self(FakeDisk::new(0), Arc::default())
    }

    fn set_full(&self, full: bool) {
        self.1.store(full, Ordering::Relaxed);
    }
}

impl Disk for CopyOnWrite {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.0.resize(size)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read(offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.1.load(Ordering::Relaxed) {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            self.0.write(offset, bytes)
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

async fn open(disk: &CopyOnWrite, clock: &VirtualClock, sale: Sale) -> Engine {
    let store = FileStore::open_on(disk.clone(), FileOptions::default().inline(true)).await.unwrap();
    till::builder(sale).clock(clock.clone()).open_store(store).await.unwrap()
}

async fn deposit(engine: &Engine, number: u64) -> Result<(), Error> {
    engine.entity::<Till>("savings").ask((number, Deed::Deposit)).await.map(drop)
}

async fn balance(engine: &Engine) -> u64 {
    engine.entity::<Till>("savings").inspect(|count, _| *count).await.unwrap()
}

/// Makes 100 deposits, fills the disk as a step ends, and tries ten more.
async fn fill_up(disk: &CopyOnWrite, clock: &VirtualClock) -> Engine {
    let hold = Hold::default();
    let engine = open(disk, clock, Sale(Some(hold.clone()))).await;
    for number in 0..100 {
        deposit(&engine, number).await.unwrap();
    }
    engine.saga::<Sale>("sale").start(1).await.unwrap();
    hold.reached(1).await;

    disk.set_full(true);
    hold.release();
    for number in 100..110 {
        let error = deposit(&engine, number).await.unwrap_err();
        let full = matches!(
            error,
            Error::OutcomeUnknown(StoreError::Full { .. }) | Error::Store(StoreError::Full { .. })
        );
        assert!(full && error.to_string().contains("free some space"), "{error}");
    }
    let health = engine.health();
    assert!(!health.is_healthy() && matches!(health.problem, Some(StoreError::Full { .. })), "{health:?}");
    if let Ok(seen) = engine.entity::<Till>("savings").inspect(|count, _| *count).await {
        assert_eq!(seen, 100);
    }
    engine
}

async fn check_all_is_well(engine: &Engine) {
    assert_eq!(engine.saga::<Sale>("sale").outcome().await.unwrap(), Outcome::Completed(1));
    assert!(engine.health().is_healthy());
    assert_eq!(balance(engine).await, 100);
    deposit(engine, 0).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_engine_goes_on_by_itself_once_there_is_space() {
    let (disk, clock) = (CopyOnWrite::new(), VirtualClock::default());
    let engine = fill_up(&disk, &clock).await;
    clock.advance(Duration::from_mins(1)).await;
    assert!(!engine.health().is_healthy());

    disk.set_full(false);
    clock.advance(Duration::from_secs(10)).await;
    assert!(engine.health().is_healthy(), "it needed a call to get well");
    check_all_is_well(&engine).await;
}

#[tokio::test(start_paused = true)]
async fn an_engine_shuts_down_on_a_full_disk_and_the_next_resumes() {
    let (disk, clock) = (CopyOnWrite::new(), VirtualClock::default());
    let engine = fill_up(&disk, &clock).await;
    engine.shutdown(Duration::from_secs(1)).await.unwrap();

    disk.set_full(false);
    check_all_is_well(&open(&disk, &clock, Sale::default()).await).await;
}
