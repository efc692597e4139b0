//! Taking a run back, and forward again.

use redrive::admin::{Action, Place, Repair, RepairStatus};

use crate::support::*;

fn actions_after<const TYPE: usize>(app: &App<TYPE>, count: usize) -> String {
    app.world.actions()[count..].join(", ")
}

#[tokio::test(start_paused = true)]
async fn a_finished_run_is_undone_as_far_as_the_target_and_goes_on_with_new_keys_and_the_data_from_there() {
    let app = app(four_steps).await;
    app.start(1).await;
    let back = Repair::rewind_to("s3").and_amend::<Flow>(|data| data.n = 2).reason("a wrong price");
    let rehearsed = app.repair(back.clone().dry_run()).await;
    assert_eq!((rehearsed.status, app.world.actions().len()), (RepairStatus::DryRun, 4));
    let repaired = app.repair(back).await;
    assert_eq!(repaired.undoes, ["s4", "s3"]);
    assert_eq!((rehearsed.undoes, rehearsed.changes), (repaired.undoes, repaired.changes));

    let data = app.completed().await;
    assert_eq!((data.n, data.notes.join(" ")), (2, "s1 s2 s3 s4".to_owned()));
    assert_eq!(actions_after(&app, 4), "undo s4, undo s3, s3, s4");
    assert_eq!([app.world.keys_of("s3"), app.world.keys_of("s4")], [[1, 2]; 2]);
    assert_eq!(app.history("rewinding").await, ["to before \"s3\""]);
    let history = app.engine.admin().run(app.run.address()).await.unwrap().history;
    assert_eq!(history.iter().filter(|entry| entry.event == "completed").count(), 2);
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn steps_before_the_target_keep_their_keys_for_a_later_undo() {
    let app = app(four_steps).await;
    app.start(0).await;
    app.world.always("s3", Answer::Reject);
    app.repair(Repair::rewind_to("s2")).await;
    app.compensated().await;
    assert_eq!(actions_after(&app, 4), "undo s4, undo s3, undo s2, s2, s3, undo s2, undo s1");
    let undone = |step: &str| {
        Vec::from_iter(app.world.calls_of(&format!("undo {step}")).into_iter().map(|undo| undo.step_key))
    };
    let done = |step| Vec::from_iter(app.world.calls_of(step).into_iter().map(|call| call.key));
    assert_eq!([undone("s1"), undone("s2")], [done("s1"), done("s2")]);
    assert_eq!(app.world.keys_of("undo s2"), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_refunded_order_does_not_ship_but_can_begin_again() {
    let app = app(|plan| plan.line(&["reserve", "charge", "ship"])).await;
    app.world.next("ship", [Answer::Reject]);
    app.start(0).await;
    app.compensated().await;
    let refusal = app.refusal(Repair::rewind_to("ship")).await;
    assert_says(refusal, &["has been undone", "the latest target that would do is \"reserve\""]);
    assert_eq!(app.repair(Repair::rewind()).await.undoes, [""; 0]);
    app.completed().await;
    assert_eq!(actions_after(&app, 5), "reserve, charge, ship");
    assert_eq!(app.world.keys_of("charge"), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn it_does_not_cross_a_point_of_no_return() {
    let app = app(|plan| {
        plan.work("charge");
        plan.point_of_no_return("promised");
        plan.line(&["ship", "bill"]);
    })
    .await;
    app.world.next("bill", [Answer::Reject]);
    app.start(0).await;
    app.stuck().await;
    assert_says(app.refusal(Repair::rewind()).await, &["point of no return", "the latest target"]);
    app.repair(Repair::rewind_to("ship")).await;
    app.completed().await;
    assert_eq!(actions_after(&app, 3), "undo ship, ship, bill");
}

#[tokio::test(start_paused = true)]
async fn a_target_that_cannot_be_one_is_refused_with_the_cause() {
    let app = app(|plan| {
        plan.parallel("both").branch(|plan| _ = plan.work("a")).branch(|plan| _ = plan.work("b"));
        plan.wait("go", GO);
        plan.work("last");
    })
    .await;
    app.start(0).await;
    assert_says(app.refusal(Repair::rewind_to("nowhere")).await, &["no node \"nowhere\""]);
    assert_says(app.refusal(Repair::rewind_to("a")).await, &["part of the `parallel` \"both\""]);
    assert_says(app.refusal(Repair::rewind_to("last")).await, &["has not come there"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_in_flight_is_awaited_and_undone_and_a_crash_on_the_way_loses_nothing() {
    let mut app = app(four_steps).await;
    app.world.next("s3", [Answer::Take(MINUTE)]);
    app.world.next("undo s2", [Answer::Hang]);
    app.start(0).await;
    assert_eq!(app.repair(Repair::rewind_to("s2")).await.undoes, ["s3", "s2"]);
    app.pass(HOUR).await;
    app.crash().await;
    assert_eq!(app.completed().await.notes, ["s1", "s2", "s3", "s4"]);
    assert_eq!(actions_after(&app, 3), "undo s3, undo s2, undo s2, s2, s3, s4");
    assert_eq!(app.world.keys_of("undo s2"), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_during_a_rewind_undoes_the_whole_run() {
    let app = app(four_steps).await;
    app.world.always("undo s4", Answer::Take(MINUTE));
    app.start(0).await;
    app.repair(Repair::rewind_to("s3")).await;
    app.run.cancel().await.unwrap();
    app.compensated().await;
    assert_eq!(actions_after(&app, 4), "undo s4, undo s3, undo s2, undo s1");
}

#[tokio::test(start_paused = true)]
async fn repeating_what_cannot_be_undone_or_may_run_only_once_needs_a_flag() {
    let app = app(|plan| {
        plan.without_undo("mail");
        plan.work("wire").at_most_once();
        plan.work("book");
    })
    .await;
    app.start(0).await;
    assert_says(app.refusal(Repair::rewind()).await, &["\"mail\"", "\"wire\"", "allow repeats"]);
    assert_eq!(app.repair(Repair::rewind().allow_repeats().dry_run()).await.repeats, ["wire", "mail"]);
    assert_eq!(app.repair(Repair::rewind_to("book")).await.repeats, [""; 0]);
    app.repair(Repair::rewind().allow_repeats()).await;
    assert_eq!(app.world.keys_of("mail"), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_was_taken_is_not_given_again_and_the_deadline_starts_anew() {
    let app = App::<HURRIED>::new(|plan| {
        plan.wait("go", GO).keep(|data, n| data.n += n);
        plan.wait("add", ADD);
    })
    .await;
    app.start(0).await;
    app.signal(GO, 5).await;
    app.pass(MINUTE * 50).await;
    app.repair(Repair::rewind()).await;
    app.pass(MINUTE * 59).await;
    assert_eq!((app.status().await, app.data().await.n), (Status::Waiting, 0));
    app.pass(MINUTE * 2).await;
    assert_eq!(app.status().await, Status::Compensated);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_was_to_be_forgotten_is_kept_until_it_has_finished_again() {
    let app = App::<FLEETING>::new(|plan| _ = plan.wait("go", GO)).await;
    app.start(0).await;
    app.signal(GO, 0).await;
    app.repair(Repair::rewind()).await;
    app.pass(HOUR * 2).await;
    app.signal(GO, 0).await;
    app.completed().await;
    app.pass(HOUR * 2).await;
    assert!(matches!(app.run.view().await, Err(Error::NotFound { .. })));
}

#[tokio::test(start_paused = true)]
async fn it_can_go_back_to_one_turn_of_a_loop() {
    let app = app(|plan| {
        plan.repeat("turns", |data| data.notes.len() < 3, |plan| _ = plan.work("turn"));
    })
    .await;
    app.start(0).await;
    app.repair(Repair::rewind_to(Place::new("turn").turn(2))).await;
    assert_eq!(app.completed().await.notes.len(), 3);
    assert_eq!(actions_after(&app, 3), "undo turn, undo turn, turn, turn");
    assert_eq!(app.world.keys_of("turn"), [1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn it_reaches_only_the_current_round() {
    let app = app(|plan| {
        plan.work("bill");
        plan.wait("go", GO).keep(|data, _| data.n += 1);
        plan.restart_if("again", |data| data.n < 2);
    })
    .await;
    app.start(0).await;
    app.signal(GO, 0).await;
    app.settle().await;
    app.repair(Repair::rewind()).await;
    assert_eq!(app.world.actions(), ["bill", "bill", "undo bill", "bill"]);
    assert_eq!(app.data().await, Data { n: 1, notes: vec!["bill".into(); 2] });
}

#[tokio::test(start_paused = true)]
async fn a_child_is_reached_through_its_root_and_begins_again_even_under_a_chosen_id() {
    let app = app(|plan| _ = plan.child::<Child>("kid", Data::clone).id(|_| "named".to_owned())).await;
    app.start(0).await;
    app.completed().await;
    let child = app.engine.saga::<Child>("named");
    let refusal = app.engine.admin().repair(child.address(), &Repair::rewind()).await.unwrap_err();
    assert_says(refusal, &["rewind its parent", "\"run\""]);
    assert_eq!(app.repair(Repair::rewind()).await.undoes, ["kid"]);
    app.completed().await;
    assert_eq!(actions_after(&app, 2), "undo c2, undo c1, c1, c2");
    assert_eq!(app.world.keys_of("c1"), [1, 2]);
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_paused_run_takes_a_rewind_and_says_that_it_waits() {
    let app = app(|plan| {
        plan.work("s1");
        plan.wait("go", GO);
    })
    .await;
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    assert_says(app.repair(Repair::rewind()).await.notes.concat(), &["paused", "resume"]);
    assert_eq!(app.world.actions(), ["s1"]);
    app.order(Action::Resume).await.unwrap();
    app.settle().await;
    assert_eq!(app.world.actions(), ["s1", "undo s1", "s1"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_ends_again_reports_again() {
    let app = app(four_steps).await;
    let deposit = redrive::to::entity::<Account>("till").command(5);
    let start = redrive::to::saga::<Flow>("run").start(Data::of(0)).on_completed(deposit);
    app.engine.timers().set("start", SECOND, start).await.unwrap();
    app.pass(MINUTE).await;
    app.repair(Repair::rewind()).await;
    assert_eq!(Account::balance(&app.engine, "till").await.unwrap(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_rewound_run_takes_its_whole_run_permit_again() {
    let app = App::<IMPORT>::new(|plan| {
        plan.work("import");
        plan.wait("go", GO);
    })
    .await;
    app.start(0).await;
    app.signal(GO, 0).await;
    let other = app.engine.saga::<Flow<IMPORT>>("other");
    other.start(Data::of(0)).await.unwrap();
    app.settle().await;
    app.repair(Repair::rewind()).await;
    assert_eq!(app.world.calls_of("import").len(), 2, "the other run has the permit");
    other.signal(GO, 0).await.unwrap();
    app.settle().await;
    assert_eq!(app.world.calls_of("import").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_answer_names_what_an_amendment_or_a_signal_did_that_is_lost() {
    let app = app(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.work("charge");
        plan.wait("go", GO);
    })
    .await;
    app.start(1).await;
    let notes = async |target| app.repair(Repair::rewind_to(target).dry_run()).await.notes.concat();
    assert_eq!(notes("charge").await, "");
    app.signal(ADD, 1).await;
    assert_says(notes("charge").await, &["is lost", "/n: 2 -> 1"]);
    app.repair(Repair::rewind()).await;
    assert_eq!(notes("charge").await, "");
    app.repair(Repair::patch(r#"{"n": 5}"#)).await;
    assert_says(notes("go").await, &["is lost", "/n: 5 -> 1"]);
}
