//! Signals, cancellation and operators' actions. None of them needs the saga's code, and each is
//! checked before anything is recorded.

use redrive_core::message::{Action, Content, Letter, Order};
use redrive_core::{Error, Limit, Payload};

use super::Decider;
use crate::Trigger;
use crate::machine::{Mode, Work};
use crate::stored::journal::{Entry, Received, ThreadId};

impl Decider<'_> {
    fn check_unfinished(&self) -> Result<(), Error> {
        self.machine.finished_at().map_or(Ok(()), |_| Err(Error::finished(self.address)))
    }

    fn check_root(&self, verb: &str) -> Result<(), Error> {
        match self.machine.identity.parent() {
            Some(parent) => Err(Error::refused(
                self.address,
                format!("it is a child; {verb} its parent, {}", parent.address),
            )),
            None => Ok(()),
        }
    }

    fn signal_entry(&self, signal: String, value: Payload) -> Result<Entry, Error> {
        self.check_unfinished()?;
        if let Some(trigger) = self.machine.trigger() {
            let reason = format!("it is being undone ({trigger}), and reads no more signals");
            return Err(Error::refused(self.address, reason));
        }
        self.limits.check_id(&signal, "the name of a signal")?;
        self.limits.check(Limit::PayloadBytes, value.bytes().len(), format_args!("signal {signal:?}"))?;
        self.limits.check(Limit::UnreadSignals, self.machine.unread_count() + 1, self.address)?;
        Ok(Entry::SignalReceived(Received { signal, value, time: self.sent }))
    }

    /// A mistyped signal would lie unread for ever.
    pub(crate) fn check_signal_name(&self, name: &str) -> Result<(), Error> {
        self.check_unfinished()?;
        let signals = Vec::from_iter(self.machine.shape.signals());
        if signals.iter().any(|signal| *signal == name) {
            return Ok(());
        }
        Err(Error::refused(self.address, format!("its plan takes no signal {name:?}; it takes {signals:?}")))
    }

    pub(crate) fn signal(&mut self, signal: String, value: Payload) -> Result<(), Error> {
        self.signal_entry(signal, value).map(|entry| self.record(entry))
    }

    fn cancel_entry(&self) -> Result<Option<Entry>, Error> {
        self.check_root("cancel")?;
        match self.machine.mode {
            Mode::Completed(_) => Err(Error::finished(self.address)),
            Mode::Forward if self.machine.sealed => Err(Error::refused(
                self.address,
                "it has passed its point of no return, so it can only go forward",
            )),
            Mode::Forward => Ok(Some(Entry::CompensationBegun(Trigger::Cancelled))),
            _ => Ok(None),
        }
    }

    pub(crate) fn cancel(&mut self) -> Result<(), Error> {
        self.cancel_entry().map(|entry| entry.into_iter().for_each(|entry| self.record(entry)))
    }

    pub(crate) fn obey(&mut self, order: Order) -> Result<(), Error> {
        let entries = match &order.action {
            Action::Forget => {
                self.check_root("forget")?;
                let unfinished = || {
                    Error::refused(
                        self.address,
                        format!(
                            "it is {}; only a finished run can be forgotten, so cancel it first",
                            self.machine.status()
                        ),
                    )
                };
                self.machine.finished_at().ok_or_else(unfinished)?;
                self.forget();
                return Ok(());
            }
            Action::Cancel => {
                self.check_unfinished().and_then(|()| self.cancel_entry())?.into_iter().collect()
            }
            Action::Signal { name, payload } => {
                let entry = self.signal_entry(name.clone(), payload.clone())?;
                self.check_signal_name(name)?;
                vec![entry]
            }
            Action::Pause | Action::Resume => {
                self.check_unfinished().map(|()| vec![Entry::Paused(order.action == Action::Pause)])?
            }
            Action::Retry => self.mend(&order)?.into_iter().map(Entry::Retried).collect(),
            Action::Skip => self.mend(&order)?.into_iter().map(Entry::Skipped).collect(),
            other => {
                return Err(Error::refused(self.address, format!("`{other}` is not an action on a run")));
            }
        };
        self.record(Entry::Ordered(order.action.to_string(), order.reason));
        entries.into_iter().for_each(|entry| self.record(entry));
        Ok(())
    }

    /// The threads that a retry or a skip is for: those that are stuck, or else those that wait to
    /// try again. Stuck children get the order too.
    fn mend(&mut self, order: &Order) -> Result<Vec<ThreadId>, Error> {
        self.check_unfinished()?;
        let machine = &*self.machine;
        if let Some(reason) = &machine.blocked {
            return Err(Error::refused(
                self.address,
                format!("it is blocked, which only another build can mend: {reason}"),
            ));
        }
        let children: Vec<_> = (machine.threads.iter())
            .filter(|(_, thread)| thread.work.as_ref().is_some_and(|work| work.child_trouble.is_some()))
            .filter_map(|(id, thread)| Some((*id, machine.child_of(self.address, thread)?)))
            .collect();
        let mut threads: Vec<_> =
            machine.threads.iter().filter(|(_, thread)| thread.stuck.is_some()).map(|(id, _)| *id).collect();
        if threads.is_empty() && children.is_empty() && !matches!(machine.mode, Mode::Draining(_)) {
            let backing_off =
                |work: &Work| work.flight.is_none() && work.not_before.is_some() && work.attempts > 0;
            threads.extend(
                machine
                    .threads
                    .iter()
                    .filter(|(_, thread)| thread.work.as_ref().is_some_and(backing_off))
                    .map(|(id, _)| *id),
            );
        }
        if threads.is_empty() && children.is_empty() {
            let reason =
                format!("it is {}, with no step that is stuck or waits to be retried", machine.status());
            return Err(Error::refused(self.address, reason));
        }
        for (id, child) in children {
            self.decided.letters.push(Letter::new(child, Content::Order(order.clone())));
            self.drop_trouble(id);
        }
        Ok(threads)
    }
}
