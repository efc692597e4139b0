//! The memory and file stores.

mod conformance;
mod damage;
mod failed_syncs;
mod files;
mod power;
mod queues;
mod reading;
mod tapped;

use redrive::store::{Epoch, EventData, FileOptions, FileStore, Store, StreamWrite, Write};
use redrive::{Address, Codec, Family, Payload, Timestamp};
use redrive_testkit::FakeDisk;

/// A cache this small makes the index flush all the time.
fn small() -> FileOptions {
    FileOptions::default().cache_bytes(64 << 10).inline(true)
}

async fn open_on(disk: &FakeDisk) -> FileStore {
    FileStore::open_on(disk.clone(), small()).await.unwrap()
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
