//! One key on the host: it pairs values with claims, and sees to the values that nobody claims.

use std::sync::Arc;
use std::time::Duration;

use redrive_core::host::{Behavior, Call, HeadNote, Recover, Recovery, Turn, Wire};
use redrive_core::message::{Action, Answer, Body, EncodedMessage, Instruction};
use redrive_core::store::{Event, EventData, Head, Marks};
use redrive_core::{Codec, Error, Limit, Payload, Timestamp, panic, wire};
use serde::{Deserialize, Serialize};

use super::family::Keyable;
use crate::inspect::keys::check_action;
use crate::machine::KeyState;
use crate::stored::control::Control;
use crate::stored::journal::Received;
use crate::stored::key::{Claimant, Kept, KeyEntry, KeySummary, ToKey};
use crate::stored::outcome::clipped;

/// The key's one timer: for its oldest value to fall overdue, or for the key to be removed.
const WAKE: &str = "wake";
/// Unless `once` keys expire, an empty key keeps its own this long, which outlasts the retries of a webhook.
const REMEMBER_FOR: Duration = Duration::from_hours(30 * 24);
/// The journal is restated once it has this many more events than twice what is left.
const SPARE_EVENTS: usize = 16;

pub(crate) struct Owner {
    signal: Arc<Keyable>,
    state: KeyState,
    events: usize,
    has_once_keys: bool,
    /// When its last event was written.
    last_used: Timestamp,
    /// What its timer was set for, if that has fired since it last concluded and nothing has used it since.
    fired: Option<Timestamp>,
}

/// A value from a handle.
#[derive(Serialize, Deserialize)]
pub(crate) struct Offer(pub(crate) Payload);

impl Call for Offer {
    type To = Owner;
    type Reply = ();
    const WIRE: Option<Wire<Self, ()>> = Wire::named("offer");

    fn decide(self, owner: &mut Owner, turn: &mut Turn<'_>) -> Result<(), Error> {
        if !owner.signal.is_known() && turn.is_among_other_builds() {
            return Err(Error::not_registered(turn.address().kind()));
        }
        if !owner.signal.is_known() {
            let reason = "no registered plan waits for it with a key; give its wait one, or send it to a run";
            return Err(Error::refused(turn.address(), reason));
        }
        owner.keep(self.0, turn)
    }
}

impl Owner {
    pub(super) fn new(signal: Arc<Keyable>) -> Self {
        let state = KeyState::default();
        Self { signal, state, events: 0, has_once_keys: false, last_used: Timestamp::MIN, fired: None }
    }

    fn keep(&mut self, value: Payload, turn: &mut Turn<'_>) -> Result<(), Error> {
        if turn.remembered().is_some() {
            return Ok(());
        }
        self.check(&value, turn)?;
        turn.limits().check(Limit::UnreadSignals, self.state.values.len() + 1, turn.address())?;
        turn.remember(Answer::Done);
        self.has_once_keys |= turn.has_key();
        self.record(KeyEntry::Kept(Kept { time: turn.sent(), value }), turn)
    }

    fn check(&self, value: &Payload, turn: &Turn<'_>) -> Result<(), Error> {
        panic::catch(|| self.signal.check(value))
            .map_err(|message| Error::panicked(turn.address(), message))?
    }

    /// Records `entry`, and gives the oldest value to the oldest claim if it now has both.
    fn record(&mut self, entry: KeyEntry, turn: &mut Turn<'_>) -> Result<(), Error> {
        turn.taint();
        self.last_used = turn.now();
        self.fired = None;
        self.state.apply(&entry)?;
        let mut entries = vec![entry];
        if let Some((claimant, kept)) = self.state.claimants().next().zip(self.state.values.front()) {
            answer(claimant, Some(kept), turn);
            entries.extend([KeyEntry::Released, KeyEntry::Ended(claimant.claim)]);
        }
        entries[1..].iter().try_for_each(|entry| self.state.apply(entry))?;
        if self.events >= 2 * self.state.size() + SPARE_EVENTS {
            turn.trim(turn.sequence());
            (entries, self.events) = (self.state.restated(), 0);
        }
        self.events += 1;
        turn.append(EventData::new("", Payload::new(Codec::Postcard, 1, wire::encode(&entries))));
        Ok(())
    }

    /// When the oldest value has been unclaimed for too long.
    fn overdue_at(&self) -> Option<Timestamp> {
        Some(self.state.values.front()?.time + self.signal.claim_within())
    }

    /// Gives the values that are overdue to the handler. Returns the problem, if any is left.
    fn hand_over(&mut self, turn: &mut Turn<'_>) -> Result<Option<String>, Error> {
        while self.overdue_at().is_some_and(|due| due <= turn.now()) {
            let oldest = &self.state.values[0];
            let unclaimed = format!("a value that came at {} has not been claimed", oldest.time);
            let Some(handle) = self.signal.handler() else {
                return Ok(Some(format!("{unclaimed}; deal with it by hand, then forget it")));
            };
            let address = turn.address();
            let sent = panic::catch(|| handle(address.id(), &oldest.value)?.into_encoded(turn.limits()))
                .unwrap_or_else(|message| Err(Error::panicked(address, message)))
                .and_then(|message| turn.send_checked(message));
            if let Err(error) = sent {
                return Ok(Some(clipped(format!("{unclaimed}, and its handler failed: {error}"))));
            }
            self.record(KeyEntry::Released, turn)?;
        }
        Ok(None)
    }
}

fn answer(claimant: &Claimant, kept: Option<&Kept>, turn: &mut Turn<'_>) {
    let (signal, key) = (turn.address().kind().name(), turn.address().id().to_owned());
    let value =
        kept.map(|kept| Received { signal: signal.to_owned(), value: kept.value.clone(), time: kept.time });
    turn.send(Control::Claimed { claim: claimant.claim, key, value }.message(claimant.run.clone()));
}

impl Recover for Owner {
    fn recovery(&self) -> Recovery {
        self.state.recovery()
    }

    fn begin(&mut self, _: &Head, note: &HeadNote) -> Result<(), Error> {
        self.has_once_keys = note.has_keys;
        Ok(())
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        self.events += 1;
        self.last_used = event.time;
        self.state.replay(event)
    }
}

impl Behavior for Owner {
    fn receive(&mut self, message: EncodedMessage, turn: &mut Turn<'_>) -> Result<(), Error> {
        let said = match message.body {
            Body::Signal(_, value) => return self.keep(value, turn),
            Body::Internal(said) => wire::decode(&said, "a run's message to a key")?,
            _ => return Err(Error::refused(turn.address(), "a key takes only signals")),
        };
        match said {
            ToKey::Claim(claimant) => self.record(KeyEntry::Claimed(claimant), turn),
            ToKey::Return(kept) => self.record(KeyEntry::Returned(kept), turn),
            ToKey::Withdraw(claimant) => {
                answer(&claimant, None, turn);
                if self.state.has_claim(&claimant.claim) {
                    self.record(KeyEntry::Ended(claimant.claim), turn)?;
                }
                Ok(())
            }
        }
    }

    fn timer_fired(&mut self, due: Timestamp, _: Option<Payload>, _: &mut Turn<'_>) -> Result<(), Error> {
        self.fired = Some(due);
        Ok(())
    }

    fn obey(&mut self, instruction: Instruction, turn: &mut Turn<'_>) -> Result<(), Error> {
        check_action(&self.state, turn.address(), &instruction.action)?;
        match instruction.action {
            Action::Signal { name, payload } => {
                self.check(&payload, turn).map_err(|error| {
                    let cause = error.misfit();
                    Error::refused(turn.address(), format!("the value does not fit signal {name:?}: {cause}"))
                })?;
                self.keep(payload, turn)
            }
            Action::Forget => self.record(KeyEntry::Released, turn),
            _ if self.signal.handler().is_none() => Err(Error::refused(
                turn.address(),
                "this build has no `on_unclaimed` for it; add one, or forget it",
            )),
            // Concluding offers what is overdue to the handler.
            _ => Ok(()),
        }
    }

    fn conclude(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        let problem = self.hand_over(turn)?;
        let kept_until = self.last_used + turn.surroundings().once_keys_lifetime.unwrap_or(REMEMBER_FOR);
        let is_empty = self.state.size() == 0;
        // An operator may fire the timer early.
        let reached = self.fired.take().map_or(turn.now(), |due| due.max(turn.now()));
        if is_empty && (!self.has_once_keys || kept_until <= reached) {
            if turn.sequence() > 0 {
                turn.purge();
            }
            return Ok(());
        }
        let due = if is_empty { Some(kept_until) } else { self.overdue_at().filter(|_| problem.is_none()) };
        match due {
            due if due == turn.timer(WAKE) => {}
            Some(due) => turn.set_timer(WAKE.to_owned(), due, None),
            None => turn.cancel_timer(WAKE.to_owned()),
        }
        // A key whose handler fails is woken at each open, in case that build mends it.
        let handler_fails = problem.is_some() && self.signal.handler().is_some();
        // So is one whose signal this build lacks, since the next may give its values less time, or a handler.
        let is_unknown = !self.signal.is_known() && !self.state.values.is_empty();
        turn.set_marks(
            Marks::ATTENTION.when(problem.is_some()) | Marks::UNCONFIRMED.when(handler_fails || is_unknown),
        );
        turn.set_detail(if is_empty { Vec::new() } else { wire::encode(&KeySummary { problem }) });
        Ok(())
    }
}
