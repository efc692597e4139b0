//! A checkpoint: one synced transaction of redb's, after which the ring's commits are needless.

use redb::{Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, Table, WriteTransaction};

use super::layout::{self, Entry, FileError, INDEX, LOG, META, TAIL_START};
use super::log;
use super::moment::{Tables, Timeline};
use super::overlay::Overlay;
use super::stage::Staged;
use super::sweep::{Load, Slice, Sweep};
use crate::store::Position;

/// Old tail entries are deleted a few at a time, faster than new ones come.
const TAIL_PRUNE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flush {
    Paced,
    Everything,
}

pub(super) struct Checkpoints {
    sweep: Sweep,
    overlay_budget: usize,
    /// The numbers of the oldest that is in the tail, and of the next.
    oldest: u64,
    pub(super) next: u64,
}

impl Checkpoints {
    /// Also returns the changes that the tail holds, and the position after them.
    pub(super) fn load(
        database: &Database,
        overlay_budget: usize,
    ) -> Result<(Self, Overlay, Position), FileError> {
        let (mut overlay, mut position) = (Overlay::default(), Position::default());
        let (mut oldest, mut next) = (None, 1);
        // Replaying a change that was already flushed does no harm: all later ones follow it.
        for entry in database.begin_read()?.open_table(LOG)?.range(TAIL_START..)?.rev() {
            let (key, sealed) = entry?;
            let bytes = layout::unseal_numbered("tail entry", key.value(), sealed.value())?;
            position = Entry::replay(bytes, &mut overlay)?;
            let number = layout::tail_key(key.value());
            oldest.get_or_insert(number);
            next = number + 1;
        }
        let oldest = oldest.unwrap_or(next);
        Ok((Self { sweep: Sweep::default(), overlay_budget, oldest, next }, overlay, position))
    }

    /// The last always stays, since it holds the position.
    pub(super) fn can_shorten_tail(&self) -> bool {
        self.next - self.oldest > 1
    }

    /// Stores the recent changes, then those that are `staged`, and a slice of the sweep. Readers see
    /// none of it until it is on disk.
    pub(super) fn make(
        &mut self,
        database: &Database,
        transaction: WriteTransaction,
        timeline: &mut Timeline,
        Staged { changes, position, format }: Staged,
        flush: Flush,
    ) -> Result<(), FileError> {
        let latest = timeline.latest();
        let (recent, older) = (latest.recent.overlay.read(), latest.older.overlay.read());
        if let Some(format) = format {
            transaction.open_table(META)?.insert("format", format)?;
        }

        let mut log = transaction.open_table(LOG)?;
        log::store_records(&mut log, &recent)?;
        log::store_records(&mut log, &changes)?;
        let key = layout::tail_key(self.next);
        let mut entry = Entry::encode(position, recent.of_index().chain(changes.of_index()));
        layout::seal(&key.to_be_bytes(), &mut entry);
        log.insert(key, entry.as_slice())?;

        let load = Load {
            index_entries: latest.tables.index.len()? as usize,
            overlay_budget: self.overlay_budget,
            tail_bytes: entry.len(),
        };
        let (swept, prune_bytes) = match flush {
            Flush::Paced => (self.sweep.next(&older, self.next, &load), TAIL_PRUNE_BYTES + 2 * entry.len()),
            Flush::Everything => (Some(self.sweep.everything(&older, self.next)), usize::MAX),
        };
        let mut slices = latest.gaps.take(&older);
        slices.extend(swept);
        for slice in &slices {
            flush_slice(&transaction, &older, slice)?;
        }
        self.prune_tail(&mut log, prune_bytes)?;
        drop((log, recent, older));
        self.next += 1;
        transaction.commit()?;

        timeline.advance_to_checkpoint(position, changes, Tables::of(database)?, &slices);
        Ok(())
    }

    fn prune_tail(
        &mut self,
        log: &mut Table<'_, u64, &'static [u8]>,
        mut bytes: usize,
    ) -> Result<(), FileError> {
        while self.oldest < self.sweep.flushed_before && bytes > 0 {
            let pruned = log.remove(layout::tail_key(self.oldest))?;
            bytes = bytes.saturating_sub(pruned.map_or(0, |entry| entry.value().len()));
            self.oldest += 1;
        }
        Ok(())
    }
}

fn flush_slice(transaction: &WriteTransaction, overlay: &Overlay, slice: &Slice) -> Result<(), FileError> {
    let mut index = transaction.open_table(INDEX)?;
    let mut sealed = Vec::new();
    for (key, change) in slice.of(overlay) {
        match &change.value {
            Some(value) => {
                sealed.clear();
                sealed.extend_from_slice(value);
                layout::seal(key, &mut sealed);
                index.insert(key, sealed.as_slice())?;
            }
            None => drop(index.remove(key)?),
        }
    }
    Ok(())
}
