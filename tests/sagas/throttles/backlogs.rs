//! `max_concurrent` and `Limit::Steps` under more work than they admit.

use std::sync::{Arc, OnceLock};

use redrive::{Limit, StepError};

use super::*;

/// How long a run of another type takes from its start to its end.
async fn time_of_another_type(app: &App) -> Duration {
    let (other, began) = (app.engine.saga::<Child>("other"), app.rig.clock().now());
    other.start(Data::default()).await.unwrap();
    completed(&other).await;
    app.rig.clock().now().since(began)
}

#[tokio::test(start_paused = true)]
async fn hung_steps_of_one_type_stop_no_other() {
    let app = app(|plan| _ = plan.work("s")).await;
    app.world.always("s", Answer::Hang);
    app.start_many("a", 1100).await;
    assert_eq!(app.world.calls().len(), 1024 - 64);
    assert_eq!(time_of_another_type(&app).await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn bulk_runs_delay_no_other_type() {
    let app = app(|plan| _ = plan.work("s")).await;
    app.world.always("s", Answer::Take(SECOND));
    app.start_many("a", 20_000).await;
    app.pass(SECOND + SECOND / 2).await;
    assert_eq!(time_of_another_type(&app).await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn types_take_turns_within_a_small_limit_and_can_use_all_of_it() {
    let mut app = app(|plan| _ = plan.work("s")).await;
    app.reopen_with(app.builder().limit(Limit::Steps, 2)).await;
    app.world.always("s", Answer::Take(SECOND));
    app.start_many("a", 100).await;
    assert_eq!(app.world.calls().len(), 2);
    assert!(time_of_another_type(&app).await <= SECOND * 2);
}

#[tokio::test(start_paused = true)]
async fn steps_that_await_runs_of_another_type_do_not_deadlock() {
    let engine = Arc::new(OnceLock::<Engine>::new());
    let for_steps = engine.clone();
    let app = app(move |plan| {
        let engine = for_steps.clone();
        plan.step("await", async move |_, cx, _| {
            let inner = engine.get().unwrap().saga::<Child>(cx.id());
            inner.start(Data::default()).await?;
            inner.outcome().await.map(drop).map_err(StepError::from)
        });
    })
    .await;
    engine.set(app.engine.clone()).unwrap();
    app.start_many("a", 1100).await;
    for number in 0..1100 {
        completed(&app.run_of(&format!("a{number}"))).await;
    }
    assert_eq!(app.world.calls_of("c2").len(), 1100);
}

/// The bytes that reopening reads, with `runs` that came due behind a limit of four.
async fn read_by_reopening(runs: usize) -> usize {
    let mut app = app(|plan| {
        plan.sleep("nap", MINUTE);
        plan.work("s").max_concurrent(4);
    })
    .await;
    app.world.always("s", Answer::Hang);
    app.start_many("a", runs).await;
    app.pass(MINUTE * 2).await;
    assert_eq!(app.world.calls().len(), 4);
    let before = app.rig.store().traffic().bytes_read;
    app.crash().await;
    app.pass(SECOND).await;
    assert_eq!(app.world.calls().len(), 8);
    app.rig.store().traffic().bytes_read - before
}

#[tokio::test(start_paused = true)]
async fn reopening_does_not_load_those_who_wait() {
    let (few, many) = (read_by_reopening(300).await, read_by_reopening(3000).await);
    assert!(many < few + few / 2, "{few} bytes, then {many}");
}

#[tokio::test(start_paused = true)]
async fn free_permits_cost_no_commit() {
    let commits = async |app: App| {
        let before = app.rig.store().traffic().commits;
        app.start(0).await;
        app.completed().await;
        app.rig.store().traffic().commits - before
    };
    assert_eq!(commits(app(|plan| plan.line(&["s1", "s2"])).await).await, 3);
    let throttled = app(|plan| {
        plan.work("s1").throttle(ONE);
        plan.work("s2").max_concurrent(1);
    });
    assert_eq!(commits(throttled.await).await, 3);
}
