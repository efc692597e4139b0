//! Random writes, given to a store and to the memory store alike.

use std::sync::Arc;

use fastrand::Rng;
use futures::TryStreamExt;
use redrive::store::{
    self, Epoch, Event, EventData, Item, Key, KeyRange, LogFilter, Marks, MemoryStore, Offset, Order, Reader,
    RowChange, Store, StreamWrite, Write,
};
use redrive::{Address, Family};

use super::{Subject, payload, time};

pub(super) async fn items(reader: Arc<dyn Reader>) -> Vec<Item> {
    store::dump(reader).try_concat().await.expect("dump")
}

pub(super) async fn contents(store: &dyn Store) -> Vec<Item> {
    items(store.freeze().await.expect("freeze")).await
}

/// Commits `groups` random groups of writes to a store that starts empty, and to the memory store,
/// and checks that every answer is the same.
///
/// Now and then it closes the store, and calls `open` for the same storage again. With `abruptly`
/// it sometimes drops the store without closing it.
pub async fn compare<S: Store>(seed: u64, groups: usize, abruptly: bool, open: impl AsyncFn() -> S) {
    let (mut rng, model) = (Rng::with_seed(seed), MemoryStore::new());
    let mut subject = Subject::new(open().await).await;
    let mut model_epoch = Epoch::VISITOR;
    for group in 0..groups {
        while model_epoch < subject.epoch {
            model_epoch = model.acquire().await.expect("acquire").expect("the model is free");
        }
        let (mut writes, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(1..12) {
            let write = random_write(&mut rng, &model).await;
            expected.extend(
                model
                    .commit(model_epoch, vec![write.clone()])
                    .await
                    .expect("commit")
                    .iter()
                    .map(Result::is_ok),
            );
            writes.push(write);
        }
        let verdicts: Vec<bool> = subject.commit(writes).await.iter().map(Result::is_ok).collect();
        assert_eq!(verdicts, expected, "seed {seed}, group {group}");
        if rng.u8(..25) == 0 {
            if abruptly && rng.bool() {
                drop(subject);
            } else {
                subject.close().await;
            }
            subject = Subject::new(open().await).await;
        }
        let question = rng.u64(..);
        assert_eq!(
            answer(question, subject.reader()).await,
            answer(question, &model).await,
            "seed {seed}, group {group}"
        );
    }
    let without_position = |mut items: Vec<Item>| items.pop().map(|_| items);
    assert!(
        without_position(contents(&*subject.store).await) == without_position(contents(&model).await),
        "seed {seed}"
    );
    subject.close().await;
}

fn random_address(rng: &mut Rng) -> Address {
    let family = [Family::Saga, Family::Entity][rng.usize(..2)];
    // A few streams are busy, and many are not.
    let id = if rng.bool() { rng.u32(..2) } else { rng.u32(..150) };
    Address::new(family, ["a", "a/b"][rng.usize(..2)], &format!("{}{id}", ["", "\0"][id as usize % 2]))
}

fn random_key(rng: &mut Rng) -> Vec<u8> {
    let mut key = vec![rng.u8(20..24)];
    key.extend((0..rng.usize(..4)).map(|_| [0, 1, 7, 0xFF][rng.usize(..4)]));
    key
}

fn random_bytes(rng: &mut Rng) -> Vec<u8> {
    let length = if rng.u8(..12) == 0 { rng.usize(..6000) } else { rng.usize(..60) };
    vec![rng.u8(..); length]
}

fn random_tag(rng: &mut Rng) -> Option<String> {
    rng.bool().then(|| format!("tag{}", rng.u8(..3)))
}

async fn random_write(rng: &mut Rng, model: &dyn Reader) -> Write {
    let address = random_address(rng);
    let sequence = model.head(&address).await.expect("head").map_or(0, |head| head.sequence);
    let count = if rng.u8(..10) == 0 { rng.usize(..40) } else { rng.usize(..3) };
    let event = |_| EventData {
        tags: random_tag(rng).into_iter().collect(),
        ..EventData::new("E", payload(random_bytes(rng)))
    };
    let events = (0..count).map(event).collect();
    let stream = StreamWrite {
        trim: if rng.u8(..12) == 0 { rng.u64(..sequence + 4) } else { 0 },
        marks: Marks(rng.u16(..) & 0b1000_0000_0001_0011),
        note: vec![rng.u8(..); rng.usize(..4)],
        remove: rng.u8(..60) == 0,
        ..StreamWrite::append(address, sequence + u64::from(rng.u8(..20) == 0), time(rng.u64(..1000)), events)
    };
    let rows = (0..rng.usize(..4)).map(|_| match rng.u8(..20) {
        0 => RowChange::DeleteRange(KeyRange { start: random_key(rng), end: random_key(rng) }),
        1..=3 => RowChange::Append(vec![rng.u8(22..26)], random_bytes(rng)),
        4..=8 => RowChange::Delete(random_key(rng)),
        _ => RowChange::Put(random_key(rng), random_bytes(rng)),
    });
    Write { rows: rows.collect(), stream: (rng.u8(..8) > 0).then_some(stream) }
}

/// The answers to a few reads that `question` seeds.
async fn answer(question: u64, reader: &dyn Reader) -> impl PartialEq + std::fmt::Debug + use<> {
    let rng = &mut Rng::with_seed(question);
    let (address, limit) = (random_address(rng), rng.usize(1..30));
    let head = reader.head(&address).await.expect("head");
    let first = rng.u64(..head.as_ref().map_or(0, |head| head.sequence) + 2);
    let events = reader.events(&address, first..=first + rng.u64(..50), limit).await.expect("events").items;
    let mark = rng.bool().then(|| Marks::bit([0, 1, 4, 15][rng.usize(..4)]));
    let heads = reader
        .heads(KeyRange::all().after(&Key::new().address(&address)), mark, limit)
        .await
        .expect("heads")
        .items;
    let (range, order) =
        (KeyRange::all().after(&random_key(rng)), [Order::Ascending, Order::Descending][rng.usize(..2)]);
    let rows = reader.rows(range, order, limit).await.expect("rows").items;

    let end = reader.position().await.expect("position").offset;
    let filter = LogFilter { kind: rng.bool().then(|| address.kind().clone()), tag: random_tag(rng) };
    let (mut after, mut log) = (Offset::from(rng.u64(..=u64::from(end))), Vec::<Event>::new());
    while log.len() < limit && after < end {
        let page = reader.log(&filter, after, limit - log.len()).await.expect("log");
        log.extend(page.events);
        after = page.reached;
    }
    (head, events, heads, rows, end, log)
}
