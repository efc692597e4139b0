//! Repairing many runs, and repairing with no engine to reach.

use std::time::Duration;

use redrive::admin::{Admin, Filter, Repair, RepairStatus, Repaired};
use redrive_testkit::Fault;

use crate::support::*;

fn waiting(plan: &mut Plan<Flow>) {
    plan.work("charge");
    plan.wait("go", GO);
}

async fn with_runs(count: i64) -> App {
    let app = app(waiting).await;
    for n in 0..count {
        app.engine.saga::<Flow>(format!("run-{n:03}")).start(Data::of(n)).await.unwrap();
    }
    app.settle().await;
    app
}

/// What came of each run, which is `None` where it refused.
async fn repair_all(admin: &Admin, repair: &Repair) -> Vec<Option<RepairStatus>> {
    let mut results = Vec::new();
    let report = |_: &_, result: Result<Repaired, _>| results.push(result.ok().map(|done| done.status));
    admin.repair_all(&Filter::default(), repair, report).await.unwrap();
    results
}

/// Shuts the engine down, and gives what an operator has then.
async fn offline(app: &App) -> Admin {
    app.engine.shutdown(Duration::ZERO).await.unwrap();
    Admin::of_store(app.rig.store().clone())
}

#[tokio::test(start_paused = true)]
async fn a_bulk_repair_that_is_interrupted_and_repeated_counts_once_for_each_run() {
    let mut app = with_runs(600).await;
    let raise = Repair::amend::<Flow>(|data| data.n += 1000).reason("the new price");
    let (admin, mut reported) = (app.engine.admin(), 0);
    let everything = Filter::default();
    let interrupt = |_: &_, _| {
        reported += 1;
        if reported == 1 {
            app.rig.store().next_commits(usize::MAX, Fault::io_after_landing());
        }
    };
    assert!(admin.repair_all(&everything, &raise, interrupt).await.is_err());
    app.rig.kill(&app.engine).await;
    app.rig.store().heal();
    app.reopen().await;

    let results = repair_all(&app.engine.admin(), &raise).await;
    assert_eq!([results[0], results[599]], [RepairStatus::Needless, RepairStatus::Done].map(Some));
    for n in 0..600 {
        assert_eq!(app.engine.saga::<Flow>(format!("run-{n:03}")).view().await.unwrap().data.n, n + 1000);
    }
    let results = repair_all(&app.engine.admin(), &raise.reason("once more")).await;
    assert_eq!(results, [Some(RepairStatus::Done); 600]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_refuses_is_reported_and_holds_up_no_other() {
    let app = with_runs(3).await;
    app.engine.saga::<Flow>("run-001").cancel().await.unwrap();
    app.settle().await;
    let results = repair_all(&app.engine.admin(), &Repair::patch(r#"{"n": 9}"#)).await;
    assert_eq!(results, [Some(RepairStatus::Done), None, Some(RepairStatus::Done)]);
}

#[tokio::test(start_paused = true)]
async fn with_no_engine_a_repair_is_stored_once_and_says_what_was_not_checked() {
    let mut app = with_runs(2).await;
    let (admin, again) = (offline(&app).await, Repair::rewind().and_patch(r#"{"n": 7}"#).reason("again"));
    let first = app.engine.saga::<Flow>("run-000").address().clone();
    let rehearsed = admin.repair(&first, &again.clone().dry_run()).await.unwrap();
    assert_eq!(rehearsed.undoes, ["charge"]);
    assert_says(rehearsed.unchecked.concat(), &["at_most_once", "fits the application's type"]);
    assert_eq!(repair_all(&admin, &again).await, [Some(RepairStatus::Stored); 2]);
    repair_all(&admin, &again).await;

    app.reopen().await;
    app.pass(MINUTE).await;
    assert_eq!(Vec::from_iter(app.world.calls_of("charge").iter().map(|call| call.data.n)), [0, 1, 7, 7]);
    assert_eq!(app.engine.admin().count_messages(&Filter::default()).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stored_repair_that_the_engine_refuses_is_listed_with_the_cause() {
    let mut app = app(waiting).await;
    app.start(1).await;
    offline(&app).await.repair(app.run.address(), &Repair::patch(r#"{"n": "one"}"#)).await.unwrap();
    app.reopen().await;
    app.pass(MINUTE).await;
    assert_says(
        format!("{:?}", app.engine.admin().actions(None, 1).await.unwrap()),
        &["amend", "does not fit"],
    );
    assert_eq!(app.data().await.n, 1);
}
