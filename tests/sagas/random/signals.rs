//! What a plan promises about signals and requests.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::key_of;
use super::route::{Part, Wait};
use super::saga::{CLAIM_WITHIN, PAID, WAIT_WITHIN};
use super::scenario::Ending;
use super::stage::Payment;
use crate::support::{ADD, GO, Outcome, Signal};

type Waits<'a> = BTreeMap<&'a str, &'a Wait>;

pub fn check(ending: &Ending, whole: &Part) {
    let Ending { data, sent, trace, .. } = ending;
    let waits =
        Waits::from_iter(whole.all().into_iter().filter_map(Part::wait).map(|wait| (&*wait.label, wait)));
    assert!(sent.added.starts_with(&data.folded), "signals were folded out of order");
    assert_eq!(
        data.folded.len() + unread(ending, ADD),
        sent.added.len(),
        "a signal is neither folded nor shown"
    );
    for (label, value) in &trace.takes {
        let is_its_own = match waits[&**label].keyed {
            true => sent.paid.iter().any(|paid| paid.value == *value && paid.key == key_of(label)),
            false => sent.go.contains(value),
        };
        assert!(is_its_own, "{label} took {value}, which was not for it");
    }
    let (to_run, by_key): (Vec<&Payment>, Vec<_>) = sent.paid.iter().partition(|paid| paid.to_run);
    check_sent_to_run(ending, &waits, GO, &sent.go);
    check_sent_to_run(ending, &waits, PAID, &Vec::from_iter(to_run.iter().map(|paid| paid.value)));
    check_sent_by_key(ending, &waits, &by_key);
    check_misses(ending, &waits);
    check_keyless_waits(ending, whole, &waits);
    check_requests(ending);
}

fn unread(ending: &Ending, signal: Signal<i64>) -> usize {
    let mut counts = ending.detail.unread_signals.iter();
    counts.find(|(name, _)| name == signal.name()).map_or(0, |(_, count)| *count)
}

fn times_kept(ending: &Ending, value: i64) -> usize {
    ending.data.taken.iter().filter(|(_, taken)| *taken == value).count()
}

/// Whether a wait may have used the value up in an item or a child whose data never came back.
fn may_be_spent(ending: &Ending, waits: &Waits<'_>, value: i64) -> bool {
    let takers = ending.trace.takes.iter().filter(|(_, taken)| *taken == value);
    takers
        .map(|(label, _)| waits[&**label])
        .any(|wait| !wait.gives_back && !wait.path.is_empty() && !ending.data.absorbed.contains(&wait.path))
}

fn check_sent_to_run(ending: &Ending, waits: &Waits<'_>, signal: Signal<i64>, values: &[i64]) {
    assert!(values.iter().all(|value| times_kept(ending, *value) <= 1), "a signal was taken twice");
    let left = Vec::from_iter(values.iter().filter(|value| times_kept(ending, **value) == 0));
    let unspent = left.iter().filter(|value| !may_be_spent(ending, waits, ***value)).count();
    let unread = unread(ending, signal);
    assert!(
        (unspent..=left.len()).contains(&unread),
        "{left:?} of {signal:?} are not kept, and {unread} are unread"
    );
}

fn check_sent_by_key(ending: &Ending, waits: &Waits<'_>, payments: &[&Payment]) {
    let is_sent =
        |left: &(String, i64)| payments.iter().any(|paid| (paid.key, paid.value) == (&left.0, left.1));
    assert!(ending.at_keys.iter().chain(&ending.handed_over).all(is_sent), "a key had what it was not sent");
    assert!(!ending.has_handler || ending.at_keys.is_empty(), "the handler was not given a value");
    for Payment { value, .. } in payments {
        let left = ending.at_keys.iter().chain(&ending.handed_over).filter(|(_, left)| left == value);
        let places = times_kept(ending, *value) + left.count();
        assert!(
            places == 1 || places == 0 && may_be_spent(ending, waits, *value),
            "{value} is in {places} places"
        );
    }
}

/// No wait misses its deadline while a value for it lies untouched.
fn check_misses(ending: &Ending, waits: &Waits<'_>) {
    let is_untouched = |paid: &&Payment| ending.trace.takes.iter().all(|(_, value)| *value != paid.value);
    for paid in ending.sent.paid.iter().filter(is_untouched) {
        for miss in ending.trace.misses.iter().filter(|miss| key_of(&miss.label) == paid.key) {
            let is_in_reach = match paid.to_run {
                true => waits[&*miss.label].level == 0,
                false => !ending.has_handler || miss.ended < paid.sent + CLAIM_WITHIN,
            };
            let is_in_time = paid.acknowledged < miss.began + WAIT_WITHIN;
            assert!(!is_in_reach || !is_in_time, "{} missed {}", miss.label, paid.value);
        }
    }
}

fn check_keyless_waits(ending: &Ending, whole: &Part, waits: &Waits<'_>) {
    let is_keyless = |name: &String| waits.values().any(|wait| wait.name == *name && !wait.keyed);
    let mut since_refusal = ending.detail.history.iter().skip(ending.sent.refused_at.unwrap_or(usize::MAX));
    assert!(
        !since_refusal.any(|entry| entry.node.as_ref().is_some_and(is_keyless)),
        "a signal was refused before a wait for it"
    );
    // A loser may give back a value after a later one has been taken.
    if matches!(ending.outcome, Outcome::Completed(_)) && whole.races().is_empty() {
        let go = &ending.sent.go;
        let taken = BTreeSet::from_iter(go.iter().filter(|value| times_kept(ending, **value) > 0));
        assert!(go.iter().take(taken.len()).eq(taken), "a wait passed over a signal");
    }
}

fn check_requests(ending: &Ending) {
    let accepted = ending.sent.requests.iter().filter_map(|(value, answer)| Some((*value, answer.ok()?)));
    assert_eq!(
        Vec::from_iter(accepted),
        Vec::from_iter(ending.data.changes.iter().copied().zip(1..)),
        "the data has other changes than were accepted"
    );
}
