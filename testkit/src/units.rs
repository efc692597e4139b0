//! What a step or a projection's handler is given, for calling one with no engine.

use redrive::{Address, Envelope, Family, Headers, StepContext, Stop, Timestamp};

/// Makes a [`StepContext`], to call a step, an undo or a job as a plain function.
///
/// Its key is the same for the same id. It keeps heartbeats and checkpoints in memory, for
/// [`last_heartbeat`](StepContext::last_heartbeat) to give back.
#[derive(Clone, Debug)]
#[must_use]
pub struct TestContext {
    id: String,
    attempt: u32,
    now: Timestamp,
    headers: Headers,
    stop: Option<Stop>,
}

impl TestContext {
    /// For the first attempt of the run `id`, at the start of 1970.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), attempt: 1, now: Timestamp::default(), headers: Headers::new(), stop: None }
    }

    /// Sets which attempt it is.
    pub fn attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// Sets when the attempt began.
    pub fn now(self, now: impl Into<Timestamp>) -> Self {
        Self { now: now.into(), ..self }
    }

    /// Sets the run's headers.
    pub fn headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }

    /// Has the attempt told to stop from the start.
    pub fn stopped(self, stop: Stop) -> Self {
        Self { stop: Some(stop), ..self }
    }

    /// The context.
    pub fn build(self) -> StepContext {
        StepContext::loose(
            Address::new(Family::Saga, "test", &self.id),
            self.attempt,
            self.now,
            self.headers,
            self.stop,
        )
    }
}

/// `event` as the event number `sequence` of the entity `id`, to give a projection or a view. Its other fields can be set.
pub fn envelope<T>(id: impl Into<String>, sequence: u64, event: T) -> Envelope<T> {
    Envelope::loose(id.into(), sequence, event)
}
