//! Stored messages between entities.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redrive::admin::Action;
use redrive::{Context, Effect, Limit, Snapshots, to};
use redrive_core::message::StoredMessage;
use redrive_core::rows::{self, Space};
use redrive_testkit::CrashTest;

use crate::app::{App, assert_mentions};
use crate::counter::Command::{self, Add, Custom, Get, Pause, Resume, Stop};
use crate::counter::Event::Added;
use crate::counter::{CAP, Counter, configure};

fn send(cx: &Context<Counter>, target: &str, commands: impl IntoIterator<Item = Command>) -> Effect<Counter> {
    let messages = commands.into_iter().map(|command| to::entity::<Counter>(target).command(command));
    messages.fold(cx.persist(Added(1)), |effect, message| effect.send(message)).reply(0)
}

/// The number and the content of each message that is not yet handled.
async fn inbox(app: &App) -> Vec<(u64, StoredMessage)> {
    let rows = app.rows(Space::Inbox).await;
    let number = |key: &[u8]| rows::owner_of(key).unwrap().1.number().unwrap();
    rows.iter().map(|row| (number(&row.key), StoredMessage::decode(&row.value).unwrap())).collect()
}

#[tokio::test(start_paused = true)]
async fn messages_arrive_once_and_in_order_wherever_a_crash_falls() {
    let world = || {
        Counter::custom(|cx, _, number| match cx.id() {
            "a" => send(cx, "b", [Custom(number), Stop, Custom(number + 1)]),
            _ => send(cx, "c", [Add(number)]),
        })
    };
    let test = CrashTest::new(world, Counter::builder);
    let crashes = test.run(async |engine, _| {
        for number in [1, 3, 5] {
            engine.entity::<Counter>("a").ask_once(number.to_string(), Custom(number)).await?.unwrap();
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(
            engine.entity::<Counter>("c").inspect(|count, _| count.amounts.clone()).await?,
            [1, 2, 3, 4, 5, 6]
        );
        Ok(())
    });
    assert!(crashes.await >= 10);
}

#[tokio::test(start_paused = true)]
async fn entities_that_flood_each_other_neither_deadlock_nor_lose_a_message() {
    configure(|options| options.snapshots(Snapshots::never()));
    let counter = Counter::custom(|cx, _, depth| {
        send(cx, if cx.id() == "a" { "b" } else { "a" }, (0..depth.min(1) * 2).map(|_| Custom(depth - 1)))
    });
    let app = counter.open_with(|builder| builder.limit(Limit::Mailbox, 1)).await;
    tokio::join!(app.ask("a", Custom(12)), app.ask("b", Custom(12)));
    app.settle().await;
    assert_eq!((app.ask("a", Get).await, app.ask("b", Get).await), (8191, 8191));
    assert!(inbox(&app).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_refused_or_unhandled_message_is_consumed() {
    let app = Counter::custom(|cx, _, _| send(cx, "b", [Add(CAP + 1), Resume, Add(2)])).open().await;
    app.ask("a", Custom(0)).await;
    app.settle().await;
    assert_eq!(app.amounts("b").await, [2]);
    assert!(inbox(&app).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_message_that_could_never_arrive_fails_the_command_that_sends_it() {
    let counter = Counter::custom(|cx, _, case| match case {
        0 => send(cx, "", [Get]),
        _ => {
            let stray = to::state::<crate::durable_state::Tally>("t").command(Get);
            cx.persist(Added(1)).send(stray).reply(0)
        }
    });
    let app = counter.open().await;
    assert_mentions(app.counter("a").ask(Custom(0)).await.unwrap_err(), &["id", "empty"]);
    assert_mentions(app.counter("a").ask(Custom(1)).await.unwrap_err(), &["\"tally\"", "not registered"]);
    assert_eq!(app.ask("a", Get).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_stashed_message_outlives_a_crash() {
    let mut app = Counter::custom(|cx, _, _| send(cx, "b", [Pause, Add(1), Add(2)])).open().await;
    app.ask("a", Custom(0)).await;
    app.settle().await;
    app.crash().await;
    assert_eq!(inbox(&app).await.len(), 2);
    app.ask("b", Resume).await;
    assert_eq!(app.amounts("b").await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn messages_that_overflow_the_stash_wait_for_it_however_long() {
    let counter = Counter::custom(|cx, _, _| send(cx, "b", (1..=5).map(Add)));
    let app = counter.open_with(|builder| builder.limit(Limit::Stash, 2)).await;
    app.ask("b", Pause).await;
    app.ask("a", Custom(0)).await;
    app.advance(Duration::from_hours(1)).await;
    app.ask("b", Resume).await;
    assert_eq!(app.amounts("b").await, [1, 2]);
    app.advance(Duration::from_mins(5)).await;
    assert_eq!(app.amounts("b").await, [1, 2, 3, 4, 5]);
}

/// `a` has sent `b` 1, 13 and 2, and `b` panics on 13 until it is mended.
async fn with_poison() -> (App, Arc<AtomicBool>) {
    let mended = Arc::new(AtomicBool::new(false));
    let works = mended.clone();
    let counter = Counter::custom(move |cx, _, amount| match cx.id() {
        "a" => send(cx, "b", [Add(1), Custom(13), Add(2)]),
        "b" if works.load(Ordering::SeqCst) => cx.persist(Added(amount)).reply(0),
        "b" => panic!("unlucky"),
        _ => send(cx, "b", [Add(amount)]),
    });
    let app = counter.open().await;
    app.ask("a", Custom(0)).await;
    app.settle().await;
    (app, mended)
}

#[tokio::test(start_paused = true)]
async fn a_message_that_fails_for_a_while_is_retried_in_its_place() {
    let (app, mended) = with_poison().await;
    app.advance(Duration::from_secs(1)).await;
    assert_eq!(inbox(&app).await[0].1.trouble.as_ref().unwrap().failures, 3);
    mended.store(true, Ordering::SeqCst);
    app.advance(Duration::from_secs(1)).await;
    assert_eq!(app.amounts("b").await, [1, 13, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_keeps_failing_is_parked_and_holds_back_only_its_sender() {
    let (mut app, mended) = with_poison().await;
    app.advance(Duration::from_hours(1)).await;
    let trouble = inbox(&app).await.remove(0).1.trouble.unwrap();
    assert!(trouble.parked_by.is_some() && trouble.failures == 8 && trouble.error.contains("unlucky"));
    app.ask("other", Custom(7)).await;
    app.settle().await;
    app.ask("b", Add(8)).await;
    assert_eq!(app.amounts("b").await, [1, 7, 8]);

    mended.store(true, Ordering::SeqCst);
    app.reopen().await;
    assert_eq!(app.amounts("b").await, [1, 7, 8, 13, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_operator_can_retry_or_discard_a_parked_message() {
    for (discard, expected) in [(false, &[1, 13, 2][..]), (true, &[1, 2])] {
        let (app, mended) = with_poison().await;
        app.advance(Duration::from_hours(1)).await;
        mended.store(true, Ordering::SeqCst);
        let number = inbox(&app).await[0].0;
        let action = if discard { Action::DiscardMessage(number) } else { Action::RetryMessage(number) };
        app.engine.admin().act(app.counter("b").address(), action, None).await.unwrap();
        app.settle().await;
        assert_eq!(app.amounts("b").await, expected);
    }
}
