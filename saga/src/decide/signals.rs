//! Taking a signal, or refusing one that the run would never read.

use redrive_core::{Error, Limit, Payload};

use super::Decider;
use crate::NodeRole;
use crate::stored::journal::{Entry, Received};
use crate::stored::outcome::clipped;
use crate::stored::shape::{Node, Shape};

/// A recurring timer may signal a finished run for ever, and must not make its journal grow so.
const MOST_REFUSALS_RECORDED: u32 = 100;

impl Decider<'_> {
    pub(crate) fn signal(
        &mut self,
        signal: String,
        key: Option<String>,
        value: Payload,
    ) -> Result<(), Error> {
        let entry = self.signal_entry(signal, key, value)?;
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

    pub(super) fn signal_entry(
        &self,
        signal: String,
        key: Option<String>,
        value: Payload,
    ) -> Result<Entry, Error> {
        // A run that is being rewound will wait again, and a sender such as a timer cannot try again.
        if self.machine.rewind.is_none() {
            self.check_forward("signals")?;
        }
        if let Some(key) = &key {
            self.limits.check_id(key, format_args!("the key of signal {signal:?}"))?;
        }
        let machine = &*self.machine;
        let is_awaited = machine.threads.values().any(|thread| {
            machine.is_waiting(thread)
                && machine.shape.node(thread.at).signal() == Some(&signal)
                && thread.key() == key.as_deref()
        });
        if !is_awaited {
            self.check_readable_later(&signal, key.as_deref())?;
        }
        self.limits.check(Limit::PayloadBytes, value.bytes().len(), format_args!("signal {signal:?}"))?;
        // Each signal has the limit to itself, and no flood of others shuts out a value that is awaited.
        if !is_awaited || machine.unread.first(&signal, key.as_deref()).is_some() {
            let unread = machine.unread.count(&signal, key.is_some());
            self.limits.check(
                Limit::UnreadSignals,
                unread + 1,
                format_args!("{signal:?} at {}", self.address),
            )?;
        }
        let received = Received { signal, value, time: self.sent };
        Ok(match key {
            Some(key) => Entry::KeyedSignalReceived { key, received },
            None => Entry::SignalReceived(received),
        })
    }

    fn check_readable_later(&self, signal: &str, key: Option<&str>) -> Result<(), Error> {
        let machine = &*self.machine;
        // With no code at hand, any wait may turn out to have a key, or none.
        let takes_it = |node: &Node| {
            node.signal() == Some(signal)
                && self
                    .library()
                    .is_none_or(|library| library.keyed_signal(&node.name).is_some() == key.is_some())
        };
        let folds_it =
            |shape: &Shape| key.is_none() && shape.handlers.iter().any(|handled| handled == signal);
        if folds_it(&machine.shape) || machine.may_reach(takes_it) {
            return Ok(());
        }
        let is_in = |shape: &Shape| folds_it(shape) || shape.nodes.iter().any(takes_it);
        let is_known = is_in(&machine.shape) || self.next_shape.is_some_and(|(_, next)| is_in(next));
        if is_known && machine.may_reach(|node| node.role == NodeRole::RestartIf) {
            return Ok(());
        }
        let signals = machine.shape.signals();
        self.refuse(match (is_in(&machine.shape), signals.contains(signal), key) {
            (true, _, None) => format!("it is past its last wait for {signal:?}, and would never read it"),
            (true, _, Some(key)) => {
                format!(
                    "no wait for {signal:?} has the key {key:?}, and none is ahead, so it would never be read"
                )
            }
            (false, true, None) => format!("its waits for {signal:?} have keys; send it with one"),
            (false, true, Some(_)) => {
                format!("it has no wait for {signal:?} that has a key; send it without one")
            }
            (false, false, _) => {
                let whose = if is_known { "the plan that it began with" } else { "its plan" };
                format!("{whose} takes no signal {signal:?}; it takes {:?}", Vec::from_iter(signals))
            }
        })
    }
}
