//! The state of one named timer, and the pure rule for what fires when.

use std::time::Duration;

use redrive_core::message::{Action, Body, EncodedMessage, ReplyTo};
use redrive_core::store::{Marks, StoreError};
use redrive_core::{Address, Error, Timestamp, wire};
use serde::{Deserialize, Serialize};

use crate::runs::Runs;
use crate::schedule::{Missed, Overlap, Recurrence, Timing};

/// The name of the one host timer that a named timer owns.
pub(crate) const TICK: &str = "tick";

/// How late a tick can be and still count as on time, under [`Missed::Skip`].
const ON_TIME: Duration = Duration::from_mins(1);

/// What is stored under a name. The runs outlive the setting that started them, so that the overlap
/// rule of a later setting holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Named {
    /// `None` once it is cancelled, or has fired its only tick.
    pub(crate) setting: Option<Setting>,
    runs: Runs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Setting {
    pub(crate) recurrence: Option<Recurrence>,
    pub(crate) message: EncodedMessage,
    /// The first instant that it has not dealt with. It only ever rises, so a clock that goes
    /// back repeats nothing.
    pub(crate) next: Timestamp,
    pub(crate) paused: bool,
}

#[derive(Deserialize)]
struct NamedV1 {
    setting: Setting,
    running: Option<Timestamp>,
}

impl From<NamedV1> for Named {
    fn from(old: NamedV1) -> Self {
        Self { setting: Some(old.setting), runs: Runs::of(old.running) }
    }
}

/// What can happen to a named timer.
#[derive(Serialize, Deserialize)]
pub(crate) enum Change {
    Set(Timing, Box<EncodedMessage>),
    Cancel,
    Pause(bool),
    /// The scheduler has woken it.
    Due,
    /// The run with this token has ended, or could not begin.
    RunEnded(Vec<u8>),
    Operator(Action),
}

/// The timer that decides, and when.
pub(crate) struct Occasion<'a> {
    pub(crate) address: &'a Address,
    pub(crate) now: Timestamp,
    pub(crate) random: &'a dyn Fn() -> u128,
}

impl Named {
    pub(crate) fn encode(&self) -> Vec<u8> {
        wire::encode_v2(self)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, StoreError> {
        wire::decode_v2::<NamedV1, _>(bytes, "a named timer")
    }

    /// Whether there is nothing to store.
    pub(crate) fn is_empty(&self) -> bool {
        self.setting.is_none() && self.runs.is_empty()
    }

    pub(crate) fn marks(&self) -> Marks {
        match &self.setting {
            Some(setting) => Marks::ATTENTION.when(setting.warning().is_some()),
            None => Marks::DELETED,
        }
    }

    /// When the scheduler should wake it.
    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        let setting = self.setting.as_ref()?;
        (!setting.paused && !self.waits_for_runs()).then_some(setting.next)
    }

    fn waits_for_runs(&self) -> bool {
        !self.runs.is_empty()
            && self.setting.as_ref().is_some_and(|setting| setting.overlap() == Overlap::Wait)
    }

    /// The state after `change`, and the messages to send: those of all that is due by then.
    pub(crate) fn after(
        mut self,
        change: Change,
        at: &Occasion<'_>,
    ) -> Result<(Self, Vec<EncodedMessage>), Error> {
        let held = self.waits_for_runs() && matches!(change, Change::RunEnded(_));
        match change {
            Change::Set(timing, message) => {
                self.setting = Some(Setting::new(timing, *message, self.setting.as_ref(), at.now)?);
            }
            Change::Cancel => self.setting = None,
            Change::Pause(paused) => {
                self.setting.as_mut().ok_or_else(|| Error::not_found(at.address))?.paused = paused;
            }
            Change::Due => {}
            Change::RunEnded(token) => self.runs.end(&token)?,
            Change::Operator(action) => return self.obey(action, at),
        }
        let messages = self.fire_due(held, at)?;
        Ok((self, messages))
    }

    fn obey(mut self, action: Action, at: &Occasion<'_>) -> Result<(Self, Vec<EncodedMessage>), Error> {
        match action {
            Action::FireTimer(name) => {
                let messages = self.fire_by_hand(&name, at)?;
                Ok((self, messages))
            }
            Action::Pause => self.after(Change::Pause(true), at),
            Action::Resume => self.after(Change::Pause(false), at),
            Action::Cancel | Action::CancelTimer(_) => match self.setting {
                Some(_) => self.after(Change::Cancel, at),
                None => Err(Error::not_found(at.address)),
            },
            _ => Err(Error::refused(at.address, "a timer can only be fired, cancelled, paused or resumed")),
        }
    }

    fn fire_due(&mut self, held: bool, at: &Occasion<'_>) -> Result<Vec<EncodedMessage>, Error> {
        let is_due = self.wake_at().is_some_and(|due| due <= at.now);
        let Some(setting) = self.setting.as_mut().filter(|_| is_due) else { return Ok(Vec::new()) };
        let ticks = setting.advance(at.now, held, &self.runs)?;
        Ok(self.fire(ticks, at))
    }

    fn fire_by_hand(&mut self, name: &str, at: &Occasion<'_>) -> Result<Vec<EncodedMessage>, Error> {
        let refused = |reason: String| Err(Error::refused(at.address, reason));
        let tick = match &self.setting {
            Some(setting) if setting.paused => return refused("it is paused; resume it first".to_owned()),
            Some(setting) if setting.overlap() != Overlap::Allow && !self.runs.is_empty() => {
                let going = self.runs.describe();
                return refused(format!(
                    "{going}, and its overlap rule allows one at a time; wait, or cancel what is going"
                ));
            }
            // An extra tick must not use up one that is yet to come.
            Some(Setting { recurrence: Some(_), .. }) if name == TICK => at.now,
            Some(once) if name == TICK => once.next,
            _ => return refused(format!("it has no timer {name:?}; it may have fired")),
        };
        let overdue = self.fire_due(false, at)?;
        Ok(if overdue.is_empty() { self.fire(vec![tick], at) } else { overdue })
    }

    /// Every tick goes through here, so that every run is noted.
    fn fire(&mut self, ticks: Vec<Timestamp>, at: &Occasion<'_>) -> Vec<EncodedMessage> {
        let Some(setting) = &self.setting else { return Vec::new() };
        let mut messages = Vec::new();
        for tick in ticks {
            let mut message = EncodedMessage { scheduled_for: Some(tick), ..setting.message.clone() };
            if setting.starts_runs() {
                message.to = message.to.kind().address(&setting.run_id(tick, at));
                message.reply_to =
                    Some(ReplyTo { address: at.address.clone(), token: self.runs.begin(tick) });
            }
            messages.push(message);
        }
        if setting.recurrence.is_none() {
            self.setting = None;
        }
        messages
    }
}

impl Setting {
    fn new(
        timing: Timing,
        message: EncodedMessage,
        earlier: Option<&Self>,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let recurrence = match timing {
            Timing::Once(when) => {
                return Ok(Self { recurrence: None, message, next: when.resolve(now), paused: false });
            }
            Timing::Recurring(recurrence) => recurrence,
        };
        let next = match earlier {
            Some(Self { recurrence: Some(old), next, .. }) if old.rule == recurrence.rule => *next,
            _ => recurrence.rule.ticks(now)?.next_after(now).unwrap_or(Timestamp::MAX),
        };
        // An operator's pause outlives a deploy.
        let paused = earlier.is_some_and(|earlier| earlier.recurrence.is_some() && earlier.paused);
        Ok(Self { recurrence: Some(recurrence), message, next, paused })
    }

    pub(crate) fn warning(&self) -> Option<String> {
        self.recurrence.as_ref()?.rule.warning()
    }

    fn starts_runs(&self) -> bool {
        matches!(self.message.body, Body::Start { .. })
    }

    /// The rule that holds for it. One-off timers, commands and signals have none.
    fn overlap(&self) -> Overlap {
        match &self.recurrence {
            Some(recurrence) if self.starts_runs() => recurrence.overlap,
            _ => Overlap::Allow,
        }
    }

    /// Moves a timer that is due on to `now`, and returns the ticks to fire. `held` says that they
    /// are late only because they waited for a run.
    fn advance(&mut self, now: Timestamp, held: bool, runs: &Runs) -> Result<Vec<Timestamp>, Error> {
        let Some(recurrence) = &self.recurrence else { return Ok(vec![self.next]) };
        let ticks = recurrence.rule.ticks(self.next)?;
        let mut due = match recurrence.missed {
            Missed::All(bound) => ticks.latest(self.next, now, bound as usize),
            Missed::Once | Missed::Skip => ticks.latest(self.next, now, 1),
        };
        if recurrence.missed == Missed::Skip && !held {
            due.retain(|tick| now.since(*tick) <= ON_TIME);
        }
        if self.overlap() != Overlap::Allow {
            due.truncate(if runs.is_empty() { 1 } else { 0 });
        }
        let dealt_with = match due.first() {
            Some(tick) if self.overlap() == Overlap::Wait => *tick,
            _ => now,
        };
        self.next = ticks.next_after(dealt_with).unwrap_or(Timestamp::MAX);
        Ok(due)
    }

    fn run_id(&self, tick: Timestamp, at: &Occasion<'_>) -> String {
        let name = at.address.id();
        match (self.message.to.id(), self.recurrence.is_some()) {
            ("", true) => format!("{name}@{tick}"),
            // The random part sets a one-off job apart from any that the name fired before.
            ("", false) => format!("{name}@{tick}#{:08x}", (at.random)() as u32),
            (chosen, true) => format!("{chosen}@{tick}"),
            (chosen, false) => chosen.to_owned(),
        }
    }
}
