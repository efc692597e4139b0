//! Checks that a [`Store`] does what the engine relies on. They panic at the first difference.

mod model;
mod rows;
mod streams;

use std::ops::RangeInclusive;

use redrive::store::{Epoch, Event, EventData, Reader, Store, StoreError, StreamWrite, Write};
use redrive::{Address, Codec, Family, Payload, Timestamp};

pub use self::model::compare;

/// Runs every case, each on a new and empty store from `create`.
pub async fn run<S: Store>(create: impl AsyncFn() -> S) {
    let fresh = async || Subject::new(create().await).await;
    streams::replay_returns_what_was_written(fresh().await).await;
    streams::replay_keeps_to_its_bounds_and_limit(fresh().await).await;
    streams::deleting_events_never_lowers_the_head(fresh().await).await;
    streams::a_rejected_write_leaves_no_trace_in_its_group(fresh().await).await;
    streams::a_removed_stream_begins_again(fresh().await).await;
    streams::streams_are_listed_by_mark_under_any_id(fresh().await).await;
    streams::the_log_is_in_commit_order_and_finds_tags(fresh().await).await;
    streams::a_later_epoch_fences_an_earlier_one(fresh().await).await;
    rows::rows_are_ordered_and_changed_in_turn(fresh().await).await;
    rows::appended_rows_sort_in_commit_order(fresh().await).await;
    rows::snapshots_are_selected_deleted_and_replaced(fresh().await).await;
    rows::large_values_come_back_whole(fresh().await).await;
    rows::a_frozen_view_ignores_later_commits(fresh().await).await;
    rows::a_copy_keeps_every_number(fresh().await, create().await).await;
}

/// A store, acquired.
struct Subject {
    store: Box<dyn Store>,
    epoch: Epoch,
}

impl Subject {
    async fn new(store: impl Store) -> Self {
        let epoch = store.acquire().await.expect("acquire").expect("nobody else holds the store");
        Self { store: Box::new(store), epoch }
    }

    fn reader(&self) -> &dyn Reader {
        &*self.store
    }

    async fn commit(&self, writes: Vec<Write>) -> Vec<Result<(), StoreError>> {
        self.store.commit(self.epoch, writes).await.expect("commit")
    }

    async fn write(&self, write: Write) {
        assert_eq!(self.commit(vec![write]).await, [Ok(())]);
    }

    async fn write_stream(&self, stream: StreamWrite) {
        self.write(of_stream(stream)).await;
    }

    async fn events(&self, id: &str, sequences: RangeInclusive<u64>, limit: usize) -> Vec<Event> {
        self.reader().events(&address(id), sequences, limit).await.expect("events").items
    }

    async fn numbers(&self, id: &str, sequences: RangeInclusive<u64>, limit: usize) -> Vec<u64> {
        self.events(id, sequences, limit).await.iter().map(|event| event.sequence).collect()
    }

    async fn highest(&self, id: &str) -> u64 {
        self.reader().head(&address(id)).await.expect("head").map_or(0, |head| head.sequence)
    }

    async fn close(self) {
        self.store.close().await.expect("close");
    }
}

fn address(id: &str) -> Address {
    Address::new(Family::Entity, "thing", id)
}

fn time(seconds: u64) -> Timestamp {
    Timestamp::from_unix_micros(1_800_000_000_000_001) + std::time::Duration::from_secs(seconds)
}

fn payload(bytes: impl Into<Vec<u8>>) -> Payload {
    Payload::new(Codec::Json, 3, bytes.into())
}

fn event(number: u64) -> EventData {
    let metadata = vec![("cause".to_owned(), format!("request\0{number}"))];
    EventData { metadata, ..EventData::new("Happened", payload(number.to_string())) }
}

/// The write that adds the events with these numbers.
fn append(id: &str, numbers: RangeInclusive<u64>) -> StreamWrite {
    StreamWrite::append(
        address(id),
        numbers.start() - 1,
        time(*numbers.start()),
        numbers.map(event).collect(),
    )
}

/// A write of no events to a stream that is at `sequence`.
fn touch(id: &str, sequence: u64) -> StreamWrite {
    StreamWrite::append(address(id), sequence, time(sequence), Vec::new())
}

fn of_stream(stream: StreamWrite) -> Write {
    Write { stream: Some(stream), rows: Vec::new() }
}
