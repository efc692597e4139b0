//! The connections to one store, and how its transactions begin.
//!
//! Every setting is local to a transaction, nothing holds a session's lock, and only a direct connection
//! listens. So a pooler may hand each transaction to another server connection.

use std::sync::Arc;
use std::time::Duration;

use redrive_core::store::{FORMAT, StoreError};
use tokio_postgres::error::SqlState;

use crate::connect::Connector;
use crate::fault::Fault;
use crate::pool::{Opener, Pool};
use crate::session::{Answers, Query, Session};
use crate::url::Destination;
use crate::{PostgresOptions, schema};

/// Frozen views that can be open at once. Each keeps a connection to itself.
const VIEWS: usize = 16;

/// Every statement here is meant to walk an index. Left to itself, the planner would keep using
/// the plans that it made while the tables were empty.
const PLANNING: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off; \
    SET LOCAL plan_cache_mode = force_generic_plan";

/// The store keeps its own time limits. A role's shorter ones would fail a large commit for ever.
const NO_TIME_LIMITS: &str = "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0";

/// `off`, `local` and `remote_write` all acknowledge a commit that a crash or a failover can lose.
const DURABILITY: &str = "SELECT current_setting('fsync')::boolean, \
    CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') \
    THEN set_config('synchronous_commit', 'on', true) END";

/// The server's idle timeout does not run in the middle of a request, so a client that froze there
/// would keep its locks for good.
const EVICT: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
    WHERE backend_xid IN ((SELECT xmax FROM $schema.redrive_store ORDER BY last_stream DESC LIMIT 1), \
    (SELECT xmax FROM $schema.redrive_lease ORDER BY expires DESC LIMIT 1)) \
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - make_interval(secs => $1)";

pub(crate) struct Database {
    /// The store's name in messages.
    pub(crate) place: String,
    pub(crate) schema: String,
    pub(crate) options: PostgresOptions,
    pub(crate) readers: Pool,
    pub(crate) views: Pool,
    /// One connection, so that whoever holds it is this process's only writer.
    pub(crate) writer: Pool,
    pub(crate) opener: Opener,
    quoted_schema: Arc<str>,
}

impl Database {
    /// Connects to nothing yet.
    pub(crate) fn new(destination: Destination, options: PostgresOptions) -> Result<Self, StoreError> {
        let schema = options.schema.clone().or(destination.schema).unwrap_or_else(|| "redrive".to_owned());
        let place = format!("{} (schema {schema:?})", destination.name);
        let refuse = |detail| Fault::Unavailable(detail).at(&place);
        options.check().map_err(refuse)?;
        let opener = Opener::new(Connector::new(destination.route).map_err(refuse)?);
        Ok(Self {
            readers: opener.pool(options.readers),
            views: opener.pool(VIEWS),
            writer: opener.pool(1),
            opener,
            quoted_schema: schema::quote(&schema).map_err(refuse)?.into(),
            place,
            schema,
            options,
        })
    }

    pub(crate) async fn session(&self, pool: &Pool) -> Result<Session, Fault> {
        Ok(Session::new(pool.get().await?, self.quoted_schema.clone()))
    }

    /// Gives `work` a time limit, since a connection can go silent without closing.
    pub(crate) async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, StoreError> {
        let late = |_| {
            // What silenced one connection has likely silenced the rest, and each would cost a timeout.
            self.opener.distrust_open_connections();
            Fault::Unavailable(format!("no answer came in {limit:.1?}; check the server and the network"))
        };
        tokio::time::timeout(limit, work).await.map_err(late).flatten().map_err(|fault| fault.at(&self.place))
    }

    /// Gives `work` the usual time limit.
    pub(crate) async fn timed<T>(
        &self,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, StoreError> {
        self.within(self.options.timeout, work).await
    }

    /// Answers `queries` from one snapshot, in one round trip.
    pub(crate) async fn read(&self, pool: &Pool, queries: &[Query]) -> Result<Answers, Fault> {
        self.session(pool).await?.finish(&begin_reading(self.options.timeout), queries).await
    }

    /// Runs `queries` as a durable transaction, in one round trip, so that no freeze can leave their locks held.
    pub(crate) async fn write_at_once(&self, pool: &Pool, mut queries: Vec<Query>) -> Result<Answers, Fault> {
        queries.push(Query::new(DURABILITY));
        let begin = format!("BEGIN ISOLATION LEVEL READ COMMITTED; {NO_TIME_LIMITS}; {PLANNING}");
        self.session(pool).await?.finish(&begin, &queries).await
    }

    /// Begins a durable transaction with `queries`, which take its locks. The server ends it if
    /// this process then says nothing for a lease and `allowance`.
    pub(crate) async fn begin_writing(
        &self,
        session: &mut Session,
        allowance: Duration,
        mut queries: Vec<Query>,
    ) -> Result<Answers, Fault> {
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; {NO_TIME_LIMITS}; {PLANNING}; SET LOCAL lock_timeout = 500; \
             SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL redrive.format = {FORMAT}",
            (self.options.lease + allowance).as_millis()
        );
        queries.push(Query::new(DURABILITY));
        let mut answers = loop {
            match session.send(&begin, &queries).await {
                Err(fault) if fault.is(&SqlState::LOCK_NOT_AVAILABLE) => self.evict_frozen(session).await?,
                answers => break answers?,
            }
        };
        if !only(&answers.pop().unwrap_or_default())?.try_get::<_, bool>(0)? {
            let detail = "the server runs with fsync off, so a commit could be lost; set `fsync = on`";
            return Err(Fault::Unavailable(detail.to_owned()));
        }
        Ok(answers)
    }

    /// Ends the session of a client that holds the store's locks and has been silent for a lease.
    async fn evict_frozen(&self, session: &mut Session) -> Result<(), Fault> {
        session.run("ROLLBACK").await?;
        let evict = Query::new(EVICT).bind(self.options.lease.as_secs_f64());
        match session.send("", &[evict]).await {
            Ok(answers) if answers[0].is_empty() => {}
            Ok(_) => tracing::warn!(store = self.place, "ended the session of a frozen writer"),
            // Another user's session is left to the server's own timeout.
            Err(fault) if fault.is(&SqlState::INSUFFICIENT_PRIVILEGE) => {}
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    pub(crate) fn close(&self) {
        for pool in [&self.readers, &self.views, &self.writer] {
            pool.close();
        }
    }
}

/// The server ends the transaction, and so frees its snapshot, once it has been idle for `patience`.
pub(crate) fn begin_reading(patience: Duration) -> String {
    format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {NO_TIME_LIMITS}; {PLANNING}; \
         SET LOCAL idle_in_transaction_session_timeout = {}",
        patience.as_millis()
    )
}

/// For a transaction that a crash of the server may lose.
pub(crate) fn begin_unsynced() -> String {
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; {NO_TIME_LIMITS}; {PLANNING}; SET LOCAL synchronous_commit = off"
    )
}

/// The row of an answer that always has one.
pub(crate) fn only(rows: &[tokio_postgres::Row]) -> Result<&tokio_postgres::Row, StoreError> {
    rows.first().ok_or_else(|| StoreError::damaged("the table redrive_store has lost its row"))
}
