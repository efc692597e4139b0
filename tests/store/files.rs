//! Files that must be refused, each in its own words, and left as they are.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use redrive::store::{FORMAT, FileOptions, FileStore, Reader, Store};
use redrive::{Engine, Error, StoreError};
use tempfile::TempDir;

use crate::{acquire, address, three_events};

fn scratch() -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("shop.redrive");
    (dir, path)
}

async fn make_store(path: &Path) {
    let store = FileStore::open(path, FileOptions::default()).await.unwrap();
    store.commit(acquire(&store).await, (0..200).map(|id| three_events(id, 0)).collect()).await.unwrap();
    store.close().await.unwrap();
}

async fn refusal(path: &Path) -> StoreError {
    let before = fs::read(path).unwrap();
    let Err(Error::Store(error)) = Engine::builder().open(path).await else { panic!("the file was opened") };
    assert!(fs::read(path).unwrap() == before, "the file was changed: {error}");
    assert!(error.to_string().contains("shop.redrive"), "{error}");
    error
}

fn set_in_redb(path: &Path, table: &str, value: u64) {
    let database = redb::Database::create(path).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(redb::TableDefinition::<&str, u64>::new(table))
        .unwrap()
        .insert("format", value)
        .unwrap();
    transaction.commit().unwrap();
}

#[tokio::test]
async fn an_empty_file_is_refused() {
    let (_dir, path) = scratch();
    fs::write(&path, "").unwrap();
    assert!(matches!(refusal(&path).await, StoreError::Empty { .. }));
}

#[tokio::test]
async fn a_file_is_refused_as_truncated_wherever_it_was_cut() {
    let (_dir, path) = scratch();
    make_store(&path).await;
    let whole = fs::read(&path).unwrap();
    // Its first nine bytes are what tells it from any other file.
    for length in [9, 100, 320, 4096, 10_000, whole.len() / 2, whole.len() - 4096, whole.len() - 1] {
        fs::write(&path, &whole[..length]).unwrap();
        let error = refusal(&path).await;
        assert!(matches!(error, StoreError::Truncated { .. }), "at {length} bytes: {error}");
    }
}

#[tokio::test]
async fn another_programs_file_is_refused() {
    let (_dir, path) = scratch();
    for content in
        [b"x".to_vec(), b"a short note\n".to_vec(), b"SQLite format 3\0".repeat(5000), vec![0; 100_000]]
    {
        fs::write(&path, content).unwrap();
        assert!(matches!(refusal(&path).await, StoreError::Foreign { .. }));
    }
    fs::remove_file(&path).unwrap();
    set_in_redb(&path, "someone else's", 1);
    assert!(matches!(refusal(&path).await, StoreError::Foreign { .. }));
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let (_dir, path) = scratch();
    make_store(&path).await;
    set_in_redb(&path, "redrive", FORMAT + 1);
    assert!(
        matches!(refusal(&path).await, StoreError::NewerFormat { found, supported: FORMAT, .. } if found == FORMAT + 1)
    );
}

#[tokio::test]
async fn a_file_in_use_is_refused_until_its_engine_has_shut_down() {
    let (_dir, path) = scratch();
    let engine = Engine::builder().open(&path).await.unwrap();
    let timers = engine.timers();
    assert!(matches!(refusal(&path).await, StoreError::Locked { .. }));

    engine.shutdown(Duration::ZERO).await.unwrap();
    let second = Engine::builder().open(&path).await.unwrap();
    assert!(matches!(timers.get("old handle").await, Err(Error::ShuttingDown)));
    assert_eq!(second.timers().get("new handle").await.unwrap(), None);
}

#[tokio::test]
async fn a_missing_file_or_folder_is_named_and_not_made() {
    let (dir, path) = scratch();
    let missing = FileStore::open(&path, FileOptions::default().create(false)).await.unwrap_err();
    assert!(matches!(missing, StoreError::Missing { .. }), "{missing}");
    let no_folder =
        FileStore::open(dir.path().join("absent/shop.redrive"), FileOptions::default()).await.unwrap_err();
    assert!(no_folder.to_string().contains("create the folder"), "{no_folder}");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn compaction_gives_back_the_space_of_removed_streams() {
    let (_dir, path) = scratch();
    let store = FileStore::open(&path, FileOptions::default()).await.unwrap();
    let epoch = acquire(&store).await;
    store.commit(epoch, (0..4000).map(|id| three_events(id, 0)).collect()).await.unwrap();
    let mut removals: Vec<_> = (0..3990).map(|id| three_events(id, 3)).collect();
    removals.iter_mut().flat_map(|write| &mut write.stream).for_each(|stream| stream.remove = true);
    store.commit(epoch, removals).await.unwrap();

    let frozen = store.freeze().await.unwrap();
    assert!(store.compact().await.unwrap_err().to_string().contains("backup"));
    drop(frozen);
    let before = fs::metadata(&path).unwrap().len();
    store.compact().await.unwrap();
    assert!(fs::metadata(&path).unwrap().len() < before / 4);
    assert_eq!((&store as &dyn Reader).events(&address(3999), 1..=3, 9).await.unwrap().items.len(), 3);
}
