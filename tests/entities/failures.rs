//! Panics in the application's code, and a store that fails.

use std::time::Duration;

use redrive::store::{Found, Read};
use redrive::{Error, Format, MemoryStore, StoreError};
use redrive_testkit::{Fault, Hold, Operation};
use tokio::time::Instant;

use crate::app::{Log, assert_mentions};
use crate::counter::Command::{Add, AddAll, Custom, Get, Panic};
use crate::counter::Event::{Added, Poisoned};
use crate::counter::{Counter, configure, totals};
use crate::tampered::Tampered;

#[tokio::test(start_paused = true)]
async fn a_handler_that_panics_fails_only_its_own_command() {
    let mut app = Counter::default().open().await;
    app.ask("a", Add(50)).await;
    let mut answers = app.ask_together("a", [Panic, Add(5)]).await.unwrap();
    assert_mentions(answers.remove(0).unwrap_err(), &["\"a\"", "the handler broke"]);
    assert_eq!(totals(answers), [55]);
    assert_eq!(app.ask("b", Add(1)).await, 1);
    app.reopen().await;
    assert_eq!(app.ask("a", Get).await, 55);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_cannot_be_folded_is_never_stored() {
    let log = Log::default();
    let seen = log.clone();
    let counter = Counter::custom(move |cx, _, _| {
        let seen = seen.clone();
        cx.persist_all([Added(7), Poisoned]).then_run(move |_| seen.push(())).reply(0)
    });
    let app = counter.open().await;
    let mut answers = app.ask_together("a", [Add(1), Custom(0), Add(2)]).await.unwrap();
    assert_mentions(answers.remove(1).unwrap_err(), &["the fold broke"]);
    assert_eq!(totals(answers), [1, 3]);
    assert_eq!((app.sequences("a").await, log.count()), (vec![1, 2], 0));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_panics_stores_and_announces_nothing() {
    let counter =
        Counter::custom(|cx, _, _| cx.persist(Added(7)).snapshot().reply_with(|_| panic!("no reply")));
    let app = counter.open().await;
    assert!(matches!(app.counter("a").ask(Custom(0)).await, Err(Error::Panicked { .. })));
    assert_eq!(app.ask("a", Get).await, 0);
    assert_eq!(counter.lifecycle.take(), ["a at 0, replayed 0", "a at 0, replayed 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_fails_its_commands_and_the_rest_are_served_in_order() {
    let log = Log::default();
    let seen = log.clone();
    let counter = Counter::custom(move |cx, _, amount| {
        let seen = seen.clone();
        cx.persist(Added(amount)).then_run(move |_| seen.push(amount)).reply(amount)
    });
    let app = counter.open().await;
    let mut commits = 0;
    app.rig.store().set_policy(move |operation| {
        let commit = matches!(operation, Operation::Commit(_));
        commits += usize::from(commit);
        (commit && commits == 5).then(Fault::io)
    });
    let mut answers = app.ask_together("a", (1..=10).map(Custom)).await.unwrap();
    assert!(matches!(answers.remove(4), Err(Error::OutcomeUnknown(_))));
    let served = [1, 2, 3, 4, 6, 7, 8, 9, 10];
    assert_eq!(totals(answers), served);
    assert_eq!(log.take(), served);
    assert_eq!(app.amounts("a").await, served);
    assert_eq!(counter.lifecycle.take(), ["a at 0, replayed 0", "a write failed", "a at 4, replayed 4"]);
}

#[tokio::test(start_paused = true)]
async fn every_command_that_shares_a_failed_commit_gets_the_error() {
    let app = Counter::default().open().await;
    app.rig.store().next_commits(1, Fault::io());
    let answers = app.ask_together("a", [Add(1), Get, Add(2)]).await.unwrap();
    assert!(answers.iter().all(|answer| matches!(answer, Err(Error::OutcomeUnknown(_)))), "{answers:?}");
    assert_eq!(app.ask("a", Get).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_write_is_another_error_than_a_failed_one() {
    let app = Counter::default().open().await;
    app.rig.store().next_commits(1, Fault::Reject);
    assert!(matches!(app.counter("a").ask(Add(1)).await, Err(Error::Store(StoreError::Rejected { .. }))));
    assert_eq!(app.ask("a", Add(2)).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_side_effect_that_panics_loses_neither_its_event_nor_later_commands() {
    let counter = Counter::custom(|cx, _, number| {
        cx.persist(Added(1)).then_run(move |_| assert_ne!(number, 3)).reply_with(|count| count.total)
    });
    let app = counter.open().await;
    assert_eq!(totals(app.ask_together("a", (1..=10).map(Custom)).await.unwrap()), Vec::from_iter(1..=10));
    assert_eq!(app.sequences("a").await.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_read_error_fails_the_waiting_callers_and_recovery_backs_off() {
    let counter = Counter::default();
    let mut app = counter.open().await;
    app.count_up("a", 3).await;
    app.reopen().await;
    counter.lifecycle.take();
    let tries = Log::default();
    let seen = tries.clone();
    app.rig.store().set_policy(move |operation| {
        matches!(operation, Operation::Read(Read::Events { .. })).then(|| {
            seen.push(Instant::now());
            Fault::io()
        })
    });
    for answer in app.ask_together("a", [Get, Add(1)]).await.unwrap() {
        assert_mentions(answer.unwrap_err(), &["an injected fault"]);
    }
    assert_eq!(counter.lifecycle.take(), ["a recovery failed"]);
    app.advance(Duration::from_secs(1)).await;
    let pauses: Vec<_> = tries.take().windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(pauses.len() > 2 && pauses.is_sorted_by(|short, long| short < long), "{pauses:?}");
    app.rig.store().heal();
    assert_eq!(app.ask("a", Get).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_fold_that_fails_in_recovery_names_the_event_and_shows_no_partial_state() {
    let mut app = Counter::default().open().await;
    app.ask("a", AddAll(vec![1, 2, 3])).await;
    configure(|options| {
        options
            .upcast_events(|stored| Ok((stored.payload.bytes() == br#"{"Added":2}"#).then(|| vec![Poisoned])))
    });
    app.reopen().await;
    let error = app.counter("a").ask(Get).await.unwrap_err();
    assert!(matches!(error, Error::Recovery { .. }));
    assert_mentions(error, &["\"a\"", "event 2", "the fold broke"]);
    configure(|options| options);
    app.reopen().await;
    assert_eq!(app.ask("a", Get).await, 6);
}

#[tokio::test(start_paused = true)]
async fn an_event_from_a_newer_build_fails_recovery_with_both_versions() {
    configure(|options| options.event_format(Format::json().version(4)));
    let mut app = Counter::default().open().await;
    app.count_up("a", 1).await;
    configure(|options| options.event_format(Format::json().version(3)));
    app.reopen().await;
    assert_mentions(app.counter("a").ask(Get).await.unwrap_err(), &["event 1", "version 4", "up to 3"]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_store_fails_recovery_at_the_timeout() {
    let mut app = Counter::default().open().await;
    app.count_up("a", 1).await;
    app.reopen().await;
    app.rig.store().set_policy(|operation| {
        matches!(operation, Operation::Read(Read::Events { .. })).then(|| Fault::Hold(Hold::default()))
    });
    let began = Instant::now();
    assert_mentions(app.counter("a").ask(Get).await.unwrap_err(), &["\"a\"", "30s", "recovery_timeout"]);
    assert_eq!(began.elapsed().as_secs(), 30);
    app.rig.store().heal();
    assert_eq!(app.ask("a", Get).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_gap_anywhere_in_the_numbers_fails_recovery() {
    for lost in 1..=3 {
        let store = Tampered(MemoryStore::new(), move |_, mut found| async move {
            if let Found::Events(page) = &mut found {
                page.items.retain(|event| event.sequence != lost);
            }
            found
        });
        let engine = Counter::default().builder().open_store(store).await.unwrap();
        let counter = engine.entity::<Counter>("a");
        counter.ask(AddAll(vec![1, 2, 3])).await.unwrap().unwrap();
        counter.ask(crate::counter::Command::Stop).await.unwrap().unwrap();
        assert_mentions(counter.ask(Get).await.unwrap_err(), &[&format!("event {lost} is missing")]);
    }
}
