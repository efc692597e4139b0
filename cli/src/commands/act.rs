//! The verbs: choosing their targets, and carrying them out.

use std::fmt;

use anyhow::{Context, Result, ensure};
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryStreamExt};
use redrive::admin::{
    Action, Admin, EntitySummary, Filter, KeyInfo, PendingMessage, PendingTimer, ProjectionSummary, Repair,
    RunSummary, ThrottleInfo, ThrottleLimits,
};
use redrive::{Address, Error, Family, Kind, Payload, TimerInfo};
use serde_json::value::RawValue;

use super::repair::{self, Layout};
use super::tally::{Fate, Tally};
use crate::args::{ActArgs, NewLimits, SignalArgs, Verb};
use crate::select::{Selection, find_address};
use crate::view::{Listed, Pages, address_of_timer, effects};
use crate::{json, terminal};

/// Actions in flight together share a commit.
const AT_ONCE: usize = 16;
const RUNS_IN_A_PAGE: usize = 1000;
/// What is said of an action that passes a dry run.
pub const REHEARSED: &str = "would be accepted";

/// A wrong command line that only the store could show to be one.
#[derive(Debug)]
pub struct WrongUsage(pub &'static str);

impl fmt::Display for WrongUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for WrongUsage {}

/// An action, and what it is aimed at.
type Deed = (Address, Action);

/// What a verb is aimed at.
enum Aim {
    /// Whatever lives at an address. Without `--type`, a filter selects from this family.
    Whole(Family, Action),
    /// A signal's key, which gives this value the signal's name.
    Key(Payload),
    Timer(Option<String>, fn(String) -> Action),
    Message(Option<u64>, fn(u64) -> Action),
}

fn aim(verb: Verb) -> Result<(ActArgs, Aim)> {
    let at_runs = |action| Aim::Whole(Family::Saga, action);
    Ok(match verb {
        Verb::Retry(args) => (args.act, at_runs(Action::Retry)),
        Verb::Skip(args) => (args.act, at_runs(Action::Skip)),
        Verb::Cancel(args) => (args, at_runs(Action::Cancel)),
        Verb::Interrupt(args) => (args, at_runs(Action::Interrupt)),
        Verb::Pause(args) => (args, at_runs(Action::Pause)),
        Verb::Resume(args) => (args, at_runs(Action::Resume)),
        Verb::Forget(args) => (args, at_runs(Action::Forget)),
        Verb::Signal(args) => {
            let payload = value(&args)?;
            let aim = match (args.name, args.key) {
                (Some(name), Some(key)) => at_runs(Action::KeyedSignal { name, key, payload }),
                (Some(name), None) => at_runs(Action::Signal { name, payload }),
                (None, _) => Aim::Key(payload),
            };
            (args.act, aim)
        }
        Verb::Rebuild(args) => (args, Aim::Whole(Family::Projection, Action::Rebuild)),
        Verb::Override(args) => at_throttles(args.act, Action::Override(limits(args.limits))),
        Verb::ClearOverride(args) => at_throttles(args, Action::ClearOverride),
        Verb::Erase(args) => (args, Aim::Whole(Family::Entity, Action::Erase)),
        Verb::FireTimer(args) => (args.act, Aim::Timer(args.name, Action::FireTimer)),
        Verb::CancelTimer(args) => (args.act, Aim::Timer(args.name, Action::CancelTimer)),
        Verb::RetryMessage(args) => (args.act, Aim::Message(args.number, Action::RetryMessage)),
        Verb::DiscardMessage(args) => (args.act, Aim::Message(args.number, Action::DiscardMessage)),
    })
}

/// Only throttles take these actions, so a lone word is a throttle's name and not a type.
fn at_throttles(mut args: ActArgs, action: Action) -> (ActArgs, Aim) {
    if args.target_type.is_some() && args.id.is_none() {
        args.id = args.target_type.replace("throttle:throttle".to_owned());
    }
    (args, Aim::Whole(Family::Throttle, action))
}

fn limits(typed: NewLimits) -> ThrottleLimits {
    let mut limits = ThrottleLimits::default();
    limits.at_once = typed.at_once;
    limits.at_once_per_key = typed.at_once_per_key;
    limits.rate = typed.rate;
    limits
}

fn value(args: &SignalArgs) -> Result<Payload> {
    let value = json::given(args.value.as_deref(), args.value_file.as_deref())?;
    Ok(json::to_payload(value.as_deref().unwrap_or(RawValue::NULL), args.value_version))
}

fn signal_to_keys(kind: Option<&Kind>, payload: Payload) -> Result<Action> {
    let signal = kind.filter(|kind| kind.family() == Family::Signal);
    let signal =
        signal.ok_or(WrongUsage("which signal? give --name, or aim at a key with signal:NAME KEY"))?;
    Ok(Action::Signal { name: signal.name().to_owned(), payload })
}

impl Aim {
    async fn one(self, admin: &Admin, address: Address) -> Result<Deed> {
        let action = match self {
            Self::Whole(_, action) => action,
            Self::Key(payload) => signal_to_keys(Some(address.kind()), payload)?,
            Self::Timer(Some(name), action) => action(name),
            // A named timer that is paused, or waits for a run, has no tick to look up.
            Self::Timer(None, action) if address.kind().family() == Family::Timer => {
                action(admin.timers_of(&address).await?.pop().map(|timer| timer.name).unwrap_or_default())
            }
            Self::Timer(None, action) => {
                let names = admin.timers_of(&address).await?.into_iter().map(|timer| timer.name);
                action(only(names.collect(), &address, "timer", "--name")?)
            }
            Self::Message(Some(number), action) => action(number),
            Self::Message(None, action) => {
                let failing = admin.messages_to(&address, usize::MAX).await?.into_iter();
                let numbers = failing.filter(|message| message.failures > 0).map(|message| message.number);
                action(only(numbers.collect(), &address, "failing message", "--number")?)
            }
        };
        Ok((address, action))
    }

    async fn many<'a>(
        self,
        admin: &'a Admin,
        selection: &Selection,
        kind: Option<&Kind>,
    ) -> Result<Deeds<'a>> {
        let chosen = Chosen { admin, selection, kind };
        match self {
            Self::Whole(family, action) => {
                let deed = |address| Some((address, action.clone()));
                match kind.map_or(family, Kind::family) {
                    Family::Saga => Ok(on_runs(admin, chosen.filter::<RunSummary>()?, action)),
                    Family::Timer => chosen.deeds(|timer: TimerInfo| deed(address_of_timer(&timer))).await,
                    Family::Projection => chosen.deeds(|view: ProjectionSummary| deed(view.address)).await,
                    Family::Throttle => chosen.deeds(|throttle: ThrottleInfo| deed(throttle.address)).await,
                    Family::Signal => chosen.deeds(|key: KeyInfo| deed(key.address)).await,
                    _ => chosen.deeds(|entity: EntitySummary| deed(entity.address)).await,
                }
            }
            Self::Key(payload) => {
                let action = signal_to_keys(kind, payload)?;
                chosen.deeds(|key: KeyInfo| Some((key.address, action.clone()))).await
            }
            Self::Timer(name, action) => {
                let wanted = |timer: &PendingTimer| name.as_ref().is_none_or(|name| *name == timer.name);
                chosen.deeds(|timer| wanted(&timer).then(|| (timer.owner, action(timer.name)))).await
            }
            Self::Message(number, action) => {
                let wanted = |message: &PendingMessage| {
                    message.failures > 0 && number.is_none_or(|number| number == message.number)
                };
                chosen.deeds(|message| wanted(&message).then(|| (message.to, action(message.number)))).await
            }
        }
    }
}

fn only<T: fmt::Debug>(mut found: Vec<T>, address: &Address, thing: &str, option: &str) -> Result<T> {
    ensure!(found.len() < 2, "{address} has more than one {thing}; choose one of {found:?} with {option}");
    found.pop().with_context(|| format!("{address} has no {thing}"))
}

type Deeds<'a> = LocalBoxStream<'a, Result<Deed, Error>>;

/// Runs are listed by address, which no action changes, so they are chosen a page at a time.
fn on_runs(admin: &Admin, filter: Filter, action: Action) -> Deeds<'_> {
    let pages = stream::try_unfold((filter, None), move |(filter, after)| async move {
        let runs = admin.runs(&filter, after.as_ref(), RUNS_IN_A_PAGE).await?;
        let last = runs.last().map(|run| run.address.clone());
        Ok::<_, Error>(last.map(|last| (stream::iter(runs).map(Ok::<_, Error>), (filter, Some(last)))))
    });
    pages.try_flatten().map_ok(move |run| (run.address, action.clone())).boxed_local()
}

struct Chosen<'a> {
    admin: &'a Admin,
    selection: &'a Selection,
    kind: Option<&'a Kind>,
}

impl Chosen<'_> {
    fn filter<T: Listed>(&self) -> Result<Filter> {
        self.selection.filter(self.kind, T::PLURAL, T::FACETS)
    }

    /// All are chosen before any is acted on, since an action can move its target in a listing.
    async fn deeds<T: Listed>(&self, deed: impl Fn(T) -> Option<Deed>) -> Result<Deeds<'static>> {
        let filter = self.filter::<T>()?;
        let (mut pages, mut deeds) = (Pages::new(self.admin, &filter, usize::MAX), Vec::new());
        let progress = terminal::progress("choosing");
        while let Some(page) = pages.next().await? {
            deeds.extend(page.into_iter().filter_map(&deed));
            progress.set_position(deeds.len() as u64);
        }
        Ok(stream::iter(deeds).map(Ok).boxed_local())
    }
}

/// What is said of an action that was accepted.
struct Accepted {
    line: String,
    effects: Vec<String>,
}

impl Accepted {
    /// Programs count on one line of standard output for each target.
    fn print(&self) {
        terminal::report(&self.line);
        self.effects.iter().for_each(terminal::note);
    }
}

/// Returns what a retry or a skip of a run touched.
async fn carry_out(admin: &Admin, (address, action): &Deed, args: &ActArgs) -> Result<Vec<String>, Error> {
    let repair = match (address.kind().family(), action) {
        (Family::Saga, Action::Retry) => Repair::retry(),
        (Family::Saga, Action::Skip) => Repair::skip(),
        _ if args.dry_run => return admin.check(address, action).await.map(|()| Vec::new()),
        _ => return admin.act(address, action.clone(), args.reason.as_deref()).await.map(|()| Vec::new()),
    };
    Ok(effects(&admin.repair(address, &repair::as_asked(repair, args)).await?))
}

/// Whether it takes back an action that waits for an engine, which is done at once.
async fn withdraws(admin: &Admin, (address, action): &Deed) -> Result<bool, Error> {
    let Action::DiscardMessage(number) = action else { return Ok(false) };
    Ok(admin.pending_actions(address).await?.iter().any(|pending| pending.number == *number))
}

pub async fn act(verb: Verb) -> Result<()> {
    match verb {
        Verb::Retry(args) if args.at.place().is_some() => {
            repair::make(Repair::retry(), args.at.place(), &args.act, Layout::Lines).await
        }
        Verb::Skip(args)
            if args.at.place().is_some() || args.output.is_some() || args.output_file.is_some() =>
        {
            let output = json::given(args.output.as_deref(), args.output_file.as_deref())?;
            let skip = output.as_ref().map_or_else(Repair::skip, Repair::skip_with);
            repair::make(skip, args.at.place(), &args.act, Layout::Lines).await
        }
        plain => act_plainly(plain).await,
    }
}

async fn act_plainly(verb: Verb) -> Result<()> {
    let (args, aim) = aim(verb)?;
    let admin = args.store.place.open().await?;
    let engine_reached = admin.health().await?.is_some();
    if !engine_reached
        && matches!(aim, Aim::Key(_) | Aim::Whole(_, Action::Signal { .. } | Action::KeyedSignal { .. }))
    {
        terminal::note("only the engine can check the value's type; `redrive actions` will show a refusal");
    }
    let outcome = args.store.place.outcome_of_action(&admin).await?;
    let outcome = if args.dry_run { REHEARSED } else { outcome };
    let attempt = async |admin: &Admin, deed: Deed| {
        let is_withdrawal = !args.dry_run && withdraws(admin, &deed).await?;
        let outcome = if is_withdrawal { "withdrawn" } else { outcome };
        let effects = carry_out(admin, &deed, &args).await?;
        let (address, action) = deed;
        let caveat = match action {
            Action::Signal { .. } | Action::KeyedSignal { .. } => {
                "; it is paused, and reads the signal when it is resumed"
            }
            Action::Resume if engine_reached && !args.dry_run => "; it is still paused with its parent",
            _ => "",
        };
        let applies = !caveat.is_empty() && admin.run(&address).await.is_ok_and(|run| run.paused);
        let caveat = if applies { caveat } else { "" };
        Ok::<_, Error>(Accepted { line: format!("{action} on {address}: {outcome}{caveat}"), effects })
    };
    if let Some(type_name) = &args.target_type {
        let address = find_address(&admin, type_name, args.id.as_deref()).await?;
        attempt(&admin, aim.one(&admin, address).await?).await?.print();
        return Ok(());
    }

    let kind = args.selection.kind(&admin).await?;
    let deeds = aim.many(&admin, &args.selection, kind.as_ref()).await?;
    let bulk = admin.in_bulk(&args.selection.unchecked_filter(kind.as_ref())).await?;
    let mut tally = Tally::new();
    let mut results = deeds.map_ok(async |deed| Ok(attempt(&bulk, deed).await)).try_buffered(AT_ONCE);
    while let Some(result) = results.try_next().await.map_err(|error| tally.stopped(error))? {
        match result {
            Ok(accepted) => {
                tally.count(Fate::Accepted);
                tally.print(|| accepted.print());
            }
            Err(error @ (Error::Store(_) | Error::OutcomeUnknown(_) | Error::ShuttingDown)) => {
                return Err(tally.stopped(error));
            }
            Err(refusal) => {
                tally.count(Fate::Refused);
                tally.print(|| terminal::note(refusal));
            }
        }
    }
    tally.end(outcome)
}
