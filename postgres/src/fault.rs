//! Errors of the driver and the server, and how they are told to users.

use std::error::Error;
use std::iter::successors;

use deadpool::managed::PoolError;
use redrive_core::store::StoreError;
use tokio_postgres::error::SqlState;

use crate::certificate;

/// An error, before it is known which store to name.
#[derive(Debug)]
pub(crate) enum Fault {
    Postgres(tokio_postgres::Error),
    Unavailable(String),
    Store(StoreError),
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Postgres(error)
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<PoolError<Fault>> for Fault {
    fn from(error: PoolError<Fault>) -> Self {
        match error {
            PoolError::Backend(fault) => fault,
            PoolError::Closed => Self::Store(StoreError::Closed),
            error => Self::Unavailable(format!("{error:?}")),
        }
    }
}

impl Fault {
    pub(crate) fn is(&self, state: &SqlState) -> bool {
        matches!(self, Self::Postgres(error) if error.code() == Some(state))
    }

    pub(crate) fn at(self, place: &str) -> StoreError {
        let place = place.to_owned();
        let error = match self {
            Self::Store(error) => return error,
            Self::Unavailable(detail) => return StoreError::Unavailable { place, detail },
            Self::Postgres(error) => error,
        };
        let cause = explain(&error);
        let remedy = match error.code() {
            Some(&SqlState::DISK_FULL) => return StoreError::Full { place },
            Some(&SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED) => {
                return StoreError::damaged(format!("{place}: {cause}"));
            }
            Some(&SqlState::INVALID_CATALOG_NAME) => "check the spelling, or make it with `createdb`",
            Some(&SqlState::INVALID_PASSWORD | &SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
                "check the user, the password and the server's pg_hba.conf"
            }
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                "grant that to the user, or choose a schema that it owns"
            }
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => "connect to the primary server",
            Some(&SqlState::INVALID_SQL_STATEMENT_NAME | &SqlState::DUPLICATE_PSTATEMENT) => {
                "have the connection pooler keep prepared statements, or connect without it"
            }
            Some(_) => "see the server's log",
            None if cause.ends_with("password missing") => {
                "give it in the URL or as PGPASSWORD, since PGPASSFILE and ~/.pgpass are not read"
            }
            None => match certificate::tls_error(&error) {
                Some(error) => certificate::remedy(error),
                None => "check that the server is running, and the URL's host, port and sslmode",
            },
        };
        StoreError::Unavailable { place, detail: format!("{cause}; {remedy}") }
    }
}

/// The error with its causes. The server's `DETAIL` is left out, since it can quote stored rows.
pub(crate) fn explain(error: &tokio_postgres::Error) -> String {
    if let Some(error) = error.as_db_error() {
        return error.message().to_owned();
    }
    let causes = successors(Some(error as &dyn Error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
