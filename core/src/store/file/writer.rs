//! The one owner of the file: commits, and closing and reopening it.

use std::sync::Arc;

use redb::{
    CompactionMode, Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, StorageError,
    WriteTransaction,
};

use super::backend::Backend;
use super::layout::{self, FileError, INDEX, LOG, META, TAIL_START, TailEntry, guarded};
use super::moment::{Published, Tables, Timeline};
use super::open::Source;
use super::outage::Outage;
use super::overlay::{Change, Overlay};
use super::stage::{Stage, Staged};
use super::sweep::{Load, Slice, Sweep};
use crate::store::{Epoch, Found, Item, Position, Read, Reader, StoreError, Verdicts, Write};
use crate::{panic, wire};

/// Old tail entries are deleted a few at a time, faster than new ones come.
const TAIL_PRUNE_BYTES: usize = 64 << 10;

pub(super) struct Writer {
    source: Source,
    published: Arc<Published>,
    file: Option<OpenFile>,
    /// An epoch reaches the file only with its first commit, so it must outlive a reopening here.
    acquired: Epoch,
    outage: Option<Outage>,
    closed: bool,
}

struct OpenFile {
    /// Absent only during a compaction, which no transaction may be in the way of.
    timeline: Option<Timeline>,
    database: Database,
    backend: Backend,
    published: Arc<Published>,
    sweep: Sweep,
    overlay_budget: usize,
    /// The numbers of the oldest tail entry, and of the next.
    oldest_commit: u64,
    next_commit: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Flush {
    Paced,
    Everything,
}

impl Writer {
    pub(super) fn new(source: Source, published: Arc<Published>) -> Self {
        Self { source, published, file: None, acquired: Epoch::VISITOR, outage: None, closed: false }
    }

    pub(super) fn ensure_open(&mut self) -> Result<(), StoreError> {
        if self.closed {
            return Err(StoreError::Closed);
        }
        if self.file.is_none() {
            let place = self.source.place.clone();
            self.file =
                Some(guarded(&place, || OpenFile::load(&mut self.source, &self.published, self.acquired))?);
        }
        Ok(())
    }

    /// After any error redb refuses all further work, and what it holds in memory is in doubt.
    /// So the file is opened anew: at once, to keep its lock, or else on the next use.
    fn with_file<T>(
        &mut self,
        work: impl FnOnce(&mut OpenFile) -> Result<T, FileError>,
    ) -> Result<T, StoreError> {
        self.ensure_open()?;
        let file = self.file.as_mut().ok_or(StoreError::Closed)?;
        let result = guarded(&self.source.place, || work(file));
        if result.is_err() {
            self.drop_file();
            let _ = self.ensure_open();
        }
        result
    }

    fn drop_file(&mut self) {
        self.published.withdraw();
        let file = self.file.take();
        let _ = panic::catch(|| drop(file));
    }

    pub(super) fn read(&mut self, read: &Read) -> Result<Found, StoreError> {
        self.with_file(|file| Ok(file.timeline()?.latest().answer(read)?))
    }

    pub(super) fn freeze(&mut self) -> Result<Arc<dyn Reader>, StoreError> {
        self.with_file(|file| Ok(Arc::new(file.timeline()?.freeze()) as Arc<dyn Reader>))
    }

    pub(super) fn acquire(&mut self) -> Result<Epoch, StoreError> {
        self.acquired = self.with_file(OpenFile::raise_epoch)?;
        Ok(self.acquired)
    }

    pub(super) fn commit(&mut self, epoch: Epoch, writes: &[Write]) -> Result<Verdicts, StoreError> {
        let current = self.with_file(|file| Ok(file.timeline()?.latest().position.epoch))?;
        if epoch != Epoch::VISITOR && epoch != current {
            return Err(StoreError::Fenced);
        }
        let backend = self.file.as_ref().ok_or(StoreError::Closed)?.backend.clone();
        if let Some(outage) = &self.outage
            && !outage.lets_through(writes)
        {
            guarded(&self.source.place, || {
                Ok(backend.rehearse(&outage.operations).map_err(StorageError::from)?)
            })?;
            self.outage = None;
        }
        let verdicts = self.with_file(|file| {
            file.transact(Flush::Paced, |stage| {
                writes.iter().map(|write| stage.write(epoch, write)).collect()
            })
        });
        if verdicts.is_err() {
            self.outage = Some(Outage::new(writes, backend.take_unsynced()));
        }
        verdicts
    }

    pub(super) fn restore(&mut self, items: Vec<Item>) -> Result<(), StoreError> {
        self.with_file(|file| {
            file.transact(Flush::Paced, |stage| items.into_iter().try_for_each(|item| stage.restore(item)))
        })
    }

    pub(super) fn compact(&mut self) -> Result<(), StoreError> {
        self.with_file(OpenFile::compact)?.then_some(()).ok_or_else(|| StoreError::Unavailable {
            place: self.source.place.clone(),
            detail: "a backup or an export is reading it; compact it when that has ended".to_owned(),
        })
    }

    /// Flushes the overlay, so that the next open has no tail to read.
    pub(super) fn close(&mut self) -> Result<(), StoreError> {
        self.closed = true;
        if let Some(file) = &mut self.file
            && let Err(error) = guarded(&self.source.place, || file.flush())
        {
            tracing::warn!(%error, "the index was not flushed; nothing is lost, and the next open rebuilds it");
        }
        self.drop_file();
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.drop_file();
    }
}

impl OpenFile {
    fn load(source: &mut Source, published: &Arc<Published>, acquired: Epoch) -> Result<Self, FileError> {
        let (database, backend) = source.open()?;
        let (mut overlay, mut position) = (Overlay::default(), Position::default());
        let (mut oldest_commit, mut next_commit) = (None, 1);
        // Replaying a change that was already flushed does no harm: all later ones follow it.
        for entry in database.begin_read()?.open_table(LOG)?.range(TAIL_START..)?.rev() {
            let (key, sealed) = entry?;
            let commit = layout::tail_key(key.value());
            let bytes = layout::unseal_numbered("tail entry", key.value(), sealed.value())?;
            let entry: TailEntry<'_> = wire::decode(bytes, "a tail entry")?;
            for (key, value) in entry.changes {
                overlay.set(key, Change { value: value.map(|value| (**value).into()), fresh: false });
            }
            position = entry.position;
            oldest_commit.get_or_insert(commit);
            next_commit = commit + 1;
        }
        position.epoch = position.epoch.max(acquired);
        let (place, tables) = (source.place.as_str().into(), Tables::of(&database)?);
        Ok(Self {
            timeline: Some(Timeline::publish(published.clone(), place, tables, position, overlay)),
            database,
            backend,
            published: published.clone(),
            sweep: Sweep::default(),
            overlay_budget: source.options.cache_bytes / 2,
            oldest_commit: oldest_commit.unwrap_or(next_commit),
            next_commit,
        })
    }

    fn timeline(&self) -> Result<&Timeline, StoreError> {
        self.timeline.as_ref().ok_or(StoreError::Closed)
    }

    fn raise_epoch(&mut self) -> Result<Epoch, FileError> {
        let timeline = self.timeline.as_mut().ok_or(StoreError::Closed)?;
        let (tables, mut position) = (timeline.latest().tables.clone(), timeline.latest().position);
        position.epoch.0 += 1;
        timeline.advance(tables, position, Overlay::default(), &[]);
        Ok(position.epoch)
    }

    fn flush(&mut self) -> Result<(), FileError> {
        if self.timeline()?.overlay().len() > 0 || self.next_commit - self.oldest_commit > 1 {
            self.transact(Flush::Everything, |_| Ok(()))?;
        }
        Ok(())
    }

    /// Returns false if a frozen view is in the way.
    fn compact(&mut self) -> Result<bool, FileError> {
        self.flush()?;
        let latest = self.timeline()?.latest();
        let (place, position) = (latest.place.clone(), latest.position);
        // Readers find no moment, and queue behind this job.
        self.published.withdraw();
        self.timeline = None;
        let compacted = match self.database.compact(CompactionMode::Maximum) {
            Err(redb::CompactionError::TransactionInProgress) => false,
            other => other.map(|_| true)?,
        };
        let (published, tables) = (self.published.clone(), Tables::of(&self.database)?);
        self.timeline = Some(Timeline::publish(published, place, tables, position, Overlay::default()));
        Ok(compacted)
    }

    /// One synced transaction: what `work` stages, its tail entry, and a slice of the sweep.
    /// Readers see none of it until it is on disk.
    fn transact<T>(
        &mut self,
        flush: Flush,
        work: impl FnOnce(&mut Stage<'_, '_>) -> Result<T, FileError>,
    ) -> Result<T, FileError> {
        let transaction = self.database.begin_write()?;
        let timeline = self.timeline.as_ref().ok_or(StoreError::Closed)?;
        let (latest, overlay) = (timeline.latest(), timeline.overlay());

        let mut stage = Stage::new(latest, &overlay, transaction.open_table(LOG)?);
        let result = work(&mut stage)?;
        let Staged { changes, position, format, tail_bytes } = stage.finish(self.next_commit)?;
        if let Some(format) = format {
            transaction.open_table(META)?.insert("format", format)?;
        }

        let load = Load {
            index_entries: latest.tables.index.len()? as usize,
            overlay_budget: self.overlay_budget,
            tail_bytes,
        };
        let swept = match flush {
            Flush::Paced => self.sweep.next(&overlay, self.next_commit, &load),
            Flush::Everything => Some(self.sweep.everything(&overlay, self.next_commit)),
        };
        let mut slices = latest.gaps.take(&overlay);
        slices.extend(swept);
        for slice in &slices {
            flush_slice(&transaction, &overlay, slice)?;
        }
        drop(overlay);
        let prune_bytes =
            if flush == Flush::Everything { usize::MAX } else { TAIL_PRUNE_BYTES + 2 * tail_bytes };
        self.prune_tail(&transaction, prune_bytes)?;
        self.next_commit += 1;
        transaction.commit()?;

        let tables = Tables::of(&self.database)?;
        self.timeline.as_mut().ok_or(StoreError::Closed)?.advance(tables, position, changes, &slices);
        Ok(result)
    }

    fn prune_tail(&mut self, transaction: &WriteTransaction, mut bytes: usize) -> Result<(), FileError> {
        let mut log = transaction.open_table(LOG)?;
        while self.oldest_commit < self.sweep.flushed_before && bytes > 0 {
            let pruned = log.remove(layout::tail_key(self.oldest_commit))?;
            bytes = bytes.saturating_sub(pruned.map_or(0, |entry| entry.value().len()));
            self.oldest_commit += 1;
        }
        Ok(())
    }
}

fn flush_slice(transaction: &WriteTransaction, overlay: &Overlay, slice: &Slice) -> Result<(), FileError> {
    let mut index = transaction.open_table(INDEX)?;
    let mut sealed = Vec::new();
    for (key, change) in slice.of(overlay) {
        match &change.value {
            Some(value) => {
                sealed.clear();
                sealed.extend_from_slice(value);
                layout::seal(key, &mut sealed);
                index.insert(key, sealed.as_slice())?;
            }
            None => drop(index.remove(key)?),
        }
    }
    Ok(())
}
