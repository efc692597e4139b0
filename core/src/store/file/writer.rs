//! The one owner of the file: commits, and closing and reopening it.

use std::sync::Arc;

use redb::{
    CompactionMode, Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, WriteTransaction,
};

use super::layout::{self, Fault, INDEX, LOG, META, OrFault, TAIL_START, TailEntry, guarded};
use super::open::Source;
use super::overlay::{Change, Overlay};
use super::stage::{Stage, Staged};
use super::sweep::{Load, Slice, Sweep};
use super::view::{Published, Tables, View};
use crate::store::{Epoch, Found, Item, Position, Read, Reader, StoreError, Verdicts, Write};
use crate::{panic, wire};

/// Old tail entries are deleted a few at a time, faster than new ones come.
const TAIL_PRUNE_BYTES: usize = 64 << 10;

pub(super) struct Writer {
    source: Source,
    published: Published,
    file: Option<OpenFile>,
    /// An epoch reaches the file only with its first commit, so it must outlive a reopening here.
    acquired: Epoch,
    closed: bool,
}

struct OpenFile {
    database: Database,
    published: Published,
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
    pub(super) fn new(source: Source, published: Published) -> Self {
        Self { source, published, file: None, acquired: Epoch::VISITOR, closed: false }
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
        work: impl FnOnce(&mut OpenFile) -> Result<T, Fault>,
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
        let held = (self.published.write().take(), self.file.take());
        let _ = panic::catch(|| drop(held));
    }

    pub(super) fn read(&mut self, read: &Read) -> Result<Found, StoreError> {
        self.with_file(|file| file.with_view(|view| view.answer(read).or_fault()))
    }

    pub(super) fn freeze(&mut self) -> Result<Arc<dyn Reader>, StoreError> {
        self.with_file(|file| file.with_view(|view| Ok(Arc::new(view.clone()) as Arc<dyn Reader>)))
    }

    pub(super) fn acquire(&mut self) -> Result<Epoch, StoreError> {
        self.ensure_open()?;
        let mut published = self.published.write();
        let position = &mut published.as_mut().ok_or(StoreError::Closed)?.position;
        position.epoch.0 += 1;
        self.acquired = position.epoch;
        Ok(self.acquired)
    }

    pub(super) fn commit(&mut self, epoch: Epoch, writes: &[Write]) -> Result<Verdicts, StoreError> {
        let current = self.with_file(|file| file.with_view(|view| Ok(view.position.epoch)))?;
        if epoch != Epoch::VISITOR && epoch != current {
            return Err(StoreError::Fenced);
        }
        self.with_file(|file| {
            file.transact(Flush::Paced, |stage| {
                writes.iter().map(|write| stage.write(epoch, write)).collect()
            })
        })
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
    fn load(source: &mut Source, published: &Published, acquired: Epoch) -> Result<Self, Fault> {
        let database = source.open()?;
        let (mut overlay, mut position) = (Overlay::default(), Position::default());
        let (mut oldest_commit, mut next_commit) = (None, 1);
        // Replaying a change that was already flushed does no harm: all later ones follow it.
        for entry in database.begin_read()?.open_table(LOG)?.range(TAIL_START..)?.rev() {
            let (key, sealed) = entry?;
            let commit = layout::tail_key(key.value());
            let bytes = layout::unseal_numbered("tail entry", key.value(), sealed.value()).or_fault()?;
            let entry: TailEntry<'_> = wire::decode(bytes, "a tail entry").or_fault()?;
            for (key, value) in entry.changes {
                overlay.set(key, Change { value: value.map(|value| (**value).into()), fresh: false });
            }
            position = entry.position;
            oldest_commit.get_or_insert(commit);
            next_commit = commit + 1;
        }
        position.epoch = position.epoch.max(acquired);
        let tables = Tables::of(&database)?;
        *published.write() = Some(View { place: source.place.as_str().into(), tables, overlay, position });
        Ok(Self {
            database,
            published: published.clone(),
            sweep: Sweep::default(),
            overlay_budget: source.options.cache_bytes / 2,
            oldest_commit: oldest_commit.unwrap_or(next_commit),
            next_commit,
        })
    }

    fn with_view<T>(&self, look: impl FnOnce(&View) -> Result<T, Fault>) -> Result<T, Fault> {
        look(self.published.read().as_ref().ok_or(Fault::Store(StoreError::Closed))?)
    }

    fn flush(&mut self) -> Result<(), Fault> {
        if self.with_view(|view| Ok(view.overlay.len()))? > 0 || self.next_commit - self.oldest_commit > 1 {
            self.transact(Flush::Everything, |_| Ok(()))?;
        }
        Ok(())
    }

    /// Returns false if a frozen view is in the way.
    fn compact(&mut self) -> Result<bool, Fault> {
        self.flush()?;
        let View { place, overlay, position, .. } = self.with_view(|view| Ok(view.clone()))?;
        // Readers find no view, and queue behind this job.
        *self.published.write() = None;
        let compacted = match self.database.compact(CompactionMode::Maximum) {
            Err(redb::CompactionError::TransactionInProgress) => false,
            other => other.map(|_| true)?,
        };
        *self.published.write() =
            Some(View { place, tables: Tables::of(&self.database)?, overlay, position });
        Ok(compacted)
    }

    /// One synced transaction: what `work` stages, its tail entry, and a slice of the sweep.
    /// Readers see none of it until it is on disk.
    fn transact<T>(
        &mut self,
        flush: Flush,
        work: impl FnOnce(&mut Stage<'_, '_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let published = self.published.clone();
        let transaction = self.database.begin_write()?;
        let reading = published.read();
        let view = reading.as_ref().ok_or(Fault::Store(StoreError::Closed))?;

        let mut stage = Stage::new(view, transaction.open_table(LOG)?);
        let result = work(&mut stage)?;
        let Staged { changes, position, format, tail_bytes } = stage.finish(self.next_commit)?;
        if let Some(format) = format {
            transaction.open_table(META)?.insert("format", format)?;
        }

        let load = Load {
            index_entries: view.tables.index.len()? as usize,
            overlay_budget: self.overlay_budget,
            tail_bytes,
        };
        let slice = match flush {
            Flush::Paced => self.sweep.next(&view.overlay, self.next_commit, &load),
            Flush::Everything => Some(self.sweep.everything(&view.overlay, self.next_commit)),
        };
        if let Some(slice) = &slice {
            flush_slice(&transaction, &view.overlay, slice)?;
        }
        let prune_bytes =
            if flush == Flush::Everything { usize::MAX } else { TAIL_PRUNE_BYTES + 2 * tail_bytes };
        self.prune_tail(&transaction, prune_bytes)?;
        self.next_commit += 1;
        drop(reading);
        transaction.commit()?;

        let tables = Tables::of(&self.database)?;
        if let Some(view) = published.write().as_mut() {
            if let Some(slice) = slice {
                view.overlay.forget(&slice.start, slice.end.as_deref());
            }
            view.overlay.absorb(changes);
            (view.tables, view.position) = (tables, position);
        }
        Ok(result)
    }

    fn prune_tail(&mut self, transaction: &WriteTransaction, mut bytes: usize) -> Result<(), Fault> {
        let mut log = transaction.open_table(LOG)?;
        while self.oldest_commit < self.sweep.flushed_before && bytes > 0 {
            let pruned = log.remove(layout::tail_key(self.oldest_commit))?;
            bytes = bytes.saturating_sub(pruned.map_or(0, |entry| entry.value().len()));
            self.oldest_commit += 1;
        }
        Ok(())
    }
}

fn flush_slice(transaction: &WriteTransaction, overlay: &Overlay, slice: &Slice) -> Result<(), Fault> {
    let mut index = transaction.open_table(INDEX)?;
    let mut sealed = Vec::new();
    for (key, change) in
        overlay.from(&slice.start).take_while(|(key, _)| slice.end.as_deref().is_none_or(|end| *key < end))
    {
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
