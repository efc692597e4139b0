//! A commit in two round trips: lock the store and read the heads; then write and commit.
//!
//! `COMMIT` is only sent while the lock is held. So whoever next gets the lock knows that every
//! earlier transaction has ended, one way or the other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redrive_core::store::{Epoch, Item, StoreError, Verdicts, Write};

use crate::database::{Database, only};
use crate::fault::Fault;
use crate::session::{Query, Session};
use crate::stage::{self, Slot, Stage, Stream};
use crate::{changes, format, read, record};

/// Every writer's first statement.
pub(crate) const LOCK: &str = "SELECT last_offset, epoch, last_stream, format FROM $schema.redrive_store \
    ORDER BY last_stream DESC LIMIT 1 FOR UPDATE";

pub(crate) struct Writer {
    database: Arc<Database>,
    /// Whether a commit that was given up may yet land. Changed only by the writing session's holder.
    in_doubt: AtomicBool,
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
        Self { database, in_doubt: AtomicBool::new(false) }
    }

    pub(crate) async fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> Result<Verdicts, StoreError> {
        let streams = writes.iter().filter_map(|write| write.stream.as_ref());
        let keys = streams.map(|stream| changes::stream_key(&stream.address)).collect();
        self.transact(epoch, keys, writes.iter().map(stage::size).sum(), |stage| {
            Ok(writes.into_iter().map(|write| stage.write(epoch, write)).collect())
        })
        .await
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
        let restore = |stage: &mut Stage| items.into_iter().try_for_each(|item| stage.restore(item));
        self.transact(Epoch::VISITOR, keys.into_iter().collect(), bytes, restore).await
    }

    /// Waits until no commit of this process can still land unannounced.
    pub(crate) async fn settle(&self) -> Result<(), StoreError> {
        if !self.in_doubt.load(Ordering::SeqCst) {
            return Ok(());
        }
        let settle = async {
            let mut session = self.database.session(&self.database.writer).await?;
            if self.in_doubt.load(Ordering::SeqCst) {
                self.lock(&mut session, Vec::new(), Duration::ZERO).await?;
                session.run("ROLLBACK").await?;
            }
            Ok(())
        };
        self.database.timed(settle).await
    }

    /// Stores what `decide` makes of the streams with these `keys`, in about `bytes`.
    async fn transact<T>(
        &self,
        epoch: Epoch,
        keys: Vec<Vec<u8>>,
        bytes: usize,
        decide: impl FnOnce(&mut Stage) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        // A slow link must not make a large write fail each time that it is tried.
        let upload = Duration::from_micros(bytes as u64);
        let transaction = async {
            let mut session = self.database.session(&self.database.writer).await?;
            let mut stage = self.lock(&mut session, keys, upload).await?;
            if epoch != Epoch::VISITOR && epoch != stage.position.epoch {
                return Err(StoreError::Fenced.into());
            }
            let decision = decide(&mut stage)?;
            let upgrade = format::upgrade(&stage);
            let is_upgrade = !upgrade.is_empty();
            let mut unanswered = Unanswered(Some(&self.in_doubt));
            let stored = session.finish(&upgrade, &changes::queries(stage, epoch == Epoch::VISITOR)).await;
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

    async fn lock(
        &self,
        session: &mut Session,
        keys: Vec<Vec<u8>>,
        upload: Duration,
    ) -> Result<Stage, Fault> {
        // The heads are a statement of their own, so that its snapshot is taken under the lock.
        let queries = vec![Query::new(LOCK), read::heads(keys)];
        let answers = self.database.begin_writing(session, upload, queries).await?;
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
        Ok(stage)
    }
}
