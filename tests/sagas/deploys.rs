//! Runs in flight under a new build.

use redrive::admin::Action;
use redrive::{Format, Saga, SagaOptions, Started};
use redrive_testkit::{CrashTest, Rig};
use serde::{Deserialize, Serialize};

use crate::support::*;

fn loan(plan: &mut Plan<Flow>) {
    plan.work("score");
    plan.wait("approved", GO).keep(Data::note);
    plan.work("pay");
}

async fn waiting_loan() -> App {
    let app = app(loan).await;
    app.start(0).await;
    app
}

#[tokio::test(start_paused = true)]
async fn a_change_to_another_saga_does_not_touch_a_run() {
    let mut app = waiting_loan().await;
    app.deploy_child(|plan| plan.line(&["other"])).await;
    app.signal(GO, 1).await;
    assert_eq!(app.completed().await.notes, ["score", "1", "pay"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_follows_the_plan_it_began_with_and_a_new_run_the_new_one() {
    let mut app = waiting_loan().await;
    app.deploy(|plan| {
        plan.line(&["audit", "pay", "score"]);
        plan.retired(|plan| _ = plan.wait("approved", GO).keep(Data::note));
    })
    .await;
    app.signal(GO, 1).await;
    assert_eq!(app.completed().await.notes, ["score", "1", "pay"]);
    let new = app.engine.saga::<Flow>("new");
    new.start(Data::of(0)).await.unwrap();
    assert_eq!(completed(&new).await.notes, ["audit", "pay", "score"]);
    assert_eq!(app.world.actions(), ["score", "pay", "audit", "pay", "score"]);
}

#[tokio::test(start_paused = true)]
async fn a_deploy_at_any_commit_runs_one_plan_or_the_other() {
    let reversed = |plan: &mut Plan<Flow>| plan.line(&["s4", "s3", "new", "s2", "s1"]);
    CrashTest::new(World::default, |world| Engine::builder().saga(Flow::new(world, four_steps)))
        .then_deploy(move |world| Engine::builder().saga(Flow::new(world, reversed)))
        .run(async |engine, _| {
            let run = engine.saga::<Flow>("run");
            let started = run.start(Data::of(0)).await?;
            let Outcome::Completed(Data { notes, .. }) = run.outcome().await? else { panic!() };
            let is_new = started == Started::Created && notes == ["s4", "s3", "new", "s2", "s1"];
            assert!(is_new || notes == ["s1", "s2", "s3", "s4"], "{notes:?}");
            Ok(())
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_run_of_a_type_that_is_not_registered_is_blocked_and_keeps_its_signal() {
    let mut app = waiting_loan().await;
    app.reopen_with(Engine::builder()).await;
    assert_says(app.listed(Status::Blocked).await.remove(0).1.unwrap(), &["flow", "not registered"]);
    app.signal(GO, 1).await;
    app.pass(HOUR).await;
    app.reopen().await;
    assert_eq!(app.world.actions(), ["score", "pay"], "it goes on by itself");
    assert_eq!(app.completed().await.notes, ["score", "1", "pay"]);
}

#[tokio::test(start_paused = true)]
async fn a_build_that_lacks_what_a_run_needs_blocks_it_at_open_and_says_what() {
    type Build = fn(&mut Plan<Flow>);
    let builds: [(&str, Build); 5] = [
        ("its plan has \"score\", and this build has not", |plan| plan.line(&["pay"])),
        ("\"score\" was a `step` and is now a `set`", |plan| plan.set("score", |_| {})),
        ("\"score\" has lost its undo", |plan| _ = plan.without_undo("score")),
        ("\"score\" has moved", |plan| _ = plan.for_each("all", Data::items, |plan| plan.line(&["score"]))),
        ("\"approved\" was for \"go\" and is now for \"add\"", |plan| {
            plan.work("score");
            plan.wait("approved", ADD);
        }),
    ];
    let mut app = waiting_loan().await;
    for (reason, build) in builds {
        app.deploy(build).await;
        assert_says(app.listed(Status::Blocked).await.remove(0).1.unwrap(), &[reason, "plan.retired"]);
        assert_says(app.blocked().await, &[reason]);
    }
    assert_says(app.order(Action::Skip).await.unwrap_err(), &["only another build"]);
    app.deploy(loan).await;
    assert_eq!(app.listed(Status::Waiting).await, [("run".to_owned(), None)]);
    assert_eq!(app.world.actions(), ["score"]);
}

#[tokio::test(start_paused = true)]
async fn a_finished_run_needs_none_of_its_old_nodes() {
    let mut app = waiting_loan().await;
    app.signal(GO, 1).await;
    let data = app.completed().await;
    app.deploy(four_steps).await;
    assert_eq!(app.completed().await, data);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_of_a_blocked_run_is_carried_out_by_the_build_that_mends_it() {
    let mut app = waiting_loan().await;
    app.deploy(four_steps).await;
    app.run.cancel().await.unwrap();
    app.blocked().await;
    app.deploy(|plan| {
        four_steps(plan);
        plan.retired(loan);
    })
    .await;
    assert_eq!(app.world.actions(), ["score", "undo score"]);
}

#[tokio::test(start_paused = true)]
async fn a_sleep_that_ends_while_the_run_is_blocked_ends_under_the_build_that_mends_it() {
    let napping = |plan: &mut Plan<Flow>| {
        plan.sleep("nap", MINUTE);
        plan.work("woken");
    };
    let mut app = app(napping).await;
    app.start(0).await;
    app.deploy(four_steps).await;
    app.pass(HOUR).await;
    app.deploy(napping).await;
    assert_eq!(app.world.actions(), ["woken"]);
}

#[tokio::test(start_paused = true)]
async fn a_keep_that_panics_blocks_the_run_and_its_step_is_not_run_again() {
    let mut app = app(|plan| {
        plan.work("s1").keep(|data, _| {
            data.note("half done");
            panic!("a bug");
        });
    })
    .await;
    app.start(0).await;
    assert_says(app.blocked().await, &["\"s1\" panicked: a bug"]);
    app.deploy(|plan| plan.line(&["s1"])).await;
    assert_eq!(app.completed().await.notes, ["s1"]);
    assert_eq!(app.world.actions(), ["s1"]);
}

#[tokio::test(start_paused = true)]
async fn an_old_run_takes_its_retries_and_undos_from_the_new_build() {
    let mut app = app(|plan| _ = plan.without_undo("s1").retry(Retry::forever().every(HOUR))).await;
    app.world.always("s1", Answer::Fail);
    app.start(0).await;
    app.deploy(|plan| _ = plan.work("s1").retry(Retry::default().attempts(2))).await;
    assert!(app.compensated().await.not_undone.is_empty());
    assert_eq!(app.world.actions(), ["s1", "s1", "undo s1"]);
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Cents {
    cents: u64,
}

fn from_euros() -> Format<Cents> {
    Format::json().version(2).upcast(1, |euros: u64| Cents { cents: euros * 100 })
}

/// The first build counts in whole euros.
struct InEuros;

impl Saga for InEuros {
    const NAME: &str = "price";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("quote", async |_, _, _| Ok(20_u64)).undo(async |_, _, _, _| Ok(()));
        plan.sleep("nap", HOUR);
        plan.wait("tip", Signal::<u64>::new("tip"));
        plan.step("bill", async |_, _, _| Ok(()));
    }
}

/// The second counts in cents. Of its upcasters for input, data, signal and output, it lacks the
/// one with the number `LACKS`.
struct InCents<const LACKS: usize>;

impl<const LACKS: usize> InCents<LACKS> {
    fn format<const WHICH: usize>() -> Format<Cents> {
        if WHICH == LACKS { Format::json().version(2) } else { from_euros() }
    }
}

impl<const LACKS: usize> Saga for InCents<LACKS> {
    const NAME: &str = "price";
    type Input = Cents;
    type Data = Cents;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("quote", async |_, _, _| Ok(Cents { cents: 0 }))
            .output_format(Self::format::<4>())
            .undo(async |_, _, total, quote| Err(redrive::StepError::reject_with("seen", &(total, quote))));
        plan.sleep("nap", HOUR);
        plan.wait("tip", Signal::new("tip").format(Self::format::<3>))
            .keep(|total, tip| total.cents += tip.cents);
        plan.step("bill", async |_, _, _| Err::<(), _>(redrive::StepError::reject("no")));
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().input_format(Self::format::<1>()).data_format(Self::format::<2>())
    }
}

async fn blocked_without<const LACKS: usize>(rig: &Rig, node: &str) {
    let engine = rig.open(Engine::builder().saga(InCents::<LACKS>)).await.unwrap();
    let outcome = outcome(&engine.saga::<InCents<LACKS>>("run")).await;
    let Outcome::Blocked(reason) = outcome else { panic!("{outcome:?}") };
    assert_says(reason, &[node, ".upcast(1"]);
    engine.shutdown(SECOND).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn input_data_signals_and_outputs_are_upcast_and_a_missing_upcaster_only_blocks() {
    let rig = Rig::default();
    let engine = rig.open(Engine::builder().saga(InEuros)).await.unwrap();
    engine.saga::<InEuros>("run").start(5).await.unwrap();
    engine.saga::<InEuros>("run").signal(Signal::new("tip"), 1_u64).await.unwrap();
    rig.clock().advance(SECOND).await;
    engine.shutdown(SECOND).await.unwrap();

    blocked_without::<2>(&rig, "\"tip\"").await;
    blocked_without::<3>(&rig, "\"tip\"").await;
    blocked_without::<4>(&rig, "\"quote\"").await;

    let engine = rig.open(Engine::builder().saga(InCents::<0>)).await.unwrap();
    let run = engine.saga::<InCents<0>>("run");
    assert_eq!(run.start(Cents { cents: 500 }).await.unwrap(), Started::Existing);
    let Outcome::Stuck { failure, .. } = outcome(&run).await else { panic!("the undo rejects") };
    assert_eq!(failure.detail(), Some((Cents { cents: 600 }, Cents { cents: 2000 })));
}
