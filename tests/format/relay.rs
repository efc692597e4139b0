//! A cluster's store, with each message that passes within moments between runs, throttles and keys. They are caught by
//! killing the node that they are for. Its names and stored types must never change.

use std::time::Duration;

use redrive::admin::{Action, Admin, Filter, Repair};
use redrive::store::copy;
use redrive::{
    Address, Builder, Engine, Family, MemoryStore, NodeOptions, Outcome, Plan, Saga, Signal, Throttle,
};
use redrive_testkit::{FakeDisk, FaultyStore, SeededEntropy, VirtualClock};
use serde::{Deserialize, Serialize};

use crate::fill::open_file;

const SECOND: Duration = Duration::from_secs(1);
/// On the node that is killed. It is taken before the other, as its name sorts first.
const FAR: Throttle = Throttle::new("beyond").at_once(9);
const NEAR: Throttle = Throttle::new("quay").at_once(9);
/// A loan and the three notices, a claim with its withdrawal, a claimed value, and a start after word to give way.
const ROUTES: [&str; 9] = [
    "key to claimed",
    "parent to child",
    "parent to child",
    "quay to granted",
    "returning to beyond",
    "returning to beyond",
    "waiting to beyond",
    "withdrawing to key",
    "withdrawing to key",
];
const GO: Signal<()> = Signal::new("go");
const BATON: Signal<u32> = Signal::new("baton");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Leg {
    Throttled,
    Claiming { key: String, got: Option<u32> },
    Parent { child: String },
}

impl Leg {
    fn peer(&self) -> String {
        match self {
            Self::Throttled => String::new(),
            Self::Claiming { key: peer, .. } | Self::Parent { child: peer } => peer.clone(),
        }
    }
}

struct Relay;

impl Saga for Relay {
    const NAME: &str = "relay";
    type Input = Leg;
    type Data = Leg;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.when(
            "throttled",
            |leg| matches!(leg, Leg::Throttled),
            |plan| {
                plan.step("run", async |_, _, _| Ok(())).throttle(FAR).throttle(NEAR);
            },
        );
        plan.when(
            "claiming",
            |leg| matches!(leg, Leg::Claiming { .. }),
            |plan| {
                plan.wait("take", BATON)
                    .key(Leg::peer)
                    .keep(|leg, baton| *leg = Leg::Claiming { key: leg.peer(), got: Some(baton) });
            },
        );
        plan.when(
            "parent",
            |leg| matches!(leg, Leg::Parent { .. }),
            |plan| {
                plan.wait("ready", GO);
                plan.child::<Lap>("lap", |_| ()).id(Leg::peer);
            },
        );
    }
}

struct Lap;

impl Saga for Lap {
    const NAME: &str = "lap";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("run", async |_, _, _| Ok(()));
    }
}

fn application(clock: &VirtualClock) -> Builder {
    Engine::builder()
        .saga(Relay)
        .saga(Lap)
        .clock(clock.clone())
        .node_options(NodeOptions::default().build("one"))
}

/// A closed file that holds a copy of the store.
pub async fn fill() -> Vec<u8> {
    let (memory, clock, entropy) = (MemoryStore::new(), VirtualClock::default(), SeededEntropy::new(1));
    let doomed = FaultyStore::new(memory.clone());
    let engine = application(&clock).entropy(entropy.clone()).join_store(memory.clone()).await.unwrap();
    let _other = application(&clock).entropy(entropy).join_store(doomed.clone()).await.unwrap();
    clock.advance(SECOND * 5).await;

    let own_shards = engine.health().nodes.remove(0).shards;
    let is_near = |address: &Address| own_shards.contains(&(usize::from(address.partition()) % 64));
    assert!(is_near(&NEAR.address()) && !is_near(&FAR.address()));
    let id = |family, name, prefix: &str, near| {
        let mut ids = (0..).map(|number| format!("{prefix}-{number}"));
        ids.find(|id| is_near(&Address::new(family, name, id)) == near).unwrap()
    };
    let start = async |prefix, near, leg| {
        let run = engine.saga::<Relay>(id(Family::Saga, Relay::NAME, prefix, near));
        run.start(leg).await.unwrap();
        clock.advance(SECOND / 10).await;
        run
    };
    let claiming = |near| Leg::Claiming { key: id(Family::Signal, "baton", "key", near), got: None };

    let admin = engine.admin();
    admin.act(&NEAR.address(), Action::Pause, None).await.unwrap();
    start("returning", true, Leg::Throttled).await;
    start("granted", false, Leg::Throttled).await;
    start("claimed", false, claiming(true)).await;
    let parent =
        start("parent", true, Leg::Parent { child: id(Family::Saga, Lap::NAME, "child", false) }).await;
    admin.repair(parent.address(), &Repair::rewind()).await.unwrap();

    doomed.kill();
    admin.act(&NEAR.address(), Action::Resume, None).await.unwrap();
    clock.advance(SECOND / 10).await;
    start("waiting", true, Leg::Throttled).await;
    start("withdrawing", true, claiming(false)).await.cancel().await.unwrap();
    engine.keyed(claiming(true).peer()).signal(BATON, 7).await.unwrap();
    parent.signal(GO, ()).await.unwrap();
    clock.advance(SECOND / 10).await;

    let disk = FakeDisk::new(0);
    let file = open_file(&disk).await;
    copy(admin.freeze().await.unwrap(), &file, drop).await.unwrap();
    redrive::store::Store::close(&file).await.unwrap();
    disk.bytes()
}

/// Each message's sender and target, without the numbers that placed them on a node.
async fn in_transit(admin: Admin) -> Vec<String> {
    let name = |address: &Address| address.id().split('-').next().unwrap().to_owned();
    let messages = admin.messages(&Filter::default(), None, 99).await.unwrap();
    let mut routes = Vec::from_iter(
        messages
            .iter()
            .map(|message| format!("{} to {}", name(message.from.as_ref().unwrap()), name(&message.to))),
    );
    routes.sort();
    routes
}

/// Has its messages handled by an engine that is alone, and by a cluster.
pub async fn finish(bytes: Vec<u8>) {
    for joins in [false, true] {
        let (file, memory) = (open_file(&FakeDisk::holding(0, bytes.clone())).await, MemoryStore::new());
        copy(Admin::of_store(file).freeze().await.unwrap(), &memory, drop).await.unwrap();
        assert_eq!(in_transit(Admin::of_store(memory.clone())).await, ROUTES);

        let clock = VirtualClock::at(VirtualClock::default().now() + SECOND * 60);
        let builder = application(&clock);
        let engine =
            if joins { builder.join_store(memory).await } else { builder.open_store(memory).await }.unwrap();
        clock.advance(SECOND * 60).await;
        let (admin, mut ends) = (engine.admin(), Vec::new());
        for run in admin.runs(&Filter::default().type_name(Relay::NAME), None, 99).await.unwrap() {
            ends.push(match engine.saga::<Relay>(run.address.id()).outcome().await.unwrap() {
                Outcome::Completed(Leg::Claiming { got, .. }) => format!("{got:?}"),
                _ => run.status.to_string(),
            });
        }
        assert_eq!(ends, ["Some(7)", "completed", "completed", "completed", "completed", "compensated"]);
        assert_eq!(in_transit(engine.admin()).await, [""; 0]);
        for throttle in admin.throttles().await.unwrap() {
            assert_eq!((throttle.holders.unwrap_or(0), throttle.waiters), (0, 0), "{throttle:?}");
        }
        assert_eq!(admin.verify(drop).await.unwrap().damage, [""; 0]);
    }
}
