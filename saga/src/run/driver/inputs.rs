//! Starts, signals, requests, instructions and the timer, whether they come as calls or from the store.

use redrive_core::host::Turn;
use redrive_core::message::{Action, Answer, Body, EncodedMessage, Instruction};
use redrive_core::store::Marks;
use redrive_core::{Codec, Error, Payload, Timestamp, panic, wire};

use super::Driver;
use super::calls::SendSignal;
use crate::machine::Machine;
use crate::stored::control::{Addressed, Control};
use crate::stored::journal::{Entry, Identity};
use crate::stored::key::ToKey;
use crate::stored::repair::Order;
use crate::{RepairStatus, Repaired, Started};

/// The reply to a request, or its refusal.
type Response = Result<Payload, Payload>;

impl Driver {
    pub(super) fn start(&mut self, identity: Identity, turn: &mut Turn<'_>) -> Result<Started, Error> {
        let (definition, address) = (&self.definition()?.0, &self.address);
        // Caught here, since a panic that reached the host would cut short a run that exists.
        let panicked = |message| Error::panicked(address, message);
        let Some(machine) = &self.journal.machine else {
            let data = panic::catch(|| (definition.first_data)(&identity.input, turn.limits()))
                .map_err(panicked)??;
            return self.begin(identity, data, Vec::new(), turn).map(|()| Started::Created);
        };
        match panic::catch(|| (definition.same_input)(&machine.identity.input, &identity.input))
            .map_err(panicked)??
        {
            true => Ok(Started::Existing),
            false => Err(Error::conflict(
                address,
                0,
                "a run with this id has another input; use a new id, or the same input",
            )),
        }
    }

    pub(super) fn signal(&mut self, signal: SendSignal, turn: &mut Turn<'_>) -> Result<(), Error> {
        match turn.remembered() {
            Some(Answer::Done) => return Ok(()),
            Some(_) => return Err(self.key_was_used("a request")),
            None => {}
        }
        let SendSignal { signal, key, value } = signal;
        self.check_signal(&signal, &value)?;
        match self.decide(turn, |decider, _, _| decider.signal(signal, key, value)) {
            // It takes the code to say which waits have keys.
            Err(refusal @ Error::Refused { .. }) => return self.check_build(turn).and(Err(refusal)),
            other => other?,
        }
        turn.remember(Answer::Done);
        self.note_signal_headers(turn)
    }

    fn note_signal_headers(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        let headers = turn.headers().clone();
        if headers == self.machine()?.signal_headers {
            return Ok(());
        }
        self.act(turn, |decider| decider.record(Entry::SignalHeaders(headers)))
    }

    fn signal_by_message(&mut self, signal: SendSignal, turn: &mut Turn<'_>) -> Result<(), Error> {
        let name = signal.signal.clone();
        match self.signal(signal, turn) {
            // The host would keep nothing of a decision that fails.
            Err(error @ (Error::Refused { .. } | Error::Finished { .. })) => {
                tracing::warn!(address = %self.address, %error, "a message was refused");
                self.act(turn, |decider| decider.signal_refused(name, &error))
            }
            other => other,
        }
    }

    pub(super) fn request(
        &mut self,
        name: &str,
        value: &Payload,
        turn: &mut Turn<'_>,
    ) -> Result<Result<Response, Error>, Error> {
        match turn.remembered() {
            Some(Answer::Reply(stored)) => {
                let (first, response): (&str, Response) = wire::decode(stored.bytes(), "a request's answer")?;
                return if first == name {
                    Ok(Ok(response))
                } else {
                    Err(self.key_was_used("another request"))
                };
            }
            Some(_) => return Err(self.key_was_used("a signal")),
            None => {}
        }
        let takes_it = self.definition()?.0.plan.library.requests.contains_key(name);
        self.check_build(turn)?;
        if !takes_it && turn.is_among_other_builds() {
            return Err(Error::recovery(
                &self.address,
                format!("this build has no `on_request` for {name:?}"),
            ));
        }
        self.advance(turn)?;
        let response = self.decide(turn, |decider, _, _| decider.request(name, value));
        if let Ok(response) = &response
            && turn.has_key()
        {
            turn.remember(Answer::Reply(Payload::new(Codec::Postcard, 1, wire::encode(&(name, response)))));
        }
        Ok(response)
    }

    /// Fails if this build lacks the run's code while the cluster has another. The caller then waits for that.
    fn check_build(&self, turn: &Turn<'_>) -> Result<(), Error> {
        match self.runtime.bindings.get(&self.machine()?.identity.shape) {
            Some(Err(reason)) if turn.is_among_other_builds() => Err(Error::recovery(&self.address, reason)),
            _ => Ok(()),
        }
    }

    fn key_was_used(&self, by: &str) -> Error {
        Error::refused(&self.address, format!("{by} has had this `once` key; give each its own"))
    }

    fn check_signal(&self, signal: &str, value: &Payload) -> Result<(), Error> {
        let Ok((definition, _)) = self.definition() else { return Ok(()) };
        panic::catch(|| definition.check_signal(signal, value))
            .map_err(|message| Error::panicked(&self.address, message))?
    }

    pub(super) fn take_instruction(
        &mut self,
        instruction: Instruction,
        turn: &mut Turn<'_>,
    ) -> Result<(), Error> {
        if let Action::Signal { name, payload } | Action::KeyedSignal { name, payload, .. } =
            &instruction.action
        {
            let misfit = |error: Error| {
                let cause = error.misfit();
                Error::refused(&self.address, format!("the value does not fit signal {name:?}: {cause}"))
            };
            self.check_signal(name, payload).map_err(misfit)?;
        }
        match &instruction.action {
            Action::Repair(_, order) => self.repair(wire::decode(order, "a repair")?, &instruction, turn),
            _ => self.decide(turn, |decider, _, _| decider.obey(instruction)),
        }
    }

    fn repair(&mut self, order: Order, instruction: &Instruction, turn: &mut Turn<'_>) -> Result<(), Error> {
        if turn.remembered().is_some() {
            turn.report(wire::encode(&Repaired { status: RepairStatus::Needless, ..Repaired::default() }));
            return Ok(());
        }
        // Nothing that an operator gives is stored unchecked.
        self.definition()?;
        let machine = self.machine()?;
        if order.needs_past() && machine.past.is_none() {
            // It does not conclude before the reload, and may have had other inputs.
            turn.set_marks(machine.summary().marks() | Marks::UNCONFIRMED);
            self.drop_snapshots(turn);
            turn.reload_and_obey_again();
            return Ok(());
        }
        let repaired = self.decide(turn, |decider, runtime, _| {
            decider.repair(order.knowing(&runtime.shared.once_only), instruction)
        })?;
        turn.report(wire::encode(&repaired));
        turn.remember(Answer::Done);
        Ok(())
    }

    pub(super) fn take_message(&mut self, message: EncodedMessage, turn: &mut Turn<'_>) -> Result<(), Error> {
        let EncodedMessage { body, reply_to, scheduled_for, .. } = message;
        match body {
            Body::Start { input, owned, on_completed, on_compensated } => {
                let identity = Identity {
                    scheduled_for,
                    owned,
                    reply_to,
                    on_completed,
                    on_compensated,
                    ..identity(input)
                };
                match self.start(identity, turn)? {
                    Started::Created => Ok(()),
                    Started::Existing => {
                        Err(Error::refused(&self.address, "a run with this id and input exists already"))
                    }
                }
            }
            Body::Signal(signal, value) => {
                self.signal_by_message(SendSignal { signal, key: None, value }, turn)
            }
            Body::KeyedSignal { name, key, payload } => {
                self.signal_by_message(SendSignal { signal: name, key: Some(key), value: payload }, turn)
            }
            Body::Answer(token, answer) => {
                self.decide(turn, |decider, _, _| decider.answered(&token, answer))
            }
            Body::Internal(control) => match Addressed::decode(&control)? {
                Addressed { control: Control::Granted(loan), .. } => self.take_loan(loan, turn),
                // The run that claimed it has been forgotten.
                Addressed { control: Control::Claimed { key, value, .. }, .. }
                    if self.journal.machine.is_none() =>
                {
                    value.into_iter().for_each(|value| turn.send(ToKey::giving_back(value, &key)));
                    Ok(())
                }
                Addressed { control: Control::GiveWay(_), .. } if self.journal.machine.is_none() => Ok(()),
                addressed => {
                    let brings_signal = matches!(addressed.control, Control::Claimed { value: Some(_), .. });
                    self.decide(turn, |decider, _, _| decider.controlled(addressed, reply_to))?;
                    // A value that waited at its key comes in answer to the run's claim, and so with the run's own.
                    let is_its_own =
                        |run: &Machine| run.headers == *turn.headers() || run.finished_at().is_some();
                    if brings_signal && self.machine().is_ok_and(|run| !is_its_own(run)) {
                        self.note_signal_headers(turn)
                    } else {
                        Ok(())
                    }
                }
            },
            Body::Instruction(instruction) => self.take_instruction(instruction, turn),
            Body::Command(_) | Body::Sealed(_) => {
                Err(Error::refused(&self.address, "a run takes signals, not commands"))
            }
        }
    }

    pub(super) fn take_timer(&mut self, due: Timestamp, turn: &mut Turn<'_>) -> Result<(), Error> {
        let now = turn.now();
        let expired =
            self.forget_at(self.machine()?, Some(due)).is_some_and(|forget_at| forget_at <= now.max(due));
        // A run that has only just set its timer has not waited for the scheduler.
        if expired && !self.has_set_timer {
            self.runtime.shared.pace.note_forgotten(now.since(due));
        }
        self.decide(turn, |decider, _, _| {
            match decider.machine.finished_at() {
                Some(_) if expired => decider.forget(),
                None if due > now => decider.record(Entry::Hastened(due)),
                _ => {}
            }
            Ok(())
        })
    }
}

pub(super) fn identity(input: Payload) -> Identity {
    let (on_completed, on_compensated) = Default::default();
    Identity {
        uid: [0; 16],
        shape: 0,
        input,
        deadline: None,
        scheduled_for: None,
        owned: false,
        reply_to: None,
        on_completed,
        on_compensated,
        round: 0,
    }
}
