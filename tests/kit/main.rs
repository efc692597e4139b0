//! The test kit, used as an application's tests would use it.

#[path = "../support/common.rs"]
mod common;
mod deploys;
mod entities;
mod repairs;
mod sagas;
mod talking;
mod throttles;
