//! What runs on the host, and the handles and messages that reach it.

pub(crate) mod afar;
pub(crate) mod attempt;
pub(crate) mod driver;
pub(crate) mod gate;
pub(crate) mod handle;
pub(crate) mod keyed;
pub(crate) mod news;
pub(crate) mod pace;
pub(crate) mod preparation;
pub(crate) mod rollout;
pub(crate) mod runtime;
pub(crate) mod sagas;
pub(crate) mod supervisor;
pub(crate) mod target;
pub(crate) mod telemetry;
pub(crate) mod watch;
pub(crate) mod watchers;
