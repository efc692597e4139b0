//! An entity on the host: from an input, through `decide`, to what the commit holds.

use std::marker::PhantomData;
use std::sync::Arc;

use super::effect::{Actions, Response, SideEffect};
use super::retention::Expired;
use super::{Context, Effect, Entity, EntityOptions};
use crate::host::{
    Behavior, Factory, Handled, Input, Lifecycle, Note, Passivation, Recover, Recovery, Turn, Value, no_reply,
};
use crate::message::{Answer, Content, ReplyTo};
use crate::snapshot::Snapshot;
use crate::store::{Event, Head, Marks};
use crate::{Address, Error, Kind, Limit, Payload, Timestamp, panic};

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

    fn tasks_outlive_reloads(&self) -> bool {
        true
    }

    fn check_payload(&self, content: &Content) -> Result<(), Error> {
        match content {
            Content::Command(command) => self.options.commands.read(command).map(drop),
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
    command: E::Command,
    reply_to: Option<ReplyTo>,
    scheduled_for: Option<Timestamp>,
    /// Whether a caller waits for the answer. If not, a refusal is logged.
    awaited: bool,
}

impl<E: Entity> Request<E> {
    fn new(command: E::Command, awaited: bool) -> Self {
        Self { command, reply_to: None, scheduled_for: None, awaited }
    }
}

/// Looks at the state and its sequence number.
type Inspect<E> = Box<dyn FnOnce(&<E as Entity>::State, u64) -> Value + Send>;

/// What reaches an entity without being stored.
pub(super) enum Local<E: Entity> {
    Request(Request<E>),
    Inspect(Inspect<E>),
    PipePanicked(String),
}

impl<E: Entity> Local<E> {
    pub(super) fn command(command: E::Command, awaited: bool) -> Self {
        Self::Request(Request::new(command, awaited))
    }
}

pub(super) enum Outcome<E: Entity> {
    Reply(E::Reply),
    Refusal(E::Refusal),
    NoReply,
    Unhandled,
}

struct Instance<E: Entity> {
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

    fn begin(&mut self, head: &Head, note: &Note) -> Result<(), Error> {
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
    fn handle(&mut self, input: Input, turn: &mut Turn<'_>) -> Result<Handled, Error> {
        let stored = |command: &Payload| {
            self.fold.options.commands.read(command).map(|command| Request::new(command, false))
        };
        let request = match input {
            Input::RecoveryCompleted => return self.recovery_completed(turn),
            Input::Interrupted => return no_reply(),
            Input::Local(value) => {
                match *value.downcast().map_err(|_| Error::not_registered(self.address.kind()))? {
                    Local::<E>::Request(request) => request,
                    Local::Inspect(look) => {
                        return Ok(Handled::Done(look(&self.fold.state, turn.sequence())));
                    }
                    Local::PipePanicked(message) => {
                        turn.taint();
                        return Err(Error::panicked(&self.address, message));
                    }
                }
            }
            Input::Timer { due, payload: Some(command) } => {
                Request { scheduled_for: Some(due), ..stored(&command)? }
            }
            Input::Letter(letter) if matches!(letter.content, Content::Command(_)) => {
                let command = letter
                    .content
                    .payload()
                    .ok_or_else(|| Error::refused(&self.address, "the command is empty"))?;
                Request {
                    scheduled_for: letter.scheduled_for,
                    reply_to: letter.reply_to.clone(),
                    ..stored(command)?
                }
            }
            _ => return Err(Error::refused(&self.address, "it takes only commands, and can be erased")),
        };
        self.serve(request, turn)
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
            scheduled_for,
            entity: PhantomData,
        }
    }

    fn recovery_completed(&mut self, turn: &mut Turn<'_>) -> Result<Handled, Error> {
        let overdue = self.fold.options.snapshots.due(self.fold.base, turn.sequence());
        let mut afterwards = overdue.map(|expired| self.snapshot(expired, turn)).unwrap_or_default();
        let Effect { actions, .. } =
            self.entity.recovery_completed(&self.context(turn, None), &self.fold.state);
        // Stopping here would recover again for whatever woke the entity, without end.
        afterwards.extend(self.carry_out(Actions { stop: false, ..actions }, turn)?);
        self.afterwards = afterwards;
        no_reply()
    }

    fn serve(&mut self, request: Request<E>, turn: &mut Turn<'_>) -> Result<Handled, Error> {
        let Request { command, reply_to, scheduled_for, awaited } = request;
        let mut afterwards = Vec::new();
        let outcome = if let Some(answer) = turn.remembered() {
            self.read_answer(answer)?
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
                    let request = Request::<E> { command, reply_to, scheduled_for, awaited };
                    return Ok(Handled::Stashed(Box::new(Local::Request(request))));
                }
            }
        };
        if reply_to.is_some() || turn.has_key() && turn.remembered().is_none() {
            let answer = self.write_answer(&outcome, turn)?;
            if let Some(reply_to) = &reply_to {
                turn.send(reply_to.answer(answer.clone()));
            }
            turn.remember(answer);
        }
        if !awaited && reply_to.is_none() && matches!(outcome, Outcome::Refusal(_) | Outcome::Unhandled) {
            tracing::warn!(address = %self.address, "a command that nobody awaits was refused");
        }
        self.afterwards.extend(afterwards);
        Ok(Handled::Done(Box::new(outcome)))
    }

    fn write_answer(&self, outcome: &Outcome<E>, turn: &Turn<'_>) -> Result<Answer, Error> {
        Ok(match outcome {
            Outcome::Reply(reply) => {
                Answer::Reply(self.fold.options.replies.write(reply, turn.limits())?.payload)
            }
            Outcome::Refusal(refusal) => {
                Answer::Refusal(self.fold.options.refusals.write(refusal, turn.limits())?.payload)
            }
            Outcome::NoReply => Answer::Done,
            Outcome::Unhandled => {
                Answer::Declined(Error::Unhandled { address: self.address.clone() }.to_string())
            }
        })
    }

    fn read_answer(&self, answer: &Answer) -> Result<Outcome<E>, Error> {
        Ok(match answer {
            Answer::Reply(reply) => Outcome::Reply(self.fold.options.replies.read(reply)?),
            Answer::Refusal(refusal) => Outcome::Refusal(self.fold.options.refusals.read(refusal)?),
            Answer::Done => Outcome::NoReply,
            Answer::Declined(_) => Outcome::Unhandled,
        })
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
        actions.sends.into_iter().try_for_each(|message| turn.send_checked(message.into_letter(limits)?))?;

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
        for work in if turn.is_closing() { Vec::new() } else { actions.pipes } {
            turn.spawn(async {
                let ended = panic::catch_async(work).await;
                Box::new(
                    ended.map_or_else(Local::<E>::PipePanicked, |command| Local::command(command, false)),
                ) as Value
            });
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
            data.metadata = metadata.to_vec();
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
