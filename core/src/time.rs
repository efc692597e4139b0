//! Instants on the wall clock, and the clock itself.

use std::fmt;
use std::future::Future;
use std::ops::{Add, Sub};
use std::pin::Pin;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Error;

/// An instant on the wall clock, to the microsecond. Its arithmetic saturates.
///
/// It converts to and from [`SystemTime`] and, with the `chrono` feature, chrono's `DateTime`.
/// As text, and in JSON, it is RFC 3339.
///
/// ```
/// # use redrive_core::Timestamp;
/// # use std::time::Duration;
/// let nine: Timestamp = "2027-03-01T09:00:00Z".parse()?;
/// assert_eq!((nine + Duration::from_mins(5)).to_string(), "2027-03-01T09:05:00Z");
/// assert_eq!(nine + Duration::MAX, Timestamp::MAX);
/// # Ok::<(), redrive_core::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The start of the year 1.
    pub const MIN: Self = Self(-62_135_596_800_000_000);
    /// Late in the year 9999. A timer that is due then never fires.
    pub const MAX: Self = Self(253_402_207_200_000_000);

    /// The instant `micros` after the start of 1970, held between [`MIN`](Self::MIN) and
    /// [`MAX`](Self::MAX).
    pub fn from_unix_micros(micros: i64) -> Self {
        Self(micros.clamp(Self::MIN.0, Self::MAX.0))
    }

    /// Microseconds since the start of 1970.
    pub fn unix_micros(self) -> i64 {
        self.0
    }

    /// The time from `earlier` to this instant, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros((self.0 - earlier.0).max(0).unsigned_abs())
    }
}

/// Rounds up, so that a deadline is never early.
fn whole_micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos().div_ceil(1000)).unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_unix_micros(self.0.saturating_add(whole_micros(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_unix_micros(self.0.saturating_sub(whole_micros(duration)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(UNIX_EPOCH) {
            Ok(after) => Self(0) + after,
            Err(before) => Self(0) - before.duration(),
        }
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + time.since(Timestamp(0)) - Timestamp(0).since(time)
    }
}

#[cfg(feature = "chrono")]
impl<Zone: chrono::TimeZone> From<chrono::DateTime<Zone>> for Timestamp {
    fn from(time: chrono::DateTime<Zone>) -> Self {
        let rest = Duration::from_nanos(u64::from(time.timestamp_subsec_nanos() % 1000));
        Self::from_unix_micros(time.timestamp_micros()) + rest
    }
}

#[cfg(feature = "chrono")]
impl From<Timestamp> for chrono::DateTime<chrono::Utc> {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + chrono::TimeDelta::microseconds(time.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&jiff::Timestamp::from_microsecond(self.0).map_err(|_| fmt::Error)?, f)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let time: jiff::Timestamp = text.trim().parse().map_err(|cause| {
            let reason = format!("{cause}; write it like 2027-03-01T09:00:00Z, with its offset");
            Error::invalid(format!("instant {text:?}"), reason)
        })?;
        Ok(Self::from_unix_micros(time.as_microsecond()))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_i64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
        } else {
            i64::deserialize(deserializer).map(Self::from_unix_micros)
        }
    }
}

/// A moment to come: a delay from now, or an instant.
///
/// A `Duration`, a [`Timestamp`], a `SystemTime` and chrono's `DateTime` all convert to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum When {
    /// This long after the moment of the decision.
    After(Duration),
    /// At this instant, or at once if it has passed.
    At(Timestamp),
}

impl When {
    /// The instant that is meant, given the present one.
    pub fn resolve(self, now: Timestamp) -> Timestamp {
        match self {
            Self::After(delay) => now + delay,
            Self::At(instant) => instant,
        }
    }
}

impl From<Duration> for When {
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}

impl<T: Into<Timestamp>> From<T> for When {
    fn from(instant: T) -> Self {
        Self::At(instant.into())
    }
}

/// The wall clock that deadlines are measured against. Timeouts and backoff in memory use
/// tokio's clock instead.
pub trait Clock: Send + Sync + 'static {
    /// The present instant. It may jump either way.
    fn now(&self) -> Timestamp;

    /// Ends once [`now`](Self::now) has reached `deadline`, and never before.
    fn sleep_until(&self, deadline: Timestamp) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        // Tokio's clock neither jumps nor counts a suspend, so the wall clock is read again often.
        const LONGEST_NAP: Duration = Duration::from_secs(1);
        Box::pin(async move {
            loop {
                let left = deadline.since(self.now());
                if left.is_zero() {
                    return;
                }
                tokio::time::sleep(left.min(LONGEST_NAP)).await;
            }
        })
    }
}

/// The operating system's clock.
#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }
}

/// The delay after `failures` failures in a row: `first`, doubling up to `longest`.
pub fn doubling(first: Duration, longest: Duration, failures: u32) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(31)).min(longest)
}
