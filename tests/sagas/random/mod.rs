//! Random plans under random failures, signals, requests, cancels and crashes, held against a model.
//! Runs that are also repaired and migrated have no route that is known beforehand, and are held against
//! rules on their effects.
//!
//! `REDRIVE_SEEDS=0..5000 cargo test --test sagas random` runs that range of seeds.

mod effects;
mod model;
mod plan;
mod repairs;
mod route;
mod saga;
mod scenario;
mod signals;
mod stage;
mod stops;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ops::Range;

use redrive::{FailureKind, Stop};

use self::model::{END, Model};
use self::route::Part;
use self::scenario::Ending;
use self::world::Reply;
use crate::support::{Outcome, Trigger};

fn seeds() -> Range<u64> {
    let Ok(range) = env::var("REDRIVE_SEEDS") else { return 0..200 };
    let bound = |text: &str| text.trim().parse().expect("REDRIVE_SEEDS is two whole numbers, as in 0..100");
    let (start, end) = range.split_once("..").expect("REDRIVE_SEEDS is a range, as in 0..100");
    bound(start)..bound(end)
}

/// Says which seed failed, and what happened under it.
struct Witness<'a>(u64, Option<&'a Ending>);

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (moment, call) in self.1.iter().flat_map(|ending| &ending.trace.calls).enumerate() {
                eprintln!("{moment}: {call:?}");
            }
            if let Some(ending) = self.1 {
                let Ending { plans, outcome, data, sent, trace, .. } = ending;
                eprintln!(
                    "{plans:?}\n{outcome:?}\n{data:?}\n{sent:?}\n{:?}\n{:?}",
                    trace.verdicts, trace.takes
                );
            }
            eprintln!("repeat this with REDRIVE_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

/// Returns how the run ended, in a word.
fn check(ending: &Ending) -> &'static str {
    let Ending { plans, trace, outcome, data, skipped, .. } = ending;
    let model = Model::new(trace, skipped);
    let whole = Part::Line((0..plans.rounds).map(|round| Part::round(plans, trace, round)).collect());
    model.check(&whole);
    let last_round = u32::try_from(ending.detail.restarts).unwrap();
    for past in (0..last_round).map(|round| Part::round(plans, trace, round)) {
        assert!(
            model.is_passed(&past, END) && !model.was_compensated(&past),
            "a round that is over was not whole"
        );
    }
    check_asks(ending, &whole);
    check_data(ending, &whole);
    signals::check(ending, &whole);
    stops::check(ending, &model, &whole);
    let is_listed =
        |name: &str| ending.detail.not_undone.iter().any(|listed| listed.rsplit('/').next() == Some(name));
    assert!(skipped.iter().all(|name| is_listed(name)), "a skipped undo is not listed");
    match outcome {
        Outcome::Completed(_) => {
            assert!(ending.cancelled.is_none() && data.rounds_done == plans.rounds);
            assert_eq!(data.folded, ending.sent.added, "`on_signal` missed or repeated a signal");
            let kept = BTreeSet::from_iter(&data.kept);
            assert_eq!(kept.len(), data.kept.len(), "an output was kept twice");
            for work in whole.works() {
                let done = model.is_done(work, END);
                // A child that was compensated gives back no data, not even of steps with no undo.
                assert!(kept.contains(&work.label) == done || done && !work.options.undo, "{}", work.label);
            }
            "completed"
        }
        Outcome::Compensated(cause) => {
            let round = Part::round(plans, trace, last_round);
            assert!(model.is_undone(&round, END), "something that may have applied is not undone");
            assert_eq!(cause.not_undone, ending.detail.not_undone);
            for work in round.works().into_iter().filter(|work| !work.options.undo) {
                let in_doubt = model.may_have_applied(work, END) && !model.is_done(work, END);
                assert!(!in_doubt || is_listed(&work.name), "{} is not listed", work.label);
            }
            let Trigger::Failed(failure) = &cause.trigger else {
                assert!(ending.cancel_sent && cause.trigger == Trigger::Cancelled);
                return "cancelled";
            };
            let mishap = |label: &str| {
                trace
                    .calls
                    .iter()
                    .any(|call| call.label.as_deref() == Some(label) && call.reply != Reply::Done)
            };
            let instances =
                Vec::from_iter(round.works().into_iter().filter(|work| work.name == failure.step));
            assert!(
                instances.is_empty() || instances.iter().any(|work| mishap(&work.label)),
                "it failed for nothing"
            );
            let is_exhausted = failure.kind == FailureKind::OutOfAttempts;
            assert!(!is_exhausted || !plans.stops_at(&failure.step), "it was undone instead of being stuck");
            assert!(model.may_have_failed(&round), "it failed though all was made up for");
            "failed"
        }
        other => panic!("the run is left {other:?}"),
    }
}

/// Whatever an entity decided on again after a crash, it stored once.
fn check_asks(ending: &Ending, whole: &Part) {
    let asks =
        BTreeSet::from_iter(whole.works().into_iter().filter(|work| work.is_ask).map(|work| &work.label));
    let granted = ending.trace.calls.iter().filter(|call| call.reply == Reply::Done);
    let granted = granted
        .filter_map(|call| Some((call.label.clone().filter(|label| asks.contains(label))?, call.undo)));
    let mut stored = ending.register.clone();
    stored.sort();
    assert_eq!(stored, Vec::from_iter(BTreeSet::from_iter(granted)));
}

/// The data has nothing of a branch that has not won.
fn check_data(ending: &Ending, whole: &Part) {
    let (data, lasting) = (&ending.data, whole.lasting());
    let is_lasting = |label: &String| {
        lasting.iter().any(|part| match part {
            Part::Work(work) => work.label == *label,
            Part::Wait(wait) => wait.label == *label,
            _ => false,
        })
    };
    let mut labels = data.kept.iter().chain(data.taken.iter().map(|(label, _)| label));
    assert_eq!(labels.find(|label| !is_lasting(label)), None, "the data of a loser was kept");
    let races = lasting.iter().filter_map(|part| part.race());
    let mut won =
        BTreeSet::from_iter(races.filter_map(|race| Some((race.label.clone(), race.verdict?.winner?))));
    assert!(data.won.iter().all(|win| won.remove(win)), "the data is not the winner's");
}

/// How often each thing that the checks are about has happened.
fn counts(ending: &Ending) -> [(&'static str, usize); 19] {
    let Ending { trace, sent, data, .. } = ending;
    let verdicts = || trace.verdicts.values().flatten();
    let told =
        |stop| trace.calls.iter().filter(|call| call.told.is_some_and(|(told, _)| told == stop)).count();
    let kept = |to_run| {
        let paid = sent.paid.iter().filter(|paid| paid.to_run == to_run);
        paid.filter(|paid| data.taken.iter().any(|(_, value)| *value == paid.value)).count()
    };
    [
        ("calls", trace.calls.len()),
        ("upsets", trace.upsets),
        ("retries", trace.retries),
        ("skips", ending.skipped.len()),
        ("refused signals", usize::from(sent.refused_at.is_some())),
        ("unread signals", ending.detail.unread_signals.len()),
        ("keyed values taken from the run", kept(true)),
        ("keyed values claimed", kept(false)),
        ("values left at keys", ending.at_keys.len()),
        ("values handed over", ending.handed_over.len()),
        ("missed keyed waits", trace.misses.len()),
        ("accepted requests", data.changes.len()),
        ("refused requests", sent.requests.len() - data.changes.len()),
        ("races won", verdicts().filter(|verdict| verdict.winner.is_some()).count()),
        ("races failed", verdicts().filter(|verdict| verdict.winner.is_none()).count()),
        ("told of a lost race", told(Stop::LostRace)),
        ("told of a cancel", told(Stop::Cancelled)),
        ("told of an operator", told(Stop::Operator)),
        ("resumed attempts", trace.calls.iter().filter(|call| call.resumed.is_some()).count()),
    ]
}

fn on_paused_clock<T>(scenario: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(scenario)
}

#[test]
fn random_runs_keep_every_promise() {
    let mut tally = BTreeMap::<_, usize>::new();
    for seed in seeds() {
        let _witness = Witness(seed, None);
        let ending = on_paused_clock(scenario::play(seed));
        let _witness = Witness(seed, Some(&ending));
        for (what, count) in [(check(&ending), 1)].into_iter().chain(counts(&ending)) {
            *tally.entry(what).or_default() += count;
        }
    }
    println!("{tally:?}");
    assert!(seeds().count() < 200 || tally.len() == 22 && tally.values().all(|count| *count > 0));
}

#[test]
fn random_repairs_keep_every_promise() {
    let mut tally = BTreeMap::<_, usize>::new();
    for seed in seeds() {
        let _witness = Witness(seed, None);
        for what in on_paused_clock(repairs::play(seed)) {
            *tally.entry(what).or_default() += 1;
        }
    }
    println!("{tally:?}");
    assert!(seeds().count() < 200 || repairs::EXPECTED.iter().all(|what| tally.contains_key(*what)));
}
