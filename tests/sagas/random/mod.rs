//! Random plans under random failures, signals, cancels and crashes, held against a model.
//!
//! `REDRIVE_SEEDS=0..5000 cargo test --test sagas random` runs that range of seeds.

mod model;
mod plan;
mod scenario;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ops::Range;

use redrive::admin::{NodeRole, RunDetail};

use self::model::{END, Model, Part};
use self::plan::Data;
use self::scenario::Ending;
use self::world::Reply;
use crate::support::{ADD, GO, Outcome, Signal, Trigger};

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
                eprintln!("{:?}\n{:?}", ending.plans, ending.outcome);
            }
            eprintln!("repeat this with REDRIVE_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

/// Returns how the run ended, in a word.
fn check(ending: &Ending) -> &'static str {
    let Ending { plans, trace, outcome, data, skipped, .. } = ending;
    let model = Model::new(trace, skipped);
    let whole = Part::Line((0..plans.rounds).map(|round| Part::round(plans, round)).collect());
    model.check(&whole);
    for past in (0..data.round).map(|round| Part::round(plans, round)) {
        assert!(
            model.is_passed(&past, END) && !model.was_compensated(&past),
            "a round that is over was not whole"
        );
    }
    check_asks(ending, &whole);
    check_signals(ending, data);
    match outcome {
        Outcome::Completed(_) => {
            assert!(!ending.cancelled && data.round == plans.rounds);
            assert_eq!(data.folded, ending.added, "`on_signal` missed or repeated a signal");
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
            let round = Part::round(plans, data.round);
            assert!(model.is_undone(&round, END), "something that may have applied is not undone");
            let is_listed =
                |name: &str| cause.not_undone.iter().any(|listed| listed.rsplit('/').next() == Some(name));
            assert!(skipped.iter().all(|name| is_listed(name)), "a skipped undo is not listed");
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

fn check_signals(ending: &Ending, data: &Data) {
    assert!(ending.added.starts_with(&data.folded), "signals were folded out of order");
    let taken = BTreeSet::from_iter(&data.taken);
    assert!(taken.len() == data.taken.len() && taken.iter().all(|value| ending.sent.contains(value)));
    let RunDetail { unread_signals, history, plan, .. } = &ending.detail;
    let unread = |signal: Signal<i64>| {
        unread_signals.iter().find(|(name, _)| name == signal.name()).map_or(0, |(_, count)| *count)
    };
    assert_eq!(data.folded.len() + unread(ADD), ending.added.len(), "a signal is neither folded nor shown");
    let is_wait = |name: &String| plan.iter().any(|node| node.name == *name && node.role == NodeRole::Wait);
    let mut since_refusal = history.iter().skip(ending.refused_at.unwrap_or(usize::MAX));
    assert!(
        !since_refusal.any(|entry| entry.node.as_ref().is_some_and(is_wait)),
        "a signal was refused before a wait for it"
    );
    if matches!(ending.outcome, Outcome::Completed(_)) {
        assert_eq!(taken.len() + unread(GO), ending.sent.len(), "a signal is neither taken nor shown");
        assert!(ending.sent.iter().take(taken.len()).eq(taken), "a wait passed over a signal");
    }
}

#[test]
fn random_runs_keep_every_promise() {
    let mut tally = BTreeMap::<_, usize>::new();
    for seed in seeds() {
        let _witness = Witness(seed, None);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let ending = runtime.unwrap().block_on(scenario::play(seed));
        let _witness = Witness(seed, Some(&ending));
        let trace = &ending.trace;
        let counts = [
            (check(&ending), 1),
            ("calls", trace.calls.len()),
            ("upsets", trace.upsets),
            ("retries", trace.retries),
            ("refused signals", usize::from(ending.refused_at.is_some())),
            ("unread signals", ending.detail.unread_signals.len()),
            ("skips", ending.skipped.len()),
        ];
        counts.into_iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
    }
    println!("{tally:?}");
    assert!(seeds().count() < 200 || tally.len() == 9 && tally.values().all(|count| *count > 0));
}
