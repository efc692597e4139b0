//! The store of redrive on PostgreSQL, for one active engine with standbys, or for a cluster of nodes.
//!
//! Applications turn on the `postgres` feature of the `redrive` crate, which re-exports this one.

mod certificate;
mod changes;
mod cluster;
mod commit;
mod compact;
mod connect;
mod database;
mod fault;
mod format;
mod lease;
mod libpq;
mod lookups;
mod options;
mod outbox;
mod packets;
mod pool;
mod read;
mod record;
mod schema;
mod session;
mod stage;
mod store;
mod tls;
mod url;

pub use crate::options::PostgresOptions;
pub use crate::outbox::{complete_address, encode, encode_changed};
pub use crate::store::PostgresStore;
