//! The store as one commit left it, which a read can use while later commits land.
//!
//! redb's tables stay as they are for as long as they are held. The overlay is changed in place,
//! since copying it would slow every commit. So a commit first *saves* what it replaces, for each
//! moment that is still being read, and a read locks the overlay only to copy a few entries.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use redb::{Database, ReadOnlyTable, ReadableDatabase};

use super::gaps::Gaps;
use super::index::{IndexTable, directed};
use super::layout::{FileError, INDEX, LOG};
use super::overlay::{Change, InlineKey, Overlay};
use super::sweep::Slice;
use crate::store::{KeyRange, Order, Position};

/// A scan copies few entries at first, since many want only one, and then more each time.
const FIRST_BATCH: usize = 4;
const LARGEST_BATCH: usize = 256;

pub(super) struct Tables {
    pub(super) log: ReadOnlyTable<u64, &'static [u8]>,
    pub(super) index: IndexTable,
}

impl Tables {
    pub(super) fn of(database: &Database) -> Result<Arc<Self>, FileError> {
        let transaction = database.begin_read()?;
        Ok(Arc::new(Self { log: transaction.open_table(LOG)?, index: transaction.open_table(INDEX)? }))
    }
}

pub(super) struct Moment {
    pub(super) place: Arc<str>,
    pub(super) tables: Arc<Tables>,
    pub(super) position: Position,
    /// Shared, like the overlay, with the moments before and after it.
    pub(super) gaps: Arc<Gaps>,
    overlay: Arc<RwLock<Overlay>>,
    /// For each key that has changed in the overlay since: what it had then, if anything.
    saved: Mutex<BTreeMap<InlineKey, Option<Change>>>,
}

impl Moment {
    fn new(place: Arc<str>, tables: Arc<Tables>, position: Position, overlay: Overlay) -> Self {
        let overlay = Arc::new(RwLock::new(overlay));
        Self { place, tables, position, gaps: Arc::default(), overlay, saved: Mutex::default() }
    }

    fn next(&self, tables: Arc<Tables>, position: Position) -> Self {
        let (place, gaps, overlay) = (self.place.clone(), self.gaps.clone(), self.overlay.clone());
        Self { place, tables, position, gaps, overlay, saved: Mutex::default() }
    }

    /// What the overlay had under `key` at this moment.
    pub(super) fn change(&self, key: &[u8]) -> Option<Change> {
        let overlay = self.overlay.read();
        self.saved.lock().get(key).map_or(overlay.get(key), Option::as_ref).cloned()
    }

    /// What the overlay had in `range` at this moment.
    pub(super) fn changes(
        &self,
        mut range: KeyRange,
        order: Order,
    ) -> impl Iterator<Item = (InlineKey, Change)> {
        let mut size = FIRST_BATCH;
        let batches = std::iter::from_fn(move || {
            let batch = (!range.is_empty()).then(|| self.next_batch(&mut range, order, size));
            size = LARGEST_BATCH.min(2 * size);
            batch
        });
        batches.flatten()
    }

    /// Takes from `range` the stretch that holds the overlay's next `size` entries.
    fn next_batch(&self, range: &mut KeyRange, order: Order, size: usize) -> Vec<(InlineKey, Change)> {
        let (overlay, saved) = (self.overlay.read(), self.saved.lock());
        let mut stretch = range.clone();
        let first_left_out = directed(overlay.within(range), order).nth(size).map(|(key, _)| key);
        match (first_left_out, order) {
            (None, _) => range.end.clear(),
            (Some(key), Order::Ascending) => {
                stretch.end = key.to_vec();
                range.start.clone_from(&stretch.end);
            }
            (Some(key), Order::Descending) => {
                stretch = stretch.after(key);
                range.end.clone_from(&stretch.start);
            }
        }
        let unchanged = overlay.within(&stretch).filter(|(key, _)| !saved.contains_key(*key));
        let replaced = saved
            .range::<[u8], _>((Included(&*stretch.start), Excluded(&*stretch.end)))
            .filter_map(|(key, change)| Some((&**key, change.as_ref()?)));
        let mut batch: Vec<_> = unchanged
            .chain(replaced)
            .map(|(key, change)| (InlineKey::from_slice(key), change.clone()))
            .collect();
        batch.sort_by(|(left, _), (right, _)| left.cmp(right));
        if order == Order::Descending {
            batch.reverse();
        }
        batch
    }

    fn save<'k>(&self, overlay: &Overlay, keys: impl Iterator<Item = &'k [u8]>) {
        let mut saved = self.saved.lock();
        for key in keys {
            saved.entry(InlineKey::from_slice(key)).or_insert_with(|| overlay.get(key).cloned());
        }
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
    pub(super) fn publish(
        published: Arc<Published>,
        place: Arc<str>,
        tables: Arc<Tables>,
        position: Position,
        overlay: Overlay,
    ) -> Self {
        let latest = Arc::new(Moment::new(place, tables, position, overlay));
        *published.latest.lock() = Some(latest.clone());
        Self { published, latest, earlier: Vec::new() }
    }

    pub(super) fn latest(&self) -> &Moment {
        &self.latest
    }

    /// Holding this stops no reader.
    pub(super) fn overlay(&self) -> RwLockReadGuard<'_, Overlay> {
        self.latest.overlay.read()
    }

    /// A moment with an overlay of its own, which costs later commits nothing however long it lives.
    pub(super) fn freeze(&self) -> Moment {
        let Moment { place, tables, position, .. } = &*self.latest;
        Moment::new(place.clone(), tables.clone(), *position, self.overlay().clone())
    }

    /// Publishes a commit, which made `changes` and wrote the slices `flushed` to the table.
    pub(super) fn advance(
        &mut self,
        tables: Arc<Tables>,
        position: Position,
        changes: Overlay,
        flushed: &[Slice],
    ) {
        let shared = self.latest.overlay.clone();
        let mut overlay = shared.write();
        let next = Arc::new(self.latest.next(tables, position));
        *self.published.latest.lock() = Some(next.clone());
        self.earlier.push(Arc::downgrade(&self.latest));
        self.latest = next;

        self.earlier.retain(|moment| moment.strong_count() > 0);
        for moment in self.earlier.iter().filter_map(Weak::upgrade) {
            let forgotten = flushed.iter().flat_map(|slice| slice.of(&overlay));
            moment.save(&overlay, changes.from(&[]).chain(forgotten).map(|(key, _)| key));
        }
        for slice in flushed {
            overlay.forget(&slice.start, slice.end.as_deref());
        }
        overlay.absorb(changes);
    }
}
