//! Stretches of deleted keys that scans had to step over, which the next checkpoint flushes.
//!
//! A queue is read at its front, where its keys are deleted. Until the sweep came by, each read
//! would step over all that had left the queue. Such keys are neighbours, so flushing them out of
//! turn dirties few pages.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::overlay::Overlay;
use super::sweep::Slice;

/// Fewer deleted keys are cheaper to step over than to flush.
pub(super) const SHORTEST_GAP: usize = 32;
/// These bound what is added to one checkpoint. A gap that is left is found again.
const MOST_GAPS: usize = 64;
const MOST_ENTRIES: usize = 4096;
/// Stepping over this many keys costs about as much as a checkpoint.
const STEPS_PER_CHECKPOINT: usize = 2048;

#[derive(Default)]
pub(super) struct Gaps {
    /// The lowest key of each gap, and the key just after it.
    noted: Mutex<BTreeMap<Vec<u8>, Vec<u8>>>,
    steps: AtomicUsize,
}

impl Gaps {
    /// Notes a gap of so many `keys` by its two ends, in either order.
    pub(super) fn note(&self, one_end: &[u8], other_end: &[u8], keys: usize) {
        self.steps.fetch_add(keys, Ordering::Relaxed);
        let mut gaps = self.noted.lock();
        if gaps.len() < MOST_GAPS {
            gaps.insert(one_end.min(other_end).to_vec(), [one_end.max(other_end), &[0]].concat());
        }
    }

    pub(super) fn are_worth_a_checkpoint(&self) -> bool {
        self.steps.load(Ordering::Relaxed) >= STEPS_PER_CHECKPOINT
    }

    /// The slices of `overlay` that close the gaps noted since the last call.
    pub(super) fn take(&self, overlay: &Overlay) -> Vec<Slice> {
        self.steps.store(0, Ordering::Relaxed);
        let (gaps, mut room) = (std::mem::take(&mut *self.noted.lock()), MOST_ENTRIES);
        let slices = gaps.into_iter().filter_map(|(start, end)| {
            let gap = Slice { start, end: Some(end) };
            let (count, (last, _)) = (1..=room).zip(gap.of(overlay)).last()?;
            room -= count;
            let end = Some([last, &[0]].concat());
            Some(Slice { end, ..gap })
        });
        slices.collect()
    }
}
