//! Taking a signal, or refusing one that the run would never read.

use redrive_core::{Error, Limit, Payload};

use super::Decider;
use crate::NodeRole;
use crate::stored::journal::{Entry, Received};
use crate::stored::outcome::clipped;

/// A recurring timer may signal a finished run for ever, and must not make its journal grow so.
const MOST_REFUSALS_RECORDED: u32 = 100;

impl Decider<'_> {
    pub(crate) fn signal(&mut self, signal: String, value: Payload) -> Result<(), Error> {
        let entry = self.signal_entry(signal, value)?;
        self.record(entry);
        Ok(())
    }

    /// Puts the refusal of a signal in the run's history, for want of a sender to tell.
    pub(crate) fn signal_refused(&mut self, signal: String, refusal: &Error) {
        if self.machine.refused_signals < MOST_REFUSALS_RECORDED {
            let reason = match refusal {
                Error::Refused { reason, .. } => reason.clone(),
                other => other.to_string(),
            };
            self.record(Entry::SignalRefused { signal: clipped(signal), reason: clipped(reason) });
        }
    }

    pub(super) fn signal_entry(&self, signal: String, value: Payload) -> Result<Entry, Error> {
        self.check_unfinished()?;
        if let Some(trigger) = self.machine.trigger() {
            return self.refuse(format!("it is being undone ({trigger}), and reads no more signals"));
        }
        self.check_readable(&signal)?;
        self.limits.check(Limit::PayloadBytes, value.bytes().len(), format_args!("signal {signal:?}"))?;
        // Each signal has the limit to itself, so that a flood of one cannot shut out another.
        let unread = self.machine.unread.get(&signal).map_or(0, |values| values.len());
        self.limits.check(
            Limit::UnreadSignals,
            unread + 1,
            format_args!("{signal:?} at {}", self.address),
        )?;
        Ok(Entry::SignalReceived(Received { signal, value, time: self.sent }))
    }

    fn check_readable(&self, signal: &str) -> Result<(), Error> {
        let machine = &*self.machine;
        let is_folded = machine.shape.handlers.iter().any(|handled| handled == signal);
        if is_folded || machine.may_reach(|node| node.signal() == Some(signal)) {
            return Ok(());
        }
        let signals = machine.shape.signals();
        let is_known =
            signals.contains(signal) || self.next_shape.is_some_and(|next| next.signals().contains(signal));
        if is_known && machine.may_reach(|node| node.role == NodeRole::RestartIf) {
            return Ok(());
        }
        if signals.contains(signal) {
            return self.refuse(format!("it is past its last wait for {signal:?}, and would never read it"));
        }
        let whose = if is_known { "the plan that it began with" } else { "its plan" };
        self.refuse(format!("{whose} takes no signal {signal:?}; it takes {:?}", Vec::from_iter(signals)))
    }
}
