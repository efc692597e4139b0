//! The real binary, against a live engine, a closed file, a killed one and PostgreSQL.
#![cfg(unix)]

mod acting;
#[path = "../../../tests/format/app.rs"]
mod app;
mod browser;
mod console;
#[allow(dead_code, reason = "the format's tests use the rest")]
#[path = "../../../tests/format/fill.rs"]
mod fill;
#[path = "../../../tests/format/finish.rs"]
mod finish;
mod golden;
mod keys;
mod long_steps;
mod looking;
mod postgres;
#[allow(dead_code, reason = "the store's tests use the rest")]
#[path = "../../../tests/support/server.rs"]
mod server;
#[path = "../../../tests/admin/shop.rs"]
mod shop;
mod stalled;
mod support;
mod throttles;
mod transfer;
mod upkeep;
