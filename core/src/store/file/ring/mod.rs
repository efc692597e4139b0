//! The ring: bytes of the file that are already written, where a commit costs one write and one sync.
//!
//! It holds the commits since the last checkpoint, and begins a new *lap* after each. A lap has the
//! number of the checkpoint that will end it, so what earlier laps left is never taken for a commit.

mod frames;
mod site;

use redb::{Database, ReadableDatabase, TableHandle};

use self::frames::PAGE_BYTES;
use self::site::FILLER;
pub(super) use self::site::{RING_MAGIC, Site};
use super::backend::Backend;
use super::layout::{FileError, RING};
use crate::store::StoreError;

/// Room for what redb puts around a value, so that the page that holds it is not doubled.
const LEAF_OVERHEAD: usize = 64;

/// Callers wait for a checkpoint as long as the lap's commits were large, and they wait for their own
/// commits in the same measure. So this many keeps the longest wait within a few times the usual one.
const COMMITS_PER_LAP: usize = 40;

/// The bytes of one commit, which the ring does not look into.
type Commit = Vec<u8>;

pub(super) struct Ring {
    backend: Backend,
    site: Site,
    lap: u64,
    /// The pages that this lap has written, or may have.
    used: usize,
    commits: usize,
}

impl Ring {
    /// Gives a file that has no ring one of almost `bytes`, which is a power of two.
    pub(super) fn add(
        database: &Database,
        backend: &Backend,
        bytes: usize,
        lap: u64,
    ) -> Result<Self, FileError> {
        backend.take_written_filler();
        let mut transaction = database.begin_write()?;
        // Otherwise a repair could go back to the commit before, in which the ring's pages are free.
        transaction.set_two_phase_commit(true);
        // A crash may have left one that the header never came to name.
        transaction.delete_table(RING)?;
        transaction.open_table(RING)?.insert((), vec![FILLER; bytes - LEAF_OVERHEAD].as_slice())?;
        transaction.commit()?;
        let unseen = || StoreError::damaged("the storage library did not write the ring in one piece");
        let site = backend.take_written_filler().ok_or_else(unseen)?;
        backend.name_ring(Some(site))?;
        Ok(Self { backend: backend.clone(), site, lap, used: 0, commits: 0 })
    }

    /// The file's ring, if it has one, and the commits of `lap` in it.
    pub(super) fn recover(backend: &Backend, lap: u64) -> Result<Option<(Self, Vec<Commit>)>, FileError> {
        let Some(site) = backend.ring() else { return Ok(None) };
        let mut bytes = backend.read_ring(site.offset, site.length)?;
        let commits = frames::scan(&bytes, lap)?;
        let pages = |commit: &Commit| frames::pages_for(commit.len());
        let used: usize = commits.iter().map(pages).sum();
        // The last commit may be in the system's cache alone, after a sync that failed or never came.
        // And any page after it may hold part of a torn one, which could mix with the next.
        let doubtful = (used - commits.last().map_or(0, pages)) * PAGE_BYTES;
        bytes[used * PAGE_BYTES..].fill(FILLER);
        backend.write_ring(site.offset + doubtful as u64, &bytes[doubtful..])?;
        Ok(Some((Self { backend: backend.clone(), site, lap, used, commits: commits.len() }, commits)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.used == 0
    }

    pub(super) fn has_had_a_long_lap(&self) -> bool {
        self.commits >= COMMITS_PER_LAP
    }

    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        self.used + frames::pages_for(bytes) <= self.site.length as usize / PAGE_BYTES
    }

    /// Stores and syncs a commit that there is room for.
    pub(super) fn append(&mut self, commit: &[u8]) -> Result<(), FileError> {
        let frame = frames::encode(self.lap, self.used, commit);
        let offset = self.site.offset + (self.used * PAGE_BYTES) as u64;
        self.used += frame.len() / PAGE_BYTES;
        self.commits += 1;
        self.backend.write_ring(offset, &frame).inspect_err(|_| {
            // So that no recovery finds it. If one does, it writes it again first.
            self.backend.overwrite_after_failure(offset, &vec![FILLER; frame.len()]);
        })
    }

    /// To be called once a checkpoint is on disk.
    pub(super) fn begin_lap(&mut self, lap: u64) {
        (self.lap, self.used, self.commits) = (lap, 0, 0);
    }

    /// Leaves a plain redb file, with no trace of what went through the ring. That must be empty.
    pub(super) fn remove(ring: Option<Self>, database: &Database) -> Result<(), FileError> {
        if let Some(Self { backend, site, .. }) = ring {
            backend.write_ring(site.offset, &vec![FILLER; site.length as usize])?;
            backend.name_ring(None)?;
        }
        if database.begin_read()?.list_tables()?.any(|table| table.name() == RING.name()) {
            let transaction = database.begin_write()?;
            transaction.delete_table(RING)?;
            transaction.commit()?;
        }
        Ok(())
    }
}
