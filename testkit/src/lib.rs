//! Test tools for programs built on redrive. `docs/testing.md` teaches them.
//!
//! All of them expect tokio's paused clock: `#[tokio::test(start_paused = true)]`.

mod clock;
pub mod conformance;
mod crash;
mod deploy;
mod disk;
mod entity;
mod entropy;
mod faked;
mod faulty;
mod rig;
mod saga;
mod sent;
mod units;

pub use crate::clock::VirtualClock;
pub use crate::crash::{Crash, CrashTest};
pub use crate::deploy::{DeployCheck, Misfit};
pub use crate::disk::FakeDisk;
pub use crate::entity::{Answer, Decided, EntityTest};
pub use crate::entropy::SeededEntropy;
pub use crate::faked::Faked;
pub use crate::faulty::{Fault, FaultyStore, Hold, Operation, Traffic};
pub use crate::rig::Rig;
pub use crate::saga::SagaTest;
pub use crate::sent::Sent;
pub use crate::units::{TestContext, envelope};
