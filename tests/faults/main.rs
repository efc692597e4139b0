//! The engine on the file store, under real kills, a full disk, and faults that the simulation found.

mod clock;
#[path = "../support/common.rs"]
mod common;
#[cfg(target_os = "linux")]
mod failed_sync;
mod full_disk;
mod kills;
mod opening;
#[cfg(target_os = "linux")]
mod thin_disk;
mod till;
