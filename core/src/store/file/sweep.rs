//! How much of the overlay each checkpoint flushes, and which tail entries that makes needless.
//!
//! A cursor goes round the overlay in key order. When it has been round once, every change made
//! before it set out is in the index table, or has been overwritten by a later tail entry.

use super::overlay::{Change, Overlay};

/// Flushing fewer entries than this is not worth dirtying the index table's root.
const SMALLEST_SLICE: usize = 128;
/// A round takes this many bytes of tail for each entry of the index. Since the overlay thus
/// grows with the index, each flushed page takes in about as many changes at any size.
const TAIL_BYTES_PER_ENTRY: usize = 100;
const SHORTEST_ROUND_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Sweep {
    /// The key that the next slice starts at.
    cursor: Vec<u8>,
    /// The first checkpoint whose changes this round may miss.
    round_began: u64,
    /// Bytes of tail written since the last slice.
    debt: usize,
    /// Tail entries before this checkpoint can go.
    pub(super) flushed_before: u64,
}

/// The keys from `start` up to `end`, or to the last.
pub(super) struct Slice {
    pub(super) start: Vec<u8>,
    pub(super) end: Option<Vec<u8>>,
}

impl Slice {
    /// The changes of `overlay` that are in it.
    pub(super) fn of<'a>(&'a self, overlay: &'a Overlay) -> impl Iterator<Item = (&'a [u8], &'a Change)> {
        overlay.from(&self.start).take_while(|(key, _)| self.end.as_deref().is_none_or(|end| *key < end))
    }
}

pub(super) struct Load {
    pub(super) index_entries: usize,
    /// The most memory that the overlay should take.
    pub(super) overlay_budget: usize,
    /// The size of this checkpoint's tail entry.
    pub(super) tail_bytes: usize,
}

impl Sweep {
    /// The slice that checkpoint `number` flushes, if any.
    pub(super) fn next(&mut self, overlay: &Overlay, number: u64, load: &Load) -> Option<Slice> {
        let longest_round = 2 * load.overlay_budget;
        let round_bytes =
            (load.index_entries * TAIL_BYTES_PER_ENTRY).max(SHORTEST_ROUND_BYTES).min(longest_round).max(1);
        self.debt += load.tail_bytes;
        // The overlay fills up ahead of the cursor, so a round passes twice what it holds.
        let paced = 2 * overlay.len() * self.debt / round_bytes;
        let excess =
            overlay.bytes().saturating_sub(load.overlay_budget) * overlay.len() / overlay.bytes().max(1);
        let entries = paced.max(excess);
        if entries < SMALLEST_SLICE && self.debt < round_bytes / 8 {
            return None;
        }
        Some(self.take(overlay, number, entries.max(1)))
    }

    /// The whole overlay, as a round of its own.
    pub(super) fn everything(&mut self, overlay: &Overlay, number: u64) -> Slice {
        self.cursor.clear();
        self.take(overlay, number, usize::MAX)
    }

    fn take(&mut self, overlay: &Overlay, number: u64, entries: usize) -> Slice {
        if self.cursor.is_empty() {
            self.round_began = number;
        }
        let end = overlay.from(&self.cursor).nth(entries).map(|(key, _)| key.to_vec());
        if end.is_none() {
            self.flushed_before = self.round_began;
        }
        self.debt = 0;
        Slice { start: std::mem::replace(&mut self.cursor, end.clone().unwrap_or_default()), end }
    }
}
