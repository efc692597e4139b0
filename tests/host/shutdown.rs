//! The grace period, and what `shutdown` reports.

use std::time::Duration;

use futures::FutureExt;
use redrive::{Engine, Error, Outcome, Plan, Saga, Started};
use redrive_testkit::{Fault, Hold, Rig};
use tokio::time::{Instant, sleep};

use crate::common::Score;
use crate::till::{Deed, Sale, Till};
use crate::{HOUR, Held, MINUTE, SECOND, builder, events_of};

async fn with_running_job() -> (Rig, Engine, Hold) {
    let (rig, step) = (Rig::default(), Hold::default());
    let engine = rig.open(builder().job(Held(step.clone()))).await.unwrap();
    engine.job::<Held>("a").start(()).await.unwrap();
    (rig, engine, step)
}

#[tokio::test(start_paused = true)]
async fn the_grace_period_that_ends_first_counts() {
    for (first, second, expected) in [(HOUR, Duration::ZERO, MINUTE), (MINUTE * 2, HOUR, MINUTE * 2)] {
        let (_rig, engine, _step) = with_running_job().await;
        let began = Instant::now();
        assert!(engine.shutdown(first).now_or_never().is_none());
        sleep(MINUTE).await;
        engine.shutdown(second).await.unwrap();
        assert_eq!(began.elapsed().as_secs(), expected.as_secs());
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_an_engine_that_is_shutting_down_keeps_its_grace_period() {
    let (rig, engine, step) = with_running_job().await;
    assert!(engine.shutdown(HOUR).now_or_never().is_none());
    drop(engine);
    sleep(MINUTE).await;
    step.release();
    sleep(SECOND).await;
    rig.open(builder().job(Held(step.clone()))).await.unwrap();
    assert_eq!(step.count(), 1);
}

struct Twice;

impl Saga for Twice {
    const NAME: &str = "twice";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        for name in ["first", "second"] {
            plan.step(name, async |_, _, _| {
                sleep(SECOND).await;
                Ok(())
            })
            .keep(|count, ()| *count += 1);
        }
    }
}

/// Its step calls the engine a minute after it began.
struct Caller(Engine);

impl Saga for Caller {
    const NAME: &str = "caller";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("call", async |Self(engine), _, ()| {
            sleep(MINUTE).await;
            engine.entity::<Till>("a").ask((1, Deed::Deposit)).await?.unwrap();
            engine.records::<Score>().put("a", &Score(1), 0).await?;
            let other = engine.saga::<Twice>("other");
            assert_eq!(other.start(0).await?, Started::Created);
            assert_eq!(other.outcome().await?, Outcome::Completed(2));
            // This one needs a message, which waits for the next `open`.
            let sale = engine.saga::<Sale>("sale");
            sale.start(1).await?;
            assert!(matches!(sale.outcome().await, Err(Error::ShuttingDown)));
            Ok(())
        });
    }
}

#[tokio::test(start_paused = true)]
async fn in_the_grace_period_a_running_step_can_call_the_engine_and_nothing_else_can() {
    let build = || {
        let builder = builder().saga(Twice);
        let caller = Caller(builder.handle());
        builder.saga(caller)
    };
    let rig = Rig::default();
    let engine = rig.open(build()).await.unwrap();
    engine.saga::<Caller>("run").start(()).await.unwrap();
    let began = Instant::now();
    assert!(engine.shutdown(HOUR).now_or_never().is_none());
    sleep(SECOND).await;
    assert!(matches!(engine.entity::<Till>("a").ask((2, Deed::Deposit)).await, Err(Error::ShuttingDown)));
    engine.shutdown(HOUR).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 62);

    let engine = rig.open(build()).await.unwrap();
    assert_eq!(engine.saga::<Caller>("run").view().await.unwrap().outcome, Some(Outcome::Completed(())));
    assert_eq!(events_of(&engine, "a").await, 1);
}

#[tokio::test(start_paused = true)]
async fn shutdown_says_so_when_its_last_commits_do_not_end() {
    let (rig, engine, step) = with_running_job().await;
    let _never = rig.store().hold_next_commit();
    step.release();
    let error = engine.shutdown(SECOND).await.unwrap_err();
    assert!(
        matches!(error, Error::OutcomeUnknown(_)) && error.to_string().contains("last commits"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_result_is_offered_to_a_failing_store_until_the_grace_period_ends() {
    for (failures, calls) in [(3, 1), (usize::MAX, 2)] {
        let (rig, engine, step) = with_running_job().await;
        rig.store().next_commits(failures, Fault::io());
        step.release();
        engine.shutdown(MINUTE).await.unwrap();
        rig.store().heal();
        rig.open(builder().job(Held(step.clone()))).await.unwrap();
        assert_eq!(step.count(), calls);
    }
}
