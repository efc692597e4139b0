//! Connections that go silent without closing.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use redrive::Engine;
use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::store::{Epoch, KeyRange, Order, Reader, Store, StoreError};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::{Server, add_one, connect, eventually, has, put};

/// Passes bytes on to a server.
struct Proxy {
    url: String,
    silence: Arc<Notify>,
}

impl Proxy {
    async fn start(server: &Server) -> Self {
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.port);
        let url = format!("{}?port={}", server.url(), listener.local_addr().unwrap().port());
        let proxy = Self { url, silence: Arc::default() };
        let silence = proxy.silence.clone();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let silenced = silence.clone().notified_owned();
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                    tokio::select! {
                        biased;
                        () = silenced => std::future::pending().await,
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    }
                });
            }
        });
        proxy
    }

    /// They stay open and pass nothing more. New ones work.
    fn silence_open_connections(&self) {
        self.silence.notify_waiters();
    }

    async fn store(&self, timeout: Duration) -> PostgresStore {
        PostgresStore::connect(&self.url, PostgresOptions::default().timeout(timeout)).await.unwrap()
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn silenced_connections_cost_one_timeout_between_them() {
    let server = Server::start();
    let proxy = Proxy::start(&server).await;
    let store = proxy.store(Duration::from_secs(5)).await;
    // Reads of single rows would share one connection.
    let scan = async |_| {
        Ok((&store as &dyn Reader).rows(KeyRange::all(), Order::Ascending, 9).await?.items.len() == 1)
    };
    let read_on_all = async || -> Vec<Result<bool, StoreError>> { join_all((0..8).map(scan)).await };
    store.commit(Epoch::VISITOR, put("key")).await.unwrap();
    assert_eq!(read_on_all().await, vec![Ok(true); 8]);

    proxy.silence_open_connections();
    assert!(has(&store, "key").await.unwrap_err().to_string().contains("no answer came"));
    assert_eq!(read_on_all().await, vec![Ok(true); 8]);
    assert_eq!(store.commit(Epoch::VISITOR, put("more")).await, Ok(vec![Ok(())]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_engine_is_unhealthy_while_its_connections_are_silent() {
    let server = Server::start();
    let proxy = Proxy::start(&server).await;
    let engine = Engine::builder().open_store(proxy.store(Duration::from_secs(10)).await).await.unwrap();
    add_one(&engine).await.unwrap();

    proxy.silence_open_connections();
    let notice = eventually(async || (!engine.health().is_healthy()).then_some(()));
    let _ = tokio::join!(add_one(&engine), notice);
    eventually(async || add_one(&engine).await.ok()).await;
    eventually(async || engine.health().is_healthy().then_some(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_host_that_accepts_and_hangs_is_passed_over_once() {
    let (server, hung) = (Server::start(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let port = hung.local_addr().unwrap().port();
    let both =
        format!("{}?host=127.0.0.1,127.0.0.1&port={port},{}&connect_timeout=3", server.url(), server.port);
    let store = connect(&both).await.unwrap();
    store.commit(store.acquire().await.unwrap().unwrap(), put("key")).await.unwrap();
    let hung = hung.into_std().unwrap();
    assert_eq!(Vec::from_iter(hung.incoming().map_while(Result::ok)).len(), 1);

    let refusal = connect(&format!("{}?port={port}&connect_timeout=1", server.url())).await.unwrap_err();
    assert!(refusal.to_string().contains("connect_timeout"), "{refusal}");
}
