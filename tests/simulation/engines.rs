//! The engines that callers reach: one that is active and perhaps a standby, or the nodes of a cluster.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redrive::store::{FileStore, Store};
use redrive::{Engine, Error, Role};
use redrive_testkit::SeededEntropy;
use tokio::time::sleep;

use super::application;
use super::lease::Lease;
use super::shop::Build;
use super::store::Unreliable;
use super::world::World;

#[derive(Clone)]
pub struct Engines {
    all: Arc<Mutex<Vec<Engine>>>,
    /// Absent for a cluster.
    file: Option<Arc<FileStore>>,
    lease: Arc<Lease>,
    world: World,
}

impl Engines {
    /// Opens an engine of each of `builds`. The first becomes active.
    pub async fn open(
        file: FileStore,
        builds: &[Build],
        world: &World,
        entropy: &SeededEntropy,
    ) -> Result<Self, Error> {
        let (file, lease, mut all) = (Arc::new(file), Arc::<Lease>::default(), Vec::new());
        for build in builds {
            let store = Unreliable::new(file.clone(), lease.clone(), world.clone());
            all.push(application::builder(world, *build).entropy(entropy.clone()).open_store(store).await?);
        }
        Ok(Self { all: Arc::new(Mutex::new(all)), file: Some(file), lease, world: world.clone() })
    }

    pub fn of_cluster(world: &World) -> Self {
        Self { all: Arc::default(), file: None, lease: Arc::default(), world: world.clone() }
    }

    pub fn set(&self, all: Vec<Engine>) {
        *self.all.lock().unwrap() = all;
    }

    fn all(&self) -> Vec<Engine> {
        self.all.lock().unwrap().clone()
    }

    fn find_active(&self) -> Option<Engine> {
        self.all().into_iter().find(|engine| engine.health().role == Role::Active)
    }

    /// The engine that a caller reaches, which is not always the active one.
    pub fn any(&self) -> Engine {
        let all = self.all();
        let by_chance = all[self.world.below(all.len() as u64) as usize].clone();
        self.find_active().filter(|_| self.file.is_some() && self.world.chance(95)).unwrap_or(by_chance)
    }

    /// Waits until one is active.
    pub async fn active(&self) -> Engine {
        loop {
            // First, so that an engine whose lease has just lapsed hears of it.
            sleep(Duration::from_millis(50)).await;
            if let Some(engine) = self.find_active() {
                return engine;
            }
        }
    }

    /// Sometimes takes the store from the active engine, and lets any have it next.
    pub fn maybe_fail_over(&self) {
        if self.find_active().is_some() && self.world.fault("leases that lapsed", 2) {
            self.lease.lapse();
        }
    }

    /// Shuts down the active engine first, as a rolling deploy does, and gives a standby time to take over.
    pub async fn shut_down(&self, grace: Duration) {
        let mut in_turn = self.all();
        in_turn.sort_by_key(|engine| engine.health().role != Role::Active);
        for engine in in_turn {
            let stopped = engine.shutdown(grace).await;
            let stormy = self.world.facts().stormy;
            assert!(stopped.is_ok() || stormy, "{stopped:?}");
            if stormy {
                self.world.pause(400).await;
            }
        }
        if let Some(file) = &self.file {
            file.close().await.unwrap();
        }
    }
}
