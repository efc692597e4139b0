//! A store on a file or on PostgreSQL, for the same test of the console on each.

use std::process::Command;
use std::time::Duration;

use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::{Builder, Engine};

use crate::console::Console;
use crate::server::Server;
use crate::shop::{Shop, stock};
use crate::support::{FILE, Running, Site};

const APPLICATION: &str = "REDRIVE_TEST_APPLICATION";

pub struct Desk {
    pub site: Site,
    /// The file's path, or the URL.
    pub store: String,
    _server: Option<Server>,
}

async fn open(store: &str, builder: Builder, lease: Duration) -> Engine {
    if !store.contains("://") {
        return builder.open(store).await.unwrap();
    }
    let store = PostgresStore::connect(store, PostgresOptions::default().lease(lease)).await.unwrap();
    builder.open_store(store).await.unwrap()
}

/// Never returns in the process that [`Desk::start_application`] starts.
pub async fn be_the_application_if_asked() {
    let Ok(store) = std::env::var(APPLICATION) else { return };
    let engine = open(&store, Shop::default().builder(), Duration::from_secs(3)).await;
    if engine.health().is_healthy() {
        stock(&engine).await;
    }
    println!("the application is up");
    std::future::pending().await
}

impl Desk {
    pub fn on_a_file() -> Self {
        let site = Site::empty();
        Self { store: site.path(FILE).to_str().unwrap().to_owned(), site, _server: None }
    }

    pub fn on_postgres() -> Self {
        let server = Server::start();
        Self { site: Site::empty(), store: server.url(), _server: Some(server) }
    }

    /// The server takes no connection without TLS.
    pub fn on_postgres_with_tls() -> Self {
        let server = Server::start();
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout data/server.key";
        server.run("openssl", &format!("req -x509 {key} -subj /CN=localhost -out data/server.crt"));
        let rule = "hostssl all all 127.0.0.1/32 scram-sha-256";
        std::fs::write(server.folder().join("data/pg_hba.conf"), rule).unwrap();
        server.restart_with("ssl = on");
        Self {
            site: Site::empty(),
            store: format!("{}?sslmode=require", server.url()),
            _server: Some(server),
        }
    }

    pub fn both() -> [Self; 2] {
        [Self::on_a_file(), Self::on_postgres()]
    }

    pub async fn open(&self, builder: Builder) -> Engine {
        open(&self.store, builder, Duration::from_secs(10)).await
    }

    pub async fn open_shop(&self) -> Engine {
        self.open(self.site.shop.builder()).await
    }

    pub async fn stocked(&self) -> (Engine, Console) {
        let engine = self.open_shop().await;
        stock(&engine).await;
        (engine, self.console())
    }

    pub fn console(&self) -> Console {
        Console::start(&self.site, &[&self.store])
    }

    /// Runs the shop in a process of its own, by running the present test again.
    pub fn start_application(&self) -> Running {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture", "--ignored"]);
        let mut application = Running::start(command.env(APPLICATION, &self.store));
        application.line_with("the application is up");
        application
    }

    /// What has been done or refused, the latest first.
    pub fn actions(&self) -> Vec<String> {
        let actions = self.site.json(&["actions", &self.store]);
        actions.iter().map(|record| record["action"].as_str().unwrap().to_owned()).collect()
    }
}
