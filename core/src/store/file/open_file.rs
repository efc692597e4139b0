//! One opening of the file: its recovery, and whether a commit goes to the ring or is a checkpoint.

use std::sync::Arc;

use redb::{CompactionMode, Database};

use super::backend::Backend;
use super::checkpoint::{Checkpoints, Flush};
use super::layout::{Entry, FileError};
use super::moment::{Moment, Published, Tables, Timeline};
use super::open::{Opened, Source};
use super::overlay::Overlay;
use super::ring::Ring;
use super::stage::{Stage, Staged, stage};
use crate::store::{Epoch, FIRST_FORMAT, StoreError};

/// The ring's commits are also in memory, so it takes a share of the cache.
const CACHE_BYTES_PER_RING_BYTE: usize = 32;
const SMALLEST_RING_BYTES: usize = 32 << 10;
/// A larger ring makes fewer checkpoints, and a longer wait at each.
const LARGEST_RING_BYTES: usize = 1 << 20;

pub(super) struct OpenFile {
    /// Absent only during a compaction, which no transaction may be in the way of.
    timeline: Option<Timeline>,
    database: Database,
    pub(super) backend: Backend,
    published: Arc<Published>,
    checkpoints: Checkpoints,
    ring: Option<Ring>,
    ring_bytes: usize,
    format: u64,
}

impl OpenFile {
    pub(super) fn load(
        source: &mut Source,
        published: &Arc<Published>,
        acquired: Epoch,
    ) -> Result<Self, FileError> {
        let Opened { database, backend, format } = source.open()?;
        let cache_bytes = source.options.cache_bytes;
        let (checkpoints, older, mut position) = Checkpoints::load(&database, cache_bytes / 2)?;
        let (mut ring, commits) = Ring::recover(&backend, checkpoints.next)?.unzip();
        let mut recent = Overlay::default();
        for commit in commits.unwrap_or_default() {
            position = Entry::replay(&commit, &mut recent)?;
        }
        // Readers are about to see the last commit. With another after it, damage to it cannot pass for a torn end.
        let nothing = Entry::encode(position, std::iter::empty());
        if let Some(ring) = ring.as_mut().filter(|ring| !ring.is_empty() && ring.has_room_for(nothing.len()))
        {
            ring.append(&nothing)?;
        }
        position.epoch = position.epoch.max(acquired);
        let moment =
            Moment::new(source.place.as_str().into(), position, [recent, older], Tables::of(&database)?);
        let ring_bytes =
            (cache_bytes / CACHE_BYTES_PER_RING_BYTE).clamp(SMALLEST_RING_BYTES, LARGEST_RING_BYTES);
        Ok(Self {
            timeline: Some(Timeline::publish(published.clone(), moment)),
            database,
            backend,
            published: published.clone(),
            checkpoints,
            ring,
            ring_bytes: ring_bytes.next_power_of_two(),
            format,
        })
    }

    pub(super) fn latest(&self) -> Result<&Moment, StoreError> {
        self.timeline.as_ref().map(Timeline::latest).ok_or(StoreError::Closed)
    }

    pub(super) fn raise_epoch(&mut self) -> Result<Epoch, FileError> {
        let timeline = self.timeline.as_mut().ok_or(StoreError::Closed)?;
        let mut position = timeline.latest().position;
        position.epoch.0 += 1;
        timeline.advance(position, Overlay::default());
        Ok(position.epoch)
    }

    /// A file of the first format gets none, so that release 1 can open it whatever happens.
    pub(super) fn lacks_ring(&self) -> bool {
        self.ring.is_none() && self.format > FIRST_FORMAT
    }

    pub(super) fn add_ring(&mut self) -> Result<(), FileError> {
        self.ring = Some(Ring::add(&self.database, &self.backend, self.ring_bytes, self.checkpoints.next)?);
        Ok(())
    }

    /// Stores and syncs what `work` stages. Readers see none of it until it is on disk.
    pub(super) fn commit<T>(
        &mut self,
        work: impl FnOnce(&mut Stage<'_>) -> Result<T, FileError>,
    ) -> Result<T, FileError> {
        let timeline = self.timeline.as_mut().ok_or(StoreError::Closed)?;
        let (result, staged) = stage(timeline.latest(), work)?;
        let needs_tables = staged.format.is_some() || timeline.latest().gaps.are_worth_a_checkpoint();
        if let Some(ring) = self.ring.as_mut().filter(|ring| !needs_tables && !ring.has_had_a_long_lap())
            && let entry = Entry::encode(staged.position, staged.changes.from(&[]))
            && ring.has_room_for(entry.len())
        {
            ring.append(&entry)?;
            timeline.advance(staged.position, staged.changes);
        } else {
            self.checkpoint(staged, Flush::Paced)?;
        }
        Ok(result)
    }

    fn checkpoint(&mut self, staged: Staged, flush: Flush) -> Result<(), FileError> {
        let timeline = self.timeline.as_mut().ok_or(StoreError::Closed)?;
        self.format = staged.format.unwrap_or(self.format);
        let mut transaction = self.database.begin_write()?;
        // A repair takes a damaged commit of one phase for torn, and drops it. That would lose a whole lap.
        transaction.set_two_phase_commit(self.ring.is_some());
        self.checkpoints.make(&self.database, transaction, timeline, staged, flush)?;
        if let Some(ring) = &mut self.ring {
            ring.begin_lap(self.checkpoints.next);
        }
        Ok(())
    }

    fn checkpoint_nothing(&mut self, flush: Flush) -> Result<(), FileError> {
        let position = self.latest()?.position;
        self.checkpoint(Staged { changes: Overlay::default(), position, format: None }, flush)
    }

    /// Stores what the ring holds, and takes it out of the file.
    pub(super) fn remove_ring(&mut self) -> Result<(), FileError> {
        if self.ring.as_ref().is_some_and(|ring| !ring.is_empty()) {
            self.checkpoint_nothing(Flush::Paced)?;
        }
        Ring::remove(self.ring.take(), &self.database)
    }

    /// Leaves all in the tables, so that the next open has no ring and no tail to read.
    pub(super) fn settle(&mut self) -> Result<(), FileError> {
        self.remove_ring()?;
        if self.latest()?.older.overlay.read().len() > 0 || self.checkpoints.can_shorten_tail() {
            self.checkpoint_nothing(Flush::Everything)?;
        }
        Ok(())
    }

    /// Returns false if a frozen view is in the way.
    pub(super) fn compact(&mut self) -> Result<bool, FileError> {
        self.remove_ring()?;
        // Even the tail's last entry may hold what has been erased.
        self.checkpoint_nothing(Flush::Everything)?;
        let (place, position) = (self.latest()?.place.clone(), self.latest()?.position);
        // Readers find no moment, and queue behind this job.
        self.published.withdraw();
        self.timeline = None;
        let compacted = match self.database.compact(CompactionMode::Maximum) {
            Err(redb::CompactionError::TransactionInProgress) => false,
            other => other.map(|_| true)?,
        };
        let moment = Moment::new(place, position, Default::default(), Tables::of(&self.database)?);
        self.timeline = Some(Timeline::publish(self.published.clone(), moment));
        Ok(compacted)
    }
}
