//! PgBouncer in transaction mode, which hands each transaction to any of a few server connections.

use std::cell::Cell;
use std::process::{Child, Stdio};
use std::time::Duration;

use futures::future::try_join_all;
use redrive::{Engine, Role};
use redrive_testkit::conformance;

use crate::server::{PASSWORD, free_port};
use crate::{Count, Server, add_one, connect, eventually};

struct Pooler {
    process: Child,
    url: String,
}

impl Pooler {
    async fn start(server: &Server) -> Self {
        let port = free_port();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = plain\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = 6\nserver_round_robin = 1\n",
            server.port
        );
        std::fs::write(server.folder().join("pooler.ini"), settings).unwrap();
        std::fs::write(server.folder().join("users"), format!("\"ada\" \"{PASSWORD}\"\n")).unwrap();
        let process = server.command("pgbouncer", "pooler.ini").stderr(Stdio::null()).spawn();
        let pooler = Self {
            process: process.expect("install pgbouncer"),
            url: format!("{}?port={port}", server.url()),
        };
        eventually(async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
        pooler
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn the_store_conforms_behind_a_pooler() {
    let (server, made) = (Server::start(), Cell::new(0));
    let pooler = Pooler::start(&server).await;
    let url = || format!("{}&schema=case{}", pooler.url, made.replace(made.get() + 1));
    conformance::run(async || connect(&url()).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn engines_serve_and_take_over_behind_a_pooler() {
    let server = Server::start();
    let pooler = Pooler::start(&server).await;
    let active = Engine::builder().open_postgres(&pooler.url).await.unwrap();
    let standby = Engine::builder().open_postgres(&pooler.url).await.unwrap();
    let counts = active.records::<Count>();
    for _ in 0..3 {
        let ids = Vec::from_iter((0..200).map(|id| id.to_string()));
        try_join_all(ids.iter().map(|id| counts.update(id, |count| count.0 += 1))).await.unwrap();
    }
    active.shutdown(Duration::ZERO).await.unwrap();
    standby.wait_for_role(Role::Active).await.unwrap();
    assert_eq!(standby.records::<Count>().get("199").await.unwrap().value, Some(Count(3)));
    assert_eq!(add_one(&standby).await.unwrap(), Some(Count(1)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn nodes_are_replaced_under_load_behind_a_pooler() {
    let server = Server::start();
    crate::cluster::deploy_under_load(&Pooler::start(&server).await.url, Duration::from_secs(2)).await;
}
