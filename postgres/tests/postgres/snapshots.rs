//! What a snapshot that somebody holds costs the engine.

use std::time::Duration;

use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::store::Store;
use redrive_core::store::upgrade;

use crate::{Server, connect, eventually, has, put, sql};

/// The commits over which buffers are counted.
const SAMPLE: u32 = 100;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_held_snapshot_does_not_make_commits_read_more_and_more() {
    let commits: u32 = std::env::var("COMMITS").map_or(2000, |commits| commits.parse().unwrap());
    let server = Server::start();
    server.restart_with("shared_preload_libraries = pg_stat_statements");
    let counter = sql(&server, "CREATE EXTENSION pg_stat_statements").await;
    let store = connect(&server.url()).await.unwrap();
    let epoch = store.acquire().await.unwrap().unwrap();
    upgrade(&store, epoch).await.unwrap();
    let _snapshot = sql(&server, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT").await;

    let buffers_for_each = async |keys: std::ops::Range<u32>| {
        counter.batch_execute("SELECT pg_stat_statements_reset()").await.unwrap();
        for key in keys.clone() {
            store.commit(epoch, put(&format!("key {key}"))).await.unwrap();
        }
        // The lease's statements come by the clock, so a slow machine would count more of them.
        let buffers = "SELECT sum(shared_blks_hit + shared_blks_read)::float8 FROM pg_stat_statements \
            WHERE query NOT LIKE '%redrive_lease%'";
        counter.query_one(buffers, &[]).await.unwrap().get::<_, f64>(0) / keys.len() as f64
    };
    let first = buffers_for_each(0..SAMPLE).await;
    buffers_for_each(SAMPLE..commits - SAMPLE).await;
    let last = buffers_for_each(commits - SAMPLE..commits).await;
    println!("buffers for each commit: {first:.0} at first, and {last:.0} after {commits}");
    // Each index grows by a level.
    assert!(last < first + 12.0, "{first} rose to {last}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_frozen_view_that_nobody_reads_loses_its_snapshot() {
    let server = Server::start();
    let options = PostgresOptions::default().timeout(Duration::from_secs(2));
    let store = PostgresStore::connect(&server.url(), options).await.unwrap();
    let (view, admin) = (store.freeze().await.unwrap(), sql(&server, "").await);
    let holders =
        "SELECT FROM pg_stat_activity WHERE application_name = 'redrive' AND backend_xmin IS NOT NULL";
    let is_held = async || !admin.query(holders, &[]).await.unwrap().is_empty();
    assert!(is_held().await);
    eventually(async || (!is_held().await).then_some(())).await;
    let refusal = has(&*view, "key").await.unwrap_err().to_string();
    assert!(refusal.contains("not read for 20s"), "{refusal}");
}
