//! Judging what the engine holds in the end against all that the world saw.
//!
//! The numbers in the messages are those of the promises in `docs/guarantees.md`.

use std::collections::BTreeMap;

use redrive::{Outcome, Trigger};

use super::ending::Holdings;
use super::ledger::{Deed, Fact, Feed, TIMERS, is_refused_a_hold};
use super::shop::{ATTEMPTS, Order, RESERVE, ROUTE};
use super::world::{Action, Call, Ending, Facts, Fate, Intent, Op};
use super::{auctions, lockers, operator, renders, repairs, subscriptions, supplier, transfers};

pub fn check(facts: &Facts, held: &Holdings) {
    assert_eq!(facts.breaches, [""; 0]);
    assert!(facts.ticks.values().all(|keys| keys.len() == 1), "4: a tick started two runs");
    nothing_seen_was_lost(facts, held);
    for (op, request) in facts.requests.iter().enumerate() {
        a_request_took_effect_as_it_was_told(facts, held, op, *request);
    }
    for (id, account) in &held.accounts {
        messages_arrived_once_and_in_order(held, id, account);
        only_live_timers_rang(id, account);
    }
    keys_are_stable_and_starts_were_recorded(&facts.calls);
    for (op, outcome) in &held.orders {
        let calls: Vec<_> = facts.calls.iter().filter(|call| call.action.order == *op).collect();
        nothing_confirmed_ran_again(&calls);
        a_run_is_done_or_undone(facts, held, *op, outcome, &calls);
    }
    let orphan = facts.calls.iter().find(|call| !held.orders.contains_key(&call.action.order));
    assert_eq!(orphan, None, "4: a step ran for a run that was never stored");
    subscriptions::check(facts, &held.subscriptions);
    lockers::check(facts, &held.lockers);
    transfers::check(facts, &held.transfers);
    supplier::check(facts);
    auctions::check(facts, &held.auctions);
    renders::check(facts, &held.renders);
    repairs::check(facts, &held.cases);
    operator::check(facts, &held.actions);
}

fn all_facts(held: &Holdings, op: Op) -> impl Iterator<Item = &Fact> {
    held.accounts.values().flatten().filter(move |fact| fact.op == op)
}

fn nothing_seen_was_lost(facts: &Facts, held: &Holdings) {
    let mut fed = BTreeMap::<&str, u64>::new();
    for seen in &facts.sightings {
        let (id, place) = (&*seen.account, seen.place);
        let stored = held.accounts[id].get(place as usize - 1).map(|fact| fact.nonce);
        assert_eq!(
            stored,
            Some(seen.nonce),
            "1, 7: {} saw an event {place} of {id} that is not stored",
            seen.by
        );
        if seen.by == Feed::WITNESS {
            let reached = fed.entry(id).or_default();
            assert!(place <= *reached + 1, "4: the projection skipped to event {place} of {id}");
            *reached = place.max(*reached);
        }
    }
    for (id, account) in &held.accounts {
        assert_eq!(fed.get(id).copied().unwrap_or(0), account.len() as u64, "4: the projection lags on {id}");
    }
}

fn a_request_took_effect_as_it_was_told(
    facts: &Facts,
    held: &Holdings,
    op: Op,
    (intent, mut fate): (Intent, Fate),
) {
    let among = |ops: &[Op]| ops.iter().filter(|other| **other == op).count();
    let effects = match intent {
        Intent::Book => {
            all_facts(held, op).filter(|fact| !matches!(fact.deed, Deed::Receive(_) | Deed::Ring(_))).count()
        }
        Intent::Count => among(&held.counted),
        Intent::Note => among(&held.noted),
        Intent::Start => usize::from(held.orders.contains_key(&op)),
        Intent::Annotate(order) => match held.orders.get(&order) {
            Some(Outcome::Completed(order)) => among(&order.annotations),
            _ => return,
        },
        Intent::Cancel(order) if fate == Fate::Acknowledged => {
            usize::from(matches!(held.orders[&order], Outcome::Compensated(_)))
        }
        Intent::SetTimer(_) => {
            if facts.requests.contains(&(Intent::CancelTimer(op), Fate::Acknowledged)) {
                fate = Fate::Rejected;
            } else if facts.possible(Intent::CancelTimer(op)) > 0 && fate == Fate::Acknowledged {
                fate = Fate::Unknown;
            }
            all_facts(held, op).count()
        }
        // These show only through another request, or are checked by their feature's module.
        _ => return,
    };
    assert_allowed(op, (intent, fate), effects);
}

/// Checks that request `op`, which took effect this many times, was told the truth.
pub fn assert_effects(facts: &Facts, op: Op, effects: usize) {
    assert_allowed(op, facts.requests[op], effects);
}

fn assert_allowed(op: Op, (intent, fate): (Intent, Fate), effects: usize) {
    let allowed = match fate {
        Fate::Acknowledged => 1..=1,
        Fate::Unknown => 0..=1,
        Fate::Rejected => 0..=0,
    };
    assert!(
        allowed.contains(&effects),
        "1, 7, 8: request {op}, {intent:?}, is {fate:?} and took effect {effects} times"
    );
}

fn messages_arrived_once_and_in_order(held: &Holdings, sender: &str, account: &[Fact]) {
    let ops = |facts: &[Fact], deed: Deed| {
        Vec::from_iter(facts.iter().filter(|fact| fact.deed == deed).map(|fact| fact.op))
    };
    for (target, inbox) in &held.accounts {
        let (sent, received) =
            (ops(account, Deed::Send((*target).into())), ops(inbox, Deed::Receive(sender.into())));
        assert_eq!(sent, received, "3, 4: what {sender} sent to {target} is not what arrived");
    }
}

fn only_live_timers_rang(id: &str, account: &[Fact]) {
    let mut live = BTreeMap::new();
    for Fact { op, deed, time, .. } in account {
        match deed {
            Deed::Send(_) => drop(live.insert(op.to_string(), (op, time))),
            Deed::Arm(name, due) => drop(live.insert(name.clone(), (op, due))),
            Deed::Disarm(name) => drop(live.remove(name)),
            Deed::Ring(name) => {
                let set = live.remove(name);
                if name == TIMERS[0] {
                    live.remove(TIMERS[1]);
                }
                assert!(
                    set.is_some_and(|(by, due)| by == op && due <= time),
                    "3: {id} rang for {op} at {time}, with {set:?} set"
                );
            }
            _ => {}
        }
    }
    assert!(live.is_empty(), "3: timers of {id} never rang: {live:?}");
}

fn keys_are_stable_and_starts_were_recorded(calls: &[Call]) {
    let (mut last, mut owners) = (BTreeMap::<_, &Call>::new(), BTreeMap::new());
    for call in calls {
        let what = (call.action, call.undo);
        assert_eq!(*owners.entry(&call.key).or_insert(what), what, "4: two actions share a key");
        if let Some(earlier) = last.insert(what, call) {
            assert_eq!(earlier.key, call.key, "4: {what:?} changed its key");
            // Only a stored start moves the count on.
            assert!(earlier.attempt < call.attempt, "4: {earlier:?} ran before its start was stored");
        }
    }
}

fn nothing_confirmed_ran_again(calls: &[&Call]) {
    let stage =
        |call: &&Call| (call.undo, if call.undo { u8::MAX - call.action.stage } else { call.action.stage });
    assert!(calls.is_sorted_by_key(stage), "4, 6: steps or undos ran out of order: {calls:#?}");
    let last_ending =
        |action| calls.iter().rfind(|call| call.action == action && !call.undo).map(|call| call.ending);
    for call in calls {
        let source = if call.undo { call.action } else { Action { stage: RESERVE, part: 0, ..call.action } };
        if let Some(given) = call.given {
            assert_eq!(
                last_ending(source),
                Some(Ending::Returned(given)),
                "2: {call:?} got an output that was not kept"
            );
        }
    }
}

fn a_run_is_done_or_undone(
    facts: &Facts,
    held: &Holdings,
    op: Op,
    outcome: &Outcome<Order>,
    calls: &[&Call],
) {
    let endings = |action: Action, undo: bool| {
        calls.iter().filter(move |call| call.action == action && call.undo == undo).map(|call| call.ending)
    };
    let succeeded = |action, undo| matches!(endings(action, undo).next_back(), Some(Ending::Returned(_)));
    let holds: Vec<_> = all_facts(held, op).map(|fact| &fact.deed).collect();
    match outcome {
        Outcome::Completed(_) => {
            let whole =
                ROUTE.iter().all(|&(stage, part)| succeeded(Action { order: op, stage, part }, false));
            assert!(
                whole && calls.iter().all(|call| !call.undo),
                "5, 6: order {op} completed after {calls:#?}"
            );
            assert_eq!(holds, [&Deed::Hold], "4: order {op}");
        }
        Outcome::Compensated(cause) => {
            let gave_up = |call: &&Call| {
                let failures = endings(call.action, false).filter(|ending| *ending == Ending::Failed);
                !call.undo && call.ending == Ending::Rejected || failures.count() >= ATTEMPTS as usize
            };
            let justified = match cause.trigger {
                Trigger::Cancelled => facts.possible(Intent::Cancel(op)) > 0,
                _ => is_refused_a_hold(op) || calls.iter().any(gave_up),
            };
            assert!(justified, "5, 6: order {op} was undone for no reason ({cause}): {calls:#?}");
            for call in
                calls.iter().filter(|call| !matches!(call.ending, Ending::Rejected | Ending::Deferred))
            {
                assert!(
                    succeeded(call.action, true),
                    "5: {:?} may have applied, and was not undone: {calls:#?}",
                    call.action
                );
            }
            assert!(
                holds.is_empty() || holds == [&Deed::Hold, &Deed::Release],
                "4, 5: order {op} left {holds:?}"
            );
        }
        other => panic!("5, 6: order {op} is {other:?}"),
    }
}
