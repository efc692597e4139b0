//! Choices, loops, forks and restarts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use redrive::Limit;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_choice_takes_the_first_arm_that_holds() {
    for (n, route) in [(20, &["gold", "end"][..]), (5, &["silver", "odd", "end"]), (0, &["plain", "end"])] {
        let app = app(|plan| {
            plan.choose("tier")
                .when("over 10", |data| data.n > 10, |plan| plan.line(&["gold"]))
                .when("over 1", |data| data.n > 1, |plan| plan.line(&["silver"]))
                .otherwise(|plan| plan.line(&["plain"]));
            plan.when("is odd", |data| data.n % 2 == 1, |plan| plan.line(&["odd"]));
            plan.work("end");
        })
        .await;
        app.start(n).await;
        assert_eq!(app.completed().await.notes, route);
    }
}

#[tokio::test(start_paused = true)]
async fn recovery_runs_no_condition_keep_or_set_again() {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    let mut app = app(move |plan| {
        let count = || {
            let counter = counter.clone();
            move || counter.fetch_add(1, Ordering::Relaxed) as i64
        };
        let (set, keep, when) = (count(), count(), count());
        plan.set("set", move |data| data.note(set()));
        plan.work("s1").keep(move |data, _| data.note(keep()));
        plan.when("coin", move |_| when() == 2, |plan| _ = plan.wait("go", GO).keep(Data::note));
    })
    .await;
    app.start(0).await;
    app.crash().await;
    app.signal(GO, 9).await;
    assert_eq!(app.completed().await.notes, ["0", "1", "9"]);
    assert_eq!(runs.load(Ordering::Relaxed), 3);
}

#[tokio::test(start_paused = true)]
async fn a_loop_checks_its_condition_before_each_turn_and_ensure_can_fail_it() {
    for (n, turns) in [(0, 0), (3, 3)] {
        let app = app(|plan| {
            plan.repeat("turns", |data| data.n > 0, |plan| _ = plan.work("turn").keep(|data, _| data.n -= 1));
            plan.ensure("spent", |data| data.n == 0);
            plan.ensure("impossible", |data| data.n == 1);
        })
        .await;
        app.start(n).await;
        assert_eq!(app.failure().await.step, "impossible");
        assert_eq!(app.world.actions(), [vec!["turn"; turns], vec!["undo turn"; turns]].concat());
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_never_waits_still_commits_and_can_be_cancelled() {
    let app = app(|plan| plan.repeat("ever", |_| true, |plan| plan.set("count", |data| data.n += 1))).await;
    app.run.start(Data::of(0)).await.unwrap();
    app.run.cancel().await.unwrap();
    assert_eq!(app.compensated().await.trigger, Trigger::Cancelled);
}

fn two_branches(plan: &mut Plan<Flow>) {
    plan.work("before");
    plan.parallel("both").branch(|plan| plan.line(&["a1", "a2"])).branch(|plan| plan.line(&["b1", "b2"]));
    plan.work("after");
}

#[tokio::test(start_paused = true)]
async fn branches_run_at_once_on_the_same_data_and_all_end_before_the_next_node() {
    let app = app(two_branches).await;
    app.world.always("a1", Answer::Take(SECOND * 3));
    app.world.always("b1", Answer::Take(SECOND * 2));
    app.start(0).await;
    assert_eq!(app.run.view().await.unwrap().position, ["a1", "b1"]);
    assert_eq!(app.completed().await.notes, ["before", "b1", "b2", "a1", "a2", "after"]);
    assert_eq!(app.world.millis("after"), [3000]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_one_branch_stops_the_others_and_waits_for_their_attempts() {
    let app = app(two_branches).await;
    app.world.always("a1", Answer::Take(MINUTE));
    app.world.always("b2", Answer::Reject);
    app.start(0).await;
    assert_eq!(app.failure().await.step, "b2");
    assert_eq!(app.world.actions(), ["before", "a1", "b1", "b2", "undo a1", "undo b1", "undo before"]);
    assert_eq!(app.world.millis("undo b1"), [60_000]);
}

fn each_item(plan: &mut Plan<Flow>) {
    plan.for_each("items", Data::items, |plan| {
        plan.work("item");
        plan.set("square", |item| item.n *= item.n);
    })
    .concurrency(2)
    .keep(|data, items| items.iter().for_each(|item| data.note(item.n)));
    plan.work("after");
}

#[tokio::test(start_paused = true)]
async fn for_each_bounds_its_concurrency_and_keeps_the_items_in_their_first_order() {
    let app = app(each_item).await;
    app.world.next("item", [Answer::Take(SECOND * 10)]);
    app.world.always("item", Answer::Take(SECOND));
    app.start(4).await;
    assert_eq!(app.completed().await.notes, ["1", "4", "9", "16", "after"]);
    assert_eq!(app.world.millis("item"), [0, 0, 1000, 2000]);
}

#[tokio::test(start_paused = true)]
async fn for_each_of_nothing_goes_straight_on() {
    let app = app(each_item).await;
    app.start(0).await;
    assert_eq!(app.completed().await.notes, ["after"]);
}

#[tokio::test(start_paused = true)]
async fn the_undo_of_an_item_sees_that_item_as_its_body_left_it() {
    let mut app = app(each_item).await;
    app.world.next("after", [Answer::Hang, Answer::Reject]);
    app.start(3).await;
    app.crash().await;
    app.compensated().await;
    assert_eq!(app.world.calls_of("undo item").iter().map(|call| call.data.n).collect::<Vec<_>>(), [9, 4, 1]);
}

#[tokio::test(start_paused = true)]
async fn too_many_items_block_the_run_until_the_limit_is_raised() {
    let mut app = app(each_item).await;
    app.reopen_with(app.builder().limit(Limit::Items, 2)).await;
    app.start(3).await;
    assert_says(app.blocked().await, &["\"items\" has 3 items", "Limit::Items"]);
    app.reopen().await;
    assert_eq!(app.completed().await.notes, ["1", "4", "9", "after"]);
}

fn rounds(step: &'static str) -> impl Fn(&mut Plan<Flow>) {
    move |plan| {
        plan.work(step);
        plan.wait("go", GO).keep(|data, n| data.n = n);
        plan.restart_if("again", |data| data.n > 0);
        plan.ensure("never", |_| false);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_the_data_and_unread_signals_and_has_nothing_to_undo() {
    let mut app = app(rounds("s1")).await;
    app.world.next("s1", [Answer::Take(SECOND), Answer::Hang]);
    app.start(0).await;
    for n in [2, 1, 0] {
        app.signal(GO, n).await;
    }
    app.pass(MINUTE).await;
    app.crash().await;
    app.compensated().await;
    assert_eq!(app.world.actions(), ["s1", "s1", "s1", "s1", "undo s1"]);
    let calls = app.world.calls();
    assert_eq!(calls.iter().map(|call| call.data.n).collect::<Vec<_>>(), [0, 2, 2, 1, 0]);
    assert!(
        calls[0].key != calls[1].key && calls[1].key == calls[2].key && calls[3].key == calls[4].step_key
    );
    assert_eq!(app.run.start(Data::of(0)).await.unwrap(), redrive::Started::Existing);
}

#[tokio::test(start_paused = true)]
async fn a_restart_takes_the_current_plan_so_that_retired_nodes_can_go() {
    let mut app = app(rounds("old")).await;
    app.start(0).await;
    app.deploy(|plan| {
        rounds("new")(plan);
        plan.retired(|plan| plan.line(&["old"]));
    })
    .await;
    app.signal(GO, 1).await;
    app.pass(SECOND).await;
    app.deploy(rounds("new")).await;
    let view = app.run.view().await.unwrap();
    assert_eq!((view.status, view.data.notes), (Status::Waiting, vec!["old".into(), "new".into()]));
}
