//! The store as the node uses it, with a record of what ails it, from which health is told.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::poll_immediate;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::telemetry;
use crate::scan::Damage;
use crate::store::{Census, Cluster, Found, Read, Reader, Store, StoreError, StoreFuture, Verdicts};

/// A store that has not answered for this long is failing, whatever it says in the end.
const OVERDUE_AFTER: Duration = Duration::from_secs(5);
/// Whoever needs a failed read tries it again sooner than this.
const ABANDONED_AFTER: Duration = Duration::from_secs(3);
const MOST_DAMAGE_LISTED: usize = 100;

/// Reads that fail and mend together. That heads can be read says nothing of the timers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Head,
    Heads,
    Events,
    Log,
    Rows { space: Option<u8> },
    Position,
    Census,
}

impl Subject {
    fn of(read: &Read) -> Self {
        match read {
            Read::Head(_) => Self::Head,
            Read::Heads { .. } => Self::Heads,
            Read::Events { .. } => Self::Events,
            Read::Log { .. } => Self::Log,
            Read::Rows { range, .. } => Self::Rows { space: range.start.first().copied() },
            Read::Position => Self::Position,
        }
    }
}

#[derive(Default)]
struct Ailments {
    last_commit: Option<StoreError>,
    /// For each subject whose last read failed, when and how.
    failed_reads: BTreeMap<Subject, (Instant, StoreError)>,
    /// When each operation that the store has not answered began, by a number that rises.
    unanswered: BTreeMap<u64, Instant>,
    operations: u64,
    /// What is wrong until another tenure begins.
    lasting: Option<StoreError>,
    damaged: BTreeSet<String>,
}

pub(in crate::host) struct Monitor {
    pub(in crate::host) store: Arc<dyn Store>,
    ailments: Mutex<Ailments>,
    /// Spares a read that succeeds the lock.
    has_failed_reads: AtomicBool,
    read_failed: Notify,
}

fn overdue() -> StoreError {
    let detail =
        format!("it has not answered for {OVERDUE_AFTER:?}; check the disk, or the server and the network");
    StoreError::Unavailable { place: "the store".to_owned(), detail }
}

/// An operation that the store has yet to answer.
struct Unanswered<'a> {
    monitor: &'a Monitor,
    number: u64,
    /// Set for a read, until it is answered.
    read: Option<Subject>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let began = self.monitor.ailments.lock().unanswered.remove(&self.number);
        // A caller that gives up on a read must not make the store look well.
        if let Some(read) = self.read
            && began.is_some_and(|began| began.elapsed() >= OVERDUE_AFTER)
        {
            self.monitor.note_failed_read(read, overdue());
        }
    }
}

impl Monitor {
    pub(in crate::host) fn new(store: Arc<dyn Store>) -> Self {
        let has_failed_reads = AtomicBool::new(false);
        Self { store, ailments: Mutex::default(), has_failed_reads, read_failed: Notify::new() }
    }

    /// Why calls, timers or messages are not being served, if the store is the cause.
    pub(in crate::host) fn problem(&self) -> Option<StoreError> {
        let ailments = self.ailments.lock();
        let failed_read = ailments.failed_reads.values().next().map(|(_, error)| error);
        let oldest = ailments.unanswered.values().next();
        let known = ailments.last_commit.as_ref().or(failed_read).or(ailments.lasting.as_ref());
        known.cloned().or_else(|| oldest.filter(|began| began.elapsed() >= OVERDUE_AFTER).map(|_| overdue()))
    }

    pub(in crate::host) fn damaged(&self) -> Vec<String> {
        self.ailments.lock().damaged.iter().cloned().collect()
    }

    /// Forgets what the last tenure found. `lasting` is why there is no tenure now, if that is a fault.
    pub(in crate::host) fn reset(&self, lasting: Option<StoreError>) {
        let mut ailments = self.ailments.lock();
        let unanswered = std::mem::take(&mut ailments.unanswered);
        *ailments = Ailments { unanswered, operations: ailments.operations, lasting, ..Ailments::default() };
        telemetry::set_damaged_rows(0);
    }

    /// Lists damage that was passed over in `place`.
    pub(in crate::host) fn note_damage(&self, place: impl Display, damage: Damage) {
        let (Damage::Row(error) | Damage::Stretch(error)) = &damage;
        let finding = match error {
            StoreError::Damaged { detail } => format!("{place}: {detail}"),
            other => format!("{place}: {other}"),
        };
        let mut ailments = self.ailments.lock();
        if ailments.damaged.len() < MOST_DAMAGE_LISTED && ailments.damaged.insert(finding.clone()) {
            tracing::error!(finding, "damage is passed over; run `redrive verify`");
            telemetry::set_damaged_rows(ailments.damaged.len());
        }
        // Sound timers or messages may have gone with it.
        if let Damage::Stretch(error) = damage {
            ailments.lasting = Some(error);
        }
    }

    fn note_failed_read(&self, subject: Subject, error: StoreError) {
        telemetry::count_read_failure();
        let mut ailments = self.ailments.lock();
        ailments.failed_reads.insert(subject, (Instant::now(), error));
        self.has_failed_reads.store(true, Ordering::Relaxed);
        self.read_failed.notify_one();
    }

    fn note_answered_read(&self, subject: Subject) {
        if self.has_failed_reads.load(Ordering::Relaxed) {
            let mut ailments = self.ailments.lock();
            ailments.failed_reads.remove(&subject);
            self.has_failed_reads.store(!ailments.failed_reads.is_empty(), Ordering::Relaxed);
        }
    }

    /// Awaits an operation, and keeps it in view for as long as that takes.
    async fn watch<T>(
        &self,
        mut operation: StoreFuture<'_, T>,
        read: Option<Subject>,
    ) -> Result<T, StoreError> {
        if let Some(result) = poll_immediate(&mut operation).await {
            return result;
        }
        let mut unanswered = {
            let mut ailments = self.ailments.lock();
            ailments.operations += 1;
            let number = ailments.operations;
            ailments.unanswered.insert(number, Instant::now());
            Unanswered { monitor: self, number, read }
        };
        let result = operation.await;
        unanswered.read.take();
        result
    }

    pub(in crate::host) async fn commit(
        &self,
        count: usize,
        commit: impl FnOnce(&dyn Store) -> StoreFuture<'_, Verdicts>,
    ) -> Result<Verdicts, StoreError> {
        let began = Instant::now();
        let commit = async { self.watch(commit(&*self.store), None).await };
        let result = crate::panic::catch_async(commit)
            .await
            .unwrap_or_else(|detail| Err(StoreError::Unavailable { place: "the store".to_owned(), detail }));
        telemetry::count_commit(count, began.elapsed(), result.is_ok());
        self.ailments.lock().last_commit = result.as_ref().err().cloned();
        result
    }

    pub(in crate::host) async fn census(&self, cluster: &dyn Cluster) -> Result<Census, StoreError> {
        let census = self.watch(cluster.census(), Some(Subject::Census)).await;
        match &census {
            Ok(_) => self.note_answered_read(Subject::Census),
            Err(error) => self.note_failed_read(Subject::Census, error.clone()),
        }
        census
    }

    /// Forgets the failed reads that nobody repeats, once the store answers. Otherwise an engine
    /// that is given no work because it is unhealthy would stay so.
    pub(in crate::host) async fn outlast_failed_reads(&self) {
        loop {
            self.read_failed.notified().await;
            while !self.ailments.lock().failed_reads.is_empty() {
                sleep(ABANDONED_AFTER).await;
                if self.read(Read::Position).await.is_ok() {
                    self.ailments.lock().failed_reads.retain(|_, (when, _)| when.elapsed() < ABANDONED_AFTER);
                }
            }
        }
    }
}

impl Reader for Monitor {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(async move {
            let subject = Subject::of(&read);
            let result = self.watch(self.store.read(read), Some(subject)).await;
            match &result {
                // Damage is an answer: it concerns one row, and whoever asked for that reports it.
                Ok(_) | Err(StoreError::Damaged { .. }) => self.note_answered_read(subject),
                Err(error) => self.note_failed_read(subject, error.clone()),
            }
            result
        })
    }
}
