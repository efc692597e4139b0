//! Limits from configuration, and what `open` refuses.

use redrive_testkit::Rig;

use super::*;

async fn refusal(builder: Builder) -> Error {
    Rig::default().open(builder).await.unwrap_err()
}

fn taking<const TYPE: usize>(throttle: Throttle) -> Flow<TYPE> {
    Flow::new(&World::default(), move |plan| _ = plan.work("s").throttle(throttle))
}

#[tokio::test(start_paused = true)]
async fn the_builder_replaces_the_limits_in_the_code() {
    let mut app = throttled(ONE).await;
    app.reopen_with(app.builder().throttle(ONE.at_once(2))).await;
    app.start_many("a", 4).await;
    app.pass(MINUTE).await;
    assert_eq!(app.world.millis("s"), [0, 0, 1000, 1000]);
    assert_eq!(app.info(ONE).await.limits.at_once, Some(2));
}

#[tokio::test(start_paused = true)]
async fn senseless_limits_are_refused() {
    let with = |throttle| Engine::builder().saga(taking::<PLAIN>(throttle));
    assert_says(refusal(with(ONE.at_once(0))).await, &["one", "limit of 0"]);
    assert_says(refusal(with(ONE.rate(1, Duration::ZERO))).await, &["one", "period"]);
    assert_says(refusal(with(ONE).throttle(Throttle::new("uno"))).await, &["uno", "check the name"]);
    let twice = with(ONE).saga(taking::<CHILD>(ONE.at_once(2)));
    assert_says(refusal(twice).await, &["one", "1 at once", "2 at once"]);
}

#[tokio::test(start_paused = true)]
async fn what_needs_a_throttle_that_its_run_holds_is_refused() {
    let parent = Flow::<IMPORT>::new(&World::default(), |plan| _ = plan.child::<Child>("kid", Data::clone));
    let family = Engine::builder().saga(parent).saga(taking::<CHILD>(IMPORTS));
    assert_says(refusal(family).await, &["imports", "\"import\"", "\"child\"", "of its own"]);
    let alone = Engine::builder().saga(taking::<IMPORT>(IMPORTS));
    assert_says(refusal(alone).await, &["imports", "one of its steps"]);
}
