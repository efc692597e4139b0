//! One seed: a few lives of the engine that end badly, and a last one that must put all in order.

use std::time::Duration;

use redrive::store::FileStore;
use redrive::{Engine, Error, FileOptions, Limit, Schedule, Timestamp, to};
use redrive_testkit::{FakeDisk, SeededEntropy, VirtualClock};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::clients::Client;
use super::ledger::{Account, Feed, Nonces, Tally, Tick};
use super::shop::{Build, Checkout, Packing, STEPS_AT_ONCE};
use super::store::Unreliable;
use super::world::{Facts, World};
use super::{ending, promises};

/// Nothing that is going to happen takes this long.
const PATIENCE: Duration = Duration::from_hours(12);

struct Machine {
    world: World,
    disk: FakeDisk,
    entropy: SeededEntropy,
    /// When the last life ended.
    time: Timestamp,
}

/// Panics if a promise is broken.
pub fn simulate(seed: u64) -> Facts {
    let (world, time) = (World::new(seed), Timestamp::from_unix_micros(1_800_000_000_000_000));
    let mut machine =
        Machine { world: world.clone(), disk: FakeDisk::new(seed), entropy: SeededEntropy::new(seed), time };
    for number in 0..2 + world.below(5) {
        machine.boot(async |machine| machine.live_and_die(number == 0).await);
    }
    let (before, after) = machine.boot(async |machine| machine.live_to_the_end().await);
    let facts = std::mem::take(&mut *world.facts());
    promises::check(&facts, &before);
    assert_eq!(before, after, "a reopening changed what the engine holds");
    facts
}

impl Machine {
    /// Runs `life` on a runtime of its own, whose tasks all die with the power.
    fn boot<T>(&mut self, life: impl AsyncFnOnce(&Self) -> T) -> T {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let result = runtime.block_on(async {
            let clock = VirtualClock::at(self.time + self.world.millis(300));
            self.world.facts().clock = Some(clock.clone());
            let result = timeout(PATIENCE, life(self)).await.expect("the engine hung");
            self.world.latest();
            self.time = clock.now();
            result
        });
        self.disk.cut_power();
        drop(runtime);
        self.calm();
        self.disk.restore_power();
        result
    }

    async fn open(&self, build: Build) -> Result<Engine, Error> {
        let world = || self.world.clone();
        // With a small cache, most commits flush a slice of the index.
        let options = FileOptions::default().inline(true).cache_bytes(2048 << self.world.below(9));
        let store = FileStore::open_on(self.disk.clone(), options).await?;
        let builder = Engine::builder()
            .saga(Packing(world()))
            .entity(Account(world()))
            .state(Tally)
            .job(Tick(world()))
            .view(Nonces(world()))
            .projection(Feed(world()))
            .limit(Limit::Steps, STEPS_AT_ONCE)
            .limit(Limit::Mailbox, 2)
            .limit(Limit::Recoveries, 2)
            .clock(self.world.clock())
            .entropy(self.entropy.clone());
        let builder = if build == Build::Absent { builder } else { builder.saga(Checkout(world(), build)) };
        builder.open_store(Unreliable(store, world())).await
    }

    fn calm(&self) {
        self.world.facts().stormy = false;
        self.disk.set_full(false);
    }

    /// Starts the clients and the faults, and returns the clients.
    fn storm(&self, engine: &Engine) -> JoinSet<()> {
        self.world.facts().stormy = true;
        let mut clients: JoinSet<()> =
            (0..6).map(|_| Client(engine.clone(), self.world.clone()).work()).collect();
        let timers = engine.timers();
        clients.spawn(async move {
            let often = Schedule::every(Duration::from_millis(250)).unwrap();
            let _ = timers.set(ending::TICKER, often, to::job::<Tick>(())).await;
        });
        clients
    }

    /// Injects the disk's and the clock's faults for a while, or until the power is off.
    async fn weather(&self, disk_may_fail: bool) {
        let Self { world, disk, .. } = self;
        let end = Instant::now() + world.millis(900);
        while Instant::now() < end && disk.has_power() {
            sleep(Duration::from_millis(20)).await;
            if disk_may_fail && world.fault("I/O errors", 3) {
                disk.fail_after(world.below(20) as usize);
            }
            if world.fault("full disks", 2) {
                disk.set_full(true);
            } else if world.chance(25) {
                disk.set_full(false);
            }
            if world.fault("clock jumps", 2) {
                let (clock, leap) = (world.clock(), world.millis([300, 60_000][world.below(2) as usize]));
                world.latest();
                clock.jump_to(if world.chance(60) { clock.now() + leap } else { clock.now() - leap });
            }
        }
    }

    async fn live_and_die(&self, first: bool) {
        let Self { world, disk, .. } = self;
        // Only a real file is made crash-safely, by renaming it.
        let cut_early = !first && world.chance(20);
        if cut_early {
            disk.cut_power_after(world.below(12) as usize);
        }
        let build = [Build::Old, Build::Old, Build::New, Build::New, Build::New, Build::Absent]
            [world.below(6) as usize];
        let engine = match self.open(build).await {
            Err(_) if !disk.has_power() => return world.count("power cuts during recovery"),
            opened => opened.unwrap(),
        };
        let cut = cut_early || world.chance(60);
        if cut && !cut_early {
            disk.cut_power_after(world.below(900) as usize);
        }
        let clients = self.storm(&engine);
        self.weather(!cut).await;
        if !disk.has_power() {
            world.count("power cuts during a commit");
        } else if world.chance(50) {
            engine.shutdown(world.millis(30)).await.unwrap();
            clients.join_all().await;
            world.count("shutdowns");
        } else {
            world.count("power cuts between commits");
        }
    }

    /// Returns what the engine holds in the end, and again after a reopening. The faults end while
    /// it runs, so it has to get over them by itself.
    async fn live_to_the_end(&self) -> (ending::Holdings, ending::Holdings) {
        let engine = self.open(Build::New).await.unwrap();
        let clients = self.storm(&engine);
        self.weather(true).await;
        self.calm();
        self.disk.clear_planned_fault();
        clients.join_all().await;
        ending::finish_everything(&engine, &self.world).await;
        let before = ending::Holdings::of(&engine, &self.world).await;
        engine.shutdown(Duration::ZERO).await.unwrap();

        let engine = self.open(Build::New).await.unwrap();
        assert_eq!(engine.admin().verify(|_| {}).await.unwrap().damage, [""; 0]);
        (before, ending::Holdings::of(&engine, &self.world).await)
    }
}
