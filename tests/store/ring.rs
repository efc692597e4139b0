//! The ring, on a disk that fails and in a file that is damaged.

use std::io::ErrorKind;
use std::sync::Arc;

use parking_lot::Mutex;
use redrive::store::{Epoch, FileStore, KeyRange, RowChange, Store, StoreError, Write};
use redrive::{Codec, EventData, Payload};
use redrive_testkit::FakeDisk;

use crate::failed_syncs::live_until;
use crate::power::highest;
use crate::tapped::{Access, Tapped};
use crate::{disk_for_ring, open_on, small, three_events};

const PAGE: usize = 4096;
/// A commit to this many streams takes two of the small ring's six pages.
const STREAMS: u64 = 6;

async fn commit(store: &FileStore, sequence: u64) -> Result<(), StoreError> {
    let writes = (0..STREAMS).map(|id| three_events(id, sequence)).collect();
    store.commit(Epoch::VISITOR, writes).await?.into_iter().collect()
}

/// The sequence number that every stream is at.
async fn reached(store: &FileStore) -> u64 {
    let first = highest(store, 0).await;
    for id in 1..STREAMS {
        assert_eq!(highest(store, id).await, first, "part of a commit is missing");
    }
    first
}

async fn write_on(store: &FileStore, commits: u64) -> u64 {
    for _ in 0..commits {
        commit(store, reached(store).await).await.unwrap();
    }
    reached(store).await
}

/// Gives a file its ring, goes round it, and takes it out, twice. Stops at the first error.
async fn live(store: &FileStore, acknowledged: &mut u64) -> Result<(), StoreError> {
    for commits in 1..=14 {
        commit(store, *acknowledged).await?;
        *acknowledged += 3;
        if commits == 10 {
            store.compact().await?;
        }
    }
    store.close().await
}

async fn after_a_power_cut(disk: &FakeDisk, store: FileStore) -> FileStore {
    disk.cut_power();
    drop(store);
    disk.restore_power();
    open_on(disk).await
}

/// What the store shows now, and what is built on that, outlives a power cut.
async fn check_it_is_sound(disk: &FakeDisk, acknowledged: u64, case: u64) {
    let store = open_on(disk).await;
    let found = reached(&store).await;
    assert!(found == acknowledged || found == acknowledged + 3, "case {case}: {found} of {acknowledged}");
    let last = write_on(&store, case % 4).await;
    assert_eq!(reached(&after_a_power_cut(disk, store).await).await, last, "case {case}");
}

fn has_ring(bytes: &[u8]) -> bool {
    bytes.starts_with(b"redrive")
}

#[tokio::test]
async fn a_commit_in_the_ring_is_one_write_of_a_page_and_one_sync() {
    let accesses = Arc::new(Mutex::new(Vec::new()));
    let seen = accesses.clone();
    let disk = Tapped::new(&disk_for_ring(0).await, move |access| {
        seen.lock().push(access);
        Ok(())
    });
    let store = FileStore::open_on(disk, small()).await.unwrap();
    write_on(&store, 2).await;
    accesses.lock().clear();
    store.commit(Epoch::VISITOR, vec![three_events(0, 6)]).await.unwrap();
    assert!(matches!(accesses.lock()[..], [Access::Write(PAGE), Access::Sync]));
}

#[tokio::test]
async fn a_power_cut_at_any_point_of_a_rings_life_loses_nothing() {
    let empty = disk_for_ring(0).await.bytes();
    for case in 0.. {
        let (disk, mut acknowledged) = (FakeDisk::holding(case, empty.clone()), 0);
        let store = open_on(&disk).await;
        disk.cut_power_after(case as usize);
        let _ = live(&store, &mut acknowledged).await;
        if disk.has_power() {
            return assert!(case > 100 && !has_ring(&disk.bytes()));
        }
        drop(store);
        disk.restore_power();
        check_it_is_sound(&disk, acknowledged, case).await;
    }
}

#[tokio::test]
async fn nor_does_a_kill_before_any_sync_whose_writes_are_then_lost() {
    let empty = disk_for_ring(0).await.bytes();
    for case in 0..200 {
        let (disk, mut acknowledged) = (FakeDisk::holding(case, empty.clone()), 0);
        live_until(&disk, case as usize / 4, async |store| drop(live(store, &mut acknowledged).await)).await;
        check_it_is_sound(&disk, acknowledged, case).await;
    }
}

#[tokio::test]
async fn nor_does_any_sync_that_fails() {
    let empty = disk_for_ring(0).await.bytes();
    for case in 0..200 {
        let (disk, mut acknowledged) = (FakeDisk::holding(case, empty.clone()), 0);
        let (store, first) = (open_on(&disk).await, case as usize / 4);
        disk.fail_syncs(first..first + 1 + case as usize % 2);
        let failed = live(&store, &mut acknowledged).await.is_err();
        disk.clear_planned_fault();
        if failed {
            let seen = reached(&store).await;
            assert!(seen == acknowledged || seen == acknowledged + 3, "case {case}");
            acknowledged = write_on(&store, case % 3).await;
        }
        assert_eq!(reached(&after_a_power_cut(&disk, store).await).await, acknowledged, "case {case}");
    }
}

#[tokio::test]
async fn commits_go_on_where_there_is_no_room_for_a_ring() {
    let disk = Tapped::new(&disk_for_ring(0).await, |access| match access {
        Access::Write(32_768..) => Err(ErrorKind::StorageFull.into()),
        _ => Ok(()),
    });
    assert_eq!(write_on(&FileStore::open_on(disk, small()).await.unwrap(), 10).await, 30);
}

/// The file as a crash leaves it after each of so many commits.
async fn crashed_files(commits: usize) -> Vec<Vec<u8>> {
    let (disk, mut files) = (disk_for_ring(0).await, Vec::new());
    let store = open_on(&disk).await;
    for _ in 0..commits {
        write_on(&store, 1).await;
        files.push(disk.bytes());
    }
    files
}

#[tokio::test]
async fn a_flipped_bit_in_a_crashed_file_is_refused_or_costs_the_last_commit_alone() {
    let (files, mut rng, mut refused) = (crashed_files(12).await, fastrand::Rng::with_seed(1), 0);
    let count = std::env::var("REDRIVE_FLIPS").map_or(600, |count| count.parse().unwrap());
    for _ in 0..count {
        let last = rng.usize(3..files.len());
        // A page that one of the last four commits wrote.
        let writer = last - rng.usize(..4).min(last - 1);
        let page = |file: usize, start: usize| files[file].get(start..start + PAGE);
        let starts = (0..files[writer].len()).step_by(PAGE);
        let written = Vec::from_iter(starts.filter(|start| page(writer, *start) != page(writer - 1, *start)));
        let start = written[rng.usize(..written.len())];
        let reach = if rng.bool() { 348 } else { PAGE };
        let (place, mut damaged) = (start + rng.usize(..reach), files[last].clone());
        let Some(byte) = damaged.get_mut(place) else { continue };
        *byte ^= 1 << rng.u8(..8);
        match FileStore::open_on(FakeDisk::holding(0, damaged), small()).await {
            Ok(store) => {
                let lost = 3 * (last as u64 + 1) - reached(&store).await;
                let is_in_last_commit = page(last, start) != page(last - 1, start);
                assert!(
                    lost == 0 || (lost == 3 && is_in_last_commit),
                    "byte {place} of file {last} cost {lost}"
                );
            }
            Err(StoreError::Damaged { .. } | StoreError::Truncated { .. } | StoreError::Foreign { .. }) => {
                refused += 1
            }
            Err(other) => panic!("a flip at byte {place} gave an unclear error: {other}"),
        }
    }
    println!("{refused} of {count} flips in a crashed file were refused");
    assert!(refused > count / 5, "{refused}");
}

#[tokio::test]
async fn values_that_hold_the_rings_own_pages_are_never_taken_for_commits() {
    let files = crashed_files(12).await;
    let pages = |file: usize| files[file].chunks(PAGE);
    // What the last commit of another store wrote, in a later lap than this one reaches.
    let frames = pages(11).zip(pages(10)).filter(|(after, before)| after != before).map(|(after, _)| after);
    let frame = frames.collect::<Vec<_>>().concat();
    assert_eq!(frame.len(), 2 * PAGE);
    for padding in PAGE - 80..PAGE {
        let disk = FakeDisk::holding(0, files[1].clone());
        let store = open_on(&disk).await;
        write_on(&store, 1).await;
        let row = RowChange::Put(vec![40], [&vec![0; padding], &frame[..]].concat());
        store.commit(Epoch::VISITOR, vec![Write::rows(vec![row])]).await.unwrap();
        assert_eq!(reached(&after_a_power_cut(&disk, store).await).await, 9);
    }
}

#[tokio::test]
async fn what_was_erased_is_in_no_part_of_the_file_after_a_compaction() {
    const SECRET: &[u8] = b"a secret of some length";
    for commits_between in 0..5 {
        let disk = disk_for_ring(0).await;
        let holds_secret = || disk.bytes().windows(SECRET.len()).any(|window| window == SECRET);
        let store = open_on(&disk).await;
        write_on(&store, 2).await;
        let mut write = three_events(99, 0);
        write.stream.as_mut().unwrap().events[0] =
            EventData::new("E", Payload::new(Codec::Postcard, 1, SECRET.to_vec()));
        write.rows = vec![RowChange::Put(vec![40], SECRET.to_vec())];
        store.commit(Epoch::VISITOR, vec![write]).await.unwrap();
        write_on(&store, commits_between).await;
        let mut erasure = three_events(99, 3);
        erasure.stream.as_mut().unwrap().remove = true;
        erasure.rows = vec![RowChange::Delete(vec![40])];
        store.commit(Epoch::VISITOR, vec![erasure]).await.unwrap();

        assert!(holds_secret());
        store.compact().await.unwrap();
        assert!(!holds_secret(), "with {commits_between} commits between");
    }
}

/// Release 1 has redb repair a file before it reads the format.
#[tokio::test]
async fn redb_alone_refuses_a_file_with_a_ring_and_changes_nothing() {
    let (crashed, file) = (crashed_files(3).await.remove(2), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, &crashed).unwrap();
    assert!(redb::ReadOnlyDatabase::open(&file).is_err() && redb::Database::create(&file).is_err());
    assert!(std::fs::read(&file).unwrap() == crashed);
    assert_eq!(reached(&FileStore::open(&file, small()).await.unwrap()).await, 9);
}

#[tokio::test]
async fn a_file_of_the_first_format_never_gets_one() {
    let disk = FakeDisk::new(0);
    let store = open_on(&disk).await;
    write_on(&store, 5).await;
    assert!(!has_ring(&disk.bytes()) && has_ring(&crashed_files(5).await[4]));
}

#[tokio::test]
async fn a_crashed_file_that_is_newer_or_cut_short_is_refused_unchanged() {
    let crashed = crashed_files(3).await.remove(2);
    let mut newer = crashed.clone();
    newer[320] += 1;
    let checksum = crc32fast::hash(&newer[..344]);
    newer[344..348].copy_from_slice(&checksum.to_le_bytes());
    let disk = FakeDisk::holding(0, newer.clone());
    let refusal = FileStore::open_on(disk.clone(), small()).await.unwrap_err();
    assert!(matches!(refusal, StoreError::NewerFormat { .. }) && disk.bytes() == newer, "{refusal}");

    for length in [9, 400, PAGE, 3 * PAGE, crashed.len() - 1] {
        let refusal =
            FileStore::open_on(FakeDisk::holding(0, crashed[..length].to_vec()), small()).await.unwrap_err();
        assert!(
            matches!(refusal, StoreError::Truncated { .. } | StoreError::Damaged { .. }),
            "{length}: {refusal}"
        );
    }
}

/// Whether a flip at `place` is refused and leaves the file as it is, or costs nothing.
async fn check_flip(file: &[u8], place: usize, bit: u8, acknowledged: u64) {
    let mut damaged = file.to_vec();
    damaged[place] ^= 1 << bit;
    let disk = FakeDisk::holding(0, damaged.clone());
    match FileStore::open_on(disk.clone(), small()).await {
        Ok(store) => assert_eq!(reached(&store).await, acknowledged, "bit {bit} of byte {place}"),
        Err(_) if place < PAGE => assert!(disk.bytes() == damaged, "bit {bit} of byte {place}"),
        Err(_) => {}
    }
}

#[tokio::test]
async fn no_flip_in_the_header_of_a_file_with_a_ring_takes_it_back_to_an_earlier_checkpoint() {
    for (commits, file) in (1..).zip(crashed_files(7).await).skip(1) {
        for (place, bit) in [(9, 0), (9, 1), (9, 2), (80, 0), (208, 0)] {
            check_flip(&file, place, bit, 3 * commits).await;
        }
    }
}

/// Flips a bit wherever the last event's number is stored.
async fn check_flips_in_the_last_commit(file: &[u8], acknowledged: u64) {
    let text = format!("0/{acknowledged:0>200}");
    let places = file.windows(text.len()).enumerate().filter(|(_, window)| *window == text.as_bytes());
    let places = Vec::from_iter(places.map(|(place, _)| place));
    assert!(!places.is_empty());
    for place in places {
        check_flip(file, place, 0, acknowledged).await;
    }
}

#[tokio::test]
async fn the_last_commit_is_not_taken_for_torn_once_the_store_was_dropped_or_has_recovered() {
    let disk = disk_for_ring(0).await;
    let store = open_on(&disk).await;
    let acknowledged = write_on(&store, 3).await;
    let crashed = FakeDisk::holding(0, disk.bytes());
    drop(store);
    check_flips_in_the_last_commit(&disk.bytes(), acknowledged).await;

    let _recovered = open_on(&crashed).await;
    check_flips_in_the_last_commit(&crashed.bytes(), acknowledged).await;
}

#[tokio::test]
async fn nor_is_the_checkpoint_that_took_over_from_a_ring_that_is_being_removed() {
    let (disk, files) = (disk_for_ring(0).await, Arc::new(Mutex::new(Vec::new())));
    let tapped = Tapped::new(&disk, {
        let (disk, files) = (disk.clone(), files.clone());
        move |access| {
            files.lock().extend(matches!(access, Access::Sync).then(|| disk.bytes()));
            Ok(())
        }
    });
    let store = FileStore::open_on(tapped, small()).await.unwrap();
    let acknowledged = write_on(&store, 3).await;
    store.commit(Epoch::VISITOR, Vec::new()).await.unwrap();
    files.lock().clear();
    store.close().await.unwrap();
    let files = std::mem::take(&mut *files.lock());
    for file in files {
        check_flips_in_the_last_commit(&file, acknowledged).await;
    }
}

#[tokio::test]
async fn a_row_that_came_and_went_within_one_lap_is_gone_after_a_compaction() {
    let disk = disk_for_ring(0).await;
    let store = open_on(&disk).await;
    // The second fills the ring, so that the third is a checkpoint.
    let changes = [
        RowChange::Delete(vec![41]),
        RowChange::Append(vec![40], b"a secret".repeat(2900)),
        RowChange::DeleteRange(KeyRange::prefix(&[40])),
    ];
    for change in changes {
        store.commit(Epoch::VISITOR, vec![Write::rows(vec![change])]).await.unwrap();
    }
    store.compact().await.unwrap();
    assert!(!disk.bytes().windows(8).any(|window| window == b"a secret"));
}

#[tokio::test]
async fn a_commit_whose_sync_failed_is_taken_back_and_the_next_needs_no_more_room() {
    let disk = disk_for_ring(0).await;
    let store = open_on(&disk).await;
    let acknowledged = write_on(&store, 2).await;
    disk.fail_syncs(0..1);
    commit(&store, acknowledged).await.unwrap_err();
    assert_eq!(reached(&store).await, acknowledged);

    let header = disk.bytes()[..PAGE].to_vec();
    assert_eq!(write_on(&store, 1).await, acknowledged + 3);
    assert!(disk.bytes()[..PAGE] == header, "it was a checkpoint");
}
