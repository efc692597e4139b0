//! Backups and verification.

use redrive::admin::{Admin, Filter};
use redrive::store::{Item, Marks, dump, load};
use redrive::{Family, MemoryStore, Status, StoreError};
use redrive_testkit::Rig;

use crate::shop::{Order, Shop, place, stock};

#[tokio::test]
async fn a_backup_holds_one_moment_while_the_engine_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let engine = Shop::default().builder().open(folder.path().join("shop")).await.unwrap();
    stock(&engine).await;
    let (copy, admin, begun) = (folder.path().join("copy"), engine.admin(), tokio::sync::Notify::new());
    let serve = async {
        begun.notified().await;
        place(&engine, "order-5", Order::of(500), Status::Completed).await;
    };
    tokio::join!(admin.backup(&copy, |_| begun.notify_one()), serve).0.unwrap();

    let again = admin.backup(&copy, |_| ()).await.unwrap_err();
    assert!(again.to_string().contains("never overwritten"), "{again}");
    let copy = Admin::open(&copy, Default::default()).await.unwrap();
    assert_eq!(copy.runs(&Filter::default(), None, 10).await.unwrap().len(), 4);
    assert_eq!(copy.verify(|_| ()).await.unwrap().damage, [""; 0]);
}

/// What verification says of a stocked store from which `keep` has dropped or changed items.
async fn damage(keep: impl Fn(&mut Item) -> bool) -> String {
    use futures::TryStreamExt;
    let engine = Rig::default().open(Shop::default().builder()).await.unwrap();
    stock(&engine).await;
    let pages = dump(engine.admin().freeze().await.unwrap()).map_ok(|mut items| {
        items.retain_mut(&keep);
        items
    });
    let damaged = MemoryStore::new();
    load::<StoreError>(&damaged, pages).await.unwrap();
    Admin::of_store(damaged).verify(|_| ()).await.unwrap().damage.join("\n")
}

#[tokio::test(start_paused = true)]
async fn verification_names_the_run_that_lost_an_event() {
    let lost = |item: &Item| matches!(item, Item::Event(event) if event.address.id() == "order-2" && event.sequence == 2);
    assert_eq!(damage(|item| !lost(item)).await, r#"saga "checkout" id "order-2": event 2 is missing"#);
}

#[tokio::test(start_paused = true)]
async fn verification_finds_a_status_that_the_history_does_not_bear_out() {
    let found = damage(|item| {
        if let Item::Stream(address, head) = item
            && address.kind().family() == Family::Saga
        {
            head.marks = Marks::NONE;
        }
        true
    });
    assert!(found.await.contains(r#""order-3": it is listed as completed, and its history says stuck"#));
}

#[tokio::test(start_paused = true)]
async fn verification_finds_a_run_that_is_wrongly_listed_as_blocked() {
    let blocked = Status::ALL.iter().position(|status| *status == Status::Blocked).unwrap();
    let found = damage(|item| {
        if let Item::Stream(address, head) = item
            && address.id() == "order-3"
        {
            head.marks = Marks::bit(4 + blocked as u8);
        }
        true
    });
    assert!(found.await.contains(r#""order-3": it is listed as blocked, and its history says stuck"#));
}

#[tokio::test(start_paused = true)]
async fn verification_finds_a_timer_that_would_never_fire() {
    let found = damage(|item| !matches!(item, Item::Row(row) if row.value.is_empty())).await;
    assert!(found.contains(r#""ada": its timer "interest" is not in the schedule"#), "{found}");
}
