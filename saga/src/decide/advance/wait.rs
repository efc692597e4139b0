//! Beginning and ending waits, and folding signals into the data.

use redrive_core::Timestamp;

use super::Advance;
use crate::Failure;
use crate::decide::Blocked;
use crate::machine::Mode;
use crate::plan::code::{Awaited, Deadline, WaitCode};
use crate::stored::journal::{Entry, Received, ThreadId};

/// A signal that came after the deadline is too late, even if the engine was down between.
fn in_time(received: &Received, until: Option<Timestamp>) -> bool {
    until.is_none_or(|until| received.time <= until)
}

impl Advance<'_, '_> {
    /// The earliest unread signal that has an `on_signal`.
    pub(super) fn next_to_fold(&self) -> Option<&Received> {
        let machine = &*self.decider.machine;
        let waiting = machine.shape.handlers.iter().filter_map(|signal| machine.unread.get(signal)?.front());
        let (_, first) = waiting.min_by_key(|(number, _)| *number)?;
        (machine.mode == Mode::Forward).then_some(first)
    }

    pub(super) fn fold_signal(&mut self) -> Result<bool, Blocked> {
        let Some(first) = self.next_to_fold() else { return Ok(false) };
        let (fold, value) = (self.library.handlers.get(&first.signal), std::slice::from_ref(&first.value));
        let data = self.fold(&first.signal, self.decider.machine.root_data(), fold, value)?;
        self.record(Entry::SignalFolded { signal: first.signal.clone(), data })
    }

    pub(super) fn begin_wait(&mut self, thread: ThreadId, code: &WaitCode) -> Result<bool, Blocked> {
        let until = match &code.deadline {
            Some(Deadline::After(delay)) => Some(self.decider.now() + *delay),
            Some(Deadline::At(instant)) => {
                Some(self.look(thread, self.decider.thread(thread).at, instant)?)
            }
            None => None,
        };
        self.record(Entry::WaitBegun { thread, until })
    }

    pub(super) fn end_wait(
        &mut self,
        id: ThreadId,
        code: &WaitCode,
        until: Option<Timestamp>,
    ) -> Result<bool, Blocked> {
        match &code.awaited {
            Awaited::Deadline if self.has_passed(until) => return self.pass(id, None),
            Awaited::Deadline => {}
            Awaited::Signal(signal) => {
                if let Some(received) = self.next_value(signal, until) {
                    let data = self.keep(id, std::slice::from_ref(&received.value))?;
                    return self.record(Entry::SignalTaken { thread: id, data });
                }
            }
            Awaited::Condition(_) => {
                if self.is_met(id, code)? {
                    return self.pass(id, None);
                }
                let checked = self.data(id).without_copy();
                if let Some(thread) = self.decider.machine.threads.get_mut(&id) {
                    thread.checked = Some(checked);
                }
            }
        }
        match self.missed_deadline(id, code, until)? {
            Some(failure) => self.record(Entry::Failed { thread: id, failure }),
            None => Ok(false),
        }
    }

    /// The wait's failure, if its deadline has passed and nothing that came in time can end it.
    pub(super) fn missed_deadline(
        &self,
        id: ThreadId,
        code: &WaitCode,
        until: Option<Timestamp>,
    ) -> Result<Option<Failure>, Blocked> {
        let missed = self.has_passed(until)
            && match &code.awaited {
                Awaited::Deadline => false,
                Awaited::Signal(signal) => self.next_value(signal, until).is_none(),
                Awaited::Condition(_) => {
                    let more_to_fold = self.next_to_fold().is_some_and(|received| in_time(received, until));
                    !more_to_fold && !self.is_met(id, code)?
                }
            };
        Ok(missed.then(|| self.decider.failure(id, "its deadline passed".to_owned(), false)))
    }

    fn has_passed(&self, until: Option<Timestamp>) -> bool {
        until.is_some_and(|until| until <= self.decider.now())
    }

    fn next_value(&self, signal: &str, until: Option<Timestamp>) -> Option<&Received> {
        let (_, received) = self.decider.machine.unread.get(signal)?.front()?;
        in_time(received, until).then_some(received)
    }

    /// Whether a `wait_until` holds. It is not run again on data for which it did not.
    fn is_met(&self, id: ThreadId, code: &WaitCode) -> Result<bool, Blocked> {
        let thread = self.decider.thread(id);
        match &code.awaited {
            Awaited::Condition(condition) if thread.checked.as_ref() != Some(self.data(id)) => {
                self.look(id, thread.at, condition)
            }
            _ => Ok(false),
        }
    }
}
