//! Rows that are read and deleted at one end, as a queue's are.

use redrive::store::{
    Epoch, FileOptions, FileStore, Key, KeyRange, Order, Reader, RowChange, Store, StoreError, Write,
};
use redrive_testkit::FakeDisk;
use tokio::runtime::Builder;

use crate::{disk_for_ring, either_disk};

const PREFIX: u8 = 40;
const AT_A_TIME: usize = 20;

fn key(number: u64) -> Vec<u8> {
    Key::new().byte(PREFIX).number(number).into()
}

/// With the default cache, so that the sweep is slow to come by.
async fn open(disk: &FakeDisk) -> FileStore {
    FileStore::open_on(disk.clone(), FileOptions::default().inline(true)).await.unwrap()
}

async fn change(store: &FileStore, rows: impl Iterator<Item = RowChange>) -> Result<(), StoreError> {
    store.commit(Epoch::VISITOR, vec![Write::rows(rows.collect())]).await?.remove(0)
}

/// A store whose index table holds a queue of `length` rows.
async fn queue(disk: &FakeDisk, length: u64) -> FileStore {
    let store = open(disk).await;
    change(&store, (0..length).map(|number| RowChange::Put(key(number), vec![1]))).await.unwrap();
    store.close().await.unwrap();
    drop(store);
    open(disk).await
}

async fn first(store: &dyn Reader, order: Order, limit: usize) -> Result<Vec<Vec<u8>>, StoreError> {
    let page = store.rows(KeyRange::prefix(&[PREFIX]), order, limit).await?;
    Ok(page.items.into_iter().map(|row| row.key).collect())
}

async fn serve(store: &FileStore, order: Order) -> Result<(), StoreError> {
    change(store, first(store, order, AT_A_TIME).await?.into_iter().map(RowChange::Delete)).await
}

#[test]
fn reading_the_front_of_a_queue_costs_no_more_for_all_that_have_left_it() {
    let runtime = Builder::new_current_thread().build().unwrap();
    for order in [Order::Ascending, Order::Descending] {
        let store = runtime.block_on(queue(&FakeDisk::new(0), 20_000));
        let read = || assert_eq!(runtime.block_on(first(&store, order, AT_A_TIME)).unwrap().len(), AT_A_TIME);
        let at_first = allocation_counter::measure(read).count_total;
        for round in 0..100 {
            runtime.block_on(serve(&store, order)).unwrap();
            let now = allocation_counter::measure(read).count_total;
            assert!(now < 4 * at_first, "{now} allocations in round {round}, and {at_first} at first");
        }
    }
}

#[test]
fn nor_does_it_with_a_ring_where_those_that_left_are_flushed_now_and_then() {
    let runtime = Builder::new_current_thread().build().unwrap();
    let store = runtime.block_on(async { queue(&disk_for_ring(0).await, 20_000).await });
    let round = || runtime.block_on(serve(&store, Order::Ascending)).unwrap();
    let costs = [(); 8].map(|()| allocation_counter::measure(|| (0..100).for_each(|_| round())).count_total);
    assert!(costs.iter().all(|cost| *cost < costs[0] * 3 / 2), "{costs:?}");
}

#[tokio::test]
async fn a_power_cut_neither_brings_back_a_row_that_left_nor_loses_one_that_came() {
    for seed in 0..120 {
        let (disk, length) = (either_disk(seed).await, 1500);
        let (store, mut rounds) = (queue(&disk, length).await, 0);
        // Each round takes rows from the front, and puts one back among those that have left.
        let after = |rounds: u64| {
            let front = rounds * AT_A_TIME as u64;
            Vec::from_iter(front.checked_sub(30).into_iter().chain(front..length).map(key))
        };
        disk.cut_power_after(seed as usize);
        loop {
            let Ok(found) = first(&store, Order::Ascending, usize::MAX).await else { break };
            assert_eq!(found, after(rounds), "seed {seed}");
            let next = after(rounds + 1);
            let left =
                found.iter().filter(|key| next.binary_search(key).is_err()).cloned().map(RowChange::Delete);
            if change(&store, left.chain([RowChange::Put(next[0].clone(), vec![2])])).await.is_err() {
                break;
            }
            rounds += 1;
        }
        drop(store);
        disk.restore_power();

        let found = first(&open(&disk).await, Order::Ascending, usize::MAX).await.unwrap();
        assert!(found == after(rounds) || found == after(rounds + 1), "seed {seed}");
    }
}
