//! Stored runs that this build did not write as they are.

use std::sync::Arc;

use futures::{TryStreamExt, stream};
use redrive::admin::Admin;
use redrive::store::{Item, StoreError, dump, load};
use redrive::{Codec, MemoryStore, Payload};
use redrive_core::rows::{self, Space};
use redrive_core::snapshot::Snapshot;
use redrive_core::wire;
use redrive_testkit::Rig;

use crate::support::*;

async fn items(rig: &Rig) -> Vec<Item> {
    dump(Arc::new(rig.store())).try_concat().await.unwrap()
}

async fn store_of(items: Vec<Item>) -> MemoryStore {
    let store = MemoryStore::new();
    load::<StoreError>(&store, stream::iter([Ok(items)])).await.unwrap();
    store
}

fn snapshots(items: &mut [Item]) -> impl Iterator<Item = &mut Vec<u8>> {
    items.iter_mut().filter_map(|item| match item {
        Item::Row(row) if row.key.starts_with(&rows::key(Space::Snapshot)) => Some(&mut row.value),
        _ => None,
    })
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_of_an_older_fold_is_passed_over_and_replaced() {
    let app = app(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.wait("go", GO);
    })
    .await;
    app.start(0).await;
    for _ in 0..20 {
        app.signal(ADD, 1).await;
    }
    let decode = |row: &[u8]| wire::decode::<Snapshot>(row, "a snapshot").unwrap();
    let mut stored = items(&app.rig).await;
    let row = snapshots(&mut stored).next().expect("a run of so many events has a snapshot");
    let state = Payload::new(Codec::Postcard, 1, vec![7; 100]);
    *row = wire::encode(&Snapshot { fold_version: 1, state, ..decode(row) });

    let rig = Rig::on(store_of(stored).await);
    let engine = rig.open(app.builder()).await.unwrap();
    let run = engine.saga::<Flow>("run");
    run.signal(ADD, 1).await.unwrap();
    assert_eq!(run.view().await.unwrap().data.n, 21);
    let versions = Vec::from_iter(snapshots(&mut items(&rig).await).map(|row| decode(row).fold_version));
    assert_eq!(versions, [5]);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_cannot_follow_is_named_with_the_state() {
    let app = app(|plan| {
        plan.work("s1");
        plan.wait("go", GO);
        plan.sleep("nap", HOUR);
    })
    .await;
    app.start(0).await;
    app.signal(GO, 1).await;
    let mut stored = items(&app.rig).await;
    let events =
        stored.iter_mut().filter_map(|item| if let Item::Event(event) = item { Some(event) } else { None });
    let mut events = Vec::from_iter(events);
    // The decision that confirmed "s1" takes the place of the next one.
    events[3].data = events[2].data.clone();
    let error = Admin::of_store(store_of(stored).await).run(app.run.address()).await.unwrap_err();
    assert_says(error, &["event 4", "`Confirmed`", "going forward", "waits at \"go\""]);
}
