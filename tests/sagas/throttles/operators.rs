//! What an operator sees of a throttle, and can do to it.

use redrive::admin::ThrottleLimits;
use redrive::{Address, Family, Limit, Saga, SagaOptions};

use super::*;

fn at_once(count: usize) -> Action {
    let mut limits = ThrottleLimits::default();
    limits.at_once = Some(count);
    Action::Override(limits)
}

#[tokio::test(start_paused = true)]
async fn holders_waiters_and_busiest_keys_are_listed() {
    let app = throttled(ONE).await;
    let (_hold, began) = (app.world.hold("s"), app.rig.clock().now());
    app.start_each("a1 c1").await;
    app.pass(MINUTE).await;
    app.start_each("b1 b2").await;
    let info = app.info(ONE).await;
    assert_eq!((info.holders, info.waiters, info.waiting_since), (Some(1), 3, Some(began)));
    assert_eq!(info.busiest_keys, [("b".to_owned(), 2), ("c".to_owned(), 1)]);
    assert_eq!(info.longest_holders[0].run, *app.run_of("a1").address());
    assert_eq!(app.run_of("b1").view().await.unwrap().waiting_for, [ONE.address()]);
    assert_eq!(app.run_of("a1").view().await.unwrap().waiting_for, []);
    assert!(app.engine.admin().verify(|_| {}).await.unwrap().damage.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pause_lasts_across_restarts() {
    let mut app = throttled(ONE).await;
    app.act_on(ONE, Action::Pause).await.unwrap();
    app.start_each("a1").await;
    app.crash().await;
    app.start_each("a2").await;
    app.pass(HOUR).await;
    assert_eq!((app.callers("s"), app.info(ONE).await.paused), (String::new(), true));
    app.act_on(ONE, Action::Resume).await.unwrap();
    app.pass(MINUTE).await;
    assert_eq!(app.callers("s"), "a1 a2");
}

#[tokio::test(start_paused = true)]
async fn an_override_lasts_across_restarts_until_it_is_cleared() {
    let mut app = throttled(ONE).await;
    app.act_on(ONE, at_once(2)).await.unwrap();
    app.crash().await;
    app.start_many("a", 7).await;
    app.act_on(ONE, at_once(3)).await.unwrap();
    app.act_on(ONE, Action::ClearOverride).await.unwrap();
    app.pass(MINUTE).await;
    assert_eq!(app.world.millis("s"), [0, 0, 0, 1000, 2000, 3000, 4000]);
    assert_eq!(app.info(ONE).await.overrides, ThrottleLimits::default());
}

#[tokio::test(start_paused = true)]
async fn a_types_share_of_all_steps_follows_an_override() {
    let mut app = app(|plan| _ = plan.work("s")).await;
    app.reopen_with(app.builder().limit(Limit::Steps, 32)).await;
    let (_hold, steps) = (app.world.hold("s"), Address::new(Family::Throttle, "limit", "steps"));
    app.engine.admin().act(&steps, at_once(16), None).await.unwrap();
    app.start_many("a", 70).await;
    assert_eq!(app.world.calls_of("s").len(), 15);
    app.engine.admin().act(&steps, at_once(64), None).await.unwrap();
    app.settle().await;
    assert_eq!(app.world.calls_of("s").len(), 60);
    let throttles = app.engine.admin().throttles().await.unwrap();
    let info = throttles.iter().find(|info| info.address == steps).unwrap();
    assert_eq!((info.limits.at_once_per_key, info.overrides.at_once_per_key), (Some(60), None));
}

#[tokio::test(start_paused = true)]
async fn a_senseless_action_is_refused() {
    let app = throttled(ONE).await;
    let refusal = async |throttle, action| app.act_on(throttle, action).await.unwrap_err();
    assert_says(refusal(ONE, at_once(0)).await, &["one", "limit of 0", "pause"]);
    assert_says(refusal(ONE, Action::Override(ThrottleLimits::default())).await, &["no limit"]);
    assert_says(refusal(ONE, Action::Cancel).await, &["paused, resumed or overridden"]);
    assert_says(refusal(Throttle::new("uno"), Action::Pause).await, &["uno", "no such throttle"]);
    app.start(0).await;
    assert!(app.order(at_once(1)).await.is_err());
}

/// Takes a rate for the whole run, which it does not hold, and again for its step.
struct Paced(Throttle);

const PACE: Throttle = Throttle::new("pace").rate(100, SECOND);

impl Saga for Paced {
    const NAME: &str = "paced";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("s", async |_, _, _| Ok(())).throttle(self.0);
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().throttle(PACE)
    }
}

#[tokio::test(start_paused = true)]
async fn an_override_that_would_make_a_run_wait_for_itself_is_refused() {
    let mut app = throttled(ONE).await;
    app.reopen_with(app.builder().saga(Paced(PACE))).await;
    let mut limits = ThrottleLimits::default();
    limits.at_once_per_key = Some(1);
    for action in [at_once(1), Action::Override(limits)] {
        let parts = ["pace", "\"paced\"", "one of its steps", "only its rate"];
        assert_says(app.engine.admin().check(&PACE.address(), &action).await.unwrap_err(), &parts);
        assert_says(app.act_on(PACE, action).await.unwrap_err(), &parts);
    }
    (limits.at_once_per_key, limits.rate) = (None, Some((5, SECOND)));
    app.act_on(PACE, Action::Override(limits)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_override_that_a_deploy_makes_a_deadlock_is_not_in_force() {
    let mut app = throttled(ONE).await;
    app.reopen_with(app.builder().saga(Paced(ONE))).await;
    app.act_on(PACE, at_once(1)).await.unwrap();
    app.reopen_with(app.builder().saga(Paced(PACE))).await;
    for id in ["before", "after"] {
        let run = app.engine.saga::<Paced>(id);
        run.start(()).await.unwrap();
        app.pass(SECOND).await;
        assert_eq!(run.view().await.unwrap().status, Status::Completed);
        assert_eq!(app.info(PACE).await.limits.at_once, None);
        app.act_on(PACE, Action::Resume).await.unwrap();
    }
}
