//! The one message: a stored row for an address. Also the timer, which is a row to oneself.

mod instruction;
mod remembered;
mod throttle_limits;

use serde::{Deserialize, Serialize};

pub use self::instruction::{Action, Audited, Bulk, Instruction};
pub use self::remembered::Remembered;
pub use self::throttle_limits::ThrottleLimits;
use crate::store::{Epoch, StoreError};
use crate::{Address, Error, Headers, Kind, Limit, Limits, Payload, Timestamp, wire};

/// Something to deliver exactly once, made with the functions in `to`.
///
/// It is stored with the decision that sends it. If its content cannot be encoded, that decision
/// fails with the reason.
#[derive(Clone, Debug)]
#[must_use = "a message does nothing until it is sent, or set on a timer"]
pub struct Message(Result<EncodedMessage, Error>);

#[doc(hidden)]
impl Message {
    pub fn new(message: Result<EncodedMessage, Error>) -> Self {
        Self(message)
    }

    /// The content was encoded under the widest limits, so an excess is restated for `limits`.
    pub fn into_encoded(self, limits: &Limits) -> Result<EncodedMessage, Error> {
        self.0.map_err(|error| match error {
            Error::Limit { limit, subject, found, .. } => {
                Error::Limit { limit, subject, found, max: limits.get(limit) }
            }
            other => other,
        })
    }
}

/// A [`Message`] that has been encoded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncodedMessage {
    /// Its target. An empty id asks the sender to make one up.
    pub to: Address,
    /// What it says.
    pub body: Body,
    /// Where the answer goes.
    pub reply_to: Option<ReplyTo>,
    /// The target acts on only the first message or call with this key.
    pub once: Option<String>,
    /// The instant that a timer sent it for.
    pub scheduled_for: Option<Timestamp>,
}

impl EncodedMessage {
    /// A message that wants no answer.
    pub fn new(to: Address, body: Body) -> Self {
        Self { to, body, reply_to: None, once: None, scheduled_for: None }
    }

    /// Refuses a message that exceeds `limits`, or that names a type which `knows` denies.
    pub fn check(&self, limits: &Limits, knows: &dyn Fn(&Kind) -> bool) -> Result<(), Error> {
        let kind = self.to.kind();
        if !knows(kind) {
            return Err(Error::not_registered(kind));
        }
        if !(self.to.id().is_empty() && matches!(self.body, Body::Start { .. })) {
            limits.check_id(self.to.id(), format_args!("the id of {kind}"))?;
        }
        if let Some(key) = &self.once {
            limits.check_id(key, format_args!("the key of a message to {kind}"))?;
        }
        if let Body::KeyedSignal { name, key, .. } = &self.body {
            limits.check_id(key, format_args!("the key of signal {name:?}"))?;
        }
        if let Body::Start { on_completed, on_compensated, .. } = &self.body {
            on_completed.iter().chain(on_compensated).try_for_each(|message| message.check(limits, knows))?;
        }
        let Some(payload) = self.body.payload() else { return Ok(()) };
        limits.check(Limit::Nesting, payload.levels.into(), format_args!("a message to {kind}"))?;
        limits.check(Limit::PayloadBytes, payload.bytes().len(), format_args!("a message to {kind}"))
    }
}

/// What a message says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// A command, which the target decodes.
    Command(Payload),
    /// Begin something at the address; a recurring sender gives each one an address of its own.
    Start {
        /// What to begin with.
        input: Payload,
        /// Whether the sender is its parent, which controls it.
        owned: bool,
        /// Sent when it has succeeded.
        #[serde(with = "nested")]
        on_completed: Vec<EncodedMessage>,
        /// Sent when it has been undone.
        #[serde(with = "nested")]
        on_compensated: Vec<EncodedMessage>,
    },
    /// A named value for something that has begun.
    Signal(String, Payload),
    /// The answer to an earlier message, with the token of its [`ReplyTo`].
    Answer(#[serde(with = "serde_bytes")] Vec<u8>, Answer),
    /// An instruction from an operator.
    Instruction(Instruction),
    /// Bytes that only the target's family understands.
    Internal(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A named value for the wait that has this key.
    KeyedSignal {
        /// The signal's name.
        name: String,
        /// The wait's key.
        key: String,
        /// The value.
        payload: Payload,
    },
    /// Any of the others, with its headers, for which the reader has no key.
    Sealed(Payload),
}

impl Body {
    /// The user's value in it.
    pub fn payload(&self) -> Option<&Payload> {
        match self {
            Self::Command(payload)
            | Self::Start { input: payload, .. }
            | Self::Signal(_, payload)
            | Self::Answer(_, Answer::Reply(payload) | Answer::Refusal(payload))
            | Self::KeyedSignal { payload, .. } => Some(payload),
            Self::Instruction(instruction) => match instruction.action.plain() {
                Action::Signal { payload, .. } | Action::KeyedSignal { payload, .. } => Some(payload),
                _ => None,
            },
            _ => None,
        }
    }
}

/// Letters within messages, with a bound on the depth so that damaged bytes cannot exhaust the stack.
mod nested {
    use std::cell::Cell;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

    pub(super) fn serialize<T: Serialize, S: Serializer>(
        messages: &T,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        messages.serialize(serializer)
    }

    pub(super) fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let depth = DEPTH.get();
        if depth > super::DEEPEST_NESTING {
            return Err(de::Error::custom("messages are nested too deeply"));
        }
        DEPTH.set(depth + 1);
        let messages = T::deserialize(deserializer);
        DEPTH.set(depth);
        messages
    }
}

/// How many starts can be chained through their follow-up messages.
pub const DEEPEST_NESTING: usize = 16;

/// Who waits for an answer, and what it calls the question.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplyTo {
    /// The asker.
    pub address: Address,
    /// Returned with the answer.
    #[serde(with = "serde_bytes")]
    pub token: Vec<u8>,
}

impl ReplyTo {
    /// The message that carries `answer`.
    pub fn answer(&self, answer: Answer) -> EncodedMessage {
        EncodedMessage::new(self.address.clone(), Body::Answer(self.token.clone(), answer))
    }
}

/// What came of a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// It was done, with this result.
    Reply(Payload),
    /// It was done, with no result.
    Done,
    /// It was not done, for this reason of the application's.
    Refusal(Payload),
    /// It was not done, for this reason of the engine's.
    Declined(String),
}

/// A message in its target's inbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredMessage {
    /// The sender, unless it came from outside the engine.
    pub from: Option<Address>,
    /// When it was sent.
    pub sent: Timestamp,
    /// The message.
    pub message: EncodedMessage,
    /// Its failed deliveries.
    pub trouble: Option<Trouble>,
    /// Its headers.
    pub headers: Headers,
}

type MessageV1 = (Option<Address>, Timestamp, EncodedMessage, Option<Trouble>);

impl From<MessageV1> for StoredMessage {
    fn from((from, sent, message, trouble): MessageV1) -> Self {
        Self { from, sent, message, trouble, headers: Headers::new() }
    }
}

impl StoredMessage {
    /// Its row. One without headers is as in format 1, where an operator can leave it too.
    pub fn encode(&self) -> Vec<u8> {
        if self.headers.is_empty() {
            return wire::encode(&(&self.from, self.sent, &self.message, &self.trouble));
        }
        wire::encode_v2(self)
    }

    /// The message in a row.
    pub fn decode(row: &[u8]) -> Result<Self, StoreError> {
        wire::decode_v2::<MessageV1, _>(row, "a message")
    }
}

/// A timer in its owner's table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timer {
    /// The instant that it was set for.
    pub due: Timestamp,
    /// What its owner is given.
    pub payload: Option<Payload>,
    /// Its failed firings.
    pub trouble: Option<Trouble>,
}

impl Timer {
    /// When it is next tried.
    pub fn next_try(&self) -> Timestamp {
        self.trouble.as_ref().map_or(self.due, |trouble| trouble.retry_at.max(self.due))
    }
}

/// How the handling of a message or a timer has been failing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// Failures in a row.
    pub failures: u32,
    /// The last one.
    pub error: String,
    /// When to try again.
    pub retry_at: Timestamp,
    /// The engine that gave up. A later one, which may have mended code, tries once more.
    pub parked_by: Option<Epoch>,
}
