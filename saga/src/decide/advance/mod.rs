//! Taking every thread as far as it can go without waiting.

mod wait;
mod work;

use redrive_core::Payload;

use super::{Blocked, Decider, guarded};
use crate::machine::{Mode, Phase, ROOT};
use crate::plan::code::{Binding, Code, Fold, Library};
use crate::stored::journal::{Entry, NewData, ThreadId};
use crate::stored::shape::{Class, NodeId};
use crate::{Failure, Role, Trigger};

/// A decision ends when it holds this much, so that a loop that never waits still commits and
/// yields, in bounded memory.
const MOST_ENTRIES: usize = 10_000;
const MOST_BYTES: usize = 1 << 20;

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
            if advance.is_full() && advance.progress != Progress::Restart {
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

    fn is_full(&self) -> bool {
        let decided = &self.decider.decided;
        decided.entries.len() >= MOST_ENTRIES || decided.data_bytes >= MOST_BYTES || decided.impossible
    }

    fn record(&mut self, entry: Entry) -> Result<bool, Blocked> {
        self.decider.record(entry);
        Ok(true)
    }

    fn round(&mut self) -> Result<(), Blocked> {
        let machine = &*self.decider.machine;
        if machine.mode == Mode::Forward
            && !machine.paused
            && !machine.sealed
            && machine.identity.deadline.is_some_and(|deadline| deadline <= self.decider.now())
        {
            self.decider.record(Entry::CompensationBegun(Trigger::Deadline));
        }
        // Nothing acts on the data until every signal that has come is in it. They go in one a
        // round, so that a `wait_until` sees the data after each.
        let folding = self.next_to_fold().is_some() && !self.decider.machine.paused;
        let mut next = ROOT;
        while let Some(&id) = self.decider.machine.threads.range(next..).next().map(|(id, _)| id) {
            while !self.is_full() && self.may_move(id, folding) && self.step(id)? {}
            let Some(after) = id.checked_add(1) else { break };
            next = after;
        }
        if folding && !self.is_full() {
            self.fold_signal()?;
        } else if !folding && self.progress != Progress::Restart {
            self.conclude();
        }
        Ok(())
    }

    fn may_move(&self, id: ThreadId, folding: bool) -> bool {
        self.decider.machine.threads.get(&id).is_some_and(|thread| {
            !folding
                || self.binding.code(thread.at).role == Role::WaitUntil
                    && !matches!(thread.phase, Phase::Failed(_))
        })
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
}
