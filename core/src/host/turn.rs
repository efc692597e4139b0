//! One decision: what a behaviour may see, and what it asks to have stored and done.

use super::tasks::Task;
use super::timers::Timers;
use super::{Host, Value};
use crate::message::{Answer, Letter, Timer};
use crate::snapshot::{self, Snapshot};
use crate::store::{EventData, Marks, RowChange};
use crate::{Address, Error, Limits, Payload, Timestamp};

/// What follows a decision, from the mildest to the most drastic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flow {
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
pub(super) struct Decision {
    pub(super) events: Vec<EventData>,
    pub(super) rows: Vec<RowChange>,
    pub(super) timers: Vec<(String, Option<Timer>)>,
    pub(super) letters: Vec<Letter>,
    pub(super) tasks: Vec<Task>,
    pub(super) waits: Vec<Task>,
    pub(super) trim: u64,
    pub(super) marks: Option<Marks>,
    pub(super) detail: Option<Vec<u8>>,
    pub(super) answer: Option<Answer>,
    pub(super) saves_snapshot: bool,
    pub(super) unstash: bool,
    pub(super) tainted: bool,
    pub(super) flow: Flow,
}

/// A behaviour's view of the world during one decision. All that it asks for lands in one commit.
pub struct Turn<'a> {
    pub(super) host: &'a Host,
    pub(super) address: &'a Address,
    pub(super) now: Timestamp,
    pub(super) sent: Timestamp,
    pub(super) sequence: u64,
    pub(super) timers: &'a Timers,
    pub(super) stashed: usize,
    pub(super) tasks: usize,
    /// Whether the input has a key, and if so the answer that the key was given before.
    pub(super) once: Option<Option<Answer>>,
    pub(super) decision: Decision,
}

impl<'a> Turn<'a> {
    /// The host, for its settings.
    pub fn host(&self) -> &'a Host {
        self.host
    }

    /// The limits.
    pub fn limits(&self) -> &'a Limits {
        self.host.limits()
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

    /// Random bits.
    pub fn random(&self) -> u128 {
        self.host.surroundings.entropy.random()
    }

    /// Whether the host is shutting down, so that no new work should start.
    pub fn is_closing(&self) -> bool {
        self.host.is_closing()
    }

    /// The number of the last event, with those that are decided and not yet stored.
    pub fn sequence(&self) -> u64 {
        self.sequence + self.decision.events.len() as u64
    }

    /// How many inputs are in the stash.
    pub fn stashed(&self) -> usize {
        self.stashed
    }

    /// How many tasks were [spawned](Self::spawn) by earlier decisions, and have not ended.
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

    /// Sets the [`detail`](super::Note::detail) in the stream's head.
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

    /// Sends a letter that the engine made, or that has passed [`Host::check_letter`].
    pub fn send(&mut self, mut letter: Letter) {
        if letter.to.id().is_empty() {
            letter.to = letter.to.kind().address(&uuid::Uuid::from_u128(self.random()).to_string());
        }
        self.decision.letters.push(letter);
    }

    /// Sends a letter of the application's, unless it could never be delivered.
    pub(crate) fn send_checked(&mut self, letter: Letter) -> Result<(), Error> {
        self.host.check_letter(&letter)?;
        self.send(letter);
        Ok(())
    }

    /// Whether the input has a key, so that its answer should be [`remember`](Self::remember)ed.
    pub(crate) fn has_key(&self) -> bool {
        self.once.is_some()
    }

    /// The answer that an earlier input with the same key got.
    pub fn remembered(&self) -> Option<&Answer> {
        self.once.as_ref()?.as_ref()
    }

    /// Stores the answer for the input's key, if it has one.
    pub fn remember(&mut self, answer: Answer) {
        self.decision.answer = Some(answer);
    }

    /// Runs `work` after the commit, and gives its result back as an [`Input::Local`]. A reload
    /// waits for it and drops the result; shutdown gives it the grace period.
    ///
    /// [`Input::Local`]: super::Input::Local
    pub fn spawn(&mut self, work: impl Future<Output = Value> + Send + 'static) {
        self.decision.tasks.push(Box::pin(work));
    }

    /// Like [`spawn`](Self::spawn), for a wait that can be dropped at any moment.
    pub fn wait_for(&mut self, wait: impl Future<Output = Value> + Send + 'static) {
        self.decision.waits.push(Box::pin(wait));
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
