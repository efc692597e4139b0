//! How many queries work on many rows takes.

use std::fs;
use std::time::Duration;

use futures::future::join_all;
use redrive::store::{Epoch, Reader, RowChange, Store, Write};
use redrive::{Builder, Engine};

use crate::tally::{Common, Counts, Rare};
use crate::{Server, connect, sql};

fn logging_server() -> Server {
    let server = Server::start();
    server.restart_with("log_statement = all\nlog_parameter_max_length = 0");
    server
}

/// How many transactions read the store during `work`.
async fn reads(server: &Server, work: impl Future) -> usize {
    let count = || fs::read_to_string(server.folder().join("log")).unwrap().matches("READ ONLY").count();
    let before = count();
    work.await;
    count() - before
}

async fn open(server: &Server, builder: Builder) -> Engine {
    builder.entity(Common {}).entity(Rare {}).open_store(connect(&server.url()).await.unwrap()).await.unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_view_reads_its_rows_in_batches() {
    for ids in [1000, 10_000] {
        let server = logging_server();
        let engine = open(&server, Engine::builder()).await;
        join_all((0..ids).map(|id| Rare::add(&engine, id, 1))).await;
        engine.shutdown(Duration::from_secs(10)).await.unwrap();
        let build = async {
            let counts = open(&server, Engine::builder().view(Counts)).await.view::<Counts>();
            counts.projection().caught_up().await.unwrap();
            assert_eq!(counts.list("", None, usize::MAX).await.unwrap().len(), ids);
        };
        let reads = reads(&server, build).await;
        println!("{ids} events: {reads} reads");
        assert!(reads <= 50 + ids / 30, "{reads} reads for {ids} events");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn ask_once_reads_its_keys_in_batches() {
    let server = logging_server();
    let engine = open(&server, Engine::builder()).await;
    for calls in [500, 5000] {
        let tally = engine.entity::<Rare>(&calls.to_string());
        let ask_once = async |key: usize| tally.ask_once(key.to_string(), (1, 0)).await.unwrap().unwrap();
        ask_once(calls).await;
        let mut replies = Vec::new();
        let reads = reads(&server, async { replies = join_all((0..calls).map(ask_once)).await }).await;
        println!("{calls} calls: {reads} reads");
        assert!(reads <= calls / 20, "{reads} reads for {calls} calls");
        assert_eq!(join_all((0..calls).map(ask_once)).await, replies);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn idle_live_queries_read_nothing() {
    let server = logging_server();
    let engine = open(&server, Engine::builder()).await;
    for queries in [200, 2000] {
        Rare::add(&engine, queries, 1).await;
        #[expect(clippy::async_yields_async, reason = "the task is awaited later")]
        let follow = async |_| {
            let mut live = engine.events::<Rare>().by_id(queries.to_string(), ..).live();
            live.next().await.unwrap().unwrap();
            tokio::spawn(async move { live.next().await.unwrap().unwrap() })
        };
        let readers = join_all((0..queries).map(follow)).await;
        let commit = async {
            for _ in 0..50 {
                Common::add(&engine, "busy", 1).await;
            }
            Rare::add(&engine, queries, 1).await;
            assert!(join_all(readers).await.into_iter().all(|event| event.unwrap().sequence == 2));
        };
        // Each looks once before it sleeps and once when it is woken, and a look is two reads.
        let reads = reads(&server, commit).await;
        println!("{queries} queries: {reads} reads");
        assert!(reads <= 10 + 4 * queries, "{reads} reads for {queries} queries");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_are_read_together_each_get_their_own_answer() {
    let server = Server::start();
    let store = connect(&server.url()).await.unwrap();
    // Together they are several pages.
    let value = |key: u8| key.is_multiple_of(2).then(|| vec![key; 1 << 20]);
    let rows = (0..24).filter_map(|key| Some(RowChange::Put(vec![key], value(key)?)));
    store.commit(Epoch::VISITOR, vec![Write::rows(rows.collect())]).await.unwrap();
    sql(&server, r"UPDATE redrive.redrive_rows SET checksum = 0 WHERE key = '\x04'").await;
    let check = async |key: u8| match (&store as &dyn Reader).row(&[key]).await {
        Ok(found) => assert!(key != 4 && found == value(key), "row {key}"),
        Err(error) => assert!(key == 4 && error.to_string().contains("checksum"), "row {key}: {error}"),
    };
    join_all((0..24).rev().chain(0..24).map(check)).await;
}
