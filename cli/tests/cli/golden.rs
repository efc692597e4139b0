//! The golden export and the golden PostgreSQL store of each format, which hold what its file does.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::store::{
    Epoch, FileOptions, FileStore, Found, Item, Read, Reader, Store, StoreError, StoreFuture, Verdicts, Write,
};
use tokio::runtime::{Builder, Runtime};

use crate::console::Console;
use crate::finish::finish;
use crate::server::{Server, program};
use crate::support::{FILE, Site, assert_has};

/// The newest format that has golden files.
const LAST_PINNED: u64 = 2;

fn golden(format: u64, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/format/golden/{format}/{name}"))
}

fn text(format: u64, name: &str) -> String {
    fs::read_to_string(golden(format, name)).unwrap()
}

/// What this build exports from the golden file.
fn export_of_file(format: u64) -> String {
    let site = Site::empty();
    fs::copy(golden(format, "store.redrive"), site.path(FILE)).unwrap();
    site.ok(&["export", FILE])
}

#[tokio::test(start_paused = true)]
async fn an_export_of_each_format_is_imported_whole_and_its_runs_finish() {
    for format in 1..=LAST_PINNED {
        let site = Site::empty();
        site.write("lines", text(format, "export.jsonl"));
        site.ok(&["import", "lines", FILE]);
        assert!(site.ok(&["export", FILE]) == export_of_file(format));
        assert!(export_of_file(format).lines().next() == text(format, "export.jsonl").lines().next());
        let store = FileStore::open(site.path(FILE), FileOptions::default().inline(true)).await.unwrap();
        finish(store, format, &text(format, "keys.txt")).await;
    }
}

#[test]
fn a_store_of_format_1_takes_a_plain_skip_and_says_that_a_new_repair_must_wait() {
    let site = Site::empty();
    fs::copy(golden(1, "store.redrive"), site.path(FILE)).unwrap();
    let amend = ["amend", FILE, "checkout", "sleeping", "--patch", r#"{"charge": 1}"#];
    site.refuses(&amend, "upgrades the store");
    assert_has(&site.ok(&[&amend[..], &["--dry-run"]].concat()), "note: it cannot be done yet");

    assert_has(&site.ok(&["retry", FILE, "checkout", "child-stuck"]), "stored for the next engine");
    let console = Console::start(&site, &[FILE]);
    let (_, answer) = console.press("show?family=saga&type=checkout&id=stuck", "Skip", "");
    assert_has(&answer, "stored for the next engine");
    assert!(site.ok(&["export", FILE]).lines().next() == text(1, "export.jsonl").lines().next());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_of_each_format_opens_whole_and_its_runs_finish() {
    for format in 1..=LAST_PINNED {
        let (server, site) = (Server::start(), Site::empty());
        let mut psql = std::process::Command::new(program("psql"));
        psql.args([&server.url(), "--set=ON_ERROR_STOP=1", "--file"]).arg(golden(format, "postgres.sql"));
        let loaded = psql.output().unwrap();
        assert!(loaded.status.success(), "{}", String::from_utf8_lossy(&loaded.stderr));
        assert!(site.ok(&["export", &server.url()]) == export_of_file(format));

        let network = Runtime::new().unwrap();
        let store = network.block_on(PostgresStore::connect(&server.url(), PostgresOptions::default()));
        let store = Inline(Arc::new(store.unwrap()), network.handle().clone());
        let paused = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        paused.block_on(finish(store, format, &text(format, "keys.txt")));
    }
}

/// Blocks while the server answers on another runtime, so that no virtual time passes meanwhile.
struct Inline<S: ?Sized>(Arc<S>, tokio::runtime::Handle);

impl<S: Reader + ?Sized> Inline<S> {
    fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&S) -> StoreFuture<'_, T> + Send + 'static,
    ) -> StoreFuture<'_, T> {
        let (store, (answer, answered)) = (self.0.clone(), std::sync::mpsc::channel());
        self.1.spawn(async move { drop(answer.send(call(&store).await)) });
        Box::pin(std::future::ready(answered.recv().unwrap_or(Err(StoreError::Closed))))
    }
}

impl<S: Reader + ?Sized> Reader for Inline<S> {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        self.run(|store| store.read(read))
    }
}

impl Store for Inline<PostgresStore> {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        self.run(Store::acquire)
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        self.run(move |store| store.commit(epoch, writes))
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        let (frozen, network) = (self.run(Store::freeze), self.1.clone());
        Box::pin(async { Ok(Arc::new(Inline(frozen.await?, network)) as Arc<dyn Reader>) })
    }

    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        self.run(|store| store.restore(items))
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        self.run(Store::close)
    }
}
