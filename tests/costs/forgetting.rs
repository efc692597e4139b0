//! Forgetting reaches the runs that finished before a deploy, and keeps up with callers.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use redrive::admin::Filter;
use redrive::store::{Epoch, Found, Item, Read, Reader, Store, StoreFuture, Verdicts, Write};
use redrive::{Builder, Engine, MemoryStore, Plan, Saga, SagaOptions, Signal};
use redrive_testkit::{Fault, Rig, VirtualClock};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::common::{DAY, HOUR, MINUTE, SECOND};

const GO: Signal<()> = Signal::new("go");
const NEVER: u64 = u64::MAX;
const AN_HOUR: u64 = 3_600_000;
const A_DAY: u64 = 24 * AN_HOUR;

/// Is forgotten `MILLISECONDS` after it finishes. It waits for a signal if its input says so.
struct Errand<const MILLISECONDS: u64>;

impl<const MILLISECONDS: u64> Saga for Errand<MILLISECONDS> {
    const NAME: &str = "errand";
    type Input = bool;
    type Data = bool;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.when("waits", |waits| *waits, |plan| _ = plan.wait("go", GO));
    }

    fn options() -> SagaOptions<Self> {
        match MILLISECONDS {
            NEVER => SagaOptions::default(),
            _ => SagaOptions::default().forget_after(Duration::from_millis(MILLISECONDS)),
        }
    }
}

fn build<const MILLISECONDS: u64>() -> Builder {
    Engine::builder().saga(Errand::<MILLISECONDS>)
}

/// A store with `count` finished runs and one that waits, on which no engine runs.
async fn filled<const MILLISECONDS: u64>(count: u64) -> Rig {
    let rig = Rig::default();
    let engine = rig.open(build::<MILLISECONDS>()).await.unwrap();
    for number in 0..=count {
        engine.saga::<Errand<MILLISECONDS>>(number.to_string()).start(number == 0).await.unwrap();
    }
    engine.shutdown(SECOND).await.unwrap();
    rig
}

/// It reads only heads, so it wakes no run.
async fn runs(engine: &Engine) -> u64 {
    engine.admin().count_runs(&Filter::default()).await.unwrap().values().sum()
}

async fn timers(engine: &Engine) -> u64 {
    engine.admin().count_timers(&Filter::default()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_forget_after_that_is_added_or_shortened_reaches_finished_runs() {
    for had_one in [false, true] {
        let rig = if had_one { filled::<A_DAY>(300).await } else { filled::<NEVER>(300).await };
        rig.clock().advance(30 * MINUTE).await;
        let engine = rig.open(build::<AN_HOUR>()).await.unwrap();
        rig.clock().advance(29 * MINUTE).await;
        assert_eq!(runs(&engine).await, 301);
        rig.clock().advance(2 * MINUTE).await;
        assert_eq!(runs(&engine).await, 1, "the hour counts from each run's end");
    }
}

#[tokio::test(start_paused = true)]
async fn a_forget_after_that_is_dropped_or_lengthened_reaches_finished_runs() {
    let rig = filled::<AN_HOUR>(300).await;
    let engine = rig.open(build::<A_DAY>()).await.unwrap();
    let first = engine.admin().timers(&Filter::default(), None, 1).await.unwrap();
    assert!(first[0].due > rig.clock().now() + 23 * HOUR);
    engine.shutdown(SECOND).await.unwrap();

    let engine = rig.open(build::<NEVER>()).await.unwrap();
    assert_eq!(timers(&engine).await, 0);
    rig.clock().advance(2 * DAY).await;
    assert_eq!(runs(&engine).await, 301);
}

#[tokio::test(start_paused = true)]
async fn it_reaches_them_through_a_crash_at_a_cost_in_proportion_and_only_once() {
    let mut reads_each = Vec::new();
    for count in [200, 2000] {
        let rig = filled::<NEVER>(count).await;
        let before = rig.store().traffic().reads;
        let engine = rig.open_unsettled(build::<AN_HOUR>()).await.unwrap();
        rig.store().next_commits(1, Fault::io_after_landing());
        rig.store().next_commits(usize::MAX, Fault::io());
        rig.clock().settle().await;
        rig.kill(&engine).await;
        rig.store().heal();
        let engine = rig.open(build::<AN_HOUR>()).await.unwrap();
        assert_eq!(timers(&engine).await, count);
        reads_each.push((rig.store().traffic().reads - before) as u64 / count);

        engine.shutdown(SECOND).await.unwrap();
        let before = rig.store().traffic().reads;
        rig.open(build::<AN_HOUR>()).await.unwrap();
        assert!(rig.store().traffic().reads - before < 30, "the next open goes through no runs");
    }
    assert!(reads_each[1] <= reads_each[0], "{reads_each:?}");
}

/// A database with few connections. It reads heads in batches, so a start needs none of them, while
/// each run that is to be forgotten has to be recovered through them.
struct Narrow {
    memory: MemoryStore,
    connections: Semaphore,
}

const ROUND_TRIP: Duration = Duration::from_millis(10);

impl Reader for Narrow {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(async move {
            let needs_connection = !matches!(read, Read::Head(_) | Read::Heads { .. });
            let _connection = if needs_connection { self.connections.acquire().await.ok() } else { None };
            sleep(ROUND_TRIP).await;
            self.memory.read(read).await
        })
    }
}

impl Store for Narrow {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        self.memory.acquire()
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        Box::pin(async move {
            sleep(2 * ROUND_TRIP).await;
            self.memory.commit(epoch, writes).await
        })
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        self.memory.freeze()
    }

    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        self.memory.restore(items)
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        self.memory.close()
    }
}

async fn open_narrow(builder: Builder) -> Engine {
    let store = Narrow { memory: MemoryStore::new(), connections: Semaphore::new(8) };
    builder.clock(VirtualClock::default()).open_store(store).await.unwrap()
}

/// Each of `callers` starts `each` runs, one after another.
async fn load<S: Saga<Input = bool>>(engine: &Engine, callers: u64, each: u64) {
    let call = async |caller| {
        for number in 0..each {
            engine.saga::<S>(format!("{caller}-{number}")).start(false).await.unwrap();
        }
    };
    join_all((0..callers).map(call)).await;
}

#[tokio::test(start_paused = true)]
async fn forgetting_keeps_up_with_callers_who_never_rest() {
    let mut left = Vec::new();
    for each in [10, 100] {
        let engine = open_narrow(build::<50>()).await;
        load::<Errand<50>>(&engine, 64, each).await;
        left.push(runs(&engine).await);
    }
    println!("left of 640 and 6,400: {left:?}");
    assert!(left[1] < 640 && left[1] <= 2 * left[0], "{left:?}");
}

#[tokio::test(start_paused = true)]
async fn a_backlog_of_forgetting_does_not_hold_up_a_lone_caller() {
    let engine = open_narrow(build::<AN_HOUR>()).await;
    load::<Errand<AN_HOUR>>(&engine, 2000, 1).await;
    sleep(HOUR + SECOND).await;
    let began = Instant::now();
    engine.saga::<Errand<AN_HOUR>>("new").start(false).await.unwrap();
    assert!(began.elapsed() <= 6 * ROUND_TRIP, "{:?}", began.elapsed());
    assert!(runs(&engine).await > 1000);
}
