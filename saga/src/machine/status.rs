//! What follows from a run's state: its status, its trouble, and when it must be woken.

use redrive_core::{Address, Family, Timestamp};

use super::{Machine, Mode, Phase, Thread, Work};
use crate::stored::journal::ThreadId;
use crate::{Cause, Failure, NodeRole, Outcome, Status, Summary, Trigger};

/// An undo, or a step with no limit, that has failed this often needs attention.
const ATTENTION_AFTER: u32 = 10;

impl Machine {
    pub(crate) fn works(&self) -> impl Iterator<Item = (&Thread, &Work)> {
        self.threads.values().filter_map(|thread| Some((&**thread, thread.work.as_ref()?)))
    }

    pub(crate) fn is_step(&self, thread: &Thread) -> bool {
        self.shape.node(thread.at).role == NodeRole::Step
    }

    pub(crate) fn has_step_in_flight(&self) -> bool {
        self.works().any(|(thread, work)| work.flight.is_some() && self.is_step(thread))
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.pause.own || self.pause.by_parent
    }

    /// What would end the pause.
    pub(crate) fn how_to_resume(&self) -> String {
        match self.identity.parent().filter(|_| self.pause.by_parent) {
            Some(parent) if self.pause.own => format!("resume it and its parent, {}", parent.address),
            Some(parent) => format!("resume its parent, {}", parent.address),
            None => "resume it".to_owned(),
        }
    }

    pub(crate) fn finished_at(&self) -> Option<Timestamp> {
        match self.mode {
            Mode::Completed(time) | Mode::Compensated(_, time) => Some(time),
            _ => None,
        }
    }

    pub(crate) fn trigger(&self) -> Option<&Trigger> {
        match &self.mode {
            Mode::Draining(trigger) | Mode::Unwinding(trigger) | Mode::Compensated(trigger, _) => {
                Some(trigger)
            }
            Mode::Forward | Mode::Completed(_) => None,
        }
    }

    /// What it, or a child that it waits for, is stuck on.
    pub(crate) fn stuck(&self) -> Option<&Failure> {
        self.threads
            .values()
            .find_map(|thread| thread.stuck.as_ref().or_else(|| thread.work.as_ref()?.child_trouble.as_ref()))
    }

    pub(crate) fn status(&self) -> Status {
        match self.mode {
            Mode::Completed(_) => Status::Completed,
            Mode::Compensated(..) => Status::Compensated,
            _ if self.blocked.is_some() => Status::Blocked,
            _ if self.stuck().is_some() => Status::Stuck,
            _ if self.is_paused() => Status::Paused,
            Mode::Draining(_) | Mode::Unwinding(_) => Status::Compensating,
            Mode::Forward => {
                let waits = |thread: &Thread| {
                    matches!(thread.phase, Phase::Waiting(_) | Phase::Forked(_))
                        || thread.work.is_some() && !self.is_step(thread)
                };
                if self.threads.iter().all(|(id, thread)| waits(thread) || self.is_throttled(*id)) {
                    Status::Waiting
                } else {
                    Status::Running
                }
            }
        }
    }

    pub(crate) fn summary(&self) -> Summary {
        let problem = (self.blocked.clone())
            .or_else(|| self.stuck().map(Failure::to_string))
            .or_else(|| self.undoing_held_up())
            .or_else(|| self.failing());
        Summary { status: self.status(), paused: self.is_paused(), shape: self.identity.shape, problem }
    }

    fn undoing_held_up(&self) -> Option<String> {
        let cause = self.trigger().or(self.pause.undoing_due.as_ref()).filter(|_| self.is_paused())?;
        Some(format!("it is paused, which holds up its undoing ({cause}); {}", self.how_to_resume()))
    }

    fn failing(&self) -> Option<String> {
        let errors = |work: &Work| work.failures.saturating_add(work.outages);
        let (thread, work) = self.works().find(|(_, work)| errors(work) >= ATTENTION_AFTER)?;
        let what = if work.undo.is_some() { "the undo of " } else { "" };
        Some(format!(
            "{what}{:?} has failed {} times: {}",
            self.shape.node(thread.at).name,
            errors(work),
            work.error.as_deref()?
        ))
    }

    /// The outcome, without the data, unless the run is still going by itself.
    pub(crate) fn outcome(&self) -> Option<Outcome<()>> {
        Some(match (&self.mode, &self.blocked) {
            (Mode::Completed(_), _) => Outcome::Completed(()),
            (Mode::Compensated(trigger, _), _) => {
                Outcome::Compensated(Cause { trigger: trigger.clone(), not_undone: self.not_undone.clone() })
            }
            (_, Some(reason)) => Outcome::Blocked(reason.clone()),
            (_, None) => {
                Outcome::Stuck { failure: self.stuck()?.clone(), compensating: self.trigger().cloned() }
            }
        })
    }

    /// The names of the nodes that threads stand at, each once, in the plan's order.
    pub(crate) fn position(&self) -> Vec<String> {
        let active =
            self.threads.values().filter(|thread| !matches!(thread.phase, Phase::Idle | Phase::Forked(_)));
        let nodes: std::collections::BTreeSet<_> = active.map(|thread| thread.at).collect();
        nodes.into_iter().map(|node| self.shape.node(node).name.clone()).collect()
    }

    /// The run's own deadline, while that can still have it undone.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.identity.deadline.filter(|_| self.mode == Mode::Forward && !self.sealed)
    }

    /// Whether the run is paused with no cause for undoing so far, and could still come to have one.
    pub(crate) fn may_fall_due(&self) -> bool {
        self.is_paused() && self.mode == Mode::Forward && !self.sealed && self.pause.undoing_due.is_none()
    }

    /// The earliest deadline after `now`. A paused run is woken only for one that may be a cause
    /// for undoing, so that it can ask for attention.
    pub(crate) fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let paused = self.is_paused();
        let goes_on = !paused && matches!(self.mode, Mode::Forward | Mode::Unwinding(_));
        if self.blocked.is_some() || !(goes_on || self.may_fall_due()) {
            return None;
        }
        let of_threads = self.threads.values().filter(|thread| thread.stuck.is_none()).filter_map(|thread| {
            match thread.phase {
                Phase::Waiting(until) if self.shape.node(thread.at).role != NodeRole::Sleep => until,
                _ if paused => None,
                Phase::Waiting(until) => until,
                _ => thread.work.as_ref()?.not_before,
            }
        });
        of_threads.chain(self.deadline()).filter(|deadline| *deadline > now).min()
    }

    /// Each signal that has unread values, and how many.
    pub(crate) fn unread_counts(&self) -> Vec<(String, usize)> {
        self.unread.iter().map(|(signal, values)| (signal.clone(), values.len())).collect()
    }

    /// The address of this run's child number `number` of the type `saga`.
    pub(crate) fn child(&self, own: &Address, saga: &str, number: u64) -> Address {
        // The uid keeps it apart from the children of an earlier run or round with this id.
        let (parent, uid) = (own.id(), u128::from_be_bytes(self.identity.uid) as u64 >> 16);
        Address::new(
            Family::Saga,
            saga,
            &format!("{}/{number}-{uid:012x}", &parent[..parent.floor_char_boundary(200)]),
        )
    }

    pub(crate) fn all_children<'a>(&'a self, own: &'a Address) -> impl Iterator<Item = Address> + 'a {
        self.children
            .iter()
            .flat_map(move |(saga, count)| (1..=*count).map(move |number| self.child(own, saga, number)))
    }

    /// The children that are stuck or blocked, each with the thread that waits for it.
    pub(crate) fn troubled_children(&self, own: &Address) -> Vec<(ThreadId, Address)> {
        let in_trouble =
            |thread: &Thread| thread.work.as_ref().is_some_and(|work| work.child_trouble.is_some());
        let threads = self.threads.iter().filter(|(_, thread)| in_trouble(thread));
        threads.filter_map(|(id, thread)| Some((*id, self.child_of(own, thread)?))).collect()
    }

    /// The child that `thread` has started, if it stands at one.
    pub(crate) fn child_of(&self, own: &Address, thread: &Thread) -> Option<Address> {
        let number = thread.work.as_ref().map(|work| work.child).filter(|number| *number > 0)?;
        Some(self.child(own, self.shape.node(thread.at).child_type()?, number))
    }
}
