//! A run on the host: it hands each input to the decider, and what was decided to the commit.

mod inputs;
mod reload;

use std::sync::Arc;

use redrive_core::host::{Behavior, Handled, Input, Turn, Value, no_reply};
use redrive_core::store::Marks;
use redrive_core::{Address, Error, Payload, Timestamp};
use tracing::Span;

pub(crate) use self::inputs::Request;
use crate::decide::{Blocked, Decided, Decider, Halt};
use crate::machine::{Journal, Machine, Stamp};
use crate::run::attempt::Gate;
use crate::run::kind::Runtime;
use crate::run::watchers::Report;
use crate::stored::journal::{self, Entry, Identity};
use crate::{Definition, Status};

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
            held_back: Vec::new(),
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
        let host = turn.host();
        let mut decider = Decider {
            machine: self.journal.machine.as_deref_mut().ok_or_else(|| Error::not_found(&self.address))?,
            address: &self.address,
            next_shape: self.runtime.current.as_ref().map(|(definition, _)| &definition.plan.shape),
            stamp: stamp(turn),
            sent: turn.sent(),
            limits: host.limits(),
            random: &|| host.surroundings().entropy.random(),
            decided: Decided::default(),
        };
        let result = decision(&mut decider, &self.runtime, &mut self.gate)?;
        let Decided { entries, letters, launches, forget, impossible, .. } = decider.decided;
        if let Some(error) = impossible {
            turn.taint();
            return Err(error.into());
        }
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
        Ok((result, entries))
    }

    fn act(&mut self, turn: &mut Turn<'_>, action: impl FnOnce(&mut Decider<'_>)) -> Result<(), Error> {
        self.decide(turn, |decider, _, _| {
            action(decider);
            Ok(())
        })
    }

    fn append(&mut self, mut entries: Vec<Entry>, turn: &mut Turn<'_>) {
        entries.splice(..0, self.held_back.drain(..));
        if entries.is_empty() {
            return;
        }
        // An unwinding cannot be replayed on top of a snapshot, which lacks what there is to undo.
        if entries.iter().any(|entry| matches!(entry, Entry::Unwinding)) {
            self.drop_snapshots(turn);
        }
        let event = journal::encode(&entries);
        (self.events, self.bytes_since_snapshot) =
            (self.events + 1, self.bytes_since_snapshot + event.size());
        turn.append(event);
        self.sequence = turn.sequence();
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
        self.append(vec![entry], turn);
        Ok(())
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

    /// When a finished run is to be removed. Without the type's code, `planned` stands.
    fn forget_at(&self, machine: &Machine, planned: Option<Timestamp>) -> Option<Timestamp> {
        let finished = machine.finished_at().filter(|_| !machine.identity.owned)?;
        self.definition().map_or(planned, |(definition, _)| Some(finished + definition.forget_after?))
    }

    fn advance(&mut self, turn: &mut Turn<'_>) -> Result<Halt, Error> {
        self.gate.shut = turn.is_closing();
        let halt = self.decide(turn, |decider, runtime, gate| {
            let advanced = match (&runtime.current, runtime.bindings.get(&decider.machine.identity.shape)) {
                _ if decider.machine.finished_at().is_some() => Ok(Halt::Settled),
                (Some((definition, _)), Some(Ok(binding))) => {
                    decider.advance(&definition.plan.library, binding, gate)
                }
                (_, Some(Err(reason))) => Err(Blocked(reason.clone())),
                _ => Err(Blocked("its shape is missing".to_owned())),
            };
            let (halt, blocked) =
                advanced.map_or_else(|Blocked(reason)| (Halt::Settled, Some(reason)), |halt| (halt, None));
            if blocked != decider.machine.blocked {
                blocked.as_ref().inspect(
                    |reason| tracing::error!(address = %decider.address, reason, "the run is blocked"),
                );
                decider.record(Entry::Blocked(blocked));
            }
            decider.report_trouble();
            Ok(halt)
        })?;
        self.gate.release_unused();
        self.gate.waits.drain(..).for_each(|wait| turn.wait_for(wait));
        match halt {
            Halt::Settled | Halt::Queued => return Ok(halt),
            Halt::NeedsPast => {
                self.drop_snapshots(turn);
                turn.reload();
                return Ok(halt);
            }
            Halt::Restart => self.restart(turn)?,
            Halt::Unfinished => {}
        }
        turn.wait_for(async { Box::new(Request::Continue) as Value });
        Ok(halt)
    }
}

fn stamp(turn: &Turn<'_>) -> Stamp {
    Stamp { time: turn.now(), writer: turn.host().epoch() }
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
        let halt = self.advance(turn)?;
        let machine = self.machine()?;
        let (summary, planned) = (machine.summary(), turn.timer(WAKE));
        let busy = halt != Halt::Settled || machine.has_step_in_flight();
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
        self.is_costly_to_reload()
    }
}
