//! What an operator learns in an incident: whether an engine runs, how far behind a projection is, and what a glance costs.

use std::time::Duration;

use redrive::admin::{Action, Admin, Filter};
use redrive::{BoxError, Engine, Envelope, MemoryStore, Projection, Status};
use redrive_testkit::{Fault, FaultyStore, Hold, Rig};

use crate::shop::{Account, Command, Event, Order, Prefs, Shop, account, place, run, stock, stop, tell};

struct Hangs;

impl Projection for Hangs {
    const NAME: &str = "hangs";
    type Source = Account;

    async fn handle(&self, _: &Envelope<Event>) -> Result<(), BoxError> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn a_projection_that_hangs_has_a_lag_of_its_own_events_and_is_not_chosen_as_failing() {
    let rig = Rig::on(MemoryStore::new());
    let engine = rig.open(Shop::default().builder().projection(Hangs)).await.unwrap();
    let (admin, troubled) = (engine.admin(), Filter::default().needing_attention());
    rig.clock().advance(Duration::from_hours(1)).await;
    let began = rig.clock().now();
    for _ in 0..3 {
        tell(&engine, "ada", Command::Deposit(1)).await;
    }
    place(&engine, "not-its-source", Order::of(1), Status::Completed).await;
    rig.clock().advance(Duration::from_hours(1)).await;
    let [hangs] = &admin.projections(&Filter::default(), None, 1).await.unwrap()[..] else { panic!() };
    let lag = hangs.lag.as_ref().unwrap();
    assert_eq!((lag.events, lag.since, lag.is_partial, hangs.is_view), (3, Some(began), false, Some(false)));

    assert_eq!(admin.projections(&troubled, None, 10).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn an_entitys_state_is_replayed_by_the_engine_with_no_commit() {
    let (memory, shop) = (MemoryStore::new(), Shop::default());
    let store = FaultyStore::new(memory.clone());
    let engine = shop.builder().open_store(store.clone()).await.unwrap();
    stock(&engine).await;
    let commits = store.traffic().commits;
    let (sequence, state) = engine.admin().state(&account("ada")).await.unwrap().unwrap();
    assert_eq!((sequence, state.bytes(), store.traffic().commits), (1, &b"70"[..], commits));
    assert!(engine.admin().state(&run("order-1")).await.is_err());
    assert_eq!(Admin::of_store(memory).state(&account("ada")).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawal_is_refused_if_an_engine_takes_the_store_meanwhile() {
    let (memory, shop) = (MemoryStore::new(), Shop::default());
    let engine = shop.builder().open_store(memory.clone()).await.unwrap();
    stock(&engine).await;
    let store = FaultyStore::new(memory.clone());
    let tool = Admin::of_store(store.clone());
    assert!(tool.has_engine().await.unwrap());
    stop(engine).await;
    assert!(!tool.has_engine().await.unwrap());

    let stuck = run("order-3");
    tool.act(&stuck, Action::Skip, None).await.unwrap();
    let pending = tool.messages_to(&stuck, 1).await.unwrap().remove(0);
    assert_eq!(pending.action, Some(Action::Skip));
    let hold = Hold::default();
    store.next_commits(1, Fault::Hold(hold.clone()));
    let open = async {
        hold.reached(1).await;
        let engine = shop.builder().open_store(memory).await.unwrap();
        hold.release();
        engine
    };
    let (withdrawn, engine) =
        tokio::join!(tool.act(&stuck, Action::DiscardMessage(pending.number), None), open);
    assert!(withdrawn.unwrap_err().to_string().contains("too late"));
    crate::shop::reach(&engine, "order-3", Status::Completed).await;
}

#[tokio::test(start_paused = true)]
async fn a_trend_counts_the_last_hour_alone() {
    let rig = Rig::on(MemoryStore::new());
    let engine = rig.open(Shop::default().builder()).await.unwrap();
    place(&engine, "old", Order::of(0), Status::Compensated).await;
    rig.clock().advance(Duration::from_mins(40)).await;
    stock(&engine).await;
    rig.clock().advance(Duration::from_mins(31)).await;
    let trend = engine.admin().trend().await.unwrap();
    let busy = trend.stretches.iter().enumerate().filter(|(_, stretch)| !stretch.step_times.is_empty());
    let counts =
        Vec::from_iter(busy.map(|(index, stretch)| (index, stretch.begun, stretch.ended, stretch.failures)));
    assert_eq!((trend.span, counts), (Duration::from_hours(1), vec![(14, 4, 2, 2)]));
}

#[tokio::test(start_paused = true)]
async fn a_glance_reads_no_more_of_a_larger_store() {
    let store = FaultyStore::new(MemoryStore::new());
    let engine = Engine::builder().open_store(store.clone()).await.unwrap();
    let (records, prefs, mut costs) = (engine.records::<Prefs>(), Prefs { theme: String::new() }, Vec::new());
    for ids in [0..21_000, 21_000..24_000] {
        let put = async |id: u32| records.put(&id.to_string(), &prefs, 0).await.unwrap();
        futures::future::join_all(ids.map(put)).await;
        let (glance, before) = (engine.admin().glance(), store.traffic().reads);
        assert_eq!(glance.entities(&Filter::default().newest_first(), None, 100).await.unwrap().len(), 100);
        assert!(!glance.is_cut_short());
        assert_eq!(glance.count_entities(&Filter::default()).await.unwrap().values().sum::<u64>(), 10_000);
        assert!(glance.is_cut_short());
        glance.trend().await.unwrap();
        costs.push(store.traffic().reads - before);
    }
    assert_eq!(costs[0], costs[1]);
}
