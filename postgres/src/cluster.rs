//! Reading and amending the roster of a cluster.

use std::time::Duration;

use redrive_core::store::{Census, Epoch, FIRST_FORMAT, Roster, StoreError, marker};
use redrive_core::wire;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use crate::commit::{Plan, Writer};
use crate::database::{Database, only};
use crate::fault::Fault;
use crate::format;
use crate::record::{self, bigint, checksum};
use crate::session::{Answers, Query};
use crate::stage::Stage;

pub(crate) const ROSTER: &str =
    "SELECT int8send(version), body, checksum FROM $schema.redrive_roster ORDER BY version DESC LIMIT 1";

const COUNTERS: &str = "SELECT epoch, visits, format, holder IS NOT NULL AND expires > clock_timestamp() AS is_held_alone \
    FROM $counters, $lease";

const LEASES: &str = "SELECT member, extract(epoch FROM expires - clock_timestamp())::float8 \
    FROM $schema.redrive_nodes WHERE member > 0";

const STORE_ROSTER: &str = "WITH old AS (DELETE FROM $schema.redrive_roster WHERE version < $1) \
    INSERT INTO $schema.redrive_roster (version, checksum, body) VALUES ($1, ($2::int[])[1], $3)";

const GRANT_LEASES: &str = "INSERT INTO $schema.redrive_nodes (member, expires) \
    SELECT member, clock_timestamp() + make_interval(secs => $3) FROM unnest($1::bigint[]) AS member WHERE member > $2";

/// A row that a frozen node has locked is left for a later amendment.
const CLEAR_LEASES: &str = "DELETE FROM $schema.redrive_nodes WHERE member IN \
    (SELECT member FROM $schema.redrive_nodes WHERE member <> ALL($1) FOR UPDATE SKIP LOCKED)";

/// Those for a member that has gone stay until it is older than all that are left, which an index finds at once.
const CLEAR_PACKETS: &str = "DELETE FROM $schema.redrive_packets WHERE ctid = ANY(ARRAY(\
    SELECT ctid FROM $schema.redrive_packets WHERE recipient < coalesce(($1::bigint[])[1], $2) \
    FOR UPDATE SKIP LOCKED))";

/// The roster that is in force at `epoch`, from the answer to [`ROSTER`].
pub(crate) fn roster(rows: &[Row], epoch: Epoch) -> Result<Roster, StoreError> {
    let stored =
        rows.first().map(|row| wire::decode(record::verified(row, "redrive_roster")?.1, "the roster"));
    Ok(Roster::in_force(stored.transpose()?, epoch))
}

/// What [`census_of`] reads. A store of the first format answers only the first.
pub(crate) fn census_queries() -> Vec<Query> {
    [COUNTERS, ROSTER, LEASES].map(Query::new).into()
}

pub(crate) fn census_of(database: &Database, answers: &[Vec<Row>]) -> Result<Census, Fault> {
    let (counters, rows) = (only(&answers[0])?, |index| answers.get(index).map_or(&[][..], Vec::as_slice));
    format::check(database, counters)?;
    let number = |row: &Row, column| Ok::<_, Fault>(row.try_get::<_, i64>(column)?.cast_unsigned());
    let mut census = Census {
        roster: roster(rows(1), Epoch(number(counters, 0)?))?,
        visits: number(counters, 1)?,
        is_held_alone: counters.try_get("is_held_alone")?,
        ..Census::default()
    };
    for lease in rows(2) {
        if let Ok(left) = Duration::try_from_secs_f64(lease.try_get(1)?) {
            census.leases.insert(Epoch(number(lease, 0)?), left);
        }
    }
    Ok(census)
}

pub(crate) async fn census(database: &Database) -> Result<Census, Fault> {
    let answers = match database.read(&database.readers, &census_queries()).await {
        Err(fault) if fault.is(&SqlState::UNDEFINED_TABLE) => {
            database.read(&database.readers, &[Query::new(COUNTERS)]).await?
        }
        answers => answers?,
    };
    census_of(database, &answers)
}

/// The first roster upgrades the store, since the first format has no place for it.
pub(crate) async fn amend(
    database: &Database,
    writer: &Writer,
    seen: Epoch,
    roster: Roster,
) -> Result<bool, StoreError> {
    let amend = |stage: &mut Stage, answers: Answers| {
        if stage.position.epoch != seen || census_of(database, &answers)?.is_held_alone {
            return Ok(false);
        }
        if stage.format == FIRST_FORMAT {
            stage.write(Epoch::VISITOR, marker())?;
            if seen != Epoch::default() {
                tracing::info!(
                    store = database.place,
                    "upgrading the store's format; earlier releases cannot open it then"
                );
            }
        }
        let (version, body) = (bigint(roster.version.0), wire::encode(&roster));
        let members = Vec::from_iter(roster.members.keys().map(|member| bigint(member.0)));
        stage.position.epoch = roster.version;
        stage.others = vec![
            Query::rare(STORE_ROSTER)
                .bind(version)
                .bind(vec![checksum(&version.to_be_bytes(), &body)])
                .bind(body),
            Query::rare(GRANT_LEASES)
                .bind(members.clone())
                .bind(bigint(seen.0))
                .bind(database.options.lease.as_secs_f64()),
            Query::rare(CLEAR_LEASES).bind(members.clone()),
            Query::rare(CLEAR_PACKETS).bind(members).bind(version),
        ];
        Ok(true)
    };
    writer.transact(Plan::reading(vec![Query::new(COUNTERS)]), amend).await
}
