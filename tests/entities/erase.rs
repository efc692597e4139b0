//! Erasing one entity.

use std::time::Duration;

use redrive::store::{FileStore, Store, copy};
use redrive::{FileOptions, Format, Snapshots};
use redrive_core::rows::Space;
use redrive_testkit::Rig;

use crate::app::App;
use crate::counter::Command::{Add, Custom, Get};
use crate::counter::{Counter, configure};

#[tokio::test(start_paused = true)]
async fn erasing_removes_events_snapshots_timers_and_keys_and_keeps_the_numbering() {
    configure(|options| options.snapshots(Snapshots::every(2)));
    let counter = Counter::custom(|cx, _, _| cx.none().timer("t", Duration::from_hours(1), Add(9)).reply(0));
    let mut app = counter.open().await;
    app.count_up("a", 2).await;
    app.counter("a").ask_once("key", Add(1)).await.unwrap().unwrap();
    app.ask("a", Custom(0)).await;
    app.count_up("ab", 1).await;
    app.counter("a").erase().await.unwrap();
    app.counter("never written").erase().await.unwrap();

    for space in [Space::Snapshot, Space::Once, Space::Timer, Space::Due] {
        assert_eq!(app.rows(space).await, []);
    }
    assert_eq!(app.ask("a", Get).await, 0);
    assert_eq!(app.engine.events::<Counter>().ids("", None, 9).await.unwrap(), ["ab"]);
    app.reopen().await;
    assert_eq!(app.counter("a").ask_once("key", Add(5)).await.unwrap(), Ok(5));
    app.reopen().await;
    assert_eq!((app.amounts("a").await, app.sequences("a").await), (vec![5], vec![4]));
    assert_eq!(app.engine.events::<Counter>().ids("", None, 9).await.unwrap(), ["a", "ab"]);
}

#[tokio::test(start_paused = true)]
async fn an_erasure_takes_its_turn_among_commands() {
    let app = Counter::default().open().await;
    let counter = app.counter("a");
    let (before, erased, after) =
        tokio::join!(counter.ask_once("key", Add(1)), counter.erase(), counter.ask_once("key", Add(2)));
    assert_eq!((before.unwrap(), erased.unwrap(), after.unwrap()), (Ok(1), (), Ok(2)));
    assert_eq!(app.sequences("a").await, [2]);
}

#[tokio::test(start_paused = true)]
async fn an_entity_that_cannot_recover_can_be_erased() {
    let mut app = Counter::default().open().await;
    app.count_up("a", 1).await;
    configure(|options| options.event_format(Format::json().version(2)));
    app.reopen().await;
    assert!(app.counter("a").ask(Get).await.is_err());
    app.counter("a").erase().await.unwrap();
    assert_eq!(app.ask("a", Add(2)).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_the_file_holds_no_erased_bytes() {
    configure(|options| options.snapshots(Snapshots::every(1)));
    let folder = tempfile::tempdir().unwrap();
    let [original, fresh] = ["original", "fresh"].map(|name| folder.path().join(name));
    let app = App::open_on(Rig::on_file(&original), || Counter::default().builder()).await;
    app.counter("erased").ask_once("key", Add(987_654)).await.unwrap().unwrap();
    app.ask("kept", Add(876_543)).await;
    app.counter("erased").erase().await.unwrap();

    let target = FileStore::open(&fresh, FileOptions::default().inline(true)).await.unwrap();
    copy(app.rig.store().freeze().await.unwrap(), &target, |_| {}).await.unwrap();
    target.close().await.unwrap();
    let bytes = std::fs::read(fresh).unwrap();
    let holds = |text: &[u8]| bytes.windows(text.len()).any(|window| window == text);
    assert!(holds(b"876543") && !holds(b"987654"));
}
