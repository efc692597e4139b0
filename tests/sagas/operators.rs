//! Listing runs and acting on them.

use redrive::admin::{Action, Filter, NodeState};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn runs_are_listed_by_status_in_pages_whether_or_not_their_type_is_registered() {
    let mut app = app(|plan| {
        plan.ensure("valid", |data| data.n > 0);
        plan.when("is 1", |data| data.n == 1, |plan| _ = plan.wait("go", GO));
    })
    .await;
    for (id, n) in [("a", 2), ("b", 0), ("c", 1), ("d", 2), ("e", 2)] {
        app.engine.saga::<Flow>(id).start(Data::of(n)).await.unwrap();
    }
    assert_eq!(app.listed(Status::Waiting).await, [("c".to_owned(), None)]);
    app.reopen_with(Engine::builder()).await;
    assert_eq!(app.listed(Status::Compensated).await, [("b".to_owned(), None)]);
    assert_eq!(app.listed(Status::Blocked).await[0].0, "c");
    let (admin, completed) = (app.engine.admin(), Filter::default().status(Status::Completed));
    let first = admin.runs(&completed, None, 2).await.unwrap();
    let rest = admin.runs(&completed, Some(&first[1].address), 2).await.unwrap();
    assert_eq!(first.iter().chain(&rest).map(|run| run.address.id()).collect::<Vec<_>>(), ["a", "d", "e"]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_run_confirms_the_step_in_flight_and_starts_nothing_until_it_is_resumed() {
    let mut app = app(four_steps).await;
    app.world.always("s1", Answer::Take(SECOND));
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    app.pass(HOUR).await;
    app.crash().await;
    assert_eq!((app.status().await, app.world.actions()), (Status::Paused, vec!["s1".to_owned()]));
    app.order(Action::Resume).await.unwrap();
    app.completed().await;
    assert_eq!(app.world.actions(), ["s1", "s2", "s3", "s4"]);
}

#[tokio::test(start_paused = true)]
async fn retry_cuts_a_backoff_short_and_skip_passes_the_step() {
    let app = app(|plan| {
        plan.work("s1").retry(Retry::forever().every(HOUR));
        plan.work("s2");
    })
    .await;
    app.world.always("s1", Answer::Fail);
    app.start(0).await;
    app.order(Action::Retry).await.unwrap();
    app.pass(SECOND).await;
    app.order(Action::Skip).await.unwrap();
    assert_eq!(app.completed().await.notes, ["s2"]);
    assert_eq!(app.world.millis("s1"), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_action_that_does_not_fit_the_run_is_refused_with_the_reason() {
    let app = app(|plan| _ = plan.wait("go", GO)).await;
    assert!(matches!(app.order(Action::Retry).await, Err(Error::NotFound { .. })));
    app.start(0).await;
    assert_says(app.order(Action::Skip).await.unwrap_err(), &["it is waiting", "no step that is stuck"]);
    assert_says(app.order(Action::Forget).await.unwrap_err(), &["only a finished run"]);
    app.signal(GO, 1).await;
    assert!(matches!(app.order(Action::Pause).await, Err(Error::Finished { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_run_shows_what_became_of_each_node_and_what_its_operator_did() {
    let app = app(four_steps).await;
    app.world.always("s3", Answer::Reject);
    app.world.always("undo s1", Answer::Reject);
    app.start(0).await;
    let (admin, address) = (app.engine.admin(), app.run.address());
    let states: Vec<_> = admin.run(address).await.unwrap().plan.iter().map(|node| node.state).collect();
    assert_eq!(states, [NodeState::Stuck, NodeState::Undone, NodeState::Failed, NodeState::Unvisited]);
    admin.act(address, Action::Skip, Some("refunded by hand")).await.unwrap();
    let history = admin.run(address).await.unwrap().history;
    let last: Vec<_> =
        history.iter().rev().take(3).map(|entry| (entry.event, entry.detail.as_deref())).collect();
    assert_eq!(
        last,
        [("compensated", None), ("undo skipped", None), ("operator", Some("skip: refunded by hand"))]
    );
}

#[tokio::test(start_paused = true)]
async fn advice_names_only_what_would_be_accepted() {
    let app = app(|plan| {
        plan.point_of_no_return("paid");
        plan.sleep("nap", MINUTE);
        plan.work("s1").at_most_once();
    })
    .await;
    app.world.next("s1", [Answer::Fail]);
    app.start(0).await;
    let mut advice = vec![app.order(Action::Forget).await.unwrap_err().to_string()];
    advice.push(app.stuck().await.message);
    advice.push(app.order(Action::Forget).await.unwrap_err().to_string());
    app.order(Action::Pause).await.unwrap();
    advice.push(app.order(Action::Forget).await.unwrap_err().to_string());
    for (advice, remedy) in
        advice.iter().zip(["point of no return", "retry or skip", "retry or skip", "resume"])
    {
        assert!(advice.contains(remedy) && !advice.contains("cancel"), "{advice}");
    }
}
