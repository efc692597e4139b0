//! One throttle's permits, and what it knows of its queue. Nothing here does I/O or reads a clock.
//!
//! The queue is in the store. The ledger only knows where the dispatcher must look, and whether a
//! newcomer can have a permit without passing anyone. For each stored waiter, one of these holds:
//! it has been offered a permit; its key is parked; its key is hinted; or there is a backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redrive_core::Timestamp;
use redrive_core::message::ThrottleLimits;

use super::window::Window;
use crate::stored::throttle::{Overrides, Starts};

/// With more keys to look at, the whole queue is walked instead.
const MOST_HINTS: usize = 1024;

/// What a permit that is out is used for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Unstarted,
    Attempt,
    WholeRun,
}

#[derive(Default)]
struct KeyState {
    held: usize,
    /// Those of them whose attempts are running.
    attempts: usize,
    /// Waiters on their way into the queue, or in it and not looked at.
    expected: usize,
    /// It was at its own limit with waiters left, so a permit that comes back is for them.
    is_parked: bool,
}

/// Waiters whose rows are stored, and who are still counted as expected.
#[derive(Clone, Copy, Default)]
struct Arrived {
    all: usize,
    competing: usize,
}

/// Someone who was refused, and is about to be in the queue.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    /// It would take the next permit, as one whose key is at its limit would not.
    is_competing: bool,
    undo: bool,
}

/// Where the dispatcher must look for waiters.
#[derive(Default)]
pub(super) struct Search {
    /// At every key.
    pub(super) is_backlog: bool,
    hints: BTreeMap<Arc<str>, Arrived>,
    pub(super) may_have_undos: bool,
}

impl Search {
    pub(super) fn hinted_keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.hints.keys()
    }

    fn is_due(&self) -> bool {
        self.is_backlog || !self.hints.is_empty()
    }
}

/// What a search found, besides those to whom it offered permits.
#[derive(Default)]
pub(super) struct Findings {
    /// Keys that have more waiters.
    pub(super) left_waiting: BTreeSet<Arc<str>>,
    /// It stopped before it had looked everywhere.
    pub(super) is_partial: bool,
    pub(super) saw_undos: bool,
}

pub(super) enum Next {
    Search(Search),
    /// Nothing can be admitted before the ledger changes, or before this instant.
    Wait {
        until: Option<Timestamp>,
    },
}

pub(super) struct Ledger {
    declared: ThrottleLimits,
    overrides: Overrides,
    pub(super) held: usize,
    /// Permits whose attempts have not begun. Each counts against the rate, and keeps a run in memory.
    unstarted: usize,
    most_unstarted: usize,
    window: Window,
    keys: BTreeMap<Arc<str>, KeyState>,
    competing: usize,
    next_search: Search,
    is_walking_backlog: bool,
}

impl Ledger {
    pub(super) fn new(
        declared: ThrottleLimits,
        most_unstarted: usize,
        window: Window,
        has_waiters: bool,
    ) -> Self {
        Self {
            declared,
            overrides: Overrides::default(),
            held: 0,
            unstarted: 0,
            most_unstarted,
            window,
            keys: BTreeMap::new(),
            competing: 0,
            next_search: Search { is_backlog: has_waiters, may_have_undos: has_waiters, ..Search::default() },
            is_walking_backlog: false,
        }
    }

    pub(super) fn limits(&self) -> ThrottleLimits {
        self.overrides.limits.over(self.declared)
    }

    pub(super) fn set_overrides(&mut self, overrides: Overrides) {
        if std::mem::replace(&mut self.overrides, overrides) != overrides {
            // A parked key may be under its limit now.
            self.next_search.is_backlog |= self.keys.values().any(|key| key.is_parked);
        }
    }

    /// Notes that anyone may be waiting, as when the node has taken over more runs.
    pub(super) fn expect_backlog(&mut self) {
        (self.next_search.is_backlog, self.next_search.may_have_undos) = (true, true);
    }

    /// Whether someone may be waiting whom a free permit would admit.
    pub(super) fn has_work(&self) -> bool {
        self.next_search.is_due()
    }

    pub(super) fn may_have_waiters(&self) -> bool {
        self.has_work()
            || self.is_walking_backlog
            || self.keys.values().any(|key| key.is_parked || key.expected > 0)
    }

    /// The key of each attempt that is running.
    pub(super) fn attempts(&self) -> impl Iterator<Item = &Arc<str>> {
        self.keys.iter().flat_map(|(key, state)| std::iter::repeat_n(key, state.attempts))
    }

    /// How many more permits there are, over all keys. `now` is read only under a rate.
    pub(super) fn room(&mut self, now: &dyn Fn() -> Timestamp) -> usize {
        let limits = self.limits();
        let by_concurrency = limits.at_once.map_or(usize::MAX, |most| most.saturating_sub(self.held));
        let by_rate = limits.rate.map_or(usize::MAX, |(most, period)| {
            most.saturating_sub(self.unstarted + self.window.count(now(), period))
        });
        let room = by_concurrency.min(by_rate).min(self.most_unstarted.saturating_sub(self.unstarted));
        if self.overrides.paused { 0 } else { room }
    }

    pub(super) fn room_of(&self, key: &str) -> usize {
        let held = || self.keys.get(key).map_or(0, |key| key.held);
        self.limits().at_once_per_key.map_or(usize::MAX, |most| most.saturating_sub(held()))
    }

    fn update(&mut self, key: &Arc<str>, change: impl FnOnce(&mut KeyState)) {
        // Every core would otherwise count references to the one key that a busy saga has.
        let state = match self.keys.get_mut(key) {
            Some(state) => state,
            None => self.keys.entry(key.clone()).or_default(),
        };
        change(state);
        if state.held == 0 && state.expected == 0 && !state.is_parked {
            self.keys.remove(key);
        }
    }

    /// Counts one more permit, whether or not there is room.
    pub(super) fn hand_out(&mut self, key: &Arc<str>) {
        self.held += 1;
        self.unstarted += 1;
        self.update(key, |key| key.held += 1);
    }

    /// Gives a newcomer a permit if there is one left over for it after all who came before.
    pub(super) fn take(
        &mut self,
        key: &Arc<str>,
        undo: bool,
        now: &dyn Fn() -> Timestamp,
    ) -> Result<(), Expected> {
        let (expected, is_parked) =
            self.keys.get(key).map_or((0, false), |key| (key.expected, key.is_parked));
        let is_competing = !is_parked && self.room_of(key) > expected;
        let has_backlog = self.next_search.is_backlog || self.is_walking_backlog;
        if is_competing && !has_backlog && self.room(now) > self.competing {
            self.hand_out(key);
            return Ok(());
        }
        self.competing += usize::from(is_competing);
        self.update(key, |key| key.expected += 1);
        Err(Expected { is_competing, undo })
    }

    /// The commit that would store the waiter has ended.
    pub(super) fn arrive(&mut self, key: &Arc<str>, expected: Expected) {
        self.next_search.may_have_undos |= expected.undo;
        self.look_at(key, Arrived { all: 1, competing: usize::from(expected.is_competing) });
    }

    /// Has the dispatcher look at the waiters of `key`.
    pub(super) fn hint(&mut self, key: &Arc<str>, undo: bool) {
        self.next_search.may_have_undos |= undo;
        self.look_at(key, Arrived::default());
    }

    fn look_at(&mut self, key: &Arc<str>, arrived: Arrived) {
        let hints = &mut self.next_search.hints;
        if hints.len() < MOST_HINTS || hints.contains_key(key) {
            let hint = hints.entry(key.clone()).or_default();
            hint.all += arrived.all;
            hint.competing += arrived.competing;
        } else {
            self.next_search.is_backlog = true;
            self.stop_expecting(key, arrived);
        }
    }

    fn stop_expecting(&mut self, key: &Arc<str>, arrived: Arrived) {
        self.competing -= arrived.competing;
        self.update(key, |key| {
            key.expected -= arrived.all;
            key.is_parked = false;
        });
    }

    /// The attempt or the run that has a permit begins now.
    pub(super) fn start(&mut self, key: &Arc<str>, used: Use, now: &dyn Fn() -> Timestamp) {
        if let Some((rate, _)) = self.limits().rate {
            self.window.add(now(), rate);
        }
        self.put_to_use(key, used);
    }

    /// A permit was held before this tenure, so it counts as started and not against the rate.
    pub(super) fn restore_permit(&mut self, key: &Arc<str>, used: Use) {
        self.hand_out(key);
        self.put_to_use(key, used);
    }

    fn put_to_use(&mut self, key: &Arc<str>, used: Use) {
        self.unstarted -= 1;
        self.update(key, |key| key.attempts += usize::from(used == Use::Attempt));
    }

    /// The row that keeps a start across a restart, if there is a rate.
    pub(super) fn row_for_start(&mut self, now: Timestamp) -> Option<Starts> {
        self.limits().rate.map(|(rate, _)| self.window.next_row(now, rate))
    }

    pub(super) fn give_back(&mut self, key: &Arc<str>, used: Use) {
        self.held -= 1;
        self.unstarted -= usize::from(used == Use::Unstarted);
        let mut is_parked = false;
        self.update(key, |key| {
            key.held -= 1;
            key.attempts -= usize::from(used == Use::Attempt);
            is_parked = key.is_parked;
        });
        if is_parked {
            self.hint(key, false);
        }
    }

    /// What the dispatcher does next. A search must be handed back to [`end_search`](Self::end_search).
    pub(super) fn next(&mut self, now: &dyn Fn() -> Timestamp) -> Next {
        if !self.has_work() {
            return Next::Wait { until: None };
        }
        if self.room(now) == 0 {
            let period = self.limits().rate.map(|(_, period)| period).filter(|_| !self.overrides.paused);
            return Next::Wait { until: period.and_then(|period| self.window.next_expiry(period)) };
        }
        self.is_walking_backlog = self.next_search.is_backlog;
        Next::Search(std::mem::take(&mut self.next_search))
    }

    pub(super) fn end_search(&mut self, search: Search, findings: Findings, now: &dyn Fn() -> Timestamp) {
        self.is_walking_backlog = false;
        self.next_search.is_backlog |= findings.is_partial;
        self.next_search.may_have_undos |=
            findings.saw_undos || (findings.is_partial && search.may_have_undos);
        for (key, arrived) in search.hints {
            self.stop_expecting(&key, arrived);
        }
        let is_full = self.room(now) == 0;
        for key in findings.left_waiting {
            if is_full && self.room_of(&key) > 0 {
                self.next_search.is_backlog = true;
                continue;
            }
            // Parked in either case, so that no newcomer of the key passes its waiters.
            self.update(&key, |key| key.is_parked = true);
            if self.room_of(&key) > 0 {
                self.hint(&key, false);
            }
        }
    }
}
