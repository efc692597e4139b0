//! From format 1 to this build's: an engine upgrades a store, and nothing else does.

use std::fs;
use std::time::Duration;

use futures::TryStreamExt;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use redrive::admin::{Admin, Filter};
use redrive::store::{Epoch, FORMAT, Item, Reader, RowChange, Store, Write, copy, dump, format_of};
use redrive::{Engine, Error, MemoryStore, Role, StoreError};
use redrive_testkit::{DeployCheck, FakeDisk};

use crate::app::Outside;
use crate::fill::open_file;
use crate::finish::{finish, open_mended};
use crate::golden::{disk, golden};

/// Among the shapes, the empty name and the number 0.
const MARKER: [u8; 10] = [6, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// The number by which release 1 accepts or refuses a file, and the one in the marker.
async fn formats(bytes: Vec<u8>) -> [u64; 2] {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &bytes).unwrap();
    let database = Database::open(&file).unwrap();
    let table = database.begin_read().unwrap().open_table(TableDefinition::<&str, u64>::new("redrive"));
    let in_file = table.unwrap().get("format").unwrap().unwrap().value();
    [in_file, format_of(&open_file(&FakeDisk::holding(0, bytes)).await).await.unwrap()]
}

async fn items(store: &impl Store) -> Vec<Item> {
    dump(store.freeze().await.unwrap()).try_concat().await.unwrap()
}

async fn open_and_shut(store: impl Store) -> Result<(), Error> {
    open_mended(store, &Outside::default()).await?.0.shutdown(Duration::ZERO).await
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_at_any_point_of_the_upgrade_leaves_one_format_or_the_other() {
    let keys = fs::read_to_string(golden(1, "keys.txt")).unwrap();
    let mut seen = Vec::new();
    for operations in 0.. {
        let disk = FakeDisk::holding(operations, disk(1).bytes());
        let store = open_file(&disk).await;
        let epoch = store.acquire().await.unwrap().unwrap();
        disk.cut_power_after(operations as usize);
        let upgraded = redrive::internal::core::store::upgrade(&store, epoch).await.is_ok();
        disk.cut_power();
        drop(store);
        disk.restore_power();

        let found = formats(disk.bytes()).await;
        assert!(found == [FORMAT; 2] || (found == [1; 2] && !upgraded), "{found:?} after {operations}");
        seen.push(found[0]);
        finish(open_file(&disk).await, 1, &keys).await;
        assert_eq!(formats(disk.bytes()).await, [FORMAT; 2]);
        if upgraded {
            break;
        }
    }
    assert!(seen.contains(&1), "{seen:?}");
}

#[tokio::test(start_paused = true)]
async fn looking_and_backing_up_keep_the_format() {
    let (disk, folder) = (disk(1), tempfile::tempdir().unwrap());
    for format in [1, FORMAT] {
        let (admin, backup) =
            (Admin::of_store(open_file(&disk).await), folder.path().join(format.to_string()));
        for run in admin.runs(&Filter::default(), None, usize::MAX).await.unwrap() {
            admin.run(&run.address).await.unwrap();
        }
        assert_eq!(admin.verify(|_| {}).await.unwrap().damage, [""; 0]);
        DeployCheck::new(Outside::default().builder()).run(&admin).await.unwrap();
        admin.compact().await.unwrap();
        admin.backup(&backup, |_| {}).await.unwrap();
        drop(admin);
        assert_eq!(formats(disk.bytes()).await, [format; 2]);
        assert_eq!(formats(fs::read(backup).unwrap()).await, [format; 2]);
        open_and_shut(open_file(&disk).await).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_upgrades_only_once_it_holds_the_store() {
    let store = MemoryStore::new();
    let older_engine = store.clone();
    older_engine.acquire().await.unwrap().unwrap();
    let standby = Engine::builder().open_store(store.clone()).await.unwrap();
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(format_of(&store).await, Ok(1));

    older_engine.close().await.unwrap();
    standby.wait_for_role(Role::Active).await.unwrap();
    // Release 1 reads this row as a plan's shape, and refuses its first byte.
    assert_eq!((&store as &dyn Reader).row(&MARKER).await, Ok(Some(vec![2, 0, 0, 0, 0, 0, 0, 0, 2])));
}

#[tokio::test(start_paused = true)]
async fn a_newer_marker_is_refused_in_any_store_and_nothing_is_changed() {
    let store = MemoryStore::new();
    let newer = RowChange::Put(MARKER.to_vec(), vec![2, 0, 0, 0, 0, 0, 0, 0, 99]);
    store.commit(Epoch::VISITOR, vec![Write::rows(vec![newer])]).await.unwrap();
    let before = items(&store).await;
    let refusal = open_and_shut(store.clone()).await.unwrap_err();
    assert!(matches!(refusal, Error::Store(StoreError::NewerFormat { found: 99, .. })), "{refusal}");
    assert_eq!(items(&store).await, before);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_an_engine_only_marked_can_still_be_filled() {
    let target = MemoryStore::new();
    Engine::builder().open_store(target.clone()).await.unwrap().shutdown(Duration::ZERO).await.unwrap();
    let source = open_file(&disk(1)).await;
    copy(source.freeze().await.unwrap(), &target, |_| {}).await.unwrap();
    assert_eq!(items(&target).await.len(), items(&source).await.len() + 1);
}
