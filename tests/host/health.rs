//! `health` is good only while calls, timers and messages are being served.

use redrive::store::Read;
use redrive::to;
use redrive_core::rows::Space;
use redrive_testkit::{Fault, Hold, Operation, Rig};

use crate::till::{Deed, Till};
use crate::{HOUR, Held, MINUTE, SECOND, builder, events_of};

#[tokio::test(start_paused = true)]
async fn a_failed_read_counts_until_reads_work_though_nobody_asks() {
    let rig = Rig::default();
    let engine = rig.open(builder()).await.unwrap();
    rig.store().set_policy(|operation| matches!(operation, Operation::Read(_)).then(Fault::io));
    assert!(engine.events::<Till>().ids("", None, 1).await.is_err());
    rig.clock().advance(MINUTE).await;
    assert!(engine.health().problem.unwrap().to_string().contains("an injected fault"));

    rig.store().heal();
    rig.clock().advance(SECOND * 5).await;
    assert!(engine.health().is_healthy());
}

#[tokio::test(start_paused = true)]
async fn timers_that_cannot_be_read_count_though_calls_are_served() {
    let rig = Rig::default();
    let engine = rig.open(builder()).await.unwrap();
    engine.timers().set("t", SECOND, to::entity::<Till>("a").command((1, Deed::Reminded))).await.unwrap();
    rig.store().set_policy(|operation| match operation {
        Operation::Read(Read::Rows { range, .. }) if range.start[0] == Space::Due as u8 => Some(Fault::io()),
        _ => None,
    });
    rig.clock().advance(MINUTE).await;
    engine.entity::<Till>("b").ask_once("key", (1, Deed::Deposit)).await.unwrap().unwrap();
    engine.entity::<Till>("b").ask_once("key", (1, Deed::Deposit)).await.unwrap().unwrap();
    assert!(!engine.health().is_healthy());

    rig.store().heal();
    rig.clock().advance(SECOND * 3).await;
    assert!(engine.health().is_healthy());
    assert_eq!(events_of(&engine, "a").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_does_not_answer_counts_before_it_fails() {
    for holds_commit in [true, false] {
        let rig = Rig::default();
        let engine = rig.open(builder()).await.unwrap();
        let hold = if holds_commit { rig.store().hold_next_commit() } else { rig.store().hold_next_read() };
        engine.entity::<Till>("a").tell((1, Deed::Deposit)).await.unwrap();
        rig.clock().advance(SECOND * 4).await;
        assert!(engine.health().is_healthy());
        rig.clock().advance(SECOND * 2).await;
        assert!(engine.health().problem.unwrap().to_string().contains("has not answered"));
        hold.release();
        rig.clock().settle().await;
        assert!(engine.health().is_healthy());
    }
}

#[tokio::test(start_paused = true)]
async fn an_engine_that_is_shutting_down_is_not_healthy() {
    let rig = Rig::default();
    let engine = rig.open(builder().job(Held(Hold::default()))).await.unwrap();
    engine.job::<Held>("a").start(()).await.unwrap();
    let stopping = engine.clone();
    tokio::spawn(async move { stopping.shutdown(HOUR).await });
    rig.clock().settle().await;
    assert!(engine.health().problem.unwrap().to_string().contains("shutting down"));
}
