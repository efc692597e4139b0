//! The settings of a store.

use std::ops::RangeInclusive;
use std::time::Duration;

const DURATIONS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(24);
const READERS: RangeInclusive<usize> = 1..=1024;

/// How a [`PostgresStore`](crate::PostgresStore) is opened. A value that is out of range is
/// reported by `connect`.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct PostgresOptions {
    pub(crate) create: bool,
    pub(crate) schema: Option<String>,
    pub(crate) lease: Duration,
    pub(crate) stall_limit: Duration,
    pub(crate) timeout: Duration,
    pub(crate) readers: usize,
}

impl Default for PostgresOptions {
    fn default() -> Self {
        Self {
            create: true,
            schema: None,
            lease: Duration::from_secs(10),
            stall_limit: Duration::from_secs(60),
            timeout: Duration::from_secs(30),
            readers: 8,
        }
    }
}

impl PostgresOptions {
    /// Whether the schema and its tables are made if they are missing. Default true.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// The schema that holds the tables, taken letter for letter. The default is the URL's
    /// `schema` option, or else `redrive`.
    pub fn schema(self, schema: impl Into<String>) -> Self {
        Self { schema: Some(schema.into()), ..self }
    }

    /// How long standbys, or the other nodes, wait after this engine's last sign of life. Default 10 seconds; from a
    /// second to a day.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long the application's tokio runtime may run no task, as when a step blocks its only
    /// thread, before the lease is given up. Default 60 seconds; from a second to a day.
    pub fn stall_limit(self, stall_limit: Duration) -> Self {
        Self { stall_limit, ..self }
    }

    /// How long a read or a commit may take before its connection is given up. A commit gets a
    /// second more for each megabyte. Default 30 seconds; from a second to a day.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The most connections that read at once. Default 8; from 1 to 1,024.
    pub fn readers(self, readers: usize) -> Self {
        Self { readers, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        for (name, value) in
            [("lease", self.lease), ("stall_limit", self.stall_limit), ("timeout", self.timeout)]
        {
            if !DURATIONS.contains(&value) {
                return Err(format!("`PostgresOptions::{name}` is {value:?}; give from a second to a day"));
            }
        }
        if !READERS.contains(&self.readers) {
            return Err(format!("`PostgresOptions::readers` is {}; give from 1 to 1024", self.readers));
        }
        Ok(())
    }
}
