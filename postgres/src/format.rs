//! Checking and raising the format's number. Every other statement works on either format.

use std::time::Duration;

use redrive_core::store::{FIRST_FORMAT, FORMAT, StoreError, format_set_by, marker_key};
use tokio_postgres::error::SqlState;

use crate::database::Database;
use crate::fault::Fault;
use crate::session::Query;
use crate::stage::Stage;

const HAS_OLD_KEYS: &str = "SELECT FROM pg_catalog.pg_attribute, pg_catalog.pg_class c, pg_catalog.pg_namespace n \
    WHERE attrelid = c.oid AND relnamespace = n.oid \
    AND nspname = $1::text::name AND relname = 'redrive_store' AND attname = 'single'";

/// Under format 1's key, which never changes, an update has to check every old version of the row.
const REKEY: &str = "ALTER TABLE $schema.redrive_lease DROP COLUMN single, ADD PRIMARY KEY (expires); \
    ALTER TABLE $schema.redrive_store DROP COLUMN single, ADD PRIMARY KEY (last_stream)";

/// The number in the column `format` of `row`, unless it is too new for this build.
pub(crate) fn check(database: &Database, row: &tokio_postgres::Row) -> Result<u64, Fault> {
    let found = row.try_get::<_, i64>("format")?.cast_unsigned();
    if found > FORMAT {
        let place = database.place.clone();
        return Err(StoreError::NewerFormat { place, found, supported: FORMAT }.into());
    }
    Ok(found)
}

/// The commands that must commit with `stage`. There are none unless it has a new marker.
pub(crate) fn upgrade(stage: &Stage) -> String {
    let key = Vec::from(marker_key());
    let marked = stage.rows.get(&key).and_then(|value| format_set_by(&key, value.as_ref()?));
    let Some(format) = marked.filter(|format| *format > stage.format) else { return String::new() };
    let changes = if stage.format == FIRST_FORMAT { include_str!("format.sql") } else { "" };
    // The changes wait for the claims and renewals that are under way.
    format!("SET LOCAL lock_timeout = '5s'; {changes} UPDATE $schema.redrive_store SET format = {format}")
}

/// Adds the remedy to the fault of an upgrade.
pub(crate) fn explain(fault: Fault) -> Fault {
    if !fault.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
        return fault;
    }
    Fault::Unavailable(format!(
        "this user may not add the tables and the triggers of format {FORMAT}; open the store once as \
         the owner of its schema and tables"
    ))
}

/// Gives the two one-row tables the keys of format 2, unless they have them.
///
/// This only saves time, and needs a lock that any backup in progress withholds. So it follows the
/// upgrade's transaction, and if it fails, the next engine to take the store tries again.
pub(crate) async fn rekey(database: &Database) {
    let rekey = async {
        let has_old_keys = Query::new(HAS_OLD_KEYS).bind(database.schema.clone());
        if !database.read(&database.readers, &[has_old_keys]).await?[0].is_empty() {
            let mut session = database.session(&database.writer).await?;
            database.begin_writing(&mut session, Duration::ZERO, Vec::new()).await?;
            session.finish(REKEY, &[]).await?;
        }
        Ok(())
    };
    if let Err(error) = database.timed(rekey).await {
        tracing::warn!(%error, "until the next take-over, commits slow down while anyone holds a snapshot");
    }
}
