//! The memory and file stores.

mod conformance;
mod damage;
mod failed_syncs;
mod files;
mod power;
mod queues;
mod reading;
mod ring;
mod tapped;

use redrive::store::{Epoch, EventData, FileOptions, FileStore, RowChange, Store, StreamWrite, Write};
use redrive::{Address, Codec, Family, Payload, Timestamp};
use redrive_testkit::FakeDisk;

/// A cache this small makes the index flush all the time.
fn small() -> FileOptions {
    FileOptions::default().cache_bytes(64 << 10).inline(true)
}

async fn open_on(disk: &FakeDisk) -> FileStore {
    FileStore::open_on(disk.clone(), small()).await.unwrap()
}

/// Raises a file's own format, so that it gets a ring, and leaves no marker among its rows.
async fn raise_format(store: &FileStore) {
    let marker = vec![6, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let rows =
        vec![RowChange::Put(marker.clone(), vec![2, 0, 0, 0, 0, 0, 0, 0, 2]), RowChange::Delete(marker)];
    store.commit(Epoch::VISITOR, vec![Write::rows(rows)]).await.unwrap();
}

/// A disk with an empty store, most of whose commits will go to a ring.
async fn disk_for_ring(seed: u64) -> FakeDisk {
    let disk = FakeDisk::new(seed);
    let store = open_on(&disk).await;
    raise_format(&store).await;
    store.close().await.unwrap();
    disk
}

/// A disk for a store without a ring if `seed` is even, and with one if it is odd.
async fn either_disk(seed: u64) -> FakeDisk {
    if seed.is_multiple_of(2) { FakeDisk::new(seed) } else { disk_for_ring(seed).await }
}

async fn acquire(store: &impl Store) -> Epoch {
    store.acquire().await.unwrap().unwrap()
}

fn address(id: u64) -> Address {
    Address::new(Family::Entity, "thing", &format!("thing-{id}"))
}

/// Three events, which say whose they are, for a stream that is at `sequence`.
fn three_events(id: u64, sequence: u64) -> Write {
    let event = |number| {
        EventData::new("E", Payload::new(Codec::Json, 1, format!("\"{id}/{number:0>200}\"").into_bytes()))
    };
    let events = (sequence + 1..=sequence + 3).map(event).collect();
    Write {
        stream: Some(StreamWrite::append(address(id), sequence, Timestamp::default(), events)),
        rows: Vec::new(),
    }
}
