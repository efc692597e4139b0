//! Repairing the runs that release 1 stored.

use std::fs;

use redrive::admin::{Admin, Repair};
use redrive::{Engine, Outcome};
use redrive_testkit::VirtualClock;

use crate::app::{APPROVAL, Checkout, DAY, Order, Outside, Subscription};
use crate::fill::open_file;
use crate::finish::open_mended;
use crate::golden::{disk, golden};

async fn open(outside: &Outside) -> (Engine, VirtualClock) {
    open_mended(open_file(&disk(1)).await, outside).await.unwrap()
}

async fn repair(engine: &Engine, id: &str, repair: Repair) {
    engine.admin().repair(engine.saga::<Checkout>(id).address(), &repair).await.unwrap();
}

async fn completed(engine: &Engine, id: &str) -> Order {
    match engine.saga::<Checkout>(id).outcome().await.unwrap() {
        Outcome::Completed(order) => order,
        other => panic!("{id} is {other:?}"),
    }
}

/// Whether the key of `call`, such as `stuck refund`, is one that release 1 used.
fn has_its_old_key(outside: &Outside, call: &str) -> bool {
    let old = fs::read_to_string(golden(1, "keys.txt")).unwrap();
    let keys = outside.keys.lock().unwrap();
    let key = keys.iter().find(|key| key.starts_with(call)).unwrap_or_else(|| panic!("{call} has not run"));
    old.lines().any(|line| line == key)
}

#[tokio::test(start_paused = true)]
async fn they_can_be_amended_in_any_format() {
    let (engine, clock) = open(&Outside { mended: true, ..Outside::default() }).await;
    repair(&engine, "sleeping", Repair::patch(r#"{"notes": ["amended"]}"#)).await;
    let yearly = engine.saga::<Subscription>("yearly");
    let jump = Repair::amend::<Subscription>(|count| *count += 100);
    engine.admin().repair(yearly.address(), &jump).await.unwrap();
    clock.advance(DAY * 2).await;
    assert_eq!(completed(&engine, "sleeping").await.notes, ["amended"]);
    assert_eq!(yearly.outcome().await.unwrap(), Outcome::Completed(144));
}

#[tokio::test(start_paused = true)]
async fn they_can_be_rewound() {
    let outside = Outside { mended: true, ..Outside::default() };
    let (engine, clock) = open(&outside).await;
    for id in ["waiting", "cancelled"] {
        repair(&engine, id, Repair::rewind()).await;
        clock.settle().await;
        engine.saga::<Checkout>(id).signal(APPROVAL, "eve".to_owned()).await.unwrap();
        assert_eq!(completed(&engine, id).await.notes, ["eve"]);
        assert!(!has_its_old_key(&outside, &format!("{id} charge")));
    }
    assert!(outside.calls.lock().unwrap().contains("waiting refund"));
    assert_eq!(engine.admin().verify(drop).await.unwrap().damage, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn they_can_be_migrated_and_keep_the_keys_of_what_had_begun() {
    let outside = Outside { mended: true, screens: true, ..Outside::default() };
    let (engine, clock) = open(&outside).await;
    for id in ["retrying", "sleeping"] {
        repair(&engine, id, Repair::migrate()).await;
    }
    clock.advance(DAY * 2).await;
    for id in ["retrying", "sleeping"] {
        assert_eq!(completed(&engine, id).await.notes, ["screened"]);
    }
    assert!(has_its_old_key(&outside, "retrying charge"));
    assert_eq!(engine.admin().verify(drop).await.unwrap().damage, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_repair_is_not_left_where_release_1_might_read_it() {
    let admin = Admin::of_store(open_file(&disk(1)).await);
    let run = redrive::Address::new(redrive::Family::Saga, "checkout", "waiting");
    assert_eq!(admin.repair(&run, &Repair::rewind().dry_run()).await.unwrap().undoes, ["charge", "hold"]);
    let refusal = admin.repair(&run, &Repair::rewind()).await.unwrap_err().to_string();
    assert!(refusal.contains("format 1"), "{refusal}");
}
