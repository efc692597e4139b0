//! The standard saga on PostgreSQL, and plain batched inserts of its records into the same server.

use std::time::{Duration, Instant};

use anyhow::Result;
use redrive::Engine;
use redrive::admin::Filter;
use redrive::postgres::{PostgresOptions, PostgresStore};
use tokio_postgres::{Client, NoTls};

use super::sagas::{Standard, records, run_many};
use super::{IN_FLIGHT, counted, random_id};
use crate::figures::Figures;

/// Runs `trial` with the name of a new schema, which is dropped afterwards.
pub(super) async fn in_schema(
    url: &str,
    trial: impl AsyncFnOnce(&Client, &str) -> Result<Figures>,
) -> Result<Figures> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    let schema = format!("bench_{}", random_id());
    client.batch_execute(&format!("CREATE SCHEMA {schema}")).await?;
    let figures = trial(&client, &schema).await;
    client.batch_execute(&format!("DROP SCHEMA {schema} CASCADE")).await?;
    figures
}

pub async fn standard(url: &str, count: u64) -> Result<Figures> {
    in_schema(url, async |_, schema| {
        let store = PostgresStore::connect(url, PostgresOptions::default().schema(schema)).await?;
        let (engine, commits) =
            counted::open_on(Engine::builder().saga(Standard::<false>::default()), store).await?;
        run_many::<Standard<false>>(&engine, &commits, count.div_ceil(10), IN_FLIGHT).await?;
        let figures = run_many::<Standard<false>>(&engine, &commits, count, IN_FLIGHT).await?;
        engine.shutdown(Duration::ZERO).await?;
        Ok(figures)
    })
    .await
}

pub async fn forgetting(url: &str, count: u64) -> Result<Figures> {
    in_schema(url, async |_, schema| {
        let store = PostgresStore::connect(url, PostgresOptions::default().schema(schema)).await?;
        let (engine, commits) =
            counted::open_on(Engine::builder().saga(Standard::<true>::default()), store).await?;
        let figures = run_many::<Standard<true>>(&engine, &commits, count, IN_FLIGHT).await?;
        let left: u64 = engine.admin().count_runs(&Filter::default()).await?.values().sum();
        engine.shutdown(Duration::ZERO).await?;
        Ok(figures.with("runs_left", left as f64))
    })
    .await
}

/// One statement, which is one transaction, for each of a batch's four commits.
pub async fn bare(url: &str, count: u64) -> Result<Figures> {
    let records = records().await?;
    in_schema(url, async |client, schema| {
        client
            .batch_execute(&format!("CREATE TABLE {schema}.log (place bigint PRIMARY KEY, record bytea)"))
            .await?;
        let insert = format!("INSERT INTO {schema}.log SELECT * FROM unnest($1::bigint[], $2::bytea[])");
        let (insert, batches, began) =
            (client.prepare(&insert).await?, count.div_ceil(IN_FLIGHT), Instant::now());
        for (commit, record) in (0..).zip(records.iter().cycle().take(batches as usize * records.len())) {
            let places = Vec::from_iter(commit * IN_FLIGHT as i64..(commit + 1) * IN_FLIGHT as i64);
            client.execute(&insert, &[&places, &vec![record.as_slice(); places.len()]]).await?;
        }
        Ok(Figures::default().with_rate(batches * IN_FLIGHT, began.elapsed()))
    })
    .await
}
