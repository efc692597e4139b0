//! What joins an attempt's code to the engine while it runs: the word to stop, and its heartbeats.

use std::fmt;

use parking_lot::Mutex;
use redrive_core::{Error, Limits, Payload};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, SetOnce, oneshot};
use tokio::time::Instant;

/// Why a step is told to stop. A step can return it as its error, with `?` or `into`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Stop {
    /// The application, an operator or the run's parent has cancelled the run, or it is being rewound.
    Cancelled,
    /// The run's deadline has passed.
    Deadline,
    /// Another node has failed, and what this step is a part of will be undone.
    Failed,
    /// Another branch has won the race.
    LostRace,
    /// An operator has interrupted the attempt. It is dropped within five seconds.
    Operator,
    /// The engine is shutting down. Unless it succeeds first, the step runs again at the next `open`.
    Shutdown,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cancelled => "the run was cancelled",
            Self::Deadline => "the run's deadline passed",
            Self::Failed => "another node failed",
            Self::LostRace => "another branch won the race",
            Self::Operator => "an operator interrupted it",
            Self::Shutdown => "the engine is shutting down",
        })
    }
}

impl std::error::Error for Stop {}

/// Hears whether a heartbeat is on disk.
pub(crate) type Receipt = oneshot::Sender<Result<(), Error>>;

#[derive(Debug)]
pub(crate) struct Tether {
    pub(crate) limits: Limits,
    /// Whether no engine is at its other end, as in a unit test.
    pub(crate) is_loose: bool,
    /// The first reason that it was given.
    pub(crate) stop: SetOnce<Stop>,
    /// Set once an undoing waits for it.
    pub(crate) holds_up: SetOnce<()>,
    /// Set once an operator has interrupted it.
    pub(crate) interrupted: SetOnce<()>,
    pub(crate) pulse: Mutex<Pulse>,
    each_beat: Notify,
}

// A step may hold its context across `catch_unwind`, and no panic leaves a tether half changed.
impl std::panic::RefUnwindSafe for Tether {}

#[derive(Debug, Default)]
pub(crate) struct Pulse {
    /// From this attempt, or else from an earlier one.
    pub(crate) latest: Option<Payload>,
    /// When this attempt last sent one.
    pub(crate) at: Option<Instant>,
    pub(crate) is_unstored: bool,
    pub(crate) receipts: Vec<Receipt>,
    has_ended: bool,
}

impl Tether {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            is_loose: false,
            stop: SetOnce::new(),
            holds_up: SetOnce::new(),
            interrupted: SetOnce::new(),
            pulse: Mutex::default(),
            each_beat: Notify::new(),
        }
    }

    pub(crate) fn tell(&self, stop: Stop) {
        let _ = self.stop.set(stop);
        let _ = match stop {
            Stop::Shutdown => Ok(()),
            Stop::Operator => self.interrupted.set(()),
            _ => self.holds_up.set(()),
        };
    }

    pub(crate) fn beat(&self, value: Payload, receipt: Option<Receipt>) {
        let mut pulse = self.pulse.lock();
        if pulse.has_ended {
            return;
        }
        (pulse.latest, pulse.at) = (Some(value), Some(Instant::now()));
        pulse.is_unstored = true;
        pulse.receipts.extend(receipt);
        drop(pulse);
        self.each_beat.notify_waiters();
    }

    /// Ends once `holds`, which only a heartbeat can bring about.
    pub(crate) async fn until(&self, holds: impl Fn(&Pulse) -> bool) {
        loop {
            let next_beat = self.each_beat.notified();
            if holds(&self.pulse.lock()) {
                return;
            }
            next_beat.await;
        }
    }

    /// The latest heartbeat, if it is this attempt's.
    pub(crate) fn own_heartbeat(&self) -> Option<Payload> {
        let pulse = self.pulse.lock();
        pulse.at.and_then(|_| pulse.latest.clone())
    }

    /// A copy of the context may outlive the attempt, and must not wait for a receipt for ever.
    pub(crate) fn end(&self) {
        let mut pulse = self.pulse.lock();
        pulse.has_ended = true;
        pulse.receipts.clear();
    }
}
