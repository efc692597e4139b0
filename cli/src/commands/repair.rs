//! The verbs that repair runs, and answer with what they did.

use anyhow::{Result, ensure};
use redrive::admin::{Place, Repair, RepairStatus, Repaired, RunSummary};
use redrive::{Address, Error, Family};

use super::act::{REHEARSED, WrongUsage};
use super::groups::Groups;
use super::tally::{Fate, Tally};
use crate::args::{ActArgs, PatchArgs, RepairArgs, Repairing};
use crate::select::find_address;
use crate::view::{Listed, answer_json, effects, without_address};
use crate::{json, terminal};

/// How the answers are printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Lines,
    Json,
    /// Once for all the runs that give the same.
    Grouped,
}

pub async fn repair(verb: Repairing) -> Result<()> {
    let is_migration = matches!(verb, Repairing::Migrate(_));
    let (repair, RepairArgs { json, act, at }) = match verb {
        Repairing::Amend { patch, new_key, repair: args } => {
            let patch = read(&patch)?.ok_or(WrongUsage("amend what? give --patch or --patch-file"))?;
            let amend = Repair::patch(patch);
            (if new_key { amend.new_key() } else { amend }, args)
        }
        Repairing::Rewind { to, to_turn, patch, allow_repeats, repair: args } => {
            let target = to.map(|node| to_turn.into_iter().fold(Place::new(node), Place::turn));
            let mut rewind = target.map_or_else(Repair::rewind, Repair::rewind_to);
            if let Some(patch) = read(&patch)? {
                rewind = rewind.and_patch(patch);
            }
            (if allow_repeats { rewind.allow_repeats() } else { rewind }, args)
        }
        Repairing::Migrate(args) => (Repair::migrate(), args),
    };
    let layout = match json {
        true => Layout::Json,
        false if is_migration && act.dry_run => Layout::Grouped,
        false => Layout::Lines,
    };
    make(repair, at.place(), &act, layout).await
}

fn read(args: &PatchArgs) -> Result<Option<String>> {
    Ok(json::given(args.patch.as_deref(), args.patch_file.as_deref())?.map(|patch| patch.get().to_owned()))
}

/// `repair` with the reason and the dry run that `args` ask for.
pub fn as_asked(mut repair: Repair, args: &ActArgs) -> Repair {
    if let Some(reason) = &args.reason {
        repair = repair.reason(reason);
    }
    if args.dry_run { repair.dry_run() } else { repair }
}

/// Makes `repair` to the one run or the many that `args` choose.
pub async fn make(mut repair: Repair, at: Option<Place>, args: &ActArgs, layout: Layout) -> Result<()> {
    if let Some(place) = at {
        repair = repair.at(place);
    }
    let (repair, admin) = (as_asked(repair, args), args.store.place.open().await?);
    let outcome = args.store.place.outcome_of_action(&admin).await?;
    let outcome = if args.dry_run { REHEARSED } else { outcome };
    let printer = Printer { words: repair.to_string(), outcome, layout };
    if let Some(type_name) = &args.target_type {
        let run = find_address(&admin, type_name, args.id.as_deref()).await?;
        let answer = admin.repair(&run, &repair).await;
        if answer.is_ok() || layout == Layout::Json {
            printer.print(&run, &answer);
        }
        return Ok(answer.map(drop)?);
    }

    let kind = args.selection.kind(&admin).await?;
    if let Some(kind) = &kind {
        ensure!(kind.family() == Family::Saga, "{kind} has no runs, and only a run can be repaired");
    }
    let filter = args.selection.filter(kind.as_ref(), RunSummary::PLURAL, RunSummary::FACETS)?;
    let (mut tally, mut groups) = (Tally::new(), Groups::default());
    let report = |run: &Address, answer: Result<Repaired, Error>| {
        tally.count(match &answer {
            Ok(repaired) if repaired.status == RepairStatus::Needless => Fate::Needless,
            Ok(_) => Fate::Accepted,
            Err(_) => Fate::Refused,
        });
        if layout != Layout::Grouped {
            return tally.print(|| printer.print(run, &answer));
        }
        match &answer {
            Ok(repaired) => groups.add(run, printer.verdict(repaired).to_owned(), effects(repaired)),
            Err(refusal) => groups.add(run, without_address(refusal, run), Vec::new()),
        }
        if groups.is_full() {
            tally.print(|| groups.flush());
        }
    };
    let ended = admin.repair_all(&filter, &repair, report).await;
    tally.print(|| groups.flush());
    ended.map_err(|error| tally.stopped(error))?;
    tally.end(outcome)
}

struct Printer {
    words: String,
    /// What becomes of a repair that is accepted.
    outcome: &'static str,
    layout: Layout,
}

impl Printer {
    fn verdict(&self, repaired: &Repaired) -> &'static str {
        if repaired.status == RepairStatus::Needless { "needless" } else { self.outcome }
    }

    fn print(&self, run: &Address, answer: &Result<Repaired, Error>) {
        match answer {
            _ if self.layout == Layout::Json => terminal::report(json::line(answer_json(run, answer))),
            Ok(repaired) => {
                terminal::report(format_args!("{} on {run}: {}", self.words, self.verdict(repaired)));
                effects(repaired).iter().for_each(terminal::report);
            }
            Err(refusal) => terminal::note(refusal),
        }
    }
}
