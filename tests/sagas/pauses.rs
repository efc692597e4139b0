//! What a pause covers, what ends it, and how it shows.

use redrive::Address;
use redrive::admin::{Action, Filter};

use crate::support::*;

fn work_then_wait<const TYPE: usize>(plan: &mut Plan<Flow<TYPE>>) {
    plan.work("s1");
    plan.wait("go", GO);
}

/// A run whose child sleeps for a minute between its two steps.
async fn family() -> (App, Address) {
    let child = |plan: &mut Plan<Child>| {
        plan.work("c1");
        plan.sleep("nap", MINUTE);
        plan.work("c2");
    };
    let app = App::with_child(|plan| _ = plan.child::<Child>("kid", Data::clone), child).await;
    app.start(0).await;
    let child = app.engine.admin().run(app.run.address()).await.unwrap().children.remove(0);
    (app, child)
}

async fn act(app: &App, address: &Address, action: Action) -> Result<(), Error> {
    let answer = app.engine.admin().act(address, action, None).await;
    app.pass(SECOND).await;
    answer
}

/// The run is listed with `cause`, and is undone only once it is resumed.
async fn assert_undoing_waits<const TYPE: usize>(app: &App<TYPE>, cause: &str) {
    app.pass(HOUR * 48).await;
    assert_says(app.problems().await.concat(), &["paused", cause, "resume"]);
    assert!(app.world.calls_of("undo s1").is_empty());
    app.order(Action::Resume).await.unwrap();
    assert_says(app.compensated().await, &[cause]);
    assert_eq!((app.world.calls_of("undo s1").len(), app.problems().await.len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_operators_cancel_ends_a_pause() {
    for cancelled_before in [false, true] {
        let app = app(work_then_wait).await;
        app.start(0).await;
        app.order(Action::Pause).await.unwrap();
        if cancelled_before {
            app.run.cancel().await.unwrap();
        }
        app.order(Action::Cancel).await.unwrap();
        assert_eq!(app.compensated().await.trigger, Trigger::Cancelled);
    }
}

#[tokio::test(start_paused = true)]
async fn the_applications_cancel_waits_for_resume_and_is_listed() {
    let app = app(work_then_wait).await;
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    app.run.cancel().await.unwrap();
    assert_undoing_waits(&app, "cancelled").await;
}

#[tokio::test(start_paused = true)]
async fn the_runs_deadline_waits_for_resume_and_is_listed() {
    let app = App::<HURRIED>::new(work_then_wait).await;
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    assert_eq!(app.problems().await, [""; 0]);
    assert_undoing_waits(&app, "the run's deadline passed").await;
}

#[tokio::test(start_paused = true)]
async fn a_waits_deadline_waits_for_resume_and_is_listed() {
    let app = app(|plan| {
        plan.work("s1");
        plan.wait("go", GO).within(HOUR);
    })
    .await;
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    assert_undoing_waits(&app, "its deadline passed").await;
}

#[tokio::test(start_paused = true)]
async fn the_failure_of_a_step_in_flight_waits_for_resume_and_is_listed() {
    let app = app(|plan| _ = plan.work("s1").timeout(MINUTE).retry(Retry::never())).await;
    app.world.always("s1", Answer::Hang);
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    assert_undoing_waits(&app, "timed out").await;
}

#[tokio::test(start_paused = true)]
async fn a_paused_run_that_will_go_on_is_not_listed() {
    let app = app(|plan| {
        plan.parallel("both")
            .branch(|plan| _ = plan.wait("signalled in time", GO).within(HOUR))
            .branch(|plan| _ = plan.wait("optional", ADD).within(HOUR).or_else(|_| {}));
    })
    .await;
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    app.signal(GO, 1).await;
    app.pass(HOUR * 2).await;
    assert_eq!(app.problems().await, [""; 0]);
    app.order(Action::Resume).await.unwrap();
    app.completed().await;
}

#[tokio::test(start_paused = true)]
async fn a_pause_covers_a_child_until_its_parent_is_resumed() {
    let (mut app, child) = family().await;
    app.order(Action::Pause).await.unwrap();
    app.crash().await;
    app.pass(HOUR).await;
    assert_eq!(app.world.actions(), ["c1"]);
    assert_eq!(app.listed(Status::Paused).await.len(), 2);
    assert_says(act(&app, &child, Action::Resume).await.unwrap_err(), &["paused", "its parent", "run"]);
    app.order(Action::Resume).await.unwrap();
    app.completed().await;
}

#[tokio::test(start_paused = true)]
async fn a_pause_covers_the_children_of_children_and_those_that_would_start_later() {
    let mut app = app(four_steps).await;
    let root = Flow::<PLAIN>::new(&app.world, |plan| {
        plan.for_each("items", Data::items, |plan| _ = plan.child::<Child>("kid", Data::clone))
            .concurrency(2);
    });
    let child = Child::new(&app.world, |plan| _ = plan.child::<Flow<FLEETING>>("grandchild", Data::clone));
    let grandchild = Flow::<FLEETING>::new(&app.world, |plan| plan.line(&["g1", "g2"]));
    app.reopen_with(Engine::builder().saga(root).saga(child).saga(grandchild)).await;
    app.world.always("g1", Answer::Take(MINUTE));
    app.start(3).await;
    app.order(Action::Pause).await.unwrap();
    app.pass(HOUR).await;
    assert_eq!(app.world.actions(), ["g1", "g1"]);
    app.order(Action::Resume).await.unwrap();
    app.completed().await;
    assert_eq!(app.world.calls_of("g2").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_childs_own_pause_outlasts_its_parents() {
    let (app, child) = family().await;
    act(&app, &child, Action::Pause).await.unwrap();
    app.order(Action::Pause).await.unwrap();
    app.order(Action::Resume).await.unwrap();
    app.pass(HOUR).await;
    assert_eq!(app.world.actions(), ["c1"]);
    act(&app, &child, Action::Resume).await.unwrap();
    app.completed().await;
}

#[tokio::test(start_paused = true)]
async fn only_an_operators_cancel_ends_a_childs_own_pause_and_the_child_starts_no_further_step() {
    let (app, child) = family().await;
    act(&app, &child, Action::Pause).await.unwrap();
    app.run.cancel().await.unwrap();
    app.pass(HOUR).await;
    assert_says(app.problems().await.concat(), &["paused", "cancelled"]);
    app.order(Action::Cancel).await.unwrap();
    app.compensated().await;
    assert_eq!(app.world.actions(), ["c1", "undo c1"]);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_run_shows_its_pause_and_names_it_to_what_it_holds_up() {
    let app = app(|plan| _ = plan.work("s1").at_most_once()).await;
    app.world.next("s1", [Answer::Fail]);
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    let (admin, address) = (app.engine.admin(), app.run.address());
    let paused = admin.runs(&Filter::default().status(Status::Paused), None, 9).await.unwrap();
    assert_eq!(paused[0].status, Status::Stuck);
    assert!(paused[0].paused && admin.run(address).await.unwrap().paused);
    assert!(app.run.view().await.unwrap().paused);
    for action in [Action::Retry, Action::Skip, Action::FireTimer("wake".to_owned())] {
        assert_says(admin.check(address, &action).await.unwrap_err(), &["paused", "resume"]);
        assert_says(app.order(action).await.unwrap_err(), &["paused", "resume"]);
    }
    app.order(Action::Resume).await.unwrap();
    app.order(Action::Retry).await.unwrap();
    app.completed().await;
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_would_be_passed_on_to_a_paused_child_names_it() {
    let (app, child) = family().await;
    app.world.next("undo c1", [Answer::Reject]);
    app.run.cancel().await.unwrap();
    app.stuck().await;
    act(&app, &child, Action::Pause).await.unwrap();
    assert_says(app.order(Action::Retry).await.unwrap_err(), &[child.id(), "paused"]);
    act(&app, &child, Action::Resume).await.unwrap();
    app.order(Action::Retry).await.unwrap();
    app.compensated().await;
}
