//! The PostgreSQL store, against real servers that these tests start and stop.
//!
//! They need PostgreSQL's programs, `pgbouncer` and `openssl`, so they run only when asked:
//! `cargo test --workspace --test postgres -- --ignored`.

mod cluster;
mod commits;
mod conformance;
mod connecting;
mod costs;
mod failover;
mod golden;
mod leases;
mod like_psql;
mod network;
mod outbox;
mod pooler;
#[path = "../../../tests/support/server.rs"]
mod server;
mod snapshots;
mod steps;
#[path = "../../../tests/support/mod.rs"]
mod support;
#[path = "../../../tests/support/tally.rs"]
mod tally;
mod upgrade;

use std::time::Duration;

use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::store::{Reader, RowChange, StoreError, Write};
use redrive::{Engine, Error, Record};
use serde::{Deserialize, Serialize};
use tokio_postgres::{Client, NoTls};

use crate::server::Server;

const SHORT_LEASE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Count(u32);

impl Record for Count {
    const NAME: &str = "count";
}

async fn add_one(engine: &Engine) -> Result<Option<Count>, Error> {
    let counts = engine.records::<Count>();
    counts.update("a\0b", |count| count.0 += 1).await?;
    Ok(counts.get("a\0b").await?.value)
}

async fn connect(url: &str) -> Result<PostgresStore, StoreError> {
    PostgresStore::connect(url, PostgresOptions::default()).await
}

async fn with_short_lease(server: &Server) -> PostgresStore {
    PostgresStore::connect(&server.url(), PostgresOptions::default().lease(SHORT_LEASE)).await.unwrap()
}

/// A plain connection that has run `commands`, as an administrator or another program might.
async fn sql(server: &Server, commands: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(&server.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(commands).await.unwrap();
    client
}

fn put(key: &str) -> Vec<Write> {
    vec![Write::rows(vec![RowChange::Put(key.into(), b"value".into())])]
}

async fn has(store: &dyn Reader, key: &str) -> Result<bool, StoreError> {
    Ok(store.row(key.as_bytes()).await?.is_some())
}

/// Asks until there is an answer, for what the server gives no notice of.
async fn eventually<T>(ask: impl AsyncFn() -> Option<T>) -> T {
    let asking = async {
        loop {
            if let Some(answer) = ask().await {
                return answer;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), asking).await.expect("it never happened")
}
