//! When a named timer fires.

use std::fmt;
use std::time::Duration;

use redrive_core::{Error, Timestamp, When};
use serde::{Deserialize, Serialize};

use crate::cron::{Calendar, Cron};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
const MOST_MISSED: u32 = 10_000;

/// What a recurring timer does about ticks that passed while the engine was down, the timer was
/// paused, or the clock jumped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Missed {
    /// Fire none of them. A tick counts as missed once it is a minute late, or the next is due.
    Skip,
    /// Fire once, for the latest of them.
    #[default]
    Once,
    /// Fire the latest ones, up to this many (at most 10,000), oldest first.
    All(u32),
}

/// What a recurring timer does about a tick while a run that it started is still going, however
/// that run began and whatever was set under its name then. It has no bearing on commands and signals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Overlap {
    /// Start another run beside it.
    #[default]
    Allow,
    /// Drop the tick.
    Skip,
    /// Fire when the run has ended. Ticks that pile up meanwhile count as [`Missed`].
    Wait,
}

/// When a named timer fires: once, at intervals, or by a cron expression.
///
/// A `Duration` or an instant converts to a schedule that fires once.
///
/// ```
/// # use redrive_timers::Schedule;
/// let nightly = Schedule::cron("0 2 * * *", "Europe/Berlin")?;
/// let next = nightly.upcoming("2027-01-01T12:00:00Z".parse::<redrive_core::Timestamp>()?, 1);
/// assert_eq!(next[0].to_string(), "2027-01-02T01:00:00Z");
/// # Ok::<(), redrive_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Schedule(pub(crate) Timing);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Timing {
    Once(When),
    Recurring(Recurrence),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Recurrence {
    pub(crate) rule: Rule,
    pub(crate) missed: Missed,
    pub(crate) overlap: Overlap,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Rule {
    Every(Duration),
    Cron(Cron),
}

impl Schedule {
    fn recurring(rule: Rule) -> Self {
        Self(Timing::Recurring(Recurrence { rule, missed: Missed::default(), overlap: Overlap::default() }))
    }

    /// Every `interval`, counted from when the timer is first set, without drift. An interval under
    /// a millisecond is refused.
    pub fn every(interval: Duration) -> Result<Self, Error> {
        if interval < SHORTEST_INTERVAL {
            return Err(Error::invalid(
                format!("interval {interval:?}"),
                "give one of a millisecond or more",
            ));
        }
        Ok(Self::recurring(Rule::Every(interval)))
    }

    /// By a cron expression of five fields, or six with seconds first, in an IANA time zone.
    ///
    /// A fixed local time that a clock change skips fires at the end of the gap, and one that
    /// occurs twice fires once. The error for a bad expression names the field.
    ///
    /// A step counts within its field, so `*/90` in the minutes fires hourly. That logs a warning,
    /// and a timer that is set to it needs attention. Use [`every`](Self::every) for an interval.
    pub fn cron(expression: &str, zone: &str) -> Result<Self, Error> {
        Ok(Self::recurring(Rule::Cron(Cron::new(expression, zone)?)))
    }

    /// What to do about missed ticks. Default: fire once.
    pub fn missed(mut self, missed: Missed) -> Self {
        if let Timing::Recurring(recurrence) = &mut self.0 {
            recurrence.missed = missed;
        }
        self
    }

    /// What to do about a tick while a run is still going. Default: start another.
    pub fn overlap(mut self, overlap: Overlap) -> Self {
        if let Timing::Recurring(recurrence) = &mut self.0 {
            recurrence.overlap = overlap;
        }
        self
    }

    /// The first `count` instants at which it would fire if it were set at `from`.
    pub fn upcoming(&self, from: impl Into<Timestamp>, count: usize) -> Vec<Timestamp> {
        let from = from.into();
        match &self.0 {
            Timing::Once(when) => std::iter::once(when.resolve(from)).take(count).collect(),
            Timing::Recurring(recurrence) => recurrence
                .rule
                .ticks(from)
                .map(|ticks| ticks.after(from).take(count).collect())
                .unwrap_or_default(),
        }
    }

    /// The time zone of its cron expression, if it has one.
    pub fn zone(&self) -> Option<&str> {
        match &self.0 {
            Timing::Recurring(Recurrence { rule: Rule::Cron(cron), .. }) => Some(&cron.zone),
            _ => None,
        }
    }

    /// Its interval, if it was made by [`every`](Self::every).
    pub fn interval(&self) -> Option<Duration> {
        match self.0 {
            Timing::Recurring(Recurrence { rule: Rule::Every(interval), .. }) => Some(interval),
            _ => None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        match &self.0 {
            Timing::Recurring(Recurrence { missed: Missed::All(bound), .. })
                if !(1..=MOST_MISSED).contains(bound) =>
            {
                Err(Error::invalid(
                    format!("`Missed::All({bound})`"),
                    format!("give a bound from 1 to {MOST_MISSED}"),
                ))
            }
            _ => Ok(()),
        }
    }
}

impl<T: Into<When>> From<T> for Schedule {
    fn from(when: T) -> Self {
        Self(Timing::Once(when.into()))
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Timing::Once(When::At(instant)) => write!(f, "once, at {instant}"),
            Timing::Once(when) => {
                write!(f, "once, after {:?}", when.resolve(Timestamp::default()).since(Timestamp::default()))
            }
            Timing::Recurring(Recurrence { rule: Rule::Every(interval), .. }) => {
                write!(f, "every {interval:?}")
            }
            Timing::Recurring(Recurrence { rule: Rule::Cron(cron), .. }) => {
                write!(f, "cron {} in {}", cron.expression, cron.zone)
            }
        }
    }
}

impl Rule {
    pub(crate) fn warning(&self) -> Option<String> {
        match self {
            Self::Every(_) => None,
            Self::Cron(cron) => cron.warning(),
        }
    }

    /// The rule's instants. For an interval, `anchor` is one of them.
    pub(crate) fn ticks(&self, anchor: Timestamp) -> Result<Ticks, Error> {
        Ok(match self {
            Self::Every(interval) => Ticks::Every {
                anchor,
                micros: (Timestamp::MIN + *interval).unix_micros() - Timestamp::MIN.unix_micros(),
            },
            Self::Cron(cron) => Ticks::Cron(Box::new(cron.calendar()?)),
        })
    }
}

pub(crate) enum Ticks {
    Every { anchor: Timestamp, micros: i64 },
    Cron(Box<Calendar>),
}

impl Ticks {
    pub(crate) fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let next = match self {
            Self::Every { anchor, micros } => {
                let passed = (time.unix_micros() - anchor.unix_micros()).div_euclid((*micros).max(1));
                Timestamp::from_unix_micros(
                    anchor.unix_micros().saturating_add((passed + 1).saturating_mul(*micros)),
                )
            }
            Self::Cron(calendar) => calendar.next_after(time)?,
        };
        (time < next && next < Timestamp::MAX).then_some(next)
    }

    pub(crate) fn after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next_after(time), |tick| self.next_after(*tick))
    }

    /// The last `count` ticks from `first`, which is one, to `now`. It looks back over a doubling
    /// span, so a year of missed seconds costs no more than a minute of them.
    pub(crate) fn latest(&self, first: Timestamp, now: Timestamp, count: usize) -> Vec<Timestamp> {
        let mut span = SHORTEST_INTERVAL;
        loop {
            let start = (now - span).max(first);
            let mut ticks: Vec<_> = (start == first).then_some(first).into_iter().collect();
            ticks.extend(self.after(start).take_while(|tick| *tick <= now));
            if ticks.len() >= count || start == first {
                return ticks.split_off(ticks.len().saturating_sub(count));
            }
            span *= 2;
        }
    }
}
