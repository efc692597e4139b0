//! Changes that are not yet in the tables: to the index, and after those in key order, to the log.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Included, Unbounded};

use smallvec::SmallVec;

use super::layout::RECORD_PREFIX;
use crate::store::KeyRange;

/// What the map and the allocator add to an entry's own bytes.
const ENTRY_OVERHEAD: usize = 112;

/// Most keys fit in the map's own nodes, so that a search follows no pointers.
pub(super) type InlineKey = SmallVec<[u8; 64]>;

#[derive(Clone)]
pub(super) struct Change {
    /// `None` hides the key in the layers below.
    pub(super) value: Option<Box<[u8]>>,
    /// The layers below lack the key, so deleting it again need leave no trace. Most marks and
    /// messages come and go this way, and never reach the table.
    pub(super) fresh: bool,
}

impl Change {
    fn size(&self) -> usize {
        self.value.as_ref().map_or(0, |value| value.len())
    }
}

#[derive(Clone, Default)]
pub(super) struct Overlay {
    changes: BTreeMap<InlineKey, Change>,
    bytes: usize,
}

impl Overlay {
    pub(super) fn len(&self) -> usize {
        self.changes.len()
    }

    /// Roughly the memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn set(&mut self, key: &[u8], change: Change) {
        self.insert(InlineKey::from_slice(key), change);
    }

    fn insert(&mut self, key: InlineKey, change: Change) {
        let key_bytes = key.len() + ENTRY_OVERHEAD;
        match self.changes.entry(key) {
            Entry::Vacant(entry) => {
                self.bytes += key_bytes + change.size();
                entry.insert(change);
            }
            Entry::Occupied(entry) if entry.get().fresh && change.value.is_none() => {
                self.bytes -= key_bytes + entry.remove().size();
            }
            Entry::Occupied(mut entry) => {
                self.bytes = self.bytes + change.size() - entry.get().size();
                entry.get_mut().value = change.value;
            }
        }
    }

    pub(super) fn absorb(&mut self, later: Self) {
        for (key, change) in later.changes {
            self.insert(key, change);
        }
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<&Change> {
        self.changes.get(key)
    }

    /// The changes in `range`, in order. Its start must not be past its end.
    pub(super) fn within(
        &self,
        range: &KeyRange,
    ) -> impl DoubleEndedIterator<Item = (&[u8], &Change)> + use<'_> {
        let bounds = (Included(&*range.start), Excluded(&*range.end));
        self.changes.range::<[u8], _>(bounds).map(|(key, change)| (&**key, change))
    }

    /// The changes from `key` on, in order.
    pub(super) fn from(&self, key: &[u8]) -> impl Iterator<Item = (&[u8], &Change)> + use<'_> {
        self.changes.range::<[u8], _>((Included(key), Unbounded)).map(|(key, change)| (&**key, change))
    }

    /// The changes to the index, in order.
    pub(super) fn of_index(&self) -> impl Iterator<Item = (&[u8], &Change)> {
        let bounds = (Unbounded, Excluded(&[RECORD_PREFIX][..]));
        self.changes.range::<[u8], _>(bounds).map(|(key, change)| (&**key, change))
    }

    /// Takes out the changes to the log.
    pub(super) fn take_records(&mut self) -> Self {
        let changes = self.changes.split_off(&[RECORD_PREFIX][..]);
        let bytes = changes.iter().map(|(key, change)| key.len() + ENTRY_OVERHEAD + change.size()).sum();
        self.bytes -= bytes;
        Self { changes, bytes }
    }

    /// Forgets the changes from `start` up to `end`, or to the last, which the table now has.
    pub(super) fn forget(&mut self, start: &[u8], end: Option<&[u8]>) {
        let range = (
            Included(InlineKey::from_slice(start)),
            end.map_or(Unbounded, |end| Excluded(InlineKey::from_slice(end))),
        );
        for (key, change) in self.changes.extract_if(range, |_, _| true) {
            self.bytes -= key.len() + ENTRY_OVERHEAD + change.size();
        }
    }
}
