//! The verbs: choosing their targets, and carrying them out.

use std::fmt;
use std::io::read_to_string;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use redrive::admin::{
    Action, Admin, EntitySummary, KeyInfo, PendingMessage, PendingTimer, ProjectionSummary, RunSummary,
    ThrottleInfo, ThrottleLimits,
};
use redrive::{Address, Error, Family, Kind, Payload, TimerInfo};

use crate::args::{ActArgs, NewLimits, SignalArgs, Verb};
use crate::select::{Selection, find_address};
use crate::view::{Deed, Listed, Pages, address_of_timer};
use crate::{json, terminal, text};

/// Actions in flight together share a commit.
const AT_ONCE: usize = 16;

/// A wrong command line that only the store could show to be one.
#[derive(Debug)]
pub struct WrongUsage(&'static str);

impl fmt::Display for WrongUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for WrongUsage {}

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
        Verb::Retry(args) => (args, at_runs(Action::Retry)),
        Verb::Skip(args) => (args, at_runs(Action::Skip)),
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
    Ok(match &args.value_file {
        Some(path) => read_to_string(text::open(path)?)
            .context("it is not UTF-8 text, or cannot be read")
            .and_then(|value| json::parse_payload(&value, args.value_version))
            .with_context(|| format!("cannot use {path:?}"))?,
        None => json::parse_payload(args.value.as_deref().unwrap_or("null"), args.value_version)?,
    })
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

    /// All are chosen before any is acted on, since an action can move its target in a listing.
    async fn many(self, admin: &Admin, selection: &Selection) -> Result<Vec<Deed>> {
        let kind = selection.kind(admin).await?;
        let chosen = Chosen { admin, selection, kind: kind.as_ref() };
        match self {
            Self::Whole(family, action) => {
                let deed = |address| Some((address, action.clone()));
                match kind.as_ref().map_or(family, Kind::family) {
                    Family::Saga => chosen.deeds(|run: RunSummary| deed(run.address)).await,
                    Family::Timer => chosen.deeds(|timer: TimerInfo| deed(address_of_timer(&timer))).await,
                    Family::Projection => chosen.deeds(|view: ProjectionSummary| deed(view.address)).await,
                    Family::Throttle => chosen.deeds(|throttle: ThrottleInfo| deed(throttle.address)).await,
                    Family::Signal => chosen.deeds(|key: KeyInfo| deed(key.address)).await,
                    _ => chosen.deeds(|entity: EntitySummary| deed(entity.address)).await,
                }
            }
            Self::Key(payload) => {
                let action = signal_to_keys(kind.as_ref(), payload)?;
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

struct Chosen<'a> {
    admin: &'a Admin,
    selection: &'a Selection,
    kind: Option<&'a Kind>,
}

impl Chosen<'_> {
    async fn deeds<T: Listed>(&self, deed: impl Fn(T) -> Option<Deed>) -> Result<Vec<Deed>> {
        let filter = self.selection.filter(self.kind, T::PLURAL, T::FACETS)?;
        let (mut pages, mut deeds) = (Pages::new(self.admin, &filter, usize::MAX), Vec::new());
        let progress = terminal::progress("choosing");
        while let Some(page) = pages.next().await? {
            deeds.extend(page.into_iter().filter_map(&deed));
            progress.set_position(deeds.len() as u64);
        }
        Ok(deeds)
    }
}

pub async fn act(verb: Verb) -> Result<()> {
    let (args, aim) = aim(verb)?;
    let admin = args.store.place.open().await?;
    let engine_reached = admin.health().await?.is_some();
    if !engine_reached
        && matches!(aim, Aim::Key(_) | Aim::Whole(_, Action::Signal { .. } | Action::KeyedSignal { .. }))
    {
        terminal::note("only the engine can check the value's type; `redrive actions` will show a refusal");
    }
    let outcome = args.store.place.outcome_of_action(engine_reached);
    let outcome = if args.dry_run { "would be accepted" } else { outcome };
    let attempt = async |(address, action): Deed| {
        if args.dry_run {
            admin.check(&address, &action).await?;
        } else {
            admin.act(&address, action.clone(), args.reason.as_deref()).await?;
        }
        let caveat = match action {
            Action::Signal { .. } | Action::KeyedSignal { .. } => {
                "; it is paused, and reads the signal when it is resumed"
            }
            Action::Resume if engine_reached && !args.dry_run => "; it is still paused with its parent",
            _ => "",
        };
        let applies = !caveat.is_empty() && admin.run(&address).await.is_ok_and(|run| run.paused);
        let caveat = if applies { caveat } else { "" };
        Ok::<_, Error>(format!("{action} on {address}: {outcome}{caveat}"))
    };
    if let Some(type_name) = &args.target_type {
        let address = find_address(&admin, type_name, args.id.as_deref()).await?;
        terminal::report(attempt(aim.one(&admin, address).await?).await?);
        return Ok(());
    }

    let deeds = aim.many(&admin, &args.selection).await?;
    let (total, mut refused, progress) = (deeds.len(), 0, terminal::progress("acting"));
    let mut results = stream::iter(deeds).map(attempt).buffered(AT_ONCE);
    while let Some(result) = results.next().await {
        match result {
            Ok(line) => progress.suspend(|| terminal::report(line)),
            Err(error @ (Error::Store(_) | Error::OutcomeUnknown(_) | Error::ShuttingDown)) => {
                return Err(error).context(format!("stopped after {} of {total}", progress.position()));
            }
            Err(refusal) => {
                refused += 1;
                progress.suspend(|| terminal::note(refusal));
            }
        }
        progress.inc(1);
    }
    drop(progress);
    match (total, refused) {
        (0, _) => terminal::note("nothing matches"),
        (_, 0) => terminal::note(format_args!("{total} {outcome}")),
        _ => bail!("{refused} of {total} refused; {} {outcome}", total - refused),
    }
    Ok(())
}
