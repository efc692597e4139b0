//! An operator who amends, skips, rewinds and migrates the runs of `cases` at random moments.

use std::collections::{BTreeMap, BTreeSet};

use redrive::admin::{Action, Admin, Filter, Repair, RepairStatus};
use redrive::{Address, Engine, Error, Family, Saga, Status, Trigger};

use super::cases::{Case, File, INDEX, Kept, LAST, REQUIRED};
use super::engines::Engines;
use super::operator;
use super::promises::assert_effects;
use super::supplier::{self, Errand};
use super::world::{Ending, Facts, Fate, Intent, Op, World};

const OWNERS: u8 = 3;
/// The nodes that a rewind is aimed at.
const TARGETS: [&str; 10] =
    ["open", REQUIRED, "hearings", "hear", "both", "archive", "verdict", "sign", "appeal", LAST];
/// Steps that every edition has in the same place. Each of a group comes after those of the groups before.
const ROUTE: [&[(&str, u8)]; 6] = [
    &[("open", 0)],
    &[("hear", 0)],
    &[("hear", 1)],
    &[("left", 0), ("right", 0)],
    &[("shelve", 0)],
    &[(LAST, 0)],
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    Amend,
    /// An amendment that forces a new key.
    NewKey,
    /// Its output is its op.
    Skip,
    /// It also amends.
    Rewind,
    Migrate,
    Retry,
}

const AT_ANY_TIME: &[Remedy] =
    &[Remedy::Amend, Remedy::NewKey, Remedy::Skip, Remedy::Rewind, Remedy::Rewind, Remedy::Migrate];
const WHEN_STUCK: &[Remedy] =
    &[Remedy::Amend, Remedy::NewKey, Remedy::Skip, Remedy::Skip, Remedy::Retry, Remedy::Retry];

/// A rewind, as it was asked for.
pub struct Rewind {
    target: Option<&'static str>,
    /// How many errands the run had made.
    errands: usize,
}

fn address_of(case: Op) -> Address {
    Address::new(Family::Saga, <Case>::NAME, &case.to_string())
}

/// Opens cases, and acts on them whatever state they are in.
pub async fn work(engines: Engines, world: World) {
    for _ in 0..world.below(24) {
        let engine = engines.any();
        match (world.below(20), world.recent(|intent| intent == Intent::Case)) {
            (0..3, _) | (_, None) => {
                let op = world.begin(Intent::Case);
                let file = File { op, is_doomed: world.chance(25), ..File::default() };
                world.end(op, engine.saga::<Case>(op.to_string()).start(file).await);
            }
            (3..6, Some(case)) => act(&engine, &world, case).await,
            (_, Some(case)) => repair(&engine.admin(), &world, case, AT_ANY_TIME).await,
        }
        world.pause(70).await;
    }
}

/// Migrates cases soon after a deploy, and then looks for those that are stuck.
pub async fn watch(engines: Engines, world: World) {
    let stuck = Filter::default().type_name(<Case>::NAME).status(Status::Stuck);
    for round in 0..world.below(16) {
        let admin = engines.any().admin();
        if round < 4
            && let Some(case) = world.recent(|intent| intent == Intent::Case)
        {
            repair(&admin, &world, case, &[Remedy::Migrate]).await;
        }
        for run in admin.runs(&stuck, None, 2).await.unwrap_or_default() {
            repair(&admin, &world, run.address.id().parse().unwrap(), WHEN_STUCK).await;
        }
        world.pause(80).await;
    }
}

/// Leaves a few repairs in a store that no engine has open.
pub async fn leave_some(admin: &Admin, world: &World) {
    for _ in 0..=world.below(4) {
        if let Some(case) = world.recent(|intent| intent == Intent::Case) {
            repair(admin, world, case, AT_ANY_TIME).await;
        }
    }
}

async fn act(engine: &Engine, world: &World, case: Op) {
    let (intent, action) = match world.below(8) {
        0 => (Intent::CancelRun(case), Action::Cancel),
        1 => (Intent::ForgetCase(case), Action::Forget),
        2..4 => (Intent::Operate, Action::Pause),
        _ => (Intent::Operate, Action::Resume),
    };
    operator::act(engine, world, intent, &address_of(case), |_| action).await;
}

/// Has `repair` note `op` in the data, and give the case to another owner.
fn amending(repair: Repair, world: &World, op: Op) -> Repair {
    let owner = world.below(OWNERS.into()) as u8;
    if world.chance(50) {
        return repair.and_patch(format!(r#"{{"owner": {owner}, "amendments": {{"{op}": 1}}}}"#));
    }
    repair.and_amend::<Case>(move |file| {
        file.owner = owner;
        file.is_doomed = false;
        *file.amendments.entry(op).or_default() += 1;
    })
}

fn draw_repair(world: &World, case: Op, remedy: Remedy) -> (Op, Repair) {
    let op = world.begin(Intent::Repair(remedy, case));
    let repair = match remedy {
        Remedy::Amend => amending(Repair::patch("{}"), world, op),
        Remedy::NewKey => amending(Repair::patch("{}"), world, op).new_key(),
        Remedy::Skip => Repair::skip_with(&op),
        Remedy::Migrate => Repair::migrate(),
        Remedy::Retry => Repair::retry(),
        Remedy::Rewind => {
            let target = TARGETS.get(world.below(13) as usize).copied();
            let errands = supplier::errands_of(&world.facts(), case).len();
            world.facts().rewinds.insert(op, Rewind { target, errands });
            amending(target.map_or_else(Repair::rewind, Repair::rewind_to), world, op)
        }
    };
    let repair = repair.reason(op.to_string()).once(op.to_string());
    (op, if world.chance(5) { repair.dry_run() } else { repair })
}

/// Makes one of `remedies`.
async fn repair(admin: &Admin, world: &World, case: Op, remedies: &[Remedy]) {
    let remedy = remedies[world.below(remedies.len() as u64) as usize];
    let ((op, repair), address) = (draw_repair(world, case, remedy), address_of(case));
    world.facts().targets.insert(op, address.clone());
    let send = async || admin.repair(&address, &repair).await.map(|repaired| repaired.status);
    let answer = match send().await {
        Err(unknown @ Error::OutcomeUnknown(_)) => {
            send().await.ok().filter(|status| *status == RepairStatus::Done).ok_or(unknown)
        }
        answer => answer,
    };
    let fate = match world.end(op, answer) {
        None => return,
        Some(RepairStatus::Done) => {
            return world.count(match remedy {
                Remedy::Amend => "repairs: amend",
                Remedy::NewKey => "repairs: amend with a new key",
                Remedy::Skip => "repairs: skip with an output",
                Remedy::Rewind => "repairs: rewind",
                Remedy::Migrate => "repairs: migrate",
                Remedy::Retry => "repairs: retry",
            });
        }
        Some(RepairStatus::Stored) => {
            world.count("repairs: stored for the next engine");
            world.facts().stored_repairs.push(op);
            Fate::Unknown
        }
        // It has no effect, and may be on record.
        Some(RepairStatus::Needless) => Fate::Unknown,
        Some(_) => Fate::Rejected,
    };
    world.facts().requests[op].1 = fate;
}

/// Resumes each. What is stuck is retried with all other runs.
pub async fn finish(engine: &Engine, world: &World) {
    for case in world.ops(Intent::Case) {
        operator::act(engine, world, Intent::Operate, &address_of(case), |_| Action::Resume).await;
    }
}

#[derive(Debug, PartialEq)]
pub struct Closed {
    file: File,
    /// Why it was undone, if it was.
    trigger: Option<Trigger>,
    /// The plan that it finished under has the required step.
    is_vetting_due: bool,
}

pub async fn closed(engine: &Engine, world: &World) -> BTreeMap<Op, Closed> {
    let (admin, mut all) = (engine.admin(), BTreeMap::new());
    for case in world.ops(Intent::Case) {
        let run = match admin.run(&address_of(case)).await {
            Err(Error::NotFound { .. }) => continue,
            run => run.unwrap(),
        };
        assert!(run.not_undone.is_empty(), "5: {run:#?}");
        let last = run.history.iter().rfind(|entry| matches!(entry.event, "migrated" | "completed"));
        let is_vetting_due = last.is_some_and(|entry| entry.event == "completed")
            && run.plan.iter().any(|node| node.name == REQUIRED);
        assert_eq!(run.status == Status::Completed, run.trigger.is_none());
        all.insert(case, Closed { file: run.data.decode().unwrap(), trigger: run.trigger, is_vetting_due });
    }
    assert_index_matches(engine, world, &all).await;
    let records = admin.actions(None, usize::MAX).await.unwrap();
    for op in &world.facts().stored_repairs {
        let count = records.iter().filter(|record| record.reason == Some(op.to_string())).count();
        assert_eq!(count, 1, "4: stored repair {op} must be made or refused once");
    }
    all
}

async fn assert_index_matches(engine: &Engine, world: &World, all: &BTreeMap<Op, Closed>) {
    let steps = BTreeSet::from_iter(world.facts().errands.iter().map(|errand| errand.step.to_owned()));
    for term in steps.into_iter().chain((0..OWNERS).map(|owner| owner.to_string())) {
        let found = engine.find::<Case>(INDEX, &term, None, usize::MAX).await.unwrap();
        let found = BTreeSet::from_iter(found.iter().map(|run| run.address().clone()));
        let having = all.iter().filter(|(_, closed)| closed.file.terms().contains(&term));
        assert_eq!(found, having.map(|(case, _)| address_of(*case)).collect(), "3: the index of {term:?}");
    }
}

pub fn check(facts: &Facts, held: &BTreeMap<Op, Closed>) {
    for op in facts.ops(Intent::Case) {
        let errands = supplier::errands_of(facts, op);
        match held.get(&op) {
            Some(closed) => {
                assert_effects(facts, op, 1);
                Judge { facts, op, closed, errands }.check();
            }
            None if facts.possible(Intent::ForgetCase(op)) > 0 => {}
            None => assert_effects(facts, op, 0),
        }
    }
}

/// One case, and all that was done for it and to it.
struct Judge<'a> {
    facts: &'a Facts,
    op: Op,
    closed: &'a Closed,
    errands: Vec<&'a Errand>,
}

impl Judge<'_> {
    fn check(&self) {
        self.only_a_repair_gave_a_new_key();
        self.amendments_were_made_as_answered();
        match &self.closed.trigger {
            None => {
                self.it_took_its_route_once();
                self.what_stands_is_what_was_kept();
                self.a_sole_rewind_undid_its_target();
            }
            Some(trigger) => self.it_was_undone_for_a_reason(trigger),
        }
    }

    fn require(&self, holds: bool, breach: impl std::fmt::Display) {
        let Self { op, closed, errands, .. } = self;
        assert!(holds, "{breach}: case {op} is {closed:#?} after {errands:#?}");
    }

    /// The repairs of this kind that may have been made.
    fn possible(&self, remedy: Remedy) -> Vec<Op> {
        let asked = self.facts.ops(Intent::Repair(remedy, self.op));
        asked.into_iter().filter(|op| self.facts.requests[*op].1 != Fate::Rejected).collect()
    }

    fn only_a_repair_gave_a_new_key(&self) {
        let forced = self.possible(Remedy::NewKey).len();
        let repairs = forced + self.possible(Remedy::Amend).len() + self.possible(Remedy::Rewind).len();
        let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, errand) in self.errands.iter().enumerate().filter(|(_, errand)| !errand.undo) {
            let place = |errand: &Errand| (errand.step, errand.task.turn);
            let keys = keys.entry(place(errand)).or_default();
            keys.insert(&errand.key);
            self.require(keys.len() <= 1 + repairs, format!("4, 6: {:?} changed its key", errand.step));
            let standing = supplier::standing(&self.errands[..index]);
            let doubles = standing.iter().filter(|old| place(old) == place(errand) && old.key != errand.key);
            self.require(doubles.count() <= forced, format!("4, 6: {:?} may have run twice", errand.step));
        }
    }

    fn amendments_were_made_as_answered(&self) {
        let rewinds = self.possible(Remedy::Rewind);
        for remedy in [Remedy::Amend, Remedy::NewKey, Remedy::Rewind] {
            for op in self.facts.ops(Intent::Repair(remedy, self.op)) {
                let made = self.closed.file.amendments.get(&op).copied().unwrap_or(0);
                // A rewind goes back to earlier data, and a cancel ends a rewind.
                let may_be_gone = rewinds.iter().any(|rewind| *rewind != op)
                    || remedy == Remedy::Rewind && self.closed.trigger == Some(Trigger::Cancelled);
                if made > 0 || !may_be_gone {
                    assert_effects(self.facts, op, made);
                }
            }
        }
    }

    fn it_took_its_route_once(&self) {
        let trail = Vec::from_iter(self.closed.file.trail.iter().map(|kept| (&*kept.step, kept.turn)));
        self.require(BTreeSet::from_iter(&trail).len() == trail.len(), "6: a step was kept twice");
        let positions = ROUTE.map(|group| {
            Vec::from_iter(group.iter().map(|step| trail.iter().position(|taken| taken == step)))
        });
        self.require(positions.iter().flatten().all(Option::is_some), "6: a step was left out");
        let in_order = positions.is_sorted_by(|first, second| first.iter().max() < second.iter().min());
        self.require(in_order, "6: steps ran out of order");
        let has = |step| trail.contains(&(step, 0));
        self.require(has("settle") != has("judge"), "5: its race has no one winner");
        // These two change places, so an operator's migration can leave one behind, and says so.
        let may_lack_one = !self.possible(Remedy::Migrate).is_empty();
        self.require(has("sign") && has("seal") || may_lack_one, "6: a step that moved was left out");
        self.require(has(REQUIRED) || !self.closed.is_vetting_due, "6: a required step was left out");
    }

    fn what_stands_is_what_was_kept(&self) {
        let (trail, standing) = (&self.closed.file.trail, supplier::standing(&self.errands));
        let skips = self.possible(Remedy::Skip);
        let is_skip = |kept: &Kept| skips.iter().any(|skip| *skip as u64 == kept.output);
        let is_of = |kept: &Kept, errand: &Errand| {
            (&*kept.step, kept.turn) == (errand.step, errand.task.turn)
                && (is_skip(kept) || errand.ending == Ending::Returned(kept.output))
        };
        for kept in trail {
            let stands = is_skip(kept) || standing.iter().any(|errand| is_of(kept, errand));
            self.require(stands, format!("5: {kept:?} has been undone"));
        }
        // A forced key leaves behind what may have happened under the old one.
        let strays = standing.iter().filter(|errand| !trail.iter().any(|kept| is_of(kept, errand)));
        let is_explained = |stray: &&Errand| {
            !self.possible(Remedy::NewKey).is_empty()
                && trail.iter().any(|kept| (&*kept.step, kept.turn) == (stray.step, stray.task.turn))
        };
        for stray in strays {
            self.require(is_explained(stray), format!("5: {stray:?} was neither kept nor undone"));
        }
    }

    /// A second rewind could take the place of the first.
    fn a_sole_rewind_undid_its_target(&self) {
        let [op] = self.possible(Remedy::Rewind)[..] else { return };
        let Rewind { target, errands } = self.facts.rewinds[&op];
        if !self.facts.is_acknowledged(op) || target == Some("hear") {
            return;
        }
        let standing = supplier::standing(&self.errands);
        for old in self.errands[..errands].iter().filter(|old| target.is_none_or(|step| step == old.step)) {
            let stands = standing.iter().any(|errand| errand.key == old.key);
            self.require(!stands, format!("5: rewind {op} to {target:?} did not undo {old:?}"));
        }
    }

    fn it_was_undone_for_a_reason(&self, trigger: &Trigger) {
        let is_justified = match trigger {
            Trigger::Cancelled => self.facts.possible(Intent::CancelRun(self.op)) > 0,
            // A step whose attempts run out leaves it stuck.
            Trigger::Failed(failure) => {
                let last = self.errands.iter().rfind(|errand| errand.step == LAST && !errand.undo);
                failure.step == LAST && last.is_some_and(|errand| errand.ending == Ending::Rejected)
            }
            _ => false,
        };
        self.require(is_justified, "5: it was undone for no reason");
        self.require(supplier::standing(&self.errands).is_empty(), "5: a step was not undone");
    }
}
