//! Once the faults are over: doing what people would, and reading all that the engine holds.

use std::collections::BTreeMap;
use std::time::Duration;

use redrive::admin::{Action, Filter};
use redrive::{Engine, Error, Outcome, Status};

use super::clients::run_of;
use super::ledger::{ACCOUNTS, Account, Fact, Nonces, Notes, Tally};
use super::shop::{APPROVAL, Order};
use super::subscriptions::{self, Membership};
use super::world::{Fate, Intent, Op, World};
use super::{auctions, lockers, meters, operator, renders, repairs, transfers};

pub const TICKER: &str = "ticker";

/// Resumes what is paused, approves what was never approved and mends what is stuck.
/// It wakes nothing else.
pub async fn finish_everything(engine: &Engine, world: &World) {
    let (clock, admin) = (world.clock(), engine.admin());
    engine.timers().cancel(TICKER).await.unwrap();
    renders::finish(engine, world).await;
    meters::finish(engine, world).await;
    transfers::finish(engine, world).await;
    repairs::finish(engine, world).await;
    operator::finish(engine, world).await;
    lockers::finish(engine).await;
    subscriptions::finish(engine, world).await;
    for order in world.ops(Intent::Start).into_iter().filter(|order| order % 3 == 0) {
        if !world.facts().requests.contains(&(Intent::Approve(order), Fate::Acknowledged)) {
            let _ = run_of(engine, order).signal(APPROVAL, ()).await;
        }
    }
    clock.advance_to(world.latest() + Duration::from_mins(10)).await;
    let stuck = admin.runs(&Filter::default().status(Status::Stuck), None, usize::MAX).await.unwrap();
    for run in stuck {
        world.count("stuck runs retried");
        // A parent shows its child's trouble, and is mended with it.
        let _ = admin.act(&run.address, Action::Retry, None).await;
    }
    clock.advance(Duration::from_mins(10)).await;

    let mut runs = admin.runs(&Filter::default(), None, usize::MAX).await.unwrap();
    runs.retain(|run| !run.status.is_finished() || run.address.kind().name() == "tick");
    for run in &runs {
        eprintln!("{:#?}", admin.run(&run.address).await);
    }
    assert_eq!(runs, [], "runs did not finish, or were not forgotten");
    assert_eq!(admin.count_messages(&Filter::default()).await.unwrap(), 0, "messages were not delivered");
    meters::assert_idle(engine).await;
    transfers::assert_every_permit_is_back(engine, world).await;
    assert!(engine.health().is_healthy());
}

#[derive(Debug, PartialEq)]
pub struct Holdings {
    pub accounts: BTreeMap<&'static str, Vec<Fact>>,
    pub counted: Vec<Op>,
    pub noted: Vec<Op>,
    pub orders: BTreeMap<Op, Outcome<Order>>,
    pub subscriptions: BTreeMap<Op, Membership>,
    pub lockers: BTreeMap<Op, lockers::Contents>,
    pub transfers: BTreeMap<Op, Status>,
    pub auctions: auctions::Sales,
    pub renders: BTreeMap<Op, Status>,
    pub cases: BTreeMap<Op, repairs::Closed>,
    pub actions: BTreeMap<Op, usize>,
}

impl Holdings {
    pub async fn of(engine: &Engine, world: &World) -> Self {
        let (mut accounts, mut outcomes) = (BTreeMap::new(), BTreeMap::new());
        for id in ACCOUNTS {
            // The view is read first, since calling the account would wake it.
            let viewed = engine.view::<Nonces>().get(id).await.unwrap().unwrap_or_default();
            let stored = engine.events::<Account>().by_id(id, ..).current().to_vec().await.unwrap();
            let facts = engine.entity::<Account>(id).inspect(|facts, _| facts.clone()).await.unwrap();
            let stored = Vec::from_iter(stored.into_iter().map(|stored| stored.event));
            assert_eq!(stored, facts, "{id} is not the fold of its events");
            assert!(facts.iter().map(|fact| fact.nonce).eq(viewed), "the view of {id} is not exact");
            accounts.insert(id, facts);
        }
        for order in world.ops(Intent::Start) {
            match run_of(engine, order).outcome().await {
                Err(Error::NotFound { .. }) => {}
                outcome => drop(outcomes.insert(order, outcome.unwrap())),
            }
        }
        let counted = engine.state::<Tally>("all").inspect(|ops, _| ops.clone()).await.unwrap();
        let notes = engine.records::<Notes>().get("all").await.unwrap();
        let noted = notes.value.unwrap_or_default().0;
        assert_eq!(notes.revision, noted.len() as u64);
        Self {
            accounts,
            counted,
            noted,
            orders: outcomes,
            subscriptions: subscriptions::outcomes(engine, world).await,
            lockers: lockers::contents(engine, world).await,
            transfers: transfers::statuses(engine, world).await,
            auctions: auctions::sales(engine, world).await,
            renders: renders::statuses(engine, world).await,
            cases: repairs::closed(engine, world).await,
            actions: operator::recorded(engine, world).await,
        }
    }
}
