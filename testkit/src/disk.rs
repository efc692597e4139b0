//! A disk in memory that loses power, fails and fills up.

use std::fmt;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use redrive::store::Disk;

const SECTOR: usize = 512;
const PAGE: usize = 4096;

/// A [`Disk`] for [`FileStore::open_on`](redrive::store::FileStore::open_on). Clones share it.
///
/// What was synced survives a power cut. Of what was written since, each write may be there, be
/// missing, or be torn between 512-byte sectors.
#[derive(Clone)]
pub struct FakeDisk(Arc<Mutex<Platter>>);

struct Platter {
    rng: Rng,
    /// What reads see.
    visible: Vec<u8>,
    /// What a power cut would leave at the least, and the changes made to it since.
    synced: Vec<u8>,
    unsynced: Vec<Change>,
    powered: bool,
    full: bool,
    /// A fault, and how many more changes and syncs succeed before it.
    planned: Option<(usize, Planned)>,
    /// Which of the syncs to come lose writes, counting the next as 0.
    failing_syncs: Range<usize>,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

#[derive(Clone, Copy)]
enum Planned {
    PowerCut,
    Error,
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(size) => bytes.resize(*size, 0),
            Self::Write(offset, written) => {
                bytes.resize(bytes.len().max(offset + written.len()), 0);
                bytes[*offset..offset + written.len()].copy_from_slice(written);
            }
        }
    }
}

impl Platter {
    fn check_power(&self) -> io::Result<()> {
        if self.powered { Ok(()) } else { Err(io::Error::other("the power is off")) }
    }

    /// Counts one change or sync, and fails it if its time has come.
    fn operate(&mut self) -> io::Result<()> {
        self.check_power()?;
        match self.planned.take() {
            Some((0, Planned::Error)) => return Err(io::Error::other("an injected I/O error")),
            Some((0, Planned::PowerCut)) => self.powered = false,
            later => self.planned = later.map(|(left, fault)| (left - 1, fault)),
        }
        self.check_power()
    }

    /// Each page reaches the disk or is forgotten, and stays visible either way.
    fn fail_sync(&mut self) {
        let survival = [0, 50, 90, 100][self.rng.usize(..4)];
        for change in self.unsynced.drain(..) {
            match change {
                Change::Resize(_) => change.apply(&mut self.synced),
                Change::Write(offset, written) => {
                    for (offset, page) in (offset..).step_by(PAGE).zip(written.chunks(PAGE)) {
                        if self.rng.u8(..100) < survival {
                            Change::Write(offset, page.to_vec()).apply(&mut self.synced);
                        }
                    }
                }
            }
        }
    }

    fn change(&mut self, change: Change) -> io::Result<()> {
        self.operate()?;
        change.apply(&mut self.visible);
        self.unsynced.push(change);
        Ok(())
    }
}

impl FakeDisk {
    /// An empty disk, whose power cuts follow from `seed`.
    pub fn new(seed: u64) -> Self {
        Self::holding(seed, Vec::new())
    }

    /// A disk that holds `bytes`, synced.
    pub fn holding(seed: u64, bytes: Vec<u8>) -> Self {
        let (rng, visible) = (Rng::with_seed(seed), bytes.clone());
        Self(Arc::new(Mutex::new(Platter {
            rng,
            visible,
            synced: bytes,
            unsynced: Vec::new(),
            powered: true,
            full: false,
            planned: None,
            failing_syncs: 0..0,
        })))
    }

    /// Cuts the power once `operations` more writes, resizes and syncs have succeeded.
    pub fn cut_power_after(&self, operations: usize) {
        self.0.lock().planned = Some((operations, Planned::PowerCut));
    }

    /// Fails one operation, once `operations` more have succeeded.
    pub fn fail_after(&self, operations: usize) {
        self.0.lock().planned = Some((operations, Planned::Error));
    }

    /// Fails the syncs with these numbers, where the next is 0, as Linux does. Of the pages written
    /// since the sync before, some never reach the disk, though later syncs succeed. Reads show them
    /// all the same, until the power is cut.
    pub fn fail_syncs(&self, syncs: Range<usize>) {
        self.0.lock().failing_syncs = syncs;
    }

    /// Takes back a power cut or a failure that has not come yet.
    pub fn clear_planned_fault(&self) {
        self.fail_syncs(0..0);
        self.0.lock().planned = None;
    }

    /// Cuts the power now. Everything fails until [`restore_power`](Self::restore_power).
    pub fn cut_power(&self) {
        self.0.lock().powered = false;
    }

    /// Whether the power is on.
    pub fn has_power(&self) -> bool {
        self.0.lock().powered
    }

    /// Brings the disk back with what a power cut leaves, and with no fault planned.
    pub fn restore_power(&self) {
        self.clear_planned_fault();
        let Platter { rng, visible, synced, unsynced, powered, .. } = &mut *self.0.lock();
        // Some cuts lose nothing and some everything, which independent coin flips rarely do.
        let survival = [0, 50, 90, 100][rng.usize(..4)];
        for change in unsynced.drain(..) {
            match change {
                _ if rng.u8(..100) >= survival => {}
                Change::Write(offset, written) if survival < 100 && rng.u8(..4) == 0 => {
                    let sectors =
                        (offset..).step_by(SECTOR).zip(written.chunks(SECTOR)).filter(|_| rng.bool());
                    sectors.for_each(|(offset, sector)| Change::Write(offset, sector.to_vec()).apply(synced));
                }
                whole => whole.apply(synced),
            }
        }
        visible.clone_from(synced);
        *powered = true;
    }

    /// While it is full, only pages that already hold something can be written.
    pub fn set_full(&self, full: bool) {
        self.0.lock().full = full;
    }

    /// Everything on the disk.
    pub fn bytes(&self) -> Vec<u8> {
        self.0.lock().visible.clone()
    }
}

impl Disk for FakeDisk {
    fn size(&self) -> io::Result<u64> {
        let platter = self.0.lock();
        platter.check_power().map(|()| platter.visible.len() as u64)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.0.lock().change(Change::Resize(size as usize))
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let platter = self.0.lock();
        platter.check_power()?;
        let stored = platter.visible.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(stored.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut platter = self.0.lock();
        // The file is sparse: a page of zeros stands for a hole, which needs space to be filled.
        let is_hole = |page: &[u8]| page.iter().all(|byte| *byte == 0);
        let replaced = platter.visible.get(offset as usize..offset as usize + bytes.len());
        if platter.full
            && platter.powered
            && replaced.is_none_or(|replaced| replaced.chunks(PAGE).any(is_hole))
        {
            return Err(ErrorKind::StorageFull.into());
        }
        platter.change(Change::Write(offset as usize, bytes.to_vec()))
    }

    fn sync(&self) -> io::Result<()> {
        let platter = &mut *self.0.lock();
        platter.operate()?;
        let Range { start, end } = platter.failing_syncs;
        platter.failing_syncs = start.saturating_sub(1)..end.saturating_sub(1);
        if (start..end).contains(&0) {
            platter.fail_sync();
            return Err(io::Error::other("an injected failure of a sync"));
        }
        platter.unsynced.drain(..).for_each(|change| change.apply(&mut platter.synced));
        Ok(())
    }
}

impl fmt::Debug for FakeDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeDisk").finish_non_exhaustive()
    }
}
