//! Walking the heads that have any of several marks, each of which has an index of its own.

use redrive_core::scan::{Heads, Scan};
use redrive_core::store::{Head, KeyRange, Marks, Reader, StoreError};

use crate::Address;

type Item = (Address, Head);

/// Gives the heads of one type by id, each once.
pub(super) struct Marked<'a> {
    /// Each mark's scan, and its next head.
    scans: Vec<(Scan<'a, Heads>, Option<Item>)>,
    /// The address that was given last. Its scans move on only when another is asked for.
    given: Option<Address>,
}

impl<'a> Marked<'a> {
    pub(super) async fn new(
        store: &'a dyn Reader,
        range: &KeyRange,
        marks: Vec<Option<Marks>>,
    ) -> Result<Self, StoreError> {
        let mut scans = Vec::new();
        for mark in marks {
            let mut scan = Scan::heads(store, range.clone(), mark);
            let first = scan.next().await?;
            scans.push((scan, first));
        }
        Ok(Self { scans, given: None })
    }

    pub(super) async fn next(&mut self) -> Result<Option<Item>, StoreError> {
        for (scan, next) in &mut self.scans {
            if next.as_ref().is_some_and(|(address, _)| Some(address) == self.given.as_ref()) {
                *next = scan.next().await?;
            }
        }
        let first = self
            .scans
            .iter()
            .filter_map(|(_, next)| next.as_ref())
            .min_by_key(|(address, _)| address.id())
            .cloned();
        self.given = first.as_ref().map(|(address, _)| address.clone());
        Ok(first)
    }
}
