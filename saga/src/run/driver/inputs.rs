//! What comes to a run: calls, letters, orders, its timer and the results of its attempts.

use redrive_core::host::{Behavior, Handled, Turn, Value};
use redrive_core::message::{Action, Answer, Content, Letter, Order};
use redrive_core::{Error, Payload, Timestamp, panic, wire};

use super::Driver;
use crate::Started;
use crate::run::attempt::{Ended, Granted};
use crate::run::watchers::Report;
use crate::stored::journal::{Entry, Identity};

pub(crate) enum Request {
    Start(Payload),
    Signal(&'static str, Payload),
    Cancel,
    View,
    /// From the run to itself: there was too much to do for one commit.
    Continue,
}

impl Driver {
    fn start(&mut self, identity: Identity, turn: &mut Turn<'_>) -> Result<Started, Error> {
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

    fn signal(&mut self, signal: String, value: Payload, turn: &mut Turn<'_>) -> Result<(), Error> {
        if turn.remembered().is_none() {
            self.check_signal(&signal, &value)?;
            self.decide(turn, |decider, _, _| decider.signal(signal, value))?;
            turn.remember(Answer::Done);
        }
        Ok(())
    }

    fn check_signal(&self, signal: &str, value: &Payload) -> Result<(), Error> {
        let Ok((definition, _)) = self.definition() else { return Ok(()) };
        panic::catch(|| definition.check_signal(signal, value))
            .map_err(|message| Error::panicked(&self.address, message))?
    }

    pub(super) fn obey(&mut self, order: Order, turn: &mut Turn<'_>) -> Result<(), Error> {
        if let Action::Signal { name, payload } = &order.action {
            let misfit = |error: Error| {
                let cause = error.misfit();
                Error::refused(&self.address, format!("the value does not fit signal {name:?}: {cause}"))
            };
            self.check_signal(name, payload).map_err(misfit)?;
        }
        self.decide(turn, |decider, _, _| decider.obey(order))
    }

    pub(super) fn receive(&mut self, letter: Letter, turn: &mut Turn<'_>) -> Result<(), Error> {
        let Letter { content, reply_to, scheduled_for, .. } = letter;
        match content {
            Content::Start { input, owned, on_completed, on_compensated } => {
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
            Content::Signal(signal, value) => match self.signal(signal.clone(), value, turn) {
                // The host would keep nothing of a decision that fails.
                Err(error @ (Error::Refused { .. } | Error::Finished { .. })) => {
                    tracing::warn!(address = %self.address, %error, "a message was refused");
                    self.act(turn, |decider| decider.signal_refused(signal, &error))
                }
                other => other,
            },
            Content::Answer(token, answer) => {
                self.decide(turn, |decider, _, _| decider.answered(&token, answer))
            }
            Content::Internal(control) => self.decide(turn, |decider, _, _| {
                decider.controlled(wire::decode(&control, "a run's message")?, reply_to)
            }),
            Content::Order(order) => self.obey(order, turn),
            Content::Command(_) => Err(Error::refused(&self.address, "a run takes signals, not commands")),
        }
    }

    pub(super) fn local(&mut self, value: Value, turn: &mut Turn<'_>) -> Result<Handled, Error> {
        let request = match value
            .downcast::<Ended>()
            .map_err(|other| other.downcast::<Granted>().map_err(|other| other.downcast::<Request>()))
        {
            Ok(ended) => {
                let closing = turn.is_closing();
                let ((), entries) = self.decide_unstored(turn, |decider, runtime, _| {
                    if let Some(Ok(binding)) = runtime.bindings.get(&decider.machine.identity.shape) {
                        decider.attempt_ended(ended.thread, binding.code(ended.node), ended.result, closing);
                    }
                    Ok(())
                })?;
                // Only one waits, so that no event holds many outputs.
                self.append(Vec::new(), turn);
                self.held_back = entries;
                Request::Continue
            }
            Err(Ok(granted)) => {
                self.gate.grant(*granted);
                Request::Continue
            }
            Err(Err(request)) => *request.map_err(|_| Error::not_registered(self.address.kind()))?,
        };
        let answer: Value = match request {
            Request::View => {
                self.conclude(turn)?;
                return Ok(Handled::Done(Box::new(Report::of(self.machine()?, turn.sequence()))));
            }
            Request::Start(input) => Box::new(self.start(identity(input), turn)?),
            Request::Signal(signal, value) => Box::new(self.signal(signal.to_owned(), value, turn)?),
            Request::Cancel => Box::new(self.decide(turn, |decider, _, _| decider.cancel())?),
            Request::Continue => Box::new(()),
        };
        self.stirred = true;
        Ok(Handled::Done(answer))
    }

    pub(super) fn timer_fired(&mut self, due: Timestamp, turn: &mut Turn<'_>) -> Result<(), Error> {
        let now = turn.now();
        let expired =
            self.forget_at(self.machine()?, Some(due)).is_some_and(|forget_at| forget_at <= now.max(due));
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

fn identity(input: Payload) -> Identity {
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
