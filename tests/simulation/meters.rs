//! The throttles, and a meter on each, which counts attempts as the service behind it would.

use std::collections::BTreeMap;
use std::time::Duration;

use redrive::admin::{Action, ThrottleLimits};
use redrive::{Address, Engine, Family, Throttle, Timestamp};

use super::operator;
use super::world::{Intent, World};

pub const PERIOD: Duration = Duration::from_millis(400);
/// No commit in the simulation takes longer.
pub const LONGEST_COMMIT: Duration = Duration::from_millis(50);

pub const TENANT: Throttle = Throttle::new("tenant").at_once(3).at_once_per_key(2);
pub const BANK: Throttle = Throttle::new("bank").rate(4, PERIOD);
pub const IMPORTS: Throttle = Throttle::new("imports").at_once(3).at_once_per_key(2);
pub const FETCHES_AT_ONCE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    Tenant,
    Bank,
    /// Whole runs.
    Imports,
    /// A step's `max_concurrent`.
    Fetch,
    /// `Limit::Steps`.
    Steps,
}

const GATES: [Gate; 5] = [Gate::Tenant, Gate::Bank, Gate::Imports, Gate::Fetch, Gate::Steps];

impl Gate {
    fn address(self) -> Address {
        match self {
            Self::Tenant => TENANT.address(),
            Self::Bank => BANK.address(),
            Self::Imports => IMPORTS.address(),
            Self::Fetch => Address::new(Family::Throttle, "max_concurrent", "export/fetch"),
            Self::Steps => Address::new(Family::Throttle, "limit", "steps"),
        }
    }

    pub fn declared(self, world: &World) -> Most {
        let none = Most { at_once: usize::MAX, per_key: usize::MAX, per_period: usize::MAX };
        match self {
            Self::Tenant | Self::Imports => Most { at_once: 3, per_key: 2, ..none },
            Self::Bank => Most { per_period: 4, ..none },
            Self::Fetch => Most { at_once: FETCHES_AT_ONCE, ..none },
            Self::Steps => Most { at_once: world.facts().steps_at_once, ..none },
        }
    }

    /// The highest that each limit may ever have been. A permit from before a limit fell stays good.
    pub fn allowed(self, world: &World) -> Most {
        let declared = self.declared(world);
        let raised = world.facts().meters.entry(self).or_default().overridden;
        // Each node has `Limit::Steps` to itself.
        let nodes = if self == Self::Steps { world.facts().nodes } else { 1 };
        Most {
            at_once: declared.at_once.max(raised.at_once).saturating_mul(nodes),
            per_key: declared.per_key.max(raised.per_key).saturating_mul(nodes),
            per_period: declared.per_period.max(raised.per_period).saturating_mul(nodes),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Most {
    pub at_once: usize,
    pub per_key: usize,
    pub per_period: usize,
}

#[derive(Default)]
pub struct Meter {
    /// The highest limits that an operator has asked for.
    overridden: Most,
    /// How many attempts of each key are running.
    live: BTreeMap<u8, usize>,
    starts: Vec<Timestamp>,
    /// The life in which it was paused, while it is known to stay so.
    paused_in: Option<u64>,
    /// A resume got no answer, and so may yet be carried out.
    may_resume: bool,
}

impl Meter {
    pub fn live(&self) -> usize {
        self.live.values().sum()
    }

    pub fn starts_within_period(&self, now: Timestamp) -> usize {
        self.starts.iter().rev().take_while(|start| **start + PERIOD > now).count()
    }
}

/// A running attempt on a meter. It comes off however the attempt ends.
pub struct Metered(World, Gate, u8);

impl Drop for Metered {
    fn drop(&mut self) {
        *self.0.facts().meters.entry(self.1).or_default().live.entry(self.2).or_default() -= 1;
    }
}

/// Counts an attempt that begins now, and notes each limit that it passes.
pub fn enter(world: &World, gate: Gate, key: u8) -> Metered {
    let (most, now) = (gate.allowed(world), world.steady_time());
    let mut facts = world.facts();
    let (life, is_dated) = (facts.life, now >= facts.undated_until);
    // A cluster counts a start from its commit, of which the run's node hears a little later.
    let lag = if facts.nodes > 1 { LONGEST_COMMIT } else { Duration::ZERO };
    let meter = facts.meters.entry(gate).or_default();
    *meter.live.entry(key).or_default() += 1;
    let readings = [
        ("at once", meter.live(), most.at_once),
        ("at once for one key", meter.live[&key], most.per_key),
        ("within a period", meter.starts_within_period(now + lag) + 1, most.per_period),
    ];
    if is_dated {
        meter.starts.push(now);
    }
    // In the life of the pause, an attempt may have had its permit already.
    let is_paused = meter.paused_in.is_some_and(|paused_in| paused_in < life);
    drop(facts);
    world.require(!is_paused, || format!("{gate:?} admitted an attempt while it was paused"));
    for (how, count, most) in readings {
        world.require(count <= most, || format!("{gate:?} admitted {count} {how}, and allows {most}"));
        if count == most && world.facts().stormy {
            world.count("attempts that reached a limit among faults");
        }
    }
    Metered(world.clone(), gate, key)
}

async fn act(engine: &Engine, world: &World, gate: Gate, action: Action) -> bool {
    operator::act(engine, world, Intent::Operate, &gate.address(), |_| action).await
}

/// One action on a throttle. Callers take turns, so that it is known which action came last.
pub async fn operate(engine: &Engine, world: &World) {
    let _turn = world.take_turn("throttles").await;
    let gate = GATES[world.below(GATES.len() as u64) as usize];
    match world.below(8) {
        // This would stop every step of the simulation, so it is rare.
        0 if gate == Gate::Steps && world.chance(80) => {}
        0 => pause(engine, world, gate).await,
        1..5 => resume(engine, world, gate).await,
        5 => drop(act(engine, world, gate, Action::Override(draw_override(world, gate))).await),
        _ => drop(act(engine, world, gate, Action::ClearOverride).await),
    }
}

async fn pause(engine: &Engine, world: &World, gate: Gate) {
    if act(engine, world, gate, Action::Pause).await {
        let facts = &mut *world.facts();
        let meter = facts.meters.entry(gate).or_default();
        if !meter.may_resume {
            meter.paused_in.get_or_insert(facts.life);
        }
    }
}

async fn resume(engine: &Engine, world: &World, gate: Gate) {
    let earlier = {
        let mut facts = world.facts();
        let meter = facts.meters.entry(gate).or_default();
        meter.paused_in = None;
        std::mem::replace(&mut meter.may_resume, true)
    };
    if act(engine, world, gate, Action::Resume).await {
        world.facts().meters.entry(gate).or_default().may_resume = earlier;
    }
}

/// Raises, lowers or adds one limit, and tells the meter first.
fn draw_override(world: &World, gate: Gate) -> ThrottleLimits {
    let (count, which) = (1 + world.below(5) as usize, world.below(3));
    let (mut facts, mut limits) = (world.facts(), ThrottleLimits::default());
    let overridden = &mut facts.meters.entry(gate).or_default().overridden;
    let highest = match which {
        0 => {
            limits.at_once = Some(count);
            &mut overridden.at_once
        }
        1 => {
            limits.at_once_per_key = Some(count);
            &mut overridden.per_key
        }
        _ => {
            limits.rate = Some((count, PERIOD));
            &mut overridden.per_period
        }
    };
    *highest = count.max(*highest);
    limits
}

/// Leaves each throttle as it was declared. One that was left so is not touched, which might wake it.
pub async fn finish(engine: &Engine, world: &World) {
    // An action that got no answer may be on its way.
    world.clock().advance(Duration::from_secs(10)).await;
    let throttles = engine.admin().throttles().await.unwrap();
    for gate in GATES {
        let throttle = throttles.iter().find(|throttle| throttle.address == gate.address()).unwrap();
        if throttle.paused {
            resume(engine, world, gate).await;
        }
        if throttle.overrides != ThrottleLimits::default() {
            act(engine, world, gate, Action::ClearOverride).await;
        }
    }
}

pub async fn assert_idle(engine: &Engine) {
    for throttle in engine.admin().throttles().await.unwrap() {
        assert!(throttle.holders.unwrap_or(0) == 0 && throttle.waiters == 0, "not idle: {throttle:#?}");
    }
}
