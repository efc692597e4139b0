//! Children whose ids their parent chooses.

use redrive::admin::Action;

use crate::support::*;

fn parent(plan: &mut Plan<Flow>) {
    plan.child::<Child>("ship", Data::clone)
        .id(|data| format!("parcel-{}", data.n))
        .keep(|data, child| *data = child);
}

fn waiting(plan: &mut Plan<Child>) {
    plan.work("c1");
    plan.wait("scanned", GO).keep(Data::note);
}

#[tokio::test(start_paused = true)]
async fn a_named_child_can_be_signalled_and_is_undone_and_forgotten_with_its_parent() {
    let layout = |plan: &mut Plan<Flow>| {
        parent(plan);
        plan.sleep("nap", HOUR);
    };
    let mut app = App::with_child(layout, waiting).await;
    app.start(7).await;
    app.crash().await;
    let child = app.engine.saga::<Child>("parcel-7");
    child.signal(GO, 1).await.unwrap();
    app.settle().await;
    assert_eq!(app.data().await.notes, ["c1", "1"]);
    app.run.cancel().await.unwrap();
    app.compensated().await;
    assert_eq!(app.world.actions(), ["c1", "undo c1"]);
    app.order(Action::Forget).await.unwrap();
    app.settle().await;
    assert!(matches!(child.view().await, Err(Error::NotFound { .. })));
}

#[tokio::test(start_paused = true)]
async fn each_round_can_use_the_same_id() {
    let app = app(|plan| {
        parent(plan);
        plan.restart_if("again", |data| data.notes.len() < 6);
    })
    .await;
    app.start(7).await;
    assert_eq!(app.completed().await.notes, ["c1", "c2"].repeat(3));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_has_the_id_already_fails_the_node_and_takes_no_orders_from_the_parent() {
    let app = App::with_child(parent, waiting).await;
    let stranger = app.engine.saga::<Child>("parcel-7");
    stranger.start(Data::of(7)).await.unwrap();
    app.start(7).await;
    assert_says(app.failure().await, &["\"ship\"", "\"parcel-7\"", "exists already"]);
    app.order(Action::Forget).await.unwrap();

    // This parent is being undone before it hears that the id is taken.
    let layout = |plan: &mut Plan<Flow>| {
        plan.parallel("both").branch(parent).branch(|plan| plan.ensure("never", |_| false));
    };
    let mut app = app;
    app.deploy(layout).await;
    app.start(7).await;
    app.compensated().await;
    app.settle().await;
    assert_eq!(app.engine.saga::<Child>("parcel-7").view().await.unwrap().status, Status::Waiting);
}

#[tokio::test(start_paused = true)]
async fn an_empty_id_fails_the_node() {
    let app = app(|plan| _ = plan.child::<Child>("ship", Data::clone).id(Data::tenant)).await;
    app.start(0).await;
    assert_says(app.failure().await, &["the id of saga \"child\"", "empty"]);
}
