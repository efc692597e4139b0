//! What stands between redb and the disk, so that nothing is built on bytes that the disk may lack.
//!
//! - A commit's header is held back until its sync, and is written with the commit's [`Doubt`].
//! - If the sync fails, the header before it is put back, so that nobody finds the failed commit.
//! - If a process died before it could do that, the next one writes again each page in doubt as
//!   redb's repair reads it. The repair syncs before it builds on them.
//! - The ring is hidden from redb, and each header names it. It sees to its own doubt.
//!
//! Dropping the cache would not do. On ext4, the lost pages then fail every read until a remount.

use std::collections::BTreeSet;
use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend, StorageError};

use super::doubt::{Doubt, FIRST_PAGE_BYTES};
use super::layout::FileError;
use super::ring::Site;

/// One opening of the file. Clones share it.
#[derive(Clone, Debug)]
pub(super) struct Backend {
    storage: Arc<dyn StorageBackend>,
    phase: Arc<Mutex<Phase>>,
    unsynced: Arc<Mutex<Unsynced>>,
    ring: Arc<Mutex<Option<Site>>>,
    /// The last place where redb wrote what could become a ring.
    written_filler: Arc<Mutex<Option<Site>>>,
    /// A sync has failed that redb knows nothing of. It may have lost pages of redb's too.
    spoiled: Arc<AtomicBool>,
}

#[derive(Debug)]
enum Phase {
    /// redb has read nothing yet, and may not hold the file's lock.
    Locking,
    Repairing {
        doubt: Doubt,
        rewritten: BTreeSet<u64>,
    },
    Open,
}

#[derive(Debug, Default)]
struct Unsynced {
    operations: Vec<Operation>,
    header: Option<Vec<u8>>,
    /// The file's first page as it was before them.
    earlier_first_page: Vec<u8>,
}

/// Something that needed space on the disk.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Write { offset: u64, length: usize },
    Resize { size: u64 },
}

impl Backend {
    pub(super) fn new(storage: impl StorageBackend) -> Self {
        Self {
            storage: Arc::new(storage),
            phase: Arc::new(Mutex::new(Phase::Locking)),
            unsynced: Arc::default(),
            ring: Arc::default(),
            written_filler: Arc::default(),
            spoiled: Arc::default(),
        }
    }

    /// To be called once redb has opened the file, by when any repair has been synced.
    pub(super) fn end_repair(&self) {
        *self.phase.lock() = Phase::Open;
    }

    /// What was tried since the last sync that succeeded.
    pub(super) fn take_unsynced(&self) -> Vec<Operation> {
        std::mem::take(&mut self.unsynced.lock().operations)
    }

    /// Finds out whether the disk now takes `operations`, and leaves every byte as it is.
    pub(super) fn rehearse(&self, operations: &[Operation]) -> Result<(), BackendError> {
        let current = self.storage.len()?;
        // The last is the most likely to fail.
        for operation in operations.iter().rev() {
            match *operation {
                Operation::Write { offset, length } => {
                    let mut bytes = vec![0; length];
                    // A page that a failed sync lost may be unreadable until a commit writes it.
                    if self.storage.read(offset, &mut bytes).is_ok() {
                        self.storage.write(offset, &bytes)?;
                    }
                }
                Operation::Resize { size } if size > current => {
                    self.storage.set_len(size)?;
                    self.storage.set_len(current)?;
                }
                Operation::Resize { .. } => {}
            }
        }
        self.storage.sync_data()
    }

    pub(super) fn take_written_filler(&self) -> Option<Site> {
        self.written_filler.lock().take()
    }

    pub(super) fn ring(&self) -> Option<Site> {
        *self.ring.lock()
    }

    /// Stores and syncs a header that names this ring, or none.
    pub(super) fn name_ring(&self, site: Option<Site>) -> Result<(), FileError> {
        let mut unsynced = self.unsynced.lock();
        let header = unsynced.earlier_first_page.clone();
        self.sync_with_header(&mut unsynced, &Site::header_for(site, &header), Doubt::NONE)
            .map_err(|error| self.spoil(error))?;
        *self.ring.lock() = site;
        Ok(())
    }

    pub(super) fn read_ring(&self, offset: u64, length: u64) -> Result<Vec<u8>, FileError> {
        if offset.saturating_add(length) > self.storage.len().map_err(StorageError::from)? {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length as usize];
        self.storage.read(offset, &mut bytes).map_err(StorageError::from)?;
        Ok(bytes)
    }

    /// Writes and syncs.
    pub(super) fn write_ring(&self, offset: u64, bytes: &[u8]) -> Result<(), FileError> {
        let written = self.storage.write(offset, bytes).and_then(|()| self.storage.sync_data());
        written.map_err(|error| self.spoil(error))
    }

    pub(super) fn overwrite_after_failure(&self, offset: u64, bytes: &[u8]) {
        let _ = self.storage.write(offset, bytes);
    }

    fn spoil(&self, error: BackendError) -> FileError {
        self.spoiled.store(true, Ordering::Relaxed);
        StorageError::from(error).into()
    }

    fn sync_with_header(
        &self,
        unsynced: &mut Unsynced,
        header: &[u8],
        inherited: Doubt,
    ) -> Result<(), BackendError> {
        let written = unsynced.operations.iter().filter_map(|operation| match operation {
            Operation::Write { offset, .. } => Some(*offset),
            Operation::Resize { .. } => None,
        });
        let first_page = inherited.and(written).first_page(header);
        if let Err(error) = self.storage.write(0, &first_page).and_then(|()| self.storage.sync_data()) {
            // If this fails too, the list of pages in doubt is there for the repair.
            let _ = self.storage.write(0, &unsynced.earlier_first_page);
            return Err(error);
        }
        unsynced.earlier_first_page = first_page;
        Ok(())
    }

    /// Whether the page at `offset` is in doubt, and has not been written again yet.
    fn must_rewrite(&self, offset: u64) -> Result<bool, BackendError> {
        let mut phase = self.phase.lock();
        if matches!(*phase, Phase::Locking) {
            let mut page = [0; FIRST_PAGE_BYTES];
            self.storage.read(0, &mut page)?;
            *self.ring.lock() = Site::named_by(&page, "the file").map_err(io::Error::other)?;
            self.unsynced.lock().earlier_first_page = page.to_vec();
            *phase = Phase::Repairing { doubt: Doubt::in_first_page(&page), rewritten: BTreeSet::new() };
        }
        Ok(match &mut *phase {
            Phase::Repairing { doubt, rewritten } => {
                offset > 0 && doubt.covers(offset) && rewritten.insert(offset)
            }
            Phase::Locking | Phase::Open => false,
        })
    }

    /// The repair writes headers before it is done, and those must pass the doubt on.
    fn inherited_doubt(&self) -> Doubt {
        match &*self.phase.lock() {
            Phase::Repairing { doubt, .. } => doubt.clone(),
            Phase::Locking | Phase::Open => Doubt::NONE,
        }
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        self.storage.len()
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), BackendError> {
        let rewrite = self.must_rewrite(offset)?;
        self.storage.read(offset, buffer)?;
        if rewrite {
            self.storage.write(offset, buffer)?;
        }
        if let Some(ring) = self.ring() {
            ring.mask(offset, buffer);
        }
        Ok(())
    }

    fn set_len(&self, size: u64) -> Result<(), BackendError> {
        self.unsynced.lock().operations.push(Operation::Resize { size });
        self.storage.set_len(size)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        if offset == 0 {
            self.unsynced.lock().header = Some(bytes.to_vec());
            return Ok(());
        }
        if self.ring().is_some_and(|ring| !ring.overlap(offset, bytes.len()).is_empty()) {
            return Err(io::Error::other("the storage library tried to write over the ring").into());
        }
        if let Some(site) = Site::within(offset, bytes) {
            *self.written_filler.lock() = Some(site);
        }
        self.unsynced.lock().operations.push(Operation::Write { offset, length: bytes.len() });
        self.storage.write(offset, bytes)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        if self.spoiled.load(Ordering::Relaxed) {
            return Err(io::Error::other("an earlier sync failed").into());
        }
        let inherited = self.inherited_doubt();
        let mut unsynced = self.unsynced.lock();
        match unsynced.header.take() {
            Some(header) => {
                self.sync_with_header(&mut unsynced, &Site::header_for(self.ring(), &header), inherited)?
            }
            None => self.storage.sync_data()?,
        }
        unsynced.operations.clear();
        Ok(())
    }

    fn close(&self) -> Result<(), BackendError> {
        self.storage.close()
    }

    // These two are all the locking that redb does for a file that one process has to itself.
    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool, BackendError> {
        self.storage.try_lock_range(start, end)
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<(), BackendError> {
        self.storage.unlock_range(start, end)
    }
}
