//! Syncs that fail as on Linux, and what failed commits cost.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use redrive::store::{Disk, Epoch, FileStore, RowChange, Store, StoreError, Write};
use redrive_testkit::FakeDisk;

use crate::power::highest;
use crate::tapped::{Access, Tapped};
use crate::{open_on, small, three_events};

const STREAMS: u64 = 20;

async fn commit(store: &FileStore, sequence: u64) -> Result<(), StoreError> {
    let writes = (0..STREAMS).map(|id| three_events(id, sequence)).collect();
    store.commit(Epoch::VISITOR, writes).await?.into_iter().collect()
}

/// Returns the last sequence number.
async fn write_on(store: &FileStore, commits: u64) -> u64 {
    for _ in 0..commits {
        commit(store, highest(store, 0).await).await.unwrap();
    }
    highest(store, 0).await
}

async fn check_after_a_power_cut(disk: &FakeDisk, store: FileStore, acknowledged: u64, seed: u64) {
    disk.cut_power();
    drop(store);
    disk.restore_power();
    let store = FileStore::open_on(disk.clone(), small()).await;
    let store = store.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    for id in 0..STREAMS {
        assert_eq!(highest(&store, id).await, acknowledged, "seed {seed}");
    }
}

#[test]
fn the_fake_disk_shows_what_a_failed_sync_lost_until_the_power_is_cut() {
    let lost = (0..20).filter(|seed| {
        let disk = FakeDisk::holding(*seed, vec![1; 4096]);
        disk.write(0, &[2; 4096]).unwrap();
        disk.fail_syncs(0..1);
        disk.sync().unwrap_err();
        disk.sync().unwrap();
        assert_eq!(disk.bytes(), [2; 4096]);
        disk.restore_power();
        disk.bytes() == [1; 4096]
    });
    assert!((1..20).contains(&lost.count()));
}

/// The first failure is a commit's. The second strikes the mending, at each of its syncs in turn.
#[tokio::test]
async fn a_process_builds_on_nothing_that_its_failed_syncs_lost() {
    for seed in 0..40 {
        let (disk, second_failure) = (FakeDisk::new(seed), seed as usize % 8);
        let store = FileStore::open_on(disk.clone(), small().check_integrity(seed < 24)).await.unwrap();
        let before = write_on(&store, 3).await;
        disk.fail_syncs(0..2);
        commit(&store, before).await.unwrap_err();
        disk.fail_syncs(second_failure..second_failure + 1);
        while store.commit(Epoch::VISITOR, Vec::new()).await.is_err() {}
        disk.clear_planned_fault();

        assert_eq!(write_on(&store, 2).await, before + 6, "seed {seed}");
        check_after_a_power_cut(&disk, store, before + 6, seed).await;
    }
}

/// Opens a store for a process that is killed as it comes to its sync number `last_sync`. The
/// system then tries to write what the process left, fails, and tells nobody.
pub async fn live_until(disk: &FakeDisk, last_sync: usize, work: impl AsyncFnOnce(&FileStore)) {
    let (syncs, dead) = (AtomicUsize::new(0), AtomicBool::new(false));
    let mortal = Tapped::new(disk, move |access| {
        let dies = matches!(access, Access::Sync) && syncs.fetch_add(1, Ordering::Relaxed) == last_sync;
        let was_dead = dead.fetch_or(dies, Ordering::Relaxed);
        if dies || was_dead { Err(io::Error::other("killed")) } else { Ok(()) }
    });
    if let Ok(store) = FileStore::open_on(mortal, small()).await {
        work(&store).await;
    }
    disk.fail_syncs(0..1);
    disk.sync().unwrap_err();
}

#[tokio::test]
async fn a_new_process_builds_on_nothing_that_a_killed_one_left_unsynced() {
    for seed in 0..72 {
        let disk = FakeDisk::new(seed);
        open_on(&disk).await.close().await.unwrap();
        let mut acknowledged = 0;
        live_until(&disk, 4, async |store| {
            while commit(store, acknowledged).await.is_ok() {
                acknowledged += 3;
            }
        })
        .await;
        if seed % 3 == 1 {
            live_until(&disk, seed as usize / 3 % 6, async |_| {}).await;
        } else if seed % 3 == 2 {
            // Release 1 leaves no list.
            disk.write(512, &[0; 3584]).unwrap();
        }

        let store = FileStore::open_on(disk.clone(), small().check_integrity(seed % 2 == 0)).await.unwrap();
        let last = write_on(&store, 2).await;
        assert!(last >= acknowledged + 6, "seed {seed}");
        check_after_a_power_cut(&disk, store, last, seed).await;
    }
}

#[tokio::test]
async fn nor_when_that_was_more_pages_than_a_header_can_list() {
    // The commit makes the file grow, which takes some syncs before its own.
    for last_sync in 2..20 {
        let disk = FakeDisk::new(1);
        open_on(&disk).await.close().await.unwrap();
        live_until(&disk, last_sync, async |store| {
            let writes = (STREAMS..9000).map(|id| three_events(id, 0)).collect();
            let _ = store.commit(Epoch::VISITOR, writes).await;
        })
        .await;
        // A list that did not fit has a checksum and a length of two bytes, and nothing after them.
        let list = disk.bytes()[512..4096].to_vec();
        if list[4] >= 0x80 && list[6..].iter().all(|byte| *byte == 0) {
            let store = open_on(&disk).await;
            let last = write_on(&store, 1).await;
            return check_after_a_power_cut(&disk, store, last, 1).await;
        }
    }
    panic!("no process died with such a commit unsynced");
}

#[tokio::test]
async fn recovery_writes_again_only_the_last_commit() {
    let (disk, written) = (FakeDisk::new(0), Arc::new(AtomicUsize::new(0)));
    let store = open_on(&disk).await;
    write_on(&store, 100).await;
    let (crashed, counter) = (FakeDisk::holding(0, disk.bytes()), written.clone());
    let tapped = Tapped::new(&crashed, move |access| {
        if let Access::Write(bytes) = access {
            counter.fetch_add(bytes, Ordering::Relaxed);
        }
        Ok(())
    });
    let _recovered = FileStore::open_on(tapped, small()).await.unwrap();
    assert!(written.load(Ordering::Relaxed) < disk.bytes().len() / 10, "{written:?}");
}

fn large() -> Vec<Write> {
    vec![Write::rows(vec![RowChange::Put(vec![40], vec![7; 200_000])])]
}

#[tokio::test]
async fn a_small_commit_lands_on_a_disk_that_has_no_room_for_a_large_one() {
    let disk = Tapped::new(&FakeDisk::new(0), |access| match access {
        Access::Write(200_000..) => Err(ErrorKind::StorageFull.into()),
        _ => Ok(()),
    });
    let store = FileStore::open_on(disk, small()).await.unwrap();
    store.commit(Epoch::VISITOR, large()).await.unwrap_err();
    assert_eq!(write_on(&store, 1).await, 3);
}

#[tokio::test]
async fn a_full_disk_is_not_read_whole_for_each_commit_that_fails_and_it_still_opens() {
    let (disk, read) = (FakeDisk::new(0), Arc::new(AtomicUsize::new(0)));
    let tapped = Tapped::new(&disk, {
        let read = read.clone();
        move |access| {
            if let Access::Read(bytes) = access {
                read.fetch_add(bytes, Ordering::Relaxed);
            }
            Ok(())
        }
    });
    let store = FileStore::open_on(tapped.clone(), small()).await.unwrap();
    let sequence = write_on(&store, 60).await;
    disk.set_full(true);

    read.store(0, Ordering::Relaxed);
    assert!(matches!(store.commit(Epoch::VISITOR, large()).await, Err(StoreError::Full { .. })));
    let first = read.swap(0, Ordering::Relaxed);
    for _ in 0..100 {
        assert!(matches!(store.commit(Epoch::VISITOR, large()).await, Err(StoreError::Full { .. })));
    }
    let each = read.load(Ordering::Relaxed) / 100;
    assert!(each < first / 8, "the first failure read {first} bytes, and each later one {each}");

    let crashed = FakeDisk::holding(0, disk.bytes());
    crashed.set_full(true);
    assert_eq!(highest(&open_on(&crashed).await, 0).await, sequence);

    disk.set_full(false);
    store.commit(Epoch::VISITOR, large()).await.unwrap();
}
