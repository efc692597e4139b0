//! Named timers, schedules and jobs, through the public API and on a virtual clock.

mod app;
#[path = "../support/common.rs"]
mod common;
#[path = "../support/warnings.rs"]
mod warnings;

mod clock_changes;
mod expansion;
mod growth;
mod jobs;
mod named;
mod overlap;
mod random;
mod recurring;
mod release_1;
mod spelling;
