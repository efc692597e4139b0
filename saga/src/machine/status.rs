//! What follows from a run's state: its status, its trouble, and when it must be woken.

use std::time::Duration;

use redrive_core::Timestamp;

use super::{BranchState, Course, Machine, Mode, Phase, Thread, Work};
use crate::stored::journal::{Overdue, ThreadId};
use crate::{Cause, Failure, NodeRole, Outcome, Status, Stop, Summary, Trigger};

/// An undo, or a step with no limit, that has failed this often needs attention.
const ATTENTION_AFTER: u32 = 10;

fn in_words(time: Duration) -> String {
    match time.as_secs() {
        seconds @ 1.. if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        _ => format!("{time:?}"),
    }
}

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
            .or_else(|| self.overdue())
            .or_else(|| self.failing())
            .or_else(|| self.lacks_required())
            .or_else(|| self.indexed.trouble.clone());
        Summary { status: self.status(), paused: self.is_paused(), shape: self.identity.shape, problem }
    }

    fn undoing_held_up(&self) -> Option<String> {
        let cause = self.trigger().or(self.pause.undoing_due.as_ref()).filter(|_| self.is_paused())?;
        Some(format!("it is paused, which holds up its undoing ({cause}); {}", self.how_to_resume()))
    }

    fn lacks_required(&self) -> Option<String> {
        let reason = self.unmigratable.as_ref()?.1.as_ref().filter(|_| self.mode == Mode::Forward)?;
        Some(format!(
            "it lacks a required node and cannot migrate, since {reason}; mend the plan, or cancel it"
        ))
    }

    fn overdue(&self) -> Option<String> {
        let (thread, work, overdue) =
            self.works().find_map(|(thread, work)| Some((thread, work, work.overdue?)))?;
        let what = if work.undo.is_some() { "the undo of " } else { "" };
        let trouble = match overdue {
            Overdue::Silent(time) => format!("has no timeout, and has been silent for {}", in_words(time)),
            Overdue::HoldingUp(time) => format!("has held up an undoing for {}", in_words(time)),
        };
        Some(format!("{what}{:?} {trouble}; if it hangs, interrupt it", self.shape.node(thread.at).name))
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
        let goes_on = !paused && self.finished_at().is_none();
        if self.blocked.is_some() || !(goes_on || self.may_fall_due()) {
            return None;
        }
        let moves = |thread: &Thread| thread.stuck.is_none() && self.course(thread) != Course::Draining;
        let of_threads =
            self.threads.values().filter(|thread| moves(thread)).filter_map(|thread| match thread.phase {
                Phase::Waiting(until) if self.shape.node(thread.at).role != NodeRole::Sleep => until,
                _ if paused => None,
                Phase::Waiting(until) => until,
                _ => thread.work.as_ref()?.not_before,
            });
        of_threads.chain(self.deadline()).filter(|deadline| *deadline > now).min()
    }

    /// Why the thread's attempt in flight should stop. An undo stops only for an operator.
    pub(crate) fn stop_of(&self, thread: &Thread) -> Option<Stop> {
        let work = thread.work.as_ref()?;
        match (self.out_of_race(thread), &self.mode) {
            _ if work.interrupt_ordered => Some(Stop::Operator),
            _ if work.undo.is_some() => None,
            (Some(BranchState::Draining { has_failed: true }), _) => Some(Stop::Failed),
            (Some(_), _) => Some(Stop::LostRace),
            (None, Mode::Draining(Trigger::Failed(_))) => Some(Stop::Failed),
            (None, Mode::Draining(Trigger::Cancelled | Trigger::Rewind)) => Some(Stop::Cancelled),
            (None, Mode::Draining(Trigger::Deadline)) => Some(Stop::Deadline),
            (None, _) => None,
        }
    }

    /// Whether the thread's row holds a heartbeat of the step or undo that it is at.
    pub(crate) fn is_beating(&self, id: ThreadId) -> bool {
        let work = || self.threads.get(&id)?.work.as_ref();
        self.beating
            .get(&id)
            .is_some_and(|of| work().is_some_and(|work| *of == (work.instance, work.undo.is_some())))
    }
}
