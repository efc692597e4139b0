//! What runs on the host, and the handles and messages that reach it.

pub(crate) mod attempt;
pub(crate) mod driver;
pub(crate) mod handle;
pub(crate) mod kind;
pub(crate) mod target;
pub(crate) mod watchers;
