//! Giving the space of dead rows back to the tables.

use redrive_core::store::StoreError;

use crate::database::Database;
use crate::fault::Fault;
use crate::schema::TABLES;
use crate::session::Query;

/// The tables that `VACUUM` would skip, with no more than a warning. `MAINTAIN` came in version 17.
const FORBIDDEN: &str = "SELECT relname::text, pg_get_userbyid(relowner)::text \
    FROM pg_catalog.pg_class c, pg_catalog.pg_namespace n, pg_catalog.pg_database \
    WHERE relnamespace = n.oid AND nspname = $1::text::name AND relname = ANY($2::text[]::name[]) \
    AND datname = current_database() AND NOT pg_has_role(relowner, 'USAGE') AND NOT pg_has_role(datdba, 'USAGE') \
    AND CASE WHEN current_setting('server_version_num')::int < 170000 THEN true \
    ELSE NOT has_table_privilege(c.oid, 'MAINTAIN') END";

pub(crate) async fn run(database: &Database) -> Result<(), StoreError> {
    let prepare = async {
        let forbidden = Query::new(FORBIDDEN).bind(database.schema.clone()).bind(TABLES.to_vec());
        if let Some(row) = database.read(&database.readers, &[forbidden]).await?[0].first() {
            let (table, owner): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
            return Err(Fault::Unavailable(format!(
                "only the owner of the table {table} may compact it; connect as {owner:?}"
            )));
        }
        let mut session = database.session(&database.views).await?;
        // `VACUUM` runs outside a transaction, where a pooler would pass settings on to strangers.
        if session.connection().is_direct {
            session.send("SET statement_timeout = 0; SET lock_timeout = 0", &[]).await?;
        }
        Ok(session)
    };
    let mut session = database.timed(prepare).await?;
    // Not `FULL`, which would lock readers out until every frozen view had been dropped.
    let vacuum = format!("VACUUM (ANALYZE) {}", TABLES.map(|table| format!("$schema.{table}")).join(", "));
    // `send` keeps the connection, with its settings, from going back to the pool.
    session.send(&vacuum, &[]).await.map(drop).map_err(|fault| fault.at(&database.place))
}
