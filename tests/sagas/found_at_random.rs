//! Corners of races, keyed waits and repairs, each cut down to the smallest plan that shows it.

use std::collections::BTreeSet;
use std::time::Duration;

use redrive::admin::{Action, Repair};
use redrive_testkit::{Fault, Hold, Operation};

use crate::support::*;

/// Which branch wins if `GO` comes after `delay`, while the run is paused past the other's deadline.
async fn winner_after_a_pause(app: App, delay: Duration) -> Vec<String> {
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    app.pass(delay).await;
    app.signal(GO, 1).await;
    app.pass(HOUR).await;
    app.order(Action::Resume).await.unwrap();
    app.completed().await.notes
}

#[tokio::test(start_paused = true)]
async fn of_a_signal_and_a_rivals_missed_deadline_the_earlier_wins() {
    type Branch = fn(&mut Plan<Flow>);
    fn late(data: &mut Data) {
        data.note("deadline");
    }
    let signal: Branch = |plan| _ = plan.wait("go", GO).keep(|data, _| data.note("signal"));
    let deadlines: [Branch; 3] = [
        |plan| _ = plan.wait("add", ADD).within(MINUTE).or_else(late),
        |plan| _ = plan.wait("add", ADD).key(|_| "k".into()).within(MINUTE).or_else(late),
        |plan| _ = plan.wait_until("never", |_| false).within(MINUTE).or_else(late),
    ];
    for deadline in deadlines {
        for [first, second] in [[deadline, signal], [signal, deadline]] {
            for (delay, winner) in [(SECOND, "signal"), (MINUTE * 2, "deadline")] {
                let app = app(move |plan| _ = plan.race("race").branch(first).branch(second)).await;
                assert_eq!(winner_after_a_pause(app, delay).await, [winner]);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_race_inside_a_loser_gives_its_signal_back_without_waiting_for_its_attempts() {
    let app = app(|plan| {
        plan.race("outer")
            .branch(|plan| {
                plan.race("inner").branch(|plan| {
                    plan.wait("first", GO);
                    plan.work("slow");
                });
            })
            .branch(|plan| plan.sleep("nap", MINUTE));
        plan.wait("second", GO).within(MINUTE).keep(Data::note);
    })
    .await;
    app.world.always("slow", Answer::Take(MINUTE * 20));
    app.start(0).await;
    app.signal(GO, 7).await;
    assert_eq!(app.completed().await.notes, ["7"]);
}

#[tokio::test(start_paused = true)]
async fn a_race_in_a_cancelled_run_gives_its_claim_back_without_waiting_for_its_attempts() {
    let app = app(|plan| {
        plan.race("race").branch(|plan| {
            plan.wait("go", GO).key(|_| "k".into()).within(MINUTE).keep(Data::note);
            plan.work("slow");
        });
    })
    .await;
    app.world.next("slow", [Answer::Take(MINUTE * 20)]);
    app.engine.keyed("k").signal(GO, 7).await.unwrap();
    app.start(0).await;
    app.run.cancel().await.unwrap();
    let other = app.engine.saga::<Flow>("other");
    other.start(Data::default()).await.unwrap();
    assert_eq!(completed(&other).await.notes, ["7", "slow"]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_was_at_its_key_in_time_beats_a_sleep_that_ran_out_in_a_downtime() {
    // The crash comes before the key has the claim, or before the run has the value.
    for lost_commit in [2, 3] {
        let mut app = app(|plan| {
            plan.race("race")
                .branch(|plan| plan.sleep("nap", MINUTE))
                .branch(|plan| _ = plan.wait("go", GO).key(|_| "k".into()).keep(Data::note));
        })
        .await;
        app.engine.keyed("k").signal(GO, 7).await.unwrap();
        let (hold, mut commits) = (Hold::default(), 0);
        let fault = Fault::Hold(hold.clone());
        app.rig.store().set_policy(move |operation| {
            let Operation::Commit(_) = operation else { return None };
            commits += 1;
            (commits == lost_commit).then(|| fault.clone())
        });
        app.run.start(Data::default()).await.unwrap();
        hold.reached(1).await;
        app.crash_for(MINUTE * 2).await;
        assert_eq!(app.completed().await.notes, ["7"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyed_wait_goes_on_claiming_after_a_rivals_sleep_has_ended() {
    let app = app(|plan| {
        plan.race("race").branch(|plan| _ = plan.wait("go", GO).key(|_| "k".into()).keep(Data::note)).branch(
            |plan| {
                plan.sleep("nap", MINUTE);
                plan.work("remind");
                plan.sleep("sleep", HOUR);
            },
        );
    })
    .await;
    app.start(0).await;
    app.pass(MINUTE * 2).await;
    assert_eq!(app.world.actions(), ["remind"]);
    app.engine.keyed("k").signal(GO, 7).await.unwrap();
    assert_eq!(app.completed().await.notes, ["7"]);
}

fn set_n(n: i64) -> Repair {
    Repair::amend::<Flow>(move |data| data.n = n)
}

#[track_caller]
fn assert_no_key_is_used_twice(world: &World) {
    let calls = world.calls();
    assert_eq!(BTreeSet::from_iter(calls.iter().map(|call| &call.key)).len(), calls.len(), "{calls:#?}");
}

#[tokio::test(start_paused = true)]
async fn an_undos_new_key_is_not_that_of_the_undo_of_its_steps_new_key() {
    let app = app(|plan| {
        plan.work("charge").retry(Retry::default().attempts(1)).stuck_when_exhausted();
        plan.wait("go", GO);
    })
    .await;
    app.world.next("charge", [Answer::Fail]);
    app.world.next("undo charge", [Answer::Succeed, Answer::Reject]);
    app.start(0).await;
    app.repair(set_n(1).new_key()).await;
    app.repair(Repair::retry()).await;
    app.run.cancel().await.unwrap();
    app.stuck().await;
    app.repair(set_n(2)).await;
    app.repair(Repair::retry()).await;
    app.compensated().await;
    assert_eq!(app.world.keys_of("undo charge"), [1, 2, 3]);
}

fn charge_or_else(plan: &mut Plan<Flow>) {
    let undo_retry = Retry::default().attempts(1);
    plan.work("charge").retry(Retry::default().attempts(1)).undo_retry(undo_retry).or_else(|_, _| {});
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_a_cancel_cuts_into_keeps_its_key_and_the_data_that_it_saw() {
    let app = app(charge_or_else).await;
    app.world.next("charge", [Answer::Fail]);
    app.world.next("undo charge", [Answer::Reject, Answer::Fail]);
    app.start(0).await;
    for n in [1, 2] {
        app.stuck().await;
        app.repair(set_n(n)).await;
        if n == 1 {
            app.repair(Repair::retry()).await;
        }
    }
    app.run.cancel().await.unwrap();
    app.compensated().await;
    assert_eq!(app.world.keys_of("undo charge"), [1, 2, 2]);
    assert_eq!(Vec::from_iter(app.world.calls_of("undo charge").iter().map(|call| call.data.n)), [0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_undo_that_a_cancel_has_put_off_gets_a_new_key_with_amended_data() {
    for held in ["slow", "undo slow"] {
        let app = app(|plan| {
            plan.parallel("both").branch(charge_or_else).branch(|plan| plan.line(&["slow"]));
        })
        .await;
        app.world.next("charge", [Answer::Fail]);
        app.world.next("undo charge", [Answer::Reject]);
        app.world.next("slow", [Answer::Fail]);
        app.world.always("slow", Answer::Defer(HOUR));
        let hold = app.world.hold(held);
        app.start(0).await;
        app.pass(MINUTE * 10).await;
        app.run.cancel().await.unwrap();
        app.pass(MINUTE * 10).await;
        app.repair(set_n(1)).await;
        hold.release();
        app.compensated().await;
        assert_eq!(app.world.keys_of("undo charge"), [1, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_key_does_not_cost_a_step_that_has_failed_its_undo() {
    let app = app(charge_or_else).await;
    let hold = Hold::default();
    app.world.next("charge", [Answer::After(hold.clone(), Box::new(Answer::Fail))]);
    app.start(0).await;
    app.order(Action::Pause).await.unwrap();
    hold.release();
    app.settle().await;
    app.repair(set_n(1).new_key()).await;
    app.order(Action::Resume).await.unwrap();
    app.completed().await;
    assert_eq!(app.world.actions(), ["charge", "undo charge"]);
}

#[tokio::test(start_paused = true)]
async fn an_amendment_reaches_a_branch_of_a_race_though_the_runs_own_data_is_right() {
    let app = app(|plan| {
        plan.race("race").branch(|plan| {
            plan.set("bug", |data| data.n = 99);
            plan.wait("go", GO);
        });
    })
    .await;
    app.start(1).await;
    assert_eq!(app.repair(set_n(1)).await.changes, ["/n: 99 -> 1"]);
    app.signal(GO, 0).await;
    assert_eq!(app.completed().await.n, 1);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_does_not_cross_a_second_point_of_no_return() {
    let app = app(|plan| {
        plan.point_of_no_return("paid");
        plan.work("pack");
        plan.point_of_no_return("shipped");
        plan.work("mail");
    })
    .await;
    app.start(0).await;
    assert_says(app.refusal(Repair::rewind_to("pack")).await, &["point of no return", "\"mail\""]);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_needs_a_flag_to_repeat_what_a_loser_of_a_race_could_not_undo() {
    let app = app(|plan| {
        plan.race("race").branch(|plan| plan.sleep("nap", MINUTE)).branch(|plan| {
            plan.without_undo("mail");
            plan.wait("go", GO);
        });
        plan.work("ship");
    })
    .await;
    app.start(0).await;
    app.completed().await;
    assert_says(app.refusal(Repair::rewind()).await, &["\"mail\"", "allow repeats"]);
    assert_eq!(app.repair(Repair::rewind_to("ship")).await.repeats, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_needs_a_flag_to_repeat_a_step_whose_undo_was_skipped_on_the_way_forward() {
    let app = app(charge_or_else).await;
    app.world.next("charge", [Answer::Fail]);
    app.world.next("undo charge", [Answer::Reject]);
    app.start(0).await;
    app.stuck().await;
    app.repair(Repair::skip()).await;
    assert_says(app.refusal(Repair::rewind()).await, &["\"charge\"", "allow repeats"]);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_needs_a_flag_to_repeat_a_failed_child_that_left_something_or_may_run_only_once() {
    let children: [fn(&mut Plan<Child>); 3] = [
        |plan| _ = plan.without_undo("mail"),
        |plan| _ = plan.work("mail").at_most_once(),
        |plan| _ = plan.work("stubborn"),
    ];
    for child in children {
        let app = App::<PLAIN>::with_child(
            |plan| _ = plan.child::<Child>("notify", Data::clone),
            move |plan| {
                child(plan);
                plan.ensure("never", |_| false);
            },
        )
        .await;
        app.world.always("undo stubborn", Answer::Reject);
        app.start(0).await;
        if app.status().await == Status::Stuck {
            app.repair(Repair::skip()).await;
        }
        app.compensated().await;
        assert_says(app.refusal(Repair::rewind()).await, &["\"notify\"", "allow repeats"]);
    }
}

fn turns(plan: &mut Plan<Flow>, name: &str, count: i64, body: fn(&mut Plan<Flow>)) {
    let turn = move |plan: &mut Plan<Flow>| {
        body(plan);
        plan.set("count", |data| data.n += 1);
    };
    plan.repeat(name, move |data| data.n < count, turn);
}

#[tokio::test(start_paused = true)]
async fn a_second_migration_gives_no_step_the_key_of_a_turn_after_the_first() {
    let mut app = app(|plan| _ = plan.wait("go", GO)).await;
    app.start(0).await;
    app.deploy(|plan| {
        plan.wait("go", GO);
        turns(plan, "loop", 5, |plan| _ = plan.without_undo("poll"));
        plan.wait("add", ADD);
    })
    .await;
    app.repair(Repair::migrate()).await;
    app.signal(GO, 0).await;
    app.settle().await;
    app.deploy(|plan| {
        plan.wait("go", GO);
        plan.wait("add", ADD);
        plan.work("charge");
    })
    .await;
    app.repair(Repair::migrate()).await;
    app.signal(ADD, 0).await;
    app.completed().await;
    assert_no_key_is_used_twice(&app.world);
}

#[tokio::test(start_paused = true)]
async fn a_migration_that_renames_a_loop_gives_no_turn_the_keys_of_another() {
    fn body(plan: &mut Plan<Flow>) {
        plan.parallel("fork").branch(|plan| {
            plan.sleep("nap", MINUTE);
            plan.work("charge");
        });
    }
    let mut app = app(|plan| turns(plan, "old", 4, body)).await;
    app.start(0).await;
    app.pass(MINUTE + SECOND).await;
    app.deploy(|plan| turns(plan, "new", 4, body)).await;
    app.repair(Repair::migrate()).await;
    app.completed().await;
    assert_no_key_is_used_twice(&app.world);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_is_refused_if_a_loop_has_moved_to_the_other_side_of_its_target() {
    let mut app = app(|plan| {
        turns(plan, "loop", 1, |plan| plan.line(&["charge"]));
        plan.work("ship");
    })
    .await;
    app.start(0).await;
    app.deploy(|plan| {
        plan.work("ship");
        turns(plan, "loop", 1, |plan| plan.line(&["charge"]));
    })
    .await;
    app.repair(Repair::migrate()).await;
    assert_says(app.refusal(Repair::rewind_to("loop")).await, &["has moved to the other side"]);
    assert_says(app.refusal(Repair::rewind_to("ship")).await, &["\"charge\" has moved to the other side"]);
}

#[tokio::test(start_paused = true)]
async fn a_required_step_is_not_taken_again_after_a_rollback() {
    fn old(plan: &mut Plan<Flow>) {
        plan.wait("go", GO);
        plan.wait("add", ADD);
    }
    fn new(plan: &mut Plan<Flow>) {
        plan.required(|plan| _ = plan.without_undo("report").at_most_once());
        old(plan);
    }
    let mut app = app(new).await;
    app.start(0).await;
    for build in [old, new] {
        app.deploy(build).await;
        app.repair(Repair::migrate()).await;
    }
    app.signal(GO, 0).await;
    app.signal(ADD, 0).await;
    app.completed().await;
    assert_eq!(app.world.actions(), ["report"]);
    assert_says(app.refusal(Repair::rewind()).await, &["\"report\"", "allow repeats"]);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_does_not_pass_over_a_node_that_has_moved_before_its_target() {
    let mut app = app(|plan| {
        plan.work("ship");
        plan.wait("approval", GO);
    })
    .await;
    app.world.next("ship", [Answer::Reject]);
    app.start(0).await;
    app.deploy(|plan| {
        plan.required(|plan| _ = plan.wait("approval", GO));
        plan.work("ship");
    })
    .await;
    app.repair(Repair::migrate()).await;
    assert_says(app.refusal(Repair::rewind_to("ship")).await, &["\"approval\" has moved to the other side"]);
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_comes_during_a_rewind_is_kept_for_the_wait_ahead() {
    let app = app(|plan| {
        plan.wait("add", ADD);
        plan.work("charge");
        plan.wait("go", GO).keep(Data::note);
    })
    .await;
    app.start(0).await;
    app.signal(ADD, 0).await;
    app.settle().await;
    let hold = app.world.hold("undo charge");
    app.repair(Repair::rewind_to("charge")).await;
    app.signal(GO, 7).await;
    assert_says(app.run.signal(ADD, 0).await.unwrap_err(), &["past its last wait"]);
    hold.release();
    assert_eq!(app.completed().await.notes, ["charge", "7"]);
}
