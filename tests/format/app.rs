//! The application that wrote the golden stores. Its names and stored types must never change.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redrive::{
    BoxError, Builder, Context, DurableState, Effect, Engine, Entity, EntityOptions, Envelope, Format, Job,
    Plan, Projection, Record, Retry, Saga, SagaOptions, Signal, Snapshots, StateContext, StateEffect,
    StepContext, StepError, View, to,
};
use serde::{Deserialize, Serialize};

pub const DAY: Duration = Duration::from_hours(24);
pub const APPROVAL: Signal<String> = Signal::new("approval");
pub const NOTE: Signal<String> = Signal::new("note");

/// What the application calls. Before it is mended, each run meets the trouble that its id names.
#[derive(Clone, Default)]
pub struct Outside {
    pub mended: bool,
    /// Makes it a later build, whose checkout has a first node that no run may leave out.
    pub screens: bool,
    /// What was done, such as `waiting charge`.
    pub calls: Arc<Mutex<BTreeSet<String>>>,
    /// The same, with the key of each call of a step or an undo.
    pub keys: Arc<Mutex<BTreeSet<String>>>,
}

impl Outside {
    fn note(&self, call: String) {
        self.calls.lock().unwrap().insert(call);
    }

    async fn call(&self, cx: &StepContext, order: &Order, action: &str) -> Result<u64, StepError> {
        self.note(format!("{} {action}", order.id));
        self.keys.lock().unwrap().insert(format!("{} {action} {}", order.id, cx.key()));
        match (&*order.id, action) {
            ("compensated" | "compensating" | "stuck", "ship") => Err(StepError::reject_with("no stock", &7)),
            ("settling", "charge") => Err("the line broke".into()),
            _ if self.mended => Ok(42),
            ("in-flight", "charge") | ("compensating", "refund") | ("forked", "pick") => {
                std::future::pending().await
            }
            ("stuck", "refund") | ("child-stuck", "unpack") => Err(StepError::reject("account closed")),
            ("child-stuck", "ship") => Err(StepError::reject("no van")),
            ("retrying" | "skipped", "charge") => Err(StepError::retry_after(DAY)),
            _ => Ok(42),
        }
    }

    pub fn builder(&self) -> Builder {
        Engine::builder()
            .saga(Checkout(self.clone()))
            .saga(Packing(self.clone()))
            .saga(Subscription)
            .job(Mail(self.clone()))
            .entity(Account(self.mended))
            .state(Cart)
            .view(Totals)
            .projection(Feed(self.clone()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub id: String,
    pub charge: Option<u64>,
    pub notes: Vec<String>,
}

impl Order {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), charge: None, notes: Vec::new() }
    }
}

pub struct Checkout(Outside);

impl Saga for Checkout {
    const NAME: &str = "checkout";
    type Input = Order;
    type Data = Order;

    fn plan(&self, plan: &mut Plan<Self>) {
        let mended = self.0.mended;
        let till = |order: &Order| if order.id == "asking" { "fussy" } else { "till" }.to_owned();
        plan.on_signal(NOTE, |order, note| order.notes.push(note));
        if self.0.screens {
            plan.required(|plan| plan.set("screen", |order| order.notes.push("screened".to_owned())));
        }
        plan.ask::<Account>("hold", move |order| (till(order), Command::Add(5)))
            .undo(move |order, _| (till(order), Command::Add(-5)));
        plan.step("charge", async |saga: &Self, cx: &StepContext, order: &Order| {
            saga.0.call(cx, order, "charge").await
        })
        .keep(move |order, charge| {
            assert!(mended || order.id != "blocked", "a bug in the first build");
            order.charge = Some(charge);
        })
        .undo(async |saga: &Self, cx: &StepContext, order: &Order, _: Option<u64>| {
            saga.0.call(cx, order, "refund").await.map(drop)
        })
        .retry(Retry::never())
        .settle(DAY);
        plan.when(
            "tired",
            |order| matches!(&*order.id, "sleeping" | "signalled"),
            |plan| plan.sleep("rest", DAY),
        );
        plan.when(
            "large",
            |order| matches!(&*order.id, "waiting" | "paused" | "signalled" | "cancelled"),
            |plan| {
                plan.wait("approved", APPROVAL).within(DAY * 30).keep(|order, by| order.notes.push(by));
            },
        );
        let pick = async |saga: &Self, cx: &StepContext, order: &Order| saga.0.call(cx, order, "pick").await;
        plan.parallel("prepare").branch(|plan| drop(plan.child::<Packing>("packing", Order::clone))).branch(
            |plan| {
                plan.for_each("items", |order| vec![order.clone(); 3], |plan| drop(plan.step("pick", pick)))
                    .concurrency(2);
            },
        );
        plan.step("ship", async |saga: &Self, cx: &StepContext, order: &Order| {
            saga.0.call(cx, order, "ship").await
        });
        plan.point_of_no_return("shipped");
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().deadline(DAY * 100).forget_after(DAY * 200)
    }
}

pub struct Packing(Outside);

impl Saga for Packing {
    const NAME: &str = "packing";
    type Input = Order;
    type Data = Order;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("pack", async |saga: &Self, cx: &StepContext, order: &Order| {
            saga.0.call(cx, order, "pack").await
        })
        .undo(async |saga: &Self, cx: &StepContext, order: &Order, _: Option<u64>| {
            saga.0.call(cx, order, "unpack").await.map(drop)
        });
    }
}

/// Counts to 48, an hour at a time, in two rounds. It is long enough to be snapshotted.
pub struct Subscription;

impl Saga for Subscription {
    const NAME: &str = "subscription";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.set("begin", |count| *count += 1);
        plan.repeat(
            "hours",
            |count| count % 24 != 0,
            |plan| {
                plan.sleep("an hour", Duration::from_hours(1));
                plan.set("count", |count| *count += 1);
            },
        );
        plan.restart_if("again", |count| *count < 48);
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().data_format(Format::postcard().version(2))
    }
}

pub struct Mail(Outside);

impl Job for Mail {
    const NAME: &str = "mail";
    type Input = String;

    async fn run(&self, _: &StepContext, subject: &String) -> Result<(), StepError> {
        self.0.note(format!("mail {subject}"));
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Command {
    Add(i64),
    AddIn(Duration, i64),
    Give(String, i64),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Added(i64),
}

/// Until it is mended, the account `fussy` panics at anything that it is to add.
pub struct Account(bool);

impl Entity for Account {
    const NAME: &str = "account";
    type Command = Command;
    type Event = Event;
    type State = i64;
    type Reply = i64;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &i64, command: Command) -> Effect<Self> {
        let effect = match command {
            Command::Add(cents) => {
                assert!(self.0 || cx.id() != "fussy", "a bug in the first build");
                cx.persist(Event::Added(cents)).metadata("by", "the till")
            }
            Command::AddIn(delay, cents) => cx.none().timer("later", delay, Command::Add(cents)),
            Command::Give(other, cents) => {
                cx.persist(Event::Added(-cents)).send(to::entity::<Self>(other).command(Command::Add(cents)))
            }
        };
        effect.reply_with(|balance| *balance)
    }

    fn apply(balance: &mut i64, Event::Added(cents): &Event) {
        *balance += cents;
    }

    fn options() -> EntityOptions<Self> {
        let tags =
            |_: &i64, Event::Added(cents): &Event| Vec::from_iter((*cents > 99).then(|| "large".to_owned()));
        EntityOptions::default().snapshots(Snapshots::every(20).keep(2).delete_events()).tags(tags)
    }
}

pub struct Cart;

impl DurableState for Cart {
    const NAME: &str = "cart";
    /// An item to add, or none to delete the cart.
    type Command = Option<String>;
    type State = Vec<String>;
    type Reply = ();
    type Refusal = ();

    fn decide(
        &self,
        cx: &StateContext<'_, Self>,
        items: &Vec<String>,
        item: Option<String>,
    ) -> StateEffect<Self> {
        item.map_or_else(|| cx.delete(), |item| cx.store([&items[..], &[item]].concat())).reply(())
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Prefs {
    pub theme: String,
}

impl Record for Prefs {
    const NAME: &str = "prefs";
}

pub struct Totals;

impl View for Totals {
    const NAME: &str = "totals";
    const TAG: Option<&str> = Some("large");
    type Source = Account;
    type Row = i64;

    fn keys(&self, event: &Envelope<Event>) -> Vec<String> {
        vec![event.id.clone()]
    }

    fn fold(&self, _: &str, row: &mut Option<i64>, event: &Envelope<Event>) -> Result<(), BoxError> {
        let Event::Added(cents) = event.event;
        *row.get_or_insert(0) += cents;
        Ok(())
    }
}

/// Until it is mended, it fails at the second large event.
pub struct Feed(Outside);

impl Projection for Feed {
    const NAME: &str = "feed";
    const TAG: Option<&str> = Some("large");
    type Source = Account;

    async fn handle(&self, event: &Envelope<Event>) -> Result<(), BoxError> {
        if !self.0.mended && event.event == Event::Added(200) {
            return Err("the sink is down".into());
        }
        self.0.note(format!("feed {:?}", event.event));
        Ok(())
    }
}
