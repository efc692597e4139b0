//! Working out a change to the data, and recording it.

use redrive_core::Payload;

use super::Advance;
use crate::decide::{Blocked, guarded};
use crate::plan::code::Fold;
use crate::stored::journal::{Entry, ThreadId};
use crate::stored::new_data::NewData;

/// What a fold makes of some data, and of the copies that racing branches have of it.
#[derive(Default)]
pub(super) struct Change {
    data: NewData,
    copies: Vec<Entry>,
}

impl Advance<'_, '_> {
    /// Folds `value` into the data that thread `id` sees. A winner's copy takes the place of the data, so
    /// what reaches that from outside the race has to reach every copy too.
    pub(super) fn fold<T: ?Sized>(
        &self,
        name: &str,
        id: ThreadId,
        fold: Option<&Fold<T>>,
        value: &T,
    ) -> Result<Change, Blocked> {
        let Some(fold) = fold else { return Ok(Change::default()) };
        let folded = |data: &Payload| -> Result<NewData, Blocked> {
            Ok(NewData::between(data, guarded(name, || fold(data, value, self.decider.limits))?))
        };
        let mut change = Change { data: folded(self.data(id))?, copies: Vec::new() };
        for (branch, copy) in self.decider.machine.copies_of(self.decider.thread(id).scope) {
            let data = folded(copy)?;
            change.copies.extend((!data.is_same()).then_some(Entry::Mirrored { branch, data }));
        }
        Ok(change)
    }

    /// The data with `values` folded in by the `keep` of the thread's node.
    pub(super) fn keep(&self, id: ThreadId, values: &[Payload]) -> Result<Change, Blocked> {
        let keep = self.binding.code(self.decider.thread(id).at).keep();
        self.fold(self.decider.name(id), id, keep, values)
    }

    pub(super) fn record_change(
        &mut self,
        change: Change,
        entry: impl FnOnce(NewData) -> Entry,
    ) -> Result<bool, Blocked> {
        change.copies.into_iter().for_each(|mirrored| self.decider.record(mirrored));
        self.record(entry(change.data))
    }

    pub(super) fn pass_with(&mut self, thread: ThreadId, change: Change) -> Result<bool, Blocked> {
        self.record_change(change, |data| Entry::Passed { thread, data })
    }

    pub(super) fn pass(&mut self, thread: ThreadId) -> Result<bool, Blocked> {
        self.pass_with(thread, Change::default())
    }
}
