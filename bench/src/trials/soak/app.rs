//! An application that stores every kind of record, and keeps none for ever.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use redrive::admin::{Action, Filter, Repair};
use redrive::{
    BoxError, Builder, Context, DurableState, Effect, Engine, Entity, EntityOptions, Envelope, Job,
    JobOptions, Outcome, Plan, Projection, Record, Saga, SagaOptions, Signal, Snapshots, StateContext,
    StateEffect, StepContext, StepError, Throttle, View, to,
};
use serde::{Deserialize, Serialize};

use crate::trials::{hundred_bytes, random_id};

/// How long everything is kept.
const LIFETIME: Duration = Duration::from_secs(30);
/// Entities and states stay, so there is a fixed number of them. All else has a new id each time.
const CUSTOMERS: u64 = 20;
const NOTED: Signal<String> = Signal::new("noted");
const PAID: Signal<u64> = Signal::new("paid");
const WAREHOUSE: Throttle = Throttle::new("warehouse").at_once(4);

/// How many events the projection has seen.
static PROJECTED: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Order {
    id: String,
    customer: String,
    note: String,
}

struct Checkout;

impl Saga for Checkout {
    const NAME: &str = "checkout";
    type Input = Order;
    type Data = Order;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.wait("note", NOTED).keep(|order, note| order.note = note);
        plan.wait("payment", PAID).key(|order| order.id.clone()).within(Duration::from_hours(1));
        plan.ask::<Account>("credit", |order| (order.customer.clone(), 1));
        plan.child::<Parcel>("parcel", |order| order.note.clone());
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::<Self>::default().index("id", |order| [order.id.clone()]).forget_after(LIFETIME)
    }
}

struct Parcel;

impl Saga for Parcel {
    const NAME: &str = "parcel";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("pack", async |_, _, note| Ok(note.clone())).throttle(WAREHOUSE);
        plan.sleep("dry", Duration::from_millis(200));
    }
}

struct Mail;

impl Job for Mail {
    const NAME: &str = "mail";
    type Input = String;

    async fn run(&self, _: &StepContext, _: &String) -> Result<(), StepError> {
        Ok(())
    }

    fn options() -> JobOptions<Self> {
        JobOptions::default().forget_after(LIFETIME)
    }
}

struct Account;

impl Entity for Account {
    const NAME: &str = "account";
    type Command = u64;
    type Event = u64;
    type State = u64;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &u64, points: u64) -> Effect<Self> {
        cx.persist(points).reply(())
    }

    fn apply(total: &mut u64, points: &u64) {
        *total += points;
    }

    fn options() -> EntityOptions<Self> {
        let snapshots = Snapshots::every(20).keep(2).delete_events();
        EntityOptions::default().snapshots(snapshots).tags(|_, _| vec!["points".to_owned()])
    }
}

struct Cart;

impl DurableState for Cart {
    const NAME: &str = "cart";
    type Command = String;
    type State = String;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &StateContext<'_, Self>, _: &String, item: String) -> StateEffect<Self> {
        cx.store(item).timer("abandoned", Duration::from_hours(1), String::new()).reply(())
    }
}

#[derive(Serialize, Deserialize)]
struct Session(String);

impl Record for Session {
    const NAME: &str = "session";
}

struct Feed;

impl Projection for Feed {
    const NAME: &str = "feed";
    type Source = Account;

    async fn handle(&self, _: &Envelope<u64>) -> Result<(), BoxError> {
        PROJECTED.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

struct Points;

impl View for Points {
    const NAME: &str = "points";
    type Source = Account;
    type Row = u64;

    fn keys(&self, envelope: &Envelope<u64>) -> Vec<String> {
        vec![envelope.id.clone()]
    }

    fn fold(&self, _: &str, total: &mut Option<u64>, envelope: &Envelope<u64>) -> Result<(), BoxError> {
        *total.get_or_insert(0) += envelope.event;
        Ok(())
    }
}

pub fn builder() -> Builder {
    let types = Engine::builder().saga(Checkout).saga(Parcel).job(Mail).entity(Account).state(Cart);
    types
        .projection(Feed)
        .view(Points)
        .expire_once_keys_after(LIFETIME)
        .expire_records_after::<Session>(LIFETIME)
        .expire_actions_after(LIFETIME)
}

/// One customer's visit, from the session to the end of the order.
pub async fn visit(engine: Engine, number: u64) -> Result<()> {
    let (id, customer, text) = (random_id(), (number % CUSTOMERS).to_string(), hundred_bytes(number));
    engine.records().put(&id, &Session(text.clone()), 0).await?;
    ensure!(engine.state::<Cart>(&customer).ask(text.clone()).await?.is_ok());
    ensure!(engine.entity::<Account>(&customer).ask_once(&id, 1).await?.is_ok());
    engine.timers().set(&id, Duration::from_secs(2), to::job::<Mail>(text.clone())).await?;

    let (run, admin) = (engine.saga::<Checkout>(&id), engine.admin());
    run.start(Order { id: id.clone(), customer, note: String::new() }).await?;
    for action in [Action::Pause, Action::Resume] {
        admin.act(run.address(), action, Some("a check")).await?;
    }
    let (mut amended, patch) = (0, Repair::patch(r#"{"note": "checked"}"#));
    let just_it = Filter::default().type_name(Checkout::NAME).id_prefix(&id);
    admin.repair_all(&just_it, &patch, |_, repaired| amended += u32::from(repaired.is_ok())).await?;
    ensure!(amended == 1, "the order was not amended");
    run.signal_once(&id, NOTED, text.clone()).await?;
    engine.keyed(&id).signal_once(&id, PAID, number).await?;
    ensure!(matches!(run.outcome().await?, Outcome::Completed(order) if order.note == text));
    Ok(())
}

/// Each visit earns two points.
pub async fn check(engine: &Engine, visits: u64) -> Result<()> {
    let points = engine.view::<Points>();
    points.projection().caught_up().await?;
    engine.projection::<Feed>().caught_up().await?;
    let total: u64 = points.list("", None, usize::MAX).await?.into_iter().map(|(_, points)| points).sum();
    let projected = PROJECTED.load(Ordering::Relaxed);
    ensure!(
        total == 2 * visits && projected >= total,
        "{visits} visits gave {total} points and {projected} events"
    );
    Ok(())
}
