//! Rows, the snapshots that are made of them, frozen views and copies.

use redrive::SnapshotSelection;
use redrive::internal::core::snapshot::{self, Snapshot};
use redrive::store::{self, EventData, KeyRange, Marks, Order, RowChange, Store, StreamWrite, Write};

use super::model::contents;
use super::{Subject, address, append, payload, time};

fn put(key: &[u8], value: &[u8]) -> RowChange {
    RowChange::Put(key.to_vec(), value.to_vec())
}

async fn values(subject: &Subject, range: KeyRange, order: Order, limit: usize) -> String {
    let page = subject.reader().rows(range, order, limit).await.unwrap();
    page.items.iter().map(|row| String::from_utf8_lossy(&row.value)).collect()
}

pub(super) async fn rows_are_ordered_and_changed_in_turn(subject: Subject) {
    let rows =
        vec![put(b"b\xff", b"d"), put(b"b", b"b"), put(b"b\0", b"c"), put(b"a", b"a"), put(b"c", b"e")];
    subject.write(Write::rows(rows)).await;
    assert_eq!(values(&subject, KeyRange::all(), Order::Ascending, 100).await, "abcde");
    assert_eq!(values(&subject, KeyRange::prefix(b"b"), Order::Descending, 2).await, "dc");
    assert_eq!(values(&subject, KeyRange::prefix(b"b").after(b"c"), Order::Ascending, 100).await, "");
    let first =
        vec![put(b"b1", b"x"), RowChange::Delete(b"a".to_vec()), RowChange::Delete(b"absent".to_vec())];
    let second = vec![
        RowChange::DeleteRange(KeyRange::prefix(b"b")),
        put(b"b2", b"y"),
        put(b"c", b"_"),
        put(b"c", b"z"),
    ];
    subject.commit(vec![Write::rows(first), Write::rows(second)]).await;
    assert_eq!(values(&subject, KeyRange::all(), Order::Ascending, 100).await, "yz");
    subject.close().await;
}

pub(super) async fn appended_rows_sort_in_commit_order(subject: Subject) {
    let post = |value: &[u8]| Write::rows(vec![RowChange::Append(b"inbox".to_vec(), value.to_vec())]);
    subject.commit(vec![post(b"c"), post(b"a")]).await;
    subject.write(post(b"b")).await;
    assert_eq!(values(&subject, KeyRange::prefix(b"inbox"), Order::Ascending, 100).await, "cab");
    subject.close().await;
}

pub(super) async fn snapshots_are_selected_deleted_and_replaced(subject: Subject) {
    let (owner, latest) = (address("a"), SnapshotSelection::LATEST);
    let at = |sequence: u64| Snapshot {
        sequence,
        time: time(sequence),
        fold_version: 1,
        state: payload(sequence.to_string()),
    };
    let load = async |selection| snapshot::load(subject.reader(), &owner, selection).await.unwrap();
    subject
        .write(Write::rows((11..=15).map(|sequence| snapshot::save(&owner, &at(sequence))).collect()))
        .await;

    assert_eq!(load(latest).await, Some(at(15)));
    assert_eq!(load(latest.up_to_sequence(13)).await, Some(at(13)));
    assert_eq!(load(latest.up_to_time(time(13))).await, Some(at(13)));
    assert_eq!(load(latest.up_to_sequence(7)).await, None);
    assert_eq!(load(latest.up_to_time(time(10))).await, None);
    assert_eq!(snapshot::load(subject.reader(), &address("never"), latest).await, Ok(None));

    subject.write(Write::rows(vec![snapshot::delete(&owner, 13, 13)])).await;
    assert_eq!(load(latest.up_to_sequence(13)).await, Some(at(12)));
    subject.write(Write::rows(vec![snapshot::delete(&owner, 0, 13)])).await;
    assert_eq!(load(latest.up_to_sequence(13)).await, None);
    assert_eq!(load(latest.up_to_sequence(14)).await, Some(at(14)));

    for new in [
        Snapshot { state: payload("new"), ..at(15) },
        Snapshot { state: payload(vec![7; 10_000]), ..at(100) },
    ] {
        subject.write(Write::rows(vec![snapshot::save(&owner, &new)])).await;
        assert_eq!(load(latest).await, Some(new));
    }
    assert_eq!(subject.reader().rows(KeyRange::all(), Order::Ascending, 100).await.unwrap().items.len(), 3);
    subject.close().await;
}

pub(super) async fn large_values_come_back_whole(subject: Subject) {
    let large: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
    let events = vec![EventData::new("Large", payload(large.clone())); 3];
    let stream = Some(StreamWrite::append(address("a"), 0, time(0), events));
    subject.write(Write { stream, rows: vec![put(b"k", &large)] }).await;
    let mut read = 0;
    while read < 3 {
        let page = subject.reader().events(&address("a"), read + 1..=3, 100).await.unwrap();
        assert!(!page.items.is_empty() && page.items.iter().all(|event| event.data.payload.bytes() == large));
        read += page.items.len() as u64;
        assert!(page.more || read == 3, "a page that stops early must say so");
    }
    assert!(subject.reader().row(b"k").await.unwrap() == Some(large));
    subject.close().await;
}

pub(super) async fn a_frozen_view_ignores_later_commits(subject: Subject) {
    subject.write(Write { stream: Some(append("a", 1..=2)), rows: vec![put(b"k", b"old")] }).await;
    let frozen = subject.store.freeze().await.unwrap();
    let before = contents(&*subject.store).await;
    let stream = Some(StreamWrite { trim: 2, ..append("a", 3..=3) });
    subject.write(Write { stream, rows: vec![put(b"k", b"new")] }).await;
    assert_eq!(super::model::items(frozen).await, before);
    subject.close().await;
}

pub(super) async fn a_copy_keeps_every_number(subject: Subject, target: impl Store) {
    let tagged = EventData { tags: vec!["green".to_owned()], ..super::event(1) };
    subject.write_stream(StreamWrite { marks: Marks::ATTENTION, note: vec![1], ..append("a", 1..=40) }).await;
    subject.write_stream(StreamWrite::append(address("b"), 0, time(0), vec![tagged])).await;
    let rows = vec![RowChange::Append(b"inbox".to_vec(), b"x".to_vec())];
    subject
        .write(Write {
            stream: Some(StreamWrite { trim: 7, marks: Marks::ATTENTION, ..append("a", 41..=41) }),
            rows,
        })
        .await;

    store::copy(subject.store.freeze().await.unwrap(), &target, |_| {}).await.unwrap();
    assert_eq!(contents(&target).await, contents(&*subject.store).await);
    let again = store::copy(subject.store.freeze().await.unwrap(), &target, |_| {}).await;
    assert!(again.is_err(), "a store that is not empty must not be copied into");

    let copy = Subject::new(target).await;
    assert!(copy.epoch > subject.epoch);
    copy.write_stream(append("a", 42..=42)).await;
    assert_eq!(copy.numbers("a", 0..=u64::MAX, 100).await, (8..=42).collect::<Vec<_>>());
    let green = store::LogFilter { kind: None, tag: Some("green".to_owned()) };
    assert_eq!(copy.reader().log(&green, store::Offset::START, 100).await.unwrap().events.len(), 1);
    copy.close().await;
    subject.close().await;
}
