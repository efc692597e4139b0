//! A backup that is restored, whose runs then meet things in another order.

use std::collections::{BTreeMap, BTreeSet};

use redrive::MemoryStore;
use redrive::store::{Store, copy};
use redrive_testkit::Rig;

use crate::support::*;

fn plan(plan: &mut Plan<Flow>) {
    plan.on_signal(ADD, |_, _| {});
    plan.for_each("items", Data::items, |plan| {
        plan.work("reserve");
        plan.repeat("turns", |item| item.notes.len() < 3, |plan| _ = plan.work("charge"));
    })
    .concurrency(2);
    plan.work("ship");
}

/// The key of each call, by its action, its item and its turn.
async fn keys_after_restoring(
    backup: &dyn Store,
    delays: [u32; 2],
    signals: i64,
) -> BTreeMap<String, String> {
    let memory = MemoryStore::new();
    copy(backup.freeze().await.unwrap(), &memory, |_| ()).await.unwrap();
    let rig = Rig::on(memory);
    let world = World::on(rig.clock());
    world.next("reserve", delays.map(|seconds| Answer::Take(SECOND * seconds)));
    let engine = rig.open(Engine::builder().saga(Flow::new(&world, plan))).await.unwrap();
    let run = engine.saga::<Flow>("run");
    for value in 0..signals {
        run.signal(ADD, value).await.unwrap();
    }
    completed(&run).await;
    let calls = world.calls().into_iter();
    calls
        .map(|call| (format!("{} {} {}", call.action, call.data.n, call.data.notes.len()), call.key))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn each_step_keeps_its_key_whichever_item_ends_first_and_whatever_signals_come() {
    let app = app(plan).await;
    app.world.always("reserve", Answer::Hang);
    app.start(2).await;
    let keys = keys_after_restoring(&app.rig.store(), [1, 2], 0).await;
    assert_eq!(BTreeSet::from_iter(keys.values()).len(), 7, "{keys:#?}");
    assert_eq!(keys_after_restoring(&app.rig.store(), [2, 1], 3).await, keys);
    // Runs in flight outlive an upgrade, so the way from a uid to a key can never change.
    assert_eq!(keys["charge 2 2"], "cf128036-b75a-4af9-ab23-284a1f5fd345");
}
