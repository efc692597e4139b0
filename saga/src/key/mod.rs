//! Signals that are sent by key alone. Each signal and key is an address, where values wait for claims
//! and claims for values.

pub(crate) mod family;
pub(crate) mod owner;
