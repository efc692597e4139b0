//! Crashes, shutdowns and storage errors, none of which is a failure of the saga.

use redrive::StoreError;
use redrive::admin::Action;
use redrive::store::Read;
use redrive_testkit::{CrashTest, Fault, Operation};

use crate::support::*;

/// The actions, with repeats of one key taken as one.
fn distinct_actions(world: &World) -> Vec<String> {
    let mut calls = world.calls();
    assert!(calls.iter().all(|call| call.attempt <= 2));
    calls.dedup_by(|one, other| one.key == other.key);
    calls.into_iter().map(|call| call.action).collect()
}

fn crash_test() -> CrashTest<World> {
    CrashTest::new(World::default, |world| Engine::builder().saga(Flow::new(world, four_steps)))
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_commit_repeats_at_most_the_step_in_flight() {
    let crashes = crash_test()
        .run(async |engine, world| {
            let run = engine.saga::<Flow>("run");
            run.start(Data::of(0)).await?;
            let outcome = run.outcome().await?;
            assert!(matches!(outcome, Outcome::Completed(data) if data.notes == ["s1", "s2", "s3", "s4"]));
            assert_eq!(distinct_actions(world), ["s1", "s2", "s3", "s4"]);
            assert!(world.calls().len() <= 5);
            Ok(())
        })
        .await;
    assert_eq!(crashes, 10);
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_commit_of_a_compensation_goes_on_backwards() {
    crash_test()
        .run(async |engine, world| {
            world.always("s4", Answer::Reject);
            let run = engine.saga::<Flow>("run");
            run.start(Data::of(0)).await?;
            let Outcome::Compensated(cause) = run.outcome().await? else { panic!("s4 rejects") };
            // An attempt that the crash cut off may have applied, whatever the next one says.
            let in_doubt = cause.failure().unwrap().outcome_unknown;
            let undos = &["undo s4", "undo s3", "undo s2", "undo s1"][usize::from(!in_doubt)..];
            assert_eq!(distinct_actions(world), [&["s1", "s2", "s3", "s4"], undos].concat());
            assert!(world.calls_of("undo s2").iter().all(|call| call.output.as_deref() == Some("s2")));
            Ok(())
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_step_with_no_recorded_outcome_is_undone_and_not_run_again() {
    let mut app = app(four_steps).await;
    app.world.always("s3", Answer::Hang);
    app.start(0).await;
    app.run.cancel().await.unwrap();
    app.crash().await;
    assert_eq!(app.world.actions(), ["s1", "s2", "s3", "undo s3", "undo s2", "undo s1"]);
    assert_eq!(app.world.calls_of("undo s3")[0].output, None);
}

#[tokio::test(start_paused = true)]
async fn a_finished_run_recovers_to_the_same_outcome_and_runs_nothing() {
    for answer in [Answer::Succeed, Answer::Reject] {
        let mut app = app(four_steps).await;
        app.world.always("s4", answer);
        app.start(0).await;
        let before = (outcome(&app.run).await, app.world.actions());
        app.crash().await;
        app.pass(HOUR).await;
        assert_eq!((outcome(&app.run).await, app.world.actions()), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_restored_from_a_snapshot_wakes_unprompted_and_can_undo_all_that_came_before() {
    let mut app = app(|plan| {
        plan.repeat(
            "turns",
            |data| data.n < 20,
            |plan| {
                plan.set("count", |data| data.n += 1);
                plan.work("turn");
                plan.sleep("nap", SECOND);
            },
        );
        plan.work("last");
    })
    .await;
    app.world.next("last", [Answer::Hang, Answer::Reject]);
    app.start(0).await;
    app.pass(MINUTE).await;
    app.crash().await;
    assert_eq!(app.world.calls_of("last").len(), 2);
    app.compensated().await;
    let (last, turns) = (app.world.calls_of("last"), app.world.calls_of("turn"));
    assert_eq!(last[0].key, last[1].key);
    let undone = app.world.calls_of("undo turn").into_iter().map(|call| call.step_key);
    assert!(undone.eq(turns.into_iter().rev().map(|call| call.key)));
}

#[tokio::test(start_paused = true)]
async fn shutdown_fails_nothing_and_every_run_goes_on_at_the_next_open() {
    let mut app = app(|plan| {
        plan.work("first");
        plan.choose("kind")
            .when("waits", |data| data.n == 0, |plan| _ = plan.wait("signal", GO))
            .when(
                "sleeps",
                |data| data.n == 1,
                |plan| {
                    plan.sleep("nap", HOUR);
                    plan.work("woken");
                },
            )
            .otherwise(|plan| _ = plan.work("slow").retry(Retry::never()));
    })
    .await;
    app.world.next("slow", [Answer::Hang]);
    let mut waiting = Vec::new();
    for n in 0..3 {
        let run = app.engine.saga::<Flow>(n.to_string());
        run.start(Data::of(n)).await.unwrap();
        waiting.push(tokio::spawn(async move { run.outcome().await }));
    }
    app.pass(MINUTE * 10).await;
    app.engine.shutdown(SECOND).await.unwrap();
    for caller in waiting {
        assert!(matches!(caller.await.unwrap(), Err(Error::ShuttingDown)));
    }
    app.pass(MINUTE * 5).await;
    app.reopen().await;
    app.engine.saga::<Flow>("0").signal(GO, 1).await.unwrap();
    for n in 0..3 {
        completed(&app.engine.saga::<Flow>(n.to_string())).await;
    }
    assert_eq!(app.world.actions()[3..], ["slow", "slow", "woken"]);
    assert_eq!(app.world.millis("woken"), [HOUR.as_millis()]);
    let slow = app.world.calls_of("slow");
    assert_eq!(slow[0].key, slow[1].key);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_ends_within_the_grace_period_is_confirmed_and_the_next_waits() {
    let mut app = app(four_steps).await;
    app.world.next("s1", [Answer::Take(SECOND)]);
    app.start(0).await;
    app.engine.shutdown(MINUTE).await.unwrap();
    assert_eq!(app.world.actions(), ["s1"]);
    app.reopen().await;
    assert_eq!(app.world.actions(), ["s1", "s2", "s3", "s4"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_caught_in_three_crashes_is_delayed_and_after_ten_is_stuck() {
    let mut app = app(|plan| _ = plan.work("s1").retry(Retry::never())).await;
    app.world.next("s1", vec![Answer::Hang; 10]);
    app.start(0).await;
    for crashes in 1..10 {
        app.crash().await;
        assert_eq!(app.world.calls().len(), crashes + usize::from(crashes < 3), "after crash {crashes}");
        app.pass(MINUTE).await;
        assert_eq!(app.world.calls().len(), crashes + 1);
    }
    app.crash().await;
    assert_says(app.stuck().await, &["the process died during 10 attempts"]);
    app.order(Action::Retry).await.unwrap();
    assert_eq!(app.completed().await.notes, ["s1"]);
}

#[tokio::test(start_paused = true)]
async fn clean_shutdowns_are_not_counted_as_crashes() {
    let mut app = app(|plan| _ = plan.work("s1").retry(Retry::never())).await;
    app.world.next("s1", vec![Answer::Hang; 12]);
    app.start(0).await;
    for _ in 0..12 {
        app.reopen().await;
    }
    assert_eq!((app.status().await, app.world.calls().len()), (Status::Completed, 13));
}

#[tokio::test(start_paused = true)]
async fn downtime_does_not_use_up_a_retry_deadline() {
    let mut app = app(|plan| _ = plan.work("s1").retry(Retry::default().deadline(MINUTE))).await;
    app.world.next("s1", [Answer::Hang]);
    app.start(0).await;
    app.crash_for(HOUR).await;
    assert_eq!(app.completed().await.notes, ["s1"]);
}

#[tokio::test(start_paused = true)]
async fn a_storage_error_undoes_nothing() {
    for fault in [Fault::io(), Fault::io_after_landing(), Fault::full(), Fault::Reject] {
        let app = app(|plan| {
            plan.work("s1").retry(Retry::never());
            plan.work("s2").retry(Retry::never());
        })
        .await;
        app.world.next("s1", [Answer::Take(SECOND)]);
        app.start(0).await;
        app.rig.store().next_commits(15, fault);
        assert_eq!(app.completed().await.notes, ["s1", "s2"]);
        assert!(app.world.actions().iter().all(|action| !action.starts_with("undo")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_goes_on_through_a_reload_and_its_result_is_taken() {
    let app = app(|plan| {
        plan.on_signal(GO, |_, _| {});
        four_steps(plan);
    })
    .await;
    app.world.next("s1", [Answer::Take(MINUTE)]);
    app.start(0).await;
    app.rig.store().next_commits(1, Fault::io());
    assert!(matches!(app.run.signal(GO, 1).await, Err(Error::OutcomeUnknown(_))));
    assert_eq!(app.status().await, Status::Running);
    app.pass(MINUTE).await;
    app.completed().await;
    assert_eq!(app.world.actions(), ["s1", "s2", "s3", "s4"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_commit_repeats_no_step_and_leaves_none_in_doubt() {
    let faults = [Fault::io(), Fault::io_after_landing(), Fault::Reject];
    for (fault, commit) in
        faults.into_iter().flat_map(|fault| (0..3).map(move |commit| (fault.clone(), commit)))
    {
        let app = app(|plan| {
            plan.work("s1").at_most_once();
            plan.work("s2").at_most_once();
        })
        .await;
        let mut commits = 0..;
        app.rig.store().set_policy(move |operation| {
            (matches!(operation, Operation::Commit(_)) && commits.next() == Some(commit))
                .then(|| fault.clone())
        });
        while app.run.start(Data::of(0)).await.is_err() {}
        app.completed().await;
        assert_eq!(app.world.actions(), ["s1", "s2"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outcome_reaches_its_caller_though_the_last_commit_reports_an_error_and_the_run_is_forgotten() {
    let app = App::<FLEETING>::new(|plan| _ = plan.work("s1")).await;
    let step = app.world.hold("s1");
    app.start(0).await;
    let run = app.run.clone();
    let waiting = tokio::spawn(async move { completed(&run).await });
    app.pass(SECOND).await;
    app.rig.store().next_commits(1, Fault::io_after_landing());
    let reload = app.rig.store().hold_next_read();
    step.release();
    reload.reached(1).await;
    app.rig.clock().jump_to(app.rig.clock().now() + HOUR * 2);
    reload.release();
    assert_eq!(waiting.await.unwrap().notes, ["s1"]);
    app.pass(SECOND).await;
    assert!(matches!(app.run.view().await, Err(Error::NotFound { .. })));
}

#[tokio::test(start_paused = true)]
async fn whoever_awaits_a_run_that_can_no_longer_be_recovered_is_told() {
    let app = app(|plan| _ = plan.wait("go", GO)).await;
    app.start(0).await;
    let run = app.run.clone();
    let waiting = tokio::spawn(async move { run.outcome().await });
    app.pass(SECOND).await;
    app.rig.store().set_policy(|operation| {
        matches!(operation, Operation::Read(Read::Events { .. }))
            .then(|| Fault::Fail(StoreError::damaged("a bit")))
    });
    assert!(app.run.signal(GO, 1).await.is_err());
    assert_says(waiting.await.unwrap().unwrap_err(), &["damaged"]);
}

#[tokio::test(start_paused = true)]
async fn a_view_starts_no_step_that_a_cancel_beside_it_prevents() {
    let app = app(four_steps).await;
    let (_, view, _) = tokio::join!(app.run.start(Data::of(0)), app.run.view(), app.run.cancel());
    assert_eq!(view.unwrap().status, Status::Compensated);
    assert!(app.world.actions().is_empty());
}

#[tokio::test(start_paused = true)]
async fn open_does_not_read_a_run_that_only_waits() {
    let mut app = app(|plan| {
        plan.work("s1");
        plan.wait("go", GO).within(HOUR);
    })
    .await;
    app.start(0).await;
    let (reads, seen) = std::sync::mpsc::channel();
    app.rig.store().set_policy(move |operation| {
        match operation {
            Operation::Read(Read::Events { .. }) => reads.send("read").unwrap(),
            Operation::Commit(_) => reads.send("write").unwrap(),
            _ => {}
        }
        None
    });
    app.crash().await;
    app.pass(MINUTE).await;
    assert_eq!(seen.try_iter().count(), 0);
    app.signal(GO, 1).await;
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), ["read", "write"]);
}
