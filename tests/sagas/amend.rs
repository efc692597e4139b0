//! Changing a run's data, and what that means for the key of a step that runs again.

use redrive::admin::{Action, Repair, RepairStatus};

use crate::support::*;

fn to_n(n: i64) -> Repair {
    Repair::amend::<Flow>(move |data| data.n = n)
}

fn waiting(plan: &mut Plan<Flow>) {
    plan.wait("go", GO);
    plan.work("charge");
}

fn hourly_charge(plan: &mut Plan<Flow>) {
    plan.work("charge").retry(Retry::forever().every(HOUR));
}

fn amounts(app: &App) -> Vec<i64> {
    app.world.calls_of("charge").iter().map(|call| call.data.n).collect()
}

#[tokio::test(start_paused = true)]
async fn a_closure_and_a_patch_change_the_data_for_good_and_the_history_says_how() {
    let mut app = app(waiting).await;
    app.start(1).await;
    let repaired = app.repair(to_n(2).reason("a wrong price")).await;
    assert_eq!(
        (repaired.status, &repaired.changes[..]),
        (RepairStatus::Done, &["/n: 1 -> 2".to_owned()][..])
    );
    app.repair(Repair::patch(r#"{"notes": ["mended"]}"#)).await;
    app.crash().await;
    app.signal(GO, 0).await;
    assert_eq!(app.completed().await, Data { n: 2, notes: vec!["mended".into(), "charge".into()] });
    assert_eq!(app.history("amended").await, ["/n: 1 -> 2", "/notes/0: nothing -> \"mended\""]);
    let history = app.engine.admin().run(app.run.address()).await.unwrap().history;
    assert_says(format!("{history:?}"), &["a wrong price"]);
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_and_an_amendment_that_changes_nothing_store_nothing() {
    let app = app(waiting).await;
    app.start(1).await;
    let before = app.engine.admin().run(app.run.address()).await.unwrap();
    let rehearsed = app.repair(to_n(2).dry_run()).await;
    assert_eq!((rehearsed.status, rehearsed.changes), (RepairStatus::DryRun, vec!["/n: 1 -> 2".to_owned()]));
    assert_eq!(app.repair(to_n(1)).await.status, RepairStatus::Needless);
    assert_eq!(app.engine.admin().run(app.run.address()).await.unwrap(), before);
}

#[tokio::test(start_paused = true)]
async fn a_bad_amendment_is_refused_with_its_cause_and_changes_nothing() {
    let app = app(waiting).await;
    app.start(1).await;
    let cases = [
        (Repair::patch(r#"{"n": "two"}"#), "does not fit"),
        (Repair::patch(r#"{"n": null}"#), "missing field `n`"),
        (Repair::patch(r#"{"m": 2}"#), "does not keep \"/m\""),
        (Repair::patch("n = 2"), "not JSON"),
        (Repair::amend::<Flow>(|_| panic!("a slip")), "a slip"),
        (Repair::amend::<Child>(|data| data.n = 2), "\"child\""),
        (Repair::migrate().and_patch("{}"), "one after the other"),
    ];
    for (repair, cause) in cases {
        assert_says(app.refusal(repair.clone().dry_run()).await, &[cause]);
        assert_says(app.refusal(repair).await, &[cause]);
    }
    app.signal(GO, 0).await;
    assert_eq!(app.completed().await.n, 1);
    assert_says(app.refusal(to_n(2)).await, &["has finished", "rewind"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_whose_attempts_were_all_definite_noes_gets_a_new_key_and_the_new_data() {
    let mut app = app(|plan| {
        plan.point_of_no_return("promised");
        plan.work("charge");
    })
    .await;
    app.world.next("charge", [Answer::Defer(SECOND), Answer::Reject]);
    app.start(1).await;
    app.stuck().await;
    assert_says(app.repair(to_n(2)).await.notes.concat(), &["\"charge\"", "gets a new key"]);
    app.crash().await;
    app.order(Action::Retry).await.unwrap();
    app.completed().await;
    assert_eq!((app.world.keys_of("charge"), amounts(&app)), (vec![1, 1, 2], vec![1, 1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_step_that_may_have_taken_effect_keeps_its_key_and_the_data_that_it_saw() {
    let mut app = app(hourly_charge).await;
    app.world.next("charge", [Answer::Fail]);
    app.start(1).await;
    assert_says(app.repair(to_n(2)).await.notes.concat(), &["keeps its key and the data that it saw"]);
    app.crash().await;
    assert_eq!(app.completed().await.n, 2);
    assert_eq!((app.world.keys_of("charge"), amounts(&app)), (vec![1, 1], vec![1, 1]));
}

#[tokio::test(start_paused = true)]
async fn an_operator_can_ask_for_a_new_key_all_the_same() {
    let mut app = app(hourly_charge).await;
    app.world.next("charge", [Answer::Fail]);
    app.start(1).await;
    assert_says(app.repair(to_n(2).new_key()).await.notes.concat(), &["may have taken effect under the old"]);
    app.crash().await;
    app.completed().await;
    assert_eq!((app.world.keys_of("charge"), amounts(&app)), (vec![1, 2], vec![1, 2]));
}

#[tokio::test(start_paused = true)]
async fn the_attempt_in_flight_settles_whether_the_key_is_kept() {
    for (ending, keys, sent) in [(Some(Answer::Defer(SECOND)), [1, 2], [1, 2]), (None, [1, 1], [1, 1])] {
        let mut app = app(hourly_charge).await;
        let hold = redrive_testkit::Hold::default();
        let answer = ending.clone().unwrap_or(Answer::Hang);
        app.world.next("charge", [Answer::After(hold.clone(), Box::new(answer))]);
        app.start(1).await;
        assert_says(app.refusal(to_n(2).new_key()).await, &["in flight", "interrupt"]);
        app.repair(to_n(2)).await;
        hold.release();
        app.settle().await;
        app.crash().await;
        app.completed().await;
        assert_eq!((app.world.keys_of("charge"), amounts(&app)), (keys.to_vec(), sent.to_vec()));
    }
}

#[tokio::test(start_paused = true)]
async fn an_amendment_ends_a_wait_whose_condition_it_meets() {
    let app = app(|plan| _ = plan.wait_until("enough", |data| data.n > 5)).await;
    app.start(1).await;
    app.repair(to_n(6)).await;
    assert_eq!(app.status().await, Status::Completed);
}

#[tokio::test(start_paused = true)]
async fn an_amendment_during_a_race_outlives_the_race() {
    let app = app(|plan| {
        plan.race("first")
            .branch(|plan| {
                plan.work("a");
                plan.wait("go", GO);
            })
            .branch(|plan| plan.sleep("late", HOUR));
    })
    .await;
    app.start(1).await;
    app.repair(to_n(2)).await;
    app.signal(GO, 0).await;
    assert_eq!(app.completed().await, Data { n: 2, notes: vec!["a".into()] });
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_is_stuck_on_wrong_data_sees_the_amendment_under_its_old_key() {
    let app = app(four_steps).await;
    app.world.always("s2", Answer::Reject);
    app.world.next("undo s1", [Answer::Reject]);
    app.start(1).await;
    app.stuck().await;
    app.repair(to_n(2)).await;
    app.repair(Repair::retry()).await;
    app.compensated().await;
    let undos = app.world.calls_of("undo s1");
    assert_eq!([undos[0].data.n, undos[1].data.n], [1, 2]);
    assert_eq!(undos[1].step_key, app.world.calls_of("s1")[0].key);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_blocked_by_its_data_goes_on_once_that_is_amended() {
    let app = app(|plan| {
        plan.work("s1");
        plan.set("divide", |data| data.n = 12 / data.n);
    })
    .await;
    app.start(0).await;
    app.blocked().await;
    app.repair(to_n(4)).await;
    assert_eq!(app.completed().await.n, 3);
    assert_eq!(app.world.actions(), ["s1"]);
}
