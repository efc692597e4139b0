//! Beginning and ending waits, and folding signals into the data.

use redrive_core::Timestamp;

use super::Advance;
use crate::decide::Blocked;
use crate::machine::{Claim, ROOT};
use crate::plan::code::{Awaited, Deadline, WaitCode};
use crate::stored::journal::{ClaimState, Entry, Received, ThreadId};
use crate::{Failure, FailureKind};

/// A value that a wait can take.
pub(super) struct Offered<'a> {
    pub(super) received: &'a Received,
    /// Its place among the unread signals, unless it came through a claim.
    pub(super) number: Option<u64>,
}

impl Advance<'_, '_> {
    pub(super) fn fold_signal(&mut self) -> Result<bool, Blocked> {
        let Some(first) = self.decider.machine.next_to_fold() else { return Ok(false) };
        let (fold, value) = (self.library.handlers.get(&first.signal), std::slice::from_ref(&first.value));
        let (change, signal) = (self.fold(&first.signal, ROOT, fold, value)?, first.signal.clone());
        self.record_change(change, |data| Entry::SignalFolded { signal, data })
    }

    pub(super) fn begin_wait(&mut self, thread: ThreadId, code: &WaitCode) -> Result<bool, Blocked> {
        let until = match &code.deadline {
            Some(Deadline::After(delay)) => Some(self.decider.now() + *delay),
            Some(Deadline::At(instant)) => {
                Some(self.look(thread, self.decider.thread(thread).at, instant)?)
            }
            None => None,
        };
        if let Some(key) = &code.key {
            let key = self.look(thread, self.decider.thread(thread).at, key)?;
            if let Err(error) = self.decider.limits.check_id(&key, "the wait's key") {
                let failure = self.decider.failure(thread, FailureKind::Other, error.to_string(), false);
                return self.record(Entry::Failed { thread, failure });
            }
            self.decider.record(Entry::KeyAwaited { thread, key });
        }
        self.record(Entry::WaitBegun { thread, until })
    }

    pub(super) fn end_wait(
        &mut self,
        id: ThreadId,
        code: &WaitCode,
        until: Option<Timestamp>,
    ) -> Result<bool, Blocked> {
        if self.yields_to_rival(id) {
            return Ok(false);
        }
        match &code.awaited {
            Awaited::Deadline if self.has_passed(until) => return self.pass(id),
            Awaited::Deadline => {}
            Awaited::Signal(signal) => {
                if let Some(Offered { received, number }) = self.next_value(id, signal, until) {
                    let change = self.keep(id, std::slice::from_ref(&received.value))?;
                    return self.record_change(change, |data| match number {
                        Some(_) => Entry::SignalTaken { thread: id, data },
                        None => Entry::ClaimTaken { thread: id, data },
                    });
                }
            }
            Awaited::Condition(_) => {
                if self.is_met(id, code)? {
                    return self.pass(id);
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
                Awaited::Signal(signal) => {
                    self.next_value(id, signal, until).is_none() && !self.awaits_its_key(id)
                }
                Awaited::Condition(_) => {
                    let more_to_fold =
                        self.decider.machine.next_to_fold().is_some_and(|next| next.is_in_time(until));
                    !more_to_fold && !self.is_met(id, code)?
                }
            };
        Ok(missed.then(|| {
            self.decider.failure(id, FailureKind::MissedDeadline, "its deadline passed".to_owned(), false)
        }))
    }

    pub(super) fn has_passed(&self, until: Option<Timestamp>) -> bool {
        until.is_some_and(|until| until <= self.decider.now())
    }

    /// Whether the wait's key has yet to give it a value, or to say that it has none which came in time.
    pub(super) fn awaits_its_key(&self, id: ThreadId) -> bool {
        let thread = self.decider.thread(id);
        let machine = &*self.decider.machine;
        let is_unanswered = |claim: &Claim| matches!(claim.state, ClaimState::Open | ClaimState::Closing);
        thread.awaited.is_some()
            && machine.is_waiting(thread)
            && machine.claim_of(thread).is_none_or(is_unanswered)
    }

    /// The earliest value that came in time, to the run or through the wait's claim.
    pub(super) fn next_value(
        &self,
        id: ThreadId,
        signal: &str,
        until: Option<Timestamp>,
    ) -> Option<Offered<'_>> {
        let (machine, thread) = (&*self.decider.machine, self.decider.thread(id));
        let unread = machine.unread.first(signal, thread.key());
        let unread = unread.map(|(number, received)| Offered { received, number: Some(*number) });
        let claimed = machine.claimed_value(thread).map(|received| Offered { received, number: None });
        let in_time = unread.into_iter().chain(claimed).filter(|offered| offered.received.is_in_time(until));
        in_time.min_by_key(|offered| offered.received.time)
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
