//! Moving runs to a newer plan.

use std::collections::BTreeSet;

use redrive::admin::{Action, Repair, RepairStatus};

use crate::support::*;

fn old<const TYPE: usize>(plan: &mut Plan<Flow<TYPE>>) {
    plan.work("charge");
    plan.wait("go", GO);
    plan.work("ship");
}

fn screened<const TYPE: usize>(plan: &mut Plan<Flow<TYPE>>) {
    plan.required(|plan| _ = plan.work("screen"));
    old(plan);
}

async fn waiting() -> App {
    let app = app(old).await;
    app.start(0).await;
    app
}

#[tokio::test(start_paused = true)]
async fn a_run_takes_the_new_nodes_ahead_of_it_and_not_those_behind() {
    let mut app = waiting().await;
    assert_eq!(app.repair(Repair::migrate()).await.status, RepairStatus::Needless);
    app.deploy(|plan| {
        plan.line(&["greet", "charge"]);
        plan.wait("go", GO);
        plan.line(&["pack", "ship"]);
    })
    .await;
    for repair in [Repair::migrate().dry_run(), Repair::migrate()] {
        let repaired = app.repair(repair).await;
        assert_eq!([repaired.takes, repaired.behind], [["pack"], ["greet"]]);
    }
    app.crash().await;
    app.signal(GO, 0).await;
    assert_eq!(app.completed().await.notes, ["charge", "pack", "ship"]);
    assert_eq!(app.history("migrated").await, ["from plan 1 to 2"]);
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_step_that_has_begun_keeps_its_keys_and_no_other_gets_a_used_one() {
    let mut app = app(|plan| {
        plan.work("a");
        plan.work("b").retry(Retry::forever().every(HOUR));
    })
    .await;
    app.world.next("b", [Answer::Fail]);
    app.world.always("d", Answer::Reject);
    app.start(0).await;
    app.deploy(|plan| {
        plan.line(&["b", "c", "d"]);
        plan.retired(|plan| _ = plan.work("a"));
    })
    .await;
    assert_says(app.refusal(Repair::migrate()).await, &["has done \"a\"", "keep that node"]);

    app.deploy(|plan| plan.line(&["new", "a", "b", "c", "d"])).await;
    app.repair(Repair::migrate()).await;
    app.compensated().await;
    assert_eq!(app.world.actions(), ["a", "b", "b", "c", "d", "undo c", "undo b", "undo a"]);
    assert_eq!(app.world.keys_of("b"), [1, 1]);
    let calls = app.world.calls();
    assert_eq!([&calls[6].step_key, &calls[7].step_key], [&calls[1].key, &calls[0].key]);
    assert_eq!(BTreeSet::from_iter(calls.iter().map(|call| &call.key)).len(), calls.len() - 1);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_moves_to_a_used_position_gets_a_key_of_its_own() {
    let mut app = app(|plan| {
        plan.without_undo("a");
        plan.without_undo("b");
        plan.wait("go", GO);
    })
    .await;
    app.start(0).await;
    app.deploy(|plan| {
        plan.wait("go", GO);
        plan.work("c");
        plan.retired(|plan| ["a", "b"].into_iter().for_each(|name| _ = plan.without_undo(name)));
    })
    .await;
    app.repair(Repair::migrate()).await;
    app.signal(GO, 0).await;
    app.completed().await;
    assert_eq!(BTreeSet::from_iter(app.world.calls().into_iter().map(|call| call.key)).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_has_begun_keeps_its_id() {
    let parent = |plan: &mut Plan<Flow>| _ = plan.child::<Child>("kid", Data::clone);
    let mut app = App::with_child(parent, |plan| {
        plan.work("c1");
        plan.sleep("rest", HOUR);
    })
    .await;
    app.start(0).await;
    app.deploy(move |plan| {
        plan.work("first");
        parent(plan);
        plan.work("last");
    })
    .await;
    app.repair(Repair::migrate()).await;
    app.world.always("last", Answer::Reject);
    app.compensated().await;
    assert_eq!(app.world.actions(), ["c1", "last", "undo c1"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_migrates_past_a_required_node_takes_it_next_and_once() {
    let mut app = waiting().await;
    app.deploy(screened).await;
    let repaired = app.repair(Repair::migrate()).await;
    assert_eq!((repaired.takes, repaired.behind), (vec!["screen".to_owned()], vec![]));
    app.crash().await;
    app.signal(GO, 0).await;
    assert_eq!(app.completed().await.notes, ["charge", "screen", "ship"]);
}

#[tokio::test(start_paused = true)]
async fn the_answer_names_a_step_that_has_begun_and_so_comes_before_a_required_node() {
    let mut app = waiting().await;
    app.world.always("ship", Answer::Defer(HOUR));
    app.signal(GO, 0).await;
    app.deploy(screened).await;
    assert_says(app.repair(Repair::migrate()).await.notes.concat(), &["has begun \"ship\"", "rewind"]);
    app.repair(Repair::rewind_to("ship")).await;
    assert_eq!(app.world.actions(), ["charge", "ship", "screen", "ship"]);
}

#[tokio::test(start_paused = true)]
async fn a_required_node_that_fails_undoes_the_run() {
    let mut app = waiting().await;
    app.deploy(screened).await;
    app.repair(Repair::migrate()).await;
    app.world.always("screen", Answer::Reject);
    app.signal(GO, 0).await;
    app.compensated().await;
    assert_eq!(app.world.actions(), ["charge", "screen", "undo charge"]);
}

#[tokio::test(start_paused = true)]
async fn a_required_node_inside_another_is_refused_at_open() {
    let nested =
        plan_fault(|plan| _ = plan.when("w", |_| true, |plan| plan.required(|plan| _ = plan.work("a"))));
    assert_says(nested.await, &["required", "\"a\""]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_cannot_move_says_why() {
    let mut app = waiting().await;
    app.deploy(|plan| {
        plan.line(&["charge", "ship"]);
        plan.retired(|plan| _ = plan.wait("go", GO));
    })
    .await;
    assert_says(app.refusal(Repair::migrate().dry_run()).await, &["stands at \"go\"", "the new plan lacks"]);
    app.deploy(|plan| {
        plan.wait("go", GO);
        plan.line(&["charge", "ship"]);
    })
    .await;
    assert_says(app.refusal(Repair::migrate()).await, &["\"charge\"", "might run twice"]);
}

#[tokio::test(start_paused = true)]
async fn a_migration_frees_a_run_that_a_dropped_node_had_blocked() {
    let mut app = waiting().await;
    app.deploy(|plan| {
        plan.work("charge");
        plan.wait("go", GO);
        plan.work("ship-v2");
    })
    .await;
    app.blocked().await;
    app.repair(Repair::migrate()).await;
    app.signal(GO, 0).await;
    assert_eq!(app.completed().await.notes, ["charge", "ship-v2"]);
}

#[tokio::test(start_paused = true)]
async fn runs_migrate_by_themselves_at_a_deploy_after_which_retired_nodes_can_go() {
    let app = app(old).await;
    let ids = Vec::from_iter((0..600).map(|number| format!("run-{number}")));
    for id in &ids {
        app.engine.saga::<Flow>(id).start(Data::of(0)).await.unwrap();
    }
    app.settle().await;
    let renamed = |plan: &mut Plan<Flow<MIGRATING>>| {
        plan.required(|plan| _ = plan.work("screen"));
        plan.work("charge");
        plan.wait("go", GO);
        plan.work("ship-v2");
    };
    let mut app = app
        .deploy_as(move |plan| {
            renamed(plan);
            plan.retired(|plan| _ = plan.work("ship"));
        })
        .await;
    app.pass(MINUTE).await;
    app.deploy(renamed).await;
    assert_eq!(app.listed(Status::Blocked).await, []);
    for id in &ids {
        let run = app.engine.saga::<Flow<MIGRATING>>(id);
        run.signal(GO, 0).await.unwrap();
        assert_eq!(completed(&run).await.notes, ["charge", "screen", "ship-v2"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_cannot_migrate_by_itself_yet_does_as_soon_as_it_can() {
    let app = waiting().await;
    let app = app
        .deploy_as::<MIGRATING>(|plan| {
            plan.line(&["charge", "ship", "thank"]);
            plan.retired(|plan| _ = plan.wait("go", GO));
        })
        .await;
    app.pass(MINUTE).await;
    app.signal(GO, 0).await;
    assert_eq!(app.completed().await.notes, ["charge", "ship", "thank"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_can_never_migrate_to_a_required_node_needs_attention() {
    let app = waiting().await;
    let app = app
        .deploy_as::<MIGRATING>(|plan| {
            plan.required(|plan| _ = plan.work("screen"));
            plan.wait("go", GO);
            plan.work("ship");
            plan.retired(|plan| _ = plan.work("charge"));
        })
        .await;
    app.pass(MINUTE).await;
    assert_says(app.problems().await.concat(), &["required", "\"charge\""]);
    app.order(Action::Cancel).await.unwrap();
    app.compensated().await;
    assert_eq!(app.problems().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_finished_run_that_has_migrated_is_rewound_into_the_new_plan() {
    let mut app = waiting().await;
    app.signal(GO, 0).await;
    app.completed().await;
    app.deploy(screened).await;
    assert_eq!(app.repair(Repair::migrate()).await.behind, ["screen"]);
    app.repair(Repair::rewind_to("ship")).await;
    assert_eq!(app.completed().await.notes, ["charge", "screen", "ship"]);
}
