//! The trait that a saga implements, and its settings.

use std::time::Duration;

use redrive_core::message::Message;
use redrive_core::{Error, Family, Format, Kind, Storable};

use crate::plan::throttle::Throttling;
use crate::{Cause, Plan, Throttle};

/// Work in steps that either completes, is undone, or says that it needs a person.
///
/// The value that implements the trait holds services, is shared by every run, and is never
/// stored. See the guide in `docs/sagas.md`.
///
/// ```
/// # use std::time::Duration;
/// # use redrive_saga::{Plan, Saga};
/// struct Trial;
///
/// impl Saga for Trial {
///     const NAME: &str = "trial";
///     type Input = String;
///     type Data = String;
///
///     fn plan(&self, plan: &mut Plan<Self>) {
///         plan.step("grant", async |_, _, user| Ok(println!("let {user} in")))
///             .undo(async |_, _, user, _| Ok(println!("lock {user} out")));
///         plan.sleep("a month", Duration::from_hours(24 * 30));
///         plan.step("charge", async |_, cx, user| Ok(println!("charge {user}, key {}", cx.key())));
///     }
/// }
/// ```
pub trait Saga: Send + Sync + Sized + 'static {
    /// The type's name in the store. Never change it once a run is stored.
    const NAME: &'static str;

    /// What a run is started with. Starting an id again compares it with the stored one.
    type Input: Storable + PartialEq;
    /// What a run knows: at first its input, and then whatever `keep` folds in.
    type Data: Storable + From<Self::Input>;

    /// Lays out the steps. It is called once, when the saga is registered.
    fn plan(&self, plan: &mut Plan<Self>);

    /// The deadline, retention and formats.
    fn options() -> SagaOptions<Self> {
        SagaOptions::default()
    }
}

pub(crate) fn kind_of<S: Saga>() -> Kind {
    Kind::new(Family::Saga, S::NAME)
}

/// Makes what a run sends at its end, from its id, its data, and the cause if it was compensated.
pub(crate) type FollowUp<D> = Box<dyn Fn(&str, &D, Option<&Cause>) -> Vec<Message> + Send + Sync>;

pub(crate) type Terms<D> = Box<dyn Fn(&D) -> Vec<String> + Send + Sync>;

/// What [`Saga::options`] returns. Start from `SagaOptions::default()`.
#[must_use]
pub struct SagaOptions<S: Saga> {
    pub(crate) deadline: Option<Duration>,
    pub(crate) forget_after: Option<Duration>,
    pub(crate) throttling: Throttling<S::Input>,
    pub(crate) follow_ups: Vec<FollowUp<S::Data>>,
    pub(crate) indexes: Vec<(&'static str, Terms<S::Data>)>,
    pub(crate) stuck_when_exhausted: bool,
    pub(crate) migrates: bool,
    pub(crate) input: Format<S::Input>,
    pub(crate) data: Format<S::Data>,
}

impl<S: Saga> Default for SagaOptions<S> {
    fn default() -> Self {
        Self {
            deadline: None,
            forget_after: None,
            throttling: Throttling::default(),
            follow_ups: Vec::new(),
            indexes: Vec::new(),
            stuck_when_exhausted: false,
            migrates: false,
            input: Format::json(),
            data: Format::json(),
        }
    }
}

impl<S: Saga> SagaOptions<S> {
    /// Undoes a run that has not completed this long after its start, or its last restart, unless
    /// it has passed a point of no return. Each run keeps the deadline that it began with.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Removes every row of a run, and of its children, this long after it finishes. Its id can
    /// then be used again. By default finished runs are kept.
    ///
    /// A change reaches the runs that have already finished. While forgetting is behind, starts wait for it.
    pub fn forget_after(self, retention: Duration) -> Self {
        Self { forget_after: Some(retention), ..self }
    }

    /// Has each run wait for a permit of `throttle` before it begins, and hold that until it has
    /// finished, also while it sleeps, is stuck or is paused.
    pub fn throttle(mut self, throttle: Throttle) -> Self {
        self.throttling.throttles.push((throttle, None));
        self
    }

    /// Like [`throttle`](Self::throttle), under a key such as a tenant's id. Keys take turns, and each
    /// can have a limit of its own.
    pub fn throttle_by(
        mut self,
        throttle: Throttle,
        key: impl Fn(&S::Input) -> String + Send + Sync + 'static,
    ) -> Self {
        self.throttling.throttles.push((throttle, Some(Box::new(key))));
        self
    }

    /// Has the run queue, within its key, as if it had come this much earlier.
    pub fn priority(mut self, head_start: impl Fn(&S::Input) -> Duration + Send + Sync + 'static) -> Self {
        self.throttling.head_start = Some(Box::new(head_start));
        self
    }

    /// Sends the messages that `report` makes of a run's id and final data, in the commit in which the run
    /// completes. It may return an `Option`, an array or a `Vec`.
    pub fn on_completed<M: IntoIterator<Item: Into<Message>>>(
        mut self,
        report: impl Fn(&str, &S::Data) -> M + Send + Sync + 'static,
    ) -> Self {
        self.follow_ups.push(Box::new(move |id, data, cause| match cause {
            None => report(id, data).into_iter().map(Into::into).collect(),
            Some(_) => Vec::new(),
        }));
        self
    }

    /// Like [`on_completed`](Self::on_completed), for a run that ends compensated, and with the cause.
    pub fn on_compensated<M: IntoIterator<Item: Into<Message>>>(
        mut self,
        report: impl Fn(&str, &S::Data, &Cause) -> M + Send + Sync + 'static,
    ) -> Self {
        self.follow_ups.push(Box::new(move |id, data, cause| match cause {
            Some(cause) => report(id, data, cause).into_iter().map(Into::into).collect(),
            None => Vec::new(),
        }));
        self
    }

    /// Lets runs be found by the terms that `terms` makes of their data, such as `[order.customer]`. It may
    /// return an `Option`, an array or a `Vec`, of up to 1,000.
    ///
    /// An index that a deploy adds is built for the stored runs in the background. To change what an index
    /// holds, give it a new name.
    pub fn index<T: IntoIterator<Item: ToString>>(
        mut self,
        name: &'static str,
        terms: impl Fn(&S::Data) -> T + Send + Sync + 'static,
    ) -> Self {
        self.indexes.push((
            name,
            Box::new(move |data| terms(data).into_iter().map(|term| term.to_string()).collect()),
        ));
        self
    }

    /// Gives [`stuck_when_exhausted`](crate::StepBuilder::stuck_when_exhausted) to every step, except those
    /// that have an `or_else` or are in a race.
    pub fn stuck_when_exhausted(self) -> Self {
        Self { stuck_when_exhausted: true, ..self }
    }

    /// Has unfinished runs move to this build's plan by themselves, as soon as each can.
    pub fn migrate_at_deploy(self) -> Self {
        Self { migrates: true, ..self }
    }

    /// How the input is stored.
    pub fn input_format(self, input: Format<S::Input>) -> Self {
        Self { input, ..self }
    }

    /// How the data is stored.
    pub fn data_format(self, data: Format<S::Data>) -> Self {
        Self { data, ..self }
    }
}

impl<S: Saga> SagaOptions<S> {
    /// What `edit` makes of these, unless it changes a format.
    #[doc(hidden)]
    pub fn configured(self, edit: impl FnOnce(Self) -> Self) -> Result<Self, Error> {
        let (input, data) = (self.input.clone(), self.data.clone());
        let edited = edit(self);
        let is_same = [input.stamp(), data.stamp()] == [edited.input.stamp(), edited.data.stamp()];
        if is_same { Ok(edited) } else { Err(Error::format_is_configured(S::NAME)) }
    }
}

redrive_core::opaque_debug!(SagaOptions<S: Saga>);
