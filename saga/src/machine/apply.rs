//! Every transition of a run. `None` means that the entry cannot follow from the state.

use redrive_core::{Payload, Timestamp};

use super::{Done, Fork, Machine, Mode, Phase, ROOT, Stamp, Thread, Undo, Work};
use crate::stored::journal::{Entry, NewData, ThreadId};
use crate::stored::shape::NodeId;
use crate::{Failure, Role, Trigger};

impl Thread {
    fn done(&self, output: Option<Payload>, unknown: bool) -> Option<Done> {
        let work = self.work.as_ref()?;
        Some(Done {
            node: self.at,
            instance: work.instance,
            scope: self.scope,
            child: work.child,
            output,
            unknown,
        })
    }

    /// The thread's step, if it is left behind unconfirmed and may have taken effect.
    fn abandoned(&self) -> Option<Done> {
        match self.work.as_ref()? {
            Work { undo: Some(undo), .. } => Some(undo.of.clone()),
            Work { unknown: true, .. } => self.done(None, true),
            _ => None,
        }
    }
}

impl Machine {
    pub(crate) fn apply(&mut self, entry: &Entry, stamp: Stamp) -> Option<()> {
        match entry {
            Entry::Started { .. } => return None,
            Entry::AttemptStarted(id) => self.start_attempt(*id, stamp)?,
            Entry::Confirmed(id, output) => self.confirm(*id, output)?,
            Entry::AttemptFailed { thread, error, unknown, counted, retry_at } => {
                let work = self.end_attempt(*thread, *unknown, *retry_at)?;
                work.failures = work.failures.saturating_add(u32::from(*counted));
                work.outages = work.outages.saturating_add(u32::from(*unknown && !*counted));
                (work.crashes, work.error) = (0, error.clone().or(work.error.take()));
            }
            Entry::Interrupted { thread, crash, retry_at } => {
                let work = self.end_attempt(*thread, true, *retry_at)?;
                work.crashes = work.crashes.saturating_add(u32::from(*crash));
            }
            Entry::Failed(id, failure) => self.give_up(*id, failure)?.phase = Phase::Failed(failure.clone()),
            Entry::Stuck(id, failure) => self.give_up(*id, failure)?.stuck = Some(failure.clone()),
            Entry::Passed(id, data) => self.move_on(*id, data)?,
            Entry::Chose(id, arm) => self.choose(*id, *arm)?,
            Entry::WaitBegun(id, until) => self.threads.get_mut(id)?.phase = Phase::Waiting(*until),
            Entry::SignalReceived(received) => self.receive(received.clone()),
            Entry::SignalTaken(id, data) => {
                let signal = self.shape.node(self.threads.get(id)?.at).subject.clone()?;
                self.take_signal(&signal)?;
                self.move_on(*id, data)?;
            }
            Entry::SignalFolded(signal, data) => {
                self.take_signal(signal)?;
                self.set_data(ROOT, data)?;
            }
            Entry::Forked { thread, items, concurrency } => self.fork(*thread, items, *concurrency)?,
            Entry::Sealed => self.sealed = true,
            Entry::CompensationBegun(trigger) => self.begin_compensation(trigger.clone()),
            Entry::Unwinding => self.unwind()?,
            Entry::UndoBegun { thread, not_before } => self.begin_undo(*thread, *not_before)?,
            Entry::UndoPassed => {
                let done = self.past.as_mut()?.done.pop()?;
                if done.unknown {
                    self.leave_not_undone(self.shape.node(done.node).name.clone());
                }
            }
            Entry::Finished => {
                self.mode = match &self.mode {
                    Mode::Forward => Mode::Completed(stamp.time),
                    Mode::Unwinding(trigger) => Mode::Compensated(trigger.clone(), stamp.time),
                    _ => return None,
                };
                self.unread.clear();
            }
            Entry::AbortSent(id) => self.work(*id)?.abort_sent = true,
            Entry::ChildTrouble(id, trouble) => self.work(*id)?.child_trouble = trouble.clone(),
            Entry::ChildLeft(steps) => steps.iter().for_each(|step| self.leave_not_undone(step.clone())),
            Entry::Reported(trouble) => self.reported = trouble.clone(),
            Entry::Recalled(reply_to) => {
                self.identity.reply_to = Some(reply_to.clone());
                self.begin_compensation(Trigger::Cancelled);
            }
            Entry::Blocked(reason) => self.blocked = reason.clone(),
            Entry::Ordered(..) => {}
            Entry::Retried(id) => self.retry(*id)?,
            Entry::Skipped(id) => self.skip(*id)?,
            Entry::Paused(paused) => self.paused = *paused,
            Entry::Hastened(horizon) => self.hasten(*horizon, stamp.time),
        }
        Some(())
    }

    fn work(&mut self, id: ThreadId) -> Option<&mut Work> {
        self.threads.get_mut(&id)?.work.as_mut()
    }

    fn remember(&mut self, done: Option<Done>) {
        if let Some(past) = &mut self.past {
            past.done.extend(done);
        }
    }

    fn leave_not_undone(&mut self, step: String) {
        if !self.not_undone.contains(&step) {
            self.not_undone.push(step);
        }
    }

    fn start_attempt(&mut self, id: ThreadId, stamp: Stamp) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let work = thread.work.as_mut().filter(|work| work.flight.is_none())?;
        (work.flight, work.not_before, work.abort_sent) = (Some(stamp.writer), None, false);
        work.attempts = work.attempts.saturating_add(1);
        work.first_started.get_or_insert(stamp.time);
        if let (Some(saga), None) = (self.shape.node(thread.at).child_type(), &work.undo) {
            let count = self.children.entry(saga.to_owned()).or_default();
            *count = count.wrapping_add(1);
            work.child = *count;
        }
        Some(())
    }

    fn end_attempt(&mut self, id: ThreadId, unknown: bool, retry_at: Option<Timestamp>) -> Option<&mut Work> {
        let work = self.work(id)?;
        work.flight.take()?;
        (work.unknown, work.in_doubt, work.not_before) = (work.unknown || unknown, unknown, retry_at);
        Some(work)
    }

    fn confirm(&mut self, id: ThreadId, output: &Option<Payload>) -> Option<()> {
        if self.end_attempt(id, false, None)?.undo.is_some() {
            return self.end_undo(id);
        }
        let thread = self.threads.get_mut(&id)?;
        let done = thread.done(output.clone(), false);
        (thread.phase, thread.work) = (Phase::Returned(output.clone()), None);
        self.remember(done);
        Some(())
    }

    fn give_up(&mut self, id: ThreadId, failure: &Failure) -> Option<&mut Thread> {
        let thread = self.threads.get_mut(&id)?;
        if let Some(work) = &mut thread.work {
            (work.flight, work.not_before, work.child_trouble) = (None, None, None);
            work.unknown |= failure.outcome_unknown;
        }
        Some(thread)
    }

    fn set_data(&mut self, scope: ThreadId, data: &NewData) -> Option<()> {
        if data.is_some() {
            self.threads.get_mut(&scope)?.data = data.clone();
        }
        Some(())
    }

    fn move_on(&mut self, id: ThreadId, data: &NewData) -> Option<()> {
        let thread = self.threads.get(&id)?;
        let (scope, abandoned) = (thread.scope, thread.abandoned());
        self.remember(abandoned);
        self.set_data(scope, data)?;
        self.pass(id)
    }

    fn choose(&mut self, id: ThreadId, arm: Option<NodeId>) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let (at, role) = (thread.at, self.shape.node(thread.at).role);
        if role == Role::Repeat {
            thread.place.turn(at, arm.is_some());
        }
        match (arm, role) {
            (None, _) => self.pass(id),
            (Some(body), Role::Repeat) if body == at => self.enter(id, body),
            (Some(arm), Role::Choose) if self.shape.children(at).any(|child| child == arm) => {
                self.enter(id, arm)
            }
            _ => None,
        }
    }

    fn take_signal(&mut self, signal: &str) -> Option<()> {
        let queue = self.unread.get_mut(signal)?;
        queue.pop_front()?;
        if queue.is_empty() {
            self.unread.remove(signal);
        }
        Some(())
    }

    fn fork(&mut self, id: ThreadId, items: &[Payload], concurrency: u32) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let total = match self.shape.node(thread.at).role {
            Role::ForEach => items.len(),
            Role::Parallel if items.is_empty() => self.shape.children(thread.at).count(),
            _ => return None,
        };
        thread.phase = Phase::Forked(Fork {
            items: items.to_vec(),
            total: total as u32,
            begun: 0,
            open: 0,
            concurrency,
        });
        self.fill(id)
    }

    fn begin_compensation(&mut self, trigger: Trigger) {
        self.mode = Mode::Draining(trigger);
        self.threads.values_mut().for_each(|thread| thread.stuck = None);
    }

    /// Gathers what every thread leaves behind, and keeps the root to run the undos.
    fn unwind(&mut self) -> Option<()> {
        let Mode::Draining(trigger) = &self.mode else { return None };
        let past = self.past.as_mut()?;
        past.done.extend(self.threads.values().filter_map(|thread| thread.abandoned()));
        past.items.extend(
            self.threads
                .split_off(&(ROOT + 1))
                .into_iter()
                .filter_map(|(id, thread)| Some((id, thread.data?))),
        );
        self.mode = Mode::Unwinding(trigger.clone());
        let root = self.threads.get_mut(&ROOT)?;
        (root.phase, root.work, root.stuck) = (Phase::Idle, None, None);
        Some(())
    }

    fn begin_undo(&mut self, id: ThreadId, not_before: Option<Timestamp>) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let undo = match (&self.mode, &thread.phase) {
            (Mode::Unwinding(_), Phase::Idle) => Undo { of: self.past.as_mut()?.done.pop()?, then: None },
            (Mode::Forward, Phase::Failed(failure)) => {
                Undo { of: thread.abandoned()?, then: Some(failure.clone()) }
            }
            _ => return None,
        };
        (thread.at, thread.phase) = (undo.of.node, Phase::Ready);
        thread.work = Some(Work {
            instance: undo.of.instance,
            child: undo.of.child,
            undo: Some(undo),
            not_before,
            ..Work::default()
        });
        Some(())
    }

    fn end_undo(&mut self, id: ThreadId) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        (thread.phase, thread.stuck) =
            (thread.work.take()?.undo?.then.map_or(Phase::Idle, Phase::Failed), None);
        Some(())
    }

    fn retry(&mut self, id: ThreadId) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let works = self.shape.node(thread.at).role.works();
        (thread.phase, thread.stuck, thread.checked) = (Phase::Ready, None, None);
        match &mut thread.work {
            Some(work) => {
                (work.failures, work.outages, work.crashes) = (0, 0, 0);
                (work.in_doubt, work.not_before, work.first_started) = (false, None, None);
            }
            None if works => return None,
            None => {}
        }
        Some(())
    }

    fn skip(&mut self, id: ThreadId) -> Option<()> {
        let thread = self.threads.get(&id)?;
        if thread.work.as_ref().is_none_or(|work| work.undo.is_none()) {
            return self.move_on(id, &None);
        }
        self.leave_not_undone(self.shape.node(thread.at).name.clone());
        self.end_undo(id)
    }

    fn hasten(&mut self, horizon: Timestamp, now: Timestamp) {
        let of_threads = self.threads.values_mut().flat_map(|thread| {
            let wait = if let Phase::Waiting(until) = &mut thread.phase { until.as_mut() } else { None };
            wait.into_iter().chain(thread.work.as_mut().and_then(|work| work.not_before.as_mut()))
        });
        for deadline in of_threads.chain(&mut self.identity.deadline).filter(|deadline| **deadline <= horizon)
        {
            *deadline = now.min(*deadline);
        }
    }
}
