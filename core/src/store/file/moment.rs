//! The store as one commit left it, which a read can use while later commits land.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use redb::{Database, ReadOnlyTable, ReadableDatabase};

use super::gaps::Gaps;
use super::index::IndexTable;
use super::layer::Layer;
use super::layout::{FileError, INDEX, LOG};
use super::overlay::Overlay;
use super::sweep::Slice;
use crate::store::Position;

/// These stay as they are for as long as they are held.
pub(super) struct Tables {
    pub(super) log: ReadOnlyTable<u64, &'static [u8]>,
    pub(super) index: IndexTable,
    /// The offset of the last record in `log`.
    pub(super) last_record: u64,
}

impl Tables {
    pub(super) fn of(database: &Database) -> Result<Arc<Self>, FileError> {
        let transaction = database.begin_read()?;
        let (log, index) = (transaction.open_table(LOG)?, transaction.open_table(INDEX)?);
        Ok(Arc::new(Self { last_record: super::log::last_record(&log)?, log, index }))
    }
}

pub(super) struct Moment {
    pub(super) place: Arc<str>,
    pub(super) position: Position,
    /// The records and the changes to the index that only the ring has.
    pub(super) recent: Layer,
    /// Below those, the changes to the index that the tail has and its table lacks.
    pub(super) older: Layer,
    pub(super) tables: Arc<Tables>,
    /// Shared with the moments before and after it.
    pub(super) gaps: Arc<Gaps>,
}

impl Moment {
    pub(super) fn new(
        place: Arc<str>,
        position: Position,
        [recent, older]: [Overlay; 2],
        tables: Arc<Tables>,
    ) -> Self {
        let (recent, older) = (Layer::new(recent), Layer::new(older));
        Self { place, position, recent, older, tables, gaps: Arc::default() }
    }

    /// The same with overlays of its own, which costs later commits nothing however long it lives.
    pub(super) fn frozen(&self) -> Self {
        let overlays = [&self.recent, &self.older].map(|layer| layer.overlay.read().clone());
        Self::new(self.place.clone(), self.position, overlays, self.tables.clone())
    }

    fn next(&self, position: Position, recent: Layer, tables: Arc<Tables>) -> Self {
        let (place, older, gaps) = (self.place.clone(), self.older.next(), self.gaps.clone());
        Self { place, position, recent, older, tables, gaps }
    }
}

/// Where readers find the latest moment.
#[derive(Default)]
pub(super) struct Published {
    /// Absent while the file is closed or is being compacted.
    latest: Mutex<Option<Arc<Moment>>>,
    /// Shared by the reads in progress. Only a withdrawal waits for it.
    reading: RwLock<()>,
}

impl Published {
    /// `None` if only the writer can answer now.
    pub(super) fn with_latest<T>(&self, look: impl FnOnce(&Moment) -> T) -> Option<T> {
        let _reading = self.reading.try_read()?;
        let latest = self.latest.lock().clone()?;
        Some(look(&latest))
    }

    /// Returns once no read is in progress.
    pub(super) fn withdraw(&self) {
        let _alone = self.reading.write();
        *self.latest.lock() = None;
    }
}

/// The writer's end: the latest moment, and the earlier ones that reads may still be using.
pub(super) struct Timeline {
    published: Arc<Published>,
    latest: Arc<Moment>,
    earlier: Vec<Weak<Moment>>,
}

impl Timeline {
    pub(super) fn publish(published: Arc<Published>, moment: Moment) -> Self {
        let latest = Arc::new(moment);
        *published.latest.lock() = Some(latest.clone());
        Self { published, latest, earlier: Vec::new() }
    }

    pub(super) fn latest(&self) -> &Moment {
        &self.latest
    }

    /// Publishes a commit whose `changes` are in the ring.
    pub(super) fn advance(&mut self, position: Position, changes: Overlay) {
        let shared = self.latest.recent.overlay.clone();
        let mut recent = shared.write();
        let next = self.latest.next(position, self.latest.recent.next(), self.latest.tables.clone());
        for moment in self.replace_latest(next) {
            if Arc::ptr_eq(&moment.recent.overlay, &shared) {
                moment.recent.save(&recent, changes.from(&[]).map(|(key, _)| key));
            }
        }
        recent.absorb(changes);
    }

    /// Publishes a checkpoint, which stored the recent changes and its own `changes`, and wrote the
    /// slices `flushed` to the index table.
    pub(super) fn advance_to_checkpoint(
        &mut self,
        position: Position,
        changes: Overlay,
        tables: Arc<Tables>,
        flushed: &[Slice],
    ) {
        let (recent, shared) = (self.latest.recent.overlay.clone(), self.latest.older.overlay.clone());
        let mut older = shared.write();
        let still_read = self.replace_latest(self.latest.next(position, Layer::default(), tables));
        let mut stored = Arc::try_unwrap(recent).map_or_else(|held| held.read().clone(), RwLock::into_inner);
        stored.absorb(changes);
        let records = stored.take_records();
        for moment in still_read {
            let forgotten = flushed.iter().flat_map(|slice| slice.of(&older));
            moment.older.save(&older, stored.from(&[]).chain(forgotten).map(|(key, _)| key));
        }
        for slice in flushed {
            older.forget(&slice.start, slice.end.as_deref());
        }
        older.absorb(stored);
        // Freeing the records takes a while, which readers need not wait for.
        drop(older);
        drop(records);
    }

    /// Returns the earlier moments that are still being read.
    fn replace_latest(&mut self, next: Moment) -> Vec<Arc<Moment>> {
        let next = Arc::new(next);
        *self.published.latest.lock() = Some(next.clone());
        self.earlier.push(Arc::downgrade(&self.latest));
        self.latest = next;
        self.earlier.retain(|moment| moment.strong_count() > 0);
        self.earlier.iter().filter_map(Weak::upgrade).collect()
    }
}
