//! However a holder or a waiter ends, the next one is admitted.

use super::*;

#[tokio::test(start_paused = true)]
async fn waiting_uses_no_attempt_and_no_timeout() {
    let app =
        app(|plan| _ = plan.work("s").throttle(ONE).timeout(SECOND * 2).retry(Retry::default().attempts(1)))
            .await;
    app.world.always("s", Answer::Take(SECOND));
    app.start_many("a", 50).await;
    app.pass(MINUTE).await;
    assert_eq!(app.listed(Status::Completed).await.len(), 50);
    assert!(app.world.calls().iter().all(|call| call.attempt == 1));
}

#[tokio::test(start_paused = true)]
async fn a_permit_comes_back_however_its_attempt_ends() {
    for answer in [Answer::Reject, Answer::Fail, Answer::Panic, Answer::Hang, Answer::Defer(HOUR)] {
        let app = app(|plan| _ = plan.work("s").throttle(ONE).timeout(SECOND)).await;
        app.act_on(ONE, Action::Pause).await.unwrap();
        app.world.next("s", [answer]);
        app.start_each("a1 a2").await;
        app.act_on(ONE, Action::Resume).await.unwrap();
        app.pass(SECOND).await;
        assert!(app.callers("s").starts_with("a1 a2"), "{}", app.callers("s"));
        app.pass(HOUR * 2).await;
        app.assert_drained().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_frees_the_permit_and_keeps_the_queue_in_order() {
    let mut app = throttled(ONE).await;
    app.world.next("s", [Answer::Hang]);
    app.start_each("a1 a4 a3 a2").await;
    app.crash().await;
    app.pass(MINUTE).await;
    let callers = app.callers("s");
    assert_eq!(callers.matches("a1").count(), 2);
    assert_eq!(Vec::from_iter(callers.split(' ').filter(|id| *id != "a1")), ["a4", "a3", "a2"]);
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_waiter_ends_at_once_with_nothing_to_undo() {
    let app = throttled(ONE).await;
    app.start_each("a1 a2 a3").await;
    app.tell("a2", Action::Cancel).await;
    assert_eq!(app.listed(Status::Compensated).await.len(), 1);
    app.pass(MINUTE).await;
    assert_eq!((app.callers("s"), app.world.millis("s")), ("a1 a3".into(), vec![0, 1000]));
    assert_eq!(app.callers("undo s"), "");
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn a_paused_waiter_holds_nobody_up() {
    let app = throttled(ONE).await;
    app.start_each("a1 a2 a3").await;
    app.tell("a2", Action::Pause).await;
    app.pass(MINUTE).await;
    app.assert_drained().await;
    app.tell("a2", Action::Resume).await;
    assert_eq!((app.callers("s"), app.world.millis("s")), ("a1 a3 a2".into(), vec![0, 1000, 60_000]));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_keeps_its_runs_deadline() {
    let app = App::<HURRIED>::new(|plan| _ = plan.work("s").throttle(ONE)).await;
    app.act_on(ONE, Action::Pause).await.unwrap();
    app.start(0).await;
    assert_says(app.compensated().await, &["deadline"]);
    assert_eq!(app.world.actions(), [""; 0]);
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn a_deploy_that_drops_the_throttle_frees_its_waiters() {
    let mut app = throttled(ONE).await;
    app.act_on(ONE, Action::Pause).await.unwrap();
    app.start_many("a", 20).await;
    app.deploy(|plan| _ = plan.work("s")).await;
    app.pass(SECOND * 2).await;
    assert_eq!(app.listed(Status::Completed).await.len(), 20);
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_type_is_gone_holds_nobody_up_and_goes_on_when_it_is_back() {
    let layout = |plan: &mut Plan<Child>| _ = plan.work("c").throttle(ONE);
    let mut app = App::<PLAIN>::with_child(|plan| _ = plan.work("s").throttle(ONE), layout).await;
    app.act_on(ONE, Action::Pause).await.unwrap();
    app.start_each("a1").await;
    app.engine.saga::<Child>("kid").start(Data::default()).await.unwrap();
    app.reopen_with(Engine::builder().saga(Child::new(&app.world, layout))).await;
    app.act_on(ONE, Action::Resume).await.unwrap();
    app.pass(SECOND).await;
    assert_eq!(app.world.actions(), ["c"]);
    app.reopen().await;
    app.pass(SECOND).await;
    assert_eq!(app.world.actions(), ["c", "s"]);
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn a_key_that_panics_blocks_only_its_run() {
    let key = |data: &Data| if data.notes.is_empty() { panic!("no tenant") } else { data.tenant() };
    let app = app(move |plan| _ = plan.work("s").throttle_by(ONE, key)).await;
    app.start(0).await;
    assert_says(app.blocked().await, &["no tenant"]);
    app.start_each("a1").await;
    assert_eq!(app.callers("s"), "a1");
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn any_text_is_a_key() {
    let app = throttled(ONE).await;
    for (id, key) in
        ["", "\0", "a\0b", "\u{10ffff}", &"é".repeat(50_000)].into_iter().cycle().take(10).enumerate()
    {
        app.run_of(&id.to_string()).start(Data { n: 0, notes: vec![key.to_owned()] }).await.unwrap();
    }
    app.pass(MINUTE).await;
    assert_eq!(app.listed(Status::Completed).await.len(), 10);
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_a_waiter_held_is_not_used_for_its_next_work() {
    const TENANT: Throttle = Throttle::new("tenant").at_once_per_key(1);
    const WIDE: Throttle = Throttle::new("wide").at_once(100);
    let app = app(|plan| {
        plan.work("s1").throttle_by(TENANT, |_| "shared".to_owned());
        plan.work("s2").throttle_by(TENANT, Data::tenant).throttle(WIDE);
    })
    .await;
    app.act_on(WIDE, Action::Pause).await.unwrap();
    app.start_each("a1").await;
    app.world.always("s1", Answer::Take(SECOND));
    app.start_each("b1").await;
    app.tell("a1", Action::Cancel).await;
    app.pass(MINUTE).await;
    assert_eq!(app.world.millis("undo s1"), [1000]);
}
