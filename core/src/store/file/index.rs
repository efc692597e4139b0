//! Reading the index: its table, through the changes that are not yet in it.

use std::borrow::{Borrow, Cow};
use std::cmp::Ordering;

use redb::{ReadOnlyTable, ReadableTable};

use super::gaps::{Gaps, SHORTEST_GAP};
use super::layout::{FileError, unseal_indexed};
use super::moment::{Moment, Tables};
use super::overlay::{Change, Overlay};
use crate::store::{KeyRange, Order, StoreError};

pub(super) type IndexTable = ReadOnlyTable<&'static [u8], &'static [u8]>;
pub(super) type Entries<'a> = Box<dyn Iterator<Item = Result<(Vec<u8>, Vec<u8>), FileError>> + 'a>;

#[derive(Clone, Copy)]
pub(super) enum Index<'a> {
    /// As a read sees it.
    At(&'a Moment),
    /// As the commit in progress sees it, with its own changes as the first and topmost overlay.
    Staged { tables: &'a Tables, overlays: [&'a Overlay; 3] },
}

impl<'a> Index<'a> {
    pub(super) fn tables(self) -> &'a Tables {
        match self {
            Self::At(moment) => &moment.tables,
            Self::Staged { tables, .. } => tables,
        }
    }

    /// What has become of `key`, if its table does not know.
    pub(super) fn change(self, key: &[u8]) -> Option<Cow<'a, Change>> {
        match self {
            Self::At(moment) => {
                moment.recent.change(key).or_else(|| moment.older.change(key)).map(Cow::Owned)
            }
            Self::Staged { overlays, .. } => {
                overlays.iter().find_map(|overlay| overlay.get(key)).map(Cow::Borrowed)
            }
        }
    }

    pub(super) fn get<T>(
        self,
        key: &[u8],
        decode: impl FnOnce(&[u8]) -> Result<T, StoreError>,
    ) -> Result<Option<T>, FileError> {
        let decoded = match self.change(key) {
            Some(change) => change.value.as_deref().map(decode),
            None => self.tables().index.get(key)?.map(|sealed| decode(unseal_indexed(key, sealed.value())?)),
        };
        Ok(decoded.transpose()?)
    }

    pub(super) fn scan(self, range: &KeyRange, order: Order) -> Result<Entries<'a>, FileError> {
        if range.is_empty() {
            return Ok(Box::new(std::iter::empty()));
        }
        let stored = self.tables().index.range(range.start.as_slice()..range.end.as_slice())?.map(|entry| {
            let (key, sealed) = entry?;
            Ok((key.value().to_vec(), unseal_indexed(key.value(), sealed.value())?.to_vec()))
        });
        let stored: Entries<'a> = directed(stored, order);
        Ok(match self {
            Self::At(moment) => [&moment.older, &moment.recent].into_iter().fold(stored, |below, layer| {
                cover(below, layer.changes(range.clone(), order), order, Some(&moment.gaps))
            }),
            Self::Staged { overlays, .. } => overlays.into_iter().rfold(stored, |below, overlay| {
                cover(below, directed(overlay.within(range), order), order, None)
            }),
        })
    }
}

pub(super) fn directed<'a, T>(
    items: impl DoubleEndedIterator<Item = T> + 'a,
    order: Order,
) -> Box<dyn Iterator<Item = T> + 'a> {
    match order {
        Order::Ascending => Box::new(items),
        Order::Descending => Box::new(items.rev()),
    }
}

/// Merges two sequences that are sorted in `order`. Where both have a key, the change wins.
/// Long stretches of deleted keys are noted in `gaps`.
fn cover<'a>(
    below: Entries<'a>,
    changes: impl Iterator<Item = (impl AsRef<[u8]> + 'a, impl Borrow<Change> + 'a)> + 'a,
    order: Order,
    gaps: Option<&'a Gaps>,
) -> Entries<'a> {
    let (mut below, mut changes) = (below.peekable(), changes.peekable());
    Box::new(std::iter::from_fn(move || {
        let (mut deleted, mut first_deleted, mut last_deleted) = (0, None, None);
        let next = loop {
            let first = match (below.peek(), changes.peek()) {
                (Some(Ok((key, _))), Some((changed, _))) if order == Order::Ascending => {
                    key.as_slice().cmp(changed.as_ref())
                }
                (Some(Ok((key, _))), Some((changed, _))) => changed.as_ref().cmp(key),
                (None, _) => Ordering::Greater,
                _ => Ordering::Less,
            };
            match first {
                Ordering::Less => break below.next(),
                Ordering::Equal => drop(below.next()),
                Ordering::Greater => {}
            }
            let Some((key, change)) = changes.next() else { break None };
            if let Some(value) = &change.borrow().value {
                break Some(Ok((key.as_ref().to_vec(), value.to_vec())));
            }
            *(if deleted == 0 { &mut first_deleted } else { &mut last_deleted }) = Some(key);
            deleted += 1;
        };
        if deleted >= SHORTEST_GAP
            && let (Some(gaps), Some(first), Some(last)) = (gaps, first_deleted, last_deleted)
        {
            gaps.note(first.as_ref(), last.as_ref(), deleted);
        }
        next
    }))
}
