//! Flipped bits in a closed store.

use futures::TryStreamExt;
use redrive::store::{self, FileStore, Item, RowChange, Store, StoreError, Write};
use redrive_testkit::FakeDisk;

use crate::{acquire, open_on, small, three_events};

async fn read_all(bytes: Vec<u8>, check_integrity: bool) -> Result<Vec<Item>, StoreError> {
    let store =
        FileStore::open_on(FakeDisk::holding(0, bytes), small().check_integrity(check_integrity)).await?;
    store::dump(store.freeze().await?).try_concat().await
}

async fn closed_store() -> (Vec<u8>, Vec<Item>) {
    let disk = FakeDisk::new(0);
    let store = open_on(&disk).await;
    let epoch = acquire(&store).await;
    for sequence in [0, 3] {
        let rows = Write::rows((0..50).map(|key| RowChange::Put(vec![40, key], vec![key; 100])).collect());
        store
            .commit(epoch, (0..40).map(|id| three_events(id, sequence)).chain([rows]).collect())
            .await
            .unwrap();
    }
    store.close().await.unwrap();
    (disk.bytes(), read_all(disk.bytes(), true).await.unwrap())
}

/// Copies of `bytes` with one bit flipped: in the header, at the start of a page, or in any content.
fn flipped(bytes: &[u8], count: usize) -> impl Iterator<Item = (usize, Vec<u8>)> {
    let mut rng = fastrand::Rng::with_seed(4);
    let used: Vec<usize> = (0..bytes.len()).filter(|place| bytes[*place] != 0).collect();
    (0..count).map(move |round| {
        let anywhere = used[rng.usize(..used.len())];
        let place = [rng.usize(..320), anywhere / 4096 * 4096 + rng.usize(..64), anywhere][round % 3];
        let mut copy = bytes.to_vec();
        copy[place] ^= 1 << rng.u8(..8);
        (place, copy)
    })
}

#[tokio::test]
async fn a_flipped_bit_gives_an_error_or_has_no_effect() {
    let (bytes, whole) = closed_store().await;
    let count = std::env::var("REDRIVE_FLIPS").map_or(600, |count| count.parse().unwrap());
    let mut refused = 0;
    for (place, damaged) in flipped(&bytes, count) {
        match read_all(damaged, true).await {
            Ok(items) => assert!(items == whole, "a flip at byte {place} changed what is read"),
            Err(StoreError::Damaged { .. } | StoreError::Truncated { .. } | StoreError::Foreign { .. }) => {
                refused += 1
            }
            Err(other) => panic!("a flip at byte {place} gave an unclear error: {other}"),
        }
    }
    println!("{refused} of {count} flips were refused, and the others had no effect");
    assert!(refused > count / 4);
}

#[tokio::test]
async fn without_the_check_at_open_a_damaged_record_is_still_never_returned() {
    let (bytes, whole) = closed_store().await;
    let mut refused = 0;
    for (place, damaged) in flipped(&bytes, 300).skip(2).step_by(3) {
        match read_all(damaged, false).await {
            Ok(items) => assert!(
                items.iter().all(|item| whole.contains(item)),
                "a flip at byte {place} gave a wrong value"
            ),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 25, "{refused}");
}

#[test]
fn a_counter_that_would_overflow_is_refused_when_it_is_read() {
    let mut head = serde_json::to_value(store::Head::default()).unwrap();
    head["trimmed"] = u64::MAX.into();
    let error = serde_json::from_value::<store::Head>(head).unwrap_err();
    assert_eq!(error.to_string(), "a counter is out of range");
}
