//! The one host, on which everything that has an address is a [`Behavior`].
//!
//! Its parts, each of which imports only those before it:
//!
//! - `behavior`: what a family of addresses implements, and what it may see and ask for.
//! - `shared`: what all activations use, for the life of the process or of one epoch.
//! - `peers`: the other nodes of a cluster, and the way to them.
//! - `activation`: the task that runs one address.
//! - `tenure`: one epoch, with its activations and its background tasks.
//! - `node`: the process's engine, which routes calls, commits, and takes the store over.
//!
//! `docs/architecture.md` says when an address wakes, and who owns each task.

mod activation;
mod behavior;
mod node;
mod peers;
mod shared;
mod tenure;

pub use self::behavior::{
    Behavior, Call, CarriedError, Catalog, Chore, Company, Factory, HeadNote, Interceptor, Lifecycle, Parcel,
    Parting, Passivation, Portable, Question, Recover, Recovery, ReplayFilter, Surroundings, Turn, Unpacked,
    Wire, replay,
};
pub use self::node::{Here, Link, Node, Role, start};
pub(crate) use self::shared::Topic;
pub use self::tenure::Tenure;
