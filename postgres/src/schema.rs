//! Finding, checking and making a store's tables.

use std::time::Duration;

use redrive_core::store::{FIRST_FORMAT, Marks, StoreError};
use tokio_postgres::error::SqlState;

use crate::database::{Database, only};
use crate::fault::Fault;
use crate::format;
use crate::session::Query;

pub(crate) const TABLES: [&str; 6] =
    ["redrive_store", "redrive_lease", "redrive_streams", "redrive_events", "redrive_tags", "redrive_rows"];

/// The server cuts a longer name short without an error, so two names could mean one schema.
const MAX_NAME_BYTES: usize = 63;

/// A schema's name as an SQL identifier.
pub(crate) fn quote(name: &str) -> Result<String, String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        return Err(format!("give the schema a name of 1 to {MAX_NAME_BYTES} bytes, with no NUL"));
    }
    Ok(format!("\"{}\"", name.replace('"', "\"\"")))
}

/// The condition that a stream has `mark`, in the words of the index that lists such streams.
pub(crate) fn has_mark(mark: Marks) -> String {
    format!("marks & {0} = {0}", mark.0)
}

/// The store's tables that exist: no row without the schema, and one with NULL without a table.
fn find_tables(database: &Database) -> Query {
    Query::new(
        "SELECT relname::text FROM pg_catalog.pg_namespace n LEFT JOIN pg_catalog.pg_class \
         ON relnamespace = n.oid AND relname = ANY($2::text[]::name[]) WHERE nspname = $1::text::name",
    )
    .bind(database.schema.clone())
    .bind(TABLES.to_vec())
}

fn names(tables: &[tokio_postgres::Row]) -> Vec<&str> {
    tables.iter().filter_map(|row| row.get(0)).collect()
}

/// Makes sure that the schema holds a store which this build can use.
pub(crate) async fn open(database: &Database) -> Result<(), Fault> {
    let place = database.place.clone();
    let find = async || database.read(&database.readers, &[find_tables(database)]).await;
    let mut found = match find().await {
        Err(fault) if fault.is(&SqlState::INVALID_CATALOG_NAME) && !database.options.create => {
            return Err(StoreError::Missing { place }.into());
        }
        found => found?,
    };
    if names(&found[0]).is_empty() {
        if !database.options.create {
            return Err(StoreError::Missing { place }.into());
        }
        create(database).await?;
        found = find().await?;
    }

    // Not by `$counters`, since a later format may have other columns.
    let format = Query::new("SELECT format::bigint FROM $schema.redrive_store");
    match database.read(&database.readers, &[format]).await {
        Err(fault) if fault.is(&SqlState::UNDEFINED_TABLE) || fault.is(&SqlState::UNDEFINED_COLUMN) => {
            return Err(StoreError::Foreign { place }.into());
        }
        answers => format::check(database, only(&answers?[0])?)?,
    };
    let found = names(&found[0]);
    match TABLES.iter().find(|table| !found.contains(table)) {
        Some(table) => Err(StoreError::damaged(format!("{place} has lost its table {table}")).into()),
        None => Ok(()),
    }
}

async fn create(database: &Database) -> Result<(), Fault> {
    let mut session = database.session(&database.writer).await?;
    database.begin_writing(&mut session, Duration::ZERO, Vec::new()).await?;
    // Engines that start together would otherwise collide in the catalog.
    let lock = i64::from_be_bytes(*b"redrive\0");
    let take_turn = format!("SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock({lock})");
    let found = session.send(&take_turn, &[find_tables(database)]).await?;

    let mut script = String::new();
    // Even `IF NOT EXISTS` needs the right to make schemas, which the owner of one may lack.
    if found[0].is_empty() {
        script += "CREATE SCHEMA $schema;";
    }
    if names(&found[0]).is_empty() {
        script += include_str!("schema.sql");
        script.extend(Marks(u16::MAX).bits().map(|bit| {
            let condition = has_mark(Marks::bit(bit));
            format!("CREATE INDEX redrive_mark_{bit} ON $schema.redrive_streams (key) WHERE {condition};")
        }));
        script += &format!("INSERT INTO $schema.redrive_store (format) VALUES ({FIRST_FORMAT})");
    }
    session.finish(&script, &[]).await.map(drop)
}
