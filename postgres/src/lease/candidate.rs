//! The statements that take, renew and free the lease.

use std::sync::Arc;
use std::time::Duration;

use redrive_core::store::Epoch;
use tokio::time::Instant;

use crate::database::{Database, only};
use crate::fault::Fault;
use crate::pool::Pool;
use crate::record::bigint;
use crate::session::Query;
use crate::{commit, format};

/// A handle takes back at once a lease that nobody else took, or whose grant it never heard of.
const IS_FREE: &str =
    "SELECT holder IS NULL OR holder = $1 OR expires <= clock_timestamp(), format FROM $lease, $counters";

/// It comes before each change, which then sees the row's newest version.
const LOCK: &str = "SELECT FROM $schema.redrive_lease ORDER BY expires DESC LIMIT 1 FOR UPDATE";

const TAKE: &str = "UPDATE $schema.redrive_lease \
    SET holder = $1, expires = clock_timestamp() + make_interval(secs => $2) \
    WHERE expires = (SELECT expires FROM $lease)";

const NEXT_EPOCH: &str = "UPDATE $schema.redrive_store SET epoch = epoch + 1 \
    WHERE last_stream = (SELECT last_stream FROM $counters) RETURNING epoch, visits";

const RENEW: &str = "UPDATE $schema.redrive_lease SET expires = clock_timestamp() + make_interval(secs => $3) \
    FROM $counters WHERE expires = (SELECT expires FROM $lease) AND holder = $1 AND epoch = $2 RETURNING visits";

const CHECK: &str = "SELECT visits FROM $lease, $counters WHERE holder = $1 AND epoch = $2";

const RELEASE: &str = "UPDATE $schema.redrive_lease SET holder = NULL, expires = clock_timestamp() \
    FROM $counters WHERE expires = (SELECT expires FROM $lease) AND holder = $1 AND epoch = $2 RETURNING visits";

/// One store handle, as the lease table knows it.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) database: Arc<Database>,
    name: String,
}

/// A lease that was just taken.
#[derive(Clone)]
pub(super) struct Grant {
    pub(super) epoch: Epoch,
    /// A moment before the lease began.
    pub(super) since: Instant,
    pub(super) visits: i64,
}

fn visits(rows: &[tokio_postgres::Row]) -> Result<Option<i64>, Fault> {
    Ok(rows.first().map(|row| row.try_get("visits")).transpose()?)
}

impl Candidate {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self { database, name: uuid::Uuid::new_v4().to_string() }
    }

    /// The store's format, if the lease can be had. It takes no lock, so standbys delay nobody.
    pub(super) async fn format_if_free(&self) -> Result<Option<u64>, Fault> {
        let answers = self.database.read(&self.database.readers, &[self.named(IS_FREE)]).await?;
        self.judge(&answers[0])
    }

    /// Reads the answer to [`IS_FREE`].
    fn judge(&self, rows: &[tokio_postgres::Row]) -> Result<Option<u64>, Fault> {
        let row = only(rows)?;
        let format = format::check(&self.database, row)?;
        Ok(row.try_get::<_, bool>(0)?.then_some(format))
    }

    pub(super) async fn claim(&self, pool: &Pool) -> Result<Option<Grant>, Fault> {
        let mut session = self.database.session(pool).await?;
        let queries = vec![Query::new(LOCK), Query::new(commit::LOCK), self.named(IS_FREE)];
        let answers = self.database.begin_writing(&mut session, Duration::ZERO, queries).await?;
        if self.judge(&answers[2])?.is_none() {
            return Ok(None);
        }
        let since = Instant::now();
        let take = self.named(TAKE).bind(self.database.options.lease.as_secs_f64());
        let answers = session.finish("", &[take, Query::new(NEXT_EPOCH)]).await?;
        let row = only(&answers[1])?;
        let epoch = Epoch(row.try_get::<_, i64>("epoch")?.cast_unsigned());
        Ok(Some(Grant { epoch, since, visits: row.try_get("visits")? }))
    }

    /// Returns the count of visits, unless the lease has passed to another.
    pub(super) async fn renew(&self, pool: &Pool, epoch: Epoch) -> Result<Option<i64>, Fault> {
        self.update(pool, self.as_holder(RENEW, epoch).bind(self.database.options.lease.as_secs_f64())).await
    }

    /// Like [`renew`](Self::renew), and writes nothing.
    pub(super) async fn check(&self, pool: &Pool, epoch: Epoch) -> Result<Option<i64>, Fault> {
        visits(&self.database.read(pool, &[self.as_holder(CHECK, epoch)]).await?[0])
    }

    pub(super) async fn release(&self, pool: &Pool, epoch: Epoch) -> Result<(), Fault> {
        self.update(pool, self.as_holder(RELEASE, epoch)).await.map(drop)
    }

    async fn update(&self, pool: &Pool, change: Query) -> Result<Option<i64>, Fault> {
        let mut session = self.database.session(pool).await?;
        let queries = vec![Query::new(LOCK), change];
        let answers = self.database.begin_writing(&mut session, Duration::ZERO, queries).await?;
        session.finish("", &[]).await?;
        visits(&answers[1])
    }

    fn named(&self, text: &str) -> Query {
        Query::new(text).bind(self.name.clone())
    }

    fn as_holder(&self, text: &str, epoch: Epoch) -> Query {
        self.named(text).bind(bigint(epoch.0))
    }
}
