//! An export in a temporary file.
//!
//! While one moment of a store is held, a file cannot reuse space and PostgreSQL cannot vacuum. A
//! pipe or a database can keep a command waiting for ever, so they are fed from a spool instead.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};

use anyhow::{Context, Result};
use futures::Stream;
use indicatif::ProgressBar;
use redrive::admin::Admin;
use redrive::store::Item;

use super::Checksum;

/// The file has no name, so it goes with the process however that ends.
pub struct Spool(File);

impl Spool {
    pub async fn of(admin: &Admin, progress: &ProgressBar) -> Result<Self> {
        let no_room = || format!("no copy can be made in {:?}; set TMPDIR", std::env::temp_dir());
        let file = tempfile::tempfile().with_context(no_room)?;
        match super::write(admin, progress, BufWriter::new(&file)).await {
            Ok(()) => Ok(Self(file)),
            Err(error) if error.is::<io::Error>() => Err(error.context(no_room())),
            Err(error) => Err(error),
        }
    }

    pub fn print(mut self) -> Result<()> {
        self.0.rewind()?;
        io::copy(&mut self.0, &mut io::stdout())?;
        Ok(io::stdout().flush()?)
    }

    /// One reading must have ended before the next begins.
    pub fn pages(&self) -> Result<impl Stream<Item = Result<Vec<Item>>> + use<>> {
        let mut file = self.0.try_clone()?;
        file.rewind()?;
        Ok(super::read(BufReader::new(file), Checksum::Required))
    }
}
