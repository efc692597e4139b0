//! An overlay as it was at one moment, while later commits change it.
//!
//! An overlay is changed in place, since copying it would slow every commit. So a commit first
//! *saves* what it replaces, for each moment that is still being read, and a read locks the overlay
//! only to copy a few entries.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::index::directed;
use super::overlay::{Change, InlineKey, Overlay};
use crate::store::{KeyRange, Order};

/// A scan copies few entries at first, since many want only one, and then more each time.
const FIRST_BATCH: usize = 4;
const LARGEST_BATCH: usize = 256;

#[derive(Default)]
pub(super) struct Layer {
    pub(super) overlay: Arc<RwLock<Overlay>>,
    /// For each key that has changed in the overlay since: what it had then, if anything.
    saved: Mutex<BTreeMap<InlineKey, Option<Change>>>,
}

impl Layer {
    pub(super) fn new(overlay: Overlay) -> Self {
        Self { overlay: Arc::new(RwLock::new(overlay)), saved: Mutex::default() }
    }

    /// The same overlay, for a later moment.
    pub(super) fn next(&self) -> Self {
        Self { overlay: self.overlay.clone(), saved: Mutex::default() }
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

    pub(super) fn save<'k>(&self, overlay: &Overlay, keys: impl Iterator<Item = &'k [u8]>) {
        let mut saved = self.saved.lock();
        for key in keys {
            saved.entry(InlineKey::from_slice(key)).or_insert_with(|| overlay.get(key).cloned());
        }
    }
}
