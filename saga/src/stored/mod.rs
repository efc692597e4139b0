//! What is stored of a run. A change to any of these types is a change of format (`docs/format.md`).

pub(crate) mod control;
pub(crate) mod delta;
pub(crate) mod failure;
pub(crate) mod heartbeat;
pub(crate) mod index;
pub(crate) mod instance;
pub(crate) mod journal;
pub(crate) mod key;
pub(crate) mod loan;
pub(crate) mod new_data;
pub(crate) mod outcome;
pub(crate) mod place;
pub(crate) mod repair;
pub(crate) mod rollout;
pub(crate) mod shape;
pub(crate) mod summary;
pub(crate) mod throttle;
