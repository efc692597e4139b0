//! An operator who takes random actions, each of which must be on record as often as it was done.

use std::collections::BTreeMap;

use redrive::admin::Action;
use redrive::{Address, Codec, Engine, Payload, Projection, View};

use super::clients::run_of;
use super::engines::Engines;
use super::ledger::{Feed, Nonces};
use super::promises::assert_effects;
use super::world::{Facts, Intent, Op, World};
use super::{lockers, meters, subscriptions, transfers};

pub async fn work(engines: Engines, world: World) {
    for _ in 0..world.below(20) {
        world.pause(50).await;
        let engine = engines.any();
        match world.below(10) {
            0..4 => subscriptions::operate(&engine, &world).await,
            4..7 => drop(lockers::drill(&engine, &world).await),
            7..9 => act_on_an_order(&engine, &world).await,
            _ => act_on_a_projection(&engine, &world).await,
        }
    }
}

/// A second operator, who acts on throttles and on the runs that wait for them.
pub async fn tend_queues(engines: Engines, world: World) {
    for _ in 0..world.below(10) {
        world.pause(120).await;
        if world.chance(50) {
            meters::operate(&engines.any(), &world).await;
        } else {
            transfers::operate(&engines.any(), &world).await;
        }
    }
}

/// Takes the action that `action` makes of the request's op. Returns whether it was acknowledged.
pub async fn act(
    engine: &Engine,
    world: &World,
    intent: Intent,
    target: &Address,
    action: impl FnOnce(Op) -> Action,
) -> bool {
    let op = world.begin(intent);
    let action = action(op);
    world.facts().targets.insert(op, target.clone());
    let done =
        world.end(op, engine.admin().act(target, action.clone(), Some(&op.to_string())).await).is_some();
    if done {
        world.count(match action {
            Action::Retry => "actions: retry",
            Action::Skip => "actions: skip",
            Action::Cancel => "actions: cancel",
            Action::Pause => "actions: pause",
            Action::Resume => "actions: resume",
            Action::Signal { .. } => "actions: signal",
            Action::Forget => "actions: forget",
            Action::Rebuild => "actions: rebuild",
            Action::Erase => "actions: erase",
            Action::FireTimer(_) => "actions: fire a timer",
            Action::CancelTimer(_) => "actions: cancel a timer",
            Action::RetryMessage(_) => "actions: retry a message",
            Action::DiscardMessage(_) => "actions: discard a message",
            Action::Override(_) => "actions: override",
            Action::ClearOverride => "actions: clear an override",
            Action::Interrupt => "actions: interrupt",
            _ => "actions: other",
        });
    }
    done
}

pub fn signal(name: &str, op: Op) -> Action {
    Action::Signal {
        name: name.to_owned(),
        payload: Payload::new(Codec::Json, 1, op.to_string().into_bytes()),
    }
}

async fn act_on_an_order(engine: &Engine, world: &World) {
    let Some(order) = world.recent(|intent| intent == Intent::Start) else { return };
    let (intent, action): (_, fn(Op) -> Action) = match world.below(6) {
        0 => (Intent::Cancel(order), |_| Action::Cancel),
        1 => (Intent::Annotate(order), |op| signal("annotation", op)),
        2 => (Intent::Operate, |_| Action::Retry),
        3 => (Intent::Operate, |_| Action::Resume),
        _ => (Intent::Operate, |_| Action::Pause),
    };
    act(engine, world, intent, run_of(engine, order).address(), action).await;
}

fn projection(name: &str) -> Address {
    Address::new(redrive::Family::Projection, name, name)
}

async fn act_on_a_projection(engine: &Engine, world: &World) {
    let target = projection([Feed::NAME, Nonces::NAME][world.below(2) as usize]);
    let action =
        [Action::Pause, Action::Resume, Action::Retry, Action::Rebuild][world.below(4) as usize].clone();
    act(engine, world, Intent::Operate, &target, |_| action).await;
}

/// Resumes every order and projection.
pub async fn finish(engine: &Engine, world: &World) {
    let orders = world.ops(Intent::Start).into_iter().map(|order| run_of(engine, order).address().clone());
    let acted_on = Vec::from_iter(world.facts().targets.values().cloned());
    for target in orders.chain([Feed::NAME, Nonces::NAME].map(projection)) {
        if acted_on.contains(&target) {
            act(engine, world, Intent::Operate, &target, |_| Action::Resume).await;
        }
    }
}

/// For each op, how often the engine's record says that it was carried out on its target.
pub async fn recorded(engine: &Engine, world: &World) -> BTreeMap<Op, usize> {
    let mut counts = BTreeMap::new();
    for record in engine.admin().actions(None, usize::MAX).await.unwrap() {
        let Some(op) = record.reason.map(|reason| reason.parse().unwrap()) else { continue };
        if record.refusal.is_none() && world.facts().targets[&op] == record.address {
            *counts.entry(op).or_default() += 1;
        }
    }
    counts
}

pub fn check(facts: &Facts, recorded: &BTreeMap<Op, usize>) {
    for op in facts.targets.keys() {
        assert_effects(facts, *op, recorded.get(op).copied().unwrap_or(0));
    }
}
