//! What handles, and the run's own attempts and waits, ask of a run.

use std::sync::Arc;

use redrive_core::host::{Call, CarriedError, Parcel, Question, Turn, Unpacked, Wire};
use redrive_core::{Error, Limits, Payload, Storable};
use serde::{Deserialize, Serialize};

use super::Driver;
use super::attempts::Over;
use super::inputs::identity;
use crate::run::afar::stand_in;
use crate::run::attempt::Attempt;
use crate::run::watchers::{Report, Revision};
use crate::stored::journal::Overdue;
use crate::{Signal, Started};

/// What another node has sent a run.
pub(crate) fn unpack(parcel: &Parcel) -> Option<Unpacked> {
    let readers = [
        Parcel::call::<Start>,
        Parcel::question::<Look>,
        Parcel::call::<SendSignal>,
        Parcel::call::<StartOrSignal>,
        Parcel::call::<SendRequest>,
        Parcel::call::<Cancel>,
        Parcel::call::<Continue>,
        Parcel::call::<Over>,
        Parcel::call::<Beat>,
        Parcel::call::<FallOverdue>,
    ];
    readers.iter().find_map(|read| read(parcel))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Start(pub(crate) Payload);

impl Call for Start {
    type To = Driver;
    type Reply = Started;
    const WIRE: Option<Wire<Self, Started>> = Wire::named("start");

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<Started, Error> {
        run.start(identity(self.0), turn)
    }
}

#[derive(Serialize, Deserialize)]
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
    const WIRE: Option<Wire<Self, ()>> = Wire::named("signal");

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        run.signal(self, turn)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StartOrSignal {
    pub(crate) input: Payload,
    pub(crate) signal: SendSignal,
}

impl Call for StartOrSignal {
    type To = Driver;
    type Reply = Started;
    const WIRE: Option<Wire<Self, Started>> = Wire::named("start or signal");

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

#[derive(Serialize, Deserialize)]
pub(crate) struct SendRequest {
    pub(crate) name: String,
    pub(crate) value: Payload,
}

impl Call for SendRequest {
    type To = Driver;
    /// The run is advanced first, and that must be stored even if the request then fails. So its failure
    /// is a part of the reply.
    type Reply = Result<Result<Payload, Payload>, CarriedError>;
    const WIRE: Option<Wire<Self, Self::Reply>> = Wire::named("request");

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<Self::Reply, Error> {
        Ok(run.request(&self.name, &self.value, turn)?.map_err(CarriedError))
    }
}

/// The attempt has a heartbeat to store.
#[derive(Serialize, Deserialize)]
pub(crate) struct Beat(#[serde(with = "stand_in")] pub(crate) Arc<Attempt>);

impl Call for Beat {
    type To = Driver;
    type Reply = ();
    const WIRE: Option<Wire<Self, ()>> = Wire::repeatable("heartbeat");

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        run.store_heartbeat(&self.0, turn)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FallOverdue {
    #[serde(with = "stand_in")]
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) overdue: Overdue,
}

impl Call for FallOverdue {
    type To = Driver;
    type Reply = ();
    const WIRE: Option<Wire<Self, ()>> = Wire::repeatable("overdue");

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        if !self.attempt.is_current(run.machine()?) {
            return Ok(());
        }
        run.act(turn, |decider| decider.fall_overdue(self.attempt.id.thread, self.overdue))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Cancel;

impl Call for Cancel {
    type To = Driver;
    type Reply = ();
    const WIRE: Option<Wire<Self, ()>> = Wire::named("cancel");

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
#[derive(Serialize, Deserialize)]
pub(crate) struct Continue;

impl Call for Continue {
    type To = Driver;
    type Reply = ();
    const WIRE: Option<Wire<Self, ()>> = Wire::repeatable("continue");

    fn decide(self, run: &mut Driver, _: &mut Turn<'_>) -> Result<(), Error> {
        run.must_advance = true;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Look;

impl Question for Look {
    type To = Driver;
    type Reply = Report;
    const WIRE: Option<Wire<Self, Report>> = Wire::repeatable("look");

    fn answer(self, run: &Driver, sequence: u64) -> Result<Report, Error> {
        Ok(Report::of(run.machine()?, Revision { sequence, heartbeat: run.heartbeat }))
    }
}
