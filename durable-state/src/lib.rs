//! The durable state and records of redrive: things that store their latest value under a
//! revision, instead of their events.
//!
//! Both are streams that keep only their last event. The revision is its sequence number, plus
//! a floor where expiry removes records, so it never rewinds. Applications depend on the `redrive` crate instead of this one.

mod change;
mod expiry;
mod lock;
mod record;
mod state;

pub use crate::expiry::RecordSweep;
pub use crate::record::{Record, RecordKind, Records, Revised};
pub use crate::state::{DurableState, Latest, StateContext, StateEffect, StateHandle, StateOptions, States};
