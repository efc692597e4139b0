//! An application with something of every sort to list, and troubles that a test can mend.
#![allow(dead_code, reason = "the command's tests share it, and neither side uses all of it")]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redrive::{
    Address, BoxError, Builder, Context, Effect, Engine, Entity, Envelope, Family, Plan, Record, Saga,
    Schedule, Signal, Status, StepContext, StepError, View, to,
};
use serde::{Deserialize, Serialize};

pub const APPROVAL: Signal<Approval> = Signal::new("approval");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub by: String,
    pub limit: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// Nothing is declined, and more than 1,000 waits for approval.
    pub cents: u64,
    /// Until the shop is mended, shipping fails with this.
    pub snag: Option<String>,
    pub approval: Option<Approval>,
}

impl Order {
    pub fn of(cents: u64) -> Self {
        Self { cents, ..Self::default() }
    }

    pub fn snagged(snag: &str) -> Self {
        Self { snag: Some(snag.to_owned()), ..Self::of(500) }
    }
}

#[derive(Clone, Default)]
pub struct Shop {
    mended: Arc<AtomicBool>,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Shop {
    pub fn builder(&self) -> Builder {
        Engine::builder().saga(self.clone()).entity(Account(self.clone())).view(Totals)
    }

    pub fn mend(&self) {
        self.mended.store(true, Ordering::SeqCst);
    }

    fn is_mended(&self) -> bool {
        self.mended.load(Ordering::SeqCst)
    }

    /// The steps and undos that have run for the order `id`.
    pub fn calls(&self, id: &str) -> Vec<String> {
        let calls = self.calls.lock().unwrap();
        calls.iter().filter_map(|call| call.strip_prefix(&format!("{id} ")).map(str::to_owned)).collect()
    }

    fn call(&self, cx: &StepContext, action: &str, refusal: Option<&str>) -> Result<(), StepError> {
        self.calls.lock().unwrap().push(format!("{} {action}", cx.id()));
        refusal.map_or(Ok(()), |reason| Err(StepError::reject(reason)))
    }
}

impl Saga for Shop {
    const NAME: &str = "checkout";
    type Input = Order;
    type Data = Order;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("reserve", async |shop, cx, _| shop.call(cx, "reserve", None))
            .undo(async |shop, cx, _, _| shop.call(cx, "release", None));
        plan.when(
            "large",
            |order| order.cents > 1000,
            |plan| {
                plan.wait("approved", APPROVAL)
                    .within(Duration::from_hours(72))
                    .keep(|order, approval| order.approval = Some(approval));
            },
        );
        plan.step("charge", async |shop, cx, order| {
            shop.call(cx, "charge", (order.cents == 0).then_some("the card was declined"))
        })
        .undo(async |shop, cx, _, _| shop.call(cx, "refund", None));
        plan.parallel("prepare")
            .branch(|plan| {
                plan.step("pack", async |_, _, _| Ok(()));
            })
            .branch(|plan| {
                plan.step("invoice", async |_, _, _| Ok(()));
            });
        plan.point_of_no_return("handed-over");
        plan.step("ship", async |shop, cx, order| {
            shop.call(cx, "ship", order.snag.as_deref().filter(|_| !shop.is_mended()))
        });
        plan.step("notify", async |_, _, _| Ok(()));
    }
}

pub struct Account(Shop);

#[derive(Serialize, Deserialize)]
pub enum Command {
    Deposit(u64),
    /// Deposits this much in an hour, by the timer `interest`.
    Promise(u64),
    /// Sends `Poison` to another account.
    Infect(String),
    /// Panics until the shop is mended.
    Poison,
    Balance,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Deposited(u64),
}

impl Entity for Account {
    const NAME: &str = "account";
    type Command = Command;
    type Event = Event;
    type State = u64;
    type Reply = u64;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &u64, command: Command) -> Effect<Self> {
        let effect = match command {
            Command::Deposit(cents) => cx.persist(Event::Deposited(cents)),
            Command::Promise(cents) => {
                cx.none().timer("interest", Duration::from_hours(1), Command::Deposit(cents))
            }
            Command::Infect(id) => cx.none().send(to::entity::<Self>(id).command(Command::Poison)),
            Command::Poison if self.0.is_mended() => cx.persist(Event::Deposited(1)),
            Command::Poison => panic!("the account is poisoned"),
            Command::Balance => cx.none(),
        };
        effect.reply_with(|balance| *balance)
    }

    fn apply(balance: &mut u64, Event::Deposited(cents): &Event) {
        *balance += cents;
    }
}

pub struct Totals;

impl View for Totals {
    const NAME: &str = "totals";
    type Source = Account;
    type Row = u64;

    fn keys(&self, _: &Envelope<Event>) -> Vec<String> {
        vec!["events".to_owned()]
    }

    fn fold(&self, _: &str, row: &mut Option<u64>, _: &Envelope<Event>) -> Result<(), BoxError> {
        *row.get_or_insert(0) += 1;
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Prefs {
    pub theme: String,
}

impl Record for Prefs {
    const NAME: &str = "prefs";
}

pub fn run(id: &str) -> Address {
    Address::new(Family::Saga, "checkout", id)
}

pub fn account(id: &str) -> Address {
    Address::new(Family::Entity, "account", id)
}

pub async fn tell(engine: &Engine, id: &str, command: Command) -> u64 {
    engine.entity::<Account>(id).ask(command).await.unwrap().unwrap()
}

/// Waits until the run `id` has `status`, and fails if it finishes with another.
pub async fn reach(engine: &Engine, id: &str, status: Status) -> Order {
    let mut watch = engine.saga::<Shop>(id).watch().await.unwrap();
    loop {
        let view =
            watch.next().await.unwrap_or_else(|| panic!("{id} finished, and was never {status}")).unwrap();
        if view.status == status {
            return view.data;
        }
    }
}

pub async fn place(engine: &Engine, id: &str, order: Order, until: Status) {
    engine.saga::<Shop>(id).start(order).await.unwrap();
    reach(engine, id, until).await;
}

/// Leaves a run of each common status, an account with a timer, a record and a named timer.
pub async fn stock(engine: &Engine) {
    place(engine, "order-1", Order::of(500), Status::Completed).await;
    place(engine, "order-2", Order::of(0), Status::Compensated).await;
    place(engine, "order-3", Order::snagged("no carrier goes there"), Status::Stuck).await;
    place(engine, "large-4", Order::of(5000), Status::Waiting).await;
    tell(engine, "ada", Command::Deposit(70)).await;
    tell(engine, "ada", Command::Promise(5)).await;
    let prefs = engine.records::<Prefs>();
    let revision = prefs.get("ada").await.unwrap().revision;
    prefs.put("ada", &Prefs { theme: "dark".to_owned() }, revision).await.unwrap();
    let (daily, fee) = (Schedule::every(Duration::from_hours(24)).unwrap(), Command::Deposit(9));
    engine.timers().set("allowance", daily, to::entity::<Account>("bob").command(fee)).await.unwrap();
    engine.view::<Totals>().projection().caught_up().await.unwrap();
}

pub async fn stop(engine: Engine) {
    engine.shutdown(Duration::from_secs(10)).await.unwrap();
}
