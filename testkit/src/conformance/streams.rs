//! Streams, their heads, and the log.

use redrive::store::{
    Epoch, EventData, KeyRange, LogFilter, Marks, Offset, RowChange, StoreError, StreamWrite, Write,
};
use redrive::{Address, Family};

use super::{Subject, address, append, event, of_stream, time, touch};

const ALL: std::ops::RangeInclusive<u64> = 0..=u64::MAX;
const NONE: [u64; 0] = [];

/// Events 1 to 5 in the stream "a", of which the last two were one write.
async fn five_events(subject: &Subject) {
    for numbers in [1..=1, 2..=2, 3..=3, 4..=5] {
        subject.write_stream(append("a", numbers)).await;
    }
}

pub(super) async fn replay_returns_what_was_written(subject: Subject) {
    five_events(&subject).await;
    let events = subject.events("a", ALL, 100).await;
    assert_eq!(events.len(), 5);
    for (number, stored) in (1..).zip(&events) {
        assert_eq!((stored.sequence, &stored.data, stored.writer), (number, &event(number), subject.epoch));
        assert_eq!((&stored.address, stored.time), (&address("a"), time(number.min(4))));
    }
    assert!(events.is_sorted_by(|earlier, later| earlier.offset < later.offset));
    let head = subject.reader().head(&address("a")).await.unwrap().unwrap();
    assert_eq!((head.sequence, head.trimmed, head.created, head.updated), (5, 0, time(1), time(4)));
    subject.close().await;
}

pub(super) async fn replay_keeps_to_its_bounds_and_limit(subject: Subject) {
    five_events(&subject).await;
    let cases: [(u64, u64, usize, &[u64]); 10] = [
        (3, u64::MAX, 100, &[3, 4, 5]),
        (0, 3, 100, &[1, 2, 3]),
        (2, 3, 100, &[2, 3]),
        (2, 2, 100, &[2]),
        (5, 5, usize::MAX, &[5]),
        (0, u64::MAX, 3, &[1, 2, 3]),
        (2, 5, 2, &[2, 3]),
        (2, 4, 1, &[2]),
        (2, 4, 0, &[]),
        (3, 2, 100, &[]),
    ];
    for (first, last, limit, expected) in cases {
        assert_eq!(
            subject.numbers("a", first..=last, limit).await,
            expected,
            "{first}..={last}, limit {limit}"
        );
    }
    assert_eq!(subject.highest("a").await, 5);
    assert_eq!((subject.numbers("never", ALL, 100).await, subject.highest("never").await), (Vec::new(), 0));
    subject.close().await;
}

pub(super) async fn deleting_events_never_lowers_the_head(subject: Subject) {
    five_events(&subject).await;
    for (trim, left) in [(3, &[4, 5][..]), (4, &[5]), (1, &[5]), (u64::MAX, &[])] {
        subject.write_stream(StreamWrite { trim, ..touch("a", 5) }).await;
        assert_eq!((subject.numbers("a", ALL, 100).await, subject.highest("a").await), (left.to_vec(), 5));
    }
    subject.write_stream(append("a", 6..=6)).await;
    assert_eq!(subject.numbers("a", ALL, 100).await, [6]);
    subject.close().await;
}

pub(super) async fn a_rejected_write_leaves_no_trace_in_its_group(subject: Subject) {
    five_events(&subject).await;
    let stale =
        Write { stream: Some(append("a", 6..=8)), rows: vec![RowChange::Put(b"k".to_vec(), b"v".to_vec())] };
    let verdicts =
        subject.commit(vec![of_stream(append("a", 6..=6)), stale, of_stream(append("a", 7..=7))]).await;
    assert!(matches!(verdicts[..], [Ok(()), Err(StoreError::Rejected { .. }), Ok(())]), "{verdicts:?}");
    let events = subject.events("a", 6..=u64::MAX, 100).await;
    assert_eq!(events.iter().map(|event| event.sequence).collect::<Vec<_>>(), [6, 7]);
    assert_eq!(u64::from(events[0].offset) + 1, u64::from(events[1].offset));
    assert_eq!(subject.reader().row(b"k").await.unwrap(), None);
    subject.close().await;
}

pub(super) async fn a_removed_stream_begins_again(subject: Subject) {
    five_events(&subject).await;
    subject.write_stream(StreamWrite { remove: true, marks: Marks::ATTENTION, ..append("a", 6..=6) }).await;
    assert_eq!(subject.reader().head(&address("a")).await.unwrap(), None);
    assert_eq!(subject.numbers("a", ALL, 100).await, NONE);
    assert_eq!(subject.reader().log(&LogFilter::default(), Offset::START, 100).await.unwrap().events, []);
    assert_eq!(subject.reader().heads(KeyRange::all(), Some(Marks::ATTENTION), 100).await.unwrap().items, []);
    subject.write_stream(append("a", 1..=2)).await;
    assert_eq!(subject.numbers("a", ALL, 100).await, [1, 2]);
    subject.close().await;
}

pub(super) async fn streams_are_listed_by_mark_under_any_id(subject: Subject) {
    let long = "ø".repeat(512);
    let mut ids = ["shop", "shop-1", "shop/1", "shop|1", "shop\0", "Shop", "店🛒", "'; --", &long];
    for (index, id) in ids.iter().enumerate() {
        let marks = Marks::bit(15) | Marks::UNCONFIRMED.when(index % 2 == 0);
        subject.write_stream(StreamWrite { marks, note: id.as_bytes().to_vec(), ..append(id, 1..=1) }).await;
    }
    subject
        .write_stream(StreamWrite { marks: Marks::bit(15), note: b"shop".to_vec(), ..touch("shop", 1) })
        .await;
    let list = async |mark| {
        let (mut range, mut ids) = (KeyRange::all(), Vec::new());
        while !range.is_empty() {
            for (address, head) in subject.reader().next_heads(&mut range, mark, 2).await.unwrap() {
                assert_eq!(head.note, address.id().as_bytes());
                ids.push(address.id().to_owned());
            }
        }
        ids
    };
    assert_eq!(list(Some(Marks::UNCONFIRMED)).await, ["shop\0", "shop/1", &long, "店🛒"]);
    ids.sort();
    assert_eq!(list(None).await, ids);
    assert_eq!(list(Some(Marks::bit(15))).await, ids);
    subject.close().await;
}

pub(super) async fn the_log_is_in_commit_order_and_finds_tags(subject: Subject) {
    let other = Address::new(Family::State, "thing", "a");
    for (address, number, tags) in [
        (address("a"), 1, ""),
        (address("b"), 1, "red"),
        (address("a"), 2, "green red"),
        (other, 1, "green"),
        (address("b"), 2, "green"),
    ] {
        let event = EventData { tags: tags.split_whitespace().map(str::to_owned).collect(), ..event(number) };
        subject.write_stream(StreamWrite::append(address, number - 1, time(0), vec![event])).await;
    }
    let read = async |kind: bool, tag: Option<&str>| {
        let filter =
            LogFilter { kind: kind.then(|| address("a").kind().clone()), tag: tag.map(str::to_owned) };
        let (mut after, mut found) = (Offset::START, Vec::new());
        loop {
            let page = subject.reader().log(&filter, after, 1).await.unwrap();
            found.extend(page.events.iter().map(|event| format!("{}{}", event.address.id(), event.sequence)));
            after = page.reached;
            if page.reached >= page.end {
                return found.join(" ");
            }
        }
    };
    assert_eq!(read(false, None).await, "a1 b1 a2 a1 b2");
    assert_eq!(read(true, None).await, "a1 b1 a2 b2");
    assert_eq!(read(false, Some("green")).await, "a2 a1 b2");
    assert_eq!(read(true, Some("green")).await, "a2 b2");
    assert_eq!(read(true, Some("gree")).await, "");
    subject.write_stream(StreamWrite { trim: 2, ..touch("a", 2) }).await;
    assert_eq!(read(true, Some("red")).await, "b1");
    subject.close().await;
}

pub(super) async fn a_later_epoch_fences_an_earlier_one(subject: Subject) {
    let later = subject.store.acquire().await.unwrap().expect("the holder can acquire again");
    assert!(later > subject.epoch && subject.epoch > Epoch::VISITOR);
    let write = || vec![of_stream(append("a", 1..=1))];
    assert_eq!(subject.store.commit(subject.epoch, write()).await, Err(StoreError::Fenced));
    assert_eq!(subject.highest("a").await, 0);
    assert_eq!(subject.store.commit(later, write()).await, Ok(vec![Ok(())]));
    let visit = vec![Write::rows(vec![RowChange::Put(b"k".to_vec(), Vec::new())])];
    assert_eq!(subject.store.commit(Epoch::VISITOR, visit).await, Ok(vec![Ok(())]));
    subject.close().await;
}
