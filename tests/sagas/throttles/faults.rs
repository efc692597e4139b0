//! Throttles on a store that is slow, damaged or lost.

use std::sync::{Arc, Mutex, mpsc};

use redrive::store::{Epoch, Read, Reader, Store, StreamWrite, Write};
use redrive::{MemoryStore, Role, StoreError, Timestamp};
use redrive_core::host::HeadNote;
use redrive_testkit::{Fault, FaultyStore, Hold, Operation, Rig};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_recovery_times_out_holds_up_its_line_only_once() {
    let mut app = throttled(ONE).await;
    app.act_on(ONE, Action::Pause).await.unwrap();
    app.start_each("a1 a2 a3 a4").await;
    app.crash().await;
    let never = Hold::default();
    app.rig.store().set_policy(move |operation| match operation {
        Operation::Read(Read::Events { address, .. }) if address.id() == "a1" => {
            Some(Fault::Hold(never.clone()))
        }
        _ => None,
    });
    app.act_on(ONE, Action::Resume).await.unwrap();
    // A run's recovery may take ten minutes.
    app.pass(MINUTE * 11).await;
    assert_eq!(app.callers("s"), "a2 a3 a4");
    app.rig.store().heal();
    app.pass(HOUR).await;
    assert_eq!(app.callers("s"), "a2 a3 a4 a1");
    app.assert_drained().await;
}

/// Opens an engine on `store`, and checks that [`ONE`] works as declared and is listed as damaged.
async fn assert_serves_despite_damage(store: impl Store) -> Engine {
    let rig = Rig::default();
    let world = World::on(rig.clock());
    world.always("s", Answer::Take(SECOND));
    let flow = Flow::<PLAIN>::new(&world, |plan| _ = plan.work("s").throttle(ONE));
    let engine = Engine::builder().saga(flow).clock(rig.clock().clone()).open_store(store).await.unwrap();
    for id in ["a1", "a2", "a3"] {
        engine.saga::<Flow>(id).start(Data::default()).await.unwrap();
    }
    rig.clock().advance(MINUTE).await;
    assert_eq!(world.millis("s"), [0, 1000, 2000]);
    assert_says(engine.health().damaged.join("\n"), &["\"one\"", "declared limits"]);
    let listed = engine.admin().throttles().await.unwrap();
    assert!(listed.iter().any(|info| info.address == ONE.address() && info.limits.at_once == Some(1)));
    engine
}

/// A store in which an earlier engine has declared [`ONE`].
async fn used_store() -> MemoryStore {
    let memory = MemoryStore::new();
    let flow = Flow::<PLAIN>::new(&World::default(), |plan| _ = plan.work("s").throttle(ONE));
    let engine = Engine::builder().saga(flow).open_store(memory.clone()).await.unwrap();
    engine.shutdown(Duration::ZERO).await.unwrap();
    memory
}

#[tokio::test(start_paused = true)]
async fn a_throttle_whose_head_cannot_be_read_has_its_declared_limits() {
    let store = FaultyStore::new(used_store().await);
    store.set_policy(|operation| match operation {
        Operation::Read(Read::Head(address)) if *address == ONE.address() => {
            Some(Fault::Fail(StoreError::damaged("it fails its checksum")))
        }
        _ => None,
    });
    assert_serves_despite_damage(store).await;
}

#[tokio::test(start_paused = true)]
async fn overrides_that_do_not_decode_are_replaced_by_an_operators_next_action() {
    let memory = used_store().await;
    let note = redrive_core::wire::encode(&HeadNote { detail: vec![1, 9], ..HeadNote::default() });
    let stream = StreamWrite { note, ..StreamWrite::append(ONE.address(), 0, Timestamp::MIN, Vec::new()) };
    let write = Write { stream: Some(stream), ..Write::default() };
    memory.commit(Epoch::VISITOR, vec![write]).await.unwrap().remove(0).unwrap();
    assert!((&memory as &dyn Reader).head(&ONE.address()).await.unwrap().is_some());

    let admin = assert_serves_despite_damage(memory).await.admin();
    admin.check(&ONE.address(), &Action::Pause).await.unwrap();
    admin.act(&ONE.address(), Action::Pause, None).await.unwrap();
    assert!(admin.throttles().await.unwrap().iter().any(|info| info.paused));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn an_attempt_that_outlives_its_tenure_keeps_its_permit() {
    let (release, released) = mpsc::channel::<()>();
    let (released, blocking) = (Arc::new(Mutex::new(released)), Hold::default());
    blocking.release();
    let has_begun = blocking.clone();
    let flow = Flow::<PLAIN>::new(&World::default(), move |plan| {
        let (released, blocking) = (released.clone(), blocking.clone());
        plan.step("s", async move |_, cx, _| {
            if cx.id() == "old" {
                tokio::task::yield_now().await;
                blocking.wait().await;
                let _ = tokio::task::block_in_place(|| released.lock().unwrap().recv());
            }
            Ok(())
        })
        .throttle(ONE);
    });
    let store = FaultyStore::new(MemoryStore::new());
    let engine = Engine::builder().saga(flow).open_store(store.clone()).await.unwrap();
    engine.saga::<Flow>("old").start(Data::default()).await.unwrap();
    has_begun.reached(1).await;
    for _ in 0..2 {
        store.next_commits(1, Fault::Fail(StoreError::Fenced));
        engine.admin().act(&ONE.address(), Action::Resume, None).await.unwrap_err();
        engine.wait_for_role(Role::Standby).await.unwrap();
        engine.wait_for_role(Role::Active).await.unwrap();
    }
    let new = engine.saga::<Flow>("new");
    new.start(Data::default()).await.unwrap();
    assert_eq!(new.view().await.unwrap().waiting_for, [ONE.address()]);
    drop(release);
    tokio::time::timeout(MINUTE, completed(&new)).await.expect("the permit never came back");
}
