//! Reads that wait for the disk while commits go on.

use std::cell::RefCell;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use redrive::store::{
    Epoch, FileStore, KeyRange, LogFilter, Marks, MemoryStore, Offset, Order, Read, Reader, RowChange, Store,
    Write,
};
use redrive_testkit::FakeDisk;
use tokio::runtime::Builder;

use crate::tapped::Tapped;
use crate::{address, disk_for_ring, small, three_events};

const STREAMS: u64 = 300;
/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_mins(1);

thread_local! {
    /// What this thread's next read of the disk does first.
    static BEFORE_NEXT_READ: RefCell<Option<Box<dyn FnOnce()>>> = const { RefCell::new(None) };
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    Builder::new_current_thread().build().unwrap().block_on(work)
}

/// The same random commits, to the file and to a store in memory.
struct Pair {
    file: FileStore,
    memory: MemoryStore,
    sequences: Vec<u64>,
    rng: Rng,
}

impl Pair {
    fn random_write(&mut self) -> Write {
        let id = self.rng.u64(..STREAMS);
        let sequence = &mut self.sequences[id as usize];
        let mut write = three_events(id, *sequence);
        *sequence += 3;
        let stream = write.stream.as_mut().unwrap();
        stream.marks = Marks::ATTENTION.when(self.rng.bool());
        stream.trim = stream.expected.saturating_sub(3);
        stream.events[0].tags.push("first".to_owned());
        let mut key = || vec![40, self.rng.u8(..4), self.rng.u8(..)];
        write.rows = vec![RowChange::Put(key(), sequence.to_be_bytes().repeat(20)), RowChange::Delete(key())];
        write
    }

    fn random_commits(&mut self, count: usize) -> Vec<Vec<Write>> {
        // The small ones fit in the ring.
        let sizes = [20, 2, 2, 20, 3].into_iter().cycle().take(2 * count);
        sizes.map(|size| (0..size).map(|_| self.random_write()).collect()).collect()
    }

    async fn commit(&self, commits: Vec<Vec<Write>>) {
        for writes in commits {
            let expected = self.memory.commit(Epoch::VISITOR, writes.clone()).await;
            assert_eq!(self.file.commit(Epoch::VISITOR, writes).await, expected);
        }
    }
}

#[test]
fn a_read_that_waits_for_the_disk_holds_up_nobody_and_sees_one_moment() {
    read_while_commits_land(&FakeDisk::new(0));
    read_while_commits_land(&block_on(disk_for_ring(0)));
}

fn read_while_commits_land(disk: &FakeDisk) {
    let disk = Tapped::new(disk, |_| {
        if let Some(wait) = BEFORE_NEXT_READ.take() {
            wait();
        }
        Ok(())
    });
    let file = block_on(FileStore::open_on(disk, small())).unwrap();
    let sequences = vec![0; STREAMS as usize];
    let mut pair = Pair { file, memory: MemoryStore::new(), sequences, rng: Rng::with_seed(1) };
    let commits = pair.random_commits(60);
    block_on(pair.commit(commits));

    let (range, limit) = (KeyRange::all, usize::MAX);
    let tagged = LogFilter { kind: None, tag: Some("first".to_owned()) };
    for read in [
        Read::Rows { range: range(), order: Order::Ascending, limit },
        Read::Rows { range: range(), order: Order::Descending, limit },
        Read::Heads { range: range(), mark: None, limit },
        Read::Heads { range: range(), mark: Some(Marks::ATTENTION), limit },
        Read::Log { filter: tagged, after: Offset::START, limit },
    ] {
        let (commits, pair) = (pair.random_commits(15), &pair);
        let expected = block_on(pair.memory.read(read.clone()));
        let ((waiting, is_waiting), (release, released)) = (mpsc::channel(), mpsc::channel());
        let found = thread::scope(|scope| {
            let slow = scope.spawn(|| {
                BEFORE_NEXT_READ.set(Some(Box::new(move || {
                    waiting.send(()).unwrap();
                    let _ = released.recv_timeout(PATIENCE);
                })));
                block_on(pair.file.read(read.clone()))
            });
            is_waiting.recv_timeout(PATIENCE).expect("the read needed no disk");
            block_on(pair.commit(commits));
            let head = Read::Head(address(0));
            assert_eq!(block_on(pair.file.read(head.clone())), block_on(pair.memory.read(head)));
            release.send(()).expect("the commits waited for the read");
            slow.join().unwrap()
        });
        assert!(found == expected, "{read:?} mixed two moments");
    }
}
