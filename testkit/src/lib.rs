//! Test tools for programs built on redrive. `docs/testing.md` teaches them.
//!
//! All of them expect tokio's paused clock: `#[tokio::test(start_paused = true)]`.

mod clock;
pub mod conformance;
mod crash;
mod disk;
mod entropy;
mod faulty;
mod rig;

pub use crate::clock::VirtualClock;
pub use crate::crash::{Crash, CrashTest};
pub use crate::disk::FakeDisk;
pub use crate::entropy::SeededEntropy;
pub use crate::faulty::{Fault, FaultyStore, Hold, Operation, Traffic};
pub use crate::rig::Rig;
