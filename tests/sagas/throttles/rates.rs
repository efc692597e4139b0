//! A rate is judged where attempts start.

use super::*;

const BANK: Throttle = Throttle::new("bank").rate(3, MINUTE);

#[track_caller]
fn assert_within_rate(millis: &[u128]) {
    assert!(millis.windows(4).all(|four| four[3] - four[0] >= 60_000), "{millis:?}");
}

#[tokio::test(start_paused = true)]
async fn the_window_slides() {
    let app = throttled(BANK).await;
    app.start_each("a1").await;
    app.pass(SECOND * 50).await;
    app.start_each("a2 a3 a4 a5 a6 a7").await;
    app.pass(HOUR).await;
    assert_eq!(app.world.millis("s"), [0, 50_000, 50_000, 60_000, 110_000, 110_000, 120_000]);
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn every_attempt_is_charged() {
    let app = app(|plan| _ = plan.work("s").throttle(BANK).retry(Retry::default().attempts(10))).await;
    app.world.next("s", [vec![Answer::Fail; 4], vec![Answer::Defer(MILLISECOND); 3]].concat());
    app.start(0).await;
    app.completed().await;
    assert_eq!(app.world.calls().len(), 8);
    assert_within_rate(&app.world.millis("s"));
}

#[tokio::test(start_paused = true)]
async fn a_restart_gives_no_burst() {
    let mut app = throttled(BANK).await;
    app.start_many("a", 12).await;
    for restart in 0..30 {
        app.pass(SECOND * 10 + MILLISECOND).await;
        if restart % 2 == 0 { app.crash().await } else { app.reopen().await }
    }
    app.pass(HOUR).await;
    assert!(app.world.calls().len() >= 12);
    assert_within_rate(&app.world.millis("s"));
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn grants_that_waited_for_a_commit_give_no_burst() {
    let app = throttled(BANK).await;
    app.start_many("a", 12).await;
    app.pass(SECOND * 2).await;
    let hold = app.rig.store().hold_next_commit();
    app.pass(SECOND * 80).await;
    assert_eq!(hold.count(), 1);
    hold.release();
    app.pass(HOUR).await;
    assert_eq!(app.world.calls().len(), 12);
    assert_within_rate(&app.world.millis("s"));
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_not_saved_up_behind_another_throttle() {
    const WIDE: Throttle = Throttle::new("wide").at_once(100);
    let app = app(|plan| _ = plan.work("s").throttle(BANK).throttle(WIDE)).await;
    app.act_on(WIDE, Action::Pause).await.unwrap();
    app.start_many("a", 12).await;
    app.pass(HOUR).await;
    app.act_on(WIDE, Action::Resume).await.unwrap();
    app.pass(HOUR).await;
    assert_eq!(app.world.millis("s"), Vec::from_iter((0..12).map(|call| call / 3 * 60_000)));
}
