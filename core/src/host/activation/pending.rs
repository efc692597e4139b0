//! An input that waits to be decided on, and where it came from.

use tokio::sync::oneshot;

use crate::host::behavior::{AnyCall, AnyQuestion, AnyReply, TimerId};
use crate::message::{Body, EncodedMessage, Instruction, StoredMessage, Timer};
use crate::{Error, Payload, Timestamp};

pub(in crate::host) type Responder = oneshot::Sender<Result<AnyReply, Error>>;

/// In place of a reply: the input itself, which must go to the address's next owner.
pub(in crate::host) struct HandedBack(pub(in crate::host) Input);

pub(in crate::host) enum Input {
    Recovered,
    Call(Box<dyn AnyCall>),
    Question(Box<dyn AnyQuestion>),
    Instruction(Box<Instruction>),
    Message(Box<EncodedMessage>),
    Timer { due: Timestamp, payload: Option<Box<Payload>> },
    TasksCutOff,
}

/// Where an input came from, which says how it is settled.
pub(super) enum Origin {
    /// Someone who awaits the reply, or who does not.
    Caller(Option<Responder>),
    /// The activation itself.
    Host,
    Task,
    Wait,
    Inbox {
        key: Vec<u8>,
        stored: Box<StoredMessage>,
    },
    Timer(TimerId),
}

pub(in crate::host) struct Pending {
    pub(super) origin: Origin,
    pub(super) input: Input,
    /// Of the inputs that share this key, the behaviour acts on the first.
    pub(super) once: Option<String>,
}

impl Pending {
    pub(in crate::host) fn of_caller(
        input: Input,
        once: Option<String>,
        responder: Option<Responder>,
    ) -> Self {
        Self { origin: Origin::Caller(responder), input, once }
    }

    pub(super) fn of_host(input: Input) -> Self {
        Self { origin: Origin::Host, input, once: None }
    }

    pub(super) fn of_task(result: Box<dyn AnyCall>) -> Self {
        Self { origin: Origin::Task, input: Input::Call(result), once: None }
    }

    pub(super) fn of_wait(result: Box<dyn AnyCall>) -> Self {
        Self { origin: Origin::Wait, input: Input::Call(result), once: None }
    }

    pub(super) fn of_inbox(key: Vec<u8>, stored: StoredMessage) -> Self {
        let input = match &stored.message.body {
            Body::Instruction(instruction) => Input::Instruction(Box::new(instruction.clone())),
            _ => Input::Message(Box::new(stored.message.clone())),
        };
        Self {
            once: stored.message.once.clone(),
            input,
            origin: Origin::Inbox { key, stored: Box::new(stored) },
        }
    }

    pub(super) fn of_timer(id: TimerId, timer: &Timer) -> Self {
        let input = Input::Timer { due: timer.due, payload: timer.payload.clone().map(Box::new) };
        Self { origin: Origin::Timer(id), input, once: None }
    }

    /// Whether an address that is moving, and is still in memory, takes it.
    pub(super) fn ends_a_hold(&self) -> bool {
        matches!(&self.input, Input::Call(call) if call.manner().ends_a_hold)
    }

    pub(in crate::host) fn into_input(self) -> Input {
        self.input
    }

    /// Gives it back to its caller. Returns it, with its key, if it has none and is not in the store.
    pub(super) fn hand_back(self) -> Option<(Input, Option<String>)> {
        let input = match self.origin {
            Origin::Caller(Some(responder)) => {
                let unwanted = responder.send(Ok(Box::new(HandedBack(self.input)))).err()?.ok()?;
                unwanted.downcast::<HandedBack>().ok()?.0
            }
            Origin::Caller(None) | Origin::Task => self.input,
            Origin::Host | Origin::Wait | Origin::Inbox { .. } | Origin::Timer(_) => return None,
        };
        Some((input, self.once))
    }

    pub(super) fn is_from_caller(&self) -> bool {
        matches!(self.origin, Origin::Caller(_))
    }

    pub(super) fn is_from_task(&self) -> bool {
        matches!(self.origin, Origin::Task)
    }

    pub(super) fn only_looks(&self) -> bool {
        matches!(self.input, Input::Recovered | Input::Question(_))
    }

    pub(super) fn is_from_outside(&self) -> bool {
        !matches!(self.origin, Origin::Host | Origin::Task | Origin::Wait)
    }

    /// A message as the inbox gave it, with its key.
    pub(super) fn to_message(&self) -> Option<(Vec<u8>, StoredMessage)> {
        let Origin::Inbox { key, stored } = &self.origin else { return None };
        Some((key.clone(), (**stored).clone()))
    }

    /// Messages and timers are pulled again, and waits belong to the old state.
    pub(super) fn outlives_reload(&self) -> bool {
        matches!(self.origin, Origin::Caller(_) | Origin::Task) || matches!(self.input, Input::TasksCutOff)
    }

    /// Only callers need telling: a message or a timer is still in the store.
    pub(super) fn abandon(self, error: &Error) {
        match self.origin {
            Origin::Caller(Some(responder)) => drop(responder.send(Err(error.clone()))),
            Origin::Caller(None) | Origin::Task => {
                tracing::warn!(%error, "an input that nobody awaits is lost")
            }
            Origin::Host | Origin::Wait | Origin::Inbox { .. } | Origin::Timer(_) => {}
        }
    }
}
