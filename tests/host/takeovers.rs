//! Taking a store over, failing to, and losing it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redrive::store::{
    Epoch, FORMAT, Found, Item, Read, Reader, RowChange, Store, StoreFuture, Verdicts, Write,
};
use redrive::{Engine, MemoryStore, Outcome, Role, StoreError, to};
use redrive_core::rows::Space;
use redrive_core::store::marker_key;
use redrive_testkit::{Fault, FaultyStore, Hold, Operation, Rig, VirtualClock};
use tokio::time::{sleep, timeout};

use crate::till::{self, Deed, Sale, Till};
use crate::{HOUR, Held, MINUTE, SECOND, builder, events_of};

#[tokio::test(start_paused = true)]
async fn an_open_that_loses_the_lease_while_it_blocks_runs_returns_a_standby() {
    let (memory, hold) = (MemoryStore::new(), Hold::default());
    let rig = Rig::on(memory.clone());
    let engine = rig.open(till::builder(Sale(Some(hold.clone())))).await.unwrap();
    engine.saga::<Sale>("sale").start(1).await.unwrap();
    hold.reached(1).await;
    rig.kill(&engine).await;

    let store = FaultyStore::new(memory);
    let replay = Hold::default();
    let held = Fault::Hold(replay.clone());
    store.set_policy(move |operation| {
        matches!(operation, Operation::Read(Read::Events { .. })).then(|| held.clone())
    });
    let opening = Engine::builder().entity(Till).open_store(LosesLease { store, when: replay });
    let engine = timeout(MINUTE, opening).await.expect("`open` hangs").unwrap();
    assert_eq!(engine.health().role, Role::Standby);
}

/// A store whose lease is lost once something runs into the hold.
struct LosesLease {
    store: FaultyStore,
    when: Hold,
}

impl Reader for LosesLease {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        self.store.read(read)
    }
}

impl Store for LosesLease {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        self.store.acquire()
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        self.store.commit(epoch, writes)
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        self.store.freeze()
    }

    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        self.store.restore(items)
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        self.store.close()
    }

    fn attend(&self, _: Epoch) -> StoreFuture<'_, ()> {
        Box::pin(async {
            self.when.reached(1).await;
            Err(StoreError::Fenced)
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_fails_after_taking_the_lease_leaves_it_to_a_healthy_one() {
    let memory = MemoryStore::new();
    let active = builder().open_store(memory.clone()).await.unwrap();
    let faulty = FaultyStore::new(memory.clone());
    faulty.set_policy(|operation| matches!(operation, Operation::Read(Read::Heads { .. })).then(Fault::io));
    let sick = builder().open_store(faulty).await.unwrap();
    active.shutdown(Duration::ZERO).await.unwrap();
    sleep(MINUTE).await;
    assert!(sick.health().problem.unwrap().to_string().contains("an injected fault"));

    let healthy = builder().open_store(memory).await.unwrap();
    timeout(SECOND, healthy.wait_for_role(Role::Active)).await.expect("it is starved").unwrap();
    sleep(MINUTE).await;
    assert_eq!((sick.health().role, sick.health().problem), (Role::Standby, None));
}

#[tokio::test(start_paused = true)]
async fn a_standby_does_not_take_a_store_that_a_later_release_has_upgraded_since_it_connected() {
    let memory = MemoryStore::new();
    let active = builder().open_store(memory.clone()).await.unwrap();
    let standby = builder().open_store(memory.clone()).await.unwrap();
    let newer = [&[2][..], &(FORMAT + 1).to_be_bytes()].concat();
    memory
        .commit(Epoch::VISITOR, vec![Write::rows(vec![RowChange::Put(marker_key().into(), newer)])])
        .await
        .unwrap();
    active.shutdown(Duration::ZERO).await.unwrap();
    sleep(MINUTE).await;
    let health = standby.health();
    assert!(matches!((health.role, health.problem), (Role::Standby, Some(StoreError::NewerFormat { .. }))));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_scheduler_or_a_waker_shows_and_the_engine_starts_afresh() {
    for space in [Space::Due, Space::Inbox] {
        let (clock, store) = (VirtualClock::default(), FaultyStore::new(MemoryStore::new()));
        let panics = Arc::new(AtomicBool::new(true));
        let policy = panics.clone();
        store.set_policy(move |operation| {
            let is_scan = matches!(operation, Operation::Read(Read::Rows { range, .. }) if range.start == [space as u8]);
            assert!(!(is_scan && policy.swap(false, Ordering::SeqCst)), "the store broke");
            None
        });
        let engine = builder().clock(clock.clone()).open_store(store).await.unwrap();
        clock.settle().await;
        assert!(engine.health().problem.unwrap().to_string().contains("panicked: the store broke"));

        timeout(MINUTE, engine.wait_for_role(Role::Active)).await.unwrap().unwrap();
        engine.timers().set("t", SECOND, to::entity::<Till>("a").command((1, Deed::Reminded))).await.unwrap();
        clock.advance(MINUTE).await;
        assert_eq!(events_of(&engine, "a").await, 1);
        assert!(engine.health().is_healthy());
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_that_a_lost_lease_kept_from_the_store_is_stored_by_the_next_tenure() {
    let (store, step) = (FaultyStore::new(MemoryStore::new()), Hold::default());
    let engine = builder().job(Held(step.clone())).open_store(store.clone()).await.unwrap();
    engine.job::<Held>("a").start(()).await.unwrap();
    store.next_commits(1, Fault::Fail(StoreError::Fenced));
    step.release();
    engine.wait_for_role(Role::Standby).await.unwrap();
    timeout(HOUR, engine.wait_for_role(Role::Active)).await.unwrap().unwrap();
    assert_eq!(engine.job::<Held>("a").outcome().await.unwrap(), Outcome::Completed(()));
    assert_eq!(step.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_result_is_dropped_if_another_engine_has_since_driven_the_step_again() {
    let (memory, first_step, second_step) = (MemoryStore::new(), Hold::default(), Hold::default());
    let store = FaultyStore::new(memory.clone());
    let first = builder().job(Held(first_step.clone())).open_store(store.clone()).await.unwrap();
    first.job::<Held>("a").start(()).await.unwrap();
    store.next_commits(1, Fault::Fail(StoreError::Fenced));
    first_step.release();
    first.wait_for_role(Role::Standby).await.unwrap();
    sleep(Duration::from_millis(1)).await;

    let second = builder().job(Held(second_step.clone())).open_store(memory).await.unwrap();
    second_step.reached(1).await;
    second.shutdown(Duration::ZERO).await.unwrap();
    first.wait_for_role(Role::Active).await.unwrap();
    assert_eq!(first.job::<Held>("a").outcome().await.unwrap(), Outcome::Completed(()));
    assert_eq!(first_step.count(), 2);
}
