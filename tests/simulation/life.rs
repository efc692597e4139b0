//! One seed: a few lives of the engine that end badly, and a last one that must put all in order.

use std::cell::Cell;
use std::sync::Once;
use std::time::Duration;

use redrive::admin::Admin;
use redrive::store::{Disk, FileStore};
use redrive::{Error, FileOptions, Schedule, Timestamp, to};
use redrive_testkit::{FakeDisk, SeededEntropy, VirtualClock};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::cipher::Scramble;
use super::engines::Engines;
use super::ledger::Tick;
use super::process::Process;
use super::shop::Build;
use super::world::{Facts, Focus, World};
use super::{auctions, backups, clients, ending, meters, operator, promises, renders, repairs, transfers};

/// Nothing that is going to happen takes this long.
pub const PATIENCE: Duration = Duration::from_hours(12);

struct Machine {
    world: World,
    disk: FakeDisk,
    process: Process,
    entropy: SeededEntropy,
    /// When the last life ended.
    time: Timestamp,
}

/// Panics if a promise is broken.
pub fn simulate(seed: u64) -> Facts {
    judge(seed, |world, time| {
        let disk = FakeDisk::new(seed);
        let mut machine = Machine {
            world: world.clone(),
            process: Process::on(&disk),
            disk,
            entropy: SeededEntropy::new(seed),
            time,
        };
        for number in 0..2 + world.below(5) {
            machine.boot(async |machine| machine.live_and_die(number == 0).await);
        }
        machine.boot(async |machine| machine.live_to_the_end().await)
    })
}

/// Holds to the promises what `live` leaves, which begins at the given time. It returns that as it was read before and
/// after a reopening.
pub fn judge(
    seed: u64,
    live: impl FnOnce(&World, Timestamp) -> (ending::Holdings, ending::Holdings),
) -> Facts {
    let (panics_before, world) = (panics_on_this_thread(), World::new(seed));
    let (before, after) = live(&world, Timestamp::from_unix_micros(1_800_000_000_000_000));
    transfers::assert_imports_kept_their_limits(&world);
    let facts = std::mem::take(&mut *world.facts());
    promises::check(&facts, &before);
    assert_eq!(before, after, "a reopening changed what the engine holds");
    for backup in &facts.backups {
        paused_runtime().block_on(backups::check(backup, &facts));
    }
    assert_eq!(panics_on_this_thread(), panics_before, "the engine caught a panic of its own");
    facts
}

/// The engine catches panics, its own assertions among them, so only the hook sees those. Injected ones pass it by.
fn panics_on_this_thread() -> u64 {
    thread_local!(static PANICS: Cell<u64> = const { Cell::new(0) });
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            PANICS.set(PANICS.get() + 1);
            print(info);
        }));
    });
    PANICS.get()
}

pub fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

impl Machine {
    /// Runs `life` on a runtime of its own, whose tasks all die with the process.
    fn boot<T>(&mut self, life: impl AsyncFnOnce(&Self) -> T) -> T {
        let runtime = paused_runtime();
        self.process = Process::on(&self.disk);
        self.world.facts().life += 1;
        let result = runtime.block_on(async {
            let clock = VirtualClock::at(self.time + self.world.millis(300));
            self.world.facts().clock = Some(clock.clone());
            let result = timeout(PATIENCE, life(self)).await.expect("the engine hung");
            self.world.latest();
            self.time = clock.now();
            result
        });
        let keeps_cache = self.process.was_killed() && self.disk.has_power();
        if !keeps_cache {
            self.disk.cut_power();
        }
        drop(runtime);
        self.calm();
        if !keeps_cache {
            self.disk.restore_power();
        } else if self.world.chance(70) {
            // The system fails to write what the dead process left, and tells nobody.
            self.disk.fail_syncs(0..1);
            self.disk.sync().unwrap_err();
        }
        result
    }

    /// Opens an engine, and half the time a standby, each of a build that `build` chooses.
    async fn open(&self, build: impl Fn() -> Build) -> Result<Engines, Error> {
        // With a small cache, most commits flush a slice of the index.
        let options = FileOptions::default().inline(true).cache_bytes(2048 << self.world.below(9));
        let file = FileStore::open_on(self.process.clone(), options).await?;
        let builds = Vec::from_iter((0..=self.world.below(2)).map(|_| build()));
        Engines::open(file, &builds, &self.world, &self.entropy).await
    }

    /// Sometimes opens the file as the command does while no engine runs, and leaves repairs in it.
    async fn visit(&self) {
        if self.world.covers(Focus::Repairs) && self.world.chance(40) {
            let options = FileOptions::default().inline(true);
            let file = FileStore::open_on(self.process.clone(), options).await.unwrap();
            let admin = Admin::of_store(file);
            let admin = if self.world.facts().is_sealed { admin.sealer(Scramble) } else { admin };
            repairs::leave_some(&admin, &self.world).await;
        }
    }

    fn calm(&self) {
        self.world.facts().stormy = false;
        self.disk.set_full(false);
        self.disk.clear_planned_fault();
    }

    /// Injects the faults of the disk, the lease and the clock for a while, or until the process is dead.
    async fn weather(&self, engines: &Engines, disk_may_fail: bool) {
        let Self { world, disk, .. } = self;
        let end = Instant::now() + world.millis(900);
        while Instant::now() < end && self.process.is_running() {
            sleep(Duration::from_millis(20)).await;
            if disk_may_fail && world.fault("I/O errors", 3) {
                disk.fail_after(world.below(20) as usize);
            }
            if world.fault("failed syncs", 3) {
                let first = world.below(4) as usize;
                disk.fail_syncs(first..first + 1 + world.below(3) as usize);
            }
            engines.maybe_fail_over();
            if world.fault("full disks", 2) {
                disk.set_full(true);
            } else if world.chance(25) {
                disk.set_full(false);
            }
            if world.fault("clock jumps", 2) {
                world.jump_clock();
            }
        }
    }

    async fn live_and_die(&self, first: bool) {
        let Self { world, disk, process, .. } = self;
        self.visit().await;
        // Only a real file is made crash-safely, by renaming it.
        let dies_early = !first && world.chance(25);
        if dies_early && world.chance(70) {
            disk.cut_power_after(world.below(12) as usize);
        } else if dies_early {
            process.kill_after(world.below(6));
        }
        let builds = [Build::Old, Build::Old, Build::New, Build::New, Build::New, Build::Absent];
        let engines = match self.open(|| builds[world.below(6) as usize]).await {
            Err(_) if !process.is_running() => return world.count("power cuts and kills during recovery"),
            opened => opened.unwrap(),
        };
        let doomed = dies_early || world.chance(65);
        if doomed && !dies_early && world.chance(65) {
            disk.cut_power_after(world.below(900) as usize);
        } else if doomed && !dies_early {
            process.kill_after(world.below(100));
        }
        let clients = start_clients(&engines, &self.world);
        self.weather(&engines, !doomed).await;
        if process.was_killed() {
            world.count("kills before a sync");
        } else if !disk.has_power() {
            world.count("power cuts during a commit");
        } else if world.chance(50) {
            engines.shut_down(world.millis(30)).await;
            clients.join_all().await;
            world.count("shutdowns");
        } else {
            world.count("power cuts between commits");
        }
    }

    /// Returns what the engine holds in the end, and again after a power cut. The faults end while
    /// it runs, so it has to get over them by itself.
    async fn live_to_the_end(&self) -> (ending::Holdings, ending::Holdings) {
        self.visit().await;
        let engines = self.open(|| Build::New).await.unwrap();
        let clients = start_clients(&engines, &self.world);
        self.weather(&engines, true).await;
        self.calm();
        clients.join_all().await;
        let engine = engines.active().await;
        ending::finish_everything(&engine, &self.world).await;
        let before = ending::Holdings::of(&engine, &self.world).await;
        engines.shut_down(Duration::ZERO).await;
        self.disk.restore_power();

        let engine = self.open(|| Build::New).await.unwrap().active().await;
        assert_eq!(engine.admin().verify(|_| {}).await.unwrap().damage, [""; 0]);
        meters::assert_idle(&engine).await;
        (before, ending::Holdings::of(&engine, &self.world).await)
    }
}

/// Starts the clients and the faults, and returns the clients.
pub fn start_clients(engines: &Engines, world: &World) -> JoinSet<()> {
    let world = || world.clone();
    world().facts().stormy = true;
    let mut clients: JoinSet<()> = (0..6).map(|_| clients::work(engines.clone(), world())).collect();
    clients.spawn(operator::work(engines.clone(), world()));
    if world().covers(Focus::Throttles) {
        clients.spawn(transfers::work(engines.clone(), world()));
        clients.spawn(operator::tend_queues(engines.clone(), world()));
    }
    if world().covers(Focus::Signals) {
        clients.spawn(auctions::work(engines.clone(), world()));
        clients.spawn(auctions::work(engines.clone(), world()));
        clients.spawn(renders::work(engines.clone(), world()));
    }
    if world().covers(Focus::Repairs) {
        clients.spawn(repairs::work(engines.clone(), world()));
        clients.spawn(repairs::work(engines.clone(), world()));
        clients.spawn(repairs::watch(engines.clone(), world()));
    }
    if world().chance(30) {
        let backup = backups::take(engines.clone(), world());
        clients.spawn(async { drop(backup.await) });
    }
    let timers = engines.any().timers();
    clients.spawn(async move {
        let often = Schedule::every(Duration::from_millis(250)).unwrap();
        let _ = timers.set(ending::TICKER, often, to::job::<Tick>(())).await;
    });
    clients
}
