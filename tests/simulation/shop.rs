//! The simulated application's sagas, in the builds that it is deployed in, and the outside
//! services that their steps call.

use std::time::Duration;

use redrive::{Plan, Retry, Saga, Signal, StepContext, StepError, Timestamp};
use serde::{Deserialize, Serialize};

use super::ledger::{ACCOUNTS, Account, Deed};
use super::meters::{self, Gate};
use super::world::{Action, Call, Ending, Op, World};

pub const APPROVAL: Signal<()> = Signal::new("approval");
pub const ANNOTATION: Signal<Op> = Signal::new("annotation");

pub const ATTEMPTS: u32 = 3;
pub const RESERVE: u8 = 1;
const SHIP: u8 = 7;
/// The stages and parts that every build has.
pub const ROUTE: [(u8, u8); 9] =
    [(RESERVE, 0), (3, 0), (3, 1), (4, 0), (5, 0), (5, 1), (5, 2), (6, 0), (SHIP, 0)];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub op: Op,
    pub part: u8,
    /// The stage that rejects it, if there is such a stage.
    pub doomed_at: u8,
    pub ship_at: Timestamp,
    pub reservation: Option<u64>,
    pub annotations: Vec<Op>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Build {
    /// It cannot run what `New` began.
    Old,
    New,
    /// It has no `Checkout`, and few of the other sagas.
    Absent,
}

/// Takes a call off the list of those in progress, however it ends.
struct Running<'a>(&'a World, &'a str);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.facts().running.remove(self.1);
    }
}

async fn serve(world: &World, cx: &StepContext, order: &Order, mut call: Call) -> Result<u64, StepError> {
    let Call { action, undo, .. } = call;
    let alone = world.facts().running.insert(cx.key().to_owned());
    let (_running, _metered) = (Running(world, cx.key()), meters::enter(world, Gate::Steps, 0));
    world.require(alone, || format!("{action:?} ran twice at once"));
    if action.stage == SHIP {
        world.require_reached(order.ship_at, "the end of a sleep");
    }
    let index = world.facts().calls.len();
    let record = |ending| world.facts().calls[index].ending = ending;
    (call.key, call.attempt) = (cx.key().to_owned(), cx.attempt());
    world.facts().calls.push(call);
    if world.chance(70) {
        world.pause(20).await;
    }

    record(Ending::Failed);
    world.maybe_panic(3);
    if world.fault("steps that hung", 2) {
        std::future::pending::<()>().await;
    }
    if world.fault("steps that failed", 12) {
        return Err("the connection broke".into());
    }
    if world.fault("steps that were deferred", 3) {
        record(Ending::Deferred);
        return Err(StepError::retry_after(world.millis(50)));
    }
    if if undo { world.fault("undos that rejected", 3) } else { order.doomed_at == action.stage } {
        record(Ending::Rejected);
        return Err(StepError::reject("no"));
    }
    let output = world.below(u64::MAX);
    record(Ending::Returned(output));
    Ok(output)
}

fn step<S: Saga + AsRef<World>>(plan: &mut Plan<S, Order>, name: &str, stage: u8, part: u8) {
    let call = move |order: &Order, undo, given| Call {
        action: Action { order: order.op, stage, part: part + order.part },
        undo,
        given,
        key: String::new(),
        attempt: 0,
        ending: Ending::Interrupted,
    };
    let quickly = Retry::forever().backoff(Duration::from_millis(10), Duration::from_millis(100));
    let step = plan
        .step(name, async move |saga: &S, cx: &StepContext, order: &Order| {
            serve(saga.as_ref(), cx, order, call(order, false, order.reservation)).await
        })
        .undo(async move |saga: &S, cx: &StepContext, order: &Order, output: Option<u64>| {
            serve(saga.as_ref(), cx, order, call(order, true, output)).await.map(drop)
        })
        .retry(quickly.attempts(ATTEMPTS))
        .undo_retry(quickly)
        .timeout(Duration::from_millis(100));
    if stage == RESERVE {
        step.keep(|order, output| order.reservation = Some(output));
    }
}

pub struct Checkout(pub World, pub Build);

impl Saga for Checkout {
    const NAME: &str = "checkout";
    type Input = Order;
    type Data = Order;

    fn plan(&self, plan: &mut Plan<Self>) {
        let account = |order: &Order| ACCOUNTS[order.op % ACCOUNTS.len()].to_owned();
        let extra = |plan: &mut Plan<Self>| {
            let world = self.0.clone();
            plan.when("by chance", move |_| world.chance(50), |plan| step(plan, "extra", 2, 0));
        };
        plan.on_signal(ANNOTATION, |order, op| order.annotations.push(op));
        if self.1 == Build::New {
            step(plan, "audit", 0, 0);
            plan.retired(extra);
        }
        step(plan, "reserve", RESERVE, 0);
        plan.ask::<Account>("hold", move |order| (account(order), (order.op, Deed::Hold)))
            .undo(move |order, _| (account(order), (order.op, Deed::Release)));
        if self.1 == Build::Old {
            extra(plan);
        }
        plan.parallel("both").branch(|plan| step(plan, "left", 3, 0)).branch(|plan| {
            plan.sleep("a moment", Duration::from_millis(15));
            step(plan, "right", 3, 1);
        });
        plan.when("large", |order| order.op % 3 == 0, |plan| drop(plan.wait("approved", APPROVAL)));
        step(plan, "charge", 4, 0);
        let parts = |order: &Order| (0..3).map(|part| Order { part, ..order.clone() }).collect();
        plan.for_each("parts", parts, |plan| step(plan, "pick", 5, 0)).concurrency(2);
        plan.child::<Packing>("packing", Order::clone);
        plan.sleep_until("until it ships", |order| order.ship_at);
        step(plan, "ship", SHIP, 0);
    }
}

pub struct Packing(pub World);

impl Saga for Packing {
    const NAME: &str = "packing";
    type Input = Order;
    type Data = Order;

    fn plan(&self, plan: &mut Plan<Self>) {
        step(plan, "pack", 6, 0);
    }
}

impl AsRef<World> for Checkout {
    fn as_ref(&self) -> &World {
        &self.0
    }
}

impl AsRef<World> for Packing {
    fn as_ref(&self) -> &World {
        &self.0
    }
}
