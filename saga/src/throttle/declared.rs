//! The throttles that a build declares, and the checks of them that `open` makes.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redrive_core::message::ThrottleLimits;
use redrive_core::{Address, Error, Limit, Limits};
use serde::{Deserialize, Serialize};

use crate::plan::throttle::{Need, Needs};
use crate::stored::throttle::{self, Overrides};
use crate::{Definition, Throttle};

/// Every throttle of a build, with its limits.
#[derive(Debug, Default)]
pub struct Declared {
    pub(super) limits: BTreeMap<Address, ThrottleLimits>,
    /// For those that have one, the [`Declaration::ring`].
    rings: BTreeMap<Address, String>,
    /// `Limit::Steps`.
    pub(super) steps: usize,
}

/// What a build says of one throttle. It is stored, for tools that lack the build's code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Declaration {
    pub(crate) limits: ThrottleLimits,
    /// How its holders could wait for each other, if an operator limited how many there are.
    pub(crate) ring: Option<String>,
}

impl Declaration {
    /// The part of `overrides` that is in force. An earlier build may have accepted more.
    pub(crate) fn allowed(&self, mut overrides: Overrides) -> Overrides {
        if self.ring.is_some() {
            (overrides.limits.at_once, overrides.limits.at_once_per_key) = (None, None);
        }
        overrides
    }

    /// The limits that are in force under `overrides`. A type's share of `Limit::Steps` follows that limit.
    pub(crate) fn limits_under(&self, throttle: &Address, overrides: ThrottleLimits) -> ThrottleLimits {
        let mut declared = self.limits;
        if *throttle == throttle::of_all_steps() && declared.at_once_per_key.is_some() {
            declared.at_once_per_key = overrides.over(declared).at_once.map(share_of_a_type);
        }
        overrides.over(declared)
    }
}

/// One type cannot take the last sixteenth, so steps that hang or wait for other types stop no other.
fn share_of_a_type(steps: usize) -> usize {
    steps - steps / 16
}

/// For each throttle, those that something waits for while it holds that one, each with who does.
type Edges<'a> = BTreeMap<&'a Address, BTreeMap<&'a Address, String>>;

impl Declared {
    /// Gathers the throttles of `sagas`, and gives those in `configured` their limits from there.
    pub fn new(sagas: &[Arc<Definition>], configured: &[Throttle], limits: &Limits) -> Result<Self, Error> {
        let mut declared = Self { steps: limits.get(Limit::Steps), ..Self::default() };
        for need in
            sagas.iter().flat_map(|saga| saga.step_needs().chain([&saga.needs])).flat_map(|needs| &needs.list)
        {
            declared.add(need, limits)?;
        }
        for throttle in configured {
            let address = throttle.address();
            let unused = || {
                Error::invalid(
                    &address,
                    "no registered saga or job takes it; check the name, or leave it out",
                )
            };
            *declared.limits.get_mut(&address).ok_or_else(unused)? = throttle.limits;
        }
        if let Some((address, fault)) =
            declared.limits.iter().find_map(|(address, limits)| Some((address, limits.fault()?)))
        {
            return Err(Error::invalid(address, fault));
        }
        let is_held = |throttle: &Address| declared.limits[throttle].bounds_concurrency();
        if let Some((start, ring)) = rings(&edges(sagas, is_held)).next() {
            let reason = format!(
                "its holders could wait for each other for ever: {ring}; give the inner work a throttle of its own"
            );
            return Err(Error::invalid(start, reason));
        }
        // An operator's limit makes runs hold a throttle that was only a rate. Any may get one.
        declared.rings = rings(&edges(sagas, |_| true))
            .filter(|(start, _)| !is_held(start))
            .map(|(start, ring)| (start.clone(), ring))
            .collect();
        if !sagas.is_empty() {
            let mut all_steps = ThrottleLimits::NONE;
            all_steps.at_once = Some(declared.steps);
            all_steps.at_once_per_key = (sagas.len() > 1).then_some(share_of_a_type(declared.steps));
            declared.limits.insert(throttle::of_all_steps(), all_steps);
        }
        Ok(declared)
    }

    pub(super) fn of(&self, throttle: &Address) -> Option<Declaration> {
        Some(Declaration { limits: *self.limits.get(throttle)?, ring: self.rings.get(throttle).cloned() })
    }

    fn add(&mut self, need: &Need, limits: &Limits) -> Result<(), Error> {
        if throttle::is_named(&need.throttle) {
            limits.check_id(need.throttle.id(), "the name of a throttle")?;
        }
        match self.limits.entry(need.throttle.clone()) {
            Entry::Occupied(known) if *known.get() != need.limits => {
                let reason = format!(
                    "it is declared as {} and as {}; declare it once, as a constant",
                    known.get(),
                    need.limits
                );
                Err(Error::invalid(&need.throttle, reason))
            }
            entry => {
                entry.or_insert(need.limits);
                Ok(())
            }
        }
    }
}

/// Attempts take their throttles in one order, and so never wait in a ring. A run that holds one
/// for its whole life can close a ring, since its steps and children then take others.
fn edges(sagas: &[Arc<Definition>], is_held: impl Fn(&Address) -> bool) -> Edges<'_> {
    let mut edges = Edges::new();
    for saga in sagas {
        for needs in saga.step_needs().chain([&saga.needs]) {
            for pair in needs.list.windows(2) {
                let who = || format!("saga {:?} takes both", saga.name);
                edges.entry(&pair[0].throttle).or_default().entry(&pair[1].throttle).or_insert_with(who);
            }
        }
        for held in saga.needs.list.iter().filter(|need| is_held(&need.throttle)) {
            for (who, needs) in needs_within(saga, sagas) {
                for need in &needs.list {
                    let who =
                        format!("a run of saga {:?} holds the first while {who} needs the second", saga.name);
                    edges.entry(&held.throttle).or_default().insert(&need.throttle, who);
                }
            }
        }
    }
    edges
}

/// Each throttle that is on a ring, with that ring in words.
fn rings<'a>(edges: &Edges<'a>) -> impl Iterator<Item = (&'a Address, String)> {
    edges.keys().filter_map(|start| Some((*start, ring_through(start, edges)?)))
}

/// What the steps of `saga`, and its descendants and their steps, need. Each comes with who it is.
fn needs_within<'a>(saga: &'a Definition, sagas: &'a [Arc<Definition>]) -> Vec<(String, &'a Needs)> {
    let mut found = Vec::from_iter(saga.step_needs().map(|needs| ("one of its steps".to_owned(), needs)));
    let (mut parents, mut seen) = (vec![saga], BTreeSet::new());
    while let Some(parent) = parents.pop() {
        let is_child =
            |child: &&Arc<Definition>| parent.plan.callees.iter().any(|(_, callee)| *callee == child.kind());
        for child in sagas.iter().filter(is_child).filter(|child| seen.insert(child.name)) {
            let needs = child.step_needs().chain([&child.needs]);
            found.extend(needs.map(|needs| (format!("its child {:?}", child.name), needs)));
            parents.push(child);
        }
    }
    found
}

/// A way from `start` back to itself, in words.
fn ring_through(start: &Address, edges: &Edges<'_>) -> Option<String> {
    let (mut open, mut seen) = (vec![(start, Vec::new())], BTreeSet::new());
    while let Some((from, way)) = open.pop() {
        for (to, who) in edges.get(from).into_iter().flatten() {
            let way = [&way[..], &[format!("{:?} to {:?} ({who})", from.id(), to.id())]].concat();
            if *to == start {
                return Some(way.join(", "));
            }
            if seen.insert(*to) {
                open.push((*to, way));
            }
        }
    }
    None
}
