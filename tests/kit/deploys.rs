//! Checking a store against a build that differs from the one that filled it.

use std::time::Duration;

use redrive::admin::{Action, Admin};
use redrive::{
    Address, Builder, Codec, Context, Effect, Engine, Entity, EntityOptions, Error, Family, FileOptions,
    Format, Payload, Plan, Record, Saga, SagaOptions, Signal, Storable, to,
};
use redrive_testkit::{DeployCheck, Rig};
use serde::{Deserialize, Serialize};

use crate::common::DAY;

// Each build but the first changes one thing.
const SAME: u8 = 0;
const INPUT: u8 = 1;
const DATA: u8 = 2;
const OUTPUT: u8 = 3;
const SIGNAL: u8 = 4;
const ITEM: u8 = 5;
const NODE: u8 = 6;
const CHILD_NODE: u8 = 7;
const EVENT: u8 = 8;
const COMMAND: u8 = 9;
const RECORD: u8 = 10;
const NO_KEY: u8 = 11;

/// A new version with no upcaster, if `BUILD` is the one that changes `PART`.
fn format<T: Storable, const BUILD: u8, const PART: u8>() -> Format<T> {
    Format::json().version(if BUILD == PART { 2 } else { 1 })
}

/// With input 0 it completes at once. Otherwise it waits inside a `for_each`.
struct Order<const BUILD: u8>;

impl<const BUILD: u8> Saga for Order<BUILD> {
    const NAME: &str = "order";
    type Input = u32;
    type Data = u32;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step(if BUILD == NODE { "renamed" } else { "charge" }, async |_, _, _| Ok(7))
            .output_format(format::<u32, BUILD, OUTPUT>())
            .undo(async |_, _, _, _| Ok(()));
        plan.child::<Parcel<BUILD>>("parcel", |_| ());
        plan.for_each("lines", |lines| (0..*lines).collect(), |plan| plan.sleep("pick", DAY))
            .item_format(format::<u32, BUILD, ITEM>());
        plan.when(
            "has lines",
            |lines| *lines > 0,
            |plan| {
                plan.wait("paid", Signal::new("paid").format(format::<u32, BUILD, SIGNAL>));
            },
        );
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default()
            .input_format(format::<_, BUILD, INPUT>())
            .data_format(format::<_, BUILD, DATA>())
    }
}

struct Parcel<const BUILD: u8>;

impl<const BUILD: u8> Saga for Parcel<BUILD> {
    const NAME: &str = "parcel";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step(if BUILD == CHILD_NODE { "renamed" } else { "label" }, async |_, _, _| Ok(()));
    }
}

struct Counter<const BUILD: u8>;

impl<const BUILD: u8> Entity for Counter<BUILD> {
    const NAME: &str = "counter";
    type Command = u32;
    type Event = u32;
    type State = u32;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &u32, add: u32) -> Effect<Self> {
        cx.persist(add).timer("again", DAY, add).snapshot().reply(())
    }

    fn apply(count: &mut u32, add: &u32) {
        *count += add;
    }

    fn options() -> EntityOptions<Self> {
        EntityOptions::default().event_format(format::<_, BUILD, EVENT>()).command_format(format::<
            _,
            BUILD,
            COMMAND,
        >())
    }
}

#[derive(Serialize, Deserialize)]
struct Prefs<const BUILD: u8>(bool);

impl<const BUILD: u8> Record for Prefs<BUILD> {
    const NAME: &str = "prefs";

    fn format() -> Format<Self> {
        format::<_, BUILD, RECORD>()
    }
}

fn build<const BUILD: u8>() -> Builder {
    Engine::builder().saga(Order::<BUILD>).saga(Parcel::<BUILD>).entity(Counter::<BUILD>)
}

async fn fill(rig: &Rig) -> Result<Engine, Error> {
    let engine = rig.open(build::<SAME>()).await?;
    engine.saga::<Order<SAME>>("done").start(0).await?;
    let live = engine.saga::<Order<SAME>>("live");
    live.start(2).await?;
    live.signal(Signal::new("paid"), 1).await?;
    for id in ["a", "b"] {
        engine.entity::<Counter<SAME>>(id).ask(1).await?.unwrap();
        engine.records().put(id, &Prefs::<SAME>(true), 0).await?;
    }
    engine.records::<Prefs<SAME>>().delete("b", 1).await?;
    let start =
        to::saga::<Order<SAME>>("later").start(1).on_completed(to::entity::<Counter<SAME>>("a").command(1));
    engine.timers().set("tomorrow", DAY, start).await?;
    rig.clock().settle().await;
    Ok(engine)
}

/// Asserts the ids that are listed, without the endings of children's ids, and what each says.
async fn assert_lists(check: DeployCheck, admin: &Admin, expected: &[(&str, &str)]) {
    let misfits = check.run(admin).await.unwrap();
    let ids: Vec<_> = misfits.iter().map(|misfit| misfit.address.id().split('-').next().unwrap()).collect();
    assert_eq!(ids, Vec::from_iter(expected.iter().map(|(id, _)| *id)), "{misfits:#?}");
    for (misfit, (_, says)) in misfits.iter().zip(expected) {
        assert!(misfit.problem.contains(says), "{misfit} does not say {says:?}");
    }
}

fn check<const BUILD: u8>() -> DeployCheck {
    DeployCheck::new(build::<BUILD>()).records::<Prefs<BUILD>>()
}

#[tokio::test(start_paused = true)]
async fn each_change_lists_exactly_what_it_would_break_and_the_check_writes_nothing() -> Result<(), Error> {
    let rig = Rig::default();
    let engine = fill(&rig).await?;
    let admin = &engine.admin();
    let commits = rig.store().traffic().commits;
    let upcast = ".upcast(1";
    assert_lists(check::<SAME>(), admin, &[]).await;
    assert_lists(check::<INPUT>(), admin, &[("done", "its input"), ("live", upcast), ("tomorrow", upcast)])
        .await;
    assert_lists(check::<DATA>(), admin, &[("done", "its data"), ("live", upcast)]).await;
    assert_lists(check::<OUTPUT>(), admin, &[("live", "the output of \"charge\"")]).await;
    assert_lists(check::<SIGNAL>(), admin, &[("live", "signal \"paid\"")]).await;
    assert_lists(check::<ITEM>(), admin, &[("live", "an item of \"lines\"")]).await;
    assert_lists(check::<NODE>(), admin, &[("live", "plan.retired")]).await;
    assert_lists(check::<CHILD_NODE>(), admin, &[("live/1", "its plan has \"label\"")]).await;
    assert_lists(check::<EVENT>(), admin, &[("a", "at event 1"), ("b", upcast)]).await;
    assert_lists(check::<COMMAND>(), admin, &[("tomorrow", upcast), ("a", "its timers"), ("b", upcast)])
        .await;
    assert_lists(check::<RECORD>(), admin, &[("a", upcast)]).await;
    assert_eq!(rig.store().traffic().commits, commits);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_a_file_is_checked_against_a_build_that_lacks_its_types() -> Result<(), Error> {
    let folder = tempfile::tempdir().unwrap();
    let (real, copy) = (folder.path().join("real.redrive"), folder.path().join("copy.redrive"));
    fill(&Rig::on_file(&real)).await?.shutdown(Duration::ZERO).await?;
    std::fs::copy(real, &copy).unwrap();
    let admin = Admin::open(copy, FileOptions::default().inline(true)).await?;
    assert_lists(check::<SAME>(), &admin, &[]).await;

    let misfits = DeployCheck::new(Engine::builder()).run(&admin).await?;
    assert!(misfits.iter().all(|misfit| misfit.problem.contains("is not registered")), "{misfits:#?}");
    let mut kinds: Vec<_> = misfits.iter().map(|misfit| misfit.address.kind().name()).collect();
    kinds.retain(|kind| ["counter", "order", "parcel"].contains(kind));
    kinds.sort_unstable();
    // The entity's type once, and its two timers; the live run, and the child that it may undo.
    assert_eq!(kinds, ["counter", "counter", "counter", "order", "parcel"]);
    Ok(())
}

/// Waits at the key that is its input.
struct Payment<const BUILD: u8>;

impl<const BUILD: u8> Payment<BUILD> {
    const PAID: Signal<u32> = Signal::new("paid").format(format::<u32, BUILD, SIGNAL>);
}

impl<const BUILD: u8> Saga for Payment<BUILD> {
    const NAME: &str = "payment";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        let wait = plan.wait("paid", Self::PAID);
        if BUILD != NO_KEY {
            wait.key(String::clone);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unclaimed_values_and_keyed_messages_are_held_against_the_build() -> Result<(), Error> {
    let (rig, paid) = (Rig::default(), Payment::<SAME>::PAID);
    let engine = rig.open(Engine::builder().saga(Payment::<SAME>)).await?;
    engine.saga::<Payment<SAME>>("waits").start("awaited".to_owned()).await?;
    engine.saga::<Payment<SAME>>("done").start("claimed".to_owned()).await?;
    engine.keyed("claimed").signal_once("delivery", paid, 1).await?;
    engine.keyed("early").signal(paid, 1).await?;
    engine.timers().set("alone", DAY, to::keyed("later", paid, 1)).await?;
    engine
        .timers()
        .set("to run", DAY, to::saga::<Payment<SAME>>("waits").signal(paid, 1).key("other"))
        .await?;
    rig.clock().settle().await;
    engine.shutdown(Duration::ZERO).await?;
    let admin = &Admin::of_store(rig.store());
    let value = Payload::new(Codec::Json, 1, b"1".to_vec());
    let by_hand = Action::Signal { name: "paid".to_owned(), payload: value };
    admin.act(&Address::new(Family::Signal, "paid", "pending"), by_hand, None).await?;

    let check = DeployCheck::new;
    assert_lists(check(Engine::builder().saga(Payment::<SAME>)), admin, &[]).await;
    let undecoded = ["alone", "to run", "early", "pending"].map(|id| (id, ".upcast(1"));
    assert_lists(check(Engine::builder().saga(Payment::<SIGNAL>)), admin, &undecoded).await;
    let unwanted = ["alone", "awaited", "early", "pending"].map(|id| (id, "no plan waits for signal"));
    assert_lists(check(Engine::builder().saga(Payment::<NO_KEY>)), admin, &unwanted).await;
    let handled = build::<SAME>()
        .saga(Payment::<NO_KEY>)
        .on_unclaimed(paid, |key, cents| to::entity::<Counter<SAME>>(key).command(cents));
    assert_lists(check(handled), admin, &[]).await;
    Ok(())
}
