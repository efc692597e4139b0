//! Has `cargo test` compile and run the code in the manual.

#[doc = include_str!("../docs/sagas.md")]
mod sagas {}

#[doc = include_str!("../docs/signals.md")]
mod signals {}

#[doc = include_str!("../docs/long-steps.md")]
mod long_steps {}

#[doc = include_str!("../docs/deploys.md")]
mod deploys {}

#[doc = include_str!("../docs/repairs.md")]
mod repairs {}

#[doc = include_str!("../docs/entities.md")]
mod entities {}

#[doc = include_str!("../docs/durable-state.md")]
mod durable_state {}

#[doc = include_str!("../docs/queries.md")]
mod queries {}

#[doc = include_str!("../docs/evolution.md")]
mod evolution {}

#[doc = include_str!("../docs/timers.md")]
mod timers {}

#[doc = include_str!("../docs/throttles.md")]
mod throttles {}

#[doc = include_str!("../docs/retention.md")]
mod retention {}

#[doc = include_str!("../docs/testing.md")]
mod testing {}

#[cfg(feature = "postgres")]
#[doc = include_str!("../docs/postgres.md")]
mod postgres {}

#[cfg(feature = "postgres")]
#[doc = include_str!("../docs/replicas.md")]
mod replicas {}

#[doc = include_str!("../docs/operating.md")]
mod operating {}

#[doc = include_str!("../docs/traces.md")]
mod traces {}

#[cfg(feature = "encryption")]
#[doc = include_str!("../docs/encryption.md")]
mod encryption {}

#[doc = include_str!("../docs/recipes.md")]
mod recipes {}
