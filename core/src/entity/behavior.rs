//! An entity on the host: from an input, through `decide`, to what the commit holds.

use std::marker::PhantomData;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::effect::{Actions, Response, SideEffect};
use super::post::Post;
use super::retention::Expired;
use super::{Context, Effect, Entity, EntityOptions};
use crate::host::{
    Behavior, Call, Factory, HeadNote, Lifecycle, Parcel, Passivation, Question, Recover, Recovery, Turn,
    Unpacked, Wire, replay,
};
use crate::message::{Answer, Body, EncodedMessage, Instruction, ReplyTo};
use crate::snapshot::Snapshot;
use crate::store::{Event, Head, Marks, Reader};
use crate::{Address, Error, Kind, Limit, Limits, Payload, Timestamp, panic};

/// One registered entity type.
pub struct EntityKind<E: Entity> {
    entity: Arc<E>,
    pub(super) options: Arc<EntityOptions<E>>,
}

impl<E: Entity> EntityKind<E> {
    /// Checks the type's options.
    pub fn new(entity: E, options: EntityOptions<E>) -> Result<Self, Error> {
        options.check()?;
        Ok(Self { entity: Arc::new(entity), options: Arc::new(options) })
    }

    /// The stored type.
    pub fn kind(&self) -> Kind {
        self.options.kind()
    }
}

impl<E: Entity> Factory for EntityKind<E> {
    fn create(&self, address: &Address) -> Box<dyn Behavior> {
        Box::new(Instance {
            entity: self.entity.clone(),
            address: address.clone(),
            fold: Fold::new(self.options.clone()),
            afterwards: Vec::new(),
        })
    }

    fn passivation(&self) -> Passivation {
        self.options.passivation
    }

    fn replay_state<'a>(
        &'a self,
        store: &'a dyn Reader,
        address: &'a Address,
    ) -> BoxFuture<'a, Result<(u64, Payload), Error>> {
        Box::pin(async move {
            let head = store.head(address).await?.ok_or_else(|| Error::not_found(address))?;
            let mut fold = Fold::new(self.options.clone());
            replay(store, address, &head, &mut fold).await?;
            let encoded = panic::catch(|| self.options.state.write(&fold.state, &Limits::widest()));
            Ok((head.sequence, encoded.map_err(|message| Error::panicked(address, message))??.payload))
        })
    }

    fn unpack(&self, parcel: &Parcel) -> Option<Unpacked> {
        parcel.call::<Request<E>>().or_else(|| parcel.call::<Piped<E>>()).or_else(|| parcel.call::<Post<E>>())
    }

    fn check_payload(&self, body: &Body) -> Result<(), Error> {
        match body {
            Body::Command(command) => self.options.commands.read(command).map(drop),
            _ => Ok(()),
        }
    }
}

/// A state, and how to rebuild it.
pub(super) struct Fold<E: Entity> {
    options: Arc<EntityOptions<E>>,
    pub(super) recovery: Recovery,
    pub(super) state: E::State,
    /// The sequence number of the snapshot that it started from.
    base: u64,
    deleted: bool,
}

impl<E: Entity> Fold<E> {
    pub(super) fn new(options: Arc<EntityOptions<E>>) -> Self {
        Self { recovery: options.recovery, options, state: E::State::default(), base: 0, deleted: false }
    }
}

impl<E: Entity> Recover for Fold<E> {
    fn recovery(&self) -> Recovery {
        self.recovery
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<bool, Error> {
        if snapshot.fold_version != self.options.fold_version {
            return Ok(false);
        }
        (self.state, self.base) = (self.options.state.read(&snapshot.state)?, snapshot.sequence);
        Ok(true)
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        self.options.events.read(&event.data, |event| E::apply(&mut self.state, &event))
    }
}

/// A command, with what its sender wants back.
pub(super) struct Request<E: Entity> {
    pub(super) command: E::Command,
    reply_to: Option<ReplyTo>,
    scheduled_for: Option<Timestamp>,
    /// Whether a caller waits for the answer. If not, a refusal is logged.
    pub(super) awaited: bool,
}

impl<E: Entity> Request<E> {
    pub(super) fn new(command: E::Command, awaited: bool) -> Self {
        Self { command, reply_to: None, scheduled_for: None, awaited }
    }
}

impl<E: Entity> Call for Request<E> {
    type To = Instance<E>;
    type Reply = Outcome<E>;
    const WIRE: Option<Wire<Self, Outcome<E>>> = Wire::named("command");

    fn decide(self, entity: &mut Instance<E>, turn: &mut Turn<'_>) -> Result<Outcome<E>, Error> {
        entity.serve(self, turn)
    }
}

/// The command that piped work returned, or the message of its panic.
pub(super) struct Piped<E: Entity>(pub(super) Result<E::Command, String>);

impl<E: Entity> Call for Piped<E> {
    type To = Instance<E>;
    type Reply = ();
    const WIRE: Option<Wire<Self, ()>> = Wire::named("piped");

    fn decide(self, entity: &mut Instance<E>, turn: &mut Turn<'_>) -> Result<(), Error> {
        match self.0 {
            Ok(command) => entity.serve(Request::new(command, false), turn).map(drop),
            Err(message) => {
                turn.taint();
                Err(Error::panicked(&entity.address, message))
            }
        }
    }
}

/// Looks at the state and its sequence number.
pub(super) struct Inspect<E, F>(pub(super) F, pub(super) PhantomData<fn() -> E>);

impl<E: Entity, T: Send + 'static, F: FnOnce(&E::State, u64) -> T + Send + 'static> Question
    for Inspect<E, F>
{
    type To = Instance<E>;
    type Reply = T;

    fn answer(self, entity: &Instance<E>, sequence: u64) -> Result<T, Error> {
        Ok(self.0(&entity.fold.state, sequence))
    }
}

pub(super) enum Outcome<E: Entity> {
    Reply(E::Reply),
    Refusal(E::Refusal),
    NoReply,
    Unhandled,
}

impl<E: Entity> Outcome<E> {
    pub(super) fn to_answer(
        &self,
        options: &EntityOptions<E>,
        limits: &Limits,
        unhandled: impl FnOnce() -> String,
    ) -> Result<Answer, Error> {
        Ok(match self {
            Self::Reply(reply) => Answer::Reply(options.replies.write(reply, limits)?.payload),
            Self::Refusal(refusal) => Answer::Refusal(options.refusals.write(refusal, limits)?.payload),
            Self::NoReply => Answer::Done,
            Self::Unhandled => Answer::Declined(unhandled()),
        })
    }

    pub(super) fn of_answer(answer: &Answer, options: &EntityOptions<E>) -> Result<Self, Error> {
        Ok(match answer {
            Answer::Reply(reply) => Self::Reply(options.replies.read(reply)?),
            Answer::Refusal(refusal) => Self::Refusal(options.refusals.read(refusal)?),
            Answer::Done => Self::NoReply,
            Answer::Declined(_) => Self::Unhandled,
        })
    }
}

pub(super) struct Instance<E: Entity> {
    entity: Arc<E>,
    address: Address,
    fold: Fold<E>,
    /// From the decisions that succeeded, for when their commit is on disk.
    afterwards: Vec<Afterwards<E>>,
}

enum Afterwards<E: Entity> {
    Run(SideEffect<E>),
    Announce(Lifecycle),
}

impl<E: Entity> Recover for Instance<E> {
    fn recovery(&self) -> Recovery {
        self.fold.recovery
    }

    fn begin(&mut self, head: &Head, note: &HeadNote) -> Result<(), Error> {
        (self.fold.deleted, self.fold.base) = (head.marks.contains(Marks::DELETED), note.erased);
        Ok(())
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<bool, Error> {
        self.fold.restore(snapshot)
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        self.fold.replay(event)
    }
}

impl<E: Entity> Behavior for Instance<E> {
    fn recovered(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        let overdue = self.fold.options.snapshots.due(self.fold.base, turn.sequence());
        let mut afterwards = overdue.map(|expired| self.snapshot(expired, turn)).unwrap_or_default();
        let Effect { actions, .. } =
            self.entity.recovery_completed(&self.context(turn, None), &self.fold.state);
        // Stopping here would recover again for whatever woke the entity, without end.
        afterwards.extend(self.carry_out(Actions { stop: false, ..actions }, turn)?);
        self.afterwards = afterwards;
        Ok(())
    }

    fn receive(&mut self, message: EncodedMessage, turn: &mut Turn<'_>) -> Result<(), Error> {
        let EncodedMessage { body: Body::Command(command), reply_to, scheduled_for, .. } = message else {
            return Err(self.refuse());
        };
        let request = Request { reply_to, scheduled_for, ..self.stored_request(&command)? };
        self.serve(request, turn).map(drop)
    }

    fn timer_fired(
        &mut self,
        due: Timestamp,
        command: Option<Payload>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Error> {
        let request = self.stored_request(&command.ok_or_else(|| self.refuse())?)?;
        self.serve(Request { scheduled_for: Some(due), ..request }, turn).map(drop)
    }

    fn obey(&mut self, _: Instruction, _: &mut Turn<'_>) -> Result<(), Error> {
        Err(self.refuse())
    }

    fn committed(&mut self) {
        for next in std::mem::take(&mut self.afterwards) {
            let ran = panic::catch(|| match next {
                Afterwards::Run(side_effect) => side_effect(&self.fold.state),
                Afterwards::Announce(event) => self.notify(event),
            });
            if let Err(message) = ran {
                tracing::error!(address = %self.address, message, "a side effect or a hook panicked; its events are stored");
            }
        }
    }

    fn notify(&mut self, event: Lifecycle) {
        self.entity.on_lifecycle(self.address.id(), &event);
    }
}

impl<E: Entity> Instance<E> {
    fn context(&self, turn: &Turn<'_>, scheduled_for: Option<Timestamp>) -> Context<E> {
        Context {
            address: self.address.clone(),
            now: turn.now(),
            sequence: turn.sequence(),
            headers: turn.headers().clone(),
            scheduled_for,
            entity: PhantomData,
        }
    }

    fn refuse(&self) -> Error {
        Error::refused(&self.address, "it takes only commands, and can be erased")
    }

    fn stored_request(&self, command: &Payload) -> Result<Request<E>, Error> {
        Ok(Request::new(self.fold.options.commands.read(command)?, false))
    }

    fn serve(&mut self, request: Request<E>, turn: &mut Turn<'_>) -> Result<Outcome<E>, Error> {
        let Request { command, reply_to, scheduled_for, awaited } = request;
        let mut afterwards = Vec::new();
        let outcome = if let Some(answer) = turn.remembered() {
            Outcome::of_answer(answer, &self.fold.options)?
        } else {
            let Effect { actions, response } =
                self.entity.decide(&self.context(turn, scheduled_for), &self.fold.state, command);
            afterwards = self.carry_out(actions, turn)?;
            match response {
                Response::Reply(reply) => Outcome::Reply(reply),
                Response::ReplyWith(reply) => Outcome::Reply(reply(&self.fold.state)),
                Response::NoReply => Outcome::NoReply,
                Response::Refuse(refusal) => Outcome::Refusal(refusal),
                Response::Unhandled => Outcome::Unhandled,
                Response::Stash(command) => {
                    turn.limits().check(
                        Limit::Stash,
                        turn.stashed() + 1,
                        format_args!("the stash of {}", self.address),
                    )?;
                    turn.stash(Request::<E> { command, reply_to, scheduled_for, awaited });
                    return Ok(Outcome::NoReply);
                }
            }
        };
        if reply_to.is_some() || turn.has_key() && turn.remembered().is_none() {
            let unhandled = || Error::Unhandled { address: self.address.clone() }.to_string();
            let answer = outcome.to_answer(&self.fold.options, turn.limits(), unhandled)?;
            if let Some(reply_to) = &reply_to {
                turn.send(reply_to.answer(answer.clone()));
            }
            turn.remember(answer);
        }
        if !awaited && reply_to.is_none() && matches!(outcome, Outcome::Refusal(_) | Outcome::Unhandled) {
            tracing::warn!(address = %self.address, "a command that nobody awaits was refused");
        }
        self.afterwards.extend(afterwards);
        Ok(outcome)
    }

    /// Everything that can be refused is checked before the first event is folded, so that a
    /// refusal costs no reload.
    fn carry_out(&mut self, actions: Actions<E>, turn: &mut Turn<'_>) -> Result<Vec<Afterwards<E>>, Error> {
        let (options, address, limits) = (self.fold.options.clone(), turn.address(), turn.limits());
        limits.check(Limit::Pipes, turn.tasks() + actions.pipes.len(), address)?;
        for (name, timer) in actions.timers {
            limits.check_id(&name, format_args!("the name of a timer of {address}"))?;
            match timer {
                Some((when, command)) => turn.set_timer(
                    name,
                    when.resolve(turn.now()),
                    Some(options.commands.write(&command, limits)?.payload),
                ),
                None => turn.cancel_timer(name),
            }
        }
        actions.sends.into_iter().try_for_each(|message| turn.send_checked(message.into_encoded(limits)?))?;

        let before = turn.sequence();
        let asked = self.persist(&actions.events, &actions.metadata, turn)?;
        let due = options.snapshots.due(before, turn.sequence());
        let mut afterwards = Vec::new();
        if options.latest_only.is_some() {
            turn.trim(if turn.sequence() > before { turn.sequence() - 1 } else { 0 });
        } else if due.is_some() || (asked || actions.snapshot) && turn.sequence() > 0 {
            afterwards = self.snapshot(due.unwrap_or_default(), turn);
        }
        turn.set_marks(
            Marks::UNCONFIRMED.when(E::has_unconfirmed_work(&self.fold.state))
                | Marks::DELETED.when(self.fold.deleted),
        );

        // Work that begins at shutdown could only be cut off, or hold it up.
        if !turn.is_closing() {
            for work in actions.pipes {
                turn.spawn(async { Piped::<E>(panic::catch_async(work).await) });
            }
        }
        if !actions.side_effects.is_empty() {
            turn.commit_now();
        }
        if actions.unstash {
            turn.unstash_all();
        }
        if actions.stop {
            turn.stop();
        }
        afterwards.extend(actions.side_effects.into_iter().map(Afterwards::Run));
        Ok(afterwards)
    }

    /// Appends and folds `events`. Returns whether the snapshot predicate held for one.
    fn persist(
        &mut self,
        events: &[E::Event],
        metadata: &[(String, String)],
        turn: &mut Turn<'_>,
    ) -> Result<bool, Error> {
        let Fold { options, state, deleted, .. } = &mut self.fold;
        let (address, limits) = (turn.address(), turn.limits());
        limits.check(Limit::EventsPerCommand, events.len(), format_args!("a command of {address}"))?;
        let metadata_bytes = metadata.iter().map(|(name, text)| name.len() + text.len()).sum();
        limits.check(
            Limit::PayloadBytes,
            metadata_bytes,
            format_args!("the metadata of an event of {address}"),
        )?;
        let (mut stored, mut decoded) = (Vec::with_capacity(events.len()), Vec::with_capacity(events.len()));
        for event in events {
            stored.push((options.events.write(event, limits, &mut decoded)?, decoded.len()));
        }

        let (mut asked, mut start) = (false, 0);
        for (mut data, end) in stored {
            turn.taint();
            for event in &decoded[std::mem::replace(&mut start, end)..end] {
                let tags_of = |state: &_| options.tagger.as_ref().map(|tagger| tagger(state, event));
                let deletion = options.latest_only.is_some_and(|is_deletion| is_deletion(event));
                // Those who follow a tag must hear that a state which had it is gone.
                if deletion && !*deleted && turn.sequence() > 0 {
                    data.tags.extend(tags_of(state).into_iter().flatten());
                }
                E::apply(state, event);
                *deleted = deletion;
                asked |= options.snapshot_when.as_ref().is_some_and(|predicate| predicate(state, event));
                if !deletion {
                    data.tags.extend(tags_of(state).into_iter().flatten());
                }
            }
            data.tags.sort();
            data.tags.dedup();
            data.tags.iter().try_for_each(|tag| limits.check_id(tag, format_args!("a tag of {address}")))?;
            let unset = turn.headers().iter().filter(|(name, _)| metadata.iter().all(|(set, _)| set != name));
            data.metadata = metadata
                .iter()
                .cloned()
                .chain(unset.map(|(name, value)| (name.to_owned(), value.to_owned())))
                .collect();
            turn.append(data);
        }
        Ok(asked)
    }

    /// Nothing is deleted unless the new snapshot is known to decode.
    fn snapshot(&self, expired: Expired, turn: &mut Turn<'_>) -> Vec<Afterwards<E>> {
        let Fold { options, state, .. } = &self.fold;
        let encoded = panic::catch(|| options.state.write(state, turn.limits()))
            .unwrap_or_else(|message| Err(Error::panicked(&self.address, message)));
        match encoded {
            Ok(encoded) => turn.save_snapshot(options.fold_version, encoded.payload),
            Err(error) => {
                tracing::warn!(address = %self.address, %error, "no snapshot was taken");
                return vec![Afterwards::Announce(Lifecycle::SnapshotFailed(error))];
            }
        }
        let mut news = vec![Lifecycle::SnapshotSaved { sequence: turn.sequence() }];
        if expired.events > 0 {
            turn.trim(expired.events);
            news.push(Lifecycle::EventsDeleted { sequence: expired.events });
        }
        if expired.snapshots > 0 {
            turn.delete_snapshots(expired.snapshots);
            news.push(Lifecycle::SnapshotsDeleted { sequence: expired.snapshots });
        }
        news.into_iter().map(Afterwards::Announce).collect()
    }
}

crate::opaque_debug!(EntityKind<E: Entity>);
