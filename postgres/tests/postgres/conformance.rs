//! The suite that every store passes, and the comparison with the memory store.

use std::cell::Cell;

use redrive_testkit::conformance;

use crate::{Server, connect};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_postgres_store_conforms() {
    let (server, made) = (Server::start(), Cell::new(0));
    let url = || format!("{}?schema=case{}", server.url(), made.replace(made.get() + 1));
    conformance::run(async || connect(&url()).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_postgres_store_answers_as_the_memory_store_does_across_reopens() {
    let server = Server::start();
    for seed in 0..3 {
        let url = format!("{}?schema=seed{seed}", server.url());
        conformance::compare(seed, 200, false, async || connect(&url).await.unwrap()).await;
    }
}
