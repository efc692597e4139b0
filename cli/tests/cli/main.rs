//! The real binary, against a live engine, a closed file, a killed one and PostgreSQL.
#![cfg(unix)]

mod acting;
mod browser;
mod console;
mod looking;
mod postgres;
#[path = "../../../tests/admin/shop.rs"]
mod shop;
mod support;
mod transfer;
mod upkeep;
