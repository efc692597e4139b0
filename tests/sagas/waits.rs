//! Sleeps, signals and conditions.

use redrive::admin::Action;
use redrive::{Limit, Timestamp, to};
use redrive_testkit::{Fault, Hold};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_sleep_ends_at_the_deadline_it_began_with() {
    let sleeping = |hours| {
        move |plan: &mut Plan<Flow>| {
            plan.work("s1");
            plan.sleep("nap", HOUR * hours);
            plan.work("s2");
        }
    };
    let mut app = app(sleeping(72)).await;
    app.start(0).await;
    app.crash_for(HOUR).await;
    app.deploy(sleeping(1)).await;
    assert_eq!(app.status().await, Status::Waiting);
    app.completed().await;
    assert_eq!(app.world.millis("s2"), [(HOUR * 72).as_millis()]);
}

#[tokio::test(start_paused = true)]
async fn sleep_until_takes_its_instant_from_the_data_once() {
    let app = app(|plan| {
        plan.on_signal(ADD, |data, micros| data.n += micros);
        plan.sleep_until("past", |_| Timestamp::MIN);
        plan.sleep_until("due", |data| Timestamp::from_unix_micros(data.n));
        plan.work("s1");
    })
    .await;
    let due = app.rig.clock().now() + HOUR;
    app.start(due.unix_micros()).await;
    app.signal(ADD, 5_000_000).await;
    app.completed().await;
    assert_eq!(app.world.calls()[0].time, due);
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_comes_before_its_wait_survives_a_crash_and_is_taken_once() {
    let mut app = app(|plan| {
        plan.work("request_payment");
        plan.wait("paid", GO).keep(|data, cents| data.n += cents);
        plan.wait("paid again", GO).within(HOUR).or_else(|data| data.note("only once"));
    })
    .await;
    app.world.next("request_payment", [Answer::Hang]);
    app.start(0).await;
    app.signal(GO, 4200).await;
    app.crash().await;
    assert_eq!(app.run.view().await.unwrap().data.n, 4200);
    assert_eq!(app.completed().await.notes, ["request_payment", "only once"]);
}

fn three_waits(plan: &mut Plan<Flow>) {
    plan.sleep("nap", HOUR);
    plan.repeat("turns", |data| data.notes.len() < 3, |plan| _ = plan.wait("go", GO).keep(Data::note));
}

#[tokio::test(start_paused = true)]
async fn signals_are_read_in_order_and_a_key_counts_once() {
    let mut app = app(three_waits).await;
    app.start(0).await;
    app.run.signal_once("a", GO, 1).await.unwrap();
    app.run.signal_once("a", GO, 2).await.unwrap();
    app.signal(GO, 3).await;
    app.crash().await;
    app.run.signal_once("a", GO, 4).await.unwrap();
    app.run.signal_once("b", GO, 5).await.unwrap();
    assert_eq!(app.completed().await.notes, ["1", "3", "5"]);
    app.run.signal_once("b", GO, 5).await.expect("a repeat succeeds though the run has finished");
}

#[tokio::test(start_paused = true)]
async fn timers_can_start_and_signal_a_run() {
    let app = app(three_waits).await;
    let (timers, run) = (app.engine.timers(), || to::saga::<Flow>("run"));
    let paid = to::entity::<Account>("ada").command(7);
    timers.set("start", SECOND, run().start(Data::of(0)).on_completed(paid)).await.unwrap();
    for (value, key) in [(1, "a"), (2, "a"), (3, "b"), (4, "c")] {
        let signal = run().signal(GO, value.into()).once(key);
        timers.set(&format!("signal {value}"), MINUTE * value, signal).await.unwrap();
    }
    app.pass(HOUR * 2).await;
    assert_eq!(app.completed().await.notes, ["1", "3", "4"]);
    assert_eq!(Account::balance(&app.engine, "ada").await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_signal_over_the_unread_limit_or_of_the_wrong_type_is_refused() {
    let mut app = app(three_waits).await;
    app.reopen_with(app.builder().limit(Limit::UnreadSignals, 2)).await;
    app.start(0).await;
    assert!(matches!(app.run.signal(Signal::new("go"), true).await, Err(Error::Decode { .. })));
    app.signal(GO, 1).await;
    app.signal(GO, 2).await;
    assert_says(app.run.signal_once("a", GO, 3).await.unwrap_err(), &["Limit::UnreadSignals"]);
    app.pass(HOUR).await;
    app.run.signal_once("a", GO, 4).await.unwrap();
    assert_eq!(app.completed().await.notes, ["1", "2", "4"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_reaches_its_deadline_fails_the_saga() {
    let app = app(|plan| {
        plan.work("s1");
        plan.wait("approved", GO).until(|data| Timestamp::from_unix_micros(data.n));
    })
    .await;
    app.start((app.rig.clock().now() + HOUR * 72).unix_micros()).await;
    assert_eq!(app.failure().await.to_string(), r#""approved" failed: its deadline passed"#);
    assert_eq!(app.world.millis("undo s1"), [(HOUR * 72).as_millis()]);
}

#[tokio::test(start_paused = true)]
async fn a_signal_counts_by_when_it_came_and_not_by_when_the_run_looks() {
    let layouts: [fn(&mut Plan<Flow>); 2] = [
        |plan| _ = plan.wait("go", GO).within(HOUR).or_else(|data| data.note("late")),
        |plan| {
            plan.on_signal(GO, |data, n| data.n += n);
            plan.wait_until("go", |data| data.n > 0).within(HOUR).or_else(|data| data.note("late"));
        },
    ];
    for (index, layout) in layouts.into_iter().enumerate() {
        for (delay, late) in [(MINUTE * 59, false), (MINUTE * 61, true)] {
            let app = app(layout).await;
            app.start(0).await;
            app.order(Action::Pause).await.unwrap();
            app.pass(delay).await;
            app.signal(GO, 1).await;
            app.pass(HOUR).await;
            app.order(Action::Resume).await.unwrap();
            let data = app.completed().await;
            assert_eq!(data.notes == ["late"], late, "plan {index}, after {delay:?}");
            assert_eq!(data.n, index as i64, "`on_signal` folds even a late signal");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn on_signal_folds_wherever_the_run_is_and_wait_until_sees_each_value() {
    let mut app = app(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.work("s1");
        plan.wait_until("enough", |data| data.n >= 10);
        plan.work("s2");
    })
    .await;
    let hold = app.world.hold("s1");
    app.start(0).await;
    app.signal(ADD, 4).await;
    assert_eq!(app.run.view().await.unwrap().data, Data::of(4));
    hold.release();
    app.pass(HOUR).await;
    app.crash().await;
    assert_eq!(app.run.view().await.unwrap().position, ["enough"]);
    let (up, down) = tokio::join!(app.run.signal(ADD, 6), app.run.signal(ADD, -6));
    up.and(down).unwrap();
    assert_eq!(app.completed().await, Data { n: 4, notes: vec!["s1".into(), "s2".into()] });
}

#[tokio::test(start_paused = true)]
async fn wait_until_sees_what_another_branch_keeps() {
    let app = app(|plan| {
        plan.parallel("both")
            .branch(|plan| {
                plan.wait_until("ready", |data| !data.notes.is_empty());
                plan.work("second");
            })
            .branch(|plan| {
                plan.sleep("nap", HOUR);
                plan.work("first");
            });
    })
    .await;
    app.start(0).await;
    assert_eq!(app.completed().await.notes, ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn an_undo_sees_every_signal_that_was_folded_before_the_cancel() {
    let app = app(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.work("s1");
        plan.sleep("nap", HOUR);
    })
    .await;
    app.start(0).await;
    app.signal(ADD, 3).await;
    app.run.cancel().await.unwrap();
    app.compensated().await;
    assert_eq!(app.world.calls_of("undo s1")[0].data.n, 3);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_goes_on_acts_on_every_signal_that_came_meanwhile() {
    let app = app(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.sleep("nap", MINUTE);
        plan.work("s1");
    })
    .await;
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    for n in [1, 2, 4] {
        app.signal(ADD, n).await;
    }
    app.pass(HOUR).await;
    app.order(Action::Resume).await.unwrap();
    app.completed().await;
    assert_eq!(app.world.calls()[0].data.n, 7);
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_was_stored_in_time_counts_though_no_engine_read_it_until_after_the_deadline() {
    let mut app = app(|plan| _ = plan.wait("approved", GO).within(HOUR * 72)).await;
    app.start(0).await;
    // The commit that sends the signal lands, and the engine dies before it hears so.
    app.engine.timers().set("approve", HOUR * 71, to::saga::<Flow>("run").signal(GO, 1)).await.unwrap();
    app.rig.store().next_commits(1, Fault::HoldAfterLanding(Hold::default()));
    app.pass(HOUR * 71).await;
    app.crash_for(HOUR * 2).await;
    assert_eq!(app.status().await, Status::Completed);
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_would_never_be_read_is_refused() {
    let app = app(|plan| {
        plan.work("s1");
        plan.wait("paid", GO).within(MINUTE);
    })
    .await;
    app.world.always("undo s1", Answer::Hang);
    app.start(0).await;
    assert_says(app.run.signal(ADD, 1).await.unwrap_err(), &["takes no signal \"add\"", "[\"go\"]"]);
    app.pass(HOUR).await;
    let late = app.run.signal(GO, 1).await.unwrap_err();
    assert!(matches!(late, Error::Refused { .. }));
    assert_says(late, &["being undone"]);
}
