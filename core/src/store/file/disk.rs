//! The seam through which tests put a fake disk under the file store.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use redb::{BackendError, StorageBackend};

/// One file's worth of bytes.
pub trait Disk: Debug + Send + Sync + 'static {
    /// The length of the file.
    fn size(&self) -> io::Result<u64>;

    /// Shortens the file, or lengthens it with zeros.
    fn resize(&self, size: u64) -> io::Result<()>;

    /// Fills `buffer` from `offset`, or fails.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Writes all of `bytes` at `offset`. A power cut may tear a write only between sectors of 512 bytes.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes everything written so far survive a power cut.
    ///
    /// If it fails, what was written since the last sync may be lost, even while reads still show
    /// it. Whatever is written after that, the same bytes included, the next sync must cover.
    fn sync(&self) -> io::Result<()>;
}

#[derive(Debug)]
pub(super) struct DiskBackend(pub(super) Arc<dyn Disk>);

impl StorageBackend for DiskBackend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.size()?)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read(offset, buffer)?)
    }

    fn set_len(&self, size: u64) -> Result<(), BackendError> {
        Ok(self.0.resize(size)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write(offset, bytes)?)
    }
}
