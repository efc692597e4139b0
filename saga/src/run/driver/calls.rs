//! What handles, and the run's own attempts and waits, ask of a run.

use std::sync::Arc;

use redrive_core::host::{Call, Question, Turn};
use redrive_core::{Error, Limits, Payload, Storable};

use super::Driver;
use super::inputs::identity;
use crate::run::attempt::Attempt;
use crate::run::watchers::{Report, Revision};
use crate::stored::journal::Overdue;
use crate::{Signal, Started};

pub(crate) struct Start(pub(crate) Payload);

impl Call for Start {
    type To = Driver;
    type Reply = Started;

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<Started, Error> {
        run.start(identity(self.0), turn)
    }
}

pub(crate) struct SendSignal {
    pub(crate) signal: String,
    pub(crate) key: Option<String>,
    pub(crate) value: Payload,
}

impl SendSignal {
    pub(crate) fn new<T: Storable>(
        signal: Signal<T>,
        key: Option<String>,
        value: &T,
        limits: &Limits,
    ) -> Result<Self, Error> {
        Ok(Self {
            signal: signal.name().to_owned(),
            key,
            value: (signal.format)().write(value, limits)?.payload,
        })
    }
}

impl Call for SendSignal {
    type To = Driver;
    type Reply = ();

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        run.signal(self, turn)
    }
}

pub(crate) struct StartOrSignal {
    pub(crate) input: Payload,
    pub(crate) signal: SendSignal,
}

impl Call for StartOrSignal {
    type To = Driver;
    type Reply = Started;

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<Started, Error> {
        let mut started = Started::Existing;
        if run.journal.machine.is_none() {
            // If the signal is refused, the start must not stay in memory either.
            turn.taint();
            started = run.start(identity(self.input), turn)?;
        }
        run.signal(self.signal, turn).map(|()| started)
    }
}

pub(crate) struct SendRequest {
    pub(crate) name: &'static str,
    pub(crate) value: Payload,
}

impl Call for SendRequest {
    type To = Driver;
    /// The run is advanced first, and that must be stored even if the request then fails. So its failure
    /// is a part of the reply.
    type Reply = Result<Result<Payload, Payload>, Error>;

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<Self::Reply, Error> {
        run.request(self.name, &self.value, turn)
    }
}

/// The attempt has a heartbeat to store.
pub(crate) struct Beat(pub(crate) Arc<Attempt>);

impl Call for Beat {
    type To = Driver;
    type Reply = ();

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        run.store_heartbeat(&self.0, turn)
    }
}

pub(crate) struct FallOverdue {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) overdue: Overdue,
}

impl Call for FallOverdue {
    type To = Driver;
    type Reply = ();

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        if !self.attempt.is_current(run.machine()?) {
            return Ok(());
        }
        run.act(turn, |decider| decider.fall_overdue(self.attempt.id.thread, self.overdue))
    }
}

pub(crate) struct Cancel;

impl Call for Cancel {
    type To = Driver;
    type Reply = ();

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        run.decide(turn, |decider, _, _| decider.cancel())
    }
}

/// From a step that awaits the run during a shutdown. The run's steps then go on too.
pub(crate) struct GoOnInGrace;

impl Call for GoOnInGrace {
    type To = Driver;
    type Reply = ();

    fn decide(self, run: &mut Driver, _: &mut Turn<'_>) -> Result<(), Error> {
        run.goes_on_in_grace = true;
        run.must_advance = true;
        Ok(())
    }
}

/// Gives the run a turn: there was too much to do for one commit, or a deploy wants something of it.
pub(crate) struct Continue;

impl Call for Continue {
    type To = Driver;
    type Reply = ();

    fn decide(self, run: &mut Driver, _: &mut Turn<'_>) -> Result<(), Error> {
        run.must_advance = true;
        Ok(())
    }
}

pub(crate) struct Look;

impl Question for Look {
    type To = Driver;
    type Reply = Report;

    fn answer(self, run: &Driver, sequence: u64) -> Result<Report, Error> {
        Ok(Report::of(run.machine()?, Revision { sequence, heartbeat: run.heartbeat }))
    }
}
