//! Every transition of a run. `None` means that the entry cannot follow from the state.

use redrive_core::store::StoreError;
use redrive_core::{Payload, Timestamp};

use super::past::{Bygone, PutOffUndo, Unwound};
use super::{Course, Done, Fork, How, Machine, Mode, Phase, ROOT, Stamp, Thread, Undo, Work};
use crate::stored::instance::Salt;
use crate::stored::journal::{Entry, ThreadId};
use crate::stored::new_data::NewData;
use crate::stored::shape::NodeId;
use crate::{Failure, NodeRole, Trigger};

impl Thread {
    fn done(&self, output: Option<Payload>, unknown: bool) -> Option<Done> {
        let work = self.work.as_ref()?;
        Some(Done {
            node: self.at,
            instance: work.instance,
            coordinates: self.path.coordinates(),
            number: 0,
            arrival: work.arrival,
            put_off: None,
            scope: self.scope,
            child: work.child,
            output,
            unknown,
        })
    }

    /// The thread's step, if it is left behind unconfirmed and may have taken effect.
    fn abandoned(&self) -> Option<Done> {
        match self.work.as_ref()? {
            &Work { undo: Some(ref undo), instance, attempts, unknown, ref seen, .. } => {
                let put_off = PutOffUndo { instance, attempts, unknown, seen: seen.clone() };
                Some(Done { put_off: Some(Box::new(put_off)), ..undo.of.clone() })
            }
            Work { unknown: true, .. } => self.done(None, true),
            _ => None,
        }
    }
}

impl Work {
    fn rekey(&mut self) {
        // The step may have had a new key too, and the undo of that is another.
        let salt = if self.undo.is_some() { Salt::UndoRekeyed } else { Salt::StepRekeyed };
        self.instance = self.instance.salted(salt);
    }

    fn rekey_if_due(&mut self) {
        if std::mem::take(&mut self.rekey_if_clear) && !self.unknown {
            self.rekey();
        }
    }

    /// Notes that nothing is in flight any more.
    fn land(&mut self, unknown: bool) {
        self.flight = None;
        self.overdue = None;
        self.interrupt_ordered = false;
        self.unknown |= unknown;
        // While nothing can have happened under the key, the next attempt may send anything.
        if !self.unknown {
            self.seen = None;
        }
    }
}

impl Machine {
    /// After an error the machine may be half changed, and must be thrown away.
    pub(crate) fn apply(&mut self, entry: &Entry, stamp: Stamp) -> Result<(), StoreError> {
        self.transition(entry, stamp).ok_or_else(|| self.illegal(entry))
    }

    fn transition(&mut self, entry: &Entry, stamp: Stamp) -> Option<()> {
        // A thread that has forked does nothing until its branches or items have ended.
        if let Some(id) = entry.thread()
            && self.threads.get(&id)?.open_threads() > 0
        {
            return None;
        }
        match entry {
            // These need a shape, which the journal has.
            Entry::Started { .. } | Entry::Migrated { .. } => return None,
            Entry::AttemptStarted(id) => self.start_attempt(*id, stamp)?,
            Entry::Confirmed { thread, output } => self.confirm(*thread, output)?,
            Entry::AttemptFailed { thread, error, unknown, counted, retry_at } => {
                let work = self.end_attempt(*thread, *unknown, *retry_at)?;
                work.failures = work.failures.saturating_add(u32::from(*counted));
                work.outages = work.outages.saturating_add(u32::from(*unknown && !*counted));
                work.crashes = 0;
                work.error = error.clone().or(work.error.take());
                work.rekey_if_due();
            }
            Entry::Interrupted { thread, crash, retry_at } => {
                let work = self.end_attempt(*thread, true, *retry_at)?;
                work.crashes = work.crashes.saturating_add(u32::from(*crash));
            }
            Entry::Failed { thread, failure } => self.fail(*thread, failure)?,
            Entry::Stuck { thread, failure } => self.give_up(*thread, failure)?.stuck = Some(failure.clone()),
            Entry::Passed { thread, data } => self.move_on(*thread, data)?,
            Entry::Chose { thread, arm } => self.choose(*thread, *arm)?,
            Entry::WaitBegun { thread, until } => {
                self.threads.get_mut(thread)?.phase = Phase::Waiting(*until)
            }
            Entry::SignalReceived(received) => self.receive(None, received)?,
            Entry::SignalTaken { thread, data } => {
                self.take_unread(*thread)?;
                self.move_on(*thread, data)?;
            }
            Entry::SignalFolded { signal, data } => {
                self.unread.take_first(signal, None)?;
                self.set_data(ROOT, data)?;
            }
            Entry::Forked { thread, items, concurrency } => self.fork(*thread, items, *concurrency)?,
            Entry::Sealed => {
                self.sealed = true;
                self.sealed_at = self.arrivals;
                if let Some(past) = &mut self.past {
                    past.sealed_below = past.next_number;
                }
            }
            Entry::CompensationBegun(trigger) => self.begin_compensation(trigger.clone()),
            Entry::Unwinding => self.unwind()?,
            Entry::UndoBegun { thread, not_before } => self.begin_undo(*thread, *not_before)?,
            Entry::UndoPassed => self.pass_undo(None)?,
            Entry::Finished => {
                self.mode = match &self.mode {
                    _ if !self.branches.is_empty() => return None,
                    Mode::Forward => Mode::Completed(stamp.time),
                    Mode::Unwinding(trigger) => Mode::Compensated(trigger.clone(), stamp.time),
                    _ => return None,
                };
            }
            Entry::AbortSent(id) => self.work(*id)?.abort_sent = true,
            Entry::ChildTrouble { thread, trouble } => self.work(*thread)?.child_trouble = trouble.clone(),
            Entry::ChildLeft(steps) => {
                for step in steps {
                    self.leave_not_undone(step.clone());
                }
            }
            Entry::Reported(trouble) => self.reported = trouble.clone(),
            Entry::Recalled(reply_to) => {
                self.identity.reply_to = Some(reply_to.clone());
                self.begin_compensation(Trigger::Cancelled);
            }
            Entry::Blocked(reason) => self.blocked = reason.clone(),
            Entry::Ordered { .. } => {}
            Entry::Retried(id) => self.retry(*id)?,
            Entry::Skipped(id) => self.skip(*id)?,
            Entry::Paused(paused) => self.set_pause(*paused, self.pause.by_parent),
            Entry::ParentPaused(paused) => self.set_pause(self.pause.own, *paused),
            Entry::UndoingDue(trigger) => self.pause.undoing_due = Some(trigger.clone()),
            Entry::SignalRefused { .. } => self.refused_signals = self.refused_signals.saturating_add(1),
            Entry::Standing { thread, standing } => self.stand(*thread, standing.as_ref(), stamp),
            Entry::Hastened(horizon) => self.hasten(*horizon, stamp.time),
            Entry::KeyAwaited { thread, key } => self.await_key(*thread, key)?,
            Entry::KeyedSignalReceived { key, received } => self.receive(Some(key), received)?,
            Entry::ClaimOpened(id) => self.open_claim(*id)?,
            Entry::ClaimChanged { claim, state } => self.change_claim(*claim, state.as_ref())?,
            Entry::ClaimTaken { thread, data } => {
                self.take_claimed(*thread)?;
                self.move_on(*thread, data)?;
            }
            Entry::Requested { data, .. } => self.set_data(ROOT, data)?,
            Entry::Mirrored { branch, data } => self.set_data(*branch, data)?,
            Entry::Won(branch) => self.win(*branch)?,
            Entry::DroppedOut { branch, failure } => self.drop_out(*branch, failure.as_ref())?,
            Entry::BranchUnwinding(branch) => self.unwind_branch(*branch)?,
            Entry::BranchUndoPassed(branch) => self.pass_undo_in_branch(*branch)?,
            Entry::BranchUndone(branch) => self.end_branch(*branch)?,
            Entry::ChildNamed { thread, id } => self.name_child(*thread, id)?,
            Entry::Beating { thread, is_beating: true } => {
                let work = self.work(*thread)?;
                let of = (work.instance, work.undo.is_some());
                self.beating.insert(*thread, of);
            }
            Entry::Beating { thread, is_beating: false } => drop(self.beating.remove(thread)?),
            Entry::Overdue { thread, overdue } => self.work(*thread)?.overdue = *overdue,
            Entry::InterruptOrdered(id) => self.work(*id)?.interrupt_ordered = true,
            Entry::SkippedWith { thread, output } => self.succeed(*thread, &Some(output.clone()))?,
            Entry::Amended(data) => self.amend(data)?,
            Entry::Rekeyed { thread, is_forced } => self.rekey(*thread, *is_forced)?,
            Entry::Rewinding(rewind) => self.begin_rewind(rewind)?,
            Entry::Rewound { deadline } => self.end_rewind(*deadline)?,
            Entry::RewindDropped => self.drop_rewind()?,
            Entry::Unmigratable { shape, reason, lacks_required } => {
                self.unmigratable = Some((*shape, lacks_required.then(|| reason.clone())));
            }
            Entry::Indexed(indexed) => self.indexed = indexed.clone(),
            Entry::Headers(headers) => self.headers = headers.clone(),
            Entry::SignalHeaders(headers) => self.signal_headers = headers.clone(),
        }
        Some(())
    }

    fn work(&mut self, id: ThreadId) -> Option<&mut Work> {
        self.threads.get_mut(&id)?.work.as_mut()
    }

    fn remember(&mut self, branch: Option<ThreadId>, done: Option<Done>) {
        if let Some(past) = self.past_mut(branch) {
            past.extend(done);
        }
    }

    fn remember_bygone(&mut self, node: NodeId, arrival: u64, how: How) {
        if let Some(past) = &mut self.past {
            past.bygones.push(Bygone { name: self.shape.node(node).name.clone(), arrival, how });
        }
    }

    pub(super) fn leave_not_undone(&mut self, step: String) {
        if !self.not_undone.contains(&step) {
            self.not_undone.push(step);
        }
    }

    fn start_attempt(&mut self, id: ThreadId, stamp: Stamp) -> Option<()> {
        let thread = self.threads.get(&id)?;
        let data = self.data(thread).filter(|_| self.is_step(thread)).map(Payload::without_copy);
        let thread = self.threads.get_mut(&id)?;
        let work = thread.work.as_mut().filter(|work| work.flight.is_none())?;
        work.seen = work.seen.take().or(data);
        work.flight = Some(stamp.writer);
        work.not_before = None;
        work.abort_sent = false;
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
        work.flight?;
        work.land(unknown);
        work.in_doubt = unknown;
        work.not_before = retry_at;
        Some(work)
    }

    fn confirm(&mut self, id: ThreadId, output: &Option<Payload>) -> Option<()> {
        if self.end_attempt(id, false, None)?.undo.is_some() {
            return self.end_undo(id);
        }
        self.succeed(id, output)
    }

    fn succeed(&mut self, id: ThreadId, output: &Option<Payload>) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        thread.work.as_ref().filter(|work| work.undo.is_none() && work.flight.is_none())?;
        thread.stuck = None;
        // What a race's branch has done is in snapshots, which a build with more undos may read.
        let is_needed = thread.branch.is_some() || self.undoable.contains(&self.shape.node(thread.at).name);
        let done = thread.done(output.as_ref().filter(|_| is_needed).map(Payload::without_copy), false);
        thread.phase = Phase::Returned(output.clone());
        thread.work = None;
        let branch = thread.branch;
        self.remember(branch, done);
        Some(())
    }

    fn amend(&mut self, data: &Payload) -> Option<()> {
        // An undo that is put off has no thread, and so gets no entry of its own.
        let done = self.past.iter_mut().flat_map(|past| &mut past.done);
        for undo in done.filter_map(|done| done.put_off.as_mut()).filter(|undo| !undo.unknown) {
            undo.instance = undo.instance.salted(Salt::UndoRekeyed);
        }
        self.set_data(ROOT, &NewData::Whole(data.clone()))
    }

    fn rekey(&mut self, id: ThreadId, is_forced: bool) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        // What may have happened under the old key is still to be undone, if it comes to that.
        let (branch, left_behind) = (thread.branch, thread.abandoned());
        let work = thread.work.as_mut()?;
        if work.flight.is_some() {
            work.rekey_if_clear = true;
            return (!is_forced).then_some(());
        }
        work.rekey();
        (work.unknown, work.seen) = (false, None);
        if work.undo.is_none() {
            self.remember(branch, left_behind);
        }
        Some(())
    }

    fn fail(&mut self, id: ThreadId, failure: &Failure) -> Option<()> {
        let thread = self.give_up(id, failure)?;
        thread.phase = Phase::Failed(failure.clone());
        // A child that has failed has undone itself, as far as it could.
        if let Some(work) = thread.work.as_ref().filter(|work| work.child > 0) {
            let (node, arrival) = (thread.at, work.arrival);
            self.remember_bygone(node, arrival, How::Undone);
        }
        Some(())
    }

    fn give_up(&mut self, id: ThreadId, failure: &Failure) -> Option<&mut Thread> {
        let thread = self.threads.get_mut(&id)?;
        if let Some(work) = &mut thread.work {
            work.land(failure.outcome_unknown);
            work.rekey_if_due();
            work.not_before = None;
            work.child_trouble = None;
        }
        Some(thread)
    }

    fn set_data(&mut self, scope: ThreadId, data: &NewData) -> Option<()> {
        data.apply(self.threads.get_mut(&scope)?.data.as_mut()?)
    }

    fn move_on(&mut self, id: ThreadId, data: &NewData) -> Option<()> {
        let thread = self.threads.get(&id)?;
        let (scope, abandoned) = (thread.scope, thread.abandoned());
        self.remember(thread.branch, abandoned);
        self.set_data(scope, data)?;
        self.pass(id)
    }

    fn choose(&mut self, id: ThreadId, arm: Option<NodeId>) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let (at, role) = (thread.at, self.shape.node(thread.at).role);
        if role == NodeRole::Repeat {
            thread.path.turn(at, arm.is_some());
        }
        match (arm, role) {
            (None, _) => self.pass(id),
            (Some(body), NodeRole::Repeat) if body == at => self.enter(id, body),
            (Some(arm), NodeRole::Choose) if self.shape.children(at).any(|child| child == arm) => {
                self.enter(id, arm)
            }
            _ => None,
        }
    }

    fn fork(&mut self, id: ThreadId, items: &[Payload], concurrency: u32) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let total = match self.shape.node(thread.at).role {
            _ if self.mode != Mode::Forward => return None,
            NodeRole::ForEach => items.len(),
            NodeRole::Parallel | NodeRole::Race if items.is_empty() => self.shape.children(thread.at).count(),
            _ => return None,
        };
        thread.phase = Phase::Forked(Fork {
            items: items.to_vec(),
            total: total as u32,
            begun: 0,
            open: 0,
            concurrency,
            branches: Vec::new(),
            failures: Vec::new(),
        });
        self.fill(id)
    }

    pub(super) fn begin_compensation(&mut self, trigger: Trigger) {
        self.mode = Mode::Draining(trigger);
        self.give_back_forfeited();
        self.unstick_draining();
    }

    /// What is to be undone no longer needs an operator to take it forward.
    pub(super) fn unstick_draining(&mut self) {
        let is_freed = |thread: &Thread| thread.stuck.is_some() && self.course(thread) == Course::Draining;
        let freed = self.threads.iter().filter(|(_, thread)| is_freed(thread)).map(|(id, _)| *id);
        for id in Vec::from_iter(freed) {
            self.threads.entry(id).and_modify(|thread| thread.stuck = None);
        }
    }

    fn set_pause(&mut self, own: bool, by_parent: bool) {
        self.pause.own = own;
        self.pause.by_parent = by_parent;
        if !self.is_paused() {
            self.pause.undoing_due = None;
        }
    }

    fn unwind(&mut self) -> Option<()> {
        let Mode::Draining(trigger) = &self.mode else { return None };
        if !self.branches.is_empty() {
            return None;
        }
        self.mode = Mode::Unwinding(trigger.clone());
        self.gather(ROOT, None)
    }

    /// Gathers what every thread of `branch`, or of the run, leaves behind, and keeps `first` to run
    /// the undos.
    pub(super) fn gather(&mut self, first: ThreadId, branch: Option<ThreadId>) -> Option<()> {
        let others = self.threads.extract_if(first.., |id, thread| *id != first && thread.branch == branch);
        let others = Vec::from_iter(others);
        let thread = self.threads.get_mut(&first)?;
        let abandoned = thread.abandoned();
        thread.reset(Phase::Idle);
        let past = self.past_mut(branch)?;
        past.extend(abandoned);
        for (id, thread) in others {
            past.extend(thread.abandoned());
            past.items.extend(thread.data.map(|data| (id, data.without_copy())));
        }
        Some(())
    }

    /// Takes the latest step that is not undone.
    fn unwind_one(&mut self, branch: Option<ThreadId>, how: How) -> Option<Done> {
        let done = self.past_mut(branch)?.done.pop()?;
        if branch.is_none() {
            let name = self.shape.node(done.node).name.clone();
            self.past.as_mut()?.unwound.push(Unwound {
                number: done.number,
                name,
                how,
                done: Some(done.clone()),
            });
        } else {
            self.remember_bygone(done.node, done.arrival, how);
        }
        Some(done)
    }

    pub(super) fn pass_undo(&mut self, branch: Option<ThreadId>) -> Option<()> {
        let done = self.unwind_one(branch, How::Passed)?;
        if done.unknown {
            self.leave_not_undone(self.shape.node(done.node).name.clone());
        }
        Some(())
    }

    fn begin_undo(&mut self, id: ThreadId, not_before: Option<Timestamp>) -> Option<()> {
        let thread = self.threads.get(&id)?;
        let mut undo = match (self.course(thread), &thread.phase) {
            (Course::Unwinding, Phase::Idle) => {
                Undo { of: self.unwind_one(thread.branch, How::Undone)?, then: None }
            }
            (Course::Forward, Phase::Failed(failure)) => {
                let undo = Undo { of: thread.abandoned()?, then: Some(failure.clone()) };
                self.remember_bygone(undo.of.node, undo.of.arrival, How::Undone);
                undo
            }
            _ => return None,
        };
        let thread = self.threads.get_mut(&id)?;
        thread.at = undo.of.node;
        thread.phase = Phase::Ready;
        let mut work =
            Work { instance: undo.of.instance, child: undo.of.child, not_before, ..Work::default() };
        if let Some(PutOffUndo { instance, attempts, unknown, seen }) =
            undo.of.put_off.take().map(|undo| *undo)
        {
            work = Work { instance, attempts, unknown, seen, ..work };
        }
        thread.work = Some(Work { undo: Some(undo), ..work });
        Some(())
    }

    fn end_undo(&mut self, id: ThreadId) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let undo = thread.work.take()?.undo?;
        thread.reset(undo.then.map_or(Phase::Idle, Phase::Failed));
        Some(())
    }

    fn retry(&mut self, id: ThreadId) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let role = self.shape.node(thread.at).role;
        thread.phase = Phase::Ready;
        thread.stuck = None;
        thread.awaited = None;
        thread.checked = None;
        match &mut thread.work {
            Some(work) => {
                work.failures = 0;
                work.outages = 0;
                work.crashes = 0;
                work.in_doubt = false;
                work.not_before = None;
                work.first_started = None;
            }
            None if role.works() => return None,
            // What its branches did has been undone, so the new ones need other keys.
            None if role == NodeRole::Race => self.next_generation(),
            None => {}
        }
        Some(())
    }

    fn skip(&mut self, id: ThreadId) -> Option<()> {
        let thread = self.threads.get(&id)?;
        if thread.work.as_ref().is_none_or(|work| work.undo.is_none()) {
            return self.move_on(id, &NewData::Same);
        }
        if id == ROOT && matches!(self.mode, Mode::Unwinding(_)) {
            self.past.as_mut()?.unwound.last_mut()?.how = How::Skipped;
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
