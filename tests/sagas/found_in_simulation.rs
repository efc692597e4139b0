//! Faults that the simulation found, each in its shortest form.

use redrive::Throttle;
use redrive::admin::{Action, Filter};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_throttles_pause_outlasts_a_build_that_lacks_the_throttle() {
    const BANK: Throttle = Throttle::new("bank").at_once(1);
    let throttled = |plan: &mut Plan<Flow>| _ = plan.work("pay").throttle(BANK);
    let mut app = app(throttled).await;
    app.engine.admin().act(&BANK.address(), Action::Pause, None).await.unwrap();
    app.deploy(|plan| _ = plan.work("pay")).await;
    app.deploy(throttled).await;
    app.start(0).await;
    assert_eq!(app.run.view().await.unwrap().waiting_for, [BANK.address()]);
    assert!(app.world.actions().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_run_does_not_migrate_by_itself_past_a_step_that_both_plans_have() {
    let app = app(|plan| plan.line(&["sign", "seal", "send"])).await;
    let signing = app.world.hold("sign");
    app.start(0).await;
    let app = app.deploy_as::<MIGRATING>(|plan| plan.line(&["seal", "sign", "send", "log"])).await;
    app.settle().await;
    signing.release();
    assert_eq!(app.completed().await.notes, ["sign", "seal", "send", "log"]);
}

#[tokio::test(start_paused = true)]
async fn a_value_falls_overdue_in_its_own_time_after_a_build_that_lacks_its_signal() {
    let waiting = |plan: &mut Plan<Flow>| _ = plan.wait("paid", GO.claim_within(MINUTE)).key(Data::tenant);
    let mut app = app(waiting).await;
    app.engine.keyed("till").signal(GO, 7).await.unwrap();
    app.deploy(|plan| _ = plan.work("other")).await;
    app.pass(2 * MINUTE).await;
    app.deploy(waiting).await;
    app.pass(SECOND).await;
    let keys = app.engine.admin().keys(&Filter::default(), None, 9).await.unwrap();
    assert_says(keys[0].problem.as_deref().unwrap_or_default(), &["has not been claimed"]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_came_before_the_clock_was_set_back_is_in_time() {
    let app = app(|plan| _ = plan.wait("go", GO).key(|_| "till".to_owned()).within(MINUTE)).await;
    app.engine.keyed("till").signal(GO, 1).await.unwrap();
    app.rig.clock().jump_to(app.rig.clock().now() - HOUR);
    // Handing the value to and fro would never let the clock move.
    let mut commits = 0;
    app.rig.store().set_policy(move |operation| {
        commits += usize::from(!matches!(operation, redrive_testkit::Operation::Read(_)));
        (commits > 100).then(redrive_testkit::Fault::io)
    });
    app.start(0).await;
    app.rig.store().heal();
    assert_eq!(app.status().await, Status::Completed);
}
