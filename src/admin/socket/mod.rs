//! The Unix socket beside a store's file, through which another process reaches the engine.
//!
//! It serves only reads, instructions, health and compaction. Listing and showing are built on reads by
//! the client, so they are the same code with an engine and without one.

mod client;
mod place;
mod protocol;
mod server;

pub(super) use self::client::Client;
pub(crate) use self::server::Server;
