//! A commit in two round trips: lock the store and read the heads; then write and commit.
//!
//! `COMMIT` is only sent while the lock is held. So whoever next gets the lock knows that every
//! earlier transaction has ended, one way or the other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use redrive_core::store::{Epoch, FIRST_FORMAT, Item, StoreError, Verdicts, Write};

use crate::database::{Database, only};
use crate::fault::Fault;
use crate::session::{Answers, Query, Session};
use crate::stage::{self, Slot, Stage, Stream};
use crate::{changes, cluster, format, read, record};

/// Every writer's first statement.
pub(crate) const LOCK: &str = "SELECT last_offset, epoch, last_stream, format FROM $schema.redrive_store \
    ORDER BY last_stream DESC LIMIT 1 FOR UPDATE";

pub(crate) struct Writer {
    database: Arc<Database>,
    /// Whether a commit that was given up may yet land. Changed only by the writing session's holder.
    in_doubt: AtomicBool,
    /// The version of the roster that it last read, and the epochs which that lets write.
    roster: Mutex<(Epoch, BTreeSet<Epoch>)>,
}

/// What a transaction needs under the lock.
#[derive(Default)]
pub(crate) struct Plan<'a> {
    /// Those of the streams that it may change.
    keys: Vec<Vec<u8>>,
    /// Roughly what it sends.
    bytes: usize,
    /// It is fenced unless all of these may write.
    writers: &'a [Epoch],
    reads: Vec<Query>,
}

impl Plan<'_> {
    pub(crate) fn reading(reads: Vec<Query>) -> Self {
        Self { reads, ..Self::default() }
    }

    pub(crate) fn visit(reads: Vec<Query>) -> Self {
        Self { writers: &[Epoch::VISITOR], ..Self::reading(reads) }
    }
}

/// Raises the doubt when dropped, which covers an error, a timeout and a cancelled call alike.
struct Unanswered<'a>(Option<&'a AtomicBool>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.inspect(|in_doubt| in_doubt.store(true, Ordering::SeqCst));
    }
}

impl Writer {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        Self { database, in_doubt: AtomicBool::new(false), roster: Mutex::default() }
    }

    /// Each write has its epoch in `writers`. One more may be there for a commit that has no writes.
    pub(crate) async fn commit(
        &self,
        writers: Vec<Epoch>,
        writes: Vec<Write>,
    ) -> Result<Verdicts, StoreError> {
        let streams = writes.iter().filter_map(|write| write.stream.as_ref());
        let plan = Plan {
            keys: streams.map(|stream| changes::stream_key(&stream.address)).collect(),
            bytes: writes.iter().map(stage::size).sum(),
            writers: &writers,
            reads: Vec::new(),
        };
        let write = |stage: &mut Stage, _| {
            Ok(writers.iter().zip(writes).map(|(writer, write)| stage.write(*writer, write)).collect())
        };
        self.transact(plan, write).await
    }

    pub(crate) async fn restore(&self, items: Vec<Item>) -> Result<(), StoreError> {
        let (mut keys, mut bytes) = (BTreeSet::new(), 0);
        for item in &items {
            let (address, size) = match item {
                Item::Stream(address, head) => (Some(address), head.note.len()),
                Item::Event(event) => (Some(&event.address), event.data.size()),
                Item::Row(row) => (None, row.value.len()),
                Item::Position(_) => (None, 0),
            };
            keys.extend(address.map(changes::stream_key));
            bytes += size;
        }
        let restore = |stage: &mut Stage, _| items.into_iter().try_for_each(|item| Ok(stage.restore(item)?));
        self.transact(Plan { keys: keys.into_iter().collect(), bytes, ..Plan::visit(Vec::new()) }, restore)
            .await
    }

    /// Waits until no commit of this process can still land unannounced.
    pub(crate) async fn settle(&self) -> Result<(), StoreError> {
        if !self.in_doubt.load(Ordering::SeqCst) {
            return Ok(());
        }
        let settle = async {
            let mut session = self.database.session(&self.database.writer).await?;
            if self.in_doubt.load(Ordering::SeqCst) {
                self.lock(&mut session, Vec::new(), Vec::new(), Duration::ZERO).await?;
                session.run("ROLLBACK").await?;
            }
            Ok(())
        };
        self.database.timed(settle).await
    }

    /// Stores what `decide` makes of the streams and the answers that `plan` asks for.
    pub(crate) async fn transact<T>(
        &self,
        Plan { keys, bytes, writers, reads }: Plan<'_>,
        decide: impl FnOnce(&mut Stage, Answers) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        // A slow link must not make a large write fail each time that it is tried.
        let upload = Duration::from_micros(bytes as u64);
        let transaction = async {
            let mut session = self.database.session(&self.database.writer).await?;
            let (mut stage, answers) = self.lock(&mut session, keys, reads, upload).await?;
            let is_visit = writers.contains(&Epoch::VISITOR);
            if !is_visit && !self.may_write(&mut session, &stage, writers).await? {
                return Err(StoreError::Fenced.into());
            }
            let decision = decide(&mut stage, answers)?;
            let upgrade = format::upgrade(&stage);
            let is_upgrade = !upgrade.is_empty();
            let mut unanswered = Unanswered(Some(&self.in_doubt));
            let stored = session.finish(&upgrade, &changes::queries(stage, is_visit)).await;
            stored.map_err(|fault| if is_upgrade { format::explain(fault) } else { fault })?;
            unanswered.0.take();
            Ok((decision, is_upgrade))
        };
        let limit = self.database.options.timeout + upload;
        let (decision, is_upgrade) = self.database.within(limit, transaction).await?;
        if is_upgrade {
            format::rekey(&self.database).await;
        }
        Ok(decision)
    }

    /// The roster changes only with the store's epoch, so it is read again only then.
    async fn may_write(
        &self,
        session: &mut Session,
        stage: &Stage,
        writers: &[Epoch],
    ) -> Result<bool, Fault> {
        let epoch = stage.position.epoch;
        if writers.iter().all(|writer| *writer == epoch) {
            return Ok(true);
        }
        if self.roster.lock().0 != epoch && stage.format > FIRST_FORMAT {
            let answers = session.send("", &[Query::new(cluster::ROSTER)]).await?;
            *self.roster.lock() = (epoch, cluster::roster(&answers[0], epoch)?.writers());
        }
        let (version, live) = &*self.roster.lock();
        Ok(*version == epoch && writers.iter().all(|writer| live.contains(writer)))
    }

    async fn lock(
        &self,
        session: &mut Session,
        keys: Vec<Vec<u8>>,
        reads: Vec<Query>,
        upload: Duration,
    ) -> Result<(Stage, Answers), Fault> {
        // The heads are a statement of their own, so that its snapshot is taken under the lock.
        let queries = [Query::new(LOCK), read::heads(keys)].into_iter().chain(reads).collect();
        let mut answers = self.database.begin_writing(session, upload, queries).await?;
        self.in_doubt.store(false, Ordering::SeqCst);

        let counters = only(&answers[0])?;
        let last_stream = counters.try_get::<_, i64>(2)?.cast_unsigned();
        let format = format::check(&self.database, counters)?;
        let mut stage =
            Stage { position: read::position(counters)?, last_stream, format, ..Stage::default() };
        for row in &answers[1] {
            let (address, head) = record::head(row)?;
            let stream = Some(Stream { number: row.try_get::<_, i64>(3)?.cast_unsigned(), head });
            stage.streams.insert(address, Slot { is_stored: true, is_changed: false, stream });
        }
        Ok((stage, answers.split_off(2)))
    }
}
