//! What each subcommand does.

pub mod act;
pub mod look;
pub mod tail;
pub mod upkeep;
