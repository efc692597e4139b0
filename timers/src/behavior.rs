//! A named timer on the host: a stream of its latest state, and one timer of the host's.

use redrive_core::host::{Behavior, Factory, Handled, Input, Recover, Recovery, Turn, no_reply};
use redrive_core::message::Content;
use redrive_core::store::{Event, EventData};
use redrive_core::{Address, Codec, Error, Family, Kind, Payload};

use crate::handle::TimerInfo;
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
}

pub(crate) enum Request {
    /// Is answered with an `Option<TimerInfo>`.
    Get,
    /// Is answered with whether the timer was set before.
    Change(Change),
}

#[derive(Default)]
struct Keeper {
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
    fn handle(&mut self, input: Input, turn: &mut Turn<'_>) -> Result<Handled, Error> {
        let address = turn.address();
        let change = match input {
            Input::RecoveryCompleted | Input::Interrupted => return no_reply(),
            Input::Timer { .. } => Change::Due,
            Input::Letter(letter) => match letter.content {
                Content::Answer(token, _) => Change::RunEnded(token),
                _ => return Err(Error::refused(address, "a timer takes no messages")),
            },
            Input::Order(order) => Change::Operator(order.action),
            Input::Local(request) => {
                match *request.downcast().map_err(|_| Error::not_registered(address.kind()))? {
                    Request::Get => return Ok(Handled::Done(Box::new(TimerInfo::of(address, &self.named)))),
                    Request::Change(change) => change,
                }
            }
        };
        let was_set = self.named.setting.is_some();
        self.change(change, turn)?;
        Ok(Handled::Done(Box::new(was_set)))
    }
}

impl Keeper {
    fn change(&mut self, change: Change, turn: &mut Turn<'_>) -> Result<(), Error> {
        let occasion = Occasion { address: turn.address(), now: turn.now(), random: &|| turn.random() };
        let (changed, letters) = self.named.clone().after(change, &occasion)?;
        for letter in letters {
            turn.send(letter);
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
