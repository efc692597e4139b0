//! Asking entities, and child sagas.

use redrive::admin::Action;
use redrive_testkit::{CrashTest, Fault, Hold, Operation};

use crate::support::*;

fn pay_ada(plan: &mut Plan<Flow>) {
    plan.ask::<Account>("pay", |data| ("ada".into(), data.n))
        .keep(Data::note)
        .undo(|data, _| ("ada".into(), -data.n));
    plan.work("s1");
}

#[tokio::test(start_paused = true)]
async fn an_ask_and_its_undo_take_effect_once_wherever_a_crash_falls() {
    for (answer, balance) in [(Answer::Succeed, 35), (Answer::Reject, 30)] {
        let build = |world: &World| Engine::builder().saga(Flow::new(world, pay_ada)).entity(Account);
        CrashTest::new(World::default, build)
            .run(async |engine, world| {
                world.always("s1", answer.clone());
                engine.entity::<Account>("ada").ask_once("opening", 30).await?.unwrap();
                let run = engine.saga::<Flow>("run");
                run.start(Data::of(5)).await?;
                run.outcome().await?;
                assert_eq!(Account::balance(engine, "ada").await?, balance);
                assert_eq!(run.view().await?.data.notes[0], "35");
                Ok(())
            })
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_a_definite_no_that_carries_its_value() {
    let app = app(pay_ada).await;
    app.start(-5).await;
    let failure = app.failure().await;
    assert_eq!((&*failure.step, failure.detail(), failure.outcome_unknown), ("pay", Some(5), false));
    assert_eq!(Account::balance(&app.engine, "ada").await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn or_else_takes_a_refusal_and_an_id_that_cannot_be_used() {
    let app = app(|plan| {
        plan.ask::<Account>("overdraw", |_| ("ada".into(), -1)).or_else(|data, failure| data.note(failure));
        plan.ask::<Account>("nobody", |_| (String::new(), 1)).or_else(|data, failure| data.note(failure));
    })
    .await;
    app.start(0).await;
    let notes = app.completed().await.notes;
    assert_eq!(notes[0], r#""overdraw" failed: the entity refused: 1"#);
    assert_says(&notes[1], &["\"nobody\" failed", "empty"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_undo_leaves_the_run_stuck() {
    let app = app(pay_ada).await;
    let (ada, hold) = (app.engine.entity::<Account>("ada"), app.world.hold("s1"));
    app.start(5).await;
    ada.ask(-2).await.unwrap().unwrap();
    app.run.cancel().await.unwrap();
    hold.release();
    assert_says(app.stuck().await, &["the undo of \"pay\"", "refused"]);
    ada.ask(2).await.unwrap().unwrap();
    app.order(Action::Retry).await.unwrap();
    app.compensated().await;
    assert_eq!(Account::balance(&app.engine, "ada").await.unwrap(), 0);
}

fn parent(plan: &mut Plan<Flow>) {
    plan.work("s1");
    plan.child::<Child>("kid", |data| Data::of(data.n + 1)).keep(|data, kid| data.notes.extend(kid.notes));
    plan.work("s2");
}

async fn child_of(app: &App) -> redrive::Run<Child> {
    app.engine.saga(app.engine.admin().run(app.run.address()).await.unwrap().children[0].id())
}

#[tokio::test(start_paused = true)]
async fn a_child_gets_its_input_from_the_parent_and_gives_back_its_data() {
    let app = app(parent).await;
    app.start(1).await;
    assert_eq!(app.completed().await.notes, ["s1", "c1", "c2", "s2"]);
    assert_eq!(completed(&child_of(&app).await).await.n, 2);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_fails_undoes_itself_and_then_its_parent() {
    let app = app(parent).await;
    app.world.always("c2", Answer::Reject);
    app.start(0).await;
    let failure = app.failure().await;
    assert_says(&failure, &["\"kid\" failed", "c2 said no"]);
    assert_eq!(failure.detail(), Some(402));
    assert_eq!(app.world.actions(), ["s1", "c1", "c2", "undo c1", "undo s1"]);
}

#[tokio::test(start_paused = true)]
async fn a_completed_child_is_undone_with_its_parent() {
    let app = app(parent).await;
    app.world.always("s2", Answer::Reject);
    app.start(0).await;
    app.compensated().await;
    assert_eq!(app.world.actions()[4..], ["undo c2", "undo c1", "undo s1"]);
    assert!(matches!(outcome(&child_of(&app).await).await, Outcome::Compensated(_)));
}

#[tokio::test(start_paused = true)]
async fn a_child_is_cancelled_through_its_root() {
    let app = app(parent).await;
    app.world.always("c1", Answer::Take(MINUTE));
    app.start(0).await;
    assert_says(child_of(&app).await.cancel().await.unwrap_err(), &["it is a child", "cancel its parent"]);
    app.run.cancel().await.unwrap();
    assert_eq!(app.compensated().await.trigger, Trigger::Cancelled);
    assert_eq!(app.world.actions(), ["s1", "c1", "undo c1", "undo s1"]);
}

#[tokio::test(start_paused = true)]
async fn or_else_goes_on_after_a_child_is_compensated() {
    let app = app(|plan| _ = plan.child::<Child>("kid", Data::clone).or_else(|data, _| data.n = 7)).await;
    app.world.always("c2", Answer::Reject);
    app.start(0).await;
    assert_eq!(app.completed().await, Data::of(7));
    assert_eq!(app.world.actions(), ["c1", "c2", "undo c1"]);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_child_shows_on_its_parent_and_is_mended_through_it() {
    let app = app(parent).await;
    app.world.always("s2", Answer::Reject);
    app.world.always("undo c2", Answer::Reject);
    app.start(0).await;
    assert_says(app.stuck().await, &["\"kid\"", "needs attention", "undo c2 said no"]);
    assert_eq!(app.listed(Status::Stuck).await.len(), 2);
    app.order(Action::Retry).await.unwrap();
    assert_says(app.stuck().await, &["undo c2 said no"]);
    assert_eq!(app.world.calls_of("undo c2").len(), 2);
    app.order(Action::Skip).await.unwrap();
    assert_eq!(app.compensated().await.not_undone, ["kid/c2"]);
}

#[tokio::test(start_paused = true)]
async fn a_parent_is_not_stuck_while_an_order_is_on_its_way_to_its_stuck_child() {
    for action in [Action::Cancel, Action::Retry, Action::Skip] {
        let app = App::with_child(parent, |plan| _ = plan.work("c1").at_most_once()).await;
        app.world.next("c1", [Answer::Fail]);
        app.start(0).await;
        app.stuck().await;
        let (child, hold) = (child_of(&app).await.address().clone(), Hold::default());
        let fault = Fault::Hold(hold.clone());
        app.rig.store().set_policy(move |operation| {
            let Operation::Commit(writes) = operation else { return None };
            writes
                .iter()
                .flat_map(|write| &write.stream)
                .any(|stream| stream.address == child)
                .then(|| fault.clone())
        });
        app.order(action).await.unwrap();
        assert_ne!(app.status().await, Status::Stuck);
        hold.release();
        assert!(matches!(outcome(&app.run).await, Outcome::Completed(_) | Outcome::Compensated(_)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_stays_stuck_through_a_cancel_still_shows_on_its_parent() {
    let app = app(parent).await;
    app.world.always("c2", Answer::Reject);
    app.world.always("undo c1", Answer::Reject);
    app.start(0).await;
    app.run.cancel().await.unwrap();
    app.pass(SECOND).await;
    assert_says(app.stuck().await, &["undo c1 said no"]);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_child_shows_on_its_parent_until_a_build_mends_it() {
    let napping = |plan: &mut Plan<Child>| plan.sleep("nap", HOUR);
    let mut app = App::with_child(parent, napping).await;
    app.start(0).await;
    app.deploy_child(|plan| plan.line(&["other"])).await;
    app.order(Action::Retry).await.unwrap();
    assert_says(app.stuck().await, &["it is blocked", "\"nap\""]);
    app.deploy_child(napping).await;
    assert_eq!(app.completed().await.notes, ["s1", "s2"]);
}
