//! Messages that start or signal a run.

use std::marker::PhantomData;

use redrive_core::message::{Body, DEEPEST_NESTING, EncodedMessage, Message};
use redrive_core::{Address, Error, Family, Limits, Storable};

use crate::plan::saga::kind_of;
use crate::stored::key;
use crate::{Saga, Signal};

/// A run, as the target of a message.
#[must_use]
pub struct SagaTarget<S> {
    address: Result<Address, Error>,
    saga: PhantomData<fn() -> S>,
}

impl<S: Saga> SagaTarget<S> {
    /// The run `id`, or with `None` a new one whose id the sender makes up.
    #[doc(hidden)]
    pub fn new(id: Option<&str>) -> Self {
        let checked = id
            .map_or(Ok(()), |id| Limits::widest().check_id(id, format_args!("the id of {}", kind_of::<S>())));
        Self { address: checked.map(|()| kind_of::<S>().address(id.unwrap_or_default())), saga: PhantomData }
    }

    /// The message that starts it. If the id is taken, the message is dropped with a warning.
    pub fn start(self, input: S::Input) -> StartMessage {
        StartMessage(self.address.and_then(|address| {
            let input = S::options().input.write(&input, &Limits::widest())?.payload;
            Ok(EncodedMessage::new(
                address,
                Body::Start { input, owned: false, on_completed: Vec::new(), on_compensated: Vec::new() },
            ))
        }))
    }

    /// The message that signals it. If the run refuses it or has finished, its history says so. If
    /// there is no such run, the message is dropped with a warning.
    pub fn signal<T: Storable>(self, signal: Signal<T>, value: T) -> SignalMessage {
        SignalMessage::to(self.address, signal, &value)
    }
}

/// A [`Message`] that starts a run, and can have the run report its outcome.
#[derive(Clone, Debug)]
#[must_use = "a message does nothing until it is sent, or set on a timer"]
pub struct StartMessage(Result<EncodedMessage, Error>);

fn depth(message: &EncodedMessage) -> usize {
    match &message.body {
        Body::Start { on_completed, on_compensated, .. } => {
            1 + on_completed.iter().chain(on_compensated).map(depth).max().unwrap_or(0)
        }
        _ => 0,
    }
}

impl StartMessage {
    /// Sends `message` in the commit in which the run completes.
    pub fn on_completed(self, message: impl Into<Message>) -> Self {
        self.follow_up(true, message.into())
    }

    /// Sends `message` in the commit in which the run ends compensated.
    pub fn on_compensated(self, message: impl Into<Message>) -> Self {
        self.follow_up(false, message.into())
    }

    fn follow_up(self, completed: bool, follow_up: Message) -> Self {
        Self(self.0.and_then(|mut message| {
            let follow_up = follow_up.into_encoded(&Limits::widest())?;
            if depth(&follow_up) >= DEEPEST_NESTING {
                return Err(Error::invalid(
                    "message",
                    format!("it chains more than {DEEPEST_NESTING} starts; put them in one plan"),
                ));
            }
            if let Body::Start { on_completed, on_compensated, .. } = &mut message.body {
                if completed { on_completed } else { on_compensated }.push(follow_up);
            }
            Ok(message)
        }))
    }
}

/// A [`Message`] that signals a run, or whichever waits with a key.
#[derive(Clone, Debug)]
#[must_use = "a message does nothing until it is sent, or set on a timer"]
pub struct SignalMessage(Result<EncodedMessage, Error>);

impl SignalMessage {
    fn to<T: Storable>(address: Result<Address, Error>, signal: Signal<T>, value: &T) -> Self {
        Self(address.and_then(|address| {
            let value = (signal.format)().write(value, &Limits::widest())?.payload;
            Ok(EncodedMessage::new(address, Body::Signal(signal.name().to_owned(), value)))
        }))
    }

    #[doc(hidden)]
    pub fn by_key<T: Storable>(key: &str, signal: Signal<T>, value: &T) -> Self {
        let checked = Limits::widest().check_id(key, format_args!("the key of signal {:?}", signal.name()));
        Self::to(checked.map(|()| key::address(signal.name(), key)), signal, value)
    }

    /// Makes it a signal for the wait that has this [key](crate::WaitBuilder::key).
    pub fn key(self, key: impl Into<String>) -> Self {
        let key = key.into();
        Self(self.0.and_then(|message| {
            Limits::widest().check_id(&key, "the key of a signal")?;
            Ok(match message.body {
                _ if message.to.kind().family() == Family::Signal => {
                    EncodedMessage { to: message.to.kind().address(&key), ..message }
                }
                Body::Signal(name, payload) | Body::KeyedSignal { name, payload, .. } => {
                    EncodedMessage { body: Body::KeyedSignal { name, key, payload }, ..message }
                }
                _ => message,
            })
        }))
    }

    /// Of the signals to the same run or key that share `key`, only the first counts.
    pub fn once(self, key: impl Into<String>) -> Self {
        Self(self.0.map(|message| EncodedMessage { once: Some(key.into()), ..message }))
    }
}

impl From<StartMessage> for Message {
    fn from(message: StartMessage) -> Self {
        Self::new(message.0)
    }
}

impl From<SignalMessage> for Message {
    fn from(message: SignalMessage) -> Self {
        Self::new(message.0)
    }
}

redrive_core::opaque_debug!(SagaTarget<S>);
