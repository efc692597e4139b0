//! All that is outside the engine and outlives it: the dice, and the record of what was seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use redrive::{Address, Error, Timestamp};
use redrive_testkit::VirtualClock;
use tokio::sync::OwnedMutexGuard;

use super::auctions::Letter;
use super::backups::Backup;
use super::lockers::Drill;
use super::meters::{Gate, LONGEST_COMMIT, Meter};
use super::renders::Progress;
use super::repairs::{Remedy, Rewind};
use super::subscriptions::Billing;
use super::supplier::Errand;
use super::transfers::{Kind, Visit};

/// A request's place in [`Facts::requests`], by which the application's data names it.
pub type Op = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    /// It adds one fact to an account.
    Book,
    /// It adds itself to a tally, or to a record.
    Count,
    Note,
    Start,
    Approve(Op),
    Annotate(Op),
    Cancel(Op),
    SetTimer(Timestamp),
    CancelTimer(Op),
    Subscribe,
    TopUp(Op),
    Skip(Op),
    Forget(Op),
    Transfer(Kind),
    CancelTransfer(Op),
    PauseTransfer(Op),
    Auction,
    /// It asks nothing of the engine. Each sending of the letter is a `Post`.
    Write(Letter),
    Post(Op),
    Render,
    Interrupt(Op),
    Case,
    Repair(Remedy, Op),
    ForgetCase(Op),
    /// Of an auction, a render or a case.
    CancelRun(Op),
    /// An action on the locker with this id.
    Drill(Drill, Op),
    /// Any other work of the operator's.
    Operate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It got no answer, or one that said so.
    Unknown,
    Acknowledged,
    /// It was told that nothing was stored.
    Rejected,
}

/// What a seed does beside the orders, accounts and timers. With all at once, no run gets far in one life.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Focus {
    #[default]
    Everything,
    Throttles,
    Signals,
    Repairs,
}

/// One step of one order. Steps of the same stage may run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Action {
    pub order: Op,
    pub stage: u8,
    pub part: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// It was cut off by a crash or a shutdown.
    Interrupted,
    Returned(u64),
    /// An error, a panic or a hang.
    Failed,
    Rejected,
    Deferred,
}

/// One call of a step or an undo.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub action: Action,
    pub undo: bool,
    pub key: String,
    pub attempt: u32,
    /// For a step, the first step's output as the data has it; for an undo, its own step's.
    pub given: Option<u64>,
    pub ending: Ending,
}

/// Something outside the engine was shown that an account's fact number `place` has `nonce`.
pub struct Sighting {
    pub by: &'static str,
    pub account: String,
    pub place: u64,
    pub nonce: u64,
}

#[derive(Default)]
pub struct Facts {
    pub rng: Rng,
    focus: Focus,
    /// Whether faults are being injected.
    pub stormy: bool,
    pub clock: Option<VirtualClock>,
    /// The latest time that the clock has shown before it was last set.
    pub high_water: Timestamp,
    /// How far the clock has been set back, in all.
    set_back: Duration,
    /// The engine stores the time at which it decides on a start. Until this steady time, that may
    /// have been before a leap of the clock.
    pub undated_until: Timestamp,
    /// How many times the process has been started.
    pub life: u64,
    /// The most nodes that can be running steps at once.
    pub nodes: usize,
    /// A cluster's faults are over, and its shards have come to rest.
    pub is_settled: bool,
    /// `Limit::Steps`.
    pub steps_at_once: usize,
    pub is_sealed: bool,
    pub requests: Vec<(Intent, Fate)>,
    pub calls: Vec<Call>,
    /// The keys of the calls in progress.
    pub running: BTreeSet<String>,
    pub sightings: Vec<Sighting>,
    /// The keys that each tick of the recurring job ran with.
    pub ticks: BTreeMap<Timestamp, BTreeSet<String>>,
    pub billings: BTreeMap<Op, Billing>,
    pub meters: BTreeMap<Gate, Meter>,
    pub visits: Vec<Visit>,
    pub errands: Vec<Errand>,
    /// Each answer to a request, after its letter.
    pub replies: Vec<(Op, Result<usize, ()>)>,
    pub renders: BTreeMap<Op, Progress>,
    pub rewinds: BTreeMap<Op, Rewind>,
    /// The repairs that were left in the store while no engine ran.
    pub stored_repairs: Vec<Op>,
    /// What each of the operator's actions was aimed at.
    pub targets: BTreeMap<Op, Address>,
    pub backups: Vec<Backup>,
    turns: BTreeMap<&'static str, Arc<tokio::sync::Mutex<()>>>,
    /// Broken promises, noted where a panic would be caught by the engine.
    pub breaches: Vec<String>,
    pub tally: BTreeMap<&'static str, u64>,
}

impl Facts {
    pub fn is_acknowledged(&self, op: Op) -> bool {
        self.requests[op].1 == Fate::Acknowledged
    }

    /// The requests with this intent.
    pub fn ops(&self, intent: Intent) -> Vec<Op> {
        (0..self.requests.len()).filter(|op| self.requests[*op].0 == intent).collect()
    }

    /// How many requests with this intent may have taken effect.
    pub fn possible(&self, intent: Intent) -> usize {
        self.requests.iter().filter(|request| request.0 == intent && request.1 != Fate::Rejected).count()
    }
}

#[derive(Clone)]
pub struct World(Arc<Mutex<Facts>>);

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let steps_at_once = [1, 2, 5, 5, 5, 8][rng.usize(..6)];
        let focus = [Focus::Everything, Focus::Throttles, Focus::Signals, Focus::Repairs][seed as usize % 4];
        Self(Arc::new(Mutex::new(Facts {
            rng,
            focus,
            steps_at_once,
            is_sealed: seed % 3 == 1,
            nodes: 1,
            ..Facts::default()
        })))
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until nobody else is at `job`. In a cluster, one wave of callers may outlast the start of the next.
    pub async fn take_turn(&self, job: &'static str) -> OwnedMutexGuard<()> {
        let turn = self.facts().turns.entry(job).or_default().clone();
        turn.lock_owned().await
    }

    pub fn covers(&self, focus: Focus) -> bool {
        [focus, Focus::Everything].contains(&self.facts().focus)
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.facts().rng.u64(..bound)
    }

    pub fn chance(&self, percent: u64) -> bool {
        self.below(100) < percent
    }

    pub fn millis(&self, most: u64) -> Duration {
        Duration::from_millis(self.below(most + 1))
    }

    /// Lets up to `most` milliseconds pass.
    pub async fn pause(&self, most: u64) {
        tokio::time::sleep(self.millis(most)).await;
    }

    pub fn count(&self, what: &'static str) {
        *self.facts().tally.entry(what).or_default() += 1;
    }

    /// Whether to inject the fault `what` now.
    pub fn fault(&self, what: &'static str, percent: u64) -> bool {
        let stormy = self.facts().stormy;
        let strikes = stormy && self.chance(percent);
        if strikes {
            self.count(what);
        }
        strikes
    }

    /// Sometimes panics, without the noise of the panic hook.
    pub fn maybe_panic(&self, percent: u64) {
        if self.fault("panics", percent) {
            std::panic::resume_unwind(Box::new("an injected panic"));
        }
    }

    pub fn clock(&self) -> VirtualClock {
        self.facts().clock.clone().expect("each life sets a clock")
    }

    /// The latest time that the clock has ever shown.
    pub fn latest(&self) -> Timestamp {
        let now = self.clock().now();
        let mut facts = self.facts();
        facts.high_water = facts.high_water.max(now);
        facts.high_water
    }

    /// The time as if the clock had never been set back.
    pub fn steady_time(&self) -> Timestamp {
        let now = self.clock().now();
        now + self.facts().set_back
    }

    /// Sets the clock forward or back.
    pub fn jump_clock(&self) {
        let (clock, leap) = (self.clock(), self.millis([300, 60_000][self.below(2) as usize]));
        self.latest();
        if self.chance(60) {
            clock.jump_to(clock.now() + leap);
            self.doubt_starts_for(Duration::ZERO);
        } else {
            clock.jump_to(clock.now() - leap);
            self.facts().set_back += leap;
        }
    }

    pub fn doubt_starts_for(&self, time: Duration) {
        let until = self.steady_time() + time + LONGEST_COMMIT;
        let mut facts = self.facts();
        facts.undated_until = facts.undated_until.max(until);
    }

    pub fn require(&self, holds: bool, breach: impl FnOnce() -> String) {
        if !holds {
            let breach = breach();
            self.facts().breaches.push(breach);
        }
    }

    pub fn require_reached(&self, due: Timestamp, what: &str) {
        self.require(self.latest() >= due, || format!("{what} came before {due}"));
    }

    pub fn begin(&self, intent: Intent) -> Op {
        let requests = &mut self.facts().requests;
        requests.push((intent, Fate::Unknown));
        requests.len() - 1
    }

    pub fn ops(&self, intent: Intent) -> Vec<Op> {
        self.facts().ops(intent)
    }

    /// One of the last few requests that `wanted` accepts.
    pub fn recent(&self, wanted: impl Fn(Intent) -> bool) -> Option<Op> {
        let facts = &mut *self.facts();
        let ops = (0..facts.requests.len()).rev().filter(|op| wanted(facts.requests[*op].0));
        facts.rng.choice(Vec::from_iter(ops.take(3)))
    }

    /// Records what the engine told the caller of `op`.
    pub fn end<T>(&self, op: Op, answer: Result<T, Error>) -> Option<T> {
        self.facts().requests[op].1 = match &answer {
            Ok(_) => Fate::Acknowledged,
            Err(Error::OutcomeUnknown(_)) => Fate::Unknown,
            Err(_) => Fate::Rejected,
        };
        answer.ok()
    }

    pub fn see(&self, by: &'static str, account: &str, place: u64, nonce: u64) {
        self.facts().sightings.push(Sighting { by, account: account.to_owned(), place, nonce });
    }
}
