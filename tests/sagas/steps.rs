//! Steps: their order, keys, retries and limits.

use std::collections::BTreeSet;

use redrive::{Job, JobOptions, Limit, StepContext, StepError};
use redrive_testkit::Rig;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_step_runs_once_in_order_and_its_output_is_kept() {
    let app = app(four_steps).await;
    app.start(0).await;
    assert_eq!(app.completed().await.notes, ["s1", "s2", "s3", "s4"]);
    assert_eq!(app.world.actions(), ["s1", "s2", "s3", "s4"]);
    assert_eq!(app.world.calls_of("s3")[0].data.notes, ["s1", "s2"]);
}

#[tokio::test(start_paused = true)]
async fn three_steps_cost_four_commits() {
    let app = app(|plan| plan.line(&["s1", "s2", "s3"])).await;
    let before = app.rig.store().traffic().commits;
    app.start(0).await;
    app.completed().await;
    assert_eq!(app.rig.store().traffic().commits - before, 4);
}

#[tokio::test(start_paused = true)]
async fn a_step_does_not_run_until_its_start_is_on_disk() {
    let app = app(four_steps).await;
    let (hold, run) = (app.rig.store().hold_next_commit(), app.run.clone());
    let start = tokio::spawn(async move { run.start(Data::of(0)).await });
    app.pass(MINUTE).await;
    assert!(app.world.calls().is_empty() && !start.is_finished());
    hold.release();
    start.await.unwrap().unwrap();
    assert_eq!(app.completed().await.notes.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_shared_by_the_attempts_of_one_step_and_by_nothing_else() {
    let app = app(|plan| {
        plan.repeat(
            "turns",
            |data| data.n < 2,
            |plan| {
                plan.set("count", |data| data.n += 1);
                plan.work("turn");
                plan.for_each("items", Data::items, |plan| plan.line(&["item"]));
            },
        );
        plan.work("last");
    })
    .await;
    app.world.next("last", [Answer::Fail, Answer::Fail]);
    app.world.always("last", Answer::Reject);
    app.start(0).await;
    app.compensated().await;
    let other = app.engine.saga::<Flow>("other");
    other.start(Data::of(0)).await.unwrap();
    outcome(&other).await;

    let (calls, last) = (app.world.calls(), app.world.calls_of("last"));
    assert_eq!(last[..3].iter().map(|call| call.attempt).collect::<Vec<_>>(), [1, 2, 3]);
    assert!(last[..3].iter().all(|call| call.key == last[0].key && call.step_key == call.key));
    assert_eq!(calls.iter().map(|call| &call.key).collect::<BTreeSet<_>>().len(), calls.len() - 2);
    for undo in calls.iter().filter(|call| call.action.starts_with("undo")) {
        let step = calls.iter().find(|step| step.key == undo.step_key).unwrap();
        assert_eq!((format!("undo {}", step.action), &step.run), (undo.action.clone(), &undo.run));
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_a_step_is_tried_30_times_with_delays_doubling_from_200_ms_to_a_minute() {
    let app = app(four_steps).await;
    app.world.always("s1", Answer::Fail);
    app.start(0).await;
    assert_says(app.failure().await, &["calling s1: connection reset", "out of attempts"]);
    let times = app.world.millis("s1");
    assert_eq!(times.len(), 30);
    let delays: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    for (failures, delay) in delays.iter().enumerate() {
        let least = (200 << failures).min(60_000);
        assert!((least..=least + least / 5 + 2).contains(delay), "delay {failures} was {delay} ms");
    }
    assert_ne!(delays[27], delays[28], "the delays have no jitter");
}

#[tokio::test(start_paused = true)]
async fn retry_after_waits_as_asked_and_uses_up_no_attempt() {
    let app = app(|plan| _ = plan.work("s1").retry(Retry::never())).await;
    app.world.next("s1", [Answer::Defer(MINUTE), Answer::Defer(SECOND)]);
    app.start(0).await;
    app.completed().await;
    assert_eq!(app.world.millis("s1"), [0, 60_000, 61_000]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_deadline_bounds_retry_after_and_what_never_applied_is_not_undone() {
    let app = app(|plan| _ = plan.work("s1").retry(Retry::default().deadline(MINUTE))).await;
    app.world.always("s1", Answer::Defer(SECOND * 25));
    app.start(0).await;
    let failure = app.failure().await;
    assert_says(&failure, &["out of time"]);
    assert!(!failure.outcome_unknown);
    assert_eq!(app.world.actions(), ["s1", "s1", "s1"]);
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_step_is_sent_once_a_tick_until_its_deadline_and_then_undone() {
    let retry = Retry::forever().every(MILLISECOND * 300).deadline(MILLISECOND * 1300);
    let app = app(move |plan| {
        plan.work("s1");
        plan.work("s2").retry(retry);
    })
    .await;
    app.world.always("s2", Answer::Fail);
    app.start(0).await;
    assert!(app.failure().await.outcome_unknown);
    assert_eq!(app.world.millis("s2"), [0, 300, 600, 900, 1200]);
    assert_eq!(app.world.actions()[6..], ["undo s2", "undo s1"]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_deadline_cuts_off_an_attempt_that_hangs() {
    let app = app(|plan| _ = plan.work("s1").retry(Retry::default().deadline(MINUTE))).await;
    app.world.always("s1", Answer::Hang);
    app.start(0).await;
    assert_says(app.failure().await, &["timed out", "out of time"]);
    assert_eq!(app.world.actions(), ["s1", "undo s1"]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_and_a_timeout_are_attempts_that_are_retried() {
    let app = app(|plan| _ = plan.work("s1").timeout(SECOND * 10).retry(Retry::default().attempts(3))).await;
    app.world.next("s1", [Answer::Panic, Answer::Hang]);
    app.start(0).await;
    assert_eq!(app.completed().await.notes, ["s1"]);
    let history = app.engine.admin().run(app.run.address()).await.unwrap().history;
    let errors = history.into_iter().filter(|entry| entry.event == "attempt failed");
    let errors: Vec<_> = errors.filter_map(|entry| entry.detail).collect();
    assert_eq!(errors, ["it panicked: s1 blew up", "it timed out after 10s"]);
}

async fn start_six_slow_runs(app: &App) {
    app.world.always("s1", Answer::Take(SECOND));
    for id in 0..6 {
        app.engine.saga::<Flow>(id.to_string()).start(Data::of(id)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn max_concurrent_bounds_a_step_across_runs() {
    let app = app(|plan| _ = plan.work("s1").max_concurrent(2)).await;
    start_six_slow_runs(&app).await;
    app.pass(MINUTE).await;
    assert_eq!(app.world.millis("s1"), [0, 0, 1000, 1000, 2000, 2000]);
    assert_eq!(app.listed(Status::Completed).await.len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_waits_for_a_permit_has_not_started() {
    let mut app = app(|plan| _ = plan.work("s1").at_most_once()).await;
    app.reopen_with(app.builder().limit(Limit::Steps, 2)).await;
    start_six_slow_runs(&app).await;
    app.engine.saga::<Flow>("5").cancel().await.unwrap();
    app.crash().await;
    app.pass(MINUTE).await;
    assert_eq!(app.listed(Status::Stuck).await.len(), 2);
    assert_eq!(app.listed(Status::Completed).await.len(), 3);
    assert_eq!(app.listed(Status::Compensated).await.len(), 1);
    assert_eq!(app.world.actions(), ["s1"; 5]);
}

struct Mailer(World);

impl Job for Mailer {
    const NAME: &str = "mailer";
    type Input = Data;

    async fn run(&self, cx: &StepContext, input: &Data) -> Result<(), StepError> {
        self.0.call("mail".to_owned(), cx, input, None).await.map(drop)
    }

    fn options() -> JobOptions<Self> {
        JobOptions::default().retry(Retry::default().attempts(2).every(SECOND)).timeout(MINUTE)
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_is_a_saga_of_one_step() {
    let (rig, world) = (Rig::default(), World::default());
    let engine = rig.open(Engine::builder().job(Mailer(world.clone()))).await.unwrap();
    world.next("mail", [Answer::Hang, Answer::Succeed, Answer::Fail, Answer::Fail]);
    let (first, second) = (engine.job::<Mailer>("first"), engine.job::<Mailer>("second"));
    first.start(Data::of(1)).await.unwrap();
    assert_eq!(completed(&first).await, Data::of(1));
    second.start(Data::of(2)).await.unwrap();
    assert!(matches!(outcome(&second).await, Outcome::Compensated(cause) if cause.not_undone == ["run"]));
    assert_eq!(world.millis("mail"), [0, 61_000, 61_000, 62_000]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_panics_as_its_timeout_drops_it_has_failed_an_attempt() {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("dropped");
        }
    }

    let app = app(|plan| {
        plan.step("s1", async |_, _, _| {
            let _bomb = Bomb;
            std::future::pending::<Result<(), _>>().await
        })
        .timeout(SECOND)
        .retry(Retry::never());
    })
    .await;
    app.start(0).await;
    assert_eq!(app.run.view().await.unwrap().outcome, None);
    assert_says(app.failure().await, &["panicked: dropped"]);
    assert!(matches!(app.run.view().await.unwrap().outcome, Some(Outcome::Compensated(_))));
}
