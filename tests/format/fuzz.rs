//! Records and keys that pass their checksums and make no sense, in every table of the file.
//!
//! `REDRIVE_MUTATIONS=20000 cargo test --release --test format fuzz` tries more of them.

use std::cell::Cell;
use std::time::Duration;
use std::{env, fs, panic};

use fastrand::Rng;
use redb::{Database, ReadableTable, TableDefinition};
use redrive::FileOptions;
use redrive::admin::{Admin, Filter};
use redrive::store::{FileStore, LogFilter, Offset, Reader, Store, StoreError};
use redrive_testkit::FakeDisk;

use crate::app::{DAY, Outside};
use crate::finish::open_mended;
use crate::golden::golden;

const INDEX: TableDefinition<&[u8], &[u8]> = TableDefinition::new("index");

thread_local!(static PANICS: Cell<u32> = const { Cell::new(0) });

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let place = rng.usize(..=bytes.len());
    let rest = (place + 1).min(bytes.len());
    match rng.u8(..6) {
        0 => bytes.truncate(place),
        1 => drop(bytes.drain(place..rest)),
        2 => drop(bytes.splice(place..rest, [rng.u8(..)])),
        3 => drop(bytes.splice(place..rest, [rng.u8(..8)])),
        // Huge lengths and counts, as postcard writes them.
        4 => drop(bytes.splice(place..rest, [0xFF, 0xFF, 0xFF, 0x7F])),
        _ => drop(bytes.splice(place..rest, [0xFF; 9].into_iter().chain([1]))),
    }
}

fn unsealed(sealed: &[u8]) -> Vec<u8> {
    sealed[..sealed.len() - 4].to_vec()
}

fn sealed(key: &[u8], value: &[u8]) -> Vec<u8> {
    [value, &crc32fast::hash(&[key, value].concat()).to_le_bytes()].concat()
}

/// The file, with one key or value changed.
fn mutant(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, original).unwrap();
    let database = Database::open(&file).unwrap();
    let transaction = database.begin_write().unwrap();
    let (records, tail) = (0..=(1 << 63) - 1, 1 << 63..=u64::MAX);
    if let Some(keys) = [records, tail].get(rng.usize(..4)).cloned() {
        let mut table = transaction.open_table(TableDefinition::<u64, &[u8]>::new("log")).unwrap();
        let entries =
            table.range(keys).unwrap().flatten().map(|(key, value)| (key.value(), unsealed(value.value())));
        let (key, mut value) = rng.choice(Vec::from_iter(entries)).unwrap();
        mutate(&mut value, rng);
        table.insert(key, &*sealed(&key.to_be_bytes(), &value)).unwrap();
    } else {
        let mut table = transaction.open_table(INDEX).unwrap();
        let entries = table
            .range(..)
            .unwrap()
            .flatten()
            .map(|(key, value)| (key.value().to_vec(), unsealed(value.value())));
        let (mut key, mut value) = rng.choice(Vec::from_iter(entries)).unwrap();
        table.remove(&*key).unwrap();
        mutate(if value.is_empty() || rng.u8(..4) == 0 { &mut key } else { &mut value }, rng);
        table.insert(&*key, &*sealed(&key, &value)).unwrap();
    }
    transaction.commit().unwrap();
    drop(database);
    fs::read(&file).unwrap()
}

/// Reads everything as an operator would, then runs an engine on it. Says if damage was reported.
async fn exercise(bytes: Vec<u8>) -> bool {
    let disk = FakeDisk::holding(0, bytes);
    let open = || FileStore::open_on(disk.clone(), FileOptions::default().inline(true));
    let Ok(store) = open().await else { return true };
    let admin = Admin::of_store(store);
    let damaged = admin.verify(|_| {}).await.map_or(true, |found| !found.damage.is_empty());
    for run in admin.runs(&Filter::default(), None, usize::MAX).await.unwrap_or_default() {
        let _ = admin.run(&run.address).await;
    }
    drop(admin);
    let outside = Outside { mended: true, ..Outside::default() };
    if let Ok((engine, clock)) = open_mended(open().await.unwrap(), &outside).await {
        clock.advance(Duration::from_secs(2)).await;
        clock.jump_to(clock.now() + DAY * 2);
        clock.advance(Duration::from_secs(2)).await;
        engine.shutdown(Duration::ZERO).await.unwrap();
    }
    damaged
}

/// Returns whether damage was reported, and the most memory that was in use.
fn measured(bytes: Vec<u8>) -> (bool, u64) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let mut damaged = false;
    let memory = allocation_counter::measure(|| damaged = runtime.block_on(exercise(bytes)));
    (damaged, memory.bytes_max)
}

#[tokio::test]
async fn a_tag_entry_that_leads_nowhere_new_is_an_error_and_not_a_loop() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::copy(golden(1, "store.redrive"), &file).unwrap();
    FileStore::open(&file, FileOptions::default()).await.unwrap().close().await.unwrap();
    let database = Database::open(&file).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut index = transaction.open_table(INDEX).unwrap();
    let key = [index.range(&b"t"[..]..).unwrap().next().unwrap().unwrap().0.value(), &[7]].concat();
    index.insert(&*key, &*sealed(&key, &[])).unwrap();
    drop(index);
    transaction.commit().unwrap();
    drop(database);

    let store = FileStore::open(&file, FileOptions::default()).await.unwrap();
    let large = LogFilter { kind: None, tag: Some("large".to_owned()) };
    let read = (&store as &dyn Reader).log(&large, Offset::START, 10).await;
    assert!(matches!(read, Err(StoreError::Damaged { .. })), "{read:?}");
}

#[test]
fn nonsense_causes_no_panic_and_no_allocation_out_of_proportion() {
    // The engine catches panics, so only the hook can tell that there was one.
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANICS.set(PANICS.get() + 1);
        print(info);
    }));
    let original = fs::read(golden(1, "store.redrive")).unwrap();
    let (damaged, usual) = measured(original.clone());
    assert!(!damaged);

    let count = env::var("REDRIVE_MUTATIONS").map_or(60, |count| count.parse().expect("a whole number"));
    let mut reported = 0;
    for seed in 0..count {
        let mutant = mutant(&original, &mut Rng::with_seed(seed));
        let (damaged, memory) = panic::catch_unwind(|| measured(mutant)).unwrap_or_default();
        assert_eq!(PANICS.get(), 0, "seed {seed} panicked");
        assert!(memory < usual + (4 << 20), "seed {seed} took {memory} bytes, against {usual}");
        reported += u64::from(damaged);
    }
    println!("{reported} of {count} mutations were reported as damage");
    assert!(reported > count / 3);
}
