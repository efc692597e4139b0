//! Named timers, schedules and jobs, through the public API and on a virtual clock.

mod app;

mod clock_changes;
mod growth;
mod jobs;
mod named;
mod random;
mod recurring;
mod spelling;
