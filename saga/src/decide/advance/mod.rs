//! Taking every thread as far as it can go without waiting.

mod change;
mod race;
mod wait;
mod work;

use redrive_core::Payload;

use super::admission::{Admission, Applicant};
use super::{Blocked, Decider, Permits, guarded};
use crate::machine::{Course, Mode, Phase, ROOT};
use crate::plan::code::{Binding, Code, ForEachCode, Library, Look};
use crate::stored::instance::Instance;
use crate::stored::journal::{Entry, ThreadId};
use crate::stored::shape::NodeId;
use crate::stored::throttle::{Standing, WHOLE_RUN};
use crate::{Cause, Definition, Failure, FailureKind, NodeRole, Trigger};

/// A decision ends when it holds this much, so that a loop that never waits still commits and
/// yields, in bounded memory.
const MOST_ENTRIES: usize = 10_000;
const MOST_BYTES: usize = 1 << 20;

/// Why advancing stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    /// Everything waits for something that will wake it.
    Settled,
    /// Something could start, but for a shutdown.
    Shut,
    /// There is more to do after this commit.
    Unfinished,
    /// It must be rebuilt from its whole journal before it can be undone.
    NeedsPast,
    /// `restart_if` held.
    Restart,
}

struct Advance<'a, 'd> {
    decider: &'a mut Decider<'d>,
    library: &'a Library,
    definition: &'a Definition,
    binding: &'a Binding,
    permits: &'a mut dyn Permits,
    halt: Halt,
    /// The run is waiting to migrate, which it must try again as soon as the root has had more arrivals.
    stops_after: Option<u64>,
}

impl Decider<'_> {
    pub(crate) fn advance(
        &mut self,
        definition: &Definition,
        binding: &Binding,
        permits: &mut dyn Permits,
    ) -> Result<Halt, Blocked> {
        let library = &definition.plan.library;
        let stops_after = self.wants_to_migrate().then_some(self.machine.arrivals);
        let halt = Advance {
            decider: self,
            library,
            definition,
            binding,
            permits,
            halt: Halt::Settled,
            stops_after,
        }
        .run();
        self.machine.drop_copies();
        if self.decided.impossible.is_none() {
            debug_assert_eq!(self.machine.check_invariants(), Ok(()));
        }
        halt
    }
}

impl<'a> Advance<'a, '_> {
    fn run(mut self) -> Result<Halt, Blocked> {
        loop {
            let recorded = self.recorded();
            self.halt = Halt::Settled;
            self.decider.decided.still_queued.clear();
            self.round()?;
            if self.is_full() && self.halt != Halt::Restart {
                return Ok(Halt::Unfinished);
            }
            if self.recorded() == recorded
                || self.halt == Halt::Restart
                || self.decider.machine.finished_at().is_some()
            {
                return Ok(self.halt);
            }
        }
    }

    fn recorded(&self) -> usize {
        self.decider.decided.entries.len()
    }

    fn is_full(&self) -> bool {
        let decided = &self.decider.decided;
        decided.entries.len() >= MOST_ENTRIES
            || decided.data_bytes >= MOST_BYTES
            || decided.impossible.is_some()
            || self.stops_after.is_some_and(|arrivals| arrivals != self.decider.machine.arrivals)
    }

    fn record(&mut self, entry: Entry) -> Result<bool, Blocked> {
        self.decider.record(entry);
        Ok(true)
    }

    fn round(&mut self) -> Result<(), Blocked> {
        let paused = self.decider.machine.is_paused();
        if !paused && self.is_past_deadline() {
            self.decider.record(Entry::CompensationBegun(Trigger::Deadline));
        }
        if self.decider.machine.may_fall_due()
            && let Some(trigger) = self.cause_for_undoing()?
        {
            self.decider.record(Entry::UndoingDue(trigger));
        }
        if !self.admit_run()? {
            return Ok(());
        }
        // Nothing acts on the data until every signal that has come is in it. They go in one a
        // round, so that a `wait_until` sees the data after each.
        let folding = self.decider.machine.next_to_fold().is_some() && !paused;
        let mut next = ROOT;
        while let Some(&id) = self.decider.machine.threads.range(next..).next().map(|(id, _)| id) {
            while !self.is_full() && self.may_move(id, folding) && self.step(id)? {}
            let Some(after) = id.checked_add(1) else { break };
            next = after;
        }
        if folding && !self.is_full() {
            self.fold_signal()?;
        } else if !folding && self.halt != Halt::Restart {
            self.conclude()?;
        }
        Ok(())
    }

    /// Whether the run's own throttles let its threads move.
    fn admit_run(&mut self) -> Result<bool, Blocked> {
        let machine = &*self.decider.machine;
        if !machine.awaits_admission() || machine.mode != Mode::Forward {
            return Ok(true);
        }
        let applicant = Applicant {
            thread: WHOLE_RUN,
            instance: Instance::default(),
            undo: false,
            needs: &self.definition.needs,
        };
        self.decider.decided.admits_run = !machine.is_paused() && self.admit(&applicant)?;
        Ok(self.decider.decided.admits_run)
    }

    fn admit(&mut self, applicant: &Applicant<'_>) -> Result<bool, Blocked> {
        let admission = self.decider.admit(applicant, self.permits)?;
        if admission == Admission::Shut {
            self.halt = Halt::Shut;
        }
        Ok(admission == Admission::Admitted)
    }

    fn is_past_deadline(&self) -> bool {
        self.decider.machine.deadline().is_some_and(|deadline| deadline <= self.decider.now())
    }

    /// Why a paused run would be undone if it were resumed now.
    fn cause_for_undoing(&self) -> Result<Option<Trigger>, Blocked> {
        if self.is_past_deadline() {
            return Ok(Some(Trigger::Deadline));
        }
        for (id, thread) in &self.decider.machine.threads {
            let code = self.binding.code(thread.at);
            let failure = match (&thread.phase, code) {
                _ if code.or_else().is_some() || thread.branch.is_some() => None,
                (Phase::Failed(failure), _) => Some(failure.clone()),
                (Phase::Waiting(until), Code::Wait(wait)) => self.missed_deadline(*id, wait, *until)?,
                _ => None,
            };
            if let Some(failure) = failure {
                return Ok(Some(Trigger::Failed(failure)));
            }
        }
        Ok(None)
    }

    fn may_move(&self, id: ThreadId, folding: bool) -> bool {
        self.decider.machine.threads.get(&id).is_some_and(|thread| {
            !folding
                || self.decider.machine.shape.node(thread.at).role == NodeRole::WaitUntil
                    && !matches!(thread.phase, Phase::Failed(_))
        })
    }

    /// The moves of the run as a whole.
    fn conclude(&mut self) -> Result<(), Blocked> {
        let machine = &*self.decider.machine;
        let idle = matches!(self.decider.thread(ROOT).phase, Phase::Idle);
        let entry = match &machine.mode {
            _ if machine.is_paused() => return Ok(()),
            _ if !machine.branches.is_empty() => {
                self.conclude_branches();
                return Ok(());
            }
            Mode::Forward if idle && self.is_full() => return Ok(()),
            Mode::Forward if idle => return self.finish(),
            Mode::Unwinding(_) if idle && machine.is_rewound() => {
                self.go_forward_again();
                return Ok(());
            }
            Mode::Draining(_) if machine.threads.values().any(|thread| thread.is_busy()) => return Ok(()),
            Mode::Draining(_) if machine.past.is_none() => {
                self.halt = Halt::NeedsPast;
                return Ok(());
            }
            Mode::Draining(_) => Entry::Unwinding,
            Mode::Unwinding(_) if idle => match machine.past.as_ref().and_then(|past| past.done.last()) {
                None => return self.finish(),
                Some(done) if self.binding.code(done.node).has_undo() => {
                    self.begin_undo(ROOT, done.node, done.unknown)
                }
                Some(_) => Entry::UndoPassed,
            },
            _ => return Ok(()),
        };
        self.decider.record(entry);
        Ok(())
    }

    fn go_forward_again(&mut self) {
        let deadline = self.definition.deadline.map(|deadline| self.decider.now() + deadline);
        self.decider.record(Entry::Rewound { deadline });
        // A run that had finished has given its permits back.
        if !self.definition.needs.list.is_empty() && self.decider.machine.run_permits().is_none() {
            self.decider.stand(WHOLE_RUN, Some(Standing::Unadmitted));
        }
    }

    fn finish(&mut self) -> Result<(), Blocked> {
        let Decider { machine, address, limits, .. } = &*self.decider;
        let cause = machine
            .trigger()
            .map(|trigger| Cause { trigger: trigger.clone(), not_undone: machine.not_undone.clone() });
        let name = if cause.is_some() { "on_compensated" } else { "on_completed" };
        let follow_ups = guarded(name, || {
            (self.definition.follow_ups)(address.id(), machine.root_data(), cause.as_ref(), limits)
        })?;
        self.decider.record(Entry::Finished);
        self.decider.decided.messages.extend(follow_ups);
        self.decider.announce_end();
        Ok(())
    }

    fn begin_undo(&self, thread: ThreadId, node: NodeId, unknown: bool) -> Entry {
        let settle = match self.binding.code(node) {
            Code::Step(step) if unknown => step.settle,
            _ => None,
        };
        Entry::UndoBegun { thread, not_before: settle.map(|delay| self.decider.now() + delay) }
    }

    fn data(&self, id: ThreadId) -> &Payload {
        self.decider.machine.data(self.decider.thread(id)).unwrap_or(self.decider.machine.root_data())
    }

    /// Runs a closure of `node` on the thread's data.
    fn look<T>(&self, id: ThreadId, node: NodeId, look: &Look<T>) -> Result<T, Blocked> {
        guarded(&self.decider.machine.shape.node(node).name, || look(self.data(id), self.decider.limits))
    }

    fn holds(&self, id: ThreadId, node: NodeId) -> Result<bool, Blocked> {
        match self.binding.code(node) {
            Code::Condition(condition) => self.look(id, node, condition),
            _ => Ok(true),
        }
    }

    /// Makes one move of one thread. Returns false if it has to wait.
    fn step(&mut self, id: ThreadId) -> Result<bool, Blocked> {
        let (machine, thread) = (&*self.decider.machine, self.decider.thread(id));
        let code: &'a Code = self.binding.code(thread.at);
        match (&thread.phase, code) {
            (Phase::Returned(None), _) => self.pass(id),
            (Phase::Returned(Some(output)), _) => {
                self.pass_with(id, self.keep(id, std::slice::from_ref(output))?)
            }
            _ if machine.course(thread) == Course::Draining => Ok(self.decider.abort_child(id)),
            _ if thread.stuck.is_some() || machine.is_paused() || self.halt == Halt::Restart => Ok(false),
            (Phase::Idle, _) => self.move_idle_branch(id),
            (Phase::Failed(failure), _) => self.recover(id, code, failure.clone()),
            (Phase::Waiting(until), Code::Wait(wait)) => self.end_wait(id, wait, *until),
            (Phase::Waiting(_), _) => Ok(false),
            (Phase::Forked(fork), _) if fork.open > 0 => Ok(false),
            (Phase::Forked(race), Code::Race { .. }) => self.fail_race(id, race.failures.clone()),
            (Phase::Forked(fork), _) => self.pass_with(id, self.keep(id, &fork.items)?),
            (Phase::Ready, Code::Step(step)) => self.attempt(id, step),
            (Phase::Ready, Code::Call(call)) => self.call(id, call),
            (Phase::Ready, Code::Wait(wait)) => self.begin_wait(id, wait),
            (Phase::Ready, Code::Set(_)) => self.pass_with(id, self.keep(id, &[])?),
            (Phase::Ready, Code::ForEach(for_each)) => self.fork_items(id, for_each),
            (Phase::Ready, Code::Condition(_) | Code::Structure | Code::Race { .. }) => {
                self.steer(id, thread.at)
            }
        }
    }

    fn recover(&mut self, id: ThreadId, code: &Code, failure: Failure) -> Result<bool, Blocked> {
        let thread = self.decider.thread(id);
        match (code.or_else(), thread.branch) {
            (Some(_), _) if code.has_undo() && thread.work.as_ref().is_some_and(|work| work.unknown) => {
                self.record(self.begin_undo(id, thread.at, true))
            }
            (Some(or_else), _) => self.pass_with(id, self.fold(&failure.step, id, Some(or_else), &failure)?),
            (None, Some(branch)) => self.record(Entry::DroppedOut { branch, failure: Some(failure) }),
            (None, None) if self.decider.machine.sealed => self.record(Entry::Stuck { thread: id, failure }),
            (None, None) => self.record(Entry::CompensationBegun(Trigger::Failed(failure))),
        }
    }

    /// The move at a node that only decides where the thread goes.
    fn steer(&mut self, thread: ThreadId, at: NodeId) -> Result<bool, Blocked> {
        match self.decider.machine.shape.node(at).role {
            NodeRole::Choose => self.record(Entry::Chose { thread, arm: self.first_arm(thread, at)? }),
            NodeRole::Repeat => {
                self.record(Entry::Chose { thread, arm: self.holds(thread, at)?.then_some(at) })
            }
            NodeRole::Parallel | NodeRole::Race => {
                self.record(Entry::Forked { thread, items: Vec::new(), concurrency: u32::MAX })
            }
            NodeRole::Ensure if !self.holds(thread, at)? => {
                let failure = self.decider.failure(
                    thread,
                    FailureKind::UnmetCondition,
                    "its condition does not hold".to_owned(),
                    false,
                );
                self.record(Entry::Failed { thread, failure })
            }
            NodeRole::RestartIf if self.holds(thread, at)? => {
                // A new round has nothing to undo, so the losers of this one are undone first.
                if self.decider.machine.branches.is_empty() {
                    self.halt = Halt::Restart;
                }
                Ok(false)
            }
            NodeRole::PointOfNoReturn => {
                self.decider.record(Entry::Sealed);
                self.pass(thread)
            }
            _ => self.pass(thread),
        }
    }

    fn first_arm(&self, id: ThreadId, choice: NodeId) -> Result<Option<NodeId>, Blocked> {
        for arm in self.decider.machine.shape.children(choice) {
            if self.holds(id, arm)? {
                return Ok(Some(arm));
            }
        }
        Ok(None)
    }

    fn fork_items(&mut self, thread: ThreadId, code: &ForEachCode) -> Result<bool, Blocked> {
        let items = self.look(thread, self.decider.thread(thread).at, &code.items)?;
        self.record(Entry::Forked { thread, items, concurrency: code.concurrency as u32 })
    }
}
