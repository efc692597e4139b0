//! Signals that a run cannot read, or does not.

use redrive::admin::Action;
use redrive::{Codec, Limit, Payload, to};

use crate::support::*;

fn by_operator(signal: Signal<i64>) -> Action {
    Action::Signal { name: signal.name().to_owned(), payload: Payload::new(Codec::Json, 1, b"1".to_vec()) }
}

async fn assert_refused(app: &App, signal: Signal<i64>, reason: &str) {
    let (admin, order) = (app.engine.admin(), by_operator(signal));
    let checked = admin.check(app.run.address(), &order).await;
    for answer in [checked, app.run.signal(signal, 1).await, app.order(order).await] {
        let error = answer.unwrap_err();
        assert!(matches!(error, Error::Refused { .. }), "{error}");
        assert_says(error, &[reason]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_only_a_later_plan_takes_is_refused() {
    let mut app = app(|plan| plan.sleep("nap", HOUR)).await;
    app.start(0).await;
    app.deploy(|plan| {
        plan.on_signal(ADD, Data::note);
        plan.sleep("nap", HOUR);
    })
    .await;
    assert_refused(&app, ADD, "takes no signal \"add\"").await;
}

#[tokio::test(start_paused = true)]
async fn a_signal_is_refused_past_its_last_wait_but_a_repeat_of_its_key_succeeds() {
    let app = app(|plan| {
        plan.wait("go", GO);
        plan.sleep("nap", HOUR);
    })
    .await;
    app.start(0).await;
    app.run.signal_once("first", GO, 1).await.unwrap();
    assert_refused(&app, GO, "past its last wait").await;
    app.run.signal_once("first", GO, 1).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_signal_is_taken_exactly_where_a_wait_for_it_may_lie_ahead() {
    fn nap(plan: &mut Plan<Flow>) {
        plan.sleep("nap", HOUR);
    }
    fn wait(plan: &mut Plan<Flow>) {
        plan.wait("go", GO).within(SECOND).or_else(|_| {});
    }
    fn wait_then_nap(plan: &mut Plan<Flow>) {
        wait(plan);
        nap(plan);
    }
    type Layout = fn(&mut Plan<Flow>);
    let layouts: [(&str, bool, Layout); 9] = [
        ("the arm not taken", false, |plan| plan.when("first", |_| true, nap).otherwise(wait)),
        ("after the choice", true, |plan| {
            plan.when("first", |_| true, nap);
            wait(plan);
        }),
        ("an arm ahead", true, |plan| {
            nap(plan);
            plan.when("first", |_| false, wait);
        }),
        ("the next turn", true, |plan| plan.repeat("ever", |_| true, wait_then_nap)),
        ("a branch that has ended", false, |plan| _ = plan.parallel("both").branch(nap).branch(wait)),
        ("after the fork", true, |plan| {
            plan.parallel("one").branch(nap);
            wait(plan);
        }),
        ("an item to come", true, |plan| {
            _ = plan.for_each("items", Data::items, wait_then_nap).concurrency(1)
        }),
        ("no item to come", false, |plan| _ = plan.for_each("items", Data::items, wait_then_nap)),
        ("the next round", true, |plan| {
            wait_then_nap(plan);
            plan.restart_if("again", |_| true);
        }),
    ];
    for (place, taken, layout) in layouts {
        let app = app(layout).await;
        app.start(2).await;
        app.pass(MINUTE).await;
        assert_eq!(app.run.signal(GO, 1).await.is_ok(), taken, "a wait in {place}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_signal_of_todays_plan_is_kept_for_after_a_restart() {
    fn rounds(plan: &mut Plan<Flow>) {
        plan.sleep("nap", HOUR);
        plan.restart_if("again", |data| data.notes.is_empty());
    }
    let mut app = app(rounds).await;
    app.start(0).await;
    assert_refused(&app, ADD, "takes no signal").await;
    app.deploy(|plan| {
        plan.on_signal(ADD, Data::note);
        rounds(plan);
    })
    .await;
    app.signal(ADD, 7).await;
    app.engine.admin().check(app.run.address(), &by_operator(ADD)).await.unwrap();
    app.order(by_operator(ADD)).await.unwrap();
    assert_eq!(app.completed().await.notes, ["7", "1"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_signal_that_came_as_a_message_is_in_the_history_up_to_a_hundred_times() {
    let app = app(|plan| {
        plan.wait("go", GO);
        plan.sleep("nap", MINUTE);
    })
    .await;
    app.start(0).await;
    app.signal(GO, 1).await;
    for number in 1..=110 {
        let signal = to::saga::<Flow>("run").signal(GO, 2);
        app.engine.timers().set(&number.to_string(), SECOND * number, signal).await.unwrap();
    }
    app.pass(HOUR).await;
    let refusals = app.history("signal refused").await;
    assert_eq!(refusals.len(), 100);
    assert_says(&refusals[0], &["go", "past its last wait"]);
    assert_says(&refusals[99], &["go", "finished"]);
    assert_eq!(app.status().await, Status::Completed);
}

#[tokio::test(start_paused = true)]
async fn signals_that_are_unread_at_the_end_show() {
    for cancelled in [false, true] {
        let mut app = app(|plan| {
            plan.sleep("nap", HOUR);
            plan.wait("go", GO);
        })
        .await;
        app.start(0).await;
        app.signal(GO, 1).await;
        app.signal(GO, 2).await;
        if cancelled {
            app.run.cancel().await.unwrap();
        }
        outcome(&app.run).await;
        app.reopen().await;
        let count = if cancelled { 2 } else { 1 };
        let unread = [("go".to_owned(), count)];
        assert_eq!(app.history("signal unread").await, [format!("go ({count})")]);
        assert_eq!(app.engine.admin().run(app.run.address()).await.unwrap().unread_signals, unread);
        assert_eq!(app.run.view().await.unwrap().unread_signals, unread);
    }
}

#[tokio::test(start_paused = true)]
async fn unread_signals_of_one_name_do_not_shut_out_another() {
    let mut app = app(|plan| {
        plan.wait("go", GO);
        plan.wait("add", ADD);
    })
    .await;
    app.reopen_with(app.builder().limit(Limit::UnreadSignals, 2)).await;
    app.start(0).await;
    app.signal(ADD, 1).await;
    app.signal(ADD, 2).await;
    assert_says(app.run.signal(ADD, 3).await.unwrap_err(), &["Limit::UnreadSignals", "\"add\""]);
    app.signal(GO, 1).await;
    app.completed().await;
}
