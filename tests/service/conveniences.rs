//! What an application would otherwise write by hand.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use redrive::admin::Filter;
use redrive::store::Store;
use redrive::{
    Engine, Format, Headers, Job, MemoryStore, Outcome, Plan, Retry, Saga, Snapshots, Status, StepContext,
    StepError, Stop, Trigger,
};
use redrive_testkit::{Fault, Rig, TestContext, envelope};
use serde_json::json;

use crate::common::{HOUR, MINUTE, SECOND, assert_mentions};
use crate::trip::{Command, Desk, Seen};

/// It sleeps for a minute, and refuses nothing but 0.
struct Double;

impl Saga for Double {
    const NAME: &str = "double";
    type Input = u32;
    type Data = u32;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.sleep("think", MINUTE);
        plan.step(
            "double",
            async |_, _, number| {
                if *number == 0 { Err(StepError::reject("nothing")) } else { Ok(number * 2) }
            },
        )
        .keep(|number, doubled| *number = doubled);
    }
}

struct Flaky;

impl Job for Flaky {
    const NAME: &str = "flaky";
    type Input = ();

    async fn run(&self, cx: &StepContext, (): &()) -> Result<(), StepError> {
        cx.checkpoint(&cx.attempt()).await?;
        cx.stop_reason().map_or(Ok(()), Err)?;
        if cx.attempt() < 3 { Err("no answer".into()) } else { Ok(()) }
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_is_started_and_awaited_in_one_call_and_its_outcome_is_a_result() {
    let engine = Rig::on(MemoryStore::new()).open(Engine::builder().saga(Double)).await.unwrap();
    for _ in 0..2 {
        assert_eq!(engine.saga::<Double>("a").start_and_wait(2).await.unwrap().into_result(), Ok(4));
    }
    let error = engine.saga::<Double>("b").start_and_wait(0).await.unwrap().into_result().unwrap_err();
    assert!(matches!(error.outcome(), Outcome::Compensated(_)));
    assert_mentions(anyhow::Error::from(error), &["undone", "nothing"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_is_a_stream_that_ends_with_its_run() {
    let engine = Rig::on(MemoryStore::new()).open(Engine::builder().saga(Double)).await.unwrap();
    let run = engine.saga::<Double>("a");
    run.start(2).await.unwrap();
    let statuses: Vec<_> = run.watch().await.unwrap().map_ok(|view| view.status).try_collect().await.unwrap();
    assert_eq!((statuses.first(), statuses.last()), (Some(&Status::Waiting), Some(&Status::Completed)));
}

#[tokio::test(start_paused = true)]
async fn views_outcomes_health_and_what_an_operator_sees_are_serialised_with_their_values() {
    let engine = Rig::on(MemoryStore::new()).open(Seen::default().builder().saga(Double)).await.unwrap();
    let (run, desk, admin) = (engine.saga::<Double>("a"), engine.entity::<Desk>("a"), engine.admin());
    let outcome = run.start_and_wait(2).await.unwrap();
    desk.ask(Command::Note).await.unwrap().unwrap();
    let all = json!({
        "outcome": outcome,
        "view": run.view().await.unwrap(),
        "health": engine.health(),
        "runs": admin.runs(&Filter::default(), None, 1).await.unwrap(),
        "run": admin.run(run.address()).await.unwrap(),
        "entity": admin.entity(desk.address(), 1).await.unwrap(),
    });
    for (path, value) in [
        ("/outcome/Completed", json!(4)),
        ("/view/data", json!(4)),
        ("/health/role", json!("Active")),
        ("/runs/0/status", json!("completed")),
        ("/run/input", json!(2)),
        ("/run/history/4/value", json!(4)),
        ("/entity/events/0/sequence", json!(1)),
    ] {
        assert_eq!(all.pointer(path), Some(&value), "{path} in {all:#}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_command_that_is_sent_is_handled_once_though_the_engine_stops_at_once() {
    let (rig, seen) = (Rig::on(MemoryStore::new()), Seen::default());
    let engine = rig.open(seen.builder()).await.unwrap();
    engine.entity::<Desk>("a").send(Command::Note).await.unwrap();
    rig.store().next_commits(1000, Fault::io());
    let _ = engine.shutdown(Duration::ZERO).await;
    rig.store().heal();
    let engine = rig.open(seen.builder()).await.unwrap();
    rig.clock().advance(SECOND).await;
    assert_eq!(engine.admin().entity(engine.entity::<Desk>("a").address(), 9).await.unwrap().events.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn options_come_from_configuration_but_formats_do_not() {
    let (rig, deadline) = (Rig::on(MemoryStore::new()), SECOND);
    let builder = Engine::builder()
        .saga_with(Double, move |options| options.deadline(deadline).forget_after(MINUTE))
        .job_with(Flaky, |options| options.retry(Retry::never()))
        .entity_with(Desk::default(), |options| options.snapshots(Snapshots::every(1)));
    let engine = rig.open(builder).await.unwrap();
    let (run, desk) = (engine.saga::<Double>("a"), engine.entity::<Desk>("a"));
    assert!(
        matches!(run.start_and_wait(2).await.unwrap(), Outcome::Compensated(cause) if cause.trigger == Trigger::Deadline)
    );
    assert!(engine.job::<Flaky>("a").start_and_wait(()).await.unwrap().into_result().is_err());
    desk.ask(Command::Note).await.unwrap().unwrap();
    assert!(engine.admin().entity(desk.address(), 0).await.unwrap().snapshot.is_some());
    rig.clock().advance(HOUR).await;
    assert!(run.view().await.is_err());

    for builder in [
        Engine::builder().saga_with(Double, |options| options.data_format(Format::postcard())),
        Engine::builder().job_with(Flaky, |options| options.input_format(Format::json().version(2))),
        Engine::builder().entity_with(Desk::default(), |options| options.retire_event("old")),
    ] {
        assert_mentions(
            builder.open_store(MemoryStore::new()).await.unwrap_err(),
            &["change a format", "own `options`"],
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_can_be_shared_or_boxed_and_still_be_joined() {
    let shared = Arc::new(MemoryStore::new());
    let boxed: Box<dyn Store> = Box::new(shared.clone());
    let first = Engine::builder().saga(Double).join_store(shared).await.unwrap();
    let second = Engine::builder().saga(Double).join_store(boxed).await.unwrap();
    first.saga::<Double>("a").start(1).await.unwrap();
    assert_eq!(second.saga::<Double>("a").view().await.unwrap().data, 1);
}

#[tokio::test]
async fn a_step_and_a_handler_are_called_with_no_engine() {
    let cx = TestContext::new("order-17").attempt(3).headers(Headers::new().with("by", "ada")).build();
    Flaky.run(&cx, &()).await.unwrap();
    assert_eq!(
        (cx.id(), cx.last_heartbeat().unwrap(), cx.headers().get("by")),
        ("order-17", Some(3), Some("ada"))
    );
    assert_eq!(cx.key(), TestContext::new("order-17").build().key());
    assert_ne!(cx.key(), TestContext::new("order-18").build().key());
    assert_mentions(
        Flaky.run(&TestContext::new("a").stopped(Stop::Cancelled).build(), &()).await.unwrap_err(),
        &["cancelled"],
    );

    let event = envelope("ada", 7, "deposited");
    assert_eq!((&*event.id, event.sequence, event.event), ("ada", 7, "deposited"));
}
