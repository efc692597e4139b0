//! Failing cheaply while the disk is full or broken.
//!
//! A commit that fails costs a reopening, which reads the whole file. So after one has failed, the
//! next are tried only once the disk takes what that one wrote.

use super::backend::Operation;
use crate::store::{EventData, RowChange, Write};

pub(super) struct Outage {
    /// What the disk refused.
    pub(super) operations: Vec<Operation>,
    /// The size of the commit that failed.
    bytes: usize,
}

impl Outage {
    pub(super) fn new(failed: &[Write], operations: Vec<Operation>) -> Self {
        Self { operations, bytes: size(failed) }
    }

    /// A much smaller commit, such as one that deletes, may fit where the failed one did not. Each
    /// that fails too halves the size, so there are few of them.
    pub(super) fn lets_through(&self, writes: &[Write]) -> bool {
        size(writes) < self.bytes / 2
    }
}

fn size(writes: &[Write]) -> usize {
    let events = writes.iter().flat_map(|write| &write.stream).flat_map(|stream| &stream.events);
    let rows = writes.iter().flat_map(|write| &write.rows);
    events.map(EventData::size).chain(rows.map(RowChange::size)).sum()
}
