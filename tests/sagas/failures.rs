//! What is undone, in which order, and when a run needs a person instead.

use redrive::Limit;
use redrive::admin::Action;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_rejection_undoes_the_earlier_steps_in_reverse_and_not_itself() {
    let app = app(four_steps).await;
    app.world.always("s3", Answer::Reject);
    app.start(0).await;
    let failure = app.failure().await;
    assert_eq!((&*failure.step, &*failure.message, failure.detail()), ("s3", "s3 said no", Some(402)));
    assert!(!failure.outcome_unknown && !failure.undo);
    assert_eq!(app.world.actions(), ["s1", "s2", "s3", "undo s2", "undo s1"]);
    let undo = &app.world.calls_of("undo s1")[0];
    assert_eq!(undo.output.as_deref(), Some("s1"));
    assert_eq!(undo.data.notes, ["s1", "s2"], "an undo sees the current data");
}

#[tokio::test(start_paused = true)]
async fn a_step_is_undone_without_an_output_if_any_attempt_may_have_applied() {
    for doubt in [Answer::Fail, Answer::Panic, Answer::Hang] {
        let app = app(|plan| {
            plan.work("s1");
            plan.work("s2").timeout(SECOND);
        })
        .await;
        app.world.next("s2", [doubt, Answer::Reject]);
        app.start(0).await;
        assert!(app.failure().await.outcome_unknown);
        assert_eq!(app.world.actions(), ["s1", "s2", "s2", "undo s2", "undo s1"]);
        assert_eq!(app.world.calls_of("undo s2")[0].output, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_of_unknown_outcome_that_has_no_undo_is_listed() {
    let app = app(|plan| {
        plan.without_undo("s1");
        plan.without_undo("s2").retry(Retry::never());
    })
    .await;
    app.world.always("s2", Answer::Fail);
    app.start(0).await;
    assert_eq!(app.compensated().await.not_undone, ["s2"]);
}

#[tokio::test(start_paused = true)]
async fn the_settle_delay_comes_only_before_the_undo_of_an_unknown_outcome() {
    let mut app = app(|plan| {
        plan.work("s1").settle(HOUR);
        plan.work("s2").settle(MINUTE).retry(Retry::never());
    })
    .await;
    app.world.always("s2", Answer::Fail);
    app.start(0).await;
    app.crash_for(SECOND * 20).await;
    app.compensated().await;
    assert_eq!((app.world.millis("undo s2"), app.world.millis("undo s1")), (vec![60_000], vec![60_000]));
}

#[tokio::test(start_paused = true)]
async fn cancelling_waits_for_the_attempt_in_flight_and_never_interrupts_an_undo() {
    let app = app(|plan| plan.line(&["flight", "hotel", "car"])).await;
    let (hotel, undo) = (app.world.hold("hotel"), app.world.hold("undo hotel"));
    app.world.next("undo flight", [Answer::Fail]);
    app.start(0).await;
    app.run.cancel().await.unwrap();
    app.run.cancel().await.unwrap();
    app.pass(HOUR).await;
    assert_eq!(app.world.actions(), ["flight", "hotel"]);
    assert_eq!(app.status().await, Status::Compensating);
    hotel.release();
    undo.reached(1).await;
    app.run.cancel().await.unwrap();
    undo.release();
    assert_eq!(app.compensated().await.trigger, Trigger::Cancelled);
    assert_eq!(app.world.actions(), ["flight", "hotel", "undo hotel", "undo flight", "undo flight"]);
    assert_eq!(app.world.calls_of("undo hotel")[0].output.as_deref(), Some("hotel"));
    app.run.cancel().await.expect("cancelling is safe to repeat");
}

#[tokio::test(start_paused = true)]
async fn cancelling_does_not_wait_for_a_retry_or_a_sleep() {
    let app = app(|plan| {
        plan.parallel("both")
            .branch(|plan| plan.sleep("nap", HOUR))
            .branch(|plan| _ = plan.work("s1").retry(Retry::forever().every(HOUR)));
    })
    .await;
    app.world.always("s1", Answer::Fail);
    app.start(0).await;
    app.run.cancel().await.unwrap();
    app.compensated().await;
    assert_eq!(app.world.millis("undo s1"), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_run_is_undone_at_its_deadline() {
    let mut app = App::<HURRIED>::new(|plan| {
        plan.work("s1");
        plan.wait("approval", GO);
    })
    .await;
    app.start(0).await;
    app.crash_for(MINUTE).await;
    assert_eq!(app.compensated().await.trigger, Trigger::Deadline);
    assert_eq!(app.world.millis("undo s1"), [HOUR.as_millis()]);
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_rejects_leaves_the_run_stuck_until_it_is_retried() {
    let mut app = app(four_steps).await;
    app.world.always("s4", Answer::Reject);
    app.world.next("undo s2", [Answer::Reject]);
    app.start(0).await;
    let stuck = outcome(&app.run).await;
    let Outcome::Stuck { failure, compensating: Some(Trigger::Failed(cause)), .. } = &stuck else {
        panic!("{stuck:?}")
    };
    assert_eq!(failure.to_string(), r#"the undo of "s2" failed: undo s2 said no"#);
    assert_eq!(cause.to_string(), r#""s4" failed: s4 said no"#);

    app.crash().await;
    app.pass(HOUR).await;
    assert_eq!(outcome(&app.run).await, stuck);
    assert_eq!(app.world.actions()[4..], ["undo s3", "undo s2"]);

    app.order(Action::Retry).await.unwrap();
    assert!(app.compensated().await.not_undone.is_empty());
    assert_eq!(app.world.actions()[6..], ["undo s2", "undo s1"]);
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_runs_out_of_attempts_can_be_skipped_and_is_then_listed() {
    let app = app(|plan| {
        plan.work("s1");
        plan.work("s2").undo_retry(Retry::default().attempts(2));
        plan.ensure("never", |_| false);
    })
    .await;
    app.world.always("undo s2", Answer::Fail);
    app.start(0).await;
    assert_says(app.stuck().await, &["the undo of \"s2\"", "out of attempts"]);
    app.order(Action::Skip).await.unwrap();
    assert_eq!(app.compensated().await.not_undone, ["s2"]);
    assert_eq!(app.world.actions(), ["s1", "s2", "undo s2", "undo s2", "undo s1"]);
}

#[tokio::test(start_paused = true)]
async fn an_undo_retries_without_limit_and_needs_attention_after_ten_failures() {
    let app = app(four_steps).await;
    app.world.always("s2", Answer::Reject);
    app.world.next("undo s1", vec![Answer::Fail; 100]);
    app.start(0).await;
    while app.world.calls_of("undo s1").len() < 10 {
        assert_eq!(app.listed(Status::Compensating).await, [("run".to_owned(), None)]);
        app.pass(SECOND).await;
    }
    let problem = app.listed(Status::Compensating).await.remove(0).1.unwrap();
    assert_says(problem, &["the undo of \"s1\" has failed 10 times", "connection reset"]);
    app.compensated().await;
    assert_eq!(app.world.calls_of("undo s1").len(), 101);
    assert_eq!(app.listed(Status::Compensated).await, [("run".to_owned(), None)]);
}

fn fallback(plan: &mut Plan<Flow>) {
    plan.work("s1").retry(Retry::never()).or_else(|data, failure| data.note(&failure.message));
    plan.work("s2");
}

#[tokio::test(start_paused = true)]
async fn or_else_folds_a_rejection_into_the_data_and_goes_on() {
    let app = app(fallback).await;
    app.world.always("s1", Answer::Reject);
    app.start(0).await;
    assert_eq!(app.completed().await.notes, ["s1 said no", "s2"]);
    assert_eq!(app.world.actions(), ["s1", "s2"]);
}

#[tokio::test(start_paused = true)]
async fn or_else_first_undoes_an_unknown_outcome_and_it_is_not_undone_again() {
    let app = app(fallback).await;
    app.world.always("s1", Answer::Fail);
    app.world.always("s2", Answer::Reject);
    app.start(0).await;
    assert_eq!(app.failure().await.step, "s2");
    assert_eq!(app.world.actions(), ["s1", "undo s1", "s2"]);
}

fn once_only(plan: &mut Plan<Flow>) {
    plan.work("s1").at_most_once().timeout(MINUTE);
    plan.work("s2");
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_at_most_once_step_waits_for_a_person() {
    let choices = [
        (Action::Retry, &["s1", "s1", "s2"][..]),
        (Action::Skip, &["s1", "s2"]),
        (Action::Cancel, &["s1", "undo s1"]),
    ];
    for (choice, actions) in choices {
        let mut app = app(once_only).await;
        app.world.next("s1", [Answer::Hang]);
        app.start(0).await;
        app.crash().await;
        assert_says(app.stuck().await, &["at most once", "retry, skip or cancel"]);
        app.order(choice).await.unwrap();
        outcome(&app.run).await;
        assert_eq!(app.world.actions(), actions);
    }
}

#[tokio::test(start_paused = true)]
async fn an_at_most_once_step_is_repeated_only_when_it_is_known_not_to_have_applied() {
    for doubt in [Answer::Fail, Answer::Panic, Answer::Hang] {
        let app = app(once_only).await;
        app.world.next("s1", [Answer::Defer(SECOND), doubt]);
        app.start(0).await;
        assert!(app.stuck().await.outcome_unknown);
        app.pass(HOUR).await;
        assert_eq!(app.world.actions(), ["s1", "s1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn after_the_point_of_no_return_nothing_is_undone() {
    let app = App::<HURRIED>::new(|plan| {
        plan.work("s1");
        plan.point_of_no_return("paid");
        plan.work("s2");
        plan.ensure("never", |_| false);
    })
    .await;
    app.world.next("s2", [Answer::Reject]);
    app.start(0).await;
    assert_eq!(app.stuck().await.step, "s2");
    assert_says(app.run.cancel().await.unwrap_err(), &["point of no return"]);
    app.pass(HOUR * 2).await;
    app.order(Action::Retry).await.unwrap();
    assert_eq!(app.stuck().await.step, "never");
    app.order(Action::Skip).await.unwrap();
    app.completed().await;
    assert_eq!(app.world.actions(), ["s1", "s2", "s2"]);
}

const MEBIBYTE: usize = 1 << 20;

/// Data that encodes to `bytes`.
fn padded(bytes: usize) -> Data {
    Data { n: 0, notes: vec!["x".repeat(bytes - r#"{"n":0,"notes":[""]}"#.len())] }
}

#[tokio::test(start_paused = true)]
async fn an_input_or_a_signal_may_fill_the_payload_limit_and_not_exceed_it() {
    const TEXT: Signal<String> = Signal::new("text");
    let mut app = app(|plan| {
        plan.wait("go", GO);
        plan.wait("text", TEXT)
            .keep(|data, text| *data = Data::of((data.notes[0].len() + text.len()) as i64));
    })
    .await;
    app.reopen_with(app.builder().limit(Limit::PayloadBytes, MEBIBYTE)).await;
    assert_says(app.run.start(padded(MEBIBYTE + 1)).await.unwrap_err(), &["1048577", "1048576"]);
    assert!(matches!(app.run.view().await, Err(Error::NotFound { .. })));
    app.run.start(padded(MEBIBYTE)).await.unwrap();
    assert_says(app.run.signal(TEXT, "y".repeat(MEBIBYTE - 1)).await.unwrap_err(), &["1048577", "1048576"]);
    app.run.signal(TEXT, "y".repeat(MEBIBYTE - 2)).await.unwrap();
    app.reopen().await;
    app.signal(GO, 0).await;
    assert_eq!(app.completed().await.n as usize, padded(MEBIBYTE).notes[0].len() + MEBIBYTE - 2);
}

#[tokio::test(start_paused = true)]
async fn an_output_over_the_payload_limit_is_not_retried_and_shows_in_the_status() {
    let mut app = app(|plan| {
        plan.work("s1").keep(|_, _| {});
        plan.work("s2");
    })
    .await;
    app.reopen_with(app.builder().limit(Limit::PayloadBytes, MEBIBYTE)).await;
    app.world.always("s1", Answer::Bytes(MEBIBYTE));
    app.world.always("s2", Answer::Bytes(MEBIBYTE + 1));
    app.start(0).await;
    assert_says(app.stuck().await, &["\"s2\"", "1048577", "1048576"]);
    app.reopen().await;
    app.pass(HOUR).await;
    app.run.cancel().await.unwrap();
    app.compensated().await;
    assert_eq!(app.world.actions(), ["s1", "s2", "undo s2", "undo s1"]);
    assert_eq!(app.world.calls_of("undo s1")[0].output.as_ref().unwrap().len(), MEBIBYTE - 2);
}
