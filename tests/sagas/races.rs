//! Races: who wins, and what becomes of the rest.

use redrive::admin::{Action, NodeState};
use redrive::{FailureKind, Stop};

use crate::support::*;

fn quotes(plan: &mut Plan<Flow>) {
    plan.race("quote").branch(|plan| plan.line(&["a1", "a2"])).branch(|plan| plan.line(&["b1", "b2"]));
}

fn shop(plan: &mut Plan<Flow>) {
    plan.work("before");
    quotes(plan);
    plan.work("after");
}

fn undos(app: &App) -> Vec<String> {
    app.world.actions().iter().filter_map(|action| action.strip_prefix("undo ")).map(str::to_owned).collect()
}

fn first_of_signals(plan: &mut Plan<Flow>) {
    plan.race("first")
        .branch(|plan| {
            plan.sleep("deadline", HOUR);
            plan.set("late", |data| data.note("late"));
        })
        .branch(|plan| _ = plan.wait("go", GO).keep(|data, _| data.note("go")))
        .branch(|plan| _ = plan.wait("add", ADD).keep(|data, _| data.note("add")));
}

#[tokio::test(start_paused = true)]
async fn the_run_goes_on_with_the_winners_data_and_finishes_when_the_loser_is_undone() {
    let mut app = app(shop).await;
    app.world.always("b2", Answer::Take(SECOND));
    app.world.always("a2", Answer::UntilStopped);
    let undoing = app.world.hold("undo a1");
    app.start(0).await;
    app.pass(MINUTE).await;
    assert_eq!(app.world.stops(), [("a2".to_owned(), Stop::LostRace)]);
    assert_eq!(app.data().await.notes, ["before", "b1", "b2", "after"]);
    assert_eq!(app.status().await, Status::Running);
    app.crash().await;
    undoing.release();
    assert_eq!(app.completed().await.notes, ["before", "b1", "b2", "after"]);
    assert_eq!(undos(&app), ["a2", "a1", "a1"]);
    assert_eq!(app.world.calls_of("undo a2")[0].output, None);
    assert_eq!(app.world.calls_of("undo a1")[1].data.notes, ["before", "a1"]);
    assert_eq!(app.history("race won").await, ["by branch 2"]);
    let plan = app.engine.admin().run(app.run.address()).await.unwrap().plan;
    assert_eq!([plan[1].state, plan[3].state], [NodeState::Done, NodeState::Undone]);
    app.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_loser_that_succeeds_late_is_undone_with_its_output_and_starts_nothing_more() {
    let app = app(shop).await;
    app.world.always("a1", Answer::Take(MINUTE));
    app.start(0).await;
    assert_eq!(app.completed().await.notes, ["before", "b1", "b2", "after"]);
    assert_eq!(app.world.actions(), ["before", "a1", "b1", "b2", "after", "undo a1"]);
    assert_eq!(app.world.calls_of("undo a1")[0].output.as_deref(), Some("a1"));
}

#[tokio::test(start_paused = true)]
async fn a_later_failure_undoes_the_winner_with_the_runs_data_and_the_loser_only_once() {
    let mut app = app(|plan| {
        shop(plan);
        plan.repeat(
            "pad",
            |data| data.n < 20,
            |plan| {
                plan.sleep("nap", MINUTE);
                plan.set("count", |data| data.n += 1);
            },
        );
        plan.ensure("never", |_| false);
    })
    .await;
    app.world.always("a1", Answer::Take(SECOND));
    app.start(0).await;
    app.pass(MINUTE * 19).await;
    app.crash().await;
    assert_eq!(app.failure().await.kind, FailureKind::UnmetCondition);
    assert_eq!(undos(&app), ["a1", "after", "b2", "b1", "before"]);
    assert_eq!(app.world.calls_of("undo b1")[0].data.n, 20);
}

#[tokio::test(start_paused = true)]
async fn a_branch_that_fails_leaves_the_race_to_the_rest() {
    let app = app(shop).await;
    app.world.always("a2", Answer::Reject);
    app.world.always("b1", Answer::Take(MINUTE));
    app.start(0).await;
    assert_eq!(undos(&app), ["a1"]);
    assert_eq!(app.completed().await.notes, ["before", "b1", "b2", "after"]);
}

#[tokio::test(start_paused = true)]
async fn if_every_branch_fails_the_race_does_once_they_are_undone() {
    let app = app(shop).await;
    app.world.always("a2", Answer::Reject);
    app.world.always("b2", Answer::Reject);
    app.world.always("undo a1", Answer::Take(MINUTE));
    app.start(0).await;
    assert_eq!(undos(&app), ["a1", "b1"]);
    let failure = app.failure().await;
    assert_eq!((failure.kind, failure.detail()), (FailureKind::AllBranchesFailed, Some(402)));
    assert_says(failure, &["\"quote\"", "a2 said no", "b2 said no"]);
    assert_eq!(undos(&app), ["a1", "b1", "before"]);
}

#[tokio::test(start_paused = true)]
async fn or_else_goes_on_with_the_data_from_before_the_race() {
    let app = app(|plan| {
        plan.race("quote")
            .branch(|plan| plan.line(&["a1", "a2"]))
            .or_else(|data, failure| data.note(&failure.step));
    })
    .await;
    app.world.always("a2", Answer::Reject);
    app.start(0).await;
    assert_eq!(app.completed().await.notes, ["quote"]);
}

#[tokio::test(start_paused = true)]
async fn a_race_that_an_operator_runs_again_has_new_keys() {
    let app = app(|plan| {
        plan.point_of_no_return("shipped");
        quotes(plan);
    })
    .await;
    app.world.next("a2", [Answer::Reject]);
    app.world.always("b1", Answer::Reject);
    app.start(0).await;
    assert_eq!(app.stuck().await.kind, FailureKind::AllBranchesFailed);
    app.order(Action::Retry).await.unwrap();
    assert_eq!(app.completed().await.notes, ["a1", "a2"]);
    let calls = app.world.calls_of("a1");
    assert_ne!(calls[0].key, calls[1].key);
    assert_eq!(undos(&app), ["a1"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_undoes_every_branch_and_then_what_came_before() {
    let app = app(shop).await;
    app.world.always("a2", Answer::UntilStopped);
    app.world.always("b2", Answer::Take(MINUTE));
    app.start(0).await;
    app.run.cancel().await.unwrap();
    app.pass(SECOND).await;
    assert_eq!((app.world.stops(), undos(&app)), (vec![("a2".to_owned(), Stop::Cancelled)], vec![]));
    assert_eq!(app.compensated().await.trigger, Trigger::Cancelled);
    assert_eq!(undos(&app), ["a2", "b2", "a1", "b1", "before"]);
}

#[tokio::test(start_paused = true)]
async fn a_losers_undo_that_is_stuck_holds_up_the_end_and_a_cancel_leaves_it_to_the_operator() {
    let app = app(shop).await;
    app.world.always("a1", Answer::Take(SECOND));
    app.world.next("undo a1", [Answer::Reject]);
    app.start(0).await;
    assert!(app.stuck().await.undo);
    app.run.cancel().await.unwrap();
    app.pass(HOUR).await;
    assert_eq!(undos(&app), ["a1"]);
    app.order(Action::Retry).await.unwrap();
    app.compensated().await;
    assert_eq!(undos(&app), ["a1", "a1", "after", "b2", "b1", "before"]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_waits_for_the_losers() {
    let app = app(|plan| {
        quotes(plan);
        plan.restart_if("again", |data| data.notes.len() < 4);
    })
    .await;
    app.world.always("a1", Answer::Take(MINUTE));
    app.start(0).await;
    app.completed().await;
    assert_eq!(app.world.actions(), ["a1", "b1", "b2", "undo a1"].repeat(2));
}

#[tokio::test(start_paused = true)]
async fn the_first_of_several_signals_or_a_deadline_wins_and_the_other_signal_is_left() {
    let app = app(|plan| {
        plan.sleep("first a nap", MINUTE);
        first_of_signals(plan);
        plan.wait("left", GO).keep(Data::note);
    })
    .await;
    app.start(0).await;
    app.signal(ADD, 1).await;
    app.signal(GO, 2).await;
    assert_eq!(app.completed().await.notes, ["add", "2"]);
}

#[tokio::test(start_paused = true)]
async fn what_came_first_wins_even_if_the_run_hears_of_both_at_once() {
    for (delay, winner) in [(MINUTE, "go"), (HOUR + MINUTE, "late")] {
        let app = app(first_of_signals).await;
        app.start(0).await;
        app.order(Action::Pause).await.unwrap();
        app.pass(delay).await;
        app.signal(GO, 1).await;
        app.pass(HOUR * 2).await;
        app.order(Action::Resume).await.unwrap();
        assert_eq!(app.completed().await.notes, [winner]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_loser_gives_back_the_signals_that_it_took() {
    let mut app = app(|plan| {
        plan.race("race").branch(|plan| plan.sleep("deadline", MINUTE)).branch(|plan| {
            plan.wait("direct", GO).keep(Data::note);
            plan.wait("by key", ADD).key(|_| "pay".into()).keep(Data::note);
            plan.sleep("slow", HOUR);
        });
        plan.wait("after", GO).keep(Data::note);
    })
    .await;
    app.start(0).await;
    app.signal(GO, 1).await;
    app.signal(GO, 2).await;
    app.engine.keyed("pay").signal(ADD, 3).await.unwrap();
    assert_eq!(app.unclaimed().await, []);
    app.crash().await;
    assert_eq!(app.completed().await.notes, ["1"]);
    assert_eq!(app.unclaimed().await, [("pay".to_owned(), vec![3])]);
}

#[tokio::test(start_paused = true)]
async fn what_reaches_the_data_from_outside_the_race_is_not_lost_with_the_win() {
    let app = app(|plan| {
        plan.on_signal(ADD, |data, n| data.n += n);
        plan.parallel("both").branch(|plan| plan.line(&["beside"])).branch(|plan| {
            plan.race("outer").branch(|plan| plan.sleep("deadline", HOUR)).branch(quotes);
        });
    })
    .await;
    app.world.always("beside", Answer::Take(SECOND));
    app.world.always("a2", Answer::Take(MINUTE));
    app.world.always("b2", Answer::Take(MINUTE * 2));
    app.start(0).await;
    app.signal(ADD, 5).await;
    assert_eq!(app.completed().await, Data { n: 5, notes: ["a1", "beside", "a2"].map(String::from).into() });
    assert_eq!(undos(&app), ["b2", "b1"]);
}

#[tokio::test(start_paused = true)]
async fn a_losers_children_and_items_are_undone() {
    let app = app(|plan| {
        plan.race("race").branch(|plan| plan.sleep("deadline", MINUTE)).branch(|plan| {
            plan.for_each("items", Data::items, |plan| plan.line(&["item"]));
            plan.child::<Child>("done", Data::clone);
            plan.child::<Child>("going", Data::clone);
        });
    })
    .await;
    app.world.next("c2", [Answer::Succeed, Answer::UntilStopped]);
    app.start(2).await;
    app.completed().await;
    assert_eq!(undos(&app), ["c2", "c1", "c2", "c1", "item", "item"]);
    assert_eq!(Vec::from_iter(app.world.calls_of("undo item").iter().map(|call| call.data.n)), [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_race_that_cannot_work_fails_open() {
    let lone = |plan: &mut Plan<Flow>| _ = plan.race("other").branch(|plan| plan.sleep("nap", HOUR));
    assert_says(plan_fault(|plan| _ = plan.race("race")).await, &["\"race\"", "nothing in it"]);
    assert_says(plan_fault(|plan| _ = plan.race("race").branch(|_| {})).await, &["would always win"]);
    let beside = plan_fault(move |plan| _ = plan.parallel("both").branch(quotes).branch(lone)).await;
    assert_says(beside, &["\"other\"", "beside it on the same data"]);
    let sealed = plan_fault(|plan| _ = plan.race("race").branch(|plan| plan.point_of_no_return("p"))).await;
    assert_says(sealed, &["move it out of the `race`"]);
}
