//! What a decision asks for, as a value.

use std::marker::PhantomData;

use futures::future::BoxFuture;

use super::Entity;
use crate::message::Message;
use crate::{Address, Headers, Timestamp, When};

/// What a decision can see besides the state, and where its [`Effect`] starts.
pub struct Context<E> {
    pub(super) address: Address,
    pub(super) now: Timestamp,
    pub(super) sequence: u64,
    pub(super) scheduled_for: Option<Timestamp>,
    pub(super) headers: Headers,
    pub(super) entity: PhantomData<fn() -> E>,
}

impl<E: Entity> Context<E> {
    /// The entity's id.
    pub fn id(&self) -> &str {
        self.address.id()
    }

    /// The time of this decision, on the engine's clock.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The number of the last event in the state, or 0.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// If a timer sent the command, the instant that it was set for.
    pub fn scheduled_for(&self) -> Option<Timestamp> {
        self.scheduled_for
    }

    /// The headers of the command. They go on with its messages, and into its events' metadata.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// Stores one event.
    pub fn persist(&self, event: E::Event) -> NeedsReply<E> {
        self.persist_all([event])
    }

    /// Stores several events: all of them, or none.
    pub fn persist_all(&self, events: impl IntoIterator<Item = E::Event>) -> NeedsReply<E> {
        NeedsReply(Actions {
            events: events.into_iter().collect(),
            metadata: Vec::new(),
            timers: Vec::new(),
            sends: Vec::new(),
            side_effects: Vec::new(),
            pipes: Vec::new(),
            snapshot: false,
            unstash: false,
            stop: false,
        })
    }

    /// Stores no event.
    pub fn none(&self) -> NeedsReply<E> {
        self.persist_all([])
    }

    /// Says no, and changes nothing.
    pub fn refuse(&self, refusal: E::Refusal) -> Effect<E> {
        self.none().answer(Response::Refuse(refusal))
    }

    /// Says that the command makes no sense in this state. The caller gets
    /// [`Error::Unhandled`](crate::Error::Unhandled).
    pub fn unhandled(&self) -> Effect<E> {
        self.none().answer(Response::Unhandled)
    }

    /// Sets the command aside until [`unstash_all`](NeedsReply::unstash_all). Its caller waits.
    pub fn stash(&self, command: E::Command) -> Effect<E> {
        self.none().answer(Response::Stash(command))
    }
}

pub(super) type SideEffect<E> = Box<dyn FnOnce(&<E as Entity>::State) + Send>;

/// When a timer fires and with what, or `None` to cancel it.
type Setting<E> = Option<(When, <E as Entity>::Command)>;

pub(super) struct Actions<E: Entity> {
    pub(super) events: Vec<E::Event>,
    pub(super) metadata: Vec<(String, String)>,
    pub(super) timers: Vec<(String, Setting<E>)>,
    pub(super) sends: Vec<Message>,
    pub(super) side_effects: Vec<SideEffect<E>>,
    pub(super) pipes: Vec<BoxFuture<'static, E::Command>>,
    pub(super) snapshot: bool,
    pub(super) unstash: bool,
    pub(super) stop: bool,
}

type ReplyWith<E> = Box<dyn FnOnce(&<E as Entity>::State) -> <E as Entity>::Reply + Send>;

pub(super) enum Response<E: Entity> {
    Reply(E::Reply),
    ReplyWith(ReplyWith<E>),
    NoReply,
    Refuse(E::Refusal),
    Unhandled,
    Stash(E::Command),
}

/// An [`Effect`] that still lacks its reply. Everything in it lands in one commit.
#[must_use = "end it with `reply`, `reply_with` or `no_reply`, and return that"]
pub struct NeedsReply<E: Entity>(Actions<E>);

/// All that a decision asks for. Nothing happens until it is returned.
#[must_use = "an effect does nothing unless it is returned"]
pub struct Effect<E: Entity> {
    pub(super) actions: Actions<E>,
    pub(super) response: Response<E>,
}

impl<E: Entity> NeedsReply<E> {
    /// Stores a named text, such as a correlation id, with each of the events.
    pub fn metadata(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.0.metadata.push((name.into(), text.into()));
        self
    }

    /// Sends `command` to this entity after a delay or at an instant, in place of any earlier
    /// timer of this name.
    pub fn timer(mut self, name: impl Into<String>, when: impl Into<When>, command: E::Command) -> Self {
        self.0.timers.push((name.into(), Some((when.into(), command))));
        self
    }

    /// Cancels a timer. It will not fire, even if it is already due.
    pub fn cancel_timer(mut self, name: impl Into<String>) -> Self {
        self.0.timers.push((name.into(), None));
        self
    }

    /// Sends a message, exactly once, and in order with this entity's others to that target.
    pub fn send(mut self, message: impl Into<Message>) -> Self {
        self.0.sends.push(message.into());
        self
    }

    /// Saves a snapshot of the state after the events.
    pub fn snapshot(mut self) -> Self {
        self.0.snapshot = true;
        self
    }

    /// Runs `side_effect` on the state after the events, once they are on disk and before the
    /// reply: at most once, since a crash can come between. No later command shares the commit.
    pub fn then_run(mut self, side_effect: impl FnOnce(&E::State) + Send + 'static) -> Self {
        self.0.side_effects.push(Box::new(side_effect));
        self
    }

    /// Starts `work` once the events are on disk, and sends the command that it returns to this
    /// entity, which serves others meanwhile. It runs at most once: a crash or a shutdown cuts it
    /// off, and its command can be lost as one from `tell` can.
    ///
    /// For at least once, start it again from [`Entity::recovery_completed`]. After a panic or a
    /// failed commit the old one may then still be running.
    pub fn then_pipe(mut self, work: impl Future<Output = E::Command> + Send + 'static) -> Self {
        self.0.pipes.push(Box::pin(work));
        self
    }

    /// Decides on the stashed commands next, in their order.
    pub fn unstash_all(mut self) -> Self {
        self.0.unstash = true;
        self
    }

    /// Leaves memory after the commit. The next command recovers the entity.
    pub fn stop(mut self) -> Self {
        self.0.stop = true;
        self
    }

    /// Answers with `reply`, after the commit.
    pub fn reply(self, reply: E::Reply) -> Effect<E> {
        self.answer(Response::Reply(reply))
    }

    /// Answers, after the commit, with what `reply` makes of the state after the events.
    pub fn reply_with(self, reply: impl FnOnce(&E::State) -> E::Reply + Send + 'static) -> Effect<E> {
        self.answer(Response::ReplyWith(Box::new(reply)))
    }

    /// Gives no answer. A caller who waits for one gets [`Error::NoReply`](crate::Error::NoReply).
    pub fn no_reply(self) -> Effect<E> {
        self.answer(Response::NoReply)
    }

    fn answer(self, response: Response<E>) -> Effect<E> {
        Effect { actions: self.0, response }
    }
}

crate::opaque_debug!(Context<E>, NeedsReply<E: Entity>, Effect<E: Entity>);
