//! A run on the host: it hands each input to the decider, and what was decided to the commit.

mod attempts;
pub(crate) mod calls;
mod inputs;
mod reload;
pub(crate) mod throttles;

use std::sync::Arc;

use redrive_core::host::{Behavior, Lifecycle, Parting, Turn};
use redrive_core::message::{EncodedMessage, Instruction};
use redrive_core::store::{Head, Marks};
use redrive_core::{Address, Error, Headers, Payload, Timestamp};
use tracing::Span;

use self::calls::Continue;
use self::reload::Bulk;
use crate::decide::{Blocked, Decided, Decider, Halt, Setting};
use crate::machine::{Journal, Machine, Stamp};
use crate::run::attempt::Attempt;
use crate::run::gate::Gate;
use crate::run::runtime::Runtime;
use crate::run::watchers::{Report, Revision};
use crate::stored::index::Indexed;
use crate::stored::journal::{self, Entry, HASTENING, Identity};
use crate::stored::throttle::{Standing, WHOLE_RUN};
use crate::{Definition, Status, Summary};

/// The run's one timer, which is set for its earliest deadline.
const WAKE: &str = "wake";

pub(crate) struct Driver {
    runtime: Arc<Runtime>,
    address: Address,
    journal: Journal,
    gate: Gate,
    span: Option<Span>,
    /// How an attempt ended. It is stored with the decision that follows from it, in the same
    /// commit, which nearly halves a run's events.
    held_back: Vec<Entry>,
    /// Those that this process launched, until their fates are on disk.
    attempts: Vec<Arc<Attempt>>,
    /// Something has happened since the run was last advanced.
    must_advance: bool,
    /// It has been advanced since the last commit, so that commit holds all that the machine does.
    has_concluded: bool,
    /// It starts steps during a shutdown's grace period.
    goes_on_in_grace: bool,
    /// The node keeps permits for it as a whole.
    has_run_permits: bool,
    /// It has set its timer since it was recovered.
    has_set_timer: bool,
    /// The sequence number of its last decision.
    sequence: u64,
    /// The node's number for the last heartbeat that it stored.
    heartbeat: u64,
    /// The data whose terms were last worked out.
    indexed_data: Option<Payload>,
    published: Published,
    bulk: Bulk,
}

/// What the rest of the node has been told of the run.
#[derive(Default)]
struct Published {
    revision: Revision,
    is_stuck: bool,
    is_going: bool,
}

impl Driver {
    pub(crate) fn new(runtime: Arc<Runtime>, address: Address) -> Self {
        Self {
            journal: Journal { undoable: runtime.undoable.clone(), ..Journal::new(runtime.shapes.clone()) },
            gate: Gate::new(runtime.clone()),
            runtime,
            address,
            span: None,
            held_back: Vec::new(),
            attempts: Vec::new(),
            must_advance: false,
            has_concluded: false,
            goes_on_in_grace: false,
            has_run_permits: false,
            has_set_timer: false,
            sequence: 0,
            heartbeat: 0,
            indexed_data: None,
            published: Published::default(),
            bulk: Bulk::default(),
        }
    }

    fn machine(&self) -> Result<&Machine, Error> {
        self.journal.machine.as_deref().ok_or_else(|| Error::not_found(&self.address))
    }

    fn definition(&self) -> Result<&(Arc<Definition>, u32), Error> {
        self.runtime.current.as_ref().ok_or_else(|| Error::not_registered(self.address.kind()))
    }

    /// Runs one decision, and passes on what it decided. It must fail only before it records.
    fn decide<T>(
        &mut self,
        turn: &mut Turn<'_>,
        decision: impl FnOnce(&mut Decider<'_>, &Runtime, &mut Gate) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (result, entries) = self.decide_unstored(turn, decision)?;
        self.append(entries, turn);
        Ok(result)
    }

    /// Like [`decide`](Self::decide), but leaves the entries to the caller.
    fn decide_unstored<T>(
        &mut self,
        turn: &mut Turn<'_>,
        decision: impl FnOnce(&mut Decider<'_>, &Runtime, &mut Gate) -> Result<T, Error>,
    ) -> Result<(T, Vec<Entry>), Error> {
        let surroundings = turn.surroundings();
        let mut decider = Decider {
            machine: self.journal.machine.as_deref_mut().ok_or_else(|| Error::not_found(&self.address))?,
            address: &self.address,
            next_shape: self.runtime.current_shape(),
            definition: self.runtime.current.as_ref().map(|(definition, _)| &**definition),
            setting: setting(turn),
            stamp: stamp(turn),
            sent: turn.sent(),
            limits: &surroundings.limits,
            random: &|| surroundings.entropy.random(),
            decided: Decided::default(),
        };
        let result = decision(&mut decider, &self.runtime, &mut self.gate)?;
        let Decided {
            entries, messages, launches, rows, left_queues, admits_run, forget, impossible, ..
        } = decider.decided;
        if let Some(error) = impossible {
            turn.taint();
            return Err(error.into());
        }
        self.must_advance = true;
        turn.pass_on(self.machine()?.headers.clone());
        for message in messages {
            turn.send(message);
        }
        for row in rows {
            turn.change_row(row);
        }
        for queue in left_queues.iter().filter_map(|throttle| self.runtime.queues.get(throttle)) {
            queue.note_change();
        }
        if admits_run {
            self.keep_run_permits(turn);
        }
        for launch in launches {
            self.launch(launch, turn)?;
        }
        if forget {
            self.journal.machine = None;
            turn.purge();
        }
        Ok((result, entries))
    }

    fn act(&mut self, turn: &mut Turn<'_>, action: impl FnOnce(&mut Decider<'_>)) -> Result<(), Error> {
        self.decide(turn, |decider, _, _| {
            action(decider);
            Ok(())
        })
    }

    fn append(&mut self, mut entries: Vec<Entry>, turn: &mut Turn<'_>) {
        if !self.held_back.is_empty() {
            entries.splice(..0, self.held_back.drain(..));
        }
        if entries.is_empty() {
            return;
        }
        // These cannot be replayed on top of a snapshot, which lacks what there is to undo.
        if entries
            .iter()
            .any(|entry| matches!(entry, Entry::Unwinding | Entry::Rewinding(_) | Entry::Migrated { .. }))
        {
            self.drop_snapshots(turn);
        }
        let event = journal::encode(&entries);
        self.bulk.note_appended(event.size());
        turn.append(event);
        self.sequence = turn.sequence();
    }

    /// Begins a run, or its next round, under this build's shape.
    fn begin(
        &mut self,
        mut identity: Identity,
        data: Payload,
        unread: Vec<(Option<String>, journal::Received)>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Error> {
        let (definition, shape) = self.definition()?;
        identity.uid = turn.random().to_be_bytes();
        identity.shape = *shape;
        identity.deadline = definition.deadline.map(|deadline| turn.now() + deadline);
        let (keyed, unkeyed): (Vec<_>, Vec<_>) = unread.into_iter().partition(|(key, _)| key.is_some());
        let entry = Entry::Started {
            data: Some(data).filter(|data| *data != identity.input),
            identity: Box::new(identity),
            unread: unkeyed.into_iter().map(|(_, received)| received).collect(),
        };
        // A new round goes on with the permits of the last, whose rows stay as they are.
        let standing = match self.journal.machine.as_deref() {
            Some(last_round) => last_round.standings.get(&WHOLE_RUN).cloned(),
            None => (!definition.needs.list.is_empty()).then_some(Standing::Unadmitted),
        };
        let mut entries = vec![entry];
        entries.extend(
            keyed
                .into_iter()
                .filter_map(|(key, received)| Some(Entry::KeyedSignalReceived { key: key?, received })),
        );
        entries
            .extend(standing.map(|standing| Entry::Standing { thread: WHOLE_RUN, standing: Some(standing) }));
        let indexed = self.journal.machine.as_deref().map(|last_round| &last_round.indexed);
        entries
            .extend(indexed.filter(|indexed| **indexed != Indexed::default()).cloned().map(Entry::Indexed));
        let (headers, of_signal) = match self.journal.machine.as_deref() {
            Some(last_round) => (last_round.headers.clone(), last_round.signal_headers.clone()),
            None => (turn.headers().clone(), Headers::new()),
        };
        entries.extend((!headers.is_empty()).then_some(Entry::Headers(headers)));
        entries.extend((!of_signal.is_empty()).then_some(Entry::SignalHeaders(of_signal)));
        for entry in &entries {
            self.journal.apply(entry, stamp(turn))?;
        }
        self.bulk = Bulk::default();
        self.must_advance = true;
        self.append(entries, turn);
        Ok(())
    }

    fn restart(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.act(turn, |decider| decider.forget_children())?;
        let machine = self.machine()?;
        let unread =
            machine.unread.in_order().map(|(key, received)| (key.map(str::to_owned), received.clone()));
        let unread = Vec::from_iter(unread);
        let (identity, data) = (
            Identity { round: machine.identity.round + 1, ..machine.identity.clone() },
            machine.root_data().clone(),
        );
        self.drop_snapshots(turn);
        turn.trim(turn.sequence());
        self.begin(identity, data, unread, turn)
    }

    /// When a finished run is to be removed. Without the type's code, `planned` stands.
    fn forget_at(&self, machine: &Machine, planned: Option<Timestamp>) -> Option<Timestamp> {
        let finished = machine.finished_at().filter(|_| !machine.identity.owned)?;
        self.definition().map_or(planned, |(definition, _)| Some(finished + definition.forget_after?))
    }

    fn advance(&mut self, turn: &mut Turn<'_>) -> Result<Halt, Error> {
        self.gate.is_shut = turn.is_closing() && !self.goes_on_in_grace;
        let indexed_data = self.indexed_data.take();
        let (halt, indexed_data) = self.decide(turn, |decider, runtime, gate| {
            if !decider.migrate_by_itself() {
                return Ok((Halt::NeedsPast, None));
            }
            let advanced = match (&runtime.current, runtime.bindings.get(&decider.machine.identity.shape)) {
                _ if decider.machine.finished_at().is_some() => Ok(Halt::Settled),
                (Some((definition, _)), Some(Ok(binding))) => decider.advance(definition, binding, gate),
                (_, Some(Err(reason))) => Err(Blocked(reason.clone())),
                _ => Err(Blocked("its shape is missing".to_owned())),
            };
            let (halt, blocked) =
                advanced.map_or_else(|Blocked(reason)| (Halt::Settled, Some(reason)), |halt| (halt, None));
            decider.leave_throttles(halt != Halt::Unfinished);
            decider.settle_claims();
            decider.drop_ended_heartbeats();
            if blocked != decider.machine.blocked {
                if let Some(reason) = &blocked {
                    tracing::error!(address = %decider.address, reason, "the run is blocked");
                }
                decider.record(Entry::Blocked(blocked));
            }
            decider.report_trouble();
            let has_indexes = decider.definition.is_some_and(|definition| !definition.indexes.is_empty());
            if indexed_data.as_ref() != Some(decider.machine.root_data()) {
                decider.update_terms();
            }
            Ok((halt, has_indexes.then(|| decider.machine.root_data().without_copy())))
        })?;
        self.indexed_data = indexed_data;
        match halt {
            Halt::Settled | Halt::Shut => return Ok(halt),
            Halt::NeedsPast => {
                self.drop_snapshots(turn);
                turn.reload();
                return Ok(halt);
            }
            Halt::Restart => self.restart(turn)?,
            Halt::Unfinished => {}
        }
        turn.wait_for(async { Continue });
        Ok(halt)
    }
}

fn setting(turn: &Turn<'_>) -> Setting {
    match turn.company() {
        None => Setting::Alone,
        Some(company) if company.is_mixed() => Setting::MixedCluster,
        Some(_) => Setting::Cluster,
    }
}

fn stamp(turn: &Turn<'_>) -> Stamp {
    Stamp { time: turn.now(), writer: turn.epoch() }
}

impl Behavior for Driver {
    /// Concluding then drives the interrupted steps again, and sets the timer if it is missing.
    fn recovered(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        debug_assert_eq!(
            self.runtime.queues.epoch,
            turn.company().map_or(turn.epoch(), |company| company.member()),
            "it has the throttles of an earlier tenure"
        );
        self.sequence = turn.sequence();
        if let Some(machine) = self.journal.machine.as_deref() {
            self.must_advance = true;
            self.published.is_stuck = machine.status() == Status::Stuck;
            self.runtime.shared.stuck.set(&self.address, self.published.is_stuck);
            // Its last commit may have landed and reported an error, and this one may forget the run.
            if machine.finished_at().is_some() {
                self.publish();
            }
        }
        self.settle_run_permits();
        self.resume_flights(turn)
    }

    fn receive(&mut self, message: EncodedMessage, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.take_message(message, turn)
    }

    fn timer_fired(&mut self, due: Timestamp, _: Option<Payload>, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.take_timer(due, turn)
    }

    fn obey(&mut self, instruction: Instruction, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.take_instruction(instruction, turn)
    }

    /// It is woken at each `open`, in case that engine has the key.
    fn listing_while_unrecoverable(&self, head: &Head, error: &Error) -> Option<(Marks, Vec<u8>)> {
        let problem = Some(matches!(error, Error::Sealed { .. }).then(|| error.to_string())?);
        let listed = Summary::of(head).ok().filter(|listed| !listed.status.is_finished())?;
        let blocked = Summary { status: Status::Blocked, problem, ..listed };
        Some((blocked.marks() | Marks::UNCONFIRMED, blocked.detail()))
    }

    fn note_hastening(&mut self, reason: &str, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.decide(turn, |decider, _, _| {
            if decider.machine.finished_at().is_none() {
                decider
                    .record(Entry::Ordered { action: HASTENING.to_owned(), reason: Some(reason.to_owned()) });
            }
            Ok(())
        })
    }

    fn tasks_cut_off(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.goes_on_in_grace = false;
        self.cut_off_flights(turn)
    }

    fn awaits_conclusion(&self) -> bool {
        self.must_advance && self.journal.machine.is_some()
    }

    fn conclude(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        if !self.awaits_conclusion() {
            return Ok(());
        }
        let halt = self.advance(turn)?;
        let machine = self.machine()?;
        let (summary, planned) = (machine.summary(), turn.timer(WAKE));
        let busy = halt != Halt::Settled || machine.has_step_in_flight();
        // A run that this build's code fails is woken at each open, in case that build mends it.
        let awaits_a_build = summary.status == Status::Blocked || machine.indexed.trouble.is_some();
        turn.set_marks(summary.marks() | Marks::UNCONFIRMED.when(busy || awaits_a_build));
        turn.set_detail(summary.detail());
        match machine.next_deadline(turn.now()).or_else(|| self.forget_at(machine, planned)) {
            due if due == planned => {}
            Some(due) => {
                turn.set_timer(WAKE.to_owned(), due, None);
                self.has_set_timer = true;
            }
            None => turn.cancel_timer(WAKE.to_owned()),
        }
        self.lighten(busy, turn)?;
        let is_small = self.is_small();
        if let Some(machine) = self.journal.machine.as_deref() {
            self.gate.tidy(machine, is_small);
        }
        self.must_advance = false;
        self.has_concluded = true;
        Ok(())
    }

    fn committed(&mut self) {
        if std::mem::take(&mut self.has_concluded) {
            self.forget_stored_attempts();
            self.stop_attempts();
            self.gate.announce_arrivals();
            if self.has_run_permits {
                self.settle_run_permits();
            }
            self.publish();
        }
    }

    /// Whoever waits for a run that cannot be rebuilt would otherwise wait for ever.
    fn notify(&mut self, event: Lifecycle) {
        if let Lifecycle::RecoveryFailed(error) = event
            && error.is_unrecoverable()
        {
            self.runtime.shared.watchers.fail(&self.address, &error);
        }
    }

    fn part(&mut self, parting: &mut Parting) {
        self.leave_attempts_behind(parting);
    }

    fn is_pinned(&self) -> bool {
        self.gate.keeps_run_in_memory() || self.is_costly_to_reload()
    }

    fn bytes_worth_keeping(&self) -> Option<usize> {
        let is_unfinished = self.machine().is_ok_and(|machine| machine.finished_at().is_none());
        (is_unfinished && !self.is_small()).then(|| self.bulk.in_memory())
    }
}

impl Driver {
    /// Tells the watchers and the metrics of the state, all of which is on disk.
    fn publish(&mut self) {
        let Some(machine) = self.journal.machine.as_deref() else { return };
        let revision = Revision { sequence: self.sequence, heartbeat: self.heartbeat };
        if std::mem::replace(&mut self.published.revision, revision) == revision {
            return;
        }
        let (status, shared) = (machine.status(), &self.runtime.shared);
        let is_stuck = status == Status::Stuck;
        if std::mem::replace(&mut self.published.is_stuck, is_stuck) != is_stuck {
            shared.stuck.set(&self.address, is_stuck);
            if let Some(failure) = machine.stuck() {
                tracing::error!(address = %self.address, step = failure.step, "the run is stuck");
            }
        }
        let report = || Report::of(machine, revision);
        if status.is_finished() || matches!(status, Status::Stuck | Status::Blocked) {
            self.published.is_going = false;
            return shared.watchers.publish_outcome(&self.address, report);
        }
        if !self.published.is_going && !self.attempts.is_empty() {
            self.published.is_going = true;
            shared.watchers.set_going(&self.address, true);
        }
        shared.watchers.publish_change(&self.address, report);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let shared = &self.runtime.shared;
        shared.unstored.keep(&self.address, std::mem::take(&mut self.attempts));
        if self.published.is_going {
            shared.watchers.set_going(&self.address, false);
        }
    }
}
