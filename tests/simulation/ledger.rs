//! The simulated application's entities, durable state, records, job, view and projection.

use std::time::Duration;

use redrive::{
    BoxError, Context, DurableState, Effect, Entity, EntityOptions, Envelope, Job, JobOptions, Projection,
    Record, Snapshots, StateContext, StateEffect, StepContext, StepError, Timestamp, View, to,
};
use serde::{Deserialize, Serialize};

use super::world::{Op, World};

pub const ACCOUNTS: [&str; 4] = ["a", "b", "c", "d"];
/// When the first rings it cancels the second, which may by then be due in the same batch.
pub const TIMERS: [&str; 2] = ["first", "second"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Deed {
    Deposit,
    /// Also sends `Receive` to this account, and sets a timer that rings for the same op.
    Send(String),
    Receive(String),
    Arm(String, Timestamp),
    Disarm(String),
    Ring(String),
    /// From a named timer.
    Chime(Timestamp),
    /// From the order that `op` started.
    Hold,
    Release,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    pub op: Op,
    pub deed: Deed,
    pub time: Timestamp,
    /// Drawn when it was decided, so that a second decision cannot pass for the first.
    pub nonce: u64,
}

pub fn is_refused_a_hold(order: Op) -> bool {
    order.is_multiple_of(13)
}

pub struct Account(pub World);

impl Entity for Account {
    const NAME: &str = "account";
    type Command = (Op, Deed);
    type Event = Fact;
    type State = Vec<Fact>;
    /// The new fact's number and nonce.
    type Reply = (u64, u64);
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &Vec<Fact>, (op, deed): (Op, Deed)) -> Effect<Self> {
        self.0.maybe_panic(2);
        let (place, nonce) = (cx.sequence() + 1, self.0.below(u64::MAX));
        let effect = cx.persist(Fact { op, deed: deed.clone(), time: cx.now(), nonce });
        let ring = |name: &str| (op, Deed::Ring(name.to_owned()));
        let effect = match deed {
            Deed::Hold if is_refused_a_hold(op) => return cx.refuse(()),
            Deed::Deposit => {
                let (world, id) = (self.0.clone(), cx.id().to_owned());
                effect.then_run(move |_| world.see("a callback", &id, place, nonce))
            }
            Deed::Send(target) => effect
                .send(to::entity::<Self>(target).command((op, Deed::Receive(cx.id().to_owned()))))
                .timer(op.to_string(), cx.now(), ring(&op.to_string())),
            Deed::Arm(name, due) => effect.timer(&name, due, ring(&name)),
            Deed::Disarm(name) => effect.cancel_timer(name),
            Deed::Ring(name) if name == TIMERS[0] => effect.cancel_timer(TIMERS[1]),
            Deed::Chime(due) => {
                self.0.require_reached(due, "a named timer");
                effect
            }
            Deed::Receive(_) | Deed::Ring(_) | Deed::Hold | Deed::Release => effect,
        };
        effect.reply((place, nonce))
    }

    fn apply(facts: &mut Vec<Fact>, fact: &Fact) {
        facts.push(fact.clone());
    }

    fn options() -> EntityOptions<Self> {
        EntityOptions::default().snapshots(Snapshots::every(11)).passivate_after(Duration::from_millis(30))
    }
}

pub struct Tally;

impl DurableState for Tally {
    const NAME: &str = "tally";
    type Command = Op;
    type State = Vec<Op>;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &StateContext<'_, Self>, ops: &Vec<Op>, op: Op) -> StateEffect<Self> {
        cx.store([&ops[..], &[op]].concat()).reply(())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Notes(pub Vec<Op>);

impl Record for Notes {
    const NAME: &str = "notes";
}

pub struct Tick(pub World);

impl Job for Tick {
    const NAME: &str = "tick";
    type Input = ();

    async fn run(&self, cx: &StepContext, (): &()) -> Result<(), StepError> {
        let due = cx.scheduled_for().unwrap_or(Timestamp::MAX);
        self.0.require_reached(due, "a tick");
        self.0.facts().ticks.entry(due).or_default().insert(cx.key().to_owned());
        Ok(())
    }

    fn options() -> JobOptions<Self> {
        JobOptions::default().forget_after(Duration::from_millis(100))
    }
}

/// Each account's nonces, kept in the store.
pub struct Nonces(pub World);

impl View for Nonces {
    const NAME: &str = "nonces";
    type Source = Account;
    type Row = Vec<u64>;

    fn keys(&self, fact: &Envelope<Fact>) -> Vec<String> {
        vec![fact.id.clone()]
    }

    fn fold(&self, _: &str, row: &mut Option<Vec<u64>>, fact: &Envelope<Fact>) -> Result<(), BoxError> {
        row.get_or_insert_default().push(fact.event.nonce);
        self.0.maybe_panic(1);
        Ok(())
    }
}

pub struct Feed(pub World);

impl Feed {
    pub const WITNESS: &str = "the projection";
}

impl Projection for Feed {
    const NAME: &str = "feed";
    type Source = Account;

    async fn handle(&self, fact: &Envelope<Fact>) -> Result<(), BoxError> {
        self.0.maybe_panic(1);
        self.0.see(Self::WITNESS, &fact.id, fact.sequence, fact.event.nonce);
        Ok(())
    }
}
