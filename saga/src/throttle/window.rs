//! The recent starts under a rate.

use std::collections::VecDeque;
use std::time::Duration;

use redrive_core::Timestamp;

use crate::stored::throttle::Starts;

/// Under a higher rate, starts that are close together are kept as one, which bounds the memory.
const EXACT_UP_TO: usize = 1024;
/// A row tells when a start was decided on. The attempt began after the commit, at most this much later.
const LONGEST_COMMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Window {
    /// Oldest first, each with the instant of its last start and their count.
    groups: VecDeque<(Timestamp, usize)>,
    total: usize,
    /// The number of the stored row that is being filled, and the starts in it.
    row: u64,
    in_row: usize,
}

impl Window {
    /// Counts at least the starts that there were, each no earlier than it was.
    pub(super) fn restore(mut rows: Vec<Starts>, now: Timestamp) -> Self {
        rows.sort_by_key(|starts| starts.time);
        let group =
            |starts: &Starts| (now.min(starts.time + LONGEST_COMMIT), starts.count.min(usize::MAX >> 16));
        let groups: VecDeque<_> = rows.iter().map(group).collect();
        let row = rows.iter().map(|starts| starts.number.wrapping_add(1)).max().unwrap_or(0);
        Self { total: groups.iter().map(|(_, count)| count).sum(), groups, row, in_row: 0 }
    }

    /// How many have started in the `period` up to `now`.
    pub(super) fn count(&mut self, now: Timestamp, period: Duration) -> usize {
        // After the clock went back, starts that seem yet to come count as having just happened.
        for (time, _) in self.groups.iter_mut().rev().take_while(|(time, _)| *time > now) {
            *time = now;
        }
        while let Some((_, count)) = self.groups.pop_front_if(|(time, _)| *time + period <= now) {
            self.total -= count;
        }
        self.total
    }

    /// When the count next falls.
    pub(super) fn next_expiry(&self, period: Duration) -> Option<Timestamp> {
        self.groups.front().map(|(time, _)| *time + period)
    }

    pub(super) fn add(&mut self, now: Timestamp, rate: usize) {
        self.total += 1;
        match self.groups.back_mut() {
            Some((time, count)) if *count < rate / EXACT_UP_TO => {
                *time = now.max(*time);
                *count += 1;
            }
            _ => self.groups.push_back((now, 1)),
        }
    }

    /// The row that accounts for one more start. Half of the slots cover a whole period.
    pub(super) fn next_row(&mut self, now: Timestamp, rate: usize) -> Starts {
        let count = rate.div_ceil(Starts::SLOTS as usize / 2);
        if self.in_row >= count {
            self.row = self.row.wrapping_add(1);
            self.in_row = 0;
        }
        self.in_row += 1;
        // Commits can land in another order than they were decided in, so each claims the whole row.
        Starts { time: now, count, number: self.row }
    }
}
