//! The real binary, against a live engine, a closed file, a killed one and PostgreSQL.
#![cfg(unix)]

mod acting;
#[path = "../../../tests/format/app.rs"]
mod app;
mod browser;
#[path = "../../../examples/orders/checkout.rs"]
mod checkout;
mod console;
#[allow(dead_code, reason = "the format's tests use the rest")]
#[path = "../../../tests/format/depot.rs"]
mod depot;
mod desk;
#[allow(dead_code, reason = "the format's tests use the rest")]
#[path = "../../../tests/format/fill.rs"]
mod fill;
#[allow(dead_code, reason = "the format's tests use the rest")]
#[path = "../../../tests/format/finish.rs"]
mod finish;
mod golden;
mod incidents;
mod keys;
mod long_steps;
mod looking;
mod orders;
mod pages;
mod parcels;
mod postgres;
mod repairs;
mod runbook;
mod sealing;
mod searching;
#[allow(dead_code, reason = "the store's tests use the rest")]
#[path = "../../../tests/support/server.rs"]
mod server;
#[path = "../../../tests/admin/shop.rs"]
mod shop;
mod stalled;
mod support;
mod throttles;
mod tour;
mod transfer;
mod upkeep;
#[path = "../../../tests/support/vault.rs"]
mod vault;
#[allow(unexpected_cfgs, reason = "the example belongs to a package that has the feature `postgres`")]
#[path = "../../../examples/orders/worker.rs"]
mod worker;
