//! What handles, and the run's own waits, ask of a run.

use redrive_core::host::{Call, Question, Turn};
use redrive_core::{Error, Payload};

use super::Driver;
use super::inputs::identity;
use crate::Started;
use crate::run::watchers::Report;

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
    pub(crate) value: Payload,
}

impl Call for SendSignal {
    type To = Driver;
    type Reply = ();

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        run.signal(self.signal, self.value, turn)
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

/// From the run to itself: there was too much to do for one commit.
pub(super) struct Continue;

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
        Ok(Report::of(run.machine()?, sequence))
    }
}
