//! The stored format: what earlier releases wrote still opens, and no bytes make its readers panic.

mod actions;
mod app;
mod depot;
mod expiry;
mod fill;
mod finish;
mod fuzz;
mod golden;
mod relay;
mod repairs;
mod upgrade;
#[path = "../support/vault.rs"]
mod vault;
