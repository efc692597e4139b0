//! Leaving memory, and losing nothing by it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redrive::{Error, MemoryStore, Snapshots};

use crate::counter::Command::{Add, Custom, Get, Pause, Resume, Stop};
use crate::counter::Event::Added;
use crate::counter::{Counter, configure, totals};

#[tokio::test(start_paused = true)]
async fn an_idle_entity_leaves_memory_and_comes_back_from_its_snapshot() {
    configure(|options| options.snapshots(Snapshots::every(2)));
    let counter = Counter::default();
    let app = counter.open().await;
    app.count_up("a", 3).await;
    counter.lifecycle.take();
    app.advance(Duration::from_secs(119)).await;
    assert_eq!(counter.lifecycle.count(), 0);
    app.advance(Duration::from_secs(2)).await;
    assert_eq!(counter.lifecycle.take(), ["a stopped"]);
    assert_eq!(app.ask("a", Get).await, 3);
    assert_eq!(counter.lifecycle.take(), ["a at 3, replayed 1"]);
    assert_eq!(app.sequences("a").await, [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn the_idle_limit_can_be_never() {
    configure(|options| options.passivate_after(Duration::MAX));
    let counter = Counter::default();
    let app = counter.open().await;
    app.count_up("a", 1).await;
    app.advance(Duration::from_hours(24 * 365)).await;
    assert_eq!(counter.lifecycle.take(), ["a at 0, replayed 0"]);
}

#[tokio::test(start_paused = true)]
async fn past_the_cap_the_least_recently_used_leaves() {
    configure(|options| options.max_active(2));
    let counter = Counter::default();
    let app = counter.open().await;
    for id in ["a", "b", "a", "c"] {
        app.count_up(id, 1).await;
        app.settle().await;
    }
    assert_eq!(counter.lifecycle.take()[2..], ["c at 0, replayed 0", "b stopped"]);
    assert_eq!(app.ask("b", Get).await, 1);
}

#[tokio::test(start_paused = true)]
async fn an_entity_with_a_stash_stays() {
    configure(|options| options.max_active(1));
    let app = Counter::default().open().await;
    let stashed = app.ask_together("a", [Pause, Add(1)]);
    app.count_up("b", 1).await;
    app.advance(Duration::from_hours(1)).await;
    app.ask("a", Resume).await;
    assert_eq!(totals(stashed.await.unwrap()), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_command_behind_a_stop_is_served_by_the_next_activation() {
    let counter = Counter::default();
    let app = counter.open().await;
    assert_eq!(totals(app.ask_together("a", [Add(1), Add(1), Stop, Add(1)]).await.unwrap()), [1, 2, 2, 3]);
    assert_eq!(counter.lifecycle.take(), ["a at 0, replayed 0", "a stopped", "a at 2, replayed 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_acknowledges_what_is_being_written_and_refuses_what_comes_later() {
    let mut app = Counter::default().open().await;
    let hold = app.rig.store().hold_next_commit();
    let answers = app.ask_together("a", [Add(1), Add(1)]);
    hold.reached(1).await;
    tokio::join!(app.stop(), async {
        app.settle().await;
        assert!(matches!(app.counter("a").ask(Add(1)).await, Err(Error::ShuttingDown)));
        hold.release();
    });
    assert_eq!(totals(answers.await.unwrap()), [1, 2]);
    app.start().await;
    assert_eq!(app.ask("a", Get).await, 2);
}

/// On real threads, since the race is between a sender and the entity's leaving.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn commands_that_race_with_passivation_are_each_served_once_and_in_order() {
    configure(|options| options.passivate_after(Duration::from_millis(1)).snapshots(Snapshots::every(200)));
    let deciding = Arc::new(AtomicBool::new(false));
    let counter = Counter::custom(move |cx, _, amount| {
        assert!(!deciding.swap(true, Ordering::SeqCst), "two handlers run at once");
        std::thread::yield_now();
        deciding.store(false, Ordering::SeqCst);
        cx.persist(Added(amount)).reply(0)
    });
    let store = MemoryStore::new();
    let engine = counter.builder().open_store(store.clone()).await.unwrap();
    let senders = (0..8).map(|task| {
        let (counter, mut random) = (engine.entity::<Counter>("a"), fastrand::Rng::with_seed(task));
        tokio::spawn(async move {
            for turn in 0..500 {
                tokio::time::sleep(Duration::from_micros(random.u64(..3000))).await;
                counter.ask(Custom(task * 500 + turn)).await.unwrap().unwrap();
            }
        })
    });
    futures::future::try_join_all(senders).await.unwrap();
    engine.shutdown(Duration::ZERO).await.unwrap();

    let engine = counter.builder().open_store(store).await.unwrap();
    let mut amounts = engine.entity::<Counter>("a").inspect(|count, _| count.amounts.clone()).await.unwrap();
    amounts.sort_by_key(|amount| amount / 500);
    assert!(amounts.into_iter().eq(0..4000));
}
