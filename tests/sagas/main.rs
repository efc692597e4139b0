//! Sagas, through the public API and on the virtual clock.

mod calls;
mod costs;
mod crashes;
mod decoding;
mod deploys;
mod failures;
mod flow;
mod fuzz;
mod handles;
mod invalid_plans;
mod operators;
mod outages;
mod pauses;
mod random;
mod replay;
mod restores;
mod retention;
mod same_request;
mod steps;
mod support;
mod throttles;
mod unread;
mod waits;
