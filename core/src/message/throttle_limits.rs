//! A throttle's limits, which are here because an operator's action can carry them.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a throttle admits. A field that is `None` sets no limit, or in an override leaves the limit
/// as it is. To make one, start from `ThrottleLimits::default()` and set its fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ThrottleLimits {
    /// How many may hold a permit at once.
    pub at_once: Option<usize>,
    /// How many of one key may.
    pub at_once_per_key: Option<usize>,
    /// How many may start within any stretch of this length.
    pub rate: Option<(usize, Duration)>,
}

#[doc(hidden)]
impl ThrottleLimits {
    pub const NONE: Self = Self { at_once: None, at_once_per_key: None, rate: None };

    /// These limits, and those of `base` where these set none.
    #[must_use]
    pub fn over(self, base: Self) -> Self {
        Self {
            at_once: self.at_once.or(base.at_once),
            at_once_per_key: self.at_once_per_key.or(base.at_once_per_key),
            rate: self.rate.or(base.rate),
        }
    }

    pub fn bounds_concurrency(&self) -> bool {
        self.at_once.is_some() || self.at_once_per_key.is_some()
    }

    /// What is wrong with them, if anything.
    pub fn fault(&self) -> Option<&'static str> {
        let counts = [self.at_once, self.at_once_per_key, self.rate.map(|(count, _)| count)];
        if counts.contains(&Some(0)) {
            return Some("a limit of 0 would admit nothing; give 1 or more, or have an operator pause it");
        }
        let is_instant = self.rate.is_some_and(|(_, period)| period.is_zero());
        is_instant.then_some("a rate over no time limits nothing; give a longer period")
    }
}

impl fmt::Display for ThrottleLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.at_once.map(|count| format!("{count} at once")),
            self.at_once_per_key.map(|count| format!("{count} at once per key")),
            self.rate.map(|(count, period)| format!("{count} per {period:?}")),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten());
        if parts.is_empty() { f.write_str("no limit") } else { f.write_str(&parts.join(", ")) }
    }
}
