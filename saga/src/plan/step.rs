//! What a step or an undo is given, and how it says that it failed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redrive_core::{Address, BoxError, Error, Format, Headers, Limits, Outage, Payload, Storable, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::Stop;
use crate::plan::tether::Tether;
use crate::stored::instance::Instance;

/// What a step or an undo knows of its attempt.
#[derive(Clone, Debug)]
pub struct StepContext {
    pub(crate) address: Address,
    pub(crate) key: Key,
    pub(crate) step_key: Key,
    pub(crate) attempt: u32,
    pub(crate) now: Timestamp,
    pub(crate) scheduled_for: Option<Timestamp>,
    pub(crate) headers: Headers,
    pub(crate) signal_headers: Headers,
    pub(crate) tether: Arc<Tether>,
}

impl StepContext {
    /// The run's id.
    pub fn id(&self) -> &str {
        self.address.id()
    }

    /// An idempotency key, shaped like a UUID. It is the same for every attempt of this step or
    /// undo, and different for every other step, undo, loop turn, item and run.
    pub fn key(&self) -> &str {
        self.key.as_str()
    }

    /// In an undo, the [`key`](Self::key) that its step had. In a step, its own.
    pub fn step_key(&self) -> &str {
        self.step_key.as_str()
    }

    /// Which attempt this is, from 1, interrupted ones included.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// When this attempt was started, on the engine's clock.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// If a timer started the run, the instant that it was set for.
    pub fn scheduled_for(&self) -> Option<Timestamp> {
        self.scheduled_for
    }

    /// The headers that the run was started with, or that its parent was.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// The headers of the last signal that the run had received when this attempt began.
    pub fn signal_headers(&self) -> &Headers {
        &self.signal_headers
    }

    /// Ends when the attempt is told to stop, and says why. A step that goes on regardless is still
    /// awaited, unless it has a `stop_grace`. An undo is told only of an operator or a shutdown.
    pub async fn stopped(&self) -> Stop {
        *self.tether.stop.wait().await
    }

    /// Why the attempt has been told to stop, if it has.
    pub fn stop_reason(&self) -> Option<Stop> {
        self.tether.stop.get().copied()
    }

    /// Says that the attempt is alive, and how far it has come. It returns at once, and the latest value
    /// is stored about once a second. It fails only if `value` cannot be stored as JSON.
    pub fn heartbeat<T: Storable>(&self, value: &T) -> Result<(), Error> {
        self.tether.beat(self.encode(value)?, None);
        Ok(())
    }

    /// A [`heartbeat`](Self::heartbeat) that is on disk when this returns.
    pub async fn checkpoint<T: Storable>(&self, value: &T) -> Result<(), Error> {
        let (receipt, stored) = oneshot::channel();
        if self.tether.is_loose {
            return self.heartbeat(value);
        }
        self.tether.beat(self.encode(value)?, Some(receipt));
        stored.await.unwrap_or_else(|_| Err(Error::refused(&self.address, "the attempt has ended")))
    }

    /// The latest heartbeat of this step or undo, from this attempt or an earlier one. After a crash it
    /// is the latest that was stored.
    pub fn last_heartbeat<T: Storable>(&self) -> Result<Option<T>, Error> {
        let latest = self.tether.pulse.lock().latest.clone();
        latest.map(|value| Format::json().read(&value)).transpose()
    }

    fn encode<T: Storable>(&self, value: &T) -> Result<Payload, Error> {
        Ok(Format::json().write(value, &self.tether.limits)?.payload)
    }
}

/// For the test kit.
#[doc(hidden)]
impl StepContext {
    pub fn loose(
        address: Address,
        attempt: u32,
        now: Timestamp,
        headers: Headers,
        stop: Option<Stop>,
    ) -> Self {
        let uid = address.id().bytes().fold(Instance::default(), Instance::then).0;
        let (key, mut tether) = (Key::new(uid, Instance::default(), false), Tether::new(Limits::default()));
        tether.is_loose = true;
        stop.into_iter().for_each(|stop| tether.tell(stop));
        let (step_key, signal_headers) = (key.clone(), Headers::new());
        Self {
            address,
            key,
            step_key,
            attempt,
            now,
            scheduled_for: None,
            headers,
            signal_headers,
            tether: Arc::new(tether),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Key([u8; uuid::fmt::Hyphenated::LENGTH]);

impl Key {
    pub(crate) fn new(uid: u128, instance: Instance, undo: bool) -> Self {
        let bits = instance.then(uid).then(undo).0;
        let mut text = [0; uuid::fmt::Hyphenated::LENGTH];
        uuid::Builder::from_random_bytes(bits.to_be_bytes()).as_uuid().hyphenated().encode_lower(&mut text);
        Self(text)
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Why an attempt did not succeed.
///
/// Any error converts to it with `?`, and means that the outcome is unknown: the step is tried
/// again, and is undone if the saga gives up. Use [`reject`](Self::reject) and
/// [`retry_after`](Self::retry_after) when it is known that nothing happened.
#[derive(Debug)]
pub struct StepError(pub(crate) Setback);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Setback {
    Unknown(String),
    /// The engine itself failed the step, which must not count against it.
    Outage(String),
    Rejected {
        message: String,
        detail: Option<String>,
    },
    RetryAfter(Duration),
    /// It succeeded, with an output that cannot be stored.
    Unstorable(String),
}

impl StepError {
    /// A definite no: nothing happened, and trying again is pointless. A step that rejects fails;
    /// an undo that rejects leaves the run stuck.
    pub fn reject(reason: impl fmt::Display) -> Self {
        Self(Setback::Rejected { message: reason.to_string(), detail: None })
    }

    /// Like [`reject`](Self::reject), with a value that [`Failure::detail`](crate::Failure::detail)
    /// gives back. A value that JSON cannot hold is left out, and the reason says so.
    pub fn reject_with(reason: impl fmt::Display, detail: &impl Serialize) -> Self {
        match serde_json::to_string(detail) {
            Ok(detail) => Self(Setback::Rejected { message: reason.to_string(), detail: Some(detail) }),
            Err(cause) => Self::reject(format!("{reason} (its detail could not be stored: {cause})")),
        }
    }

    /// Nothing happened; try again after `delay`. It uses up no attempt.
    pub fn retry_after(delay: Duration) -> Self {
        Self(Setback::RetryAfter(delay))
    }
}

/// It is not an [`Error`](std::error::Error) itself, which is what lets every error convert to it.
impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Setback::Unknown(message)
            | Setback::Outage(message)
            | Setback::Rejected { message, .. }
            | Setback::Unstorable(message) => f.write_str(message),
            Setback::RetryAfter(delay) => write!(f, "try again after {delay:?}"),
        }
    }
}

impl<E: Into<BoxError>> From<E> for StepError {
    fn from(error: E) -> Self {
        let error: BoxError = error.into();
        let chain = || std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
        let mut text = String::new();
        for cause in chain().filter(|cause| !cause.is::<Outage>()).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = if text.is_empty() { cause } else { format!("{text}: {cause}") };
            }
        }
        // A store that fails, or a build that lacks some code, must never get a run undone.
        let outage = chain().any(|cause| cause.is::<Outage>());
        Self(if outage { Setback::Outage(text) } else { Setback::Unknown(text) })
    }
}

/// An async function or closure of the saga, the context and the data, whose future is `Send`.
/// It is implemented for all of them, and is only there to name that future.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a step",
    note = "a step is `async fn(&self, cx: &StepContext, data: &{D}) -> Result<_, StepError>`, and its future is `Send`"
)]
pub trait StepFn<'a, S: 'a, D: 'a, O>: FnOnce(&'a S, &'a StepContext, &'a D) -> Self::Future {
    /// What the call returns.
    type Future: Future<Output = Result<O, StepError>> + Send + 'a;
}

impl<'a, S: 'a, D: 'a, O, F, Fut> StepFn<'a, S, D, O> for F
where
    F: FnOnce(&'a S, &'a StepContext, &'a D) -> Fut,
    Fut: Future<Output = Result<O, StepError>> + Send + 'a,
{
    type Future = Fut;
}

/// A [`StepFn`] that also takes its step's output, which is `None` if the outcome is unknown.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be this step's undo",
    note = "it must be `async fn(&self, cx: &StepContext, data: &{D}, output: Option<{O}>) -> Result<(), StepError>`, with a `Send` future"
)]
pub trait UndoFn<'a, S: 'a, D: 'a, O>:
    FnOnce(&'a S, &'a StepContext, &'a D, Option<O>) -> Self::Future
{
    /// What the call returns.
    type Future: Future<Output = Result<(), StepError>> + Send + 'a;
}

impl<'a, S: 'a, D: 'a, O, F, Fut> UndoFn<'a, S, D, O> for F
where
    F: FnOnce(&'a S, &'a StepContext, &'a D, Option<O>) -> Fut,
    Fut: Future<Output = Result<(), StepError>> + Send + 'a,
{
    type Future = Fut;
}
