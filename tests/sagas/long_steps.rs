//! Steps that take long: being told to stop, heartbeats, and attempts that hang.

use std::time::Duration;

use redrive::admin::Action;
use redrive::{FailureKind, StepContext, StepError, Stop};
use redrive_testkit::Fault;
use tokio::time::sleep;

use crate::support::*;

fn slow<const TYPE: usize>(plan: &mut Plan<Flow<TYPE>>) {
    plan.line(&["s1", "slow"]);
}

fn told<const TYPE: usize>(app: &App<TYPE>) -> Vec<Stop> {
    app.world.stops().into_iter().map(|(_, stop)| stop).collect()
}

/// Counts to the data's number, one a `pace`, from where it had come. Returns where it began.
async fn count(cx: &StepContext, data: &Data, pace: Duration) -> Result<i64, StepError> {
    let from = cx.last_heartbeat()?.unwrap_or(0);
    for done in from + 1..=data.n {
        sleep(pace).await;
        cx.heartbeat(&done)?;
    }
    Ok(from)
}

fn counting(plan: &mut Plan<Flow>) {
    plan.step("count", async |_, cx, data| count(cx, data, MINUTE).await).keep(Data::note);
}

async fn progress(app: &App) -> Vec<i64> {
    app.run
        .view()
        .await
        .unwrap()
        .heartbeats
        .iter()
        .map(|heartbeat| heartbeat.value.decode().unwrap())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_step_hears_of_a_cancel_and_is_undone_at_once_by_an_undo_that_is_not_told() {
    let app = app(slow).await;
    app.world.always("slow", Answer::UntilStopped);
    app.world.always("undo s1", Answer::UntilStopped);
    app.start(0).await;
    app.run.cancel().await.unwrap();
    app.pass(MINUTE).await;
    assert_eq!(app.world.actions(), ["s1", "slow", "undo slow", "undo s1"]);
    assert_eq!(told(&app), [Stop::Cancelled]);
}

#[tokio::test(start_paused = true)]
async fn a_step_hears_of_the_deadline_and_of_a_failure_beside_it() {
    let hurried = App::<HURRIED>::new(slow).await;
    hurried.world.always("slow", Answer::UntilStopped);
    hurried.start(0).await;
    assert_eq!(hurried.compensated().await.trigger, Trigger::Deadline);
    assert_eq!(told(&hurried), [Stop::Deadline]);

    let app =
        app(|plan| _ = plan.parallel("both").branch(slow).branch(|plan| plan.line(&["b1", "b2"]))).await;
    app.world.always("slow", Answer::UntilStopped);
    app.world.always("b2", Answer::Reject);
    app.start(0).await;
    assert_eq!(app.failure().await.kind, FailureKind::Rejected);
    assert_eq!(told(&app), [Stop::Failed]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_stops_for_a_shutdown_ends_it_early_and_uses_up_no_attempt() {
    let mut app = app(|plan| _ = plan.work("slow").retry(Retry::default().attempts(1))).await;
    app.world.next("slow", [Answer::UntilStopped]);
    app.start(0).await;
    let began = app.rig.clock().now();
    app.engine.shutdown(HOUR).await.unwrap();
    assert!(app.rig.clock().now().since(began) < SECOND);
    app.reopen().await;
    app.completed().await;
    assert_eq!(told(&app), [Stop::Shutdown]);
}

#[tokio::test(start_paused = true)]
async fn a_step_is_told_even_if_the_cancels_commit_reports_a_failure() {
    let app = app(slow).await;
    app.world.always("slow", Answer::UntilStopped);
    app.start(0).await;
    app.rig.store().next_commits(1, Fault::io_after_landing());
    app.run.cancel().await.unwrap_err();
    app.compensated().await;
    assert_eq!(told(&app), [Stop::Cancelled]);
}

#[tokio::test(start_paused = true)]
async fn with_a_grace_period_a_step_that_goes_on_is_dropped_and_undone() {
    let app = app(|plan| _ = plan.work("slow").stop_grace(MINUTE)).await;
    app.world.always("slow", Answer::Hang);
    app.start(0).await;
    app.pass(HOUR).await;
    app.run.cancel().await.unwrap();
    app.compensated().await;
    assert_eq!(app.world.millis("undo slow"), [(HOUR + MINUTE).as_millis()]);
    assert_says(&app.history("attempt failed").await[0], &["dropped 60s after", "cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn work_resumes_from_its_heartbeat_after_a_crash_and_leaves_no_row() {
    let mut app = app(counting).await;
    app.start(10).await;
    app.pass(MINUTE * 4 + SECOND).await;
    assert_eq!(progress(&app).await, [4]);
    assert_eq!(app.engine.admin().run(app.run.address()).await.unwrap().heartbeats[0].step, "count");
    app.assert_sound().await;
    app.crash().await;
    assert_eq!(progress(&app).await, [4]);
    assert_eq!(app.completed().await.notes, ["4"]);
    assert_eq!(app.engine.admin().run(app.run.address()).await.unwrap().heartbeats, []);
}

#[tokio::test(start_paused = true)]
async fn each_item_and_each_turn_has_a_heartbeat_of_its_own() {
    let mut app = app(|plan| {
        plan.for_each(
            "items",
            |_| vec![Data::of(2), Data::of(5)],
            |plan| {
                plan.repeat("twice", |data| data.notes.len() < 2, counting);
            },
        )
        .keep(|data, items| data.notes = items.into_iter().flat_map(|item| item.notes).collect());
    })
    .await;
    app.start(0).await;
    app.pass(MINUTE * 3 + SECOND).await;
    assert_eq!(progress(&app).await, [1, 3]);
    app.crash().await;
    assert_eq!(app.completed().await.notes, ["0", "1", "3", "0"]);
}

#[tokio::test(start_paused = true)]
async fn heartbeats_are_coalesced_do_not_grow_the_history_and_show_in_watch() {
    let app =
        app(|plan| _ = plan.step("count", async |_, cx, data| count(cx, data, MILLISECOND).await)).await;
    app.start(10_000).await;
    let (before, mut watch, mut seen) =
        (app.rig.store().traffic().commits, app.run.watch().await.unwrap(), vec![]);
    while let Some(view) = watch.next().await {
        seen.extend(
            view.unwrap().heartbeats.iter().map(|heartbeat| heartbeat.value.decode::<i64>().unwrap()),
        );
    }
    assert!(seen.len() >= 9 && seen.is_sorted(), "{seen:?}");
    assert!(app.rig.store().traffic().commits - before <= 12);
    let history = app.engine.admin().run(app.run.address()).await.unwrap().history;
    assert!(history.last().unwrap().sequence <= 5, "{history:?}");
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_is_on_disk_at_once_and_the_last_heartbeat_goes_with_a_failure() {
    let mut app = app(|plan| {
        plan.step("work", async |_, cx: &StepContext, _| match cx.last_heartbeat::<i64>()? {
            None => {
                cx.heartbeat(&1)?;
                cx.checkpoint(&2).await?;
                cx.checkpoint(&3).await?;
                cx.heartbeat(&4)?;
                std::future::pending().await
            }
            Some(3) => {
                cx.heartbeat(&5)?;
                Err("broken")?
            }
            Some(other) => Ok(other),
        })
        .keep(Data::note);
    })
    .await;
    app.start(0).await;
    app.crash().await;
    assert_eq!(app.completed().await.notes, ["5"]);
}

#[tokio::test(start_paused = true)]
async fn heartbeat_timeout_ends_only_a_silent_attempt() {
    let app = app(|plan| {
        plan.step("count", async |_, cx, data| {
            count(cx, data, MINUTE).await?;
            std::future::pending::<Result<(), _>>().await
        })
        .heartbeat_timeout(MINUTE * 2)
        .retry(Retry::default().attempts(1));
    })
    .await;
    app.start(10).await;
    app.pass(MINUTE * 12 - SECOND).await;
    assert_eq!(app.status().await, Status::Running);
    app.pass(SECOND * 2).await;
    assert_eq!(app.status().await, Status::Compensated);
    let failure = app.failure().await;
    assert_eq!((failure.kind, failure.outcome_unknown), (FailureKind::OutOfAttempts, true));
    assert_says(failure, &["no heartbeat for 120s"]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_attempt_is_listed_after_a_day_and_interrupt_ends_it_alone() {
    let app = app(|plan| {
        plan.parallel("all")
            .branch(slow)
            .branch(counting)
            .branch(|plan| _ = plan.work("timed").timeout(HOUR * 99));
    })
    .await;
    app.world.next("slow", [Answer::Hang]);
    app.world.always("timed", Answer::Take(HOUR * 30));
    app.start(25 * 60).await;
    app.pass(HOUR * 24 - SECOND).await;
    assert_eq!(app.problems().await, [""; 0]);
    app.pass(MINUTE).await;
    assert_says(&app.problems().await[0], &["\"slow\"", "silent for 24h", "interrupt"]);
    app.order(Action::Interrupt).await.unwrap();
    app.pass(MINUTE).await;
    assert_eq!(app.problems().await, [""; 0]);
    assert_eq!(app.history("attempt failed").await, ["an operator interrupted it"]);
    assert_eq!(app.completed().await.notes, ["s1", "slow", "0", "timed"]);
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_ends_a_silence_and_the_next_silence_is_listed_again() {
    let mut app = app(counting).await;
    app.reopen_with(app.builder().attention_after_silence(SECOND * 40)).await;
    app.start(5).await;
    app.pass(SECOND * 10).await;
    for listed in [0, 1, 0, 1] {
        assert_eq!(app.problems().await.len(), listed);
        app.pass(if listed == 0 { SECOND * 40 } else { SECOND * 20 }).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_holds_up_an_undoing_is_listed_after_an_hour() {
    let app = App::<HURRIED>::new(|plan| _ = plan.work("slow").timeout(HOUR * 99)).await;
    app.world.always("slow", Answer::Hang);
    app.start(0).await;
    app.pass(HOUR * 2 - SECOND).await;
    assert_eq!(app.problems().await, [""; 0]);
    app.pass(MINUTE).await;
    assert_says(&app.problems().await[0], &["\"slow\"", "held up an undoing for 1h"]);
    app.order(Action::Interrupt).await.unwrap();
    app.pass(MINUTE).await;
    assert_eq!(app.status().await, Status::Compensated);
    assert_eq!(app.world.actions(), ["slow", "undo slow"]);
}

#[tokio::test(start_paused = true)]
async fn interrupt_tells_the_step_and_is_refused_with_nothing_in_flight() {
    let app = app(|plan| {
        plan.work("slow").at_most_once();
    })
    .await;
    app.world.always("slow", Answer::UntilStopped);
    app.start(0).await;
    app.order(Action::Interrupt).await.unwrap();
    assert!(app.stuck().await.outcome_unknown);
    assert_eq!(told(&app), [Stop::Operator]);
    assert_says(app.order(Action::Interrupt).await.unwrap_err(), &["no attempt in flight"]);
}
