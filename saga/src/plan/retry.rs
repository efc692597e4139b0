//! How often, and how soon, a step is tried again.

use std::time::Duration;

use redrive_core::doubling;

/// A retry policy. The default makes 30 attempts, with delays from 200 ms doubling to a minute.
///
/// An attempt counts if it returns an error through `?`, panics or times out. One that a crash or
/// a shutdown interrupts does not, nor one that fails because the engine's store failed or its build
/// lacks a type, nor [`StepError::retry_after`](crate::StepError).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    pub(crate) attempts: Option<u32>,
    first: Duration,
    longest: Duration,
    jitter: bool,
    pub(crate) deadline: Option<Duration>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: Some(30),
            first: Duration::from_millis(200),
            longest: Duration::from_mins(1),
            jitter: true,
            deadline: None,
        }
    }
}

impl Retry {
    /// One attempt that counts. To rule out a second call after a crash, use `at_most_once`.
    pub fn never() -> Self {
        Self::default().attempts(1)
    }

    /// No limit on attempts. This is the default for undos.
    pub fn forever() -> Self {
        Self { attempts: None, ..Self::default() }
    }

    /// Gives up after this many attempts, the first included.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// Waits `first` after the first failure, and twice as long after each one, up to `longest`.
    /// Each delay is lengthened by up to a fifth at random.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first, longest, jitter: true, ..self }
    }

    /// Waits exactly `delay` after each failure.
    pub fn every(self, delay: Duration) -> Self {
        Self { first: delay, longest: delay, jitter: false, ..self }
    }

    /// Gives up this long after the first attempt began, and cuts off one that is still going.
    /// It also bounds `retry_after`.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    pub(crate) fn delay(&self, failures: u32, random: u128) -> Duration {
        let delay = doubling(self.first, self.longest, failures);
        if self.jitter { delay.saturating_add(fraction(delay / 5, random)) } else { delay }
    }

    pub(crate) fn fault(&self) -> Option<&'static str> {
        if self.attempts == Some(0) {
            return Some("`attempts(0)` would never run it; give 1 or more");
        }
        (self.first > self.longest)
            .then_some("the first delay of its backoff is longer than the longest; swap them")
    }
}

/// A random part of `whole`.
pub(crate) fn fraction(whole: Duration, random: u128) -> Duration {
    whole / 1024 * (random % 1024) as u32
}
