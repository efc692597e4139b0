//! Taking every thread as far as it can go without waiting.

use redrive_core::message::{Letter, ReplyTo};
use redrive_core::{Payload, Timestamp};

use super::{Blocked, Decider, Launch, guarded};
use crate::code::{Binding, Code, Deadline, Fold, Library};
use crate::journal::{Control, Entry, NewData, ThreadId};
use crate::machine::{Mode, Phase, ROOT};
use crate::shape::{Class, NodeId};
use crate::step::Key;
use crate::{Failure, Role, StepContext, Trigger};

/// The most entries in one decision, so that a loop that never waits still commits and yields.
const MOST_ENTRIES: usize = 10_000;
const STUCK_AFTER_CRASHES: u32 = 10;

/// Says whether an attempt may start now. If not, the run is woken when it may.
pub(crate) trait Permits {
    fn acquire(&mut self, thread: ThreadId, node: NodeId, code: &Code) -> bool;
}

/// Why advancing stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// Everything waits for something that will wake it.
    Settled,
    /// A step waits for a permit.
    Queued,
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
    binding: &'a Binding,
    permits: &'a mut dyn Permits,
    progress: Progress,
}

impl Decider<'_> {
    pub(crate) fn advance(
        &mut self,
        library: &Library,
        binding: &Binding,
        permits: &mut dyn Permits,
    ) -> Result<Progress, Blocked> {
        let mut advance = Advance { decider: self, library, binding, permits, progress: Progress::Settled };
        loop {
            let recorded = advance.recorded();
            advance.progress = Progress::Settled;
            advance.round()?;
            if advance.recorded() >= MOST_ENTRIES && advance.progress != Progress::Restart {
                return Ok(Progress::Unfinished);
            }
            if advance.recorded() == recorded
                || advance.progress == Progress::Restart
                || advance.decider.machine.finished_at().is_some()
            {
                return Ok(advance.progress);
            }
        }
    }
}

impl<'a> Advance<'a, '_> {
    fn recorded(&self) -> usize {
        self.decider.decided.entries.len()
    }

    fn record(&mut self, entry: Entry) -> Result<bool, Blocked> {
        self.decider.record(entry);
        Ok(true)
    }

    fn round(&mut self) -> Result<(), Blocked> {
        let machine = &*self.decider.machine;
        let going_forward = machine.mode == Mode::Forward && !machine.paused;
        if going_forward
            && !machine.sealed
            && machine.identity.deadline.is_some_and(|deadline| deadline <= self.decider.now())
        {
            self.decider.record(Entry::CompensationBegun(Trigger::Deadline));
        }
        // One signal a round, so that a `wait_until` sees the data after each.
        let folded = going_forward && self.fold_signal()?;
        let mut next = ROOT;
        while let Some(&id) = self.decider.machine.threads.range(next..).next().map(|(id, _)| id) {
            while self.recorded() < MOST_ENTRIES
                && self.decider.machine.threads.contains_key(&id)
                && self.step(id)?
            {}
            next = id + 1;
        }
        if !folded && self.progress != Progress::Restart {
            self.conclude();
        }
        Ok(())
    }

    fn fold_signal(&mut self) -> Result<bool, Blocked> {
        let machine = &*self.decider.machine;
        let waiting = machine.shape.handlers.iter().filter_map(|signal| machine.unread.get(signal)?.front());
        let Some((_, first)) =
            waiting.min_by_key(|(number, _)| *number).filter(|_| machine.mode == Mode::Forward)
        else {
            return Ok(false);
        };
        let (fold, value) = (self.library.handlers.get(&first.signal), std::slice::from_ref(&first.value));
        let data = self.fold(&first.signal, machine.root_data(), fold, value)?;
        self.record(Entry::SignalFolded(first.signal.clone(), data))
    }

    /// The moves of the run as a whole.
    fn conclude(&mut self) {
        let machine = &*self.decider.machine;
        let idle = matches!(self.decider.thread(ROOT).phase, Phase::Idle);
        let entry = match &machine.mode {
            _ if machine.paused => return,
            Mode::Forward if idle => Entry::Finished,
            Mode::Draining(_) => {
                let in_flight = machine.works().any(|(_, work)| work.flight.is_some());
                if in_flight
                    || machine.threads.values().any(|thread| matches!(thread.phase, Phase::Returned(_)))
                {
                    return;
                }
                if machine.past.is_none() {
                    self.progress = Progress::NeedsPast;
                    return;
                }
                Entry::Unwinding
            }
            Mode::Unwinding(_) if idle => match machine.past.as_ref().and_then(|past| past.done.last()) {
                None => Entry::Finished,
                Some(done) if self.binding.code(done.node).has_undo() => {
                    self.begin_undo(ROOT, done.node, done.unknown)
                }
                Some(_) => Entry::UndoPassed,
            },
            _ => return,
        };
        let finished = matches!(entry, Entry::Finished);
        self.decider.record(entry);
        if finished {
            self.decider.announce_end();
        }
    }

    fn begin_undo(&self, thread: ThreadId, node: NodeId, unknown: bool) -> Entry {
        let settle = self.binding.code(node).settle.filter(|_| unknown);
        Entry::UndoBegun { thread, not_before: settle.map(|delay| self.decider.now() + delay) }
    }

    fn data(&self, id: ThreadId) -> &Payload {
        self.decider.machine.data(self.decider.thread(id)).unwrap_or(self.decider.machine.root_data())
    }

    fn fold<T: ?Sized>(
        &self,
        name: &str,
        data: &Payload,
        fold: Option<&Fold<T>>,
        value: &T,
    ) -> Result<NewData, Blocked> {
        let Some(fold) = fold else { return Ok(None) };
        Ok(Some(guarded(name, || fold(data, value, self.decider.limits))?).filter(|folded| folded != data))
    }

    fn keep(&self, id: ThreadId, code: &Code, values: &[Payload]) -> Result<NewData, Blocked> {
        self.fold(self.decider.name(id), self.data(id), code.keep.as_ref(), values)
    }

    fn holds(&self, id: ThreadId, node: NodeId) -> Result<bool, Blocked> {
        let Some(condition) = &self.binding.code(node).condition else { return Ok(true) };
        guarded(&self.decider.machine.shape.node(node).name, || condition(self.data(id), self.decider.limits))
    }

    fn fail(&mut self, id: ThreadId, message: &str) -> Result<bool, Blocked> {
        self.record(Entry::Failed(id, self.decider.failure(id, message.to_owned(), false)))
    }

    /// Makes one move of one thread. Returns false if it has to wait.
    fn step(&mut self, id: ThreadId) -> Result<bool, Blocked> {
        let (machine, thread) = (&*self.decider.machine, self.decider.thread(id));
        let (at, code): (_, &'a Code) = (thread.at, self.binding.code(thread.at));
        match (&thread.phase, &machine.mode) {
            (Phase::Returned(None), _) => self.record(Entry::Passed(id, None)),
            (Phase::Returned(Some(output)), _) => {
                self.record(Entry::Passed(id, self.keep(id, code, std::slice::from_ref(output))?))
            }
            (_, Mode::Draining(_)) => Ok(self.decider.abort_child(id)),
            (Phase::Idle, _) => Ok(false),
            _ if thread.stuck.is_some() || machine.paused || self.progress == Progress::Restart => Ok(false),
            (Phase::Failed(failure), _) => self.recover(id, code, &failure.clone()),
            (Phase::Waiting(until), _) => self.end_wait(id, code, *until),
            (Phase::Forked(fork), _) if fork.open > 0 => Ok(false),
            (Phase::Forked(fork), _) => self.record(Entry::Passed(id, self.keep(id, code, &fork.items)?)),
            (Phase::Ready, _) => match code.role.class() {
                Some(Class::Step | Class::Call) => self.attempt(id, code),
                Some(Class::Wait) => self.begin_wait(id, code),
                Some(Class::Choose) => self.choose(id, at, code),
                Some(Class::Loop) => self.record(Entry::Chose(id, self.holds(id, at)?.then_some(at))),
                Some(Class::Fork) => self.fork(id, code),
                None => Ok(false),
            },
        }
    }

    fn recover(&mut self, id: ThreadId, code: &Code, failure: &Failure) -> Result<bool, Blocked> {
        let thread = self.decider.thread(id);
        self.record(match &code.or_else {
            Some(_) if code.has_undo() && thread.work.as_ref().is_some_and(|work| work.unknown) => {
                self.begin_undo(id, thread.at, true)
            }
            Some(or_else) => {
                Entry::Passed(id, self.fold(&failure.step, self.data(id), Some(or_else), failure)?)
            }
            None if self.decider.machine.sealed => Entry::Stuck(id, failure.clone()),
            None => Entry::CompensationBegun(Trigger::Failed(failure.clone())),
        })
    }

    fn choose(&mut self, id: ThreadId, at: NodeId, code: &Code) -> Result<bool, Blocked> {
        match code.role {
            Role::Choose => {
                for arm in self.decider.machine.shape.clone().children(at) {
                    if self.holds(id, arm)? {
                        return self.record(Entry::Chose(id, Some(arm)));
                    }
                }
                return self.record(Entry::Chose(id, None));
            }
            Role::Ensure if !self.holds(id, at)? => return self.fail(id, "its condition does not hold"),
            Role::RestartIf if self.holds(id, at)? => {
                self.progress = Progress::Restart;
                return Ok(false);
            }
            Role::PointOfNoReturn => self.decider.record(Entry::Sealed),
            _ => {}
        }
        self.record(Entry::Passed(id, self.keep(id, code, &[])?))
    }

    fn fork(&mut self, id: ThreadId, code: &Code) -> Result<bool, Blocked> {
        let Some(items) = &code.items else {
            return self.record(Entry::Forked { thread: id, items: Vec::new(), concurrency: u32::MAX });
        };
        let items = guarded(self.decider.name(id), || items(self.data(id), self.decider.limits))?;
        self.record(Entry::Forked { thread: id, items, concurrency: code.concurrency as u32 })
    }

    fn begin_wait(&mut self, id: ThreadId, code: &Code) -> Result<bool, Blocked> {
        let until = match &code.deadline {
            Some(Deadline::After(delay)) => Some(self.decider.now() + *delay),
            Some(Deadline::At(instant)) => {
                Some(guarded(self.decider.name(id), || instant(self.data(id), self.decider.limits))?)
            }
            None => None,
        };
        self.record(Entry::WaitBegun(id, until))
    }

    fn end_wait(&mut self, id: ThreadId, code: &Code, until: Option<Timestamp>) -> Result<bool, Blocked> {
        let (machine, thread) = (&*self.decider.machine, self.decider.thread(id));
        // A signal that came after the deadline is too late, even if the engine was down between.
        let in_time = |time: Timestamp| until.is_none_or(|until| time <= until);
        let signal = code.subject.as_ref().and_then(|signal| machine.unread.get(signal)?.front());
        if let Some((_, received)) = signal.filter(|(_, received)| in_time(received.time)) {
            return self
                .record(Entry::SignalTaken(id, self.keep(id, code, std::slice::from_ref(&received.value))?));
        }
        if code.role == Role::WaitUntil {
            let folds =
                || machine.shape.handlers.iter().filter_map(|signal| machine.unread.get(signal)?.front());
            let more_to_fold = folds().any(|(_, received)| in_time(received.time));
            let data = self.data(id);
            if thread.checked.as_ref() != Some(data) {
                if self.holds(id, thread.at)? {
                    return self.record(Entry::Passed(id, None));
                }
                let data = data.clone();
                self.decider.machine.threads.entry(id).and_modify(|thread| thread.checked = Some(data));
            }
            if more_to_fold {
                return Ok(false);
            }
        }
        match code.role {
            _ if until.is_none_or(|until| until > self.decider.now()) => Ok(false),
            Role::Sleep => self.record(Entry::Passed(id, None)),
            _ => self.fail(id, "its deadline passed"),
        }
    }

    fn attempt(&mut self, id: ThreadId, code: &Code) -> Result<bool, Blocked> {
        let (now, thread) = (self.decider.now(), self.decider.thread(id));
        let Some(work) = thread.work.as_ref().filter(|work| work.flight.is_none()) else { return Ok(false) };
        let stuck = match work {
            _ if work.in_doubt && code.at_most_once && work.undo.is_none() => Some(format!(
                "it may run at most once, and an attempt's outcome is unknown ({}); find out what happened, then retry, skip or cancel",
                work.error.as_deref().unwrap_or("it was interrupted")
            )),
            _ if work.crashes >= STUCK_AFTER_CRASHES => Some(format!(
                "the process died during {} attempts in a row; if it is the cause, mend it, then retry or skip",
                work.crashes
            )),
            _ => None,
        };
        if let Some(message) = stuck {
            return self.record(Entry::Stuck(id, self.decider.failure(id, message, true)));
        }
        if work.not_before.is_some_and(|not_before| not_before > now) {
            return Ok(false);
        }
        if code.role != Role::Step {
            return self.call(id, code);
        }
        if !self.permits.acquire(id, thread.at, code) {
            self.progress = Progress::Queued;
            return Ok(false);
        }
        let (identity, undo) = (&self.decider.machine.identity, work.undo.as_ref());
        let key = |undo| Key::new(u128::from_be_bytes(identity.uid), work.instance, undo);
        let cx = StepContext {
            address: self.decider.address.clone(),
            key: key(undo.is_some()),
            step_key: key(false),
            attempt: work.attempts.saturating_add(1),
            now,
            scheduled_for: identity.scheduled_for,
        };
        let (run, retry) =
            if undo.is_some() { (&code.undo, code.undo_retry) } else { (&code.run, code.retry) };
        let run = run.as_ref().ok_or_else(|| self.lost_undo(id))?;
        let number = cx.attempt;
        let attempt = guarded(self.decider.name(id), || {
            run(cx, self.data(id), undo.and_then(|undo| undo.of.output.as_ref()), *self.decider.limits)
        })?;
        // If downtime has used the deadline up, the step gets one more try: downtime never undoes a run.
        let left = retry.deadline.map(|whole| {
            Some((work.first_started.unwrap_or(now) + whole).since(now))
                .filter(|left| !left.is_zero())
                .unwrap_or(whole)
        });
        let launch = Launch {
            thread: id,
            node: thread.at,
            undo: undo.is_some(),
            number,
            attempt,
            timeout: code.timeout.into_iter().chain(left).min(),
        };
        self.decider.decided.launches.push(launch);
        self.record(Entry::AttemptStarted(id))
    }

    fn lost_undo(&self, id: ThreadId) -> Blocked {
        Blocked(format!(
            "{:?} is being undone, and this build has no undo for it; put the undo back",
            self.decider.name(id)
        ))
    }

    fn call(&mut self, id: ThreadId, code: &Code) -> Result<bool, Blocked> {
        let (decider, thread) = (&*self.decider, self.decider.thread(id));
        let undo = thread.work.as_ref().and_then(|work| work.undo.as_ref());
        let mut letter: Letter = match (undo, decider.machine.child_of(decider.address, thread)) {
            (Some(_), Some(child)) => Control::Undo.letter(child),
            _ => {
                let request = if undo.is_some() { &code.undo_request } else { &code.request };
                let request = request.as_ref().ok_or_else(|| self.lost_undo(id))?;
                guarded(decider.name(id), || {
                    request(self.data(id), undo.and_then(|undo| undo.of.output.as_ref()), decider.limits)
                })?
            }
        };
        if code.role == Role::Ask
            && let Err(error) = letter.check(decider.limits, &|_| true)
        {
            let failure = decider.failure(id, error.to_string(), false);
            self.decider.give_up(id, failure);
            return Ok(true);
        }
        self.decider.record(Entry::AttemptStarted(id));
        let decider = &mut *self.decider;
        letter.to = decider.machine.child_of(decider.address, decider.thread(id)).unwrap_or(letter.to);
        letter.reply_to = Some(ReplyTo { address: decider.address.clone(), token: decider.token(id) });
        decider.decided.letters.push(letter);
        Ok(true)
    }
}
