//! Requests: a change to a run's data, with an answer.

use redrive::Request;
use redrive::admin::Action;

use crate::support::*;

const SPEND: Request<i64, i64, String> = Request::new("spend");

fn spending(plan: &mut Plan<Flow>) {
    plan.on_request(SPEND, |data, cents| {
        assert!(cents != 13, "unlucky");
        data.n -= cents;
        if data.n < 0 { Err(format!("{} short", -data.n)) } else { Ok(data.n) }
    });
}

fn budget(plan: &mut Plan<Flow>) {
    spending(plan);
    plan.on_signal(ADD, |data, n| data.n += n);
    plan.wait("round", GO).keep(Data::note);
    plan.restart_if("again", |data| data.notes.len() < 2);
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_on_disk_and_a_refusal_or_a_panic_changes_nothing() {
    let mut app = app(budget).await;
    app.start(100).await;
    assert_eq!(app.run.request(SPEND, 30).await.unwrap(), Ok(70));
    app.crash().await;
    assert_eq!(app.run.request(SPEND, 80).await.unwrap(), Err("10 short".to_owned()));
    assert!(matches!(app.run.request(SPEND, 13).await, Err(Error::Panicked { .. })));
    assert_eq!((app.data().await.n, app.status().await), (70, Status::Waiting));
    assert_eq!(app.history("request accepted").await, ["spend"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_sees_all_that_came_before_it_in_the_same_commit() {
    let app = app(budget).await;
    let (started, signalled, spent) =
        tokio::join!(biased; app.run.start(Data::of(0)), app.run.signal(ADD, 50), app.run.request(SPEND, 20));
    started.and(signalled).unwrap();
    assert_eq!(spent.unwrap(), Ok(30));
}

#[tokio::test(start_paused = true)]
async fn with_a_key_it_is_safe_to_repeat_across_a_restart_and_after_the_end() {
    let mut app = app(budget).await;
    app.start(100).await;
    for _ in 0..3 {
        assert_eq!(app.run.request_once("a", SPEND, 30).await.unwrap(), Ok(70));
        assert_eq!(app.run.request_once("b", SPEND, 80).await.unwrap(), Err("10 short".to_owned()));
        if app.status().await != Status::Completed {
            app.signal(ADD, 100).await;
            app.signal(GO, 0).await;
        }
        app.crash().await;
    }
    assert_eq!(app.completed().await.n, 270);
    assert!(matches!(app.run.request_once("c", SPEND, 1).await, Err(Error::Finished { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_something_else_has_used_is_refused() {
    let app = app(budget).await;
    app.start(100).await;
    app.run.signal_once("signal", ADD, 1).await.unwrap();
    app.run.request_once("request", SPEND, 1).await.unwrap().unwrap();
    assert_says(app.run.request_once("signal", SPEND, 1).await.unwrap_err(), &["a signal has had"]);
    assert_says(app.run.signal_once("request", ADD, 1).await.unwrap_err(), &["a request has had"]);
    let other = Request::<i64, i64>::new("other");
    assert_says(app.run.request_once("request", other, 1).await.unwrap_err(), &["another request"]);
    assert_says(app.run.request(other, 1).await.unwrap_err(), &["takes no request \"other\""]);
    assert_eq!(app.data().await.n, 100);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_not_going_forward_refuses_and_does_not_remember_that() {
    let app = app(|plan| {
        spending(plan);
        plan.work("slow");
    })
    .await;
    assert!(matches!(app.run.request(SPEND, 1).await, Err(Error::NotFound { .. })));
    app.world.hold("slow");
    app.start(100).await;
    app.order(Action::Pause).await.unwrap();
    assert_says(app.run.request_once("a", SPEND, 1).await.unwrap_err(), &["paused"]);
    app.order(Action::Resume).await.unwrap();
    assert_eq!(app.run.request_once("a", SPEND, 1).await.unwrap(), Ok(99));
    app.run.cancel().await.unwrap();
    assert_says(app.run.request(SPEND, 1).await.unwrap_err(), &["being undone"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_began_before_the_handler_was_deployed_takes_it_and_wakes() {
    let until_spent = |plan: &mut Plan<Flow>| _ = plan.wait_until("spent", |data| data.n == 0);
    let mut app = app(until_spent).await;
    app.start(5).await;
    app.deploy(move |plan| {
        spending(plan);
        until_spent(plan);
    })
    .await;
    assert_eq!(app.run.request(SPEND, 5).await.unwrap(), Ok(0));
    app.completed().await;
}

#[tokio::test(start_paused = true)]
async fn during_a_race_it_must_hold_for_each_branch_and_outlasts_the_win() {
    let app = app(|plan| {
        spending(plan);
        plan.race("offers").branch(|plan| plan.sleep("none", HOUR)).branch(|plan| {
            plan.set("reserve", |data| data.n -= 50);
            plan.wait("accepted", GO);
        });
    })
    .await;
    app.start(100).await;
    assert_eq!(app.run.request(SPEND, 60).await.unwrap(), Err("10 short".to_owned()));
    assert_eq!(app.run.request(SPEND, 20).await.unwrap(), Ok(80));
    app.signal(GO, 0).await;
    assert_eq!(app.completed().await.n, 30);
}
