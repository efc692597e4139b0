//! The engine on the file store, under real kills, a full disk, and faults that the simulation found.

mod clock;
#[path = "../support/common.rs"]
mod common;
mod full_disk;
mod kills;
mod opening;
mod till;
