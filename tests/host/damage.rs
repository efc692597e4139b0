//! A damaged row is passed over and listed, and everything else is served.

use std::time::Duration;

use redrive::admin::{Action, Filter};
use redrive::store::{Epoch, KeyRange, Read, Reader, Row, RowChange, Store, Write};
use redrive::{Address, Engine, Family, MemoryStore, StoreError, Timestamp, to};
use redrive_core::Limits;
use redrive_core::rows::{self, Space};
use redrive_testkit::{Fault, Operation, Rig};

use crate::till::{Deed, Till};
use crate::{HOUR, MINUTE, builder, events_of};

const TILLS: [&str; 4] = ["a", "b", "c", "d"];

async fn change(memory: &MemoryStore, changes: Vec<RowChange>) {
    memory.commit(Epoch::VISITOR, vec![Write::rows(changes)]).await.unwrap();
}

async fn rows_in(memory: &MemoryStore, space: Space) -> Vec<Row> {
    (memory as &dyn Reader).next_rows(&mut KeyRange::prefix(&rows::key(space)), 100).await.unwrap()
}

/// A store with two messages for each till, and those rows.
async fn with_messages() -> (MemoryStore, Vec<Row>) {
    let memory = MemoryStore::new();
    let message =
        |till| to::entity::<Till>(till).command((1, Deed::Received)).into_encoded(&Limits::default());
    let posts = TILLS
        .repeat(2)
        .into_iter()
        .map(|till| rows::post(None, Timestamp::MIN, message(till).unwrap(), redrive::Headers::new()));
    change(&memory, posts.collect()).await;
    let rows = rows_in(&memory, Space::Inbox).await;
    (memory, rows)
}

/// Fails each read of a range that `is_hit` picks, as a checksum would.
fn fail_reads(rig: &Rig, is_hit: impl Fn(&KeyRange) -> bool + Send + 'static) {
    rig.store().set_policy(move |operation| match operation {
        Operation::Read(Read::Rows { range, .. }) if is_hit(range) => {
            Some(Fault::Fail(StoreError::damaged("it fails its checksum")))
        }
        _ => None,
    });
}

async fn counts(engine: &Engine) -> Vec<u64> {
    futures::future::join_all(TILLS.map(|till| events_of(engine, till))).await
}

#[tokio::test(start_paused = true)]
async fn a_message_that_the_store_cannot_read_holds_up_no_other() {
    let (memory, rows) = with_messages().await;
    let (rig, damaged) = (Rig::on(memory), rows[2].key.clone());
    fail_reads(&rig, move |range| range.contains(&damaged));
    let engine = rig.open(builder()).await.unwrap();
    assert_eq!(counts(&engine).await, [2, 1, 2, 2]);
    let health = engine.health();
    assert!(health.is_healthy());
    assert!(
        health.damaged.iter().any(|finding| finding.contains("id \"b\": it fails its checksum")),
        "{health:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_damaged_page_of_the_inboxes_holds_up_no_later_recipient() {
    let (memory, _) = with_messages().await;
    let rig = Rig::on(memory);
    let page_end = Vec::from(rows::owned(Space::Inbox, &Address::new(Family::Entity, "till", "c")));
    fail_reads(&rig, move |range| {
        range.start.first() == Some(&(Space::Inbox as u8)) && range.start < page_end
    });
    let engine = rig.open(builder()).await.unwrap();
    assert_eq!((events_of(&engine, "c").await, events_of(&engine, "d").await), (2, 2));
    assert!(matches!(engine.health().problem, Some(StoreError::Damaged { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_does_not_decode_is_listed_and_can_be_discarded() {
    let (memory, rows) = with_messages().await;
    let nameless = Vec::from(rows::key(Space::Inbox).byte(0).bytes(b"no end"));
    change(
        &memory,
        vec![RowChange::Put(rows[2].key.clone(), vec![1, 9]), RowChange::Put(nameless.clone(), Vec::new())],
    )
    .await;
    let engine = Rig::on(memory.clone()).open(builder()).await.unwrap();
    assert_eq!(counts(&engine).await, [2, 1, 2, 2]);
    assert_eq!(engine.health().damaged.len(), 2);
    change(&memory, vec![RowChange::Delete(nameless)]).await;

    let (admin, attention) = (engine.admin(), Filter::default().needing_attention());
    let [listed] = &admin.messages(&attention, None, 9).await.unwrap()[..] else { panic!("one is damaged") };
    assert!(listed.parked && listed.error.as_ref().unwrap().contains("does not decode"), "{listed:?}");
    admin.check(&listed.to, &Action::DiscardMessage(listed.number)).await.unwrap();
    admin.act(&listed.to, Action::DiscardMessage(listed.number), None).await.unwrap();
    assert_eq!(admin.count_messages(&attention).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_timer_holds_up_no_other() {
    let memory = MemoryStore::new();
    let rig = Rig::on(memory.clone());
    let engine = rig.open(builder()).await.unwrap();
    for (minutes, till) in (1..).zip(TILLS) {
        let command = to::entity::<Till>(till).command((1, Deed::Reminded));
        engine.timers().set(till, MINUTE * minutes, command).await.unwrap();
    }
    engine.shutdown(Duration::ZERO).await.unwrap();
    let (due, timers) = (rows_in(&memory, Space::Due).await, rows_in(&memory, Space::Timer).await);
    let malformed = RowChange::Put(rows::key(Space::Due).byte(0).into(), Vec::new());
    change(&memory, vec![malformed, RowChange::Put(timers[2].key.clone(), vec![7])]).await;
    fail_reads(&rig, move |range| range.contains(&due[1].key));

    let engine = rig.open(builder()).await.unwrap();
    rig.clock().advance(HOUR).await;
    assert_eq!(counts(&engine).await, [1, 0, 0, 1]);
    assert_eq!(engine.health().damaged.len(), 3, "{:?}", engine.health());
}
