//! Index changes that are not yet in the index table, and reading through them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Included, Unbounded};

use redb::{ReadOnlyTable, ReadableTable};
use smallvec::SmallVec;

use super::layout::{Fault, OrFault, unseal_indexed};
use crate::store::{KeyRange, Order, StoreError};

/// What the map and the allocator add to an entry's own bytes.
const ENTRY_OVERHEAD: usize = 112;

/// Most keys fit in the map's own nodes, so that a search follows no pointers.
type InlineKey = SmallVec<[u8; 64]>;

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

    /// The changes from `key` on, in order.
    pub(super) fn from(&self, key: &[u8]) -> impl Iterator<Item = (&[u8], &Change)> + use<'_> {
        self.changes.range::<[u8], _>((Included(key), Unbounded)).map(|(key, change)| (&**key, change))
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

pub(super) type IndexTable = ReadOnlyTable<&'static [u8], &'static [u8]>;
pub(super) type Entries<'a> = Box<dyn Iterator<Item = Result<(Vec<u8>, Vec<u8>), Fault>> + 'a>;

/// The index as it stands: the table under the overlay, under the changes of a commit in progress.
#[derive(Clone, Copy)]
pub(super) struct Index<'a> {
    pub(super) table: &'a IndexTable,
    pub(super) overlay: &'a Overlay,
    pub(super) staged: Option<&'a Overlay>,
}

impl<'a> Index<'a> {
    pub(super) fn get<T>(
        self,
        key: &[u8],
        decode: impl FnOnce(&[u8]) -> Result<T, StoreError>,
    ) -> Result<Option<T>, Fault> {
        let staged = self.staged.and_then(|staged| staged.changes.get(key));
        match staged.or_else(|| self.overlay.changes.get(key)) {
            Some(change) => change.value.as_deref().map(decode).transpose().or_fault(),
            None => self
                .table
                .get(key)?
                .map(|sealed| decode(unseal_indexed(key, sealed.value())?))
                .transpose()
                .or_fault(),
        }
    }

    pub(super) fn scan(self, range: &KeyRange, order: Order) -> Result<Entries<'a>, Fault> {
        if range.is_empty() {
            return Ok(Box::new(std::iter::empty()));
        }
        let (start, end) = (range.start.as_slice(), range.end.as_slice());
        let stored = self.table.range(start..end)?.map(|entry| {
            let (key, sealed) = entry?;
            Ok((key.value().to_vec(), unseal_indexed(key.value(), sealed.value()).or_fault()?.to_vec()))
        });
        let mut entries: Entries<'a> = directed(stored, order);
        for layer in [Some(self.overlay), self.staged].into_iter().flatten() {
            let changes = layer.changes.range::<[u8], _>((Included(start), Excluded(end)));
            entries = cover(entries, directed(changes.map(|(key, change)| (&**key, change)), order), order);
        }
        Ok(entries)
    }
}

fn directed<'a, T>(
    items: impl DoubleEndedIterator<Item = T> + 'a,
    order: Order,
) -> Box<dyn Iterator<Item = T> + 'a> {
    match order {
        Order::Ascending => Box::new(items),
        Order::Descending => Box::new(items.rev()),
    }
}

/// Merges two sequences that are sorted in `order`. Where both have a key, the change wins.
fn cover<'a>(
    below: Entries<'a>,
    changes: impl Iterator<Item = (&'a [u8], &'a Change)> + 'a,
    order: Order,
) -> Entries<'a> {
    let (mut below, mut changes) = (below.peekable(), changes.peekable());
    Box::new(std::iter::from_fn(move || {
        loop {
            let first = match (below.peek(), changes.peek()) {
                (Some(Ok((key, _))), Some((changed, _))) if order == Order::Ascending => {
                    key.as_slice().cmp(changed)
                }
                (Some(Ok((key, _))), Some((changed, _))) => (*changed).cmp(key),
                (None, _) => Ordering::Greater,
                _ => Ordering::Less,
            };
            match first {
                Ordering::Less => return below.next(),
                Ordering::Equal => drop(below.next()),
                Ordering::Greater => {}
            }
            if let (key, Change { value: Some(value), .. }) = changes.next()? {
                return Some(Ok((key.to_vec(), value.to_vec())));
            }
        }
    }))
}
