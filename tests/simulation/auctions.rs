//! A saga that is talked to while it races: by signals with keys, by key alone, and by requests.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use redrive::admin::{Action, Filter};
use redrive::{Engine, Error, Message, Outcome, Plan, Request, Run, RunView, Saga, Signal, Trigger, to};
use serde::{Deserialize, Serialize};

use super::engines::Engines;
use super::ledger::Tally;
use super::operator;
use super::promises::assert_effects;
use super::supplier::{self, Task};
use super::world::{Facts, Fate, Intent, Op, World};

/// Sent to one run, with a seat as its key.
const BID: Signal<Op> = Signal::new("bid");
/// Sent by key alone. The key is a till, which the runs share.
pub const PAYMENT: Signal<Op> = Signal::new("payment").claim_within(Duration::from_millis(400));
/// Answers with how many raises there are.
const RAISE: Request<Op, usize, ()> = Request::new("raise");

const TILLS: usize = 3;
const UNCLAIMED: &str = "unclaimed";
/// The steps of each branch of the race.
const BRANCHES: [&[&str]; 3] = [&["confirm"], &["hold", "accept"], &["list"]];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Letter {
    Bid { auction: Op, seat: usize },
    Payment { till: usize },
    Raise { auction: Op },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lot {
    op: Op,
    /// The steps whose outputs were kept.
    steps: Vec<String>,
    /// Each letter that a wait took, after that wait's key.
    bids: Vec<(usize, Op)>,
    payments: Vec<(usize, Op)>,
    raises: Vec<Op>,
}

impl Lot {
    fn task(&self, step: &str) -> Task {
        let is_doomed = matches!((step, self.op % 5), ("confirm", 0) | ("accept", 1) | ("deliver", 2));
        Task { is_doomed, ..Task::default() }
    }

    fn raise(&mut self, letter: Op) -> Result<usize, ()> {
        self.raises.push(letter);
        if self.raises.len() <= 2 { Ok(self.raises.len()) } else { Err(()) }
    }
}

pub struct Auction(pub World);

impl AsRef<World> for Auction {
    fn as_ref(&self) -> &World {
        &self.0
    }
}

fn step(plan: &mut Plan<Auction>, name: &'static str) {
    supplier::step(plan, name, Lot::task).keep(move |lot, _| lot.steps.push(name.to_owned()));
}

fn take_bid(plan: &mut Plan<Auction>, name: &str, seat: usize) {
    plan.wait(name, BID)
        .key(move |_| seat.to_string())
        .within(Duration::from_millis(80))
        .keep(move |lot, letter| lot.bids.push((seat, letter)))
        .or_else(|_| {});
}

fn take_payment(plan: &mut Plan<Auction>, name: &str, offset: usize) {
    let till = move |lot: &Lot| (lot.op + offset) % TILLS;
    plan.wait(name, PAYMENT)
        .key(move |lot| till(lot).to_string())
        .within(Duration::from_millis(200))
        .keep(move |lot, letter| lot.payments.push((till(lot), letter)))
        .or_else(|_| {});
}

impl Saga for Auction {
    const NAME: &str = "auction";
    type Input = Lot;
    type Data = Lot;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.on_request(RAISE, Lot::raise);
        plan.race("sale")
            .branch(|plan| {
                take_payment(plan, "paid", 0);
                take_bid(plan, "bid after paying", 0);
                step(plan, "confirm");
            })
            .branch(|plan| {
                step(plan, "hold");
                take_bid(plan, "bid before paying", 1);
                take_payment(plan, "paid elsewhere", 1);
                step(plan, "accept");
            })
            .branch(|plan| {
                step(plan, "list");
                plan.sleep("open", Duration::from_millis(230));
            });
        plan.parallel("afterwards")
            .branch(|plan| take_bid(plan, "late bid", 0))
            .branch(|plan| take_bid(plan, "other late bid", 1))
            .branch(|plan| take_payment(plan, "tip", 0));
        step(plan, "deliver");
    }
}

pub fn on_unclaimed(_till: &str, letter: Op) -> Message {
    to::state::<Tally>(UNCLAIMED).command(letter)
}

fn run_of(engine: &Engine, op: Op) -> Run<Auction> {
    engine.saga(op.to_string())
}

/// Only such a letter is sent more than once.
fn has_once_key(letter: Op) -> bool {
    !letter.is_multiple_of(3)
}

pub async fn work(engines: Engines, world: World) {
    for _ in 0..world.below(24) {
        world.pause(50).await;
        let engine = engines.any();
        let Some(auction) = world.recent(|intent| intent == Intent::Auction).filter(|_| world.chance(85))
        else {
            let op = world.begin(Intent::Auction);
            world.end(op, run_of(&engine, op).start(Lot { op, ..Lot::default() }).await);
            continue;
        };
        let write = |letter| Some(world.begin(Intent::Write(letter)));
        let letter = match world.below(16) {
            0..4 => write(Letter::Bid { auction, seat: world.below(2) as usize }),
            4..8 => write(Letter::Payment { till: world.below(TILLS as u64) as usize }),
            8..11 => write(Letter::Raise { auction }),
            11..15 => {
                world.recent(|intent| matches!(intent, Intent::Write(_))).filter(|op| has_once_key(*op))
            }
            _ => {
                let run = run_of(&engine, auction);
                operator::act(&engine, &world, Intent::CancelRun(auction), run.address(), |_| Action::Cancel)
                    .await;
                None
            }
        };
        if let Some(letter) = letter {
            post(&engine, &world, letter).await;
        }
    }
}

async fn post(engine: &Engine, world: &World, letter: Op) {
    let Intent::Write(content) = world.facts().requests[letter].0 else { return };
    let is_repeat = was_accepted(&world.facts(), letter);
    let (op, once) = (world.begin(Intent::Post(letter)), has_once_key(letter).then(|| letter.to_string()));
    let signal = async |keyed: redrive::Keyed, signal| match &once {
        Some(once) => keyed.signal_once(once, signal, letter).await,
        None => keyed.signal(signal, letter).await,
    };
    let answer = match content {
        Letter::Bid { auction, seat } => signal(run_of(engine, auction).keyed(seat.to_string()), BID).await,
        Letter::Payment { till } => signal(engine.keyed(till.to_string()), PAYMENT).await,
        Letter::Raise { auction } => {
            let run = run_of(engine, auction);
            let reply = match &once {
                Some(once) => run.request_once(once, RAISE, letter).await,
                None => run.request(RAISE, letter).await,
            };
            reply.map(|reply| world.facts().replies.push((letter, reply)))
        }
    };
    if is_repeat {
        world.count("letters that came twice");
        let is_too_late = matches!(answer, Err(Error::Finished { .. }));
        world.require(!is_too_late, || format!("letter {letter} was accepted, and its repeat was not"));
    }
    world.end(op, answer);
}

fn was_accepted(facts: &Facts, letter: Op) -> bool {
    facts.requests.contains(&(Intent::Post(letter), Fate::Acknowledged))
}

#[derive(Debug, PartialEq)]
pub struct Sales {
    runs: BTreeMap<Op, RunView<Lot>>,
    /// The payments that went to the handler.
    unclaimed: Vec<Op>,
}

pub async fn sales(engine: &Engine, world: &World) -> Sales {
    let keys = engine.admin().keys(&Filter::default(), None, usize::MAX).await.unwrap();
    assert!(keys.is_empty(), "values or claims were left at their keys: {keys:#?}");
    let mut runs = BTreeMap::new();
    for op in world.ops(Intent::Auction) {
        match run_of(engine, op).view().await {
            Err(Error::NotFound { .. }) => {}
            view => drop(runs.insert(op, view.unwrap())),
        }
    }
    let unclaimed = engine.state::<Tally>(UNCLAIMED).inspect(|letters, _| letters.clone()).await.unwrap();
    Sales { runs, unclaimed }
}

pub fn check(facts: &Facts, held: &Sales) {
    for (op, (intent, _)) in facts.requests.iter().enumerate() {
        match *intent {
            Intent::Auction => assert_effects(facts, op, usize::from(held.runs.contains_key(&op))),
            Intent::Write(Letter::Payment { till }) => a_payment_is_in_one_place(facts, held, op, till),
            Intent::Write(Letter::Raise { auction }) => {
                let raises = held.runs.get(&auction).map_or(&[][..], |run| &run.data.raises);
                a_raise_did_as_it_answered(facts, op, raises);
            }
            _ => {}
        }
    }
    for (op, run) in &held.runs {
        each_bid_is_taken_or_unread(facts, *op, run);
        only_the_winner_stands(facts, *op, run);
    }
}

fn a_payment_is_in_one_place(facts: &Facts, held: &Sales, letter: Op, till: usize) {
    let taken = held.runs.values().flat_map(|run| &run.data.payments).filter(|(_, other)| *other == letter);
    assert!(taken.clone().all(|(key, _)| *key == till), "4: payment {letter} went to another key's wait");
    let places = taken.count() + held.unclaimed.iter().filter(|other| **other == letter).count();
    let least = usize::from(was_accepted(facts, letter));
    let most = facts.possible(Intent::Post(letter)).min(1);
    assert!((least..=most).contains(&places), "4, 7: payment {letter} is in {places} places: {held:#?}");
}

fn a_raise_did_as_it_answered(facts: &Facts, letter: Op, raises: &[Op]) {
    let counts = Vec::from_iter((1..=raises.len()).filter(|count| raises[count - 1] == letter));
    let most = facts.possible(Intent::Post(letter)).min(1);
    assert!(counts.len() <= most, "4, 7: request {letter} is too often in {raises:?}");
    for (_, reply) in facts.replies.iter().filter(|(other, _)| *other == letter) {
        assert_eq!(reply.ok(), counts.first().copied(), "1: request {letter} left {raises:?}");
    }
}

/// An unread value cannot be looked at, so those are only counted.
fn each_bid_is_taken_or_unread(facts: &Facts, auction: Op, run: &RunView<Lot>) {
    let (mut least, mut most, mut unexplained) = (0, 0, run.data.bids.clone());
    for (letter, (intent, _)) in facts.requests.iter().enumerate() {
        if let Intent::Write(Letter::Bid { auction: to, seat }) = *intent
            && to == auction
            && facts.possible(Intent::Post(letter)) > 0
        {
            match unexplained.iter().position(|taken| *taken == (seat, letter)) {
                Some(index) => drop(unexplained.remove(index)),
                None => {
                    least += usize::from(was_accepted(facts, letter));
                    most += 1;
                }
            }
        }
    }
    assert_eq!(unexplained, [], "4: auction {auction} took these bids twice, or under another key");
    let unread: usize = run.unread_signals.iter().map(|(_, count)| count).sum();
    assert!((least..=most).contains(&unread), "4: {least} to {most} bids should be unread: {run:#?}");
}

fn only_the_winner_stands(facts: &Facts, op: Op, run: &RunView<Lot>) {
    let errands = supplier::errands_of(facts, op);
    let standing = BTreeSet::from_iter(supplier::standing(&errands).iter().map(|errand| errand.step));
    let is_explained = match &run.outcome {
        Some(Outcome::Completed(())) => BRANCHES.iter().any(|branch| {
            let route = [branch, &["deliver"][..]].concat();
            run.data.steps == route && standing == BTreeSet::from_iter(route)
        }),
        Some(Outcome::Compensated(cause)) => {
            let is_justified = match &cause.trigger {
                Trigger::Failed(failure) => failure.step == "deliver" && run.data.task("deliver").is_doomed,
                _ => facts.possible(Intent::CancelRun(op)) > 0,
            };
            is_justified && standing.is_empty()
        }
        _ => false,
    };
    assert!(is_explained, "5: auction {op} left {standing:?} standing: {run:#?}, {errands:#?}");
}
