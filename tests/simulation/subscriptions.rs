//! A saga that goes round with `restart_if`, and that only an operator can get past a bad round.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use redrive::admin::Action;
use redrive::{Engine, Error, Outcome, Plan, Retry, Run, Saga, Signal, StepContext, StepError};
use serde::{Deserialize, Serialize};

use super::operator;
use super::promises::assert_effects;
use super::world::{Facts, Intent, Op, World};

const ROUNDS: usize = 4;
const TOP_UP: Signal<Op> = Signal::new("top-up");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    op: Op,
    round: usize,
    top_ups: Vec<Op>,
}

/// What the outside saw of one subscription.
#[derive(Default)]
pub struct Billing {
    /// For each round that began: its key, and whether its last call succeeded.
    rounds: Vec<(String, bool)>,
    /// While it is known to be paused: how many rounds may have begun.
    most_rounds: Option<usize>,
}

pub struct Subscription(pub World);

impl Subscription {
    async fn bill(
        &self,
        cx: &StepContext,
        &Membership { op, round, .. }: &Membership,
    ) -> Result<(), StepError> {
        let world = &self.0;
        let (fails, declined) = (world.fault("steps that failed", 15), round == op % (2 * ROUNDS));
        let mut facts = world.facts();
        let billing = facts.billings.entry(op).or_default();
        if round == billing.rounds.len() {
            billing.rounds.push((cx.key().to_owned(), false));
        }
        let begun = billing.rounds.len();
        let in_order = round + 1 == begun && billing.rounds[round].0 == cx.key();
        let allowed = billing.most_rounds.is_none_or(|most| begun <= most);
        if in_order {
            billing.rounds[round].1 = !fails && !declined;
        }
        drop(facts);
        world.require(in_order, || {
            format!("4: subscription {op} billed round {round} out of turn, or with a new key")
        });
        world.require(allowed, || format!("subscription {op} went on to round {round} while it was paused"));
        match (fails, declined) {
            (true, _) => Err("the connection broke".into()),
            (false, true) => Err(StepError::reject("declined")),
            (false, false) => Ok(()),
        }
    }
}

impl Saga for Subscription {
    const NAME: &str = "subscription";
    type Input = Membership;
    type Data = Membership;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.on_signal(TOP_UP, |membership, op| membership.top_ups.push(op));
        plan.point_of_no_return("signed");
        plan.step("bill", Self::bill)
            .retry(Retry::forever().backoff(Duration::from_millis(40), Duration::from_millis(200)));
        plan.sleep("a month", Duration::from_millis(40));
        plan.set("count", |membership| membership.round += 1);
        plan.restart_if("renewed", |membership| membership.round < ROUNDS);
    }
}

fn run_of(engine: &Engine, op: Op) -> Run<Subscription> {
    engine.saga(op.to_string())
}

pub async fn subscribe(engine: &Engine, world: &World) {
    let op = world.begin(Intent::Subscribe);
    world.end(op, run_of(engine, op).start(Membership { op, round: 0, top_ups: Vec::new() }).await);
}

/// One action on a recent subscription. Callers take turns, so that it is known whether a pause or a resume came last.
pub async fn operate(engine: &Engine, world: &World) {
    let _turn = world.take_turn("subscriptions").await;
    let Some(op) = world.recent(|intent| intent == Intent::Subscribe) else {
        return subscribe(engine, world).await;
    };
    let (admin, address) = (engine.admin(), run_of(engine, op).address().clone());
    let act = |intent, action| operator::act(engine, world, intent, &address, move |_| action);
    match world.below(8) {
        0 => drop(act(Intent::Operate, Action::Retry).await),
        1 => drop(act(Intent::Skip(op), Action::Skip).await),
        2 => drop(act(Intent::Forget(op), Action::Forget).await),
        3 => {
            if act(Intent::Operate, Action::Pause).await {
                // One step may have been started already, and be waiting for a permit.
                let mut facts = world.facts();
                let billing = facts.billings.entry(op).or_default();
                billing.most_rounds.get_or_insert(billing.rounds.len() + 1);
            }
        }
        4 => resume(engine, world, op).await,
        5 => {
            if let Some(timer) = admin.timers_of(&address).await.unwrap_or_default().pop() {
                act(Intent::Operate, Action::FireTimer(timer.name)).await;
            }
        }
        _ => drop(
            operator::act(engine, world, Intent::TopUp(op), &address, |op| operator::signal("top-up", op))
                .await,
        ),
    }
}

async fn resume(engine: &Engine, world: &World, op: Op) {
    world.facts().billings.entry(op).or_default().most_rounds = None;
    operator::act(engine, world, Intent::Operate, run_of(engine, op).address(), |_| Action::Resume).await;
}

/// Resumes each, lets it reach its bad round, and skips that.
pub async fn finish(engine: &Engine, world: &World) {
    for op in world.ops(Intent::Subscribe) {
        resume(engine, world, op).await;
    }
    world.clock().advance_to(world.latest() + Duration::from_mins(1)).await;
    for op in world.ops(Intent::Subscribe) {
        operator::act(engine, world, Intent::Skip(op), run_of(engine, op).address(), |_| Action::Skip).await;
    }
}

pub async fn outcomes(engine: &Engine, world: &World) -> BTreeMap<Op, Membership> {
    let mut outcomes = BTreeMap::new();
    for op in world.ops(Intent::Subscribe) {
        match run_of(engine, op).outcome().await {
            Err(Error::NotFound { .. }) => {}
            Ok(Outcome::Completed(membership)) => drop(outcomes.insert(op, membership)),
            other => panic!("5: subscription {op} is {other:?}"),
        }
    }
    outcomes
}

pub fn check(facts: &Facts, held: &BTreeMap<Op, Membership>) {
    let rounds = |op| facts.billings.get(&op).map_or(&[][..], |billing| &billing.rounds);
    let mut keys = BTreeSet::new();
    for (op, (intent, _)) in facts.requests.iter().enumerate() {
        match *intent {
            Intent::Subscribe => {
                let began = !rounds(op).is_empty();
                assert_effects(facts, op, usize::from(began));
                assert!(!began || rounds(op).len() == ROUNDS, "5: subscription {op} had {:?}", rounds(op));
                assert!(rounds(op).iter().all(|(key, _)| keys.insert(key)), "4: two rounds share a key");
                let unpaid = rounds(op).iter().filter(|(_, paid)| !paid).count();
                assert!(unpaid <= facts.possible(Intent::Skip(op)), "5: subscription {op} passed a round by");
                let forgotten = began && !held.contains_key(&op);
                assert!(!forgotten || facts.possible(Intent::Forget(op)) > 0, "1: subscription {op} is lost");
            }
            Intent::Forget(target) if facts.is_acknowledged(op) => {
                assert!(!held.contains_key(&target), "subscription {target} was not forgotten");
            }
            Intent::TopUp(target) => {
                if let Some(membership) = held.get(&target) {
                    assert_effects(
                        facts,
                        op,
                        membership.top_ups.iter().filter(|other| **other == op).count(),
                    );
                }
            }
            _ => {}
        }
    }
}
