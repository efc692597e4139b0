//! The test kit, used as an application's tests would use it.

mod deploys;
mod entities;
mod sagas;
