//! Making a store's file, and refusing one that is not ours without changing it.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use redb::backends::FileBackend;
use redb::{
    Builder, Database, DatabaseError, ReadOnlyDatabase, ReadableDatabase, ReadableTable, StorageBackend,
    TableError,
};

use super::FileOptions;
use super::backend::Backend;
use super::disk::{Disk, DiskBackend};
use super::doubt::FIRST_PAGE_BYTES;
use super::layout::{FileError, INDEX, LOG, META};
use super::ring::{RING_MAGIC, Site};
use crate::store::{FIRST_FORMAT, FORMAT, StoreError};

pub(super) enum Medium {
    Path(PathBuf),
    Disk(Arc<dyn Disk>),
}

pub(super) struct Source {
    medium: Medium,
    pub(super) options: FileOptions,
    /// What errors call the file.
    pub(super) place: String,
    opened_before: bool,
}

pub(super) struct Opened {
    pub(super) database: Database,
    pub(super) backend: Backend,
    pub(super) format: u64,
}

impl Source {
    pub(super) fn new(medium: Medium, options: FileOptions) -> Self {
        let (place, medium) = match medium {
            // Absolute, so that a reopening finds it whatever the working directory is by then.
            Medium::Path(path) => {
                (format!("{path:?}"), Medium::Path(std::path::absolute(&path).unwrap_or(path)))
            }
            Medium::Disk(_) => ("the injected disk".to_owned(), medium),
        };
        Self { medium, options, place, opened_before: false }
    }

    pub(super) fn open(&mut self) -> Result<Opened, FileError> {
        let mut unchecked = self.options.check_integrity;
        if !self.opened_before {
            self.create_if_missing()?;
            // Opening for writing changes a file, so it is first looked at without.
            unchecked &= !self.inspect()?;
        }
        let backend = match &self.medium {
            Medium::Path(path) => {
                Backend::new(FileBackend::new(fs::File::options().read(true).write(true).open(path)?))
            }
            Medium::Disk(disk) => Backend::new(DiskBackend(disk.clone())),
        };
        // redb would begin a new database in it.
        if backend.len().map_err(redb::StorageError::from)? == 0 {
            return Err(StoreError::Empty { place: self.place.clone() }.into());
        }
        let database = self.builder(unchecked).create_with_backend(backend.clone())?;
        backend.end_repair();
        let format = self.check_format(&database)?;
        self.opened_before = true;
        Ok(Opened { database, backend, format })
    }

    fn builder(&self, check_integrity: bool) -> Builder {
        let mut builder = Builder::new();
        builder.set_cache_size(self.options.cache_bytes / 2).set_check_integrity_on_open(check_integrity);
        builder
    }

    fn create_if_missing(&self) -> Result<(), FileError> {
        let place = self.place.clone();
        match &self.medium {
            Medium::Disk(disk) if disk.size()? == 0 => {
                initialise(Builder::new().create_with_backend(DiskBackend(disk.clone()))?)
            }
            Medium::Disk(_) => Ok(()),
            Medium::Path(path) => match fs::metadata(path) {
                Ok(found) if !found.is_file() => Err(FileError::Store(StoreError::Foreign { place })),
                Ok(found) if found.len() == 0 => Err(FileError::Store(StoreError::Empty { place })),
                Ok(_) => {
                    // Whoever made the file may have died before this. Not every folder that
                    // holds a usable file can be read or synced, so a failure is no refusal.
                    let _ = sync_folder_of(path);
                    Ok(())
                }
                Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause.into()),
                Err(_) if self.options.create => create(path),
                Err(_) => Err(FileError::Store(StoreError::Missing { place })),
            },
        }
    }

    /// Checks the file without writing to it. Returns false if it must be repaired first.
    fn inspect(&self) -> Result<bool, FileError> {
        let opened = match self.open_read_only(self.options.check_integrity) {
            // The check calls a crashed file corrupt; only an open without it tells the two apart.
            Err(damage @ DatabaseError::Storage(redb::StorageError::Corrupted(_))) => {
                self.open_read_only(false).and(Err(damage))
            }
            other => other,
        };
        match opened {
            Ok(database) => self.check_format(&database).map(|_| true),
            Err(DatabaseError::RepairAborted) => Ok(false),
            Err(DatabaseError::UpgradeRequired(_)) => {
                Err(FileError::Store(StoreError::Foreign { place: self.place.clone() }))
            }
            Err(DatabaseError::Storage(redb::StorageError::Io(cause)))
                if cause.kind() == ErrorKind::InvalidData && self.has_ring()? =>
            {
                Ok(false)
            }
            Err(cause) => Err(cause.into()),
        }
    }

    /// redb takes a file that was left with its ring for another program's.
    fn has_ring(&self) -> Result<bool, FileError> {
        let mut start = Vec::new();
        match &self.medium {
            Medium::Path(path) => {
                fs::File::open(path)?.take(FIRST_PAGE_BYTES as u64).read_to_end(&mut start)?;
            }
            Medium::Disk(disk) => {
                start.resize(disk.size()?.min(FIRST_PAGE_BYTES as u64) as usize, 0);
                disk.read(0, &mut start)?;
            }
        }
        match start.first_chunk() {
            Some(page) => Ok(Site::named_by(page, &self.place)?.is_some()),
            None if start.starts_with(&RING_MAGIC) => {
                Err(StoreError::Truncated { place: self.place.clone() }.into())
            }
            None => Ok(false),
        }
    }

    fn open_read_only(&self, check_integrity: bool) -> Result<ReadOnlyDatabase, DatabaseError> {
        match &self.medium {
            Medium::Path(path) => self.builder(check_integrity).open_read_only(path),
            Medium::Disk(disk) => {
                self.builder(check_integrity).open_read_only_with_backend(DiskBackend(disk.clone()))
            }
        }
    }

    /// Returns the format, if this build reads it.
    fn check_format(&self, database: &impl ReadableDatabase) -> Result<u64, FileError> {
        let found = match database.begin_read()?.open_table(META) {
            Ok(meta) => meta.get("format")?.map(|format| format.value()),
            Err(TableError::Storage(cause)) => return Err(cause.into()),
            Err(_) => None,
        };
        let place = self.place.clone();
        match found {
            Some(found @ FIRST_FORMAT..=FORMAT) => Ok(found),
            Some(found) if found > FORMAT => {
                Err(FileError::Store(StoreError::NewerFormat { place, found, supported: FORMAT }))
            }
            _ => Err(FileError::Store(StoreError::Foreign { place })),
        }
    }
}

/// Builds the file under another name, since a crash halfway leaves one that never opens.
fn create(path: &Path) -> Result<(), FileError> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let draft =
        tempfile::Builder::new().prefix(".redrive-").suffix(".new").tempfile_in(folder).map_err(|cause| {
            io::Error::new(
                cause.kind(),
                format!(
                    "no file can be made in {folder:?} ({}); create the folder, or check its permissions",
                    cause.kind()
                ),
            )
        })?;
    initialise(Builder::new().create_with_backend(FileBackend::new(draft.reopen()?))?)?;
    match draft.persist_noclobber(path) {
        // Another process was first, and its file is as good.
        Err(lost) if lost.error.kind() == ErrorKind::AlreadyExists => {}
        published => drop(published.map_err(|failed| failed.error)?),
    }
    Ok(sync_folder_of(path)?)
}

/// Makes the name of the file at the absolute `path` survive a power cut.
fn sync_folder_of(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) if cfg!(unix) => fs::File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}

fn initialise(database: Database) -> Result<(), FileError> {
    let transaction = database.begin_write()?;
    transaction.open_table(META)?.insert("format", FIRST_FORMAT)?;
    transaction.open_table(LOG)?;
    transaction.open_table(INDEX)?;
    transaction.commit()?;
    Ok(database.close()?)
}
