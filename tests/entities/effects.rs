//! What each effect does, and when its caller hears of it.

use std::sync::Arc;

use redrive::Error;
use redrive_testkit::{CrashTest, Fault};

use crate::app::{Log, assert_mentions};
use crate::counter::Command::{Add, AddAll, Custom, Get, Panic, Resume};
use crate::counter::Event::Added;
use crate::counter::{CAP, Count, Counter, OverCap, configure, totals};
use crate::warnings;

fn note(log: &Log, name: &'static str) -> impl FnOnce(&Count) + use<> {
    let log = log.clone();
    move |count| log.push(format!("{name} {}", count.total))
}

/// A counter whose custom command persists that many ones, then runs side effects `x` and `y`.
fn with_side_effects() -> (Counter, Log) {
    let log = Log::default();
    let seen = log.clone();
    let counter = Counter::custom(move |cx, _, ones| {
        cx.persist_all((0..ones).map(|_| Added(1)))
            .then_run(note(&seen, "x"))
            .then_run(note(&seen, "y"))
            .reply_with(|count| count.total)
    });
    (counter, log)
}

#[tokio::test(start_paused = true)]
async fn a_restart_recovers_the_state_and_repeats_no_side_effect() {
    let (counter, log) = with_side_effects();
    let mut app = counter.open().await;
    for total in 1..=3 {
        assert_eq!(app.ask("a", Custom(1)).await, total);
    }
    assert_eq!(log.take().len(), 6);
    app.reopen().await;
    assert_eq!(app.ask("a", Get).await, 3);
    assert_eq!(app.ask("a", Custom(1)).await, 4);
    assert_eq!(log.take(), ["x 4", "y 4"]);
}

#[tokio::test(start_paused = true)]
async fn side_effects_run_in_order_after_the_commit_and_see_their_own_state() {
    let (counter, log) = with_side_effects();
    let app = counter.open().await;
    let hold = app.rig.store().hold_next_commit();
    let answers = app.ask_together("a", [Custom(2), Add(10)]);
    app.settle().await;
    assert_eq!((hold.count(), log.count()), (1, 0));
    hold.release();
    assert_eq!(totals(answers.await.unwrap()), [2, 12]);
    assert_eq!(log.take(), ["x 2", "y 2"]);
}

#[tokio::test(start_paused = true)]
async fn persisting_nothing_runs_side_effects_and_makes_no_commit() {
    let (counter, log) = with_side_effects();
    let app = counter.open().await;
    app.ask("a", Add(5)).await;
    let commits = app.commits();
    assert_eq!(app.ask("a", Custom(0)).await, 5);
    assert_eq!(app.ask("never written", Get).await, 0);
    assert_eq!(log.take(), ["x 5", "y 5"]);
    assert_eq!(app.counter("a").inspect(|_, sequence| sequence).await.unwrap(), 1);
    assert_eq!(app.commits(), commits);
}

#[tokio::test(start_paused = true)]
async fn a_stop_comes_after_the_commit_and_the_side_effect() {
    let log = Log::default();
    let seen = log.clone();
    let decide = Counter::custom(move |cx, _, _| {
        cx.persist_all([Added(1), Added(1)]).then_run(note(&seen, "ran")).stop().reply(0)
    });
    let app = Counter { lifecycle: log.clone(), ..decide }.open().await;
    let hold = app.rig.store().hold_next_commit();
    let answers = app.ask_together("a", [Custom(0)]);
    app.settle().await;
    assert_eq!(log.take(), ["a at 0, replayed 0"]);
    hold.release();
    answers.await.unwrap();
    app.settle().await;
    assert_eq!(log.take(), ["ran 2", "a stopped"]);
    assert_eq!(app.ask("a", Get).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_read_behind_a_write_waits_for_its_commit() {
    let app = Counter::default().open().await;
    let hold = app.rig.store().hold_next_commit();
    let [write, read] = [Add(1), Get].map(|command| app.ask_together("a", [command]));
    app.settle().await;
    assert!(!write.is_finished() && !read.is_finished());
    hold.release();
    assert_eq!([write.await, read.await].map(|answers| totals(answers.unwrap())), [[1], [1]]);
}

#[tokio::test(start_paused = true)]
async fn callers_at_once_share_a_commit_and_each_gets_its_own_reply() {
    let app = Counter::default().open().await;
    let commits = app.commits();
    let answers = app.ask_together("a", vec![Add(1); 30]).await.unwrap();
    assert_eq!(totals(answers), Vec::from_iter(1..=30));
    assert_eq!(app.commits(), commits + 1);
}

#[tokio::test(start_paused = true)]
async fn the_handler_sees_the_sequence_number_before_its_events() {
    let counter = Counter::custom(|cx, _, _| cx.persist_all(vec![Added(1); 3]).reply(cx.sequence()));
    let app = counter.open().await;
    app.count_up("a", 2).await;
    assert_eq!(app.ask("a", Custom(0)).await, 2);
    assert_eq!(app.sequences("a").await, [1, 2, 3, 4, 5]);
    assert_eq!(app.ask("a", Custom(0)).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_leaves_no_trace_in_the_journal() {
    let mut app = Counter::default().open().await;
    app.ask("a", Add(CAP - 2)).await;
    app.reopen().await;
    assert_eq!(app.counter("a").ask(Add(8)).await.unwrap(), Err(OverCap));
    assert_eq!(app.ask("a", Add(1)).await, CAP - 1);
    assert_eq!(app.sequences("a").await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_with_no_events_reaches_neither_the_state_nor_a_snapshot() {
    configure(|options| options.snapshots(redrive::Snapshots::every(2)));
    let mut app = Counter::custom(|cx, count, more| cx.none().reply(count.total + more)).open().await;
    let answers = app.ask_together("a", [Custom(7), Get, Add(5), Add(5)]).await.unwrap();
    assert_eq!(totals(answers), [7, 0, 5, 10]);
    app.reopen().await;
    assert_eq!(app.ask("a", Get).await, 10);
}

#[tokio::test(start_paused = true)]
async fn unhandled_and_unanswered_commands_are_errors_that_say_so() {
    let app = Counter::custom(|cx, _, amount| cx.persist(Added(amount)).no_reply()).open().await;
    assert!(matches!(app.counter("a").ask(Resume).await, Err(Error::Unhandled { .. })));
    assert!(matches!(app.counter("a").ask(Custom(3)).await, Err(Error::NoReply { .. })));
    assert_eq!(app.ask("a", Get).await, 3);
}

#[tokio::test(start_paused = true)]
async fn told_commands_keep_their_order_and_a_refusal_is_logged() {
    warnings::take();
    let mut app = Counter::default().open().await;
    for amount in [1, CAP, 2, 3] {
        app.counter("a").tell(Add(amount)).await.unwrap();
    }
    app.reopen().await;
    assert_eq!(app.amounts("a").await, [1, 2, 3]);
    assert_mentions(warnings::take().concat(), &["refused", "counter"]);
}

#[tokio::test(start_paused = true)]
async fn an_unregistered_type_is_named() {
    let app = crate::app::App::open(redrive::Engine::builder).await;
    assert_mentions(app.counter("a").ask(Get).await.unwrap_err(), &["\"counter\"", "not registered"]);
}

#[tokio::test(start_paused = true)]
async fn ask_once_repeats_its_answer_whether_or_not_the_uncertain_write_landed() {
    for fault in [Fault::io(), Fault::io_after_landing()] {
        let mut app = Counter::default().open().await;
        app.rig.store().next_commits(1, fault);
        assert!(matches!(app.counter("a").ask_once("k", Add(5)).await, Err(Error::OutcomeUnknown(_))));
        assert_eq!(app.counter("a").ask_once("k", Add(5)).await.unwrap(), Ok(5));
        app.ask("a", Add(1)).await;
        app.reopen().await;
        assert_eq!(app.counter("a").ask_once("k", Add(5)).await.unwrap(), Ok(5));
        assert_eq!(app.amounts("a").await, [5, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn ask_once_acts_once_within_a_commit_and_remembers_refusals_but_not_failures() {
    let app = Counter::default().open().await;
    let counter = app.counter("a");
    let (first, second) = tokio::join!(counter.ask_once("k", Add(5)), counter.ask_once("k", Add(5)));
    assert_eq!((first.unwrap(), second.unwrap()), (Ok(5), Ok(5)));
    assert_eq!(counter.ask_once("no", Add(CAP)).await.unwrap(), Err(OverCap));
    assert_eq!(counter.ask_once("no", Add(1)).await.unwrap(), Err(OverCap));
    assert!(counter.ask_once("broke", Panic).await.is_err());
    assert_eq!(counter.ask_once("broke", Add(1)).await.unwrap(), Ok(6));
    assert_eq!(app.counter("b").ask_once("k", Add(9)).await.unwrap(), Ok(9));
}

#[tokio::test(start_paused = true)]
async fn a_command_is_stored_whole_and_once_wherever_a_crash_falls() {
    let test = CrashTest::new(Counter::default, Counter::builder);
    let crashes = test.run(async |engine, _| {
        let counter = engine.entity::<Counter>("a");
        assert_eq!(counter.inspect(|count, _| count.amounts.len() % 3).await?, 0);
        assert_eq!(counter.ask_once("first", AddAll(vec![1, 2, 3])).await?, Ok(6));
        assert_eq!(counter.ask_once("second", AddAll(vec![4, 5, 6])).await?, Ok(21));
        assert_eq!(counter.ask(Get).await?, Ok(21));
        Ok(())
    });
    assert_eq!(crashes.await, 4);
}

#[tokio::test(start_paused = true)]
async fn recovery_completed_acts_before_any_command_and_cannot_stop_the_entity() {
    let recovered: Arc<dyn Fn(&_, &_, _) -> _ + Send + Sync> =
        Arc::new(|cx: &redrive::Context<Counter>, _: &Count, _| cx.persist(Added(100)).stop().no_reply());
    let mut app = Counter { recovered: Some(recovered), ..Counter::default() }.open().await;
    app.ask("a", Add(1)).await;
    app.reopen().await;
    app.ask("a", Add(2)).await;
    assert_eq!(app.amounts("a").await, [100, 1, 100, 2]);
}
