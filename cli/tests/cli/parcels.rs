//! A saga with items, a loop and an index, whose steps fail at a test's word.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use redrive::{
    Address, Engine, Family, Plan, Retry, Saga, SagaOptions, Signal, Status, StepContext, StepError,
};
use serde::{Deserialize, Serialize};

use crate::support::{FILE, Site, until};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shipment {
    pub customer: u64,
    pub address: String,
    pub labels: Vec<String>,
    pub reminders: u32,
}

#[derive(Clone, Default)]
pub struct Parcels {
    failing: Arc<Mutex<BTreeSet<&'static str>>>,
    /// Each call's run, name and key.
    calls: Arc<Mutex<Vec<[String; 3]>>>,
}

impl Saga for Parcels {
    const NAME: &str = "parcels";
    type Input = Shipment;
    type Data = Shipment;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("book", async |parcels, cx, _| parcels.call(cx, "book"))
            .retry(Retry::never())
            .undo_retry(Retry::never())
            .undo(async |parcels, cx, _, _| parcels.call(cx, "unbook"));
        plan.for_each(
            "boxes",
            |shipment| shipment.labels.clone(),
            |plan| {
                plan.step("label", async |parcels, cx, _| {
                    parcels.call(cx, "label").map(|()| "LB-1".to_owned())
                })
                .retry(Retry::never())
                .keep(|label, printed| *label = printed);
            },
        )
        .keep(|shipment, labels| shipment.labels = labels);
        plan.repeat(
            "reminding",
            |shipment| shipment.reminders > 0,
            |plan| {
                plan.step("remind", async |parcels, cx, _| parcels.call(cx, "remind"))
                    .retry(Retry::never())
                    .keep(|shipment, ()| shipment.reminders -= 1);
            },
        );
        plan.wait("collection", Signal::<()>::new("collected")).within(std::time::Duration::from_hours(24));
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::<Self>::default()
            .stuck_when_exhausted()
            .index("customer", |shipment| [shipment.customer])
            .index("address", |shipment| [shipment.address.clone()])
    }
}

impl Parcels {
    pub async fn open(&self, site: &Site) -> Engine {
        Engine::builder().saga(self.clone()).open(site.path(FILE)).await.unwrap()
    }

    /// From now on these calls end with an unknown outcome, and the others succeed.
    pub fn fail(&self, calls: &[&'static str]) {
        *self.failing.lock().unwrap() = calls.iter().copied().collect();
    }

    fn call(&self, cx: &StepContext, name: &str) -> Result<(), StepError> {
        self.calls.lock().unwrap().push([cx.id(), name, cx.key()].map(str::to_owned));
        if self.failing.lock().unwrap().contains(name) {
            return Err(std::io::Error::other("no answer").into());
        }
        Ok(())
    }

    /// The key of each call of this name that the run `id` has made.
    pub fn keys(&self, id: &str, name: &str) -> Vec<String> {
        let calls = self.calls.lock().unwrap();
        calls.iter().filter(|call| call[..2] == [id, name]).map(|[.., key]| key.clone()).collect()
    }
}

/// Waits until the run stands at just these places, as `Place` prints them, and returns its data.
pub async fn stands(engine: &Engine, id: &str, places: &[&str]) -> Shipment {
    let run = async || engine.admin().run(&Address::new(Family::Saga, "parcels", id)).await.unwrap();
    until(async || run().await.places.iter().map(ToString::to_string).eq(places.iter().copied())).await;
    run().await.data.decode().unwrap()
}

pub const AT_THE_END: &[&str] = &[r#""collection" (waiting)"#];

pub async fn send(engine: &Engine, id: &str, shipment: Shipment, places: &[&str]) {
    engine.saga::<Parcels>(id).start(shipment).await.unwrap();
    stands(engine, id, places).await;
}

/// Starts `count` runs at once, for two customers in turn, and lets each come to its last wait.
pub async fn send_many(engine: &Engine, count: u64) {
    let send = async |number| {
        let run = engine.saga::<Parcels>(format!("p-{number:04}"));
        run.start(Shipment { customer: number % 2, ..Shipment::default() }).await.unwrap();
        let mut watch = run.watch().await.unwrap();
        while watch.next().await.unwrap().unwrap().status != Status::Waiting {}
    };
    join_all((0..count).map(send)).await;
}
