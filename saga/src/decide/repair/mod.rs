//! Repairs. Each is checked whole before anything is recorded, and answers with what it did.

mod amend;
mod json;
mod migrate;
mod rewind;

use std::collections::BTreeSet;

use redrive_core::message::{Action, Instruction};
use redrive_core::{Error, Payload, panic};

pub(crate) use self::json::changes_between;
use super::Decider;
use super::instructions::has_troubled_child;
use crate::stored::journal::{Entry, ThreadId};
use crate::stored::repair::{Deed, Order};
use crate::{Place, Repaired};

/// How many of a run's places a refusal names.
const PLACES_NAMED: usize = 5;

impl Order {
    /// Adds what only the application's code can tell: the types of child that may run only once.
    pub(crate) fn knowing(mut self, once_only: &BTreeSet<&'static str>) -> Self {
        if let Deed::Rewind(order) = &mut self.deed {
            order.irreversible_children.extend(once_only.iter().map(|saga| (*saga).to_owned()));
        }
        self
    }

    /// Whether the run must have been rebuilt from its whole journal.
    pub(crate) fn needs_past(&self) -> bool {
        matches!(self.deed, Deed::Rewind(_) | Deed::Migrate)
    }
}

fn listed<'a>(places: impl ExactSizeIterator<Item = &'a Place>) -> String {
    let more = places.len().saturating_sub(PLACES_NAMED);
    let named = Vec::from_iter(places.take(PLACES_NAMED).map(Place::to_string)).join(", ");
    if more > 0 { format!("{named} and {more} more") } else { named }
}

impl Decider<'_> {
    pub(crate) fn repair(&mut self, order: Order, instruction: &Instruction) -> Result<Repaired, Error> {
        let Order { deed, places, new_key, may_repeat } = order;
        let ordered =
            Entry::Ordered { action: instruction.action.to_string(), reason: instruction.reason.clone() };
        let aimed_at = self.threads_at(&places)?;
        let to_children = |action| Instruction { action, reason: instruction.reason.clone() };
        let mut repaired = match deed {
            Deed::Retry => self.mend_at(aimed_at, &to_children(Action::Retry), ordered, Entry::Retried)?,
            Deed::Skip(None) => {
                self.mend_at(aimed_at, &to_children(Action::Skip), ordered, Entry::Skipped)?
            }
            Deed::Skip(Some(output)) => self.skip_with(aimed_at, &output, ordered)?,
            Deed::Amend(amendment) => self.amend(&amendment, new_key, &aimed_at, ordered)?,
            Deed::Rewind(order) => self.rewind(*order, may_repeat, ordered)?,
            Deed::Migrate => self.migrate(ordered)?,
        };
        if self.machine.is_paused() {
            repaired.notes.push(format!("it is paused; to have it go on, {}", self.machine.how_to_resume()));
        }
        Ok(repaired)
    }

    /// The thread at each of `wanted`. It is refused if the run has moved, or if a place fits several.
    fn threads_at(&self, wanted: &[Place]) -> Result<Vec<ThreadId>, Error> {
        let found = if wanted.is_empty() { Vec::new() } else { self.machine.places(self.address) };
        let mut threads = Vec::new();
        for place in wanted {
            match &Vec::from_iter(found.iter().filter(|(_, found)| place.admits(found)))[..] {
                [(thread, _)] => threads.push(*thread),
                [] if found.is_empty() => {
                    return self.refuse(format!("it is not at {place}; it is {}", self.machine.status()));
                }
                [] => {
                    let found = listed(found.iter().map(|(_, place)| place));
                    return self
                        .refuse(format!("it is not at {place}, but at {found}; look again before you act"));
                }
                several => {
                    let several = listed(several.iter().map(|(_, place)| place));
                    return self.refuse(format!("{place} could be {several}; name the item or the turn"));
                }
            }
        }
        threads.sort_unstable();
        threads.dedup();
        Ok(threads)
    }

    /// The threads that a retry or a skip would touch, and their places.
    fn touched(&self, aimed_at: Vec<ThreadId>) -> Result<(Vec<ThreadId>, Vec<Place>), Error> {
        self.check_unfinished()?;
        let place = |id: &ThreadId| self.machine.place_of(self.address, *id);
        let (stuck, retrying) = self.mendable()?;
        let is_well = |id: &&ThreadId| !stuck.contains(id) && !retrying.contains(id);
        if let Some(well) = aimed_at.iter().find(is_well).and_then(place) {
            return self.refuse(format!("{well} is not stuck, and does not wait to be retried"));
        }
        let threads = if aimed_at.is_empty() { self.to_mend()? } else { aimed_at };
        let places = threads.iter().filter_map(place).collect();
        Ok((threads, places))
    }

    fn mend_at(
        &mut self,
        aimed_at: Vec<ThreadId>,
        to_children: &Instruction,
        ordered: Entry,
        mended: fn(ThreadId) -> Entry,
    ) -> Result<Repaired, Error> {
        let (threads, touched) = self.touched(aimed_at)?;
        let troubled = threads.iter().map(|id| self.thread(*id)).filter(|thread| has_troubled_child(thread));
        let children = troubled.filter_map(|thread| self.machine.child_of(self.address, thread));
        let notes = children.map(|child| format!("it goes on to all that is stuck in {child}")).collect();
        self.mend(&threads, to_children, ordered, mended);
        Ok(Repaired { touched, notes, ..Repaired::default() })
    }

    fn skip_with(
        &mut self,
        aimed_at: Vec<ThreadId>,
        json: &Payload,
        ordered: Entry,
    ) -> Result<Repaired, Error> {
        let (threads, touched) = self.touched(aimed_at)?;
        let ([thread], [place]) = (&threads[..], &touched[..]) else {
            return self.refuse(format!(
                "an output is for one step, and it is at {}; name one",
                listed(touched.iter())
            ));
        };
        let at = self.thread(*thread);
        if let Some(child) = place.child.as_ref().filter(|_| has_troubled_child(at)) {
            return self.refuse(format!("what is stuck is in its child; give the output to {child}"));
        }
        if at.work.as_ref().is_none_or(|work| work.undo.is_some()) {
            return self.refuse(format!("{place} has no output; skip it without one"));
        }
        let mut unchecked = Vec::new();
        let output =
            match self.library().and_then(|library| library.nodes.get(&place.node)?.code.import_result()) {
                Some(import) => self.checked(format!("the output does not fit {:?}", place.node), || {
                    import(json, self.limits)
                })?,
                None => {
                    unchecked.push(format!("whether the output fits {:?}", place.node));
                    json.clone()
                }
            };
        self.record(ordered);
        self.record(Entry::SkippedWith { thread: *thread, output });
        Ok(Repaired { touched, unchecked, ..Repaired::default() })
    }

    /// Runs the application's code on an operator's value. If that fails, the refusal begins with `misfit`.
    fn checked<T>(&self, misfit: String, code: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        match panic::catch(code) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => self.refuse(format!("{misfit}: {}", error.misfit())),
            Err(message) => self.refuse(format!("{misfit}: reading it panicked: {message}")),
        }
    }
}
