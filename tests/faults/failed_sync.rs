//! A sync that fails on a real disk. Linux then keeps the pages readable, and never writes them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io};

use redrive::admin::Admin;
use redrive::store::{Disk, Epoch, FileStore, Reader, Store, StoreError, StreamWrite, Write};
use redrive::{Address, Codec, Engine, Error, EventData, Family, FileOptions, Payload, Timestamp};

use crate::thin_disk::ThinDisk;

const EVENTS_PER_COMMIT: u64 = 50;
const COMMITS_AFTERWARDS: u64 = 10;

fn address() -> Address {
    Address::new(Family::Entity, "thing", "only")
}

async fn open(file: &Path) -> FileStore {
    FileStore::open(file, FileOptions::default()).await.unwrap()
}

/// An engine raises the file's format, so that commits go to a ring. Without one, each is a checkpoint.
async fn make(file: &Path, with_ring: bool) {
    if with_ring {
        Engine::builder().open(file).await.unwrap().shutdown(Duration::ZERO).await.unwrap();
    }
    open(file).await.close().await.unwrap();
}

async fn sequence(store: &dyn Reader) -> Result<u64, StoreError> {
    Ok(store.head(&address()).await?.map_or(0, |head| head.sequence))
}

/// Returns the number of the last event.
async fn commit(store: &FileStore) -> Result<u64, StoreError> {
    let before = sequence(store).await?;
    let event = EventData::new("E", Payload::new(Codec::Postcard, 1, vec![7; 1000]));
    let events = vec![event; EVENTS_PER_COMMIT as usize];
    let stream = StreamWrite::append(address(), before, Timestamp::default(), events);
    store.commit(Epoch::VISITOR, vec![Write { stream: Some(stream), rows: Vec::new() }]).await?.remove(0)?;
    Ok(before + EVENTS_PER_COMMIT)
}

async fn write_on(store: &FileStore) -> u64 {
    for _ in 0..COMMITS_AFTERWARDS {
        commit(store).await.unwrap();
    }
    sequence(store).await.unwrap()
}

async fn check_after_remount(disk: &ThinDisk, acknowledged: u64) {
    disk.remount();
    let store: &dyn Reader = &open(&disk.file()).await;
    let events = store.events(&address(), 1..=acknowledged, usize::MAX).await.unwrap().items;
    assert!(events.iter().map(|event| event.sequence).eq(1..=acknowledged));
}

#[tokio::test]
#[ignore = "needs root, to mount a file system"]
async fn on_ext4_a_process_that_saw_its_syncs_fail_builds_on_nothing_that_was_lost() {
    let cases = [(1, false, false), (5, false, true), (1, true, true)];
    for (with_ring, (failures, reopened_while_full, evicted)) in
        [false, true].into_iter().flat_map(|with_ring| cases.map(|case| (with_ring, case)))
    {
        let disk = ThinDisk::mount();
        make(&disk.file(), with_ring).await;
        let mut store = open(&disk.file()).await;
        let mut before = write_on(&store).await;
        disk.fill();
        // The ring has its space already, so only the next checkpoint fails.
        while let Ok(acknowledged) = commit(&store).await {
            assert!(with_ring);
            before = acknowledged;
        }
        assert!(sequence(&store).await.unwrap() >= before, "a full disk can still be read");
        for _ in 1..failures {
            commit(&store).await.unwrap_err();
            assert!(sequence(&store).await.unwrap() >= before, "a full disk can still be read");
        }
        if reopened_while_full {
            drop(store);
            store = open(&disk.file()).await;
        }
        if evicted {
            disk.evict();
        }
        disk.free();
        let acknowledged = write_on(&store).await;
        store.close().await.unwrap();
        drop(store);
        check_after_remount(&disk, acknowledged).await;
    }
}

/// The file as a process has it that is killed, once `doomed` is set, as it comes to sync a commit.
#[derive(Debug)]
struct Killed {
    file: File,
    doomed: Arc<AtomicBool>,
    committing: AtomicBool,
    dead: AtomicBool,
}

impl Killed {
    fn file(&self) -> io::Result<&File> {
        if self.dead.load(Ordering::Relaxed) { Err(io::Error::other("killed")) } else { Ok(&self.file) }
    }
}

impl Disk for Killed {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file()?.metadata()?.len())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file()?.set_len(size)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file()?.read_exact_at(buffer, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.committing.fetch_or(self.doomed.load(Ordering::Relaxed), Ordering::Relaxed);
        self.file()?.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.dead.fetch_or(self.committing.load(Ordering::Relaxed), Ordering::Relaxed);
        self.file()?.sync_data()
    }
}

/// Leaves a whole commit in the cache of a full disk. Returns the last event before it.
async fn die_before_a_sync(disk: &ThinDisk) -> u64 {
    make(&disk.file(), false).await;
    let file = File::options().read(true).write(true).open(disk.file()).unwrap();
    let doomed = Arc::new(AtomicBool::new(false));
    let killed = Killed { file, doomed: doomed.clone(), committing: false.into(), dead: false.into() };
    let store = FileStore::open_on(killed, FileOptions::default()).await.unwrap();
    let acknowledged = write_on(&store).await;
    disk.fill();
    doomed.store(true, Ordering::Relaxed);
    commit(&store).await.unwrap_err();
    acknowledged
}

#[tokio::test]
#[ignore = "needs root, to mount a file system"]
async fn on_ext4_a_new_process_builds_on_nothing_that_was_lost() {
    const FILE: &str = "REDRIVE_FILE_TO_WRITE_ON";
    if let Some(file) = env::var_os(FILE) {
        let store = open(file.as_ref()).await;
        write_on(&store).await;
        return store.close().await.unwrap();
    }
    for looked_at_while_full in [false, true] {
        let disk = ThinDisk::mount();
        let before = die_before_a_sync(&disk).await;
        if looked_at_while_full {
            // It cannot tell whether the last commit was acknowledged, so it must not drop it.
            let looked = Admin::open(disk.file(), FileOptions::default()).await;
            assert!(matches!(looked, Err(Error::Store(StoreError::Full { .. }))), "{looked:?}");
        } else {
            // Linux reports a failure once, so no later process hears of this one.
            File::open(disk.file()).unwrap().sync_data().unwrap_err();
        }
        disk.free();
        let mut process = Command::new(env::current_exe().unwrap());
        process.args(["--ignored", "on_ext4_a_new_process"]).env(FILE, disk.file());
        let output = process.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        check_after_remount(&disk, before + (1 + COMMITS_AFTERWARDS) * EVENTS_PER_COMMIT).await;
    }
}
