//! Launching a run's attempts, and recording what becomes of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use redrive_core::host::{Call, Parting, Turn, Wire};
use redrive_core::{Error, trace};
use serde::{Deserialize, Serialize};
use tracing::Instrument;

use super::Driver;
use crate::StepError;
use crate::decide::Launch;
use crate::run::afar::{pass_on_stops, stand_in};
use crate::run::attempt::{Attempt, AttemptId, Fate};
use crate::run::supervisor::Supervisor;

use crate::throttle::queue::Permit;

/// An attempt has its fate. The state that hears this may not be the one that launched it.
#[derive(Serialize, Deserialize)]
pub(super) struct Over(#[serde(with = "stand_in")] Arc<Attempt>);

impl Call for Over {
    type To = Driver;
    type Reply = ();
    const WIRE: Option<Wire<Self, ()>> = Wire::repeatable("over");

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        run.record_fate(&self.0, turn)
    }
}

/// The node that ran these attempts has stopped, or has nothing more to say of them.
struct Unaccounted(Vec<AttemptId>);

impl Call for Unaccounted {
    type To = Driver;
    type Reply = ();

    fn decide(mut self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        let Ok(machine) = run.machine() else { return Ok(()) };
        self.0.retain(|id| AttemptId::in_flight(machine, id.thread) == Some(*id));
        run.interrupt(&self.0, turn)
    }
}

/// Whether the attempt began before its run moved, on a node that has yet to say how it ended.
fn is_left_behind(id: &AttemptId, turn: &Turn<'_>) -> bool {
    turn.company().is_some_and(|company| company.roster().is_lingering(id.epoch))
}

impl Driver {
    pub(super) fn launch(&mut self, launch: Launch, turn: &mut Turn<'_>) -> Result<(), Error> {
        let Launch { thread, node, undo, number, attempt: code, patience, tether } = launch;
        let mut permits = self.take_permits(thread, turn);
        let saga = self.definition()?.0.name;
        let machine = self.journal.machine.as_deref().ok_or_else(|| Error::not_found(&self.address))?;
        let Some(id) = AttemptId::in_flight(machine, thread) else { return Ok(()) };
        let run = self
            .span
            .take()
            .unwrap_or_else(|| tracing::info_span!(parent: None, "run", saga, id = self.address.id()));
        trace::continue_in(&run, &machine.headers);
        let span =
            tracing::info_span!(parent: &run, "attempt", step = machine.shape.node(node).name, undo, number);
        trace::link_to(&span, &machine.signal_headers);
        self.span = Some(run).filter(|_| !trace::IS_EXPORTED);
        if number > 1 {
            self.runtime.metrics.count_retry();
        }
        let attempt = Attempt::new(id, tether);
        self.attempts.push(attempt.clone());
        let supervisor = Supervisor {
            attempt: attempt.clone(),
            run: self.address.clone(),
            patience,
            shared: self.runtime.shared.clone(),
            resumes: machine.is_beating(thread),
        };
        let running = attempt.run(code, supervisor, self.runtime.metrics.clone());
        let task = async move {
            permits.iter_mut().for_each(Permit::start);
            running.await;
            drop(permits);
            Over(attempt)
        };
        turn.spawn(machine.headers.clone().scope(task.instrument(span)));
        Ok(())
    }

    /// Records what became of `attempt`, if it has a fate and the run still waits to hear that.
    fn record_fate(&mut self, attempt: &Attempt, turn: &mut Turn<'_>) -> Result<(), Error> {
        let is_current = self.machine().is_ok_and(|machine| attempt.is_current(machine));
        let Some(fate) = attempt.fate.get().filter(|_| is_current) else { return Ok(()) };
        if !matches!(fate, Fate::Ended(Ok(_))) {
            self.store_heartbeat(attempt, turn)?;
        }
        let (thread, closing) = (attempt.id.thread, turn.is_closing());
        let ((), entries) = self.decide_unstored(turn, |decider, runtime, _| {
            match fate {
                Fate::Ended(result) => {
                    let binding = runtime
                        .bindings
                        .get(&decider.machine.identity.shape)
                        .and_then(|binding| binding.as_ref().ok());
                    let result = result.as_ref().cloned().map_err(|error| StepError(error.0.clone()));
                    decider.attempt_ended(thread, binding, result, closing);
                }
                Fate::NeverRan => decider.attempt_never_ran(thread),
                Fate::CutOff => decider.interrupt(thread, false),
            }
            Ok(())
        })?;
        // Only one waits, so that no event holds many outputs.
        self.append(Vec::new(), turn);
        self.held_back = entries;
        Ok(())
    }

    /// Stores the latest heartbeat of `attempt`, if it has sent any.
    pub(super) fn store_heartbeat(&mut self, attempt: &Attempt, turn: &mut Turn<'_>) -> Result<(), Error> {
        if !attempt.is_current(self.machine()?) {
            return Err(Error::refused(&self.address, "the attempt has ended"));
        }
        let Some(value) = attempt.tether.own_heartbeat() else { return Ok(()) };
        self.heartbeat = self.runtime.shared.heartbeats.fetch_add(1, Ordering::Relaxed) + 1;
        self.act(turn, |decider| decider.heartbeat(attempt.id.thread, value))
    }

    /// Tells the attempts that are to stop. It follows from the state, so no reload loses it.
    pub(super) fn stop_attempts(&self) {
        let Some(machine) = self.journal.machine.as_deref() else { return };
        for attempt in self.attempts.iter().filter(|attempt| attempt.is_current(machine)) {
            if let Some(stop) = machine.stop_of(&machine.threads[&attempt.id.thread]) {
                attempt.tether.tell(stop);
            }
        }
    }

    /// Each attempt that the state has in flight, with what this process knows of it.
    fn flights(&self) -> Vec<(AttemptId, Option<Arc<Attempt>>)> {
        let Ok(machine) = self.machine() else { return Vec::new() };
        let current = self.attempts.iter().filter(|attempt| attempt.is_current(machine));
        let known: BTreeMap<_, _> = current.map(|attempt| (attempt.id.thread, attempt)).collect();
        let ids = machine.threads.keys().filter_map(|thread| AttemptId::in_flight(machine, *thread));
        ids.map(|id| (id, known.get(&id.thread).copied().cloned())).collect()
    }

    /// After a recovery, settles the attempts in flight, other than those that are still running.
    pub(super) fn resume_flights(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.attempts = self.runtime.shared.unstored.take(&self.address);
        // An attempt whose start did not land can share its id with the one that replaces it.
        let machine = self.journal.machine.as_deref();
        self.attempts.retain(|attempt| machine.is_some_and(|machine| attempt.is_current(machine)));
        let (mut unknown, mut left_behind) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (id, attempt) in self.flights() {
            match attempt {
                Some(attempt) if attempt.fate.initialized() => self.record_fate(&attempt, turn)?,
                // Its tenure has dropped it, and it has not noticed yet. A step never runs twice at once.
                Some(attempt) if id.epoch != turn.epoch() => turn.spawn(async {
                    attempt.fate.wait().await;
                    Over(attempt)
                }),
                Some(_) => {}
                None if is_left_behind(&id, turn) => left_behind.entry(id.epoch).or_default().push(id),
                None => unknown.push(id),
            }
        }
        for ((epoch, attempts), company) in left_behind.into_iter().zip(turn.company().into_iter().cycle()) {
            let company = company.clone();
            turn.wait_for(async move {
                company.until(|roster| !roster.is_lingering(epoch)).await;
                Unaccounted(attempts)
            });
        }
        self.interrupt(&unknown, turn)
    }

    /// Its attempts go on here, and their results follow it.
    pub(super) fn leave_attempts_behind(&mut self, parting: &mut Parting) {
        let attempts = std::mem::take(&mut self.attempts);
        attempts.iter().for_each(|attempt| parting.if_cut_off(Over(attempt.clone())));
        parting.escort(pass_on_stops(self.runtime.shared.clone(), self.address.clone(), attempts));
    }

    /// At the end of a shutdown's grace period, settles every attempt in flight.
    pub(super) fn cut_off_flights(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        let mut running = Vec::new();
        for (id, attempt) in self.flights() {
            match attempt {
                Some(attempt) if attempt.fate.initialized() => self.record_fate(&attempt, turn)?,
                Some(attempt) => {
                    self.store_heartbeat(&attempt, turn)?;
                    running.push(id);
                }
                None if is_left_behind(&id, turn) => {}
                None => running.push(id),
            }
        }
        self.interrupt(&running, turn)
    }

    /// An engine that shuts down records this itself, so an attempt of an earlier one saw a crash.
    fn interrupt(&mut self, attempts: &[AttemptId], turn: &mut Turn<'_>) -> Result<(), Error> {
        if attempts.is_empty() {
            return Ok(());
        }
        let epoch = turn.epoch();
        self.act(turn, |decider| {
            for id in attempts {
                decider.interrupt(id.thread, id.epoch != epoch);
            }
        })
    }

    /// Lets go of the attempts whose fates are on disk.
    pub(super) fn forget_stored_attempts(&mut self) {
        let Some(machine) = self.journal.machine.as_deref() else { return self.attempts.clear() };
        self.attempts.retain(|attempt| !attempt.fate.initialized() || attempt.is_current(machine));
    }
}
