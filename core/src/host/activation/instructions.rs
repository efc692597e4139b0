//! Operators' instructions. Those on timers, messages and erasure need no code, so the host carries
//! them out, even where recovery fails.

use super::batch::Batch;
use super::pending::{Input, Origin, Pending};
use crate::host::behavior::{Decision, Flow, Once};
use crate::message::{Action, Body, Instruction, StoredMessage};
use crate::rows::{self, Lookup, Space};
use crate::store::{Key, Marks, RowChange};
use crate::{Error, Family};

impl Batch<'_> {
    /// The row that must be read before `pending` can be decided on.
    pub(super) fn lookup(&self, pending: &Pending) -> Option<Key> {
        if let Input::Instruction(instruction) = &pending.input
            && let Action::RetryMessage(number) | Action::DiscardMessage(number) = *instruction.action.plain()
        {
            return Some(self.message_key(number));
        }
        let key = pending.once.as_ref().filter(|_| self.live.note.has_keys)?;
        Some(rows::owned(Space::Once, self.address).text(key))
    }

    fn message_key(&self, number: u64) -> Key {
        rows::owned(Space::Inbox, self.address).number(number)
    }

    /// Carries out `instruction`, and notes that in the log of actions.
    pub(super) fn obey(
        &mut self,
        instruction: &Instruction,
        once: Option<&str>,
        found: Lookup,
    ) -> Result<Decision, Error> {
        let plain =
            Instruction { action: instruction.action.plain().clone(), reason: instruction.reason.clone() };
        let mut decision = self.carry_out(&plain, once, found)?;
        match &instruction.action {
            _ if decision.is_put_off => {}
            Action::InBulk(_, bulk) => {
                self.change_row(bulk.entry(instruction, self.address.kind().family(), self.now));
                // What a run passes on to its children is a part of the same.
                for message in &mut decision.messages {
                    if let Body::Instruction(passed_on) = &mut message.body {
                        bulk.include(passed_on);
                    }
                }
            }
            _ => self.audit(instruction, None),
        }
        Ok(decision)
    }

    fn carry_out(
        &mut self,
        instruction: &Instruction,
        once: Option<&str>,
        found: Lookup,
    ) -> Result<Decision, Error> {
        let address = self.address;
        let no_timer = |name| Error::refused(address, format!("it has no timer {name:?}; it may have fired"));
        let is_entity = matches!(address.kind().family(), Family::Entity | Family::State);
        let mut decision = Decision::default();
        match &instruction.action {
            Action::Erase if is_entity => self.erase(),
            // A named timer decides for itself, since its overlap rule may forbid a tick.
            Action::FireTimer(name) if address.kind().family() != Family::Timer => {
                let timers = &self.live.timers;
                let (id, timer) = timers.id(name).zip(timers.named(name)).ok_or_else(|| no_timer(name))?;
                let firing = Pending::of_timer(id, timer);
                if let Some(reason) = instruction.reason.as_deref().filter(|_| self.live.behavior.is_ok()) {
                    decision =
                        self.run(Once::Unkeyed, |behavior, turn| behavior.note_hastening(reason, turn))?.1;
                }
                self.queue.push_front(firing);
            }
            Action::CancelTimer(name) if is_entity => {
                self.live.timers.named(name).ok_or_else(|| no_timer(name))?;
                self.set_timer(name.clone(), None);
            }
            Action::RetryMessage(number) => self.retry_message(*number, found)?,
            Action::DiscardMessage(number) => self.discard_message(*number, found)?,
            _ => {
                let once = self.recall(once, found)?;
                decision = self.run(once, |behavior, turn| behavior.obey(instruction.clone(), turn))?.1;
            }
        }
        Ok(decision)
    }

    /// The failing message that an instruction names, without the record of its failures.
    fn failing_message(&self, number: u64, found: Lookup) -> Result<StoredMessage, Error> {
        let key = self.message_key(number);
        // One that was handled in this very batch is still in the store.
        let is_deletion = |change: &RowChange| matches!(change, RowChange::Delete(gone) if **gone == *key);
        let was_handled = self.commit.write.rows.iter().any(is_deletion);
        let stored: Option<StoredMessage> = found?.map(|row| StoredMessage::decode(&row)).transpose()?;
        match stored {
            Some(stored) if stored.trouble.is_some() && !was_handled => {
                Ok(StoredMessage { trouble: None, ..stored })
            }
            _ => {
                let reason = format!("it has no failing message {number}; it may have been handled");
                Err(Error::refused(self.address, reason))
            }
        }
    }

    fn retry_message(&mut self, number: u64, found: Lookup) -> Result<(), Error> {
        let (stored, key) = (self.failing_message(number, found)?, Vec::from(self.message_key(number)));
        let is_this = |pending: &Pending| matches!(&pending.origin, Origin::Inbox { key: queued, .. } if *queued == key);
        if !self.queue.iter().any(is_this) {
            self.change_row(RowChange::Put(key, stored.encode()));
        }
        self.live.inbox.look_again(number, Some(&stored));
        Ok(())
    }

    fn discard_message(&mut self, number: u64, found: Lookup) -> Result<(), Error> {
        let key = self.message_key(number).into();
        match self.failing_message(number, found) {
            Ok(stored) => {
                self.live.inbox.look_again(number, Some(&stored));
                self.consume(
                    key,
                    stored,
                    Some(Error::refused(self.address, "an operator discarded the message")),
                );
            }
            // It is damaged, so there is no telling who waits for its answer.
            Err(Error::Store(_)) => {
                self.live.inbox.look_again(number, None);
                self.change_row(RowChange::Delete(key));
            }
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    fn erase(&mut self) {
        if self.sequence() > 0 || !self.live.timers.is_empty() || self.note.has_keys {
            self.clear();
            self.note.erased = self.sequence();
            self.marks = Marks::DELETED;
            self.release.flow = Flow::Stop;
        }
    }
}
