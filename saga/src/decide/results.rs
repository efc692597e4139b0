//! What follows when an attempt ends, or is found never to have.

use std::time::Duration;

use redrive_core::{Payload, doubling};

use super::Decider;
use crate::machine::Course;
use crate::plan::code::{Binding, Code};
use crate::plan::retry::fraction;
use crate::plan::step::Setback;
use crate::stored::journal::{Entry, ThreadId};
use crate::stored::outcome::clipped;
use crate::{Failure, FailureKind, StepError};

const DELAY_AFTER_CRASHES: u32 = 3;

impl Decider<'_> {
    /// While the engine is `closing`, errors are likely its own doing and use up no attempt. Without the
    /// step's code there is no policy to go by, so only a success or a rejection counts.
    pub(crate) fn attempt_ended(
        &mut self,
        id: ThreadId,
        binding: Option<&Binding>,
        result: Result<Option<Payload>, StepError>,
        closing: bool,
    ) {
        let setback = match result {
            Ok(output) => return self.record(Entry::Confirmed { thread: id, output }),
            Err(StepError(setback)) => setback,
        };
        let thread = self.thread(id);
        let draining = self.machine.course(thread) == Course::Draining;
        let setback = match setback {
            Setback::Rejected { message, detail } if !draining => {
                let detail = detail
                    .filter(|detail| detail.len() <= self.limits.get(redrive_core::Limit::PayloadBytes));
                return self.give_up(
                    id,
                    Failure { detail, ..self.failure(id, FailureKind::Rejected, message, false) },
                );
            }
            Setback::Unstorable(error) if !draining => {
                let message = format!("it succeeded, but its output was refused: {error}");
                return self.record(Entry::Stuck {
                    thread: id,
                    failure: self.failure(id, FailureKind::Other, message, true),
                });
            }
            other => other,
        };
        let Some(binding) = binding else { return self.interrupt(id, false) };
        let (Some(work), Code::Step(code)) = (&thread.work, binding.code(thread.at)) else { return };
        let retry = if work.undo.is_some() { code.undo_retry } else { code.retry };
        let (error, unknown, counted, delay) = match setback {
            Setback::Rejected { message, .. } => (Some(message), false, true, Duration::ZERO),
            Setback::RetryAfter(delay) => (None, false, false, delay),
            Setback::Unknown(error) if !closing => {
                (Some(error), true, true, retry.delay(work.failures.saturating_add(1), (self.random)()))
            }
            Setback::Unknown(error) | Setback::Outage(error) | Setback::Unstorable(error) => {
                let outages = work.outages.saturating_add(1);
                (Some(error), true, false, doubling(Duration::from_secs(1), Duration::from_mins(1), outages))
            }
        };
        let (error, retry_at) = (error.map(clipped), self.now() + delay);
        let spent =
            counted && retry.attempts.is_some_and(|attempts| work.failures.saturating_add(1) >= attempts);
        let is_outage = unknown && !counted;
        let late = !is_outage
            && retry
                .deadline
                .zip(work.first_started)
                .is_some_and(|(deadline, first)| retry_at >= first + deadline);
        let left_to_operator = unknown && code.at_most_once && work.undo.is_none();
        let is_left_to_plan = code.or_else.is_some() || thread.branch.is_some();
        let stops = code.stuck_when_exhausted
            || !is_left_to_plan && self.definition.is_some_and(|definition| definition.stuck_when_exhausted);
        let (attempts, last_error) = (work.attempts, error.clone().or_else(|| work.error.clone()));
        self.record(Entry::AttemptFailed { thread: id, error, unknown, counted, retry_at: Some(retry_at) });
        if (spent || late) && !left_to_operator && !draining {
            let last_error = last_error.unwrap_or_else(|| "it kept asking to be retried later".to_owned());
            let limit = if spent { "out of attempts" } else { "out of time" };
            let message = format!("{last_error} ({limit} after attempt {attempts})");
            let failure = self.failure(id, FailureKind::OutOfAttempts, message, false);
            if stops { self.record(Entry::Stuck { thread: id, failure }) } else { self.give_up(id, failure) }
        }
    }

    /// Records that the thread's attempt is known to have done nothing, which frees it to start again.
    pub(crate) fn attempt_never_ran(&mut self, thread: ThreadId) {
        self.record(Entry::AttemptFailed {
            thread,
            error: None,
            unknown: false,
            counted: false,
            retry_at: None,
        });
    }

    /// Records that the thread's attempt was cut off, which frees it to be driven again.
    pub(crate) fn interrupt(&mut self, thread: ThreadId, crash: bool) {
        let crashes = self.thread(thread).work.as_ref().map_or(0, |work| work.crashes).saturating_add(1);
        // A random delay parts a step that kills the process from those that ran beside it.
        let retry_at = (crash && crashes >= DELAY_AFTER_CRASHES).then(|| {
            let longest =
                doubling(Duration::from_secs(1), Duration::from_mins(1), crashes - DELAY_AFTER_CRASHES + 1);
            self.now() + longest / 2 + fraction(longest / 2, (self.random)())
        });
        self.record(Entry::Interrupted { thread, crash, retry_at });
    }
}
