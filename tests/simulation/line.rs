//! One node's line to the store that all share. It is slow, loses and repeats packets, and can be cut or frozen.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redrive::MemoryStore;
use redrive::store::{Epoch, Found, Item, Read, Reader, Store, StoreError, StoreFuture, Verdicts, Write};
use redrive_core::store::{Census, Cluster, Roster};
use tokio::time::{Instant, sleep, sleep_until};

use super::world::World;

/// A node gives its lease up when it has not reached the store for this long.
const SILENCE: Duration = Duration::from_secs(1);
const NEVER: Duration = Duration::from_hours(24 * 365);

#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    /// Everything fails.
    Cut,
    /// Everything waits, and a commit that was sent reaches the store afterwards, even if the node has given up.
    Frozen,
}

#[derive(Clone)]
pub struct Line {
    memory: Arc<MemoryStore>,
    world: World,
    /// With when it began, and when it ends.
    trouble: Arc<Mutex<Option<(Trouble, Instant, Instant)>>>,
    /// Commits and amendments take turns, as on one connection.
    writer: Arc<tokio::sync::Mutex<()>>,
    is_dead: Arc<tokio::sync::SetOnce<()>>,
}

fn failure(what: &str) -> StoreError {
    StoreError::Unavailable { place: "the simulation".to_owned(), detail: what.to_owned() }
}

impl Line {
    pub fn new(memory: &MemoryStore, world: &World) -> Self {
        let (trouble, writer, is_dead) = Default::default();
        Self { memory: Arc::new(memory.clone()), world: world.clone(), trouble, writer, is_dead }
    }

    pub fn suffer(&self, trouble: Trouble, time: Duration) {
        if self.trouble().is_none() {
            *self.trouble.lock().unwrap() = Some((trouble, Instant::now(), Instant::now() + time));
        }
    }

    pub fn kill(&self) {
        *self.trouble.lock().unwrap() = Some((Trouble::Cut, Instant::now(), Instant::now() + NEVER));
        let _ = self.is_dead.set(());
    }

    fn trouble(&self) -> Option<(Trouble, Instant, Instant)> {
        self.trouble.lock().unwrap().filter(|(.., until)| *until > Instant::now())
    }

    /// One way of a round trip.
    async fn pass(&self, percent_delayed: u64) -> Result<(), StoreError> {
        if self.world.chance(percent_delayed) {
            self.world.pause(4).await;
        }
        match self.trouble() {
            Some((Trouble::Cut, ..)) => return Err(failure("the line is cut")),
            Some((Trouble::Frozen, _, until)) => sleep_until(until).await,
            None => {}
        }
        Ok(())
    }

    fn maybe_fail(&self, what: &'static str, percent: u64) -> Result<(), StoreError> {
        if self.world.fault(what, percent) { Err(failure(what)) } else { Ok(()) }
    }

    async fn look<'a, T>(
        &'a self,
        read: impl FnOnce(&'a MemoryStore) -> StoreFuture<'a, T>,
    ) -> Result<T, StoreError> {
        self.pass(10).await?;
        self.maybe_fail("failed reads", 1)?;
        let found = read(&self.memory).await;
        self.pass(10).await.and(found)
    }

    /// It is a tokio task of its own, since what has been sent is not taken back.
    async fn write<T: Send + 'static>(
        &self,
        write: impl for<'a> FnOnce(&'a MemoryStore) -> StoreFuture<'a, T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (line, turn) = (self.clone(), self.writer.clone().lock_owned().await);
        let sent = tokio::spawn(async move {
            let _turn = turn;
            line.pass(70).await?;
            line.maybe_fail("commits that failed", 1)?;
            let written = write(&line.memory).await;
            line.world.count(if matches!(written, Err(StoreError::Fenced)) {
                "late commits that were fenced"
            } else {
                "commits"
            });
            written
        });
        let written = sent.await.unwrap()?;
        self.pass(30).await?;
        self.maybe_fail("commits that failed but landed", 2).map(|()| written)
    }

    fn judge(
        &self,
        commit: impl for<'a> FnOnce(&'a MemoryStore) -> StoreFuture<'a, Verdicts> + Send + 'static,
    ) -> StoreFuture<'_, Verdicts> {
        let world = self.world.clone();
        Box::pin(self.write(move |memory| {
            let committed = commit(memory);
            Box::pin(async move {
                let verdicts = committed.await?;
                let rejection = verdicts.iter().find_map(|verdict| verdict.as_ref().err());
                world.require(rejection.is_none(), || {
                    format!("memory and the store disagreed: {rejection:?}")
                });
                Ok(verdicts)
            })
        }))
    }
}

impl Reader for Line {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(self.look(|memory| memory.read(read)))
    }
}

impl Store for Line {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        self.memory.acquire()
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        self.judge(move |memory| memory.commit(epoch, writes))
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        Box::pin(self.look(Store::freeze))
    }

    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        self.memory.restore(items)
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        self.memory.close()
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}

impl Cluster for Line {
    fn census(&self) -> StoreFuture<'_, Census> {
        Box::pin(async {
            // Hours pass at the end, in which polling would be nearly all that is simulated.
            if self.world.facts().is_settled {
                sleep(Duration::from_secs(4)).await;
            }
            self.look(Cluster::census).await
        })
    }

    fn amend(&self, seen: Epoch, roster: Roster) -> StoreFuture<'_, bool> {
        Box::pin(self.write(move |memory| memory.amend(seen, roster)))
    }

    fn keep_lease(&self, member: Epoch) -> StoreFuture<'_, ()> {
        let silent = async {
            while self.trouble().is_none_or(|(_, since, _)| since.elapsed() < SILENCE) {
                let is_settled = self.world.facts().is_settled;
                sleep(if is_settled { NEVER } else { SILENCE / 4 }).await;
            }
            self.world.count("leases that lapsed");
        };
        Box::pin(async move {
            tokio::select! {
                biased;
                _ = self.is_dead.wait() => Err(StoreError::Closed),
                () = silent => Err(failure("the lease could not be renewed")),
                lost = self.memory.keep_lease(member) => lost,
            }
        })
    }

    fn commit_for(&self, writers: Vec<Epoch>, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        self.judge(move |memory| memory.commit_for(writers, writes))
    }

    fn post(&self, packets: Vec<(Epoch, Vec<u8>)>) -> StoreFuture<'_, ()> {
        Box::pin(async move {
            self.pass(50).await?;
            if self.world.fault("packets that were repeated", 3) {
                self.memory.post(packets.clone()).await?;
            }
            if self.world.fault("packets that were lost", 2) {
                Ok(())
            } else {
                self.memory.post(packets).await
            }
        })
    }

    fn collect(&self, member: Epoch) -> StoreFuture<'_, Vec<Vec<u8>>> {
        Box::pin(async move {
            let packets = self.memory.collect(member).await;
            self.pass(50).await.and(packets)
        })
    }
}
