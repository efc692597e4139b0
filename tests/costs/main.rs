//! What work costs, in reads, bytes, calls and allocations, at one size and at ten times that.

#[path = "../support/common.rs"]
mod common;
mod distant;
#[path = "../support/tally.rs"]
mod tally;

mod failing_messages;
mod forgetting;
mod live_queries;
mod rare_types;
mod redriving;
mod round_trips;
