//! What work costs, in reads, bytes, calls and allocations, at one size and at ten times that.

#[path = "../support/common.rs"]
mod common;

mod forgetting;
