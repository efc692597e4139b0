//! Jobs: sagas of one step.

use std::time::Duration;

use redrive_core::{Error, Format, Limits, Storable};

use crate::plan::code::Patience;
use crate::plan::throttle::Throttling;
use crate::{Definition, Plan, Retry, Saga, SagaOptions, StepContext, StepError, Throttle};

/// One async function that is run now or later, at least once, with retries.
///
/// A job is a saga of one step called `run`, so its runs are listed, awaited and mended like any
/// others. One that rejects or runs out of attempts ends as compensated.
///
/// ```
/// # use redrive_saga::{Job, StepContext, StepError};
/// struct Welcome;
///
/// impl Job for Welcome {
///     const NAME: &str = "welcome";
///     type Input = String;
///
///     async fn run(&self, cx: &StepContext, user: &String) -> Result<(), StepError> {
///         Ok(println!("mail {user}, key {}", cx.key()))
///     }
/// }
/// ```
pub trait Job: Send + Sync + Sized + 'static {
    /// The type's name in the store, shared with no saga.
    const NAME: &'static str;

    /// What it is given.
    type Input: Storable + PartialEq;

    /// Does the work. Implement it as an `async fn`.
    fn run(
        &self,
        cx: &StepContext,
        input: &Self::Input,
    ) -> impl Future<Output = Result<(), StepError>> + Send;

    /// Retries, concurrency and retention.
    fn options() -> JobOptions<Self> {
        JobOptions::default()
    }
}

/// What [`Job::options`] returns. Start from `JobOptions::default()`.
#[must_use]
pub struct JobOptions<J: Job> {
    step: JobStep<J>,
    saga: SagaOptions<JobSaga<J>>,
}

/// The settings of a job's one step.
struct JobStep<J: Job> {
    retry: Retry,
    patience: Patience,
    max_concurrent: Option<usize>,
    throttling: Throttling<J::Input>,
}

impl<J: Job> JobStep<J> {
    fn add_to(self, plan: &mut Plan<JobSaga<J>>) {
        let mut step = plan.step("run", JobSaga::run).retry(self.retry);
        if let Some(timeout) = self.patience.timeout {
            step = step.timeout(timeout);
        }
        if let Some(timeout) = self.patience.heartbeat_timeout {
            step = step.heartbeat_timeout(timeout);
        }
        if let Some(grace) = self.patience.stop_grace {
            step = step.stop_grace(grace);
        }
        for (throttle, key) in self.throttling.throttles {
            step = match key {
                Some(key) => step.throttle_by(throttle, key),
                None => step.throttle(throttle),
            };
        }
        if let Some(head_start) = self.throttling.head_start {
            step = step.priority(head_start);
        }
        if let Some(count) = self.max_concurrent {
            step.max_concurrent(count);
        }
    }
}

impl<J: Job> Default for JobOptions<J> {
    fn default() -> Self {
        Self {
            step: JobStep {
                retry: Retry::default(),
                patience: Patience::default(),
                max_concurrent: None,
                throttling: Throttling::default(),
            },
            saga: SagaOptions::default(),
        }
    }
}

impl<J: Job> JobOptions<J> {
    /// How it is retried.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.step.retry = retry;
        self
    }

    /// Cuts off an attempt after this long.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.step.patience.timeout = Some(timeout);
        self
    }

    /// Cuts off an attempt that has sent no [heartbeat](StepContext::heartbeat) for this long.
    pub fn heartbeat_timeout(mut self, timeout: Duration) -> Self {
        self.step.patience.heartbeat_timeout = Some(timeout);
        self
    }

    /// Cuts off an attempt this long after it is [told to stop](StepContext::stopped).
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.step.patience.stop_grace = Some(grace);
        self
    }

    /// Lets at most this many of these jobs run at once.
    pub fn max_concurrent(mut self, count: usize) -> Self {
        self.step.max_concurrent = Some(count);
        self
    }

    /// Removes each run this long after it finishes. By default they are kept, so a recurring job
    /// should set it.
    pub fn forget_after(self, retention: Duration) -> Self {
        Self { saga: self.saga.forget_after(retention), ..self }
    }

    /// When its attempts or its time run out, leaves the run stuck for an operator to retry.
    pub fn stuck_when_exhausted(self) -> Self {
        Self { saga: self.saga.stuck_when_exhausted(), ..self }
    }

    /// Lets runs be found by terms of their input, as [`SagaOptions::index`] does.
    pub fn index<T: IntoIterator<Item: ToString>>(
        self,
        name: &'static str,
        terms: impl Fn(&J::Input) -> T + Send + Sync + 'static,
    ) -> Self {
        Self { saga: self.saga.index(name, terms), ..self }
    }

    /// Has each attempt wait for a permit of `throttle`.
    pub fn throttle(mut self, throttle: Throttle) -> Self {
        self.step.throttling.throttles.push((throttle, None));
        self
    }

    /// Like [`throttle`](Self::throttle), under a key such as a tenant's id. Keys take turns, and each
    /// can have a limit of its own.
    pub fn throttle_by(
        mut self,
        throttle: Throttle,
        key: impl Fn(&J::Input) -> String + Send + Sync + 'static,
    ) -> Self {
        self.step.throttling.throttles.push((throttle, Some(Box::new(key))));
        self
    }

    /// Has the job queue, within its key, as if it had come this much earlier.
    pub fn priority(mut self, head_start: impl Fn(&J::Input) -> Duration + Send + Sync + 'static) -> Self {
        self.step.throttling.head_start = Some(Box::new(head_start));
        self
    }

    /// How the input is stored.
    pub fn input_format(self, format: Format<J::Input>) -> Self {
        Self { saga: self.saga.input_format(format.clone()).data_format(format), ..self }
    }
}

/// A [`Job`] seen as a [`Saga`].
pub struct JobSaga<J>(pub J);

impl<J: Job> JobSaga<J> {
    async fn run(&self, cx: &StepContext, input: &J::Input) -> Result<(), StepError> {
        self.0.run(cx, input).await
    }
}

impl<J: Job> Saga for JobSaga<J> {
    const NAME: &'static str = J::NAME;
    type Input = J::Input;
    type Data = J::Input;

    fn plan(&self, plan: &mut Plan<Self>) {
        J::options().step.add_to(plan);
    }

    fn options() -> SagaOptions<Self> {
        J::options().saga
    }
}

impl Definition {
    /// A job's, with what `edit` makes of its options.
    pub fn of_job<J: Job>(
        job: J,
        edit: impl FnOnce(JobOptions<J>) -> JobOptions<J>,
        limits: &Limits,
    ) -> Result<Self, Error> {
        let (JobOptions { step, saga }, mut edited_step) = (J::options(), None);
        let options = saga.configured(|saga| {
            let JobOptions { step, saga } = edit(JobOptions { step, saga });
            edited_step = Some(step);
            saga
        })?;
        let lay_out = |_: &_, plan: &mut _| {
            edited_step.into_iter().for_each(|step| step.add_to(plan));
            Ok(())
        };
        Self::new(JobSaga(job), options, lay_out, limits)
    }
}

redrive_core::opaque_debug!(JobOptions<J: Job>, JobSaga<J>);
