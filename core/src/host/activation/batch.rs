//! Deciding on an activation's inputs in turn, and gathering the results into one write. Nothing
//! here does I/O.

use std::collections::{BTreeMap, VecDeque};

use super::Live;
use super::inbox::next_trouble;
use super::pending::{Input, Origin, Pending, Responder};
use crate::host::behavior::{AnyQuestion, AnyReply, Behavior, Decision, Flow, HeadNote, Once, Task, Turn};
use crate::host::shared::{Commit, Stage, Term};
use crate::message::{Answer, Audited, Body, EncodedMessage, Instruction, Remembered, StoredMessage, Timer};
use crate::rows::{self, Lookup, Space};
use crate::store::{Epoch, EventData, Marks, RowChange, StoreError, StreamWrite};
use crate::{Address, Error, Headers, Timestamp, panic, sealed, wire};

/// A batch stops taking inputs once it holds this much.
const BATCH_BYTES: usize = 1 << 20;

/// What is let go once a batch is on disk, and what follows it.
#[derive(Default)]
pub(super) struct Release {
    pub(super) replies: Vec<(Responder, Result<AnyReply, Error>)>,
    pub(super) tasks: Vec<Task>,
    pub(super) waits: Vec<Task>,
    pub(super) intercepted: Vec<EncodedMessage>,
    pub(super) flow: Flow,
    pub(super) is_first_round: bool,
    pub(super) has_task_results: bool,
    pub(super) task_failed: bool,
    /// Why the behaviour could not decide on an input of the host's own.
    pub(super) host_failure: Option<Box<Error>>,
    /// Why a row that an input needs could not be read.
    pub(super) unreadable: Option<Box<Error>>,
}

pub(super) struct Decided {
    /// The write, if there is anything to store.
    pub(super) commit: Option<Commit>,
    pub(super) release: Release,
}

pub(super) struct Batch<'a> {
    term: &'a Term,
    pub(super) address: &'a Address,
    pub(super) live: &'a mut Live,
    /// The inputs that are still to be decided on.
    pub(super) queue: &'a mut VecDeque<Pending>,
    pub(super) now: Timestamp,
    /// When the input that is being decided on was sent.
    sent: Timestamp,
    /// Tasks from earlier batches that are running, or whose results are in the queue.
    earlier_tasks: usize,
    events: Vec<EventData>,
    trim: u64,
    pub(super) marks: Marks,
    pub(super) note: HeadNote,
    pub(super) commit: Commit,
    pub(super) release: Release,
    /// Answers to keys, which the store does not have yet.
    answers: BTreeMap<String, Remembered>,
    /// Questions that are answered once the behaviour has concluded.
    questions: Vec<(Origin, Box<dyn AnyQuestion>)>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(
        term: &'a Term,
        writer: Epoch,
        address: &'a Address,
        live: &'a mut Live,
        queue: &'a mut VecDeque<Pending>,
        now: Timestamp,
        running_tasks: usize,
    ) -> Self {
        Self {
            marks: live.marks,
            note: live.note.clone(),
            earlier_tasks: running_tasks + queue.iter().filter(|pending| pending.is_from_task()).count(),
            term,
            address,
            live,
            queue,
            now,
            sent: now,
            events: Vec::new(),
            trim: 0,
            commit: Commit { writer, ..Commit::default() },
            release: Release::default(),
            answers: BTreeMap::new(),
            questions: Vec::new(),
        }
    }

    pub(super) fn sequence(&self) -> u64 {
        self.live.sequence + self.events.len() as u64
    }

    /// The next input, unless the batch has to be committed first.
    pub(super) fn next(&mut self) -> Option<Pending> {
        let has_room = self.release.flow == Flow::Continue && self.commit.bytes < BATCH_BYTES;
        if has_room && self.release.unreadable.is_none() { self.queue.pop_front() } else { None }
    }

    /// Decides on `pending`.
    pub(super) fn decide(&mut self, pending: Pending, found: Lookup) {
        if let Err(error) = &found
            && !matches!(error, StoreError::Damaged { .. })
        {
            let error = Error::from(error.clone());
            pending.abandon(&error);
            self.release.unreadable = Some(Box::new(error));
            return;
        }
        let Pending { origin, input, once } = pending;
        let mut headers = Headers::new();
        self.sent = self.now;
        self.release.has_task_results |= matches!(input, Input::TasksCutOff);
        match &origin {
            Origin::Timer(id) if self.live.timers.get(id).is_none() => return,
            Origin::Inbox { key, .. } if !self.live.inbox.is_taken(key) => return,
            Origin::Inbox { key, stored } if self.live.inbox.holds(key, stored) => {
                return self.live.inbox.set_aside(key, stored);
            }
            Origin::Inbox { stored, .. } => {
                (self.sent, headers) = (stored.sent.min(self.now), stored.headers.clone())
            }
            Origin::Task => {
                self.earlier_tasks -= 1;
                self.release.has_task_results = true;
            }
            Origin::Timer(_) | Origin::Caller(_) | Origin::Host | Origin::Wait => {}
        }
        let decided = match input {
            Input::Question(question) => return self.ask(origin, question),
            Input::Instruction(instruction) => match self.obey(&instruction, once.as_deref(), found) {
                Ok(decision) if decision.is_put_off => {
                    self.queue.push_front(Pending { origin, input: Input::Instruction(instruction), once });
                    return self.merge(decision, None);
                }
                Ok(mut decision) => {
                    Ok((Box::new(std::mem::take(&mut decision.report)) as AnyReply, decision))
                }
                Err(error) => Err(error),
            },
            Input::Call(call) => self
                .recall(once.as_deref(), found)
                .and_then(|once| self.run(once, |behavior, turn| call.decide(behavior, turn))),
            Input::Message(message) => self
                .recall(once.as_deref(), found)
                .and_then(|once| {
                    self.run(once, |behavior, turn| {
                        if let Body::Sealed(sealed) = &message.body {
                            sealed::check(turn.address(), sealed)?;
                        }
                        turn.take_headers(headers);
                        behavior.receive(*message, turn)
                    })
                })
                .map(|((), decision)| no_reply(decision)),
            Input::Timer { due, payload } => self
                .tell(|behavior, turn| behavior.timer_fired(due, payload.map(|payload| *payload), turn))
                .map(no_reply),
            Input::Recovered => match &mut self.live.behavior {
                Ok(_) => self.tell(|behavior, turn| behavior.recovered(turn)).map(no_reply),
                Err(broken) => {
                    let (marks, detail) = broken.listing.take().unzip();
                    Ok(no_reply(Decision { marks, detail, ..Decision::default() }))
                }
            },
            Input::TasksCutOff => self.tell(|behavior, turn| behavior.tasks_cut_off(turn)).map(no_reply),
        };
        match decided {
            Ok((reply, mut decision)) => match decision.stashed.take() {
                Some(call) => {
                    self.stash(Pending { origin, input: Input::Call(call), once });
                    self.merge(decision, None);
                }
                None => {
                    self.settle(origin, Ok(reply));
                    self.merge(decision, once);
                }
            },
            Err(error) => self.settle(origin, Err(error)),
        }
    }

    fn stash(&mut self, mut pending: Pending) {
        // It no longer counts among the tasks, and is from now on a command that nobody awaits.
        if pending.is_from_task() {
            pending.origin = Origin::Caller(None);
        }
        self.live.stash.push_back(pending);
    }

    fn ask(&mut self, origin: Origin, question: Box<dyn AnyQuestion>) {
        if self.live.behavior.as_ref().is_ok_and(|behavior| behavior.awaits_conclusion()) {
            self.questions.push((origin, question));
        } else {
            self.answer(origin, question);
        }
    }

    fn answer(&mut self, origin: Origin, question: Box<dyn AnyQuestion>) {
        let reply = match &self.live.behavior {
            Ok(behavior) => panic::catch(|| question.answer(&**behavior, self.address, self.sequence()))
                .unwrap_or_else(|message| Err(Error::panicked(self.address, message))),
            Err(broken) => Err(broken.reason.clone()),
        };
        self.settle(origin, reply);
    }

    pub(super) fn recall(&self, key: Option<&str>, found: Lookup) -> Result<Once, Error> {
        let Some(key) = key else { return Ok(Once::Unkeyed) };
        let stored = found?.map(|bytes| Remembered::decode(&bytes)).transpose()?;
        Ok(self.answers.get(key).cloned().or(stored).map_or(Once::First, Once::Repeat))
    }

    /// Runs a decision that has no key and no reply.
    fn tell(
        &mut self,
        decide: impl FnOnce(&mut dyn Behavior, &mut Turn<'_>) -> Result<(), Error>,
    ) -> Result<Decision, Error> {
        self.run(Once::Unkeyed, decide).map(|((), decision)| decision)
    }

    pub(super) fn run<T>(
        &mut self,
        once: Once,
        decide: impl FnOnce(&mut dyn Behavior, &mut Turn<'_>) -> Result<T, Error>,
    ) -> Result<(T, Decision), Error> {
        let sequence = self.sequence();
        let behavior = self.live.behavior.as_mut().map_err(|broken| broken.reason.clone())?;
        let mut turn = Turn {
            surroundings: &self.term.resources.surroundings,
            catalog: &self.term.resources.catalog,
            company: self.term.company.as_ref(),
            epoch: self.commit.writer,
            is_closing: self.term.stage() != Stage::Serving,
            address: self.address,
            now: self.now,
            sent: self.sent,
            tasks: self.earlier_tasks + self.release.tasks.len(),
            sequence,
            timers: &self.live.timers,
            stashed: self.live.stash.len(),
            headers: Headers::new(),
            once,
            decision: Decision::default(),
        };
        let result = panic::catch(|| decide(&mut **behavior, &mut turn)).unwrap_or_else(|message| {
            turn.taint();
            Err(Error::panicked(self.address, message))
        });
        if result.is_err() && turn.decision.tainted {
            self.release.flow = self.release.flow.max(Flow::Reload);
        }
        result.map(|result| (result, turn.decision))
    }

    fn settle(&mut self, origin: Origin, result: Result<AnyReply, Error>) {
        let address = self.address;
        match (origin, result) {
            (Origin::Caller(Some(responder)), result) => self.release.replies.push((responder, result)),
            (Origin::Caller(None), Err(error)) => {
                tracing::warn!(%address, %error, "a command that nobody awaits failed")
            }
            (Origin::Task | Origin::Wait, Err(error)) => {
                tracing::warn!(%address, %error, "piped work, a step or a wait, or the handling of its result, failed");
                self.release.task_failed = true;
            }
            (Origin::Caller(None) | Origin::Host | Origin::Task | Origin::Wait, Ok(_)) => {}
            (Origin::Host, Err(error)) => {
                tracing::error!(%address, %error, "the handling of an internal event failed");
                self.release.host_failure = Some(Box::new(error));
            }
            (Origin::Inbox { key, mut stored }, Err(error)) if !error.is_refusal() => {
                tracing::warn!(%address, %error, "a message failed, and stays in the inbox");
                self.live.inbox.fail(&key, &mut stored, &error, self.commit.writer, self.now);
                self.change_row(RowChange::Put(key, stored.encode()));
            }
            (Origin::Inbox { key, stored }, result) => self.consume(key, *stored, result.err()),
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
    pub(super) fn consume(&mut self, key: Vec<u8>, stored: StoredMessage, refusal: Option<Error>) {
        self.live.inbox.settle(&key);
        self.change_row(RowChange::Delete(key));
        let Some(error) = refusal else { return };
        tracing::warn!(address = %self.address, %error, "a message was refused");
        if let Some(reply_to) = stored.message.reply_to {
            self.send(reply_to.answer(Answer::Declined(error.to_string())), &stored.headers);
        }
        if let Body::Instruction(instruction) = stored.message.body {
            self.audit(&instruction, Some(&error));
        }
    }

    pub(super) fn audit(&mut self, instruction: &Instruction, refusal: Option<&Error>) {
        let audited = Audited {
            time: self.now,
            address: self.address.clone(),
            action: instruction.action.to_string(),
            reason: instruction.reason.clone(),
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
            let answer = Remembered { time: Some(self.now), answer };
            self.change_row(RowChange::Put(
                rows::owned(Space::Once, self.address).text(&key).into(),
                answer.encode(),
            ));
            self.answers.insert(key, answer);
            self.note.has_keys = true;
        }
        for change in decision.rows {
            self.change_row(change);
        }
        for (name, timer) in decision.timers {
            // Each recovery may set a timer again. One that is failing must keep its backoff.
            let unchanged = self.live.timers.named(&name).zip(timer.as_ref());
            if !unchanged.is_some_and(|(old, new)| (old.due, &old.payload) == (new.due, &new.payload)) {
                self.set_timer(name, timer);
            }
        }
        for message in decision.messages {
            self.send(message, &decision.headers);
        }
        join(&mut self.release.tasks, decision.tasks);
        self.release.waits.extend(decision.waits);
        self.release.flow = self.release.flow.max(decision.flow);
        if decision.unstash {
            for stashed in self.live.stash.drain(..).rev() {
                self.queue.push_front(stashed);
            }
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
        self.live.timers.set(self.address, name, timer, &mut self.commit.write.rows);
    }

    fn send(&mut self, message: EncodedMessage, headers: &Headers) {
        if self.term.resources.surroundings.interceptor.is_some() {
            return self.release.intercepted.push(message);
        }
        if self.commit.recipients.last() != Some(&message.to) {
            self.commit.recipients.push(message.to.clone());
        }
        self.change_row(rows::post(Some(self.address.clone()), self.now, message, headers.clone()));
    }

    /// Deletes every event, snapshot, timer and key of the address.
    pub(super) fn clear(&mut self) {
        for name in self.live.timers.names() {
            self.set_timer(name, None);
        }
        for (present, space) in
            [(self.note.has_snapshots, Space::Snapshot), (self.note.has_keys, Space::Once)]
        {
            if present {
                self.change_row(RowChange::DeleteRange(rows::all_owned(space, self.address)));
            }
        }
        self.trim = self.sequence();
        self.note = HeadNote::default();
    }

    /// Lets the behaviour conclude, and answers the questions that waited for that.
    fn conclude(&mut self) {
        let questions = std::mem::take(&mut self.questions);
        if self.release.flow >= Flow::Reload {
            // The next state answers them.
            for (origin, question) in questions.into_iter().rev() {
                self.queue.push_front(Pending { origin, input: Input::Question(question), once: None });
            }
        } else if self.live.behavior.is_ok() {
            match self.tell(|behavior, turn| behavior.conclude(turn)) {
                Ok(decision) => self.merge(decision, None),
                Err(error) => {
                    for (origin, _) in questions {
                        self.settle(origin, Err(error.clone()));
                    }
                    return self.settle(Origin::Host, Err(error));
                }
            }
            for (origin, question) in questions {
                self.answer(origin, question);
            }
        }
    }

    pub(super) fn finish(mut self, is_first_round: bool) -> Decided {
        self.conclude();
        self.release.is_first_round = is_first_round;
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
            self.live.marks = self.marks;
            self.live.note = self.note;
        }
        let has_content = self.commit.write.stream.is_some() || !self.commit.write.rows.is_empty();
        Decided { commit: has_content.then_some(self.commit), release: self.release }
    }
}

fn no_reply(decision: Decision) -> (AnyReply, Decision) {
    (Box::new(()), decision)
}

/// Most batches hold one decision, whose list can then be taken as it is.
fn join<T>(all: &mut Vec<T>, more: Vec<T>) {
    if all.is_empty() { *all = more } else { all.extend(more) }
}
