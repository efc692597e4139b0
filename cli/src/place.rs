//! Where a store is: in a file, or in PostgreSQL.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures::Stream;
use redrive::admin::{self, Admin};
use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::store::{Item, load};
use redrive::{FileOptions, Keyring};

/// The variable that holds the keys of a sealed store. A flag would show them to every user of the machine.
const KEYS: &str = "REDRIVE_KEYS";

#[derive(Clone)]
pub enum Place {
    File(PathBuf),
    Postgres(String),
}

impl From<OsString> for Place {
    fn from(argument: OsString) -> Self {
        // Whatever may hold a password goes to the parser that never repeats one.
        match argument.to_str().filter(|text| text.contains("://") || text.contains("password=")) {
            Some(url) => Self::Postgres(url.trim().to_owned()),
            None => Self::File(argument.into()),
        }
    }
}

/// Shows nothing of a URL, which may hold a password.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Postgres(_) => f.write_str("the PostgreSQL store"),
        }
    }
}

impl Place {
    /// Never makes a store. A closed file is locked until the result is dropped.
    pub async fn open(&self) -> Result<Admin> {
        self.open_with(FileOptions::default()).await
    }

    pub async fn open_with(&self, options: FileOptions) -> Result<Admin> {
        let keys = std::env::var(KEYS).ok().filter(|keys| !keys.trim().is_empty());
        let keys = keys
            .map(|keys| keys.parse::<Keyring>())
            .transpose()
            .with_context(|| format!("cannot use {KEYS}"))?;
        let admin = match self {
            Self::File(path) => Admin::open(path, options).await?,
            Self::Postgres(url) => {
                Admin::of_store(PostgresStore::connect(url, PostgresOptions::default().create(false)).await?)
            }
        };
        Ok(keys.into_iter().fold(admin, Admin::sealer))
    }

    /// Like `open`, but `None` for a closed file. Whatever polls uses this, since a lock taken at
    /// the wrong moment would keep the application from starting.
    pub async fn open_unless_closed(&self) -> Result<Option<Admin>> {
        match self {
            Self::File(path) => Ok(Admin::connect(path).await?),
            Self::Postgres(_) => self.open().await.map(Some),
        }
    }

    /// Makes a new store here from the pages of a dump.
    pub async fn fill(&self, pages: impl Stream<Item = Result<Vec<Item>>>) -> Result<()> {
        match self {
            Self::File(path) => admin::restore(path, pages).await,
            Self::Postgres(url) => {
                let store = PostgresStore::connect(url, PostgresOptions::default()).await?;
                load(&store, pages).await.with_context(|| format!("cannot fill {store}"))
            }
        }
    }

    /// What has become of an action that was accepted.
    pub async fn outcome_of_action(&self, admin: &Admin) -> Result<&'static str> {
        Ok(match self {
            _ if admin.health().await?.is_some() => "done",
            Self::File(_) => "stored for the next engine that opens the file",
            Self::Postgres(_) if admin.has_engine().await? => "stored for the active engine",
            Self::Postgres(_) => "stored for the next engine, since none is running",
        })
    }
}
