//! A named timer on the host: a stream of its latest state, and one timer of the host's.

use redrive_core::host::{
    Behavior, Call, Factory, Parcel, Question, Recover, Recovery, Turn, Unpacked, Wire,
};
use redrive_core::message::{Body, EncodedMessage, Instruction};
use redrive_core::store::{Event, EventData};
use redrive_core::{Address, Codec, Error, Family, Headers, Kind, Payload, Timestamp};
use serde::{Deserialize, Serialize};

use crate::named::{Change, Named, Occasion, TICK};

/// Makes the behaviour of every named timer.
#[derive(Debug)]
pub struct TimerKind;

impl TimerKind {
    /// The one type in the timer family. A timer's name is its id.
    pub fn kind() -> Kind {
        Kind::new(Family::Timer, "timer")
    }
}

impl Factory for TimerKind {
    fn create(&self, _: &Address) -> Box<dyn Behavior> {
        Box::new(Keeper::default())
    }

    fn unpack(&self, parcel: &Parcel) -> Option<Unpacked> {
        parcel.call::<Change>().or_else(|| parcel.question::<Get>())
    }
}

impl Call for Change {
    type To = Keeper;
    /// Whether the timer was set before.
    type Reply = bool;
    const WIRE: Option<Wire<Self, bool>> = Wire::named("change");

    fn decide(self, keeper: &mut Keeper, turn: &mut Turn<'_>) -> Result<bool, Error> {
        let was_set = keeper.named.setting.is_some();
        keeper.change(self, turn)?;
        Ok(was_set)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Get;

impl Question for Get {
    type To = Keeper;
    type Reply = Named;
    const WIRE: Option<Wire<Self, Named>> = Wire::repeatable("get");

    fn answer(self, keeper: &Keeper, _: u64) -> Result<Named, Error> {
        Ok(keeper.named.clone())
    }
}

#[derive(Default)]
pub(crate) struct Keeper {
    named: Named,
}

impl Recover for Keeper {
    fn recovery(&self) -> Recovery {
        Recovery { starts_anywhere: true, ..Recovery::default() }
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        self.named = Named::decode(event.data.payload.bytes())?;
        Ok(())
    }
}

impl Behavior for Keeper {
    fn receive(&mut self, message: EncodedMessage, turn: &mut Turn<'_>) -> Result<(), Error> {
        match message.body {
            Body::Answer(token, _) => self.change(Change::RunEnded(token), turn),
            _ => Err(Error::refused(turn.address(), "a timer takes no messages")),
        }
    }

    fn timer_fired(&mut self, _: Timestamp, _: Option<Payload>, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.change(Change::Due, turn)
    }

    fn obey(&mut self, instruction: Instruction, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.change(Change::Operator(instruction.action), turn)
    }
}

impl Keeper {
    fn change(&mut self, change: Change, turn: &mut Turn<'_>) -> Result<(), Error> {
        let occasion = Occasion { address: turn.address(), now: turn.now(), random: &|| turn.random() };
        let (changed, messages) = self.named.clone().after(change, &occasion)?;
        // A tick follows from the clock, and not from the call or the run that happens to let it fire.
        turn.pass_on(Headers::new());
        for message in messages {
            turn.send(message);
        }
        if !changed.is_empty() {
            self.store(&changed, turn);
        } else if !self.named.is_empty() {
            turn.purge();
        }
        self.named = changed;
        Ok(())
    }

    fn store(&self, changed: &Named, turn: &mut Turn<'_>) {
        let record = changed.encode();
        if record != self.named.encode() {
            turn.trim(turn.sequence());
            turn.append(EventData::new("timer", Payload::new(Codec::Postcard, 1, record)));
        }
        turn.set_marks(changed.marks());
        // The host removes a timer that fires before it applies this.
        match changed.wake_at() {
            Some(due) => turn.set_timer(TICK.to_owned(), due, None),
            None if turn.timer(TICK).is_some() => turn.cancel_timer(TICK.to_owned()),
            None => {}
        }
    }
}
