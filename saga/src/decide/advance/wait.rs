//! Beginning and ending waits, and folding signals into the data.

use redrive_core::Timestamp;

use super::Advance;
use crate::Role;
use crate::decide::{Blocked, guarded};
use crate::machine::Mode;
use crate::plan::code::{Code, Deadline};
use crate::stored::journal::{Entry, Received, ThreadId};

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
        self.record(Entry::SignalFolded(first.signal.clone(), data))
    }

    pub(super) fn begin_wait(&mut self, id: ThreadId, code: &Code) -> Result<bool, Blocked> {
        let until = match &code.deadline {
            Some(Deadline::After(delay)) => Some(self.decider.now() + *delay),
            Some(Deadline::At(instant)) => {
                Some(guarded(self.decider.name(id), || instant(self.data(id), self.decider.limits))?)
            }
            None => None,
        };
        self.record(Entry::WaitBegun(id, until))
    }

    pub(super) fn end_wait(
        &mut self,
        id: ThreadId,
        code: &Code,
        until: Option<Timestamp>,
    ) -> Result<bool, Blocked> {
        let (machine, thread) = (&*self.decider.machine, self.decider.thread(id));
        // A signal that came after the deadline is too late, even if the engine was down between.
        let in_time = |time: Timestamp| until.is_none_or(|until| time <= until);
        let signal = code.subject.as_ref().and_then(|signal| machine.unread.get(signal)?.front());
        if let Some((_, received)) = signal.filter(|(_, received)| in_time(received.time)) {
            return self
                .record(Entry::SignalTaken(id, self.keep(id, code, std::slice::from_ref(&received.value))?));
        }
        if code.role == Role::WaitUntil {
            let more_to_fold = self.next_to_fold().is_some_and(|received| in_time(received.time));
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
}
