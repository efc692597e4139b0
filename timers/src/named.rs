//! The state of one named timer, and the pure rule for what fires when.

use std::time::Duration;

use redrive_core::message::{Content, Letter, ReplyTo};
use redrive_core::{Address, Error, Timestamp, wire};
use serde::{Deserialize, Serialize};

use crate::schedule::{Missed, Overlap, Recurrence};

/// How late a tick can be and still count as on time, under [`Missed::Skip`].
const ON_TIME: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Named {
    pub(crate) recurrence: Option<Recurrence>,
    pub(crate) letter: Letter,
    /// The first instant that it has not dealt with. It only ever rises, so a clock that goes
    /// back repeats nothing.
    pub(crate) next: Timestamp,
    pub(crate) paused: bool,
    /// The tick whose run has not reported its end.
    pub(crate) running: Option<Timestamp>,
}

impl Named {
    fn waits_for_run(&self) -> bool {
        self.running.is_some()
            && self.recurrence.as_ref().is_some_and(|recurrence| recurrence.overlap == Overlap::Wait)
    }

    /// When the scheduler should wake it.
    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        (!self.paused && !self.waits_for_run()).then_some(self.next)
    }

    /// Moves a recurring timer on to `now`, and returns the ticks to fire. `held` says that they
    /// are late only because they waited for a run.
    pub(crate) fn advance(&mut self, now: Timestamp, held: bool) -> Result<Vec<Timestamp>, Error> {
        let Some(recurrence) =
            self.recurrence.as_ref().filter(|_| self.wake_at().is_some_and(|next| next <= now))
        else {
            return Ok(Vec::new());
        };
        let ticks = recurrence.rule.ticks(self.next)?;
        let mut due = match recurrence.missed {
            Missed::All(bound) => ticks.latest(self.next, now, bound as usize),
            Missed::Once | Missed::Skip => ticks.latest(self.next, now, 1),
        };
        due.retain(|tick| recurrence.missed != Missed::Skip || held || now.since(*tick) <= ON_TIME);
        let mut dealt_with = now;
        if matches!(self.letter.content, Content::Start { .. }) && recurrence.overlap != Overlap::Allow {
            due.truncate(usize::from(self.running.is_none()));
            self.running = self.running.or(due.first().copied());
            if recurrence.overlap == Overlap::Wait {
                dealt_with = due.first().copied().unwrap_or(now);
            }
        }
        self.next = ticks.next_after(dealt_with).unwrap_or(Timestamp::MAX);
        Ok(due)
    }

    /// What the timer at `address` sends for `tick`. `random` sets a one-off job apart from any
    /// that the name fired before.
    pub(crate) fn letter_for(
        &self,
        address: &Address,
        tick: Timestamp,
        random: impl FnOnce() -> u128,
    ) -> Letter {
        let mut letter = Letter { scheduled_for: Some(tick), ..self.letter.clone() };
        let named = !letter.to.id().is_empty();
        let base = if named { letter.to.id() } else { address.id() };
        let id = match (&letter.content, &self.recurrence) {
            (Content::Start { .. }, Some(_)) => format!("{base}@{tick}"),
            (Content::Start { .. }, None) if !named => format!("{base}@{tick}#{:08x}", random() as u32),
            _ => return letter,
        };
        letter.to = letter.to.kind().address(&id);
        if self.running == Some(tick) {
            letter.reply_to = Some(ReplyTo { address: address.clone(), token: wire::encode(&tick) });
        }
        letter
    }
}
