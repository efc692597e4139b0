//! An address that the store will not give back holds up nobody else, and says so to its callers.

use redrive::store::{Found, Read};
use redrive::{Error, MemoryStore, StoreError};
use redrive_core::rows::{self, Space};
use redrive_testkit::{Fault, Operation};

use crate::app::{Log, assert_mentions};
use crate::common::HOUR;
use crate::counter::Command::{Add, Custom, Get};
use crate::counter::Counter;
use crate::tampered::Tampered;

#[tokio::test(start_paused = true)]
async fn one_that_nobody_waits_for_stops_trying() {
    let (app, tries) = (Counter::default().open().await, Log::default());
    let seen = tries.clone();
    app.rig.store().set_policy(move |operation| {
        matches!(operation, Operation::Read(Read::Head(_))).then(|| seen.push(())).map(|()| Fault::io())
    });
    assert!(app.counter("a").ask(Get).await.is_err());
    app.advance(HOUR).await;
    assert!((2..20).contains(&tries.count()), "{} tries", tries.count());
}

#[tokio::test(start_paused = true)]
async fn its_due_timers_do_not_stop_those_of_others() {
    let mut app = Counter::custom(|cx, _, count| {
        let delay = if cx.id() == "bad" { HOUR } else { HOUR * 2 };
        (0..count).fold(cx.none(), |effect, name| effect.timer(name.to_string(), delay, Add(1))).reply(0)
    })
    .open()
    .await;
    app.ask("bad", Custom(700)).await;
    app.ask("good", Custom(1)).await;
    app.reopen().await;
    app.rig.store().set_policy(|operation| {
        matches!(operation, Operation::Read(Read::Head(address)) if address.id() == "bad").then(Fault::io)
    });
    app.advance(HOUR * 3).await;
    assert_eq!(app.sequences("good").await, [1]);
    app.rig.store().heal();
    app.advance(HOUR).await;
    assert_eq!(app.sequences("bad").await.len(), 700);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_inbox_fails_its_callers() {
    let mut app = Counter::default().open().await;
    app.ask("a", Add(1)).await;
    app.stop().await;
    let inbox = rows::key(Space::Inbox);
    app.rig.store().set_policy(move |operation| {
        matches!(operation, Operation::Read(Read::Rows { range, .. }) if range.start.starts_with(&inbox))
            .then(|| Fault::Fail(StoreError::damaged("a flipped bit")))
    });
    app.start().await;
    assert_mentions(app.counter("a").ask(Get).await.unwrap_err(), &["a flipped bit"]);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_panics_in_a_read_fails_that_call_and_not_the_next() {
    let reads = Log::default();
    let store = Tampered(MemoryStore::new(), move |read, found: Found| {
        if matches!(read, Read::Head(_)) {
            reads.push(());
            assert!(reads.count() > 1, "the store broke");
        }
        async { found }
    });
    let engine = Counter::default().builder().open_store(store).await.unwrap();
    let counter = engine.entity::<Counter>("a");
    assert!(matches!(counter.ask(Add(1)).await, Err(Error::Panicked { .. })));
    assert_eq!(counter.ask(Add(2)).await.unwrap(), Ok(2));
}
