//! A run on the host: it hands each input to the decider, and what was decided to the commit.

use std::sync::Arc;

use redrive_core::host::{Behavior, Handled, Input, Recover, Recovery, Turn, Value, no_reply};
use redrive_core::message::{Action, Answer, Content, Letter, Order};
use redrive_core::snapshot::Snapshot;
use redrive_core::store::{Event, Marks};
use redrive_core::{Address, Error, Payload, Timestamp, panic, wire};
use tracing::Span;

use crate::attempt::{Ended, Gate, Granted};
use crate::decide::{Blocked, Decided, Decider, Progress};
use crate::journal::{self, Entry, Identity};
use crate::kind::{Definition, Runtime};
use crate::machine::{Journal, Machine, Mode, Phase, Stamp};
use crate::watchers::Report;
use crate::{Started, Status};

/// The run's one timer, which is set for its earliest deadline.
const WAKE: &str = "wake";
/// A journal of fewer events is quicker to replay than a snapshot is to write.
const SNAPSHOT_FROM: u64 = 12;
/// A run whose reload would cost this many items or events stays in memory while it works through
/// them. Reloading it for each would make the whole quadratic.
const PIN_FROM: u64 = 256;

pub(crate) enum Request {
    Start(Payload),
    Signal(&'static str, Payload),
    Cancel,
    View,
    /// From the run to itself: there was too much to do for one commit.
    Continue,
}

pub(crate) struct Driver {
    runtime: Arc<Runtime>,
    address: Address,
    journal: Journal,
    gate: Gate,
    span: Option<Span>,
    /// Something has happened since the run was last advanced.
    stirred: bool,
    /// The sequence number of its last decision, and of the last that watchers heard of.
    sequence: u64,
    published: u64,
    was_stuck: bool,
    /// What a recovery would read: events since the round began, and bytes.
    events: u64,
    snapshot_bytes: usize,
    bytes_since_snapshot: usize,
}

impl Driver {
    pub(crate) fn new(runtime: Arc<Runtime>, address: Address) -> Self {
        Self {
            journal: Journal::new(runtime.shapes.clone()),
            gate: Gate::new(runtime.steps.clone()),
            runtime,
            address,
            span: None,
            stirred: false,
            sequence: 0,
            published: 0,
            was_stuck: false,
            events: 0,
            snapshot_bytes: 0,
            bytes_since_snapshot: 0,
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
        let host = turn.host();
        let mut decider = Decider {
            machine: self.journal.machine.as_deref_mut().ok_or_else(|| Error::not_found(&self.address))?,
            address: &self.address,
            stamp: stamp(turn),
            limits: host.limits(),
            random: &|| host.surroundings().entropy.random(),
            decided: Decided::default(),
        };
        let result = decision(&mut decider, &self.runtime, &mut self.gate)?;
        let Decided { entries, letters, launches, forget } = decider.decided;
        self.append(&entries, turn);
        letters.into_iter().for_each(|letter| turn.send(letter));
        for launch in launches {
            let (saga, shape) = (self.definition()?.0.name, self.machine()?.shape.clone());
            let span = self.span.get_or_insert_with(
                || tracing::info_span!(parent: None, "run", saga, id = self.address.id()),
            );
            let step = &shape.node(launch.node).name;
            turn.spawn(self.gate.task(launch, saga, step, span));
        }
        if forget {
            self.journal.machine = None;
            turn.purge();
        }
        Ok(result)
    }

    fn act(&mut self, turn: &mut Turn<'_>, action: impl FnOnce(&mut Decider<'_>)) -> Result<(), Error> {
        self.decide(turn, |decider, _, _| {
            action(decider);
            Ok(())
        })
    }

    fn append(&mut self, entries: &[Entry], turn: &mut Turn<'_>) {
        if entries.is_empty() {
            return;
        }
        // An unwinding cannot be replayed on top of a snapshot, which lacks what there is to undo.
        if entries.iter().any(|entry| matches!(entry, Entry::Unwinding)) {
            self.drop_snapshots(turn);
        }
        let event = journal::encode(entries);
        (self.events, self.bytes_since_snapshot) =
            (self.events + 1, self.bytes_since_snapshot + event.size());
        turn.append(event);
        self.sequence = turn.sequence();
    }

    fn drop_snapshots(&mut self, turn: &mut Turn<'_>) {
        if std::mem::take(&mut self.snapshot_bytes) > 0 {
            turn.delete_snapshots(u64::MAX);
        }
    }

    /// Begins a run, or its next round, under this build's shape.
    fn begin(
        &mut self,
        mut identity: Identity,
        data: Payload,
        unread: Vec<journal::Received>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Error> {
        let (definition, shape) = self.definition()?;
        (identity.uid, identity.shape) = (turn.random().to_be_bytes(), *shape);
        identity.deadline = definition.deadline.map(|deadline| turn.now() + deadline);
        let entry = Entry::Started {
            data: Some(data).filter(|data| *data != identity.input),
            identity: Box::new(identity),
            unread,
        };
        self.journal.apply(&entry, stamp(turn))?;
        self.events = 0;
        self.append(&[entry], turn);
        Ok(())
    }

    fn start(&mut self, identity: Identity, turn: &mut Turn<'_>) -> Result<Started, Error> {
        let (definition, address) = (&self.definition()?.0, &self.address);
        // Caught here, since a panic that reached the host would cut short a run that exists.
        let panicked = |message| Error::panicked(address, message);
        let Some(machine) = &self.journal.machine else {
            let data = panic::catch(|| (definition.first_data)(&identity.input, turn.limits()))
                .map_err(panicked)??;
            return self.begin(identity, data, Vec::new(), turn).map(|()| Started::Created);
        };
        match panic::catch(|| (definition.same_input)(&machine.identity.input, &identity.input))
            .map_err(panicked)??
        {
            true => Ok(Started::Existing),
            false => Err(Error::conflict(
                address,
                0,
                "a run with this id has another input; use a new id, or the same input",
            )),
        }
    }

    fn restart(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.act(turn, |decider| decider.forget_children())?;
        let machine = self.machine()?;
        let mut unread: Vec<_> = machine.unread.values().flatten().cloned().collect();
        unread.sort_by_key(|(number, _)| *number);
        let (identity, data) = (
            Identity { round: machine.identity.round + 1, ..machine.identity.clone() },
            machine.root_data().clone(),
        );
        self.drop_snapshots(turn);
        turn.trim(turn.sequence());
        self.begin(identity, data, unread.into_iter().map(|(_, received)| received).collect(), turn)
    }

    fn signal(&mut self, signal: String, value: Payload, turn: &mut Turn<'_>) -> Result<(), Error> {
        if turn.remembered().is_none() {
            self.check_signal(&signal, &value)?;
            self.decide(turn, |decider, _, _| decider.signal(signal, value))?;
            turn.remember(Answer::Done);
        }
        Ok(())
    }

    fn check_signal(&self, signal: &str, value: &Payload) -> Result<(), Error> {
        panic::catch(|| self.runtime.check_signal(signal, value))
            .map_err(|message| Error::panicked(&self.address, message))?
    }

    fn obey(&mut self, order: Order, turn: &mut Turn<'_>) -> Result<(), Error> {
        if let Action::Signal { name, payload } = &order.action {
            let misfit = |error| {
                Error::refused(&self.address, format!("the value does not fit signal {name:?}: {error}"))
            };
            self.check_signal(name, payload).map_err(misfit)?;
        }
        self.decide(turn, |decider, _, _| decider.obey(order))
    }

    fn receive(&mut self, letter: Letter, turn: &mut Turn<'_>) -> Result<(), Error> {
        let Letter { content, reply_to, scheduled_for, .. } = letter;
        match content {
            Content::Start { input, owned, on_completed, on_compensated } => {
                let identity = Identity {
                    scheduled_for,
                    owned,
                    reply_to,
                    on_completed,
                    on_compensated,
                    ..identity(input)
                };
                match self.start(identity, turn)? {
                    Started::Created => Ok(()),
                    Started::Existing => {
                        Err(Error::refused(&self.address, "a run with this id and input exists already"))
                    }
                }
            }
            Content::Signal(signal, value) => self.signal(signal, value, turn),
            Content::Answer(token, answer) => {
                self.decide(turn, |decider, _, _| decider.answered(&token, answer))
            }
            Content::Internal(control) => self.decide(turn, |decider, _, _| {
                decider.controlled(wire::decode(&control, "a run's message")?, reply_to)
            }),
            Content::Order(order) => self.obey(order, turn),
            Content::Command(_) => Err(Error::refused(&self.address, "a run takes signals, not commands")),
        }
    }

    fn local(&mut self, value: Value, turn: &mut Turn<'_>) -> Result<Handled, Error> {
        let request = match value
            .downcast::<Ended>()
            .map_err(|other| other.downcast::<Granted>().map_err(|other| other.downcast::<Request>()))
        {
            Ok(ended) => {
                let closing = turn.is_closing();
                self.decide(turn, |decider, runtime, _| {
                    if let Some(Ok(binding)) = runtime.bindings.get(&decider.machine.identity.shape) {
                        decider.attempt_ended(ended.thread, binding.code(ended.node), ended.result, closing);
                    }
                    Ok(())
                })?;
                Request::Continue
            }
            Err(Ok(granted)) => {
                self.gate.grant(*granted);
                Request::Continue
            }
            Err(Err(request)) => *request.map_err(|_| Error::not_registered(self.address.kind()))?,
        };
        let answer: Value = match request {
            Request::View => {
                self.conclude(turn)?;
                return Ok(Handled::Done(Box::new(Report::of(self.machine()?, turn.sequence()))));
            }
            Request::Start(input) => Box::new(self.start(identity(input), turn)?),
            Request::Signal(signal, value) => Box::new(self.signal(signal.to_owned(), value, turn)?),
            Request::Cancel => Box::new(self.decide(turn, |decider, _, _| decider.cancel())?),
            Request::Continue => Box::new(()),
        };
        self.stirred = true;
        Ok(Handled::Done(answer))
    }

    fn timer_fired(&mut self, due: Timestamp, turn: &mut Turn<'_>) -> Result<(), Error> {
        let now = turn.now();
        let expired =
            self.forget_at(self.machine()?, Some(due)).is_some_and(|forget_at| forget_at <= now.max(due));
        self.decide(turn, |decider, _, _| {
            match decider.machine.finished_at() {
                Some(_) if expired => decider.forget(),
                None if due > now => decider.record(Entry::Hastened(due)),
                _ => {}
            }
            Ok(())
        })
    }

    /// When a finished run is to be removed. Without the type's code, `planned` stands.
    fn forget_at(&self, machine: &Machine, planned: Option<Timestamp>) -> Option<Timestamp> {
        let finished = machine.finished_at().filter(|_| !machine.identity.owned)?;
        self.definition().map_or(planned, |(definition, _)| Some(finished + definition.forget_after?))
    }

    fn advance(&mut self, turn: &mut Turn<'_>) -> Result<Progress, Error> {
        self.gate.shut = turn.is_closing();
        let progress = self.decide(turn, |decider, runtime, gate| {
            let advanced = match (&runtime.current, runtime.bindings.get(&decider.machine.identity.shape)) {
                _ if decider.machine.finished_at().is_some() => Ok(Progress::Settled),
                (Some((definition, _)), Some(Ok(binding))) => {
                    decider.advance(&definition.plan.library, binding, gate)
                }
                (_, Some(Err(reason))) => Err(Blocked(reason.clone())),
                _ => Err(Blocked("its shape is missing".to_owned())),
            };
            let (progress, blocked) = advanced.map_or_else(
                |Blocked(reason)| (Progress::Settled, Some(reason)),
                |progress| (progress, None),
            );
            if blocked != decider.machine.blocked {
                blocked.as_ref().inspect(
                    |reason| tracing::error!(address = %decider.address, reason, "the run is blocked"),
                );
                decider.record(Entry::Blocked(blocked));
            }
            decider.report_trouble();
            Ok(progress)
        })?;
        self.gate.release_unused();
        self.gate.waits.drain(..).for_each(|wait| turn.wait_for(wait));
        match progress {
            Progress::Settled | Progress::Queued => return Ok(progress),
            Progress::NeedsPast => {
                self.drop_snapshots(turn);
                turn.reload();
                return Ok(progress);
            }
            Progress::Restart => self.restart(turn)?,
            Progress::Unfinished => {}
        }
        turn.wait_for(async { Box::new(Request::Continue) as Value });
        Ok(progress)
    }

    /// Takes a snapshot as the run goes idle, once the journal since the last has grown to half its
    /// size. Snapshots thus cost at most twice what the journal does, however large the data is.
    fn snapshot_if_due(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        let machine = self.machine()?;
        let undoing = matches!(machine.mode, Mode::Draining(_) | Mode::Unwinding(_));
        if self.events >= SNAPSHOT_FROM
            && self.bytes_since_snapshot > self.snapshot_bytes / 2
            && !undoing
            && !self.pinned()
        {
            let snapshot = machine.to_snapshot();
            self.drop_snapshots(turn);
            (self.snapshot_bytes, self.bytes_since_snapshot) = (snapshot.bytes().len(), 0);
            turn.save_snapshot(1, snapshot);
        }
        Ok(())
    }
}

fn stamp(turn: &Turn<'_>) -> Stamp {
    Stamp { time: turn.now(), writer: turn.host().epoch() }
}

fn identity(input: Payload) -> Identity {
    let (on_completed, on_compensated) = Default::default();
    Identity {
        uid: [0; 16],
        shape: 0,
        input,
        deadline: None,
        scheduled_for: None,
        owned: false,
        reply_to: None,
        on_completed,
        on_compensated,
        round: 0,
    }
}

impl Recover for Driver {
    fn recovery(&self) -> Recovery {
        self.journal.recovery()
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<bool, Error> {
        (self.events, self.snapshot_bytes) = (SNAPSHOT_FROM, snapshot.state.bytes().len());
        self.journal.restore(snapshot)
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        (self.events, self.bytes_since_snapshot) =
            (self.events + 1, self.bytes_since_snapshot + event.data.size());
        self.journal.replay(event)
    }
}

impl Behavior for Driver {
    fn handle(&mut self, input: Input, turn: &mut Turn<'_>) -> Result<Handled, Error> {
        match input {
            Input::Local(value) => return self.local(value, turn),
            Input::RecoveryCompleted | Input::Interrupted if self.journal.machine.is_none() => {}
            // Concluding then drives those steps again, and sets the timer if it is missing.
            Input::RecoveryCompleted => {
                (self.sequence, self.was_stuck) =
                    (turn.sequence(), self.machine()?.status() == Status::Stuck);
                self.act(turn, |decider| decider.interrupt_steps())?;
            }
            Input::Interrupted => self.act(turn, |decider| decider.interrupt_steps())?,
            Input::Timer { due, .. } => self.timer_fired(due, turn)?,
            Input::Letter(letter) => self.receive(*letter, turn)?,
            Input::Order(order) => self.obey(order, turn)?,
        }
        self.stirred = true;
        no_reply()
    }

    fn conclude(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        if !std::mem::take(&mut self.stirred) || self.journal.machine.is_none() {
            return Ok(());
        }
        let progress = self.advance(turn)?;
        let machine = self.machine()?;
        let (summary, planned) = (machine.summary(), turn.timer(WAKE));
        let busy = progress != Progress::Settled || machine.has_step_in_flight();
        // A blocked run is woken at each open, in case that build mends it.
        turn.set_marks(summary.marks() | Marks::UNCONFIRMED.when(busy || summary.status == Status::Blocked));
        turn.set_detail(summary.detail());
        match machine.next_deadline(turn.now()).or_else(|| self.forget_at(machine, planned)) {
            due if due == planned => {}
            Some(due) => turn.set_timer(WAKE.to_owned(), due, None),
            None => turn.cancel_timer(WAKE.to_owned()),
        }
        if busy { Ok(()) } else { self.snapshot_if_due(turn) }
    }

    fn committed(&mut self) {
        let Some(machine) = self.journal.machine.as_deref().filter(|_| self.published != self.sequence)
        else {
            return;
        };
        self.published = self.sequence;
        let status = machine.status();
        if std::mem::replace(&mut self.was_stuck, status == Status::Stuck) != self.was_stuck {
            machine.stuck().inspect(
                |failure| tracing::error!(address = %self.address, step = failure.step, "the run is stuck"),
            );
            metrics::gauge!("redrive_stuck_runs").increment(if self.was_stuck { 1.0 } else { -1.0 });
        }
        let has_outcome = status.is_finished() || matches!(status, Status::Stuck | Status::Blocked);
        self.runtime.watchers.publish(&self.address, has_outcome, || Report::of(machine, self.sequence));
    }

    fn pinned(&self) -> bool {
        let Some(machine) =
            self.journal.machine.as_deref().filter(|machine| machine.blocked.is_none() && !machine.paused)
        else {
            return false;
        };
        match machine.mode {
            Mode::Forward => machine.threads.values().any(
                |thread| matches!(&thread.phase, Phase::Forked(fork) if u64::from(fork.total) > PIN_FROM),
            ),
            Mode::Draining(_) => machine.threads.len() > 1,
            Mode::Unwinding(_) => self.events > PIN_FROM,
            Mode::Completed(_) | Mode::Compensated(..) => false,
        }
    }
}
