//! A store that fails, rejects or holds the operations that a test chooses.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use redrive::internal::core::store::{Census, Cluster, Roster};
use redrive::store::{Epoch, Found, Item, Read, Reader, Store, StoreError, StoreFuture, Verdicts, Write};
use tokio::sync::watch;

/// What happens to an operation instead of, or before, the real thing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fault {
    /// It fails with this error and stores nothing, though the engine cannot know that.
    Fail(StoreError),
    /// A commit lands, and then fails with this error.
    FailAfterLanding(StoreError),
    /// Each write of a commit is rejected, which tells the engine that it is not stored.
    Reject,
    /// It waits until the hold is released.
    Hold(Hold),
    /// A commit lands, and its answer waits until the hold is released.
    HoldAfterLanding(Hold),
}

impl Fault {
    /// [`Fail`](Self::Fail) with an I/O error.
    pub fn io() -> Self {
        Self::Fail(injected())
    }

    /// [`FailAfterLanding`](Self::FailAfterLanding) with an I/O error.
    pub fn io_after_landing() -> Self {
        Self::FailAfterLanding(injected())
    }

    /// [`Fail`](Self::Fail) as a full disk does.
    pub fn full() -> Self {
        Self::Fail(StoreError::Full { place: "the test store".to_owned() })
    }
}

fn injected() -> StoreError {
    StoreError::Unavailable { place: "the test store".to_owned(), detail: "an injected fault".to_owned() }
}

/// Holds operations until it is released. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Hold(watch::Sender<(usize, bool)>);

impl Hold {
    /// Waits until at least `count` operations have run into the hold.
    pub async fn reached(&self, count: usize) {
        let _ = self.0.subscribe().wait_for(|(held, _)| *held >= count).await;
    }

    /// How many have.
    pub fn count(&self) -> usize {
        self.0.borrow().0
    }

    /// Lets them, and any to come, go on.
    pub fn release(&self) {
        self.0.send_modify(|(_, released)| *released = true);
    }

    /// Runs into the hold, and waits for its release. A step of a test's saga can do this too.
    pub async fn wait(&self) {
        self.0.send_modify(|(held, _)| *held += 1);
        let _ = self.0.subscribe().wait_for(|(_, released)| *released).await;
    }
}

/// An operation that a [policy](FaultyStore::set_policy) is asked about.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operation<'a> {
    /// A read.
    Read(&'a Read),
    /// A commit of these writes.
    Commit(&'a [Write]),
}

/// What has reached the real store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Commits.
    pub commits: usize,
    /// Reads.
    pub reads: usize,
    /// Bytes of events and rows written.
    pub bytes_written: usize,
    /// Bytes of events and rows read.
    pub bytes_read: usize,
}

type Policy = Box<dyn FnMut(Operation<'_>) -> Option<Fault> + Send>;

#[derive(Default)]
struct Script {
    commits: VecDeque<(usize, Fault)>,
    reads: VecDeque<(usize, Fault)>,
    policy: Option<Policy>,
    traffic: Traffic,
}

impl Script {
    fn fault(&mut self, operation: Operation<'_>) -> Option<Fault> {
        let queue = if matches!(operation, Operation::Read(_)) { &mut self.reads } else { &mut self.commits };
        queue.retain(|(left, _)| *left > 0);
        match queue.front_mut() {
            Some((left, fault)) => {
                *left -= 1;
                Some(fault.clone())
            }
            None => self.policy.as_mut()?(operation),
        }
    }
}

/// Wraps a store. Keep a clone to set faults with, and open the engine on another.
#[derive(Clone)]
pub struct FaultyStore {
    inner: Arc<dyn Store>,
    script: Arc<Mutex<Script>>,
    dead: watch::Sender<bool>,
}

impl FaultyStore {
    /// Wraps `inner`, with no faults yet.
    pub fn new(inner: impl Store) -> Self {
        Self { inner: Arc::new(inner), script: Arc::default(), dead: watch::Sender::new(false) }
    }

    /// The same faults and counts, around another store, and alive.
    pub(crate) fn around(&self, inner: Arc<dyn Store>) -> Self {
        Self { inner, script: self.script.clone(), dead: watch::Sender::new(false) }
    }

    /// Gives `fault` to the next `count` commits, after any that already have one.
    pub fn next_commits(&self, count: usize, fault: Fault) {
        self.script.lock().commits.push_back((count, fault));
    }

    /// Gives `fault` to the next `count` reads, after any that already have one.
    pub fn next_reads(&self, count: usize, fault: Fault) {
        self.script.lock().reads.push_back((count, fault));
    }

    /// Holds the next commit.
    pub fn hold_next_commit(&self) -> Hold {
        let hold = Hold::default();
        self.next_commits(1, Fault::Hold(hold.clone()));
        hold
    }

    /// Holds the next read.
    pub fn hold_next_read(&self) -> Hold {
        let hold = Hold::default();
        self.next_reads(1, Fault::Hold(hold.clone()));
        hold
    }

    /// Asks `policy` about each operation that has no fault from the methods above.
    pub fn set_policy(&self, policy: impl FnMut(Operation<'_>) -> Option<Fault> + Send + 'static) {
        self.script.lock().policy = Some(Box::new(policy));
    }

    /// Drops the policy, and every fault that is still to come.
    pub fn heal(&self) {
        let mut script = self.script.lock();
        *script = Script { traffic: script.traffic, ..Script::default() };
    }

    /// What has reached the real store so far.
    pub fn traffic(&self) -> Traffic {
        self.script.lock().traffic
    }

    /// Cuts the engine off for good, as a crash would: it stops its steps, and stores nothing more. The other
    /// nodes of a cluster go on once its lease has run out.
    pub fn kill(&self) {
        self.dead.send_replace(true);
    }

    fn check_alive(&self) -> Result<(), StoreError> {
        if *self.dead.borrow() { Err(StoreError::Closed) } else { Ok(()) }
    }

    async fn commit_with<'a>(
        &self,
        writes: Vec<Write>,
        commit: impl FnOnce(Vec<Write>) -> StoreFuture<'a, Verdicts>,
    ) -> Result<Verdicts, StoreError> {
        let fault = self.fault(Operation::Commit(&writes)).await?;
        if matches!(fault, Some(Fault::Reject)) {
            return Ok(vec![
                Err(StoreError::Rejected { reason: "an injected rejection".to_owned() });
                writes.len()
            ]);
        }
        let events = writes
            .iter()
            .flat_map(|write| &write.stream)
            .flat_map(|stream| &stream.events)
            .map(|event| event.size());
        let bytes: usize =
            events.chain(writes.iter().flat_map(|write| &write.rows).map(|row| row.size())).sum();
        let verdicts = commit(writes).await?;
        {
            let traffic = &mut self.script.lock().traffic;
            (traffic.commits, traffic.bytes_written) = (traffic.commits + 1, traffic.bytes_written + bytes);
        }
        match fault {
            Some(Fault::FailAfterLanding(error)) => return Err(error),
            Some(Fault::HoldAfterLanding(hold)) => hold.wait().await,
            _ => {}
        }
        Ok(verdicts)
    }

    /// Runs `work`, unless the store is killed first.
    async fn while_alive<T>(&self, work: StoreFuture<'_, T>) -> Result<T, StoreError> {
        let mut dead = self.dead.subscribe();
        tokio::select! {
            biased;
            _ = dead.wait_for(|dead| *dead) => Err(StoreError::Closed),
            result = work => result,
        }
    }

    fn shared<'a, T: Send + 'a>(
        &'a self,
        work: impl FnOnce(&'a dyn Cluster) -> StoreFuture<'a, T>,
    ) -> StoreFuture<'a, T> {
        match self.check_alive().and_then(|()| self.inner.cluster().ok_or(StoreError::Closed)) {
            Ok(cluster) => Box::pin(self.while_alive(work(cluster))),
            Err(error) => Box::pin(async { Err(error) }),
        }
    }

    /// The fault that is left to apply, once any hold is over.
    async fn fault(&self, operation: Operation<'_>) -> Result<Option<Fault>, StoreError> {
        self.check_alive()?;
        let fault = self.script.lock().fault(operation);
        match fault {
            Some(Fault::Fail(error)) => Err(error),
            Some(Fault::Hold(hold)) => {
                hold.wait().await;
                self.check_alive().map(|()| None)
            }
            other => Ok(other),
        }
    }
}

impl Reader for FaultyStore {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(async move {
            if self.fault(Operation::Read(&read)).await?.is_some() {
                return Err(injected());
            }
            let found = self.inner.read(read).await?;
            let traffic = &mut self.script.lock().traffic;
            traffic.reads += 1;
            traffic.bytes_read += match &found {
                Found::Events(page) => page.items.iter().map(|event| event.data.size()).sum(),
                Found::Log(page) => page.events.iter().map(|event| event.data.size()).sum(),
                Found::Rows(page) => page.items.iter().map(|row| row.key.len() + row.value.len()).sum(),
                _ => 0,
            };
            Ok(found)
        })
    }
}

impl Store for FaultyStore {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        Box::pin(async { if self.check_alive().is_ok() { self.inner.acquire().await } else { Ok(None) } })
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        Box::pin(self.commit_with(writes, move |writes| self.inner.commit(epoch, writes)))
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        self.inner.freeze()
    }

    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        self.inner.restore(items)
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        self.inner.close()
    }

    fn attend(&self, epoch: Epoch) -> StoreFuture<'_, ()> {
        Box::pin(async move { self.while_alive(self.inner.attend(epoch)).await })
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        self.inner.cluster().and(Some(self))
    }

    fn compact(&self) -> StoreFuture<'_, ()> {
        self.inner.compact()
    }
}

/// Only commits meet the faults. What nodes tell each other does not.
#[doc(hidden)]
impl Cluster for FaultyStore {
    fn census(&self) -> StoreFuture<'_, Census> {
        self.shared(|cluster| cluster.census())
    }

    fn amend(&self, seen: Epoch, roster: Roster) -> StoreFuture<'_, bool> {
        self.shared(|cluster| cluster.amend(seen, roster))
    }

    fn keep_lease(&self, member: Epoch) -> StoreFuture<'_, ()> {
        self.shared(|cluster| cluster.keep_lease(member))
    }

    fn commit_for(&self, writers: Vec<Epoch>, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        Box::pin(
            self.commit_with(writes, |writes| self.shared(|cluster| cluster.commit_for(writers, writes))),
        )
    }

    fn post(&self, packets: Vec<(Epoch, Vec<u8>)>) -> StoreFuture<'_, ()> {
        self.shared(|cluster| cluster.post(packets))
    }

    fn collect(&self, member: Epoch) -> StoreFuture<'_, Vec<Vec<u8>>> {
        self.shared(|cluster| cluster.collect(member))
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultyStore").field("traffic", &self.traffic()).finish_non_exhaustive()
    }
}
