//! A process's way to the disk. Unlike a power cut, a kill leaves the system's cache as it is.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use redrive::store::Disk;
use redrive_testkit::FakeDisk;

#[derive(Clone, Debug)]
pub struct Process {
    disk: FakeDisk,
    /// How many more syncs it may begin. Below zero it is dead.
    syncs_left: Arc<AtomicI64>,
}

impl Process {
    pub fn on(disk: &FakeDisk) -> Self {
        Self { disk: disk.clone(), syncs_left: Arc::new(AtomicI64::new(i64::MAX)) }
    }

    /// It dies at the worst moment, with a commit written and not synced.
    pub fn kill_after(&self, syncs: u64) {
        self.syncs_left.store(syncs.cast_signed(), Ordering::Relaxed);
    }

    pub fn was_killed(&self) -> bool {
        self.syncs_left.load(Ordering::Relaxed) < 0
    }

    pub fn is_running(&self) -> bool {
        self.disk.has_power() && !self.was_killed()
    }

    fn disk(&self) -> io::Result<&FakeDisk> {
        if self.was_killed() { Err(io::Error::other("the process is dead")) } else { Ok(&self.disk) }
    }
}

impl Disk for Process {
    fn size(&self) -> io::Result<u64> {
        self.disk()?.size()
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.disk()?.resize(size)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.disk()?.read(offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk()?.write(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.syncs_left.fetch_sub(1, Ordering::Relaxed);
        self.disk()?.sync()
    }
}
