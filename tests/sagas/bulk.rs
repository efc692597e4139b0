//! Repairing many runs, and repairing with no engine to reach.

use std::time::Duration;

use redrive::admin::{Action, Admin, Filter, Repair, RepairStatus, Repaired};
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

/// The log of actions, the latest first: each entry's id, action, and whether it was refused.
async fn logged(admin: &Admin) -> Vec<(String, String, bool)> {
    let records = admin.actions(None, usize::MAX).await.unwrap().into_iter();
    records.map(|record| (record.address.id().to_owned(), record.action, record.refusal.is_some())).collect()
}

fn entry(id: &str, action: &str, is_refused: bool) -> (String, String, bool) {
    (id.to_owned(), action.to_owned(), is_refused)
}

#[tokio::test(start_paused = true)]
async fn a_bulk_repair_has_one_entry_in_the_log_and_one_in_each_history() {
    let app = with_runs(300).await;
    app.start(0).await;
    let (admin, patch) = (app.engine.admin(), Repair::patch(r#"{"n": -1}"#).reason("the new price"));
    app.order(Action::Pause).await.unwrap();
    repair_all(&admin, &patch.clone().dry_run()).await;
    admin.repair_all(&Filter::default().id_prefix("none"), &patch, |_, _| {}).await.unwrap();
    admin.repair_all(&Filter::default().id_prefix("run").unfinished(), &patch, |_, _| {}).await.unwrap();
    app.order(Action::Resume).await.unwrap();
    let bulk = entry("", r#"amend, in bulk: unfinished, id begins with "run""#, false);
    assert_eq!(logged(&admin).await, [entry("run", "resume", false), bulk, entry("run", "pause", false)]);
    assert_says(format!("{:?}", admin.run(app.run.address()).await.unwrap().history), &["the new price"]);
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn what_a_bulk_action_passes_on_to_children_shares_its_entry() {
    let parent = |plan: &mut Plan<Flow>| _ = plan.child::<Child>("kid", Data::clone);
    let app = App::with_child(parent, |plan| _ = plan.work("c1").at_most_once()).await;
    app.world.always("c1", Answer::Fail);
    app.start(0).await;
    let (admin, parents) = (app.engine.admin(), Filter::default().type_name("flow"));
    admin.in_bulk(&parents).await.unwrap().act(app.run.address(), Action::Skip, None).await.unwrap();
    app.settle().await;
    app.completed().await;
    assert_eq!(logged(&admin).await, [entry("", "skip, in bulk: all", false)]);
}

#[tokio::test(start_paused = true)]
async fn a_stored_bulk_action_has_one_entry_and_one_for_each_refusal() {
    let mut app = with_runs(3).await;
    let admin = offline(&app).await;
    admin.act(app.engine.saga::<Flow>("run-001").address(), Action::Cancel, None).await.unwrap();
    repair_all(&admin, &Repair::patch(r#"{"n": "one"}"#)).await;
    let bulk = admin.in_bulk(&Filter::default()).await.unwrap();
    for id in ["run-000", "run-002"] {
        bulk.act(app.engine.saga::<Flow>(id).address(), Action::Pause, None).await.unwrap();
    }
    app.reopen().await;
    app.pass(MINUTE).await;
    let admin = app.engine.admin();
    let (refused, done): (Vec<_>, Vec<_>) = logged(&admin).await.into_iter().partition(|entry| entry.2);
    assert_eq!(done, [entry("run-001", "cancel", false), entry("", "pause, in bulk: all", false)]);
    assert_eq!(refused.len(), 3);
    let of_run = admin.actions(Some(app.engine.saga::<Flow>("run-002").address()), 9).await.unwrap();
    assert_says(format!("{of_run:?}"), &["amend", "does not fit"]);
    assert_eq!(app.listed(Status::Paused).await.len(), 2);
}
