//! One key, one request: what the attempts after one of unknown outcome see.

use redrive::admin::Action;

use crate::support::*;

fn seen(app: &App, action: &str) -> Vec<i64> {
    app.world.calls_of(action).iter().map(|call| call.data.n).collect()
}

fn priced(plan: &mut Plan<Flow>) {
    plan.on_signal(ADD, |data, n| data.n += n);
    plan.work("charge").retry(Retry::forever().every(MINUTE));
    plan.work("ship");
}

#[tokio::test(start_paused = true)]
async fn a_retry_sees_the_data_of_the_first_attempt_of_unknown_outcome_and_keep_folds_into_todays() {
    let mut app = app(priced).await;
    let answers = [Answer::Defer(MINUTE), Answer::Fail, Answer::Defer(MINUTE), Answer::Panic];
    app.world.next("charge", answers);
    app.start(1000).await;
    for _ in 0..4 {
        app.signal(ADD, 1000).await;
        app.crash().await;
        app.pass(MINUTE).await;
    }
    assert_eq!(app.completed().await, Data { n: 5000, notes: vec!["charge".into(), "ship".into()] });
    assert_eq!(seen(&app, "charge"), [1000, 2000, 2000, 2000, 2000]);
    assert_eq!(seen(&app, "ship"), [5000]);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_a_crash_cut_off_is_repeated_with_the_data_that_it_began_with() {
    let mut app = app(priced).await;
    app.world.next("charge", [Answer::Hang]);
    app.start(1000).await;
    app.signal(ADD, 2000).await;
    app.crash().await;
    app.completed().await;
    assert_eq!(seen(&app, "charge"), [1000, 1000]);
}

#[tokio::test(start_paused = true)]
async fn the_data_that_an_attempt_saw_outlives_snapshots() {
    let mut app = app(priced).await;
    app.world.next("charge", [Answer::Fail]);
    app.start(1000).await;
    for _ in 0..40 {
        app.signal(ADD, 1).await;
    }
    app.reopen().await;
    app.completed().await;
    assert_eq!(seen(&app, "charge"), [1000, 1000]);
}

#[tokio::test(start_paused = true)]
async fn an_operators_retry_repeats_the_request() {
    let app = app(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.work("charge").at_most_once();
    })
    .await;
    app.world.next("charge", [Answer::Fail]);
    app.start(1000).await;
    app.stuck().await;
    app.signal(ADD, 2000).await;
    app.order(Action::Retry).await.unwrap();
    app.completed().await;
    assert_eq!(seen(&app, "charge"), [1000, 1000]);
}

#[tokio::test(start_paused = true)]
async fn an_undo_begins_with_the_current_data_and_is_repeated_with_that() {
    let app = app(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.work("charge")
            .retry(Retry::never())
            .settle(MINUTE)
            .undo_retry(Retry::forever().every(MINUTE))
            .or_else(|_, _| {});
    })
    .await;
    app.world.next("charge", [Answer::Fail]);
    app.world.next("undo charge", [Answer::Fail]);
    app.start(1).await;
    app.signal(ADD, 10).await;
    app.pass(MINUTE).await;
    app.signal(ADD, 100).await;
    assert_eq!(app.completed().await.n, 111);
    assert_eq!(seen(&app, "undo charge"), [11, 11]);
}

#[tokio::test(start_paused = true)]
async fn another_branch_does_not_change_what_a_retry_of_an_item_sees() {
    let app = app(|plan| {
        plan.for_each("items", Data::items, |plan| {
            plan.parallel("both")
                .branch(|plan| _ = plan.work("charge").retry(Retry::forever().every(MINUTE)))
                .branch(|plan| plan.set("raise", |item| item.n *= 10));
        })
        .keep(|data, items| data.n = items.iter().map(|item| item.n).sum());
    })
    .await;
    app.world.next("charge", [Answer::Fail, Answer::Fail]);
    app.start(2).await;
    assert_eq!(app.completed().await.n, 30);
    assert_eq!(seen(&app, "charge"), [1, 2, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_step_can_ask_for_fresh_data() {
    let app = app(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.work("poll").fresh_data();
    })
    .await;
    app.world.next("poll", [Answer::Fail]);
    app.start(1).await;
    app.signal(ADD, 2).await;
    app.completed().await;
    assert_eq!(seen(&app, "poll"), [1, 3]);
}
