//! Cancellation and operators' actions. None of them needs the saga's code, and each is checked
//! before anything is recorded.

use redrive_core::Error;
use redrive_core::message::{Action, Body, EncodedMessage, Instruction};

use super::{Decider, check_unpaused};
use crate::machine::{Course, Mode, Thread};
use crate::stored::journal::{Entry, ThreadId};
use crate::{Status, Trigger};

impl Decider<'_> {
    pub(super) fn check_root(&self, verb: &str) -> Result<(), Error> {
        match self.machine.identity.parent() {
            Some(parent) => self.refuse(format!("it is a child; {verb} its parent, {}", parent.address)),
            None => Ok(()),
        }
    }

    fn check_cancel(&self) -> Result<(), Error> {
        self.check_root("cancel")?;
        match self.machine.mode {
            Mode::Completed(_) => Err(Error::finished(self.address)),
            _ if self.machine.sealed => {
                self.refuse("it has passed its point of no return, so it can only go forward")
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn cancel(&mut self) -> Result<(), Error> {
        self.check_cancel()?;
        if self.machine.mode == Mode::Forward {
            self.record(Entry::CompensationBegun(Trigger::Cancelled));
        } else if self.machine.rewind.is_some() {
            self.record(Entry::RewindDropped);
        }
        Ok(())
    }

    pub(crate) fn obey(&mut self, instruction: Instruction) -> Result<(), Error> {
        if instruction.action == Action::Forget {
            self.check_forget()?;
            self.forget();
            return Ok(());
        }
        self.check_unfinished()?;
        let ordered =
            Entry::Ordered { action: instruction.action.to_string(), reason: instruction.reason.clone() };
        match &instruction.action {
            Action::Cancel => {
                self.check_cancel()?;
                self.record(ordered);
                self.cancel()?;
                self.end_pauses();
            }
            Action::Signal { name, payload } => {
                let received = self.signal_entry(name.clone(), None, payload.clone())?;
                self.record(ordered);
                self.record(received);
            }
            Action::KeyedSignal { name, key, payload } => {
                let received = self.signal_entry(name.clone(), Some(key.clone()), payload.clone())?;
                self.record(ordered);
                self.record(received);
            }
            Action::Interrupt => {
                let threads = self.to_interrupt()?;
                self.record(ordered);
                threads.into_iter().for_each(|thread| self.record(Entry::InterruptOrdered(thread)));
            }
            Action::Pause => {
                self.record(ordered);
                self.change_pause(Entry::Paused(true));
            }
            Action::Resume => {
                // A pause that is only its parent's is not for this run to end.
                if !self.machine.pause.own {
                    check_unpaused(self.machine, self.address)?;
                }
                self.record(ordered);
                self.change_pause(Entry::Paused(false));
            }
            Action::Retry => self.mend(&self.to_mend()?, &instruction, ordered, Entry::Retried),
            Action::Skip => self.mend(&self.to_mend()?, &instruction, ordered, Entry::Skipped),
            other => return self.refuse(format!("`{other}` is not an action on a run")),
        }
        Ok(())
    }

    fn check_forget(&self) -> Result<(), Error> {
        self.check_root("forget")?;
        let machine = &*self.machine;
        let status = machine.status();
        let remedy = match status {
            _ if status.is_finished() => return Ok(()),
            Status::Blocked => "deploy a build that can finish it",
            _ if machine.mode == Mode::Forward && !machine.sealed => "cancel it first",
            _ if machine.is_paused() => "resume it, and let it finish",
            Status::Stuck => "retry or skip what it is stuck on, and let it finish",
            Status::Compensating => "wait until it has been undone",
            _ => "let it finish, as it must past its point of no return",
        };
        self.refuse(format!("it is {status}; only a finished run can be forgotten, so {remedy}"))
    }

    /// The threads that are stuck, or have a child that is, and those that wait to try again.
    pub(super) fn mendable(&self) -> Result<(Vec<ThreadId>, Vec<ThreadId>), Error> {
        let machine = &*self.machine;
        if let Some(reason) = &machine.blocked {
            return self.refuse(format!("it is blocked, which only another build can mend: {reason}"));
        }
        check_unpaused(machine, self.address)?;
        let threads_that = |wanted: &dyn Fn(&Thread) -> bool| {
            Vec::from_iter(machine.threads.iter().filter(|(_, thread)| wanted(thread)).map(|(id, _)| *id))
        };
        let stuck = threads_that(&|thread| thread.stuck.is_some() || has_troubled_child(thread));
        let retrying =
            threads_that(&|thread| waits_to_retry(thread) && machine.course(thread) != Course::Draining);
        if stuck.is_empty() && retrying.is_empty() {
            let status = machine.status();
            return self.refuse(format!("it is {status}, with no step that is stuck or waits to be retried"));
        }
        Ok((stuck, retrying))
    }

    /// What is stuck, or else what waits to try again.
    pub(super) fn to_mend(&self) -> Result<Vec<ThreadId>, Error> {
        self.mendable().map(|(stuck, retrying)| if stuck.is_empty() { retrying } else { stuck })
    }

    /// Retries or skips at each of `threads`. A child that is stuck gets the instruction instead.
    pub(super) fn mend(
        &mut self,
        threads: &[ThreadId],
        instruction: &Instruction,
        ordered: Entry,
        mended: impl Fn(ThreadId) -> Entry,
    ) {
        self.record(ordered);
        for id in threads.iter().copied() {
            let thread = self.thread(id);
            match self.machine.child_of(self.address, thread).filter(|_| has_troubled_child(thread)) {
                Some(child) => {
                    self.decided
                        .messages
                        .push(EncodedMessage::new(child, Body::Instruction(instruction.clone())));
                    self.drop_trouble(id);
                }
                None => self.record(mended(id)),
            }
        }
    }
}

pub(super) fn has_troubled_child(thread: &Thread) -> bool {
    thread.work.as_ref().is_some_and(|work| work.child_trouble.is_some())
}

fn waits_to_retry(thread: &Thread) -> bool {
    thread
        .work
        .as_ref()
        .is_some_and(|work| work.flight.is_none() && work.not_before.is_some() && work.attempts > 0)
}
