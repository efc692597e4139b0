//! What a service needs around the engine: headers, traces, sealing, and the small conveniences.

#[path = "../support/common.rs"]
mod common;
mod conveniences;
mod headers;
#[cfg(feature = "encryption")]
mod sealing;
#[cfg(feature = "opentelemetry")]
mod traces;
mod trip;
#[cfg(feature = "encryption")]
#[path = "../support/vault.rs"]
mod vault;
