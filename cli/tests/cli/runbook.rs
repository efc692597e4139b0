//! The runbook's incidents. Each command is read from the manual, and must print what the manual shows.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use redrive::admin::Filter;
use redrive::{Engine, Plan, Retry, Saga, SagaOptions, Signal, Status, StepContext, StepError};
use serde::{Deserialize, Serialize};

use crate::shop::stop;
use crate::support::{FILE, Site, until};

const PACKED: Signal<()> = Signal::new("packed");

// The builds of the shop. Each has what the one before has.
const MISSPELLS: u8 = 0;
const INDEXED: u8 = 1;
const SCREENS: u8 = 2;
const CHECKS_AGE: u8 = 3;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Order {
    depot: String,
}

#[derive(Default)]
struct World {
    carrier_is_down: AtomicBool,
    /// Each call's run, words and key.
    calls: Mutex<Vec<[String; 3]>>,
}

impl World {
    fn call(&self, cx: &StepContext, words: &str) -> Result<(), StepError> {
        self.calls.lock().unwrap().push([cx.id(), words, cx.key()].map(str::to_owned));
        Ok(())
    }

    fn calls(&self, id: &str) -> Vec<String> {
        self.calls.lock().unwrap().iter().filter(|call| call[0] == id).map(|call| call[1].clone()).collect()
    }
}

struct Checkout<const BUILD: u8>(Arc<World>);

impl<const BUILD: u8> Saga for Checkout<BUILD> {
    const NAME: &str = "checkout";
    type Input = Order;
    type Data = Order;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("reserve", async |shop, cx, _| {
            shop.0.call(cx, "reserve").map(|()| if BUILD == MISSPELLS { "leds" } else { "leeds" }.to_owned())
        })
        .keep(|order, depot| order.depot = depot)
        .undo(async |shop, cx, _, _| shop.0.call(cx, "release"));
        if BUILD >= SCREENS {
            plan.required(|plan| {
                plan.step("screen", async |shop, cx, _| shop.0.call(cx, "screen"));
            });
        }
        plan.step("charge", async |shop, cx, _| shop.0.call(cx, "charge"))
            .undo(async |shop, cx, _, _| shop.0.call(cx, "refund"));
        plan.wait("packing", PACKED);
        if BUILD >= CHECKS_AGE {
            plan.step("check-age", async |shop, cx, _| shop.0.call(cx, "check-age"));
        }
        plan.step("ship", async |shop, cx, order| {
            if shop.0.carrier_is_down.load(Ordering::SeqCst) {
                return Err(std::io::Error::other("the carrier does not answer").into());
            }
            shop.0.call(cx, &format!("ship from {}", order.depot))
        })
        .retry(Retry::default().attempts(2).every(Duration::from_millis(1)));
    }

    fn options() -> SagaOptions<Self> {
        let options = SagaOptions::<Self>::default();
        if BUILD >= INDEXED { options.index("depot", |order| [order.depot.clone()]) } else { options }
    }
}

/// The commands under one heading of the runbook, each with the lines that follow it.
struct Incident {
    site: Site,
    world: Arc<World>,
    commands: VecDeque<(&'static str, Vec<&'static str>)>,
}

impl Incident {
    fn called(heading: &str) -> Self {
        let section =
            include_str!("../../../docs/operating.md").split("\n### ").find(|part| part.starts_with(heading));
        let blocks =
            section.unwrap().split("```console\n").skip(1).map(|block| block.split_once("```").unwrap().0);
        let commands = blocks.flat_map(|block| block.split("$ redrive ").skip(1)).map(|text| {
            let (command, output) = text.split_once('\n').unwrap();
            (command, output.lines().collect())
        });
        Self { site: Site::empty(), world: Arc::default(), commands: commands.collect() }
    }

    async fn deploy<const BUILD: u8>(&self) -> Engine {
        Engine::builder()
            .saga(Checkout::<BUILD>(self.world.clone()))
            .open(self.site.path(FILE))
            .await
            .unwrap()
    }

    /// Runs the next command. A line of `…` in the manual stands for any lines.
    #[track_caller]
    fn type_next(&mut self, code: i32) {
        let (command, shown) = self.commands.pop_front().unwrap();
        let words = command.split('\'').enumerate().flat_map(|(index, part)| {
            if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() }
        });
        let (out, err) = self.site.run(code, &Vec::from_iter(words));
        let printed = Vec::from_iter(out.lines().chain(err.lines()));
        let parts = Vec::from_iter(shown.split(|line| *line == "…"));
        let agrees = match parts[..] {
            [start, end] => printed.starts_with(start) && printed.ends_with(end),
            _ => printed == shown,
        };
        assert!(agrees, "redrive {command}\n{out}{err}");
    }
}

async fn reach<const BUILD: u8>(engine: &Engine, id: &str, status: Status) {
    let run = engine.saga::<Checkout<BUILD>>(id);
    until(async || run.view().await.unwrap().status == status).await;
}

async fn place<const BUILD: u8>(engine: &Engine, numbers: impl IntoIterator<Item = u32>) {
    let place = async |number| {
        let run = engine.saga::<Checkout<BUILD>>(format!("order-{number}"));
        run.start(Order::default()).await.unwrap();
        let mut watch = run.watch().await.unwrap();
        while watch.next().await.unwrap().unwrap().status != Status::Waiting {}
    };
    join_all(numbers.into_iter().map(place)).await;
}

async fn pack<const BUILD: u8>(engine: &Engine, id: &str, end: Status) {
    engine.saga::<Checkout<BUILD>>(id).signal(PACKED, ()).await.unwrap();
    reach::<BUILD>(engine, id, end).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_data_in_many_live_runs_is_found_and_amended() {
    let mut incident = Incident::called("A step has stored wrong data");
    let engine = incident.deploy::<MISSPELLS>().await;
    place::<MISSPELLS>(&engine, 0..=500).await;
    pack::<MISSPELLS>(&engine, "order-0", Status::Completed).await;
    stop(engine).await;

    let engine = incident.deploy::<INDEXED>().await;
    place::<INDEXED>(&engine, [501]).await;
    until(async || engine.admin().runs(&Filter::default().having("depot", "leds"), None, 1).await.is_ok())
        .await;
    for _ in 0..3 {
        incident.type_next(0);
    }
    assert!(incident.commands.is_empty());
    assert_eq!(incident.site.runs(FILE, &["--where", "depot=leeds"]).len(), 501);
    pack::<INDEXED>(&engine, "order-17", Status::Completed).await;
    assert_eq!(incident.world.calls("order-17"), ["reserve", "charge", "ship from leeds"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_step_reaches_live_runs_that_are_past_it() {
    let mut incident = Incident::called("A new step must reach live runs");
    let engine = incident.deploy::<INDEXED>().await;
    place::<INDEXED>(&engine, 0..=500).await;
    pack::<INDEXED>(&engine, "order-0", Status::Completed).await;
    stop(engine).await;

    let engine = incident.deploy::<SCREENS>().await;
    place::<SCREENS>(&engine, 501..=502).await;
    incident.type_next(0);
    incident.type_next(0);
    assert!(incident.commands.is_empty());
    pack::<SCREENS>(&engine, "order-17", Status::Completed).await;
    assert_eq!(incident.world.calls("order-17"), ["reserve", "charge", "screen", "ship from leeds"]);
    stop(engine).await;

    // The same command serves the next deploy too.
    let engine = incident.deploy::<CHECKS_AGE>().await;
    let again = ["migrate", FILE, "--type", "checkout", "--unfinished", "--reason", "sanctions screening"];
    assert_eq!(incident.site.run(0, &again).1, "501 done\n");
    pack::<CHECKS_AGE>(&engine, "order-18", Status::Completed).await;
    assert_eq!(incident.world.calls("order-18")[2..], ["screen", "check-age", "ship from leeds"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_that_an_outage_refunded_is_charged_again_before_it_ships() {
    let mut incident = Incident::called("An outage has undone a run");
    let engine = incident.deploy::<INDEXED>().await;
    place::<INDEXED>(&engine, [17]).await;
    incident.world.carrier_is_down.store(true, Ordering::SeqCst);
    pack::<INDEXED>(&engine, "order-17", Status::Compensated).await;
    incident.world.carrier_is_down.store(false, Ordering::SeqCst);

    for code in [1, 0, 0] {
        incident.type_next(code);
    }
    reach::<INDEXED>(&engine, "order-17", Status::Waiting).await;
    incident.type_next(0);
    assert!(incident.commands.is_empty());
    reach::<INDEXED>(&engine, "order-17", Status::Completed).await;
    let route = ["reserve", "charge", "refund", "release", "reserve", "charge", "ship from leeds"];
    assert_eq!(incident.world.calls("order-17"), route);
    let calls = incident.world.calls.lock().unwrap();
    assert_ne!(calls[1][2], calls[5][2], "the second charge has the key of the first");
}
