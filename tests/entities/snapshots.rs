//! When snapshots are taken, which are used, and what retention lets go.

use std::time::Duration;

use redrive::{Error, Format, SnapshotSelection, Snapshots};
use redrive_core::rows::Space;
use redrive_core::snapshot::Snapshot;
use redrive_core::wire;
use redrive_testkit::Rig;

use crate::app::{App, assert_mentions};
use crate::counter::Command::{Add, AddAll, Custom, Get};
use crate::counter::Event::Added;
use crate::counter::{Count, Counter, Options, configure};

async fn stored(app: &App) -> Vec<Snapshot> {
    app.rows(Space::Snapshot)
        .await
        .iter()
        .map(|row| wire::decode(&row.value, "a snapshot").unwrap())
        .collect()
}

async fn snapshots(app: &App) -> Vec<u64> {
    stored(app).await.iter().map(|snapshot| snapshot.sequence).collect()
}

/// Restarts, and returns what the hook hears as `a` recovers.
async fn recover(app: &mut App, counter: &Counter) -> Vec<String> {
    app.reopen().await;
    counter.lifecycle.take();
    app.ask("a", Get).await;
    counter.lifecycle.take()
}

#[tokio::test(start_paused = true)]
async fn recovery_replays_only_what_follows_the_snapshot() {
    configure(|options| options.snapshots(Snapshots::every(2)));
    let counter = Counter::default();
    let mut app = counter.open().await;
    app.count_up("a", 1).await;
    assert_eq!(recover(&mut app, &counter).await, ["a at 1, replayed 1"]);
    app.count_up("a", 1).await;
    assert_eq!(recover(&mut app, &counter).await, ["a at 2, replayed 0"]);
    assert_eq!(app.ask("a", Get).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_never_splits_a_command() {
    configure(|options| options.snapshots(Snapshots::every(2)));
    let app = Counter::default().open().await;
    app.ask("a", AddAll(vec![1, 1, 1])).await;
    assert_eq!(snapshots(&app).await, [3]);
}

#[tokio::test(start_paused = true)]
async fn old_snapshots_go_and_events_stay() {
    configure(|options| options.snapshots(Snapshots::every(3).keep(2)));
    let app = Counter::default().open().await;
    app.count_up("a", 10).await;
    assert_eq!(snapshots(&app).await, [6, 9]);
    app.count_up("a", 10).await;
    assert_eq!(snapshots(&app).await, [15, 18]);
    assert_eq!(app.sequences("a").await, Vec::from_iter(1..=20));
}

#[tokio::test(start_paused = true)]
async fn deleting_events_keeps_the_snapshot_under_those_that_are_left() {
    configure(|options| options.snapshots(Snapshots::every(3).keep(2).delete_events()));
    let counter = Counter::default();
    let mut app = counter.open().await;
    app.count_up("a", 10).await;
    assert_eq!((app.sequences("a").await, snapshots(&app).await), (Vec::from_iter(4..=10), vec![3, 6, 9]));
    counter.lifecycle.take();
    app.count_up("a", 2).await;
    assert_eq!((app.sequences("a").await, snapshots(&app).await), (Vec::from_iter(7..=12), vec![6, 9, 12]));
    assert_eq!(
        counter.lifecycle.take(),
        ["a snapshot 12", "a events deleted to 6", "a snapshots deleted to 5"]
    );
    app.reopen().await;
    assert_eq!(app.ask("a", Add(1)).await, 13);
}

#[tokio::test(start_paused = true)]
async fn a_predicates_snapshot_deletes_nothing() {
    configure(|options| {
        options.snapshots(Snapshots::every(5).keep(1)).snapshot_when(|count, _| matches!(count.total, 3 | 13))
    });
    let app = Counter::default().open().await;
    for (more, kept) in [(3, vec![3]), (7, vec![10]), (3, vec![10, 13]), (2, vec![13, 15])] {
        app.count_up("a", more).await;
        assert_eq!(snapshots(&app).await, kept);
    }
}

#[tokio::test(start_paused = true)]
async fn recovery_takes_the_snapshot_that_a_new_policy_finds_missing() {
    configure(|options| options.snapshots(Snapshots::never()));
    let counter = Counter::default();
    let mut app = counter.open().await;
    app.count_up("a", 5).await;
    configure(|options| options.snapshots(Snapshots::every(5)));
    assert_eq!(recover(&mut app, &counter).await, ["a at 5, replayed 5", "a snapshot 5"]);
    assert_eq!(recover(&mut app, &counter).await, ["a at 5, replayed 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_requested_snapshot_is_used_after_snapshots_are_switched_off() {
    let counter = Counter::custom(|cx, _, amount| cx.persist(Added(amount)).snapshot().reply(0));
    let mut app = counter.open().await;
    app.ask_together("a", [Add(1), Custom(1), Add(1)]).await.unwrap();
    assert_eq!(snapshots(&app).await, [2]);
    configure(|options| options.snapshots(Snapshots::never()));
    assert_eq!(recover(&mut app, &counter).await, ["a at 3, replayed 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_rides_in_the_commit_and_holds_the_state_of_its_own_moment() {
    configure(|options| options.snapshots(Snapshots::every(3)));
    let app = Counter::default().open().await;
    let commits = app.commits();
    app.ask_together("a", vec![Add(1); 5]).await.unwrap();
    assert_eq!(app.commits(), commits + 1);
    let [snapshot] = &stored(&app).await[..] else { panic!("not one snapshot") };
    assert_eq!((snapshot.sequence, snapshot.state.decode::<Count>().unwrap().total), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn a_state_that_cannot_be_saved_is_reported_and_nothing_is_deleted() {
    let unsaveable: [fn(Options) -> Options; 2] = [
        |options| {
            let format = Format::json().adapt(|_| f64::NAN, |_| Count::default());
            options.snapshots(Snapshots::every(2).keep(1).delete_events()).state_format(format)
        },
        |options| {
            let format = Format::json().adapt(|_| panic!("the adapter broke"), |_: u8| Count::default());
            options.snapshots(Snapshots::every(2).keep(1).delete_events()).state_format(format)
        },
    ];
    for options in unsaveable {
        configure(options);
        let counter = Counter::default();
        let app = counter.open().await;
        app.count_up("a", 5).await;
        assert_eq!(counter.lifecycle.take()[1..], ["a snapshot failed", "a snapshot failed"]);
        assert_eq!((app.sequences("a").await.len(), snapshots(&app).await.len()), (5, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn options_that_would_lose_state_or_never_work_are_refused_at_open() {
    type Change = fn(Options) -> Options;
    let wrong: [(Change, &str); 5] = [
        (|options| options.snapshots(Snapshots::every(0)), "every(0)"),
        (|options| options.snapshots(Snapshots::every(5).keep(0)), "keep(0)"),
        (
            |options| options.snapshots(Snapshots::every(10).keep(3).delete_events()).optional_snapshots(),
            "optional_snapshots",
        ),
        (
            |options| {
                options
                    .snapshots(Snapshots::every(10).delete_events())
                    .snapshot_selection(SnapshotSelection::NONE)
            },
            "SnapshotSelection::NONE",
        ),
        (|options| options.recovery_timeout(Duration::ZERO), "recovery_timeout"),
    ];
    for (options, named) in wrong {
        configure(options);
        let error = Rig::default().open(Counter::default().builder()).await.unwrap_err();
        assert_mentions(error, &["\"counter\"", named]);
    }
}

#[tokio::test(start_paused = true)]
async fn undecodable_snapshots_fail_recovery_unless_they_are_optional() {
    configure(|options| {
        let format = Format::json().adapt(|_| "another shape".to_owned(), |_| Count::default());
        options.snapshots(Snapshots::every(1)).state_format(format)
    });
    let counter = Counter::default();
    let mut app = counter.open().await;
    app.count_up("a", 2).await;
    configure(|options| options);
    app.reopen().await;
    assert_mentions(app.counter("a").ask(Get).await.unwrap_err(), &["snapshot 2", "Count"]);
    configure(|options| options.optional_snapshots());
    assert_eq!(recover(&mut app, &counter).await, ["a at 2, replayed 2"]);
    assert_eq!(app.ask("a", Get).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_adapter_stores_another_shape() {
    configure(|options| {
        let restore = |amounts: Vec<u64>| Count { total: amounts.iter().sum(), paused: false, amounts };
        let format = Format::json().adapt(|count: &Count| count.amounts.clone(), restore);
        options.snapshots(Snapshots::every(2)).state_format(format)
    });
    let counter = Counter::default();
    let mut app = counter.open().await;
    app.ask("a", AddAll(vec![3, 4])).await;
    assert_eq!(stored(&app).await[0].state.bytes(), b"[3,4]");
    assert_eq!(recover(&mut app, &counter).await, ["a at 2, replayed 0"]);
    assert_eq!(app.ask("a", Get).await, 7);
}

#[tokio::test(start_paused = true)]
async fn a_selection_chooses_where_recovery_starts() {
    configure(|options| options.snapshots(Snapshots::every(2).keep(10)));
    let counter = Counter::default();
    let mut app = counter.open().await;
    app.count_up("a", 7).await;
    configure(|options| options.snapshot_selection(SnapshotSelection::LATEST.up_to_sequence(5)));
    assert_eq!(recover(&mut app, &counter).await, ["a at 7, replayed 3"]);
    configure(|options| options.snapshot_selection(SnapshotSelection::NONE));
    assert_eq!(recover(&mut app, &counter).await, ["a at 7, replayed 7"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_fold_version_discards_snapshots_once() {
    configure(|options| options.snapshots(Snapshots::every(2)));
    let counter = Counter::default();
    let mut app = counter.open().await;
    app.count_up("a", 3).await;
    configure(|options| options.snapshots(Snapshots::every(2)).fold_version(2));
    assert_eq!(recover(&mut app, &counter).await, ["a at 3, replayed 3", "a snapshot 3"]);
    assert_eq!(recover(&mut app, &counter).await, ["a at 3, replayed 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_fold_version_is_refused_where_events_are_gone() {
    configure(|options| options.snapshots(Snapshots::every(2).keep(1).delete_events()));
    let mut app = Counter::default().open().await;
    app.count_up("a", 5).await;
    configure(|options| options.fold_version(2));
    app.reopen().await;
    assert_mentions(app.counter("a").ask(Get).await.unwrap_err(), &["up to 2 are deleted", "fold version"]);
    configure(|options| options);
    app.reopen().await;
    assert_eq!(app.ask("a", Get).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_past_state_is_rebuilt_without_touching_the_live_one() {
    configure(|options| options.snapshots(Snapshots::every(3).keep(2).delete_events()));
    let app = Counter::default().open().await;
    app.count_up("a", 10).await;
    let total =
        async |sequence, from| app.counter("a").state_at(sequence, from).await.map(|count| count.total);
    for sequence in 3..=12 {
        assert_eq!(total(sequence, SnapshotSelection::LATEST).await.unwrap(), sequence.min(10));
    }
    assert_eq!(total(8, SnapshotSelection::LATEST.up_to_sequence(3)).await.unwrap(), 8);
    assert!(matches!(total(2, SnapshotSelection::LATEST).await, Err(Error::Recovery { .. })));
    assert!(matches!(total(8, SnapshotSelection::NONE).await, Err(Error::Recovery { .. })));
    assert_eq!(app.ask("a", Add(1)).await, 11);
}
