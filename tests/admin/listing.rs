//! Listing, counting and showing.

use std::time::Duration;

use redrive::admin::{Filter, NodeState};
use redrive::{Engine, Offset, Status};
use redrive_testkit::Rig;

use crate::shop::{Command, Order, Shop, account, place, run, stock, tell};

async fn stocked() -> (Rig, Engine) {
    let rig = Rig::default();
    let engine = rig.open(Shop::default().builder()).await.unwrap();
    stock(&engine).await;
    (rig, engine)
}

async fn ids(engine: &Engine, filter: Filter) -> Vec<String> {
    let runs = engine.admin().runs(&filter, None, 100).await.unwrap();
    runs.iter().map(|run| run.address.id().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn runs_are_chosen_by_type_status_prefix_and_age() {
    let (rig, engine) = stocked().await;
    rig.clock().advance(Duration::from_mins(5)).await;
    let later = rig.clock().now();
    place(&engine, "order-5", Order::of(500), Status::Completed).await;
    engine.saga::<Shop>("large-4").cancel().await.unwrap();
    rig.clock().settle().await;

    let all = Filter::default;
    assert_eq!(ids(&engine, all().status(Status::Completed)).await, ["order-1", "order-5"]);
    assert_eq!(ids(&engine, all().needing_attention()).await, ["order-3"]);
    assert_eq!(ids(&engine, all().id_prefix("order").status(Status::Compensated)).await, ["order-2"]);
    assert_eq!(ids(&engine, all().started_after(later).type_name("checkout")).await, ["order-5"]);
    assert_eq!(ids(&engine, all().started_before(later)).await, ["large-4", "order-1", "order-2", "order-3"]);
    assert_eq!(ids(&engine, all().updated_before(later)).await, ["order-1", "order-2", "order-3"]);
    assert!(ids(&engine, all().type_name("check")).await.is_empty());

    let counts = engine.admin().count_runs(&all()).await.unwrap();
    let counts: Vec<_> = counts.into_iter().map(|((_, status), count)| (status, count)).collect();
    assert_eq!(counts, [(Status::Stuck, 1), (Status::Compensated, 2), (Status::Completed, 2)]);
}

#[tokio::test(start_paused = true)]
async fn pages_neither_skip_nor_repeat() {
    let (_rig, engine) = stocked().await;
    let (admin, all) = (engine.admin(), Filter::default());
    let first = admin.runs(&all, None, 3).await.unwrap();
    let second = admin.runs(&all, Some(&first[2].address), 3).await.unwrap();
    assert_eq!([first, second].concat(), admin.runs(&all, None, 100).await.unwrap());

    let first = admin.timers(&all, None, 2).await.unwrap();
    let second = admin.timers(&all, first.last(), 2).await.unwrap();
    let owners: Vec<_> = first.iter().chain(&second).map(|timer| timer.owner.id()).collect();
    assert_eq!(owners, ["ada", "allowance", "large-4"]);
    assert_eq!(admin.count_timers(&all).await.unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_run_shows_its_place_and_its_error() {
    let (_rig, engine) = stocked().await;
    let detail = engine.admin().run(&run("order-3")).await.unwrap();
    let node = |name| detail.plan.iter().find(|node| node.name == name).unwrap();
    let states = ["charge", "ship", "notify"].map(|name| node(name).state);
    assert_eq!(states, [NodeState::Done, NodeState::Stuck, NodeState::Unvisited]);
    assert_eq!(node("ship").error.as_deref(), Some("no carrier goes there"));
    assert_eq!(detail.signals, ["approval"]);
}

#[tokio::test(start_paused = true)]
async fn entities_records_projections_and_named_timers_are_listed() {
    let (_rig, engine) = stocked().await;
    tell(&engine, "ada", Command::Deposit(30)).await;
    let (admin, all) = (engine.admin(), Filter::default());

    let listed = admin.entities(&all, None, 10).await.unwrap();
    let listed: Vec<_> =
        listed.iter().map(|entity| (entity.address.kind().name(), entity.sequence)).collect();
    assert_eq!(listed, [("account", 2), ("prefs", 1)]);
    assert_eq!(admin.count_entities(&all).await.unwrap().into_values().collect::<Vec<_>>(), [1, 1]);

    let detail = admin.entity(&account("ada"), 1).await.unwrap();
    assert_eq!(
        (detail.events[0].data.payload.bytes(), detail.earlier_events),
        (&br#"{"Deposited":30}"#[..], 1)
    );
    assert_eq!(admin.projections(&all, None, 10).await.unwrap()[0].address.id(), "totals");

    engine.timers().pause("allowance").await.unwrap();
    assert!(admin.named_timers(&all, None, 10).await.unwrap()[0].paused);
}

#[tokio::test(start_paused = true)]
async fn activity_tells_each_thing_once_and_in_order() {
    let (_rig, engine) = stocked().await;
    let admin = engine.admin();
    let (happened, reached) = admin.activity(Offset::START).await.unwrap();
    let told = happened.iter().filter(|activity| activity.address == run("order-2"));
    let history = admin.run(&run("order-2")).await.unwrap().history;
    assert!(told.map(|activity| &*activity.event).eq(history.iter().map(|entry| entry.event)));

    tell(&engine, "ada", Command::Deposit(1)).await;
    let (happened, _) = admin.activity(reached).await.unwrap();
    assert_eq!(happened.iter().map(|activity| &*activity.event).collect::<Vec<_>>(), ["Deposited"]);
}
