//! What users write, and the code and definition that it compiles to.

pub(crate) mod builder;
pub(crate) mod code;
pub(crate) mod definition;
pub(crate) mod job;
pub(crate) mod request;
pub(crate) mod retry;
pub(crate) mod saga;
pub(crate) mod signal;
pub(crate) mod step;
pub(crate) mod tether;
pub(crate) mod throttle;
