//! Forgetting runs, so that a store does not grow without bound.

use redrive::Started;
use redrive::admin::{Action, Filter, SpaceUsed};
use redrive::store::{KeyRange, LogFilter, Offset, Reader};

use crate::support::*;

/// How many streams, events and rows are stored.
async fn census<const TYPE: usize>(app: &App<TYPE>) -> [usize; 3] {
    let store: &dyn Reader = &app.rig.store();
    [
        store.heads(KeyRange::all(), None, 100_000).await.unwrap().items.len(),
        store.log(&LogFilter::default(), Offset::START, 100_000).await.unwrap().events.len(),
        store.next_rows(&mut KeyRange::all(), 100_000).await.unwrap().len(),
    ]
}

/// Leaves a snapshot, children, a timer, and unread signals with keys.
fn untidy<const TYPE: usize>(plan: &mut Plan<Flow<TYPE>>) {
    plan.repeat(
        "turns",
        |data| data.notes.len() < 6,
        |plan| {
            plan.work("turn");
            plan.child::<Child>("kid", Data::clone);
            plan.sleep("nap", SECOND);
        },
    );
    plan.when("never", |_| false, |plan| _ = plan.wait("unread", GO));
    plan.ensure("valid", |data| data.n % 2 == 0);
}

#[tokio::test(start_paused = true)]
async fn forget_after_removes_every_row_of_a_run_and_of_its_children() {
    let mut app = App::<FLEETING>::new(untidy).await;
    let empty = census(&app).await;
    for round in 0..3 {
        let mut idle_watchers = Vec::new();
        for n in 0..4 {
            let run = app.engine.saga::<Flow<FLEETING>>(n.to_string());
            assert_eq!(run.start(Data::of(n)).await.unwrap(), Started::Created, "in round {round}");
            run.signal_once("key", GO, 1).await.unwrap();
            idle_watchers.push(run.watch().await.unwrap());
        }
        app.pass(HOUR).await;
        assert_eq!(census(&app).await[0], 4 * 7);
        if round == 1 {
            app.crash().await;
        }
        app.pass(MINUTE).await;
        assert_eq!(census(&app).await, empty);
    }
    assert!(matches!(app.engine.saga::<Flow<FLEETING>>("0").view().await, Err(Error::NotFound { .. })));
    let turns = app.world.calls_of("turn");
    let keys: std::collections::BTreeSet<_> = turns.iter().map(|call| &call.key).collect();
    assert_eq!(keys.len(), 3 * 4 * 6, "an id that is used again has new keys");
}

#[tokio::test(start_paused = true)]
async fn a_finished_run_is_kept_by_default_until_an_operator_forgets_it() {
    let app = app(untidy).await;
    let empty = census(&app).await;
    app.start(0).await;
    app.pass(HOUR * 24 * 400).await;
    app.completed().await;
    app.order(Action::Forget).await.unwrap();
    app.pass(SECOND).await;
    assert_eq!(census(&app).await, [0, 0, empty[2] + 1], "only the record of the action is left");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_has_not_finished_is_never_forgotten() {
    let app = App::<FLEETING>::new(|plan| _ = plan.work("s1").at_most_once()).await;
    app.world.always("s1", Answer::Fail);
    app.start(0).await;
    app.pass(HOUR * 48).await;
    assert_eq!(app.status().await, Status::Stuck);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_restarts_does_not_grow() {
    let app = app(|plan| {
        untidy(plan);
        plan.wait("go", GO).keep(|data, _| data.notes.clear());
        plan.restart_if("again", |_| true);
    })
    .await;
    app.start(0).await;
    app.pass(MINUTE).await;
    let first = census(&app).await;
    for _ in 0..5 {
        app.signal(GO, 1).await;
        app.pass(MINUTE).await;
    }
    assert_eq!(app.world.calls_of("turn").len(), 36);
    assert_eq!(census(&app).await, first);
}

#[tokio::test(start_paused = true)]
async fn a_runs_keys_expire_while_it_lives() {
    let mut app = app(|plan| {
        plan.repeat("ever", |_| true, |plan| _ = plan.wait("add", ADD).keep(|data, n| data.n += n))
    })
    .await;
    app.reopen_with(app.builder().expire_once_keys_after(HOUR)).await;
    app.start(0).await;
    for (pause, total) in [(MINUTE, 1), (58 * MINUTE, 1), (8 * MINUTE, 1), (MINUTE, 2)] {
        app.run.signal_once("key", ADD, 1).await.unwrap();
        app.pass(pause).await;
        assert_eq!(app.data().await.n, total);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_signal_key_stays_as_long_as_once_keys_do_even_if_that_is_set_later() {
    for lifetime in [HOUR, HOUR * 24 * 60] {
        let mut app = app(|plan| _ = plan.wait("go", GO).key(|_| "k".to_owned())).await;
        app.start(0).await;
        app.engine.keyed("k").signal_once("delivery", GO, 1).await.unwrap();
        app.completed().await;
        app.reopen_with(app.builder().expire_once_keys_after(lifetime)).await;
        app.pass(lifetime - MINUTE).await;
        app.engine.keyed("k").signal_once("delivery", GO, 1).await.unwrap();
        assert_eq!((app.unclaimed().await, census(&app).await[0]), (vec![], 2));
        app.pass(lifetime / 10 + MINUTE).await;
        assert_eq!(census(&app).await[0], 1, "only the run is left");
    }
}

#[tokio::test(start_paused = true)]
async fn the_space_is_told_by_type_and_by_sort_of_record() {
    let app = app(untidy).await;
    app.run.start(Data { n: 0, notes: vec!["x".repeat(50_000)] }).await.unwrap();
    app.run.signal_once("key", GO, 1).await.unwrap();
    app.order(Action::Pause).await.unwrap();
    app.settle().await;
    let (admin, [streams, events, rows]) = (app.engine.admin(), census(&app).await);
    let space = admin.space(u64::MAX).await.unwrap().unwrap();
    let count = |kind: Option<&str>, records| {
        let is_it =
            |used: &&SpaceUsed| (used.kind.as_ref().map(|kind| kind.name()), used.records) == (kind, records);
        space.iter().find(is_it).map(|used| used.count)
    };
    assert_eq!(
        [count(Some("flow"), "once keys"), count(Some("child"), "plans"), count(None, "actions")],
        [Some(1); 3]
    );
    assert!(space[0].records == "events" && space[0].bytes > 50_000, "{space:?}");
    let timers = admin.count_timers(&Filter::default()).await.unwrap();
    assert_eq!(space.iter().map(|used| used.count).sum::<u64>() + timers, (streams + events + rows) as u64);
    assert_eq!(admin.space(10_000).await.unwrap(), None);
}
