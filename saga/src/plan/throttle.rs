//! Throttles as users declare them, and what a step or a run needs of them.

use std::time::Duration;

use redrive_core::Address;
use redrive_core::message::ThrottleLimits;

use crate::plan::code::Look;
use crate::stored::throttle::throttle_address;

/// A named queue that admits steps, jobs or whole runs by concurrency, by rate, or both. Declare it
/// once, as a constant, for all that share it. See the guide in `docs/throttles.md`.
///
/// ```
/// # use std::time::Duration;
/// # use redrive_saga::Throttle;
/// const BANK: Throttle = Throttle::new("bank").rate(10, Duration::from_secs(1));
/// const TENANT: Throttle = Throttle::new("tenant").at_once(64).at_once_per_key(2);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Throttle {
    pub(crate) name: &'static str,
    pub(crate) limits: ThrottleLimits,
}

impl Throttle {
    /// A throttle that is stored under `name`, with no limit yet.
    pub const fn new(name: &'static str) -> Self {
        Self { name, limits: ThrottleLimits::NONE }
    }

    /// Lets at most this many hold a permit at once.
    pub const fn at_once(mut self, count: usize) -> Self {
        self.limits.at_once = Some(count);
        self
    }

    /// Lets at most this many of one key hold a permit at once. A step takes such a throttle before
    /// its others, so that a key at its limit delays no other key. That order follows from the limits
    /// in the code, so give one here even if the builder replaces it.
    pub const fn at_once_per_key(mut self, count: usize) -> Self {
        self.limits.at_once_per_key = Some(count);
        self
    }

    /// Lets at most `count` start within any stretch of `period`, over all keys. They may all start
    /// at one moment; for an even pace, give `rate(1, gap)`.
    pub const fn rate(mut self, count: usize, period: Duration) -> Self {
        self.limits.rate = Some((count, period));
        self
    }

    /// Its address, at which an operator acts on it.
    pub fn address(&self) -> Address {
        throttle_address(self.name)
    }
}

/// One throttle that a step or a run takes.
pub(crate) struct Need {
    pub(crate) throttle: Address,
    pub(crate) limits: ThrottleLimits,
    pub(crate) key: Option<Look<String>>,
}

impl Need {
    pub(crate) fn of(throttle: Throttle, key: Option<Look<String>>) -> Self {
        Self { throttle: throttle.address(), limits: throttle.limits, key }
    }

    /// Everything takes its throttles in this one order, so no two wait for each other. Limits per
    /// key come first, so that a key at its limit holds nothing that other keys need. Rates come
    /// last, since a start that is granted and then waits is a start that nobody else can use.
    fn order(&self) -> (bool, bool, &Address) {
        (self.limits.at_once_per_key.is_none(), self.limits.rate.is_some(), &self.throttle)
    }
}

/// All the throttles of a step or a run.
#[derive(Default)]
pub(crate) struct Needs {
    /// In the order in which they are taken.
    pub(crate) list: Vec<Need>,
    pub(crate) head_start: Option<Look<Duration>>,
}

impl Needs {
    /// Adds `need`, in place of any other of the same throttle.
    pub(crate) fn add(&mut self, need: Need) {
        self.list.retain(|other| other.throttle != need.throttle);
        let place = self.list.partition_point(|other| other.order() < need.order());
        self.list.insert(place, need);
    }
}

type Of<T, R> = Box<dyn Fn(&T) -> R + Send + Sync>;

/// The throttles in a type's options, whose closures look at a `T`.
pub(crate) struct Throttling<T> {
    pub(crate) throttles: Vec<(Throttle, Option<Of<T, String>>)>,
    pub(crate) head_start: Option<Of<T, Duration>>,
}

impl<T> Default for Throttling<T> {
    fn default() -> Self {
        Self { throttles: Vec::new(), head_start: None }
    }
}
