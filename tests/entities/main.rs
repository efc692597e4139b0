//! Entities, durable state, records, queries and projections, through the public API.

mod app;
#[path = "../support/common.rs"]
mod common;
mod counter;
mod tampered;
mod unrecoverable;
#[path = "../support/warnings.rs"]
mod warnings;

mod adapters;
mod durable_state;
mod effects;
mod erase;
mod expiry;
mod failing_views;
mod failures;
mod ids;
mod limits;
mod messages;
mod panicking_formats;
mod passivation;
mod payloads;
mod permits;
mod pipes;
mod projections;
mod queries;
mod records;
mod replay_filter;
mod shutdown;
mod snapshots;
mod stash;
mod timers;
