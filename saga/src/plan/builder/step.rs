//! Steps: async work outside the engine.

use std::time::Duration;

use redrive_core::{Format, Storable};

use super::Plan;
use super::erase::{self, Late};
use super::fake::Formats;
use crate::plan::code::{Code, Patience, StepCode};
use crate::plan::throttle::{Need, Needs};
use crate::stored::shape::NodeId;
use crate::stored::throttle;
use crate::{Failure, NodeRole, Retry, Saga, StepContext, StepError, StepFn, Throttle, UndoFn};

impl<S: Saga, D: Storable> Plan<S, D> {
    /// Runs an async method or closure. It is recorded as started before it runs and as confirmed
    /// after, so a crash between the two runs it again, with the same [key](StepContext::key).
    /// Every attempt after one of unknown outcome sees the data that that one saw.
    #[rustfmt::skip]
    pub fn step<O, F>(&mut self, name: &str, step: F) -> StepBuilder<'_, S, D, O>
    where
        O: Storable,
        // For `&mut` data or another error type the compiler shows no note of ours, but prints this line.
        F: AsyncFnOnce(&S, &StepContext, &D) -> Result<O, StepError> // Change data in `.keep`. Return a `StepError`, which `?` makes of any error.
            + for<'a> StepFn<'a, S, D, O>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let output = Late::unset();
        let code = StepCode {
            run: erase::step(&self.saga, &self.data, &output, step),
            undo: None,
            formats: Formats::new(&self.data, &output),
            check_output: output.check(),
            import_output: output.import(),
            keep: None,
            or_else: None,
            retry: Retry::default(),
            undo_retry: Retry::forever(),
            patience: Patience::default(),
            settle: None,
            at_most_once: false,
            stuck_when_exhausted: false,
            fresh_data: false,
            needs: Needs::default(),
        };
        let node = self.add(name, NodeRole::Step, Code::Step(Box::new(code)));
        StepBuilder { plan: self, node, output }
    }
}

/// The options of a step whose output is an `O`.
pub struct StepBuilder<'p, S: Saga, D, O> {
    plan: &'p mut Plan<S, D>,
    node: NodeId,
    output: Late<O>,
}

impl<S: Saga, D: Storable, O: Storable> StepBuilder<'_, S, D, O> {
    fn with(self, change: impl FnOnce(&mut StepCode)) -> Self {
        if let Code::Step(step) = self.plan.draft.code(self.node) {
            change(step);
        }
        self
    }

    /// Folds the output into the data. Like every option, a second call replaces the first.
    pub fn keep(self, keep: impl Fn(&mut D, O) + Send + Sync + 'static) -> Self {
        let keep = self.plan.data.keep(&self.output, keep);
        self.with(|code| code.keep = Some(keep))
    }

    /// What reverses the step if the saga is compensated. It gets the current data and the step's
    /// output, which is `None` if the step may or may not have taken effect.
    pub fn undo<F>(self, undo: F) -> Self
    where
        F: AsyncFnOnce(&S, &StepContext, &D, Option<O>) -> Result<(), StepError>
            + for<'a> UndoFn<'a, S, D, O>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let run = erase::undo(&self.plan.saga, &self.plan.data, &self.output, undo);
        self.with(|code| code.undo = Some(run))
    }

    /// How the step is retried. Default: [`Retry::default`].
    pub fn retry(self, retry: Retry) -> Self {
        self.with(|code| code.retry = retry)
    }

    /// How the undo is retried. Default: [`Retry::forever`]. Running out leaves the run stuck.
    pub fn undo_retry(self, retry: Retry) -> Self {
        self.with(|code| code.undo_retry = retry)
    }

    /// Cuts off an attempt of the step or its undo after this long, as one of unknown outcome. By
    /// default there is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.forbid_zero(timeout).with(|code| code.patience.timeout = Some(timeout))
    }

    /// Cuts off an attempt of the step or its undo, as one of unknown outcome, once this long has passed
    /// since it began or last sent a [heartbeat](StepContext::heartbeat).
    pub fn heartbeat_timeout(self, timeout: Duration) -> Self {
        self.forbid_zero(timeout).with(|code| code.patience.heartbeat_timeout = Some(timeout))
    }

    fn forbid_zero(self, timeout: Duration) -> Self {
        if timeout.is_zero() {
            self.plan
                .draft
                .fail_at(self.node, "a timeout of zero would cut off every attempt; give a longer one");
        }
        self
    }

    /// Cuts off an attempt this long after it is [told to stop](StepContext::stopped), as one of unknown
    /// outcome. By default it is awaited.
    pub fn stop_grace(self, grace: Duration) -> Self {
        self.with(|code| code.patience.stop_grace = Some(grace))
    }

    /// Waits this long before undoing the step when an attempt's outcome is unknown, so that a
    /// request which is still on its way lands before its undo does.
    pub fn settle(self, delay: Duration) -> Self {
        self.with(|code| code.settle = Some(delay))
    }

    /// Lets at most this many attempts of the step and its undo run at once, across all runs. It is
    /// a [`Throttle`] of the step's own.
    pub fn max_concurrent(self, count: usize) -> Self {
        if count == 0 {
            self.plan.draft.fail_at(self.node, "`max_concurrent(0)` would never run it; give 1 or more");
        }
        let throttle = throttle::of_step(S::NAME, self.plan.draft.name(self.node));
        let limits = Throttle::new("").at_once(count).limits;
        self.with(|code| code.needs.add(Need { throttle, limits, key: None }))
    }

    /// Has each attempt of the step and its undo wait for a permit of `throttle`. A step can take
    /// several throttles.
    pub fn throttle(self, throttle: Throttle) -> Self {
        self.with(|code| code.needs.add(Need::of(throttle, None)))
    }

    /// Like [`throttle`](Self::throttle), under a key such as a tenant's id. Keys take turns, and each
    /// can have a limit of its own.
    pub fn throttle_by(self, throttle: Throttle, key: impl Fn(&D) -> String + Send + Sync + 'static) -> Self {
        let key = self.plan.data.look(key);
        self.with(|code| code.needs.add(Need::of(throttle, Some(key))))
    }

    /// Has the step queue, within its key, as if it had come this much earlier.
    pub fn priority(self, head_start: impl Fn(&D) -> Duration + Send + Sync + 'static) -> Self {
        let head_start = self.plan.data.look(head_start);
        self.with(|code| code.needs.head_start = Some(head_start))
    }

    /// Never repeats an attempt that may have taken effect. After a crash, a timeout, a panic or
    /// an error of unknown outcome, the run is stuck until an operator decides.
    pub fn at_most_once(self) -> Self {
        self.with(|code| code.at_most_once = true)
    }

    /// When its attempts or its time run out, leaves the run stuck for an operator to retry, skip or cancel,
    /// instead of undoing it. A rejection still fails the step.
    pub fn stuck_when_exhausted(self) -> Self {
        self.with(|code| code.stuck_when_exhausted = true)
    }

    /// Gives every attempt of the step and its undo the current data, even after one of unknown
    /// outcome. It suits a step that polls, or that sends nothing under its key.
    pub fn fresh_data(self) -> Self {
        self.with(|code| code.fresh_data = true)
    }

    /// If the step fails, folds the failure into the data and goes on instead of compensating. A
    /// step of unknown outcome is undone first.
    pub fn or_else(self, recover: impl Fn(&mut D, &Failure) + Send + Sync + 'static) -> Self {
        let recover = self.plan.data.or_else(recover);
        self.with(|code| code.or_else = Some(recover))
    }

    /// How the output is stored.
    pub fn output_format(self, format: Format<O>) -> Self {
        self.output.set(format);
        self
    }
}

redrive_core::opaque_debug!(StepBuilder<'p, S: Saga, D, O>);
