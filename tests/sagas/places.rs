//! Retrying and skipping what was seen, and stopping instead of undoing.

use redrive::admin::{Action, NodeState, Place, Repair};

use crate::support::*;

fn stuck_items(plan: &mut Plan<Flow>) {
    plan.point_of_no_return("promised");
    plan.for_each("items", Data::items, |plan| _ = plan.work("send")).concurrency(3);
}

fn words(places: &[Place]) -> Vec<String> {
    places.iter().map(Place::to_string).collect()
}

async fn places(app: &App) -> Vec<Place> {
    app.engine.admin().run(app.run.address()).await.unwrap().places
}

#[tokio::test(start_paused = true)]
async fn an_action_reaches_only_the_place_that_it_names_and_lists_what_it_touched() {
    let app = app(stuck_items).await;
    app.world.always("send", Answer::Reject);
    app.start(3).await;
    assert_says(app.refusal(Repair::skip().at("send")).await, &["item 1", "item 3", "name the item"]);
    let second = Place::new("send").item(2);
    assert_eq!(
        words(&app.repair(Repair::skip().at(second.clone())).await.touched),
        ["\"send\" item 2 (stuck)"]
    );
    assert_says(app.refusal(Repair::skip().at(second)).await, &["is not at \"send\" item 2", "item 3"]);

    app.world.always("send", Answer::Succeed);
    let rest = ["\"send\" item 1 (stuck)", "\"send\" item 3 (stuck)"];
    assert_eq!(words(&app.repair(Repair::retry().dry_run()).await.touched), rest);
    assert_eq!(words(&app.repair(Repair::retry()).await.touched), rest);
    app.completed().await;
    assert_eq!(Vec::from_iter(app.world.calls().iter().map(|call| call.data.n)), [1, 2, 3, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_skip_that_is_confirmed_after_the_run_has_moved_is_refused() {
    let app = app(|plan| {
        plan.point_of_no_return("promised");
        plan.repeat("turns", |_| true, |plan| _ = plan.work("send"));
    })
    .await;
    app.world.always("send", Answer::Reject);
    app.start(0).await;
    let seen = places(&app).await.remove(0);
    app.order(Action::Skip).await.unwrap();
    app.settle().await;
    assert_says(app.refusal(Repair::skip().at(seen)).await, &["not at \"send\" turn 1", "turn 2 (stuck)"]);
    assert_eq!(app.world.actions().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_place_in_another_state_is_refused() {
    let app = app(four_steps).await;
    app.world.always("s2", Answer::Reject);
    app.world.next("undo s1", [Answer::Reject]);
    app.start(0).await;
    let step = Place::new("s1").state(NodeState::Stuck);
    assert_says(app.refusal(Repair::skip().at(step)).await, &["but at the undo of \"s1\" (stuck)"]);
    app.repair(Repair::retry().at(Place::new("s1").undo_state(NodeState::Stuck))).await;
    app.compensated().await;
}

#[tokio::test(start_paused = true)]
async fn the_output_of_a_skip_reaches_the_steps_keep_and_its_undo() {
    let mut app = app(|plan| {
        plan.work("charge").retry(Retry::forever().every(HOUR));
        plan.wait("go", GO);
    })
    .await;
    app.world.always("charge", Answer::Fail);
    app.start(0).await;
    assert_says(app.refusal(Repair::skip_with(&7)).await, &["output does not fit \"charge\"", "a string"]);
    app.repair(Repair::skip_with(&"ch_1".to_owned())).await;
    app.crash().await;
    assert_eq!(app.data().await.notes, ["ch_1"]);
    app.run.cancel().await.unwrap();
    app.compensated().await;
    assert_eq!(app.world.calls_of("undo charge")[0].output.as_deref(), Some("ch_1"));
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_output_is_for_one_step() {
    let app = app(stuck_items).await;
    app.world.always("send", Answer::Reject);
    app.start(2).await;
    assert_says(app.refusal(Repair::skip_with(&String::new())).await, &["for one step", "item 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_sticks_when_exhausted_waits_for_a_retry_under_the_same_key() {
    let mut app = app(|plan| {
        plan.work("charge");
        plan.work("ship").retry(Retry::never()).stuck_when_exhausted();
    })
    .await;
    app.world.next("ship", [Answer::Fail]);
    app.start(0).await;
    app.crash().await;
    assert_says(app.stuck().await, &["ship", "connection reset"]);
    app.order(Action::Retry).await.unwrap();
    app.completed().await;
    assert_eq!(
        (app.world.actions().join(" "), app.world.keys_of("ship")),
        ("charge ship ship".into(), vec![1, 1])
    );
}

#[tokio::test(start_paused = true)]
async fn a_saga_that_sticks_when_exhausted_is_still_undone_by_a_cancel_or_a_rejection() {
    let layout = |plan: &mut Plan<Flow<STICKING>>| {
        plan.work("charge");
        plan.work("ship").retry(Retry::never());
    };
    let app = App::new(layout).await;
    app.world.always("ship", Answer::Fail);
    app.start(0).await;
    app.stuck().await;
    app.order(Action::Cancel).await.unwrap();
    app.compensated().await;
    assert_eq!(app.world.actions(), ["charge", "ship", "undo ship", "undo charge"]);

    let app = App::new(layout).await;
    app.world.always("ship", Answer::Reject);
    app.start(0).await;
    app.compensated().await;
    assert_eq!(app.world.actions(), ["charge", "ship", "undo charge"]);
}
