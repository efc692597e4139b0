//! Commands that are set aside, and queues that are full.

use redrive::{Error, Limit};

use crate::app::assert_mentions;
use crate::counter::Command::{Add, Get, Panic, Pause, Resume, Stop};
use crate::counter::{Counter, totals};

#[tokio::test(start_paused = true)]
async fn stashed_commands_run_in_order_before_later_ones() {
    let app = Counter::default().open().await;
    let answers = app.ask_together("a", [Add(1), Pause, Add(10), Add(20), Get, Resume, Add(30)]);
    assert_eq!(totals(answers.await.unwrap()), [1, 1, 11, 31, 1, 1, 61]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_empties_the_stash_and_tells_every_caller() {
    let app = Counter::default().open().await;
    let answers = app.ask_together("a", [Add(1), Pause, Add(1), Add(1), Panic]).await.unwrap();
    let stashed_or_panicked = matches!(
        answers[2..],
        [Err(Error::Stopped { .. }), Err(Error::Stopped { .. }), Err(Error::Panicked { .. })]
    );
    assert!(stashed_or_panicked, "{answers:?}");
    app.ask("a", Resume).await;
    assert_eq!(app.ask("a", Get).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_full_stash_fails_only_the_command_that_does_not_fit() {
    let app = Counter::default().open_with(|builder| builder.limit(Limit::Stash, 100)).await;
    app.ask("a", Pause).await;
    let mut answers = app.ask_together("a", (1..=101).map(Add).chain([Resume])).await.unwrap();
    assert_mentions(answers.remove(100).unwrap_err(), &["stash", "101", "100", "Limit::Stash"]);
    assert_eq!(totals(answers).len(), 101);
    assert_eq!(app.amounts("a").await, Vec::from_iter(1..=100));
}

#[tokio::test(start_paused = true)]
async fn senders_wait_for_a_slow_recovery_and_all_are_answered() {
    let app = Counter::default().open_with(|builder| builder.limit(Limit::Mailbox, 20_000)).await;
    let hold = app.rig.store().hold_next_read();
    let calls: Vec<_> = (0..40_001).map(|_| app.ask_together("a", [Get])).collect();
    app.settle().await;
    assert!(!calls.iter().any(|call| call.is_finished()));
    hold.release();
    for call in calls {
        assert_eq!(totals(call.await.unwrap()), [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_mailbox_makes_tell_wait() {
    let app = Counter::default().open_with(|builder| builder.limit(Limit::Mailbox, 2)).await;
    let (hold, counter) = (app.rig.store().hold_next_read(), app.counter("a"));
    let sender = tokio::spawn(async move {
        for amount in 1..=5 {
            counter.tell(Add(amount)).await.unwrap();
        }
    });
    app.settle().await;
    assert!(!sender.is_finished());
    hold.release();
    sender.await.unwrap();
    assert_eq!(app.amounts("a").await, [1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_wait_for_the_stash() {
    let app = Counter::default().open().await;
    let answers = app.ask_together("a", [Pause, Add(1), Add(1), Stop]).await.unwrap();
    let stopped = matches!(answers[1..], [Err(Error::Stopped { .. }), Err(Error::Stopped { .. }), Ok(Ok(0))]);
    assert!(stopped, "{answers:?}");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_does_not_wait_for_the_stash() {
    let app = Counter::default().open().await;
    let answers = app.ask_together("a", [Pause, Add(1), Add(1)]);
    app.settle().await;
    app.engine.shutdown(std::time::Duration::MAX).await.unwrap();
    let answers = answers.await.unwrap();
    assert!(matches!(answers[1..], [Err(Error::ShuttingDown), Err(Error::ShuttingDown)]), "{answers:?}");
}
