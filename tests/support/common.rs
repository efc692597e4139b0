//! What most suites need: spans of time, a record, and a way to check a message.
#![allow(dead_code, reason = "no suite uses all of it")]

use std::time::Duration;

use redrive::Record;
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score(pub u64);

impl Record for Score {
    const NAME: &str = "score";
}

/// What `#[tokio::test(start_paused = true)]` makes, for a test that must stand outside it.
pub fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[track_caller]
pub fn assert_mentions(error: impl ToString, parts: &[&str]) {
    let text = error.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
