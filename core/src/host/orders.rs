//! Operators' orders. Those on timers, messages and erasure need no code, so the host carries
//! them out, even where recovery fails.

use super::batch::{Batch, Origin, Pending};
use super::turn::{Decision, Flow};
use super::{Handled, Input};
use crate::message::{Action, Mail, Order};
use crate::rows::{self, Space};
use crate::store::{Key, Marks, RowChange};
use crate::{Error, Family, wire};

impl Batch<'_> {
    /// The row that must be read before `pending` can be decided.
    pub(super) fn lookup(&self, pending: &Pending) -> Option<Key> {
        match (&pending.input, &pending.once) {
            (
                Input::Order(Order {
                    action: Action::RetryMessage(number) | Action::DiscardMessage(number),
                    ..
                }),
                _,
            ) => Some(self.message_key(*number)),
            (_, Some(key)) if self.live.note.has_keys => {
                Some(rows::owned(Space::Once, self.address).text(key))
            }
            _ => None,
        }
    }

    fn message_key(&self, number: u64) -> Key {
        rows::owned(Space::Inbox, self.address).number(number)
    }

    pub(super) fn obey(
        &mut self,
        order: Order,
        found: Option<Vec<u8>>,
    ) -> Result<(Handled, Decision), Error> {
        let address = self.address;
        let no_timer = |name| Error::refused(address, format!("it has no timer {name:?}; it may have fired"));
        let mut outcome = (Handled::Done(Box::new(())), Decision::default());
        match &order.action {
            Action::Erase if matches!(address.kind().family(), Family::Entity | Family::State) => {
                self.erase()
            }
            // A named timer decides for itself, since its overlap rule may forbid a tick.
            Action::FireTimer(name) if address.kind().family() != Family::Timer => {
                let (id, timer) = self
                    .live
                    .timers
                    .id(name)
                    .zip(self.live.timers.named(name))
                    .ok_or_else(|| no_timer(name))?;
                self.queue.push_front(Pending::timer(id, timer));
            }
            Action::CancelTimer(name)
                if matches!(address.kind().family(), Family::Entity | Family::State) =>
            {
                self.live.timers.named(name).ok_or_else(|| no_timer(name))?;
                self.set_timer(name.clone(), None);
            }
            Action::RetryMessage(number) | Action::DiscardMessage(number) => {
                let gone = || {
                    Error::refused(
                        address,
                        format!("it has no failing message {number}; it may have been handled"),
                    )
                };
                let mut mail: Mail = wire::decode(&found.ok_or_else(gone)?, "a message")?;
                let key = Vec::from(self.message_key(*number));
                // One that is being handled in this very batch may already be gone.
                let queued = self
                    .queue
                    .iter()
                    .any(|pending| matches!(&pending.origin, Origin::Mail(queued, _) if *queued == key));
                let handled = self
                    .commit
                    .write
                    .rows
                    .iter()
                    .any(|change| matches!(change, RowChange::Delete(gone) if *gone == key));
                if mail.trouble.take().is_none() || handled {
                    return Err(gone());
                }
                if matches!(order.action, Action::DiscardMessage(_)) {
                    self.consume(
                        key,
                        mail,
                        Some(Error::refused(address, "an operator discarded the message")),
                    );
                } else if !queued {
                    self.change_row(RowChange::Put(key, wire::encode(&mail)));
                }
                self.release.rewind_inbox = true;
            }
            _ => {
                outcome =
                    self.run(None, |behavior, turn| behavior.handle(Input::Order(order.clone()), turn))?
            }
        }
        self.audit(&order, None);
        Ok(outcome)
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
