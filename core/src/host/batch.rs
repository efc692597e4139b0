//! Deciding on an activation's inputs in turn, and gathering the results into one write.
//!
//! Nothing here does I/O; [`Activation`](super::activation::Activation) drives it.

use std::collections::{BTreeMap, VecDeque};

use super::committer::Commit;
use super::inbox::{Inbox, next_trouble};
use super::mailbox::{Call, Responder};
use super::tasks::Task;
use super::timers::{TimerId, Timers};
use super::turn::{Decision, Flow};
use super::{Behavior, Handled, Host, Input, Note, Turn, Value};
use crate::message::{Answer, Audited, Content, Letter, Mail, Order, Timer};
use crate::rows::{self, Space};
use crate::store::{EventData, Marks, RowChange, StreamWrite};
use crate::{Address, Error, Timestamp, panic, wire};

/// A batch stops taking inputs once it holds this much.
const BATCH_BYTES: usize = 1 << 20;

/// Where an input came from, which says how it is settled.
pub(super) enum Origin {
    Caller(Option<Responder>),
    /// The host or one of the behaviour's tasks.
    Within,
    /// A task whose result is a command. Like a call, it outlives a reload.
    Pipe,
    Mail(Vec<u8>, Box<Mail>),
    Timer(TimerId),
}

pub(super) struct Pending {
    pub(super) origin: Origin,
    pub(super) input: Input,
    pub(super) once: Option<String>,
}

impl Pending {
    pub(super) fn within(input: Input) -> Self {
        Self { origin: Origin::Within, input, once: None }
    }

    pub(super) fn result(value: Value, is_command: bool) -> Self {
        let origin = if is_command { Origin::Pipe } else { Origin::Within };
        Self { origin, input: Input::Local(value), once: None }
    }

    pub(super) fn call(Call { input, once, responder }: Call) -> Self {
        Self { origin: Origin::Caller(responder), input, once }
    }

    pub(super) fn mail(key: Vec<u8>, mail: Mail) -> Self {
        let input = match &mail.letter.content {
            Content::Order(order) => Input::Order(order.clone()),
            _ => Input::Letter(Box::new(mail.letter.clone())),
        };
        Self { once: mail.letter.once.clone(), input, origin: Origin::Mail(key, Box::new(mail)) }
    }

    pub(super) fn timer(id: TimerId, timer: &Timer) -> Self {
        Self {
            origin: Origin::Timer(id),
            input: Input::Timer { due: timer.due, payload: timer.payload.clone() },
            once: None,
        }
    }

    pub(super) fn is_call(&self) -> bool {
        matches!(self.origin, Origin::Caller(_))
    }

    pub(super) fn is_within(&self) -> bool {
        matches!(self.origin, Origin::Within | Origin::Pipe)
    }

    pub(super) fn outlives_reload(&self) -> bool {
        matches!(self.origin, Origin::Caller(_) | Origin::Pipe)
    }

    /// Only callers need telling: a message or a timer is still in the store.
    pub(super) fn abandon(self, error: &Error) {
        match self.origin {
            Origin::Caller(Some(responder)) => drop(responder.send(Err(error.clone()))),
            Origin::Caller(None) | Origin::Pipe => {
                tracing::warn!(%error, "a command that nobody awaits is lost")
            }
            Origin::Within | Origin::Mail(..) | Origin::Timer(_) => {}
        }
    }
}

/// What an activation holds between one recovery and the next.
pub(super) struct Live {
    pub(super) behavior: Box<dyn Behavior>,
    /// The head, as the last write left it.
    pub(super) sequence: u64,
    pub(super) marks: Marks,
    pub(super) note: Note,
    pub(super) timers: Timers,
    pub(super) inbox: Inbox,
    pub(super) stash: VecDeque<Pending>,
}

/// What is let go once a batch is on disk.
#[derive(Default)]
pub(super) struct Release {
    pub(super) replies: Vec<(Responder, Result<Value, Error>)>,
    pub(super) tasks: Vec<Task>,
    pub(super) waits: Vec<Task>,
    pub(super) intercepted: Vec<Letter>,
    pub(super) flow: Flow,
    /// Messages that were held back may be free to go.
    pub(super) rewind_inbox: bool,
    /// Why the behaviour could not decide on an input of the host's own.
    pub(super) fault: Option<Error>,
    /// A piped command failed, and would again at once if the next recovery started its work anew.
    pub(super) pipe_failed: bool,
}

pub(super) struct Batch<'a> {
    pub(super) host: &'a Host,
    pub(super) address: &'a Address,
    pub(super) live: &'a mut Live,
    /// The inputs that are still to be decided.
    pub(super) queue: &'a mut VecDeque<Pending>,
    pub(super) now: Timestamp,
    /// When the input that is being decided was sent.
    sent: Timestamp,
    /// Tasks from earlier batches that have not ended.
    running: usize,
    pub(super) events: Vec<EventData>,
    pub(super) trim: u64,
    pub(super) marks: Marks,
    pub(super) note: Note,
    pub(super) commit: Commit,
    pub(super) release: Release,
    /// Answers to keys, which the store does not have yet.
    answers: BTreeMap<String, Answer>,
    tainted: bool,
}

impl<'a> Batch<'a> {
    pub(super) fn new(
        host: &'a Host,
        address: &'a Address,
        live: &'a mut Live,
        queue: &'a mut VecDeque<Pending>,
        now: Timestamp,
        running: usize,
    ) -> Self {
        Self {
            marks: live.marks,
            note: live.note.clone(),
            host,
            address,
            live,
            queue,
            now,
            sent: now,
            running,
            events: Vec::new(),
            trim: 0,
            commit: Commit::default(),
            release: Release::default(),
            answers: BTreeMap::new(),
            tainted: false,
        }
    }

    pub(super) fn sequence(&self) -> u64 {
        self.live.sequence + self.events.len() as u64
    }

    /// The next input, unless the batch has to be committed first.
    pub(super) fn next(&mut self) -> Option<Pending> {
        (self.release.flow == Flow::Continue && self.commit.bytes < BATCH_BYTES)
            .then(|| self.queue.pop_front())
            .flatten()
    }

    /// Decides on `pending`. `found` is the row that [`lookup`](Self::lookup) asked for.
    pub(super) fn decide(&mut self, pending: Pending, found: Option<Vec<u8>>) {
        let Pending { origin, input, once } = pending;
        match &origin {
            Origin::Timer(id) if self.live.timers.get(id).is_none() => return,
            Origin::Mail(key, _) if !self.live.inbox.is_taken(key) => return,
            Origin::Mail(key, mail) if self.live.inbox.holds(key, mail) => {
                return self.live.inbox.settle(key);
            }
            _ => {}
        }
        self.sent = if let Origin::Mail(_, mail) = &origin { mail.sent.min(self.now) } else { self.now };
        let outcome = match input {
            Input::Order(order) => self.obey(order, found),
            input => self
                .recall(once.as_deref(), found)
                .and_then(|known| self.run(known, |behavior, turn| behavior.handle(input, turn))),
        };
        match outcome {
            Ok((Handled::Stashed(value), decision)) => {
                self.live.stash.push_back(Pending { origin, input: Input::Local(value), once });
                self.merge(decision, None);
            }
            Ok((Handled::Done(value), decision)) => {
                self.settle(origin, Ok(value));
                self.merge(decision, once);
            }
            Err(error) => self.settle(origin, Err(error)),
        }
    }

    fn recall(&self, key: Option<&str>, found: Option<Vec<u8>>) -> Result<Option<Option<Answer>>, Error> {
        let Some(key) = key else { return Ok(None) };
        let stored = found.map(|bytes| wire::decode(&bytes, "a remembered answer")).transpose()?;
        Ok(Some(self.answers.get(key).cloned().or(stored)))
    }

    pub(super) fn run<T>(
        &mut self,
        once: Option<Option<Answer>>,
        decide: impl FnOnce(&mut dyn Behavior, &mut Turn<'_>) -> Result<T, Error>,
    ) -> Result<(T, Decision), Error> {
        let mut turn = Turn {
            host: self.host,
            address: self.address,
            now: self.now,
            sent: self.sent,
            tasks: self.running + self.release.tasks.len(),
            sequence: self.sequence(),
            timers: &self.live.timers,
            stashed: self.live.stash.len(),
            once,
            decision: Decision::default(),
        };
        let result = panic::catch(|| decide(&mut *self.live.behavior, &mut turn)).unwrap_or_else(|message| {
            turn.taint();
            Err(Error::Panicked { address: self.address.clone(), message })
        });
        if result.is_err() && turn.decision.tainted {
            self.tainted = true;
            self.release.flow = self.release.flow.max(Flow::Reload);
        }
        result.map(|result| (result, turn.decision))
    }

    fn settle(&mut self, origin: Origin, result: Result<Value, Error>) {
        let address = self.address;
        match (origin, result) {
            (Origin::Caller(Some(responder)), result) => self.release.replies.push((responder, result)),
            (Origin::Caller(None), Err(error)) => {
                tracing::warn!(%address, %error, "a command that nobody awaits failed")
            }
            (Origin::Pipe, Err(error)) => {
                tracing::warn!(%address, %error, "piped work, or the command that it returned, failed");
                self.release.pipe_failed = true;
            }
            (Origin::Caller(None) | Origin::Within | Origin::Pipe, Ok(_)) => {}
            (Origin::Within, Err(error)) => {
                tracing::error!(%address, %error, "the handling of an internal event failed");
                self.release.fault = Some(error);
            }
            (Origin::Mail(key, mut mail), Err(error)) if !error.is_refusal() => {
                tracing::warn!(%address, %error, "a message failed, and stays in the inbox");
                self.live.inbox.settle(&key);
                self.live.inbox.fail(&key, &mut mail, &error, self.host.epoch, self.now);
                self.change_row(RowChange::Put(key, wire::encode(&mail)));
            }
            (Origin::Mail(key, mail), result) => self.consume(key, *mail, result.err()),
            (Origin::Timer(id), Err(error)) if !error.is_refusal() => {
                tracing::warn!(%address, timer = ?id.name, %error, "a timer failed, and backs off");
                let retried = self.live.timers.get(&id).map(|timer| Timer {
                    trouble: Some(next_trouble(timer.trouble.as_ref(), &error, self.now)),
                    ..timer.clone()
                });
                self.set_timer(id.name, retried);
            }
            (Origin::Timer(id), _) => self.set_timer(id.name, None),
        }
    }

    /// Removes a message. If it was refused, whoever waits for it is told.
    pub(super) fn consume(&mut self, key: Vec<u8>, mail: Mail, refusal: Option<Error>) {
        self.live.inbox.settle(&key);
        self.change_row(RowChange::Delete(key));
        let Some(error) = refusal else { return };
        tracing::warn!(address = %self.address, %error, "a message was refused");
        if let Some(reply_to) = mail.letter.reply_to {
            self.send(reply_to.answer(Answer::Declined(error.to_string())));
        }
        if let Content::Order(order) = mail.letter.content {
            self.audit(&order, Some(&error));
        }
    }

    pub(super) fn audit(&mut self, order: &Order, refusal: Option<&Error>) {
        let audited = Audited {
            time: self.now,
            address: self.address.clone(),
            action: order.action.to_string(),
            reason: order.reason.clone(),
            refusal: refusal.map(Error::to_string),
        };
        self.change_row(RowChange::Append(rows::key(Space::Audit).into(), wire::encode(&audited)));
    }

    fn merge(&mut self, decision: Decision, once: Option<String>) {
        self.commit.bytes += decision.events.iter().map(EventData::size).sum::<usize>();
        join(&mut self.events, decision.events);
        self.trim = self.trim.max(decision.trim);
        self.marks = decision.marks.unwrap_or(self.marks);
        self.note.has_snapshots |= decision.saves_snapshot;
        if let Some(detail) = decision.detail {
            self.note.detail = detail;
        }
        if let (Some(key), Some(answer)) = (once, decision.answer) {
            self.change_row(RowChange::Put(
                rows::owned(Space::Once, self.address).text(&key).into(),
                wire::encode(&answer),
            ));
            self.answers.insert(key, answer);
            self.note.has_keys = true;
        }
        decision.rows.into_iter().for_each(|change| self.change_row(change));
        for (name, timer) in decision.timers {
            // Each recovery may set a timer again. One that is failing must keep its backoff.
            let unchanged = self.live.timers.named(&name).zip(timer.as_ref());
            if !unchanged.is_some_and(|(old, new)| (old.due, &old.payload) == (new.due, &new.payload)) {
                self.set_timer(name, timer);
            }
        }
        decision.letters.into_iter().for_each(|letter| self.send(letter));
        join(&mut self.release.tasks, decision.tasks);
        self.release.waits.extend(decision.waits);
        self.release.flow = self.release.flow.max(decision.flow);
        if decision.unstash {
            self.live.stash.drain(..).rev().for_each(|stashed| self.queue.push_front(stashed));
        }
    }

    pub(super) fn change_row(&mut self, change: RowChange) {
        self.commit.bytes += change.size();
        self.commit.write.rows.push(change);
    }

    pub(super) fn set_timer(&mut self, name: String, timer: Option<Timer>) {
        self.commit.bytes += timer
            .as_ref()
            .and_then(|timer| timer.payload.as_ref())
            .map_or(0, |payload| payload.bytes().len());
        self.commit.earliest_timer =
            self.commit.earliest_timer.into_iter().chain(timer.as_ref().map(Timer::next_try)).min();
        self.live.timers.set(self.address, name, timer, &mut self.commit.write.rows);
    }

    fn send(&mut self, letter: Letter) {
        if self.host.surroundings.interceptor.is_some() {
            return self.release.intercepted.push(letter);
        }
        if self.commit.recipients.last() != Some(&letter.to) {
            self.commit.recipients.push(letter.to.clone());
        }
        self.change_row(rows::post(Some(self.address.clone()), self.now, letter));
    }

    /// Deletes every event, snapshot, timer and key of the address.
    pub(super) fn clear(&mut self) {
        self.live.timers.names().into_iter().for_each(|name| self.set_timer(name, None));
        for (present, space) in
            [(self.note.has_snapshots, Space::Snapshot), (self.note.has_keys, Space::Once)]
        {
            if present {
                self.change_row(RowChange::DeleteRange(rows::all_owned(space, self.address)));
            }
        }
        self.trim = self.sequence();
        self.note = Note::default();
    }

    /// The write, if there is anything to store, and what to release after it.
    pub(super) fn finish(mut self) -> (Option<Commit>, Release) {
        if !self.tainted && self.release.flow < Flow::Reload {
            match self.run(None, |behavior, turn| behavior.conclude(turn)) {
                Ok(((), decision)) => self.merge(decision, None),
                Err(error) => self.settle(Origin::Within, Err(error)),
            }
        }
        let remove = self.release.flow == Flow::Purge;
        if remove {
            self.clear();
        }
        self.note.has_timers = !self.live.timers.is_empty();
        if remove
            || self.trim > 0
            || !self.events.is_empty()
            || self.marks != self.live.marks
            || self.note != self.live.note
        {
            let expected = self.live.sequence;
            self.live.sequence = self.sequence();
            self.commit.write.stream = Some(StreamWrite {
                trim: self.trim,
                marks: self.marks,
                note: self.note.encode(),
                remove,
                ..StreamWrite::append(self.address.clone(), expected, self.now, self.events)
            });
            (self.live.marks, self.live.note) = (self.marks, self.note);
        }
        let has_content = self.commit.write.stream.is_some() || !self.commit.write.rows.is_empty();
        (has_content.then_some(self.commit), self.release)
    }
}

/// Most batches hold one decision, whose list can then be taken as it is.
fn join<T>(all: &mut Vec<T>, more: Vec<T>) {
    if all.is_empty() { *all = more } else { all.extend(more) }
}
