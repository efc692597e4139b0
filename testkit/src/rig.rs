//! One store and one clock, on which a test opens, kills and reopens engines.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redrive::store::{FileStore, Store};
use redrive::{Builder, Engine, Error, FileOptions, MemoryStore, Role};

use crate::{FaultyStore, SeededEntropy, VirtualClock};

/// A store that can be made to fail, a virtual clock and seeded randomness, which outlive the
/// engines that are opened on them.
#[derive(Debug)]
pub struct Rig {
    clock: VirtualClock,
    entropy: SeededEntropy,
    memory: MemoryStore,
    file: Option<PathBuf>,
    store: Mutex<FaultyStore>,
}

impl Default for Rig {
    /// A rig on an empty store in memory.
    fn default() -> Self {
        Self::on(MemoryStore::new())
    }
}

impl Rig {
    /// A rig on a store in memory that the test has filled, or wants to look into.
    pub fn on(memory: MemoryStore) -> Self {
        let store = Mutex::new(FaultyStore::new(memory.clone()));
        Self { clock: VirtualClock::default(), entropy: SeededEntropy::new(1), memory, file: None, store }
    }

    /// A rig on the real file store.
    pub fn on_file(path: impl Into<PathBuf>) -> Self {
        Self { file: Some(path.into()), ..Self::default() }
    }

    /// The clock that its engines use.
    pub fn clock(&self) -> &VirtualClock {
        &self.clock
    }

    /// The store of the engine that was opened last. Faults and counts carry over to the next.
    pub fn store(&self) -> FaultyStore {
        self.store.lock().clone()
    }

    /// Opens an engine, and lets it recover whatever it finds. The one before must have been shut
    /// down or [killed](Self::kill).
    pub async fn open(&self, builder: Builder) -> Result<Engine, Error> {
        let engine = self.open_unsettled(builder).await?;
        self.clock.settle().await;
        Ok(engine)
    }

    /// Like [`open`](Self::open), but returns before the engine's background work has begun.
    pub async fn open_unsettled(&self, builder: Builder) -> Result<Engine, Error> {
        let store = self.prepare().await?;
        let engine =
            builder.clock(self.clock.clone()).entropy(self.entropy.clone()).open_store(store).await?;
        assert_eq!(
            engine.health().role,
            Role::Active,
            "the rig's last engine is still running; shut it down or kill it first"
        );
        Ok(engine)
    }

    async fn prepare(&self) -> Result<FaultyStore, Error> {
        let inner: Arc<dyn Store> = match &self.file {
            Some(path) => Arc::new(FileStore::open(path, FileOptions::default().inline(true)).await?),
            None => Arc::new(self.memory.clone()),
        };
        let mut store = self.store.lock();
        *store = store.around(inner);
        Ok(store.clone())
    }

    /// Ends `engine` as a crash would: its steps are cut off, and it stores nothing more.
    pub async fn kill(&self, engine: &Engine) {
        self.store().kill();
        let _ = engine.wait_for_role(Role::Standby).await;
        let _ = engine.shutdown(Duration::ZERO).await;
    }
}
