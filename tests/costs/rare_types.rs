//! Following a rare type through a log that is full of another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use redrive::store::{Read, Reader};
use redrive::{Builder, Engine};
use redrive_testkit::{Fault, Hold, Operation, Rig};

use crate::common::{HOUR, SECOND, paused_runtime};
use crate::tally::{Common, Counts, Rare};

const SIZES: [u64; 2] = [5000, 50_000];

fn builder() -> Builder {
    Engine::builder().entity(Common {}).entity(Rare {})
}

async fn fill(engine: &Engine, events: u64) {
    for id in 0..events / 500 {
        Common::add(engine, id, 500).await;
    }
}

/// How far back from the end of the log `work` reads it.
async fn reach(rig: &Rig, work: impl Future) -> u64 {
    let earliest = Arc::new(AtomicU64::new(u64::MAX));
    let noted = earliest.clone();
    rig.store().set_policy(move |operation| {
        if let Operation::Read(Read::Log { after, .. }) = operation {
            noted.fetch_min((*after).into(), Ordering::Relaxed);
        }
        None
    });
    work.await;
    let end = (&rig.store() as &dyn Reader).position().await.unwrap().offset;
    u64::from(end).checked_sub(earliest.load(Ordering::Relaxed)).expect("it reads the log")
}

async fn open_and_catch_up(rig: &Rig) {
    let engine = rig.open(builder().view(Counts)).await.unwrap();
    engine.view::<Counts>().projection().caught_up().await.unwrap();
    assert_eq!(engine.view::<Counts>().get("only").await.unwrap(), Some(1));
    let commits = rig.store().traffic().commits;
    rig.clock().advance(HOUR).await;
    assert_eq!(rig.store().traffic().commits, commits, "an idle engine makes no commits");
    engine.shutdown(SECOND).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_projection_keeps_its_place_through_a_crash() {
    let mut reaches = Vec::new();
    for events in SIZES {
        let rig = Rig::default();
        let engine = rig.open(builder().view(Counts)).await.unwrap();
        Rare::add(&engine, "only", 1).await;
        fill(&engine, events + 1000).await;
        rig.clock().settle().await;
        assert!(rig.store().traffic().commits as u64 <= 10 + events / 400);
        rig.kill(&engine).await;
        reaches.push(reach(&rig, open_and_catch_up(&rig)).await);
    }
    println!("events read again: {reaches:?}");
    assert!(reaches.iter().all(|reach| *reach < 2500), "events read again: {reaches:?}");
}

#[tokio::test(start_paused = true)]
async fn a_projection_keeps_its_place_among_a_few_large_events() {
    let rig = Rig::default();
    let engine = rig.open(builder().view(Counts)).await.unwrap();
    Rare::add(&engine, "only", 1).await;
    for _ in 0..12 {
        engine.entity::<Common>("large").ask((1, 1 << 20)).await.unwrap().unwrap();
    }
    rig.clock().settle().await;
    rig.kill(&engine).await;
    let reach = reach(&rig, open_and_catch_up(&rig)).await;
    assert!(reach <= 4, "{reach} events are read again");
}

#[tokio::test(start_paused = true)]
async fn a_projection_that_is_added_later_reads_the_log_once() {
    let rig = Rig::default();
    let engine = rig.open(builder()).await.unwrap();
    Rare::add(&engine, "only", 1).await;
    fill(&engine, SIZES[0]).await;
    engine.shutdown(SECOND).await.unwrap();
    open_and_catch_up(&rig).await;
    assert_eq!(reach(&rig, open_and_catch_up(&rig)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_live_query_does_not_read_what_it_slept_through() {
    for events in SIZES {
        let rig = Rig::default();
        let engine = rig.open(builder()).await.unwrap();
        let mut live = engine.events::<Rare>().all().live();
        let reader = tokio::spawn(async move { live.next().await.unwrap().unwrap() });
        rig.clock().settle().await;
        fill(&engine, events).await;
        let wake = async {
            Rare::add(&engine, "first", 1).await;
            fill(&engine, 500).await;
            assert_eq!(reader.await.unwrap().id, "first");
        };
        let reach = reach(&rig, wake).await;
        assert!(reach < 3000, "it reads {reach} of {events} events");
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_query_that_is_polled_late_misses_nothing() {
    let rig = Rig::default();
    let engine = rig.open(builder().view(Counts)).await.unwrap();
    let mut live = engine.events::<Rare>().all().live();
    assert!(tokio::time::timeout(SECOND, live.next()).await.is_err());
    for id in ["first", "second"] {
        fill(&engine, SIZES[0]).await;
        Rare::add(&engine, id, 1).await;
    }
    fill(&engine, SIZES[0]).await;
    for id in ["first", "second"] {
        assert_eq!(live.next().await.unwrap().unwrap().id, id);
        assert_eq!(engine.view::<Counts>().get(id).await.unwrap(), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_look_at_the_end_of_the_log_delays_no_commit_and_hides_no_event() {
    let (rig, look) = (Rig::default(), Hold::default());
    let engine = rig.open(builder().view(Counts)).await.unwrap();
    let held = look.clone();
    rig.store().set_policy(move |operation| {
        matches!(operation, Operation::Read(Read::Position)).then(|| Fault::Hold(held.clone()))
    });
    fill(&engine, SIZES[0]).await;
    assert_eq!(look.count(), 1);

    // The look now sees an event that is stored, and that nobody has been told of.
    let commit = Hold::default();
    rig.store().next_commits(1, Fault::HoldAfterLanding(commit.clone()));
    engine.entity::<Rare>("only").tell((1, 0)).await.unwrap();
    commit.reached(1).await;
    look.release();
    rig.clock().settle().await;
    commit.release();
    engine.view::<Counts>().projection().caught_up().await.unwrap();
    assert_eq!(engine.view::<Counts>().get("only").await.unwrap(), Some(1));
}

#[test]
fn reading_one_type_from_a_file_decodes_no_other() {
    let allocations = [500, 5000].map(|events| {
        let (folder, runtime) = (tempfile::tempdir().unwrap(), paused_runtime());
        let engine = runtime.block_on(async {
            let engine = Rig::on_file(folder.path().join("store")).open(builder()).await.unwrap();
            Rare::add(&engine, "first", 1).await;
            fill(&engine, events).await;
            Rare::add(&engine, "last", 1).await;
            engine
        });
        let read = || {
            let found = runtime.block_on(engine.events::<Rare>().all().current().to_vec()).unwrap();
            assert!(found.iter().map(|event| &event.id).eq(["first", "last"]));
        };
        // The first read fills the file's cache.
        read();
        allocation_counter::measure(read).count_total
    });
    println!("allocations: {allocations:?}");
    assert!(allocations[1] <= 2 * allocations[0], "allocations: {allocations:?}");
}
