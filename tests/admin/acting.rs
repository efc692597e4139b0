//! Actions, on a running engine and left for the next one.

use std::time::Duration;

use redrive::admin::{Action, Admin, Filter};
use redrive::{Address, Error, Family, MemoryStore, Status};
use redrive_testkit::Rig;

use crate::shop::{Command, Shop, account, reach, run, stock, stop, tell};

/// A stocked store whose engine has stopped, with a message parked for the account `eve`.
async fn closed(shop: &Shop) -> (Rig, Admin) {
    let memory = MemoryStore::new();
    let rig = Rig::on(memory.clone());
    let engine = rig.open(shop.builder()).await.unwrap();
    stock(&engine).await;
    tell(&engine, "ada", Command::Infect("eve".to_owned())).await;
    rig.clock().advance(Duration::from_mins(2)).await;
    stop(engine).await;
    (rig, Admin::of_store(memory))
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_recorded_with_its_reason() {
    let shop = Shop::default();
    let engine = closed(&shop).await.0.open(shop.builder()).await.unwrap();
    shop.mend();
    let admin = engine.admin();
    admin.act(&run("order-3"), Action::Retry, Some("carrier is back")).await.unwrap();
    reach(&engine, "order-3", Status::Completed).await;

    let history = admin.run(&run("order-3")).await.unwrap().history;
    assert!(history.iter().any(|entry| entry.detail.as_deref() == Some("retry: carrier is back")));
    let record = admin.actions(Some(&run("order-3")), 10).await.unwrap().remove(0);
    assert_eq!((&*record.action, record.reason.as_deref()), ("retry", Some("carrier is back")));
    assert_eq!(admin.actions(Some(&run("order-1")), 10).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_parked_message_is_listed_and_can_be_retried() {
    let shop = Shop::default();
    let (rig, _) = closed(&shop).await;
    let engine = rig.open(shop.builder()).await.unwrap();
    let (admin, failing) = (engine.admin(), Filter::default().needing_attention());
    let message = admin.messages(&failing, None, 10).await.unwrap().remove(0);
    assert!(message.parked && message.error.unwrap().contains("poisoned"));
    assert_eq!((&message.to, message.from), (&account("eve"), Some(account("ada"))));

    shop.mend();
    admin.act(&message.to, Action::RetryMessage(message.number), None).await.unwrap();
    rig.clock().settle().await;
    assert_eq!(tell(&engine, "eve", Command::Balance).await, 1);
    assert_eq!(admin.count_messages(&failing).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn actions_left_in_a_closed_store_come_before_whatever_is_due_at_the_next_open() {
    let shop = Shop::default();
    let (rig, admin) = closed(&shop).await;
    let number = admin.messages_to(&account("eve"), 1).await.unwrap()[0].number;
    let allowance = Address::new(Family::Timer, "timer", "allowance");
    for (address, action) in [
        (account("ada"), Action::CancelTimer("interest".to_owned())),
        (account("eve"), Action::DiscardMessage(number)),
        (allowance, Action::Cancel),
        (run("large-4"), Action::Pause),
    ] {
        admin.act(&address, action, None).await.unwrap();
    }
    shop.mend();
    rig.clock().advance(Duration::from_hours(100)).await;

    let engine = rig.open_unsettled(shop.builder()).await.unwrap();
    for (id, balance) in [("ada", 70), ("bob", 0), ("eve", 0)] {
        assert_eq!(tell(&engine, id, Command::Balance).await, balance, "{id}, at once");
        rig.clock().settle().await;
        assert_eq!(tell(&engine, id, Command::Balance).await, balance, "{id}");
    }
    assert_eq!(admin.run(&run("large-4")).await.unwrap().status, Status::Paused);
    assert_eq!(shop.calls("large-4"), ["reserve"]);
}

#[tokio::test(start_paused = true)]
async fn a_check_foretells_what_the_engine_does_with_every_action() {
    let actions = [
        Action::Retry,
        Action::Skip,
        Action::Cancel,
        Action::Pause,
        Action::Resume,
        Action::Forget,
        Action::Rebuild,
        Action::Erase,
        Action::FireTimer("interest".to_owned()),
        Action::FireTimer("wake".to_owned()),
        Action::CancelTimer("interest".to_owned()),
        Action::CancelTimer("wake".to_owned()),
        Action::DiscardMessage(1),
    ];
    let others = [(Family::Timer, "timer", "allowance"), (Family::Projection, "totals", "totals")];
    let others = others.map(|(family, name, id)| Address::new(family, name, id));
    let runs = ["order-1", "order-3", "large-4", "absent"].map(run);
    for address in runs.into_iter().chain(others).chain([account("ada")]) {
        for action in &actions {
            let rig = Rig::default();
            let engine = rig.open(Shop::default().builder()).await.unwrap();
            stock(&engine).await;
            let foretold = engine.admin().check(&address, action).await;
            let done = engine.admin().act(&address, action.clone(), None).await;
            assert_eq!(foretold.is_ok(), done.is_ok(), "{action} on {address}: {foretold:?}, {done:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_action_that_would_be_refused_is_not_left_in_the_store() {
    let (_rig, admin) = closed(&Shop::default()).await;
    let refusal = admin.act(&run("order-1"), Action::Retry, None).await.unwrap_err();
    assert!(matches!(refusal, Error::Finished { .. }), "{refusal}");
    assert_eq!(admin.messages_to(&run("order-1"), 10).await.unwrap(), []);
}
