//! Entities that store their state instead of events.

use std::time::Duration;

use redrive_core::host::{Lifecycle, Link};
use redrive_core::query::{Events, Query};
use redrive_core::{
    Address, Context, Effect, Entity, EntityHandle, EntityOptions, Error, Format, Headers, NeedsReply,
    Storable, Timestamp, opaque_debug,
};

use crate::change::Changes;

/// Something with an id that decides on one command at a time, like an [`Entity`], and stores
/// only its latest state.
///
/// ```
/// # use redrive_durable_state::{DurableState, StateContext, StateEffect};
/// struct HighScore;
///
/// impl DurableState for HighScore {
///     const NAME: &str = "high-score";
///     type Command = u64;
///     type State = u64;
///     type Reply = ();
///     type Refusal = u64;
///
///     fn decide(&self, cx: &StateContext<'_, Self>, best: &u64, score: u64) -> StateEffect<Self> {
///         if score > *best { cx.store(score).reply(()) } else { cx.refuse(*best) }
///     }
/// }
/// ```
pub trait DurableState: Send + Sync + Sized + 'static {
    /// The type's name in the store. Never change it once something is stored.
    const NAME: &'static str;

    /// What it is asked to do. Stored only when a message or a timer carries it.
    type Command: Storable;
    /// What is stored. `Default` is the state before the first write, and after a deletion.
    type State: Storable + Default + Clone;
    /// The answer to a command that it accepts.
    type Reply: Storable;
    /// The answer to a command that it refuses.
    type Refusal: Storable;

    /// Says what a command leads to. It must not block.
    fn decide(
        &self,
        cx: &StateContext<'_, Self>,
        state: &Self::State,
        command: Self::Command,
    ) -> StateEffect<Self>;

    /// Formats and passivation.
    fn options() -> StateOptions<Self> {
        StateOptions::default()
    }

    /// See [`Entity::has_unconfirmed_work`].
    fn has_unconfirmed_work(_state: &Self::State) -> bool {
        false
    }

    /// See [`Entity::recovery_completed`].
    fn recovery_completed(&self, cx: &StateContext<'_, Self>, _state: &Self::State) -> StateEffect<Self> {
        cx.none().no_reply()
    }

    /// See [`Entity::on_lifecycle`].
    fn on_lifecycle(&self, _id: &str, _event: &Lifecycle) {}
}

/// A [`DurableState`] seen as an [`Entity`] whose event is its new state, or `None` for a
/// deletion. This is how the two share effects, timers and messages.
pub struct Latest<S>(pub S);

/// What a [`DurableState`] decides.
pub type StateEffect<S> = Effect<Latest<S>>;

impl<S: DurableState> Entity for Latest<S> {
    const NAME: &'static str = S::NAME;
    type Command = S::Command;
    type Event = Option<S::State>;
    type State = S::State;
    type Reply = S::Reply;
    type Refusal = S::Refusal;

    fn decide(&self, cx: &Context<Self>, state: &S::State, command: S::Command) -> Effect<Self> {
        self.0.decide(&StateContext(cx), state, command)
    }

    fn apply(state: &mut S::State, change: &Option<S::State>) {
        *state = change.clone().unwrap_or_default();
    }

    fn options() -> EntityOptions<Self> {
        S::options().0
    }

    fn has_unconfirmed_work(state: &S::State) -> bool {
        S::has_unconfirmed_work(state)
    }

    fn recovery_completed(&self, cx: &Context<Self>, state: &S::State) -> Effect<Self> {
        self.0.recovery_completed(&StateContext(cx), state)
    }

    fn on_lifecycle(&self, id: &str, event: &Lifecycle) {
        self.0.on_lifecycle(id, event);
    }
}

/// What a [`DurableState`] can see besides its state, and where its effect starts.
pub struct StateContext<'a, S>(&'a Context<Latest<S>>);

impl<S: DurableState> StateContext<'_, S> {
    /// The id.
    pub fn id(&self) -> &str {
        self.0.id()
    }

    /// The time of this decision, on the engine's clock.
    pub fn now(&self) -> Timestamp {
        self.0.now()
    }

    /// The revision of the state: 0 at first, and one more with each write or deletion.
    pub fn revision(&self) -> u64 {
        self.0.sequence()
    }

    /// If a timer sent the command, the instant that it was set for.
    pub fn scheduled_for(&self) -> Option<Timestamp> {
        self.0.scheduled_for()
    }

    /// The headers of the command. They go on with its messages, and into its change's metadata.
    pub fn headers(&self) -> &Headers {
        self.0.headers()
    }

    /// Replaces the state.
    pub fn store(&self, state: S::State) -> NeedsReply<Latest<S>> {
        self.0.persist(Some(state))
    }

    /// Deletes the state. The revision goes on, and timers stay unless they are cancelled.
    pub fn delete(&self) -> NeedsReply<Latest<S>> {
        self.0.persist(None)
    }

    /// Leaves the state as it is.
    pub fn none(&self) -> NeedsReply<Latest<S>> {
        self.0.none()
    }

    /// See [`Context::refuse`].
    pub fn refuse(&self, refusal: S::Refusal) -> StateEffect<S> {
        self.0.refuse(refusal)
    }

    /// See [`Context::unhandled`].
    pub fn unhandled(&self) -> StateEffect<S> {
        self.0.unhandled()
    }

    /// See [`Context::stash`].
    pub fn stash(&self, command: S::Command) -> StateEffect<S> {
        self.0.stash(command)
    }
}

/// What [`DurableState::options`] returns. Start from `StateOptions::default()`.
#[must_use]
pub struct StateOptions<S: DurableState>(EntityOptions<Latest<S>>);

impl<S: DurableState> Default for StateOptions<S> {
    fn default() -> Self {
        Self(EntityOptions::default()).state_format(Format::json())
    }
}

impl<S: DurableState> StateOptions<S> {
    /// How the state is stored.
    pub fn state_format(self, format: Format<S::State>) -> Self {
        Self(self.0.latest_only(Changes(format), Option::is_none))
    }

    /// See [`EntityOptions::command_format`].
    pub fn command_format(self, format: Format<S::Command>) -> Self {
        Self(self.0.command_format(format))
    }

    /// See [`EntityOptions::reply_format`].
    pub fn reply_format(self, format: Format<S::Reply>) -> Self {
        Self(self.0.reply_format(format))
    }

    /// See [`EntityOptions::refusal_format`].
    pub fn refusal_format(self, format: Format<S::Refusal>) -> Self {
        Self(self.0.refusal_format(format))
    }

    /// Gives each stored state its tags, for [`States::changes_by_tag`]. A deletion gets the tags
    /// of the state that it deletes.
    pub fn tags(self, tagger: impl Fn(&S::State) -> Vec<String> + Send + Sync + 'static) -> Self {
        Self(self.0.tags(move |state, _| tagger(state)))
    }

    /// See [`EntityOptions::recovery_timeout`].
    pub fn recovery_timeout(self, timeout: Duration) -> Self {
        Self(self.0.recovery_timeout(timeout))
    }

    /// See [`EntityOptions::passivate_after`].
    pub fn passivate_after(self, idle: Duration) -> Self {
        Self(self.0.passivate_after(idle))
    }

    /// See [`EntityOptions::max_active`].
    pub fn max_active(self, count: usize) -> Self {
        Self(self.0.max_active(count))
    }
}

/// A way to call one [`DurableState`]. Its methods are those of [`EntityHandle`].
pub struct StateHandle<S>(EntityHandle<Latest<S>>);

impl<S: DurableState> StateHandle<S> {
    #[doc(hidden)]
    pub fn new(link: Link, address: Address) -> Self {
        Self(EntityHandle::new(link, address))
    }

    /// See [`EntityHandle::address`].
    pub fn address(&self) -> &Address {
        self.0.address()
    }

    /// See [`EntityHandle::ask`].
    pub async fn ask(&self, command: S::Command) -> Result<Result<S::Reply, S::Refusal>, Error> {
        self.0.ask(command).await
    }

    /// See [`EntityHandle::ask_once`].
    pub async fn ask_once(
        &self,
        key: impl Into<String>,
        command: S::Command,
    ) -> Result<Result<S::Reply, S::Refusal>, Error> {
        self.0.ask_once(key, command).await
    }

    /// See [`EntityHandle::tell`].
    pub async fn tell(&self, command: S::Command) -> Result<(), Error> {
        self.0.tell(command).await
    }

    /// See [`EntityHandle::send`].
    pub async fn send(&self, command: S::Command) -> Result<(), Error> {
        self.0.send(command).await
    }

    /// What `look` makes of the state and its revision, as of the commands sent before.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&S::State, u64) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.0.inspect(look).await
    }

    /// Removes the state, its timers and its keys, and keeps the revision. Unlike a deletion, it
    /// runs none of the type's code, and does not show among the changes.
    pub async fn erase(&self) -> Result<(), Error> {
        self.0.erase().await
    }
}

impl<S> Clone for StateHandle<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The queries on one [`DurableState`] type.
pub struct States<S>(Events<Latest<S>>);

impl<S: DurableState> States<S> {
    #[doc(hidden)]
    pub fn new(link: Link) -> Self {
        Self(Events::new(link))
    }

    /// The latest change of each id, in commit order: its state, or `None` if it was deleted. A
    /// reader that lags skips the states that were replaced meanwhile.
    pub fn changes(&self) -> Query<Option<S::State>> {
        self.0.all()
    }

    /// The [`changes`](Self::changes) that have this tag.
    pub fn changes_by_tag(&self, tag: impl Into<String>) -> Query<Option<S::State>> {
        self.0.by_tag(tag)
    }

    /// Up to `limit` ids that have a state, begin with `prefix` and come after `after`.
    pub async fn ids(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<String>, Error> {
        self.0.ids(prefix, after, limit).await
    }
}

opaque_debug!(Latest<S>, StateContext<'a, S>, StateOptions<S: DurableState>, StateHandle<S>, States<S>);

impl<S: DurableState> StateOptions<S> {
    #[doc(hidden)]
    pub fn edit(
        options: EntityOptions<Latest<S>>,
        edit: impl FnOnce(Self) -> Self,
    ) -> EntityOptions<Latest<S>> {
        edit(Self(options)).0
    }
}
