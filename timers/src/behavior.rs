//! A named timer on the host: a stream of its latest state, and one timer of the host's.

use redrive_core::host::{Behavior, Factory, Handled, Input, Recover, Recovery, Turn, no_reply};
use redrive_core::message::{Action, Content, Letter};
use redrive_core::store::{Event, EventData, StoreError};
use redrive_core::{Address, Codec, Error, Family, Kind, Payload, Timestamp, wire};

use crate::handle::TimerInfo;
use crate::named::Named;
use crate::schedule::{Schedule, Timing};

/// The name of the one host timer that a named timer owns.
const TICK: &str = "tick";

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
        Box::new(Keeper { named: None })
    }
}

pub(crate) enum Request {
    Set(Schedule, Box<Letter>),
    Get,
    Cancel,
    Pause(bool),
}

pub(crate) fn decode(event: &Event) -> Result<Named, StoreError> {
    wire::decode(event.data.payload.bytes(), "a named timer")
}

struct Keeper {
    named: Option<Named>,
}

impl Recover for Keeper {
    fn recovery(&self) -> Recovery {
        Recovery { starts_anywhere: true, ..Recovery::default() }
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        self.named = Some(decode(event)?);
        Ok(())
    }
}

impl Behavior for Keeper {
    fn handle(&mut self, input: Input, turn: &mut Turn<'_>) -> Result<Handled, Error> {
        let address = turn.address();
        let existing = || self.named.clone().ok_or_else(|| Error::not_found(address));
        let (next, now, held) = match input {
            Input::RecoveryCompleted | Input::Interrupted => return no_reply(),
            Input::Timer { due, .. } => match existing()? {
                // An operator fired it. That must not use up a tick which is yet to come.
                named if named.recurrence.is_some() && due > turn.now() => {
                    turn.send(named.letter_for(address, turn.now(), || turn.random()));
                    (Some(named), turn.now(), false)
                }
                named => (Some(named), turn.now().max(due), false),
            },
            Input::Letter(letter) => {
                let Content::Answer(token, _) = letter.content else {
                    return Err(Error::refused(address, "a timer takes no messages"));
                };
                let ended: Timestamp = wire::decode(&token, "a tick")?;
                let Some(named) = self.named.clone().filter(|named| named.running == Some(ended)) else {
                    return no_reply();
                };
                (Some(Named { running: None, ..named }), turn.now(), true)
            }
            Input::Order(order) => match order.action {
                Action::Cancel | Action::CancelTimer(_) => (existing().map(|_| None)?, turn.now(), false),
                Action::Pause | Action::Resume => {
                    (Some(Named { paused: order.action == Action::Pause, ..existing()? }), turn.now(), false)
                }
                _ => {
                    return Err(Error::refused(
                        address,
                        "a timer can only be fired, cancelled, paused or resumed",
                    ));
                }
            },
            Input::Local(request) => {
                match *request.downcast().map_err(|_| Error::not_registered(address.kind()))? {
                    Request::Get => {
                        return Ok(Handled::Done(Box::new(
                            self.named.as_ref().map(|named| TimerInfo::new(address, named)),
                        )));
                    }
                    Request::Set(schedule, letter) => {
                        (Some(self.set(schedule, *letter, turn.now())?), turn.now(), false)
                    }
                    Request::Cancel => (None, turn.now(), false),
                    Request::Pause(paused) => (Some(Named { paused, ..existing()? }), turn.now(), false),
                }
            }
        };
        let existed = self.named.is_some();
        let next = next.map(|named| fire(named, now, held, turn)).transpose()?.flatten();
        self.store(next, turn);
        Ok(Handled::Done(Box::new(existed)))
    }
}

/// Sends what is due. Returns what is left of the timer.
fn fire(mut named: Named, now: Timestamp, held: bool, turn: &mut Turn<'_>) -> Result<Option<Named>, Error> {
    let spent = named.recurrence.is_none() && named.wake_at().is_some_and(|due| due <= now);
    let ticks = if spent { vec![named.next] } else { named.advance(now, held)? };
    for tick in ticks {
        let letter = named.letter_for(turn.address(), tick, || turn.random());
        turn.send(letter);
    }
    Ok((!spent).then_some(named))
}

impl Keeper {
    fn set(&self, schedule: Schedule, letter: Letter, now: Timestamp) -> Result<Named, Error> {
        let recurrence = match schedule.0 {
            Timing::Once(when) => {
                return Ok(Named {
                    recurrence: None,
                    letter,
                    next: when.resolve(now),
                    paused: false,
                    running: None,
                });
            }
            Timing::Recurring(recurrence) => recurrence,
        };
        let earlier = self.named.as_ref().filter(|named| named.recurrence.is_some());
        let same_rule =
            earlier.filter(|named| named.recurrence.as_ref().is_some_and(|old| old.rule == recurrence.rule));
        let next = match same_rule {
            Some(named) => named.next,
            None => recurrence.rule.ticks(now)?.next_after(now).unwrap_or(Timestamp::MAX),
        };
        // An operator's pause outlives a deploy, and so does the knowledge of a run in progress.
        let (paused, running) = earlier.map_or((false, None), |named| (named.paused, named.running));
        Ok(Named { recurrence: Some(recurrence), letter, next, paused, running })
    }

    fn store(&mut self, next: Option<Named>, turn: &mut Turn<'_>) {
        match &next {
            None if self.named.is_some() => turn.purge(),
            None => {}
            Some(named) => {
                if next != self.named {
                    turn.trim(turn.sequence());
                    turn.append(EventData::new(
                        "timer",
                        Payload::new(Codec::Postcard, 1, wire::encode(named)),
                    ));
                }
                // The host removes a timer that fires before it applies this.
                match named.wake_at() {
                    Some(due) => turn.set_timer(TICK.to_owned(), due, None),
                    None if turn.timer(TICK).is_some() => turn.cancel_timer(TICK.to_owned()),
                    None => {}
                }
            }
        }
        self.named = next;
    }
}
