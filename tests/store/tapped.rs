//! A disk of an application's own, around a fake one, through which a test sees what is done to it.

use std::sync::Arc;
use std::{fmt, io};

use redrive::store::Disk;
use redrive_testkit::FakeDisk;

/// A read or a write has its length.
pub enum Access {
    Read(usize),
    Write(usize),
    Sync,
}

#[derive(Clone)]
pub struct Tapped {
    disk: FakeDisk,
    before: Arc<dyn Fn(Access) -> io::Result<()> + Send + Sync>,
}

impl Tapped {
    /// `before` is told of each read, write and sync, and can fail it.
    pub fn new(disk: &FakeDisk, before: impl Fn(Access) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self { disk: disk.clone(), before: Arc::new(before) }
    }
}

impl Disk for Tapped {
    fn size(&self) -> io::Result<u64> {
        self.disk.size()
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.disk.resize(size)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        (self.before)(Access::Read(buffer.len()))?;
        self.disk.read(offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        (self.before)(Access::Write(bytes.len()))?;
        self.disk.write(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        (self.before)(Access::Sync)?;
        self.disk.sync()
    }
}

impl fmt::Debug for Tapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.disk.fmt(f)
    }
}
