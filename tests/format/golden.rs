//! The stores under `golden/`, one folder for each format. Their files are never changed.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use redrive::admin::{Admin, Filter};
use redrive::store::FORMAT;
use redrive::{Engine, Status};
use redrive_testkit::{FakeDisk, VirtualClock};

use crate::app::Outside;
use crate::fill::{fill, open_file};
use crate::finish::finish;
use crate::vault::{Vault, keyring};
use crate::{expiry, relay};

/// The newest format that has golden files.
const LAST_PINNED: u64 = 2;

pub fn golden(format: u64, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/format/golden/{format}/{name}"))
}

pub fn disk(format: u64) -> FakeDisk {
    FakeDisk::holding(0, fs::read(golden(format, "store.redrive")).unwrap())
}

/// Each run's status and history, which would differ if a record were read as one of another kind.
async fn histories(admin: Admin) -> String {
    let mut text = String::new();
    for run in admin.runs(&Filter::default(), None, usize::MAX).await.unwrap() {
        writeln!(text, "{}: {}", run.address, run.status).unwrap();
        for entry in admin.run(&run.address).await.unwrap().history {
            writeln!(text, "  {} {}", entry.node.unwrap_or_default(), entry.event).unwrap();
        }
    }
    text
}

async fn open_sealed(vault: &Vault, disk: &FakeDisk) -> Engine {
    let builder = vault.builder().sealer(keyring("a")).clock(VirtualClock::default());
    builder.open_store(open_file(disk).await).await.unwrap()
}

/// A closed file that has every sort of sealed value.
async fn fill_sealed() -> Vec<u8> {
    let disk = FakeDisk::new(0);
    let engine = open_sealed(&Vault::default(), &disk).await;
    Vault::fill(&engine).await;
    engine.shutdown(Duration::ZERO).await.unwrap();
    disk.bytes()
}

async fn finish_sealed(bytes: Vec<u8>) {
    let vault = Vault::default();
    vault.finish(&open_sealed(&vault, &FakeDisk::holding(0, bytes)).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_file_of_each_format_opens_whole_and_its_runs_finish() {
    for format in 1..=LAST_PINNED {
        let read = |name| fs::read_to_string(golden(format, name)).unwrap();
        assert_eq!(histories(Admin::of_store(open_file(&disk(format)).await)).await, read("histories.txt"));
        finish(open_file(&disk(format)).await, format, &read("keys.txt")).await;
        if format > 1 {
            let bytes = |name| fs::read(golden(format, name)).unwrap();
            finish_sealed(bytes("sealed.redrive")).await;
            relay::finish(bytes("cluster.redrive")).await;
            expiry::finish(bytes("upgraded.redrive")).await;
        }
    }
}

/// With `REDRIVE_GOLDEN` set to a folder, it also leaves the files of a new format there.
#[tokio::test(start_paused = true)]
async fn a_file_that_this_build_writes_has_runs_in_every_status_and_finishes() {
    let outside = Outside::default();
    let bytes = fill(&outside).await;
    let keys: String =
        outside.keys.lock().unwrap().iter().map(|key| format!("{}\n", key.escape_default())).collect();
    let open = async || open_file(&FakeDisk::holding(0, bytes.clone())).await;
    let histories = histories(Admin::of_store(open().await)).await;
    for status in Status::ALL {
        assert!(histories.contains(&format!("\": {status}\n")), "no run is {status}");
    }
    finish(open().await, FORMAT, &keys).await;
    let sealed = fill_sealed().await;
    finish_sealed(sealed.clone()).await;
    let cluster = relay::fill().await;
    relay::finish(cluster.clone()).await;
    let upgraded = expiry::fill().await;
    expiry::finish(upgraded.clone()).await;

    if let Some(folder) = std::env::var_os("REDRIVE_GOLDEN").map(PathBuf::from) {
        fs::write(folder.join("store.redrive"), &bytes).unwrap();
        fs::write(folder.join("histories.txt"), histories).unwrap();
        fs::write(folder.join("keys.txt"), keys).unwrap();
        fs::write(folder.join("sealed.redrive"), sealed).unwrap();
        fs::write(folder.join("cluster.redrive"), cluster).unwrap();
        fs::write(folder.join("upgraded.redrive"), upgraded).unwrap();
    }
}
