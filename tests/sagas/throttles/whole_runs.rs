//! Permits that are held from a run's beginning to its end.

use super::*;

async fn imports() -> App<IMPORT> {
    App::new(|plan| {
        plan.work("s");
        plan.wait("go", GO);
    })
    .await
}

async fn holders(app: &App<IMPORT>) -> Vec<String> {
    let holders = app.info(IMPORTS).await.longest_holders;
    holders.iter().map(|holder| holder.run.id().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_run_holds_its_permit_while_it_waits_and_across_a_crash() {
    let mut app = imports().await;
    app.start_each("a1 a2 b1").await;
    app.crash_for(HOUR).await;
    app.start_each("a3").await;
    app.pass(HOUR).await;
    assert_eq!((app.callers("s"), holders(&app).await), ("a1 b1".into(), vec!["a1".into(), "b1".into()]));
    assert_eq!(app.run_of("a2").view().await.unwrap().waiting_for, [IMPORTS.address()]);
    // A signal is kept for a run that has not begun.
    for id in ["a2", "a3", "b1", "a1"] {
        app.run_of(id).signal(GO, 0).await.unwrap();
    }
    app.pass(SECOND).await;
    assert_eq!(app.callers("s"), "a1 b1 a2 a3");
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn a_paused_or_stuck_run_keeps_its_permit_and_is_shown() {
    let app = imports().await;
    app.world.next("undo s", [Answer::Reject]);
    app.start_each("a1 a2").await;
    for action in [Action::Pause, Action::Cancel] {
        app.tell("a1", action).await;
        app.pass(HOUR).await;
        assert_eq!((app.callers("s"), holders(&app).await), ("a1".into(), vec!["a1".into()]));
    }
    assert_eq!(app.listed(Status::Stuck).await.len(), 1);
    app.tell("a1", Action::Retry).await;
    assert_eq!((app.callers("s"), holders(&app).await), ("a1 a2".into(), vec!["a2".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_has_not_begun_can_be_cancelled_or_paused() {
    let mut app = imports().await;
    app.start_each("a1 a2 a3 a4").await;
    app.tell("a2", Action::Cancel).await;
    app.tell("a3", Action::Pause).await;
    app.crash().await;
    app.tell("a1", Action::Cancel).await;
    app.tell("a3", Action::Resume).await;
    assert_eq!(app.callers("s"), "a1 a4");
    app.tell("a4", Action::Cancel).await;
    assert_eq!(app.callers("s"), "a1 a4 a3");
    app.tell("a3", Action::Cancel).await;
    assert_eq!(app.listed(Status::Compensated).await.len(), 4);
    app.assert_drained().await;
}

#[tokio::test(start_paused = true)]
async fn a_run_keeps_its_permit_when_it_restarts() {
    let app = App::<IMPORT>::new(|plan| {
        plan.work("s").keep(|data, _| data.n += 1);
        plan.sleep("nap", MINUTE);
        plan.restart_if("again", |data| data.n < 3);
    })
    .await;
    app.start_each("a1 a2").await;
    app.pass(HOUR).await;
    assert_eq!(app.callers("s"), "a1 a1 a1 a2 a2 a2");
    app.assert_drained().await;
}
