//! Waits with a key, and signals that are sent to one run with one.

use redrive::admin::Action;
use redrive::{Codec, FailureKind, Limit, Payload, Started, to};

use crate::support::*;

fn approvals(plan: &mut Plan<Flow>) {
    plan.for_each("calls", Data::items, |plan| {
        plan.wait("approved", GO).key(|call| format!("call-{}", call.n)).keep(Data::note);
        plan.work("run");
    })
    .keep(|data, calls| data.notes = calls.iter().map(Data::tenant).collect());
}

fn turns(plan: &mut Plan<Flow>) {
    plan.wait("approved", GO).key(|data| data.n.to_string()).keep(Data::note).within(HOUR).or_else(|_| {});
    plan.set("next", |data| data.n += 1);
}

#[tokio::test(start_paused = true)]
async fn an_approval_reaches_its_own_item() {
    let mut app = app(approvals).await;
    app.start(3).await;
    app.run.keyed("call-2").signal(GO, 20).await.unwrap();
    app.settle().await;
    assert_eq!(Vec::from_iter(app.world.calls().iter().map(|call| call.data.n)), [2]);
    app.crash().await;
    let message = to::saga::<Flow>("run").signal(GO, 30).key("call-3");
    app.engine.timers().set("later", MINUTE, message).await.unwrap();
    let payload = Payload::new(Codec::Json, 1, b"10".to_vec());
    app.order(Action::KeyedSignal { name: "go".into(), key: "call-1".into(), payload }).await.unwrap();
    assert_eq!(app.completed().await.notes, ["10", "20", "30"]);
    assert_eq!(app.history("signal received").await[0], "go with key \"call-2\"");
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_no_wait_would_take_is_refused() {
    let mut app = app(approvals).await;
    app.start(2).await;
    assert_says(app.run.signal(GO, 1).await.unwrap_err(), &["have keys", "send it with one"]);
    assert_says(app.run.keyed("call-9").signal(GO, 1).await.unwrap_err(), &["\"call-9\"", "never be read"]);
    assert_says(app.run.keyed("").signal(GO, 1).await.unwrap_err(), &["key", "empty"]);

    app.deploy(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.wait("plain", GO);
    })
    .await;
    let other = app.engine.saga::<Flow>("other");
    other.start(Data::of(0)).await.unwrap();
    for signal in [GO, ADD] {
        assert_says(other.keyed("k").signal(signal, 1).await.unwrap_err(), &["send it without one"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_without_a_key_leaves_a_keyed_signal_to_the_wait_that_has_it() {
    let app = app(|plan| {
        plan.wait("plain", GO).keep(Data::note);
        plan.wait("keyed", GO).key(|_| "k".into()).keep(Data::note);
    })
    .await;
    app.start(0).await;
    app.run.keyed("k").signal_once("delivery", GO, 1).await.unwrap();
    app.run.keyed("k").signal_once("delivery", GO, 1).await.unwrap();
    assert_eq!(app.run.view().await.unwrap().position, ["plain"]);
    app.signal(GO, 2).await;
    assert_eq!(app.completed().await.notes, ["2", "1"]);
    assert_eq!(app.run.view().await.unwrap().unread_signals, []);
}

#[tokio::test(start_paused = true)]
async fn a_late_approval_does_not_approve_the_next_turn() {
    let app = app(|plan| plan.repeat("turns", |data| data.n < 2, turns)).await;
    app.start(0).await;
    app.pass(HOUR + MINUTE).await;
    app.run.keyed("0").signal(GO, 100).await.unwrap();
    assert_eq!(app.status().await, Status::Waiting);
    app.run.keyed("1").signal(GO, 101).await.unwrap();
    assert_eq!(app.completed().await.notes, ["101"]);
    assert_eq!(app.run.view().await.unwrap().unread_signals, [("go".to_owned(), 1)]);
}

#[tokio::test(start_paused = true)]
async fn early_values_outlast_a_restart_and_do_not_shut_out_the_awaited_one() {
    let mut app = app(|plan| {
        turns(plan);
        plan.restart_if("again", |data| data.n < 3);
    })
    .await;
    app.reopen_with(app.builder().limit(Limit::UnreadSignals, 2)).await;
    app.start(0).await;
    for turn in [2, 1] {
        app.run.keyed(turn.to_string()).signal(GO, turn).await.unwrap();
    }
    assert!(matches!(app.run.keyed("7").signal(GO, 7).await, Err(Error::Limit { .. })));
    app.run.keyed("0").signal(GO, 0).await.unwrap();
    assert_eq!(app.completed().await.notes, ["0", "1", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_began_without_a_key_stays_without_after_a_deploy() {
    let mut app = app(|plan| _ = plan.wait("approved", GO)).await;
    app.start(0).await;
    app.deploy(|plan| _ = plan.wait("approved", GO).key(|_| "k".into())).await;
    app.run.keyed("k").signal(GO, 1).await.unwrap_err();
    app.signal(GO, 1).await;
    app.completed().await;
}

#[tokio::test(start_paused = true)]
async fn an_empty_key_fails_the_wait() {
    let app = app(|plan| _ = plan.wait("approved", GO).key(Data::tenant)).await;
    app.start(0).await;
    let failure = app.failure().await;
    assert_eq!(failure.kind, FailureKind::Other);
    assert_says(failure, &["\"approved\"", "key", "empty"]);
}

#[tokio::test(start_paused = true)]
async fn open_warns_of_a_wait_without_a_key_in_a_for_each() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    // With one subscriber alone, a test on another thread could have the warning cached as unwanted.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _default = tracing::subscriber::set_default(subscriber);
    app(|plan| {
        approvals(plan);
        plan.wait("outside", GO);
        plan.for_each("more", Data::items, |plan| _ = plan.wait("careless", GO));
    })
    .await;
    let log = std::fs::read_to_string(log.path()).unwrap();
    let warnings = Vec::from_iter(log.lines().filter(|line| line.contains("has no key")));
    assert_eq!(warnings.len(), 1, "{log}");
    assert_says(warnings[0], &["WARN", "careless", "flow"]);
}

#[tokio::test(start_paused = true)]
async fn start_or_signal_is_one_commit_and_delivers_the_signal_either_way() {
    let app = app(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.sleep("open", HOUR);
    })
    .await;
    assert_says(app.run.start_or_signal(Data::of(0), GO, 1).await.unwrap_err(), &["takes no signal"]);
    assert!(matches!(app.run.view().await, Err(Error::NotFound { .. })));

    let before = app.rig.store().traffic().commits;
    let send = |key, input, n| app.run.start_or_signal_once(key, Data::of(input), ADD, n);
    assert_eq!(send("a", 100, 1).await.unwrap(), Started::Created);
    assert_eq!(app.rig.store().traffic().commits - before, 1);
    assert_eq!(send("a", 100, 1).await.unwrap(), Started::Existing);
    assert_eq!(send("b", 200, 2).await.unwrap(), Started::Existing);
    assert_eq!(app.completed().await.n, 103);
    assert!(matches!(send("c", 100, 4).await, Err(Error::Finished { .. })));
}
