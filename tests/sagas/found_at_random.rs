//! Corners of races and keyed waits, each cut down to the smallest plan that shows it.

use std::time::Duration;

use redrive::admin::Action;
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
