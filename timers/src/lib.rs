//! The named timers and cron of redrive.
//!
//! Applications depend on the `redrive` crate instead of this one.

mod behavior;
mod cron;
mod cron_field;
mod handle;
mod named;
mod runs;
mod schedule;

pub use crate::behavior::TimerKind;
pub use crate::handle::{TimerInfo, Timers, check_action};
pub use crate::schedule::{Missed, Overlap, Schedule};
