//! One decision: what a behaviour may see, and what it asks to have stored and done.

use std::sync::Arc;

use super::{AnyCall, Call, Catalog, Company, Surroundings, Task, Timers, headed};
use crate::message::{Answer, EncodedMessage, Remembered, Timer};
use crate::snapshot::{self, Snapshot};
use crate::store::{Epoch, EventData, Marks, RowChange};
use crate::{Address, Error, Headers, Limits, Payload, Timestamp};

/// What follows a decision, from the mildest to the most drastic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::host) enum Flow {
    #[default]
    Continue,
    /// Commit before the next input is decided.
    Commit,
    /// Commit, then recover from the store.
    Reload,
    /// Commit, then leave memory.
    Stop,
    /// Commit the removal of everything that the address has, then leave memory.
    Purge,
}

#[derive(Default)]
pub(in crate::host) struct Decision {
    pub(in crate::host) events: Vec<EventData>,
    pub(in crate::host) rows: Vec<RowChange>,
    pub(in crate::host) timers: Vec<(String, Option<Timer>)>,
    pub(in crate::host) messages: Vec<EncodedMessage>,
    /// Those of its messages.
    pub(in crate::host) headers: Headers,
    pub(in crate::host) tasks: Vec<Task>,
    pub(in crate::host) waits: Vec<Task>,
    pub(in crate::host) trim: u64,
    pub(in crate::host) marks: Option<Marks>,
    pub(in crate::host) detail: Option<Vec<u8>>,
    pub(in crate::host) answer: Option<Answer>,
    /// For whoever gave an instruction.
    pub(in crate::host) report: Vec<u8>,
    /// The instruction is to be given again after the reload.
    pub(in crate::host) is_put_off: bool,
    pub(in crate::host) saves_snapshot: bool,
    pub(in crate::host) stashed: Option<Box<dyn AnyCall>>,
    pub(in crate::host) unstash: bool,
    pub(in crate::host) tainted: bool,
    pub(in crate::host) flow: Flow,
}

/// What is known of an input's key.
pub(in crate::host) enum Once {
    /// It has no key.
    Unkeyed,
    /// No earlier input had this key.
    First,
    /// An earlier one had, and got this answer.
    Repeat(Remembered),
}

/// A behaviour's view of the world during one decision. All that it asks for lands in one commit.
pub struct Turn<'a> {
    pub(in crate::host) surroundings: &'a Surroundings,
    pub(in crate::host) catalog: &'a Catalog,
    pub(in crate::host) company: Option<&'a Arc<Company>>,
    pub(in crate::host) epoch: Epoch,
    pub(in crate::host) is_closing: bool,
    pub(in crate::host) address: &'a Address,
    pub(in crate::host) now: Timestamp,
    pub(in crate::host) sent: Timestamp,
    pub(in crate::host) sequence: u64,
    pub(in crate::host) timers: &'a Timers,
    pub(in crate::host) stashed: usize,
    pub(in crate::host) tasks: usize,
    pub(in crate::host) once: Once,
    pub(in crate::host) headers: Headers,
    pub(in crate::host) decision: Decision,
}

impl<'a> Turn<'a> {
    /// The clock, randomness and the limits.
    pub fn surroundings(&self) -> &'a Surroundings {
        self.surroundings
    }

    /// The node's cluster, if it is in one.
    pub fn company(&self) -> Option<&'a Arc<Company>> {
        self.company
    }

    /// Whether this node is one of several whose builds differ.
    pub fn is_among_other_builds(&self) -> bool {
        self.company.is_some_and(|company| company.is_mixed())
    }

    /// The writer id of the decision's events.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The limits.
    pub fn limits(&self) -> &'a Limits {
        &self.surroundings.limits
    }

    /// Whose decision this is.
    pub fn address(&self) -> &'a Address {
        self.address
    }

    /// The time of the decision, which is no earlier than the arrival of its input.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// When the input was stored, if it came as a message; else [`now`](Self::now).
    pub fn sent(&self) -> Timestamp {
        self.sent
    }

    /// The headers of the input.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// Notes the headers of the input. Unless it says otherwise, the decision passes them on.
    pub(in crate::host) fn take_headers(&mut self, headers: Headers) {
        self.pass_on(headers.clone());
        self.headers = headers;
    }

    /// Gives all the messages of the decision these headers.
    pub fn pass_on(&mut self, headers: Headers) {
        self.decision.headers = headers;
    }

    /// Random bits.
    pub fn random(&self) -> u128 {
        self.surroundings.entropy.random()
    }

    /// Whether the host is shutting down, so that no new work should start.
    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// The number of the last event, with those that are decided and not yet stored.
    pub fn sequence(&self) -> u64 {
        self.sequence + self.decision.events.len() as u64
    }

    /// How many inputs are in the stash.
    pub fn stashed(&self) -> usize {
        self.stashed
    }

    /// How many tasks were [spawned](Self::spawn) by earlier decisions, also before a reload, and
    /// have results that are yet to be decided on.
    pub(crate) fn tasks(&self) -> usize {
        self.tasks
    }

    /// Appends an event.
    pub fn append(&mut self, event: EventData) {
        self.decision.events.push(event);
    }

    /// Deletes the events up to `sequence`.
    pub fn trim(&mut self, sequence: u64) {
        self.decision.trim = self.decision.trim.max(sequence);
    }

    /// Stores `state` as the snapshot at the present sequence number.
    pub fn save_snapshot(&mut self, fold_version: u32, state: Payload) {
        let snapshot = Snapshot { sequence: self.sequence(), time: self.now, fold_version, state };
        self.decision.rows.push(snapshot::save(self.address, &snapshot));
        self.decision.saves_snapshot = true;
    }

    /// Deletes the snapshots up to `sequence`.
    pub fn delete_snapshots(&mut self, sequence: u64) {
        self.decision.rows.push(snapshot::delete(self.address, 0, sequence));
    }

    /// Changes a row that the behaviour owns.
    pub fn change_row(&mut self, change: RowChange) {
        self.decision.rows.push(change);
    }

    /// Sets the stream's flags.
    pub fn set_marks(&mut self, marks: Marks) {
        self.decision.marks = Some(marks);
    }

    /// Sets the [`detail`](super::HeadNote::detail) in the stream's head.
    pub fn set_detail(&mut self, detail: Vec<u8>) {
        self.decision.detail = Some(detail);
    }

    /// The instant that the timer `name` was set for before this decision.
    pub fn timer(&self, name: &str) -> Option<Timestamp> {
        self.timers.named(name).map(|timer| timer.due)
    }

    /// Sets or replaces a timer.
    pub fn set_timer(&mut self, name: String, due: Timestamp, payload: Option<Payload>) {
        self.decision.timers.push((name, Some(Timer { due, payload, trouble: None })));
    }

    /// Removes a timer, if it is set.
    pub fn cancel_timer(&mut self, name: String) {
        self.decision.timers.push((name, None));
    }

    /// Sends a message that the engine made, or that has passed [`Node::check_message`](crate::host::Node::check_message).
    pub fn send(&mut self, mut message: EncodedMessage) {
        if message.to.id().is_empty() {
            message.to = message.to.kind().address(&uuid::Uuid::from_u128(self.random()).to_string());
        }
        self.decision.messages.push(message);
    }

    /// Sends a message of the application's, unless it could never be delivered.
    pub fn send_checked(&mut self, message: EncodedMessage) -> Result<(), Error> {
        self.surroundings.check_message(self.catalog, &message)?;
        self.send(message);
        Ok(())
    }

    /// Whether the input has a key, so that its answer should be [`remember`](Self::remember)ed.
    pub fn has_key(&self) -> bool {
        !matches!(self.once, Once::Unkeyed)
    }

    /// The answer that an earlier input with the same key got.
    pub fn remembered(&self) -> Option<&Answer> {
        match &self.once {
            Once::Repeat(remembered) => Some(&remembered.answer),
            Once::Unkeyed | Once::First => None,
        }
    }

    /// Stores the answer for the input's key, if it has one.
    pub fn remember(&mut self, answer: Answer) {
        self.decision.answer = Some(answer);
    }

    /// Runs `work` after the commit, and makes the call that it returns. It goes on through a
    /// reload, so the call may meet a rebuilt state. Shutdown gives it the grace period. If it
    /// panics, the state is reloaded after a pause.
    pub fn spawn<C: Call<Reply = ()>>(&mut self, work: impl Future<Output = C> + Send + 'static) {
        self.decision.tasks.push(super::call::task(work));
    }

    /// Like [`spawn`](Self::spawn), for a wait that belongs to this state and is dropped with it.
    pub fn wait_for<C: Call<Reply = ()>>(&mut self, wait: impl Future<Output = C> + Send + 'static) {
        self.decision.waits.push(super::call::task(wait));
    }

    /// Sets the input aside, unanswered. It comes back as `call` after
    /// [`unstash_all`](Self::unstash_all), so that must have the reply that its sender waits for.
    pub fn stash(&mut self, call: impl Call) {
        self.decision.stashed = Some(headed(self.headers.clone(), Box::new(call)));
    }

    /// Puts the stash back at the front of the queue.
    pub fn unstash_all(&mut self) {
        self.decision.unstash = true;
    }

    /// Says that the state is being changed, so that an error from here on needs a reload.
    pub fn taint(&mut self) {
        self.decision.tainted = true;
    }

    fn then(&mut self, flow: Flow) {
        self.decision.flow = self.decision.flow.max(flow);
    }

    /// Commits before any other input is decided.
    pub(crate) fn commit_now(&mut self) {
        self.then(Flow::Commit);
    }

    /// Recovers from the store after the commit.
    pub fn reload(&mut self) {
        self.then(Flow::Reload);
    }

    /// Reloads, and has the new state given this instruction, which is not carried out yet.
    pub fn reload_and_obey_again(&mut self) {
        self.decision.is_put_off = true;
        self.reload();
    }

    /// Tells whoever gave this instruction what came of it.
    pub fn report(&mut self, report: Vec<u8>) {
        self.decision.report = report;
    }

    /// Leaves memory after the commit.
    pub fn stop(&mut self) {
        self.then(Flow::Stop);
    }

    /// Removes the stream, with its snapshots, timers and keys.
    pub fn purge(&mut self) {
        self.then(Flow::Purge);
    }
}

crate::opaque_debug!(Turn<'a>);
