//! Throttles at work.
//!
//! A run that finds no permit free stores a row in the throttle's queue, and can then leave memory.
//! Each throttle has one `owner`, a behaviour at the throttle's address. On the owner's node, its
//! `dispatcher` reads the rows in turn and calls each run with a permit, and its `ledger` counts the
//! permits that are out. A new tenure rebuilds the ledger from the rows, and from the attempts of
//! the last that still run. A run on the owner's node takes a free permit from the ledger directly,
//! which costs no commit.
//!
//! In a cluster the `lender` has the ledger, and runs get permits from it only by messages.

pub(crate) mod declared;
pub(crate) mod dispatcher;
mod ledger;
mod lender;
pub(crate) mod owner;
pub(crate) mod queue;
pub(crate) mod queues;
mod rows;
mod telemetry;
mod window;
