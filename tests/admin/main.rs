//! The operator's interface: in the engine, through its socket, and on a closed file.

mod acting;
mod activity;
#[path = "../support/common.rs"]
mod common;
mod listing;
mod seeing;
mod shop;
#[cfg(unix)]
mod socket;
mod telemetry;
mod upkeep;
