//! What each subcommand does.

pub mod act;
mod groups;
pub mod look;
pub mod repair;
pub mod tail;
mod tally;
pub mod upkeep;
