//! The statements that take, renew and free the lease.

use std::sync::Arc;
use std::time::Duration;

use redrive_core::store::{Epoch, FIRST_FORMAT};
use tokio::time::Instant;

use crate::database::{Database, only};
use crate::fault::Fault;
use crate::pool::Pool;
use crate::record::bigint;
use crate::session::Query;
use crate::{cluster, commit, format};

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

/// A member's lease that has run out stays so, since another may be about to expel it.
const RENEW_MEMBER: &str = "UPDATE $schema.redrive_nodes SET expires = clock_timestamp() + make_interval(secs => $2) \
    WHERE member = $1 AND expires > clock_timestamp() RETURNING 0::bigint AS visits";

/// One store handle, as the lease table knows it.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) database: Arc<Database>,
    name: String,
    /// Set if its lease is that of this member of a cluster, and not the one on the whole store.
    member: Option<Epoch>,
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
        Self { database, name: uuid::Uuid::new_v4().to_string(), member: None }
    }

    pub(super) fn as_member(&self, member: Epoch) -> Self {
        Self { member: Some(member), ..self.clone() }
    }

    /// The store's format, if the lease can be had. It takes no lock, so standbys delay nobody.
    pub(super) async fn format_if_free(&self) -> Result<Option<u64>, Fault> {
        let answers = self.database.read(&self.database.readers, &[self.named(IS_FREE)]).await?;
        match self.judge(&answers[0])? {
            Some(format) if format > FIRST_FORMAT && cluster::census(&self.database).await?.is_at_work() => {
                Ok(None)
            }
            format => Ok(format),
        }
    }

    /// Reads the answer to [`IS_FREE`].
    fn judge(&self, rows: &[tokio_postgres::Row]) -> Result<Option<u64>, Fault> {
        let row = only(rows)?;
        let format = format::check(&self.database, row)?;
        Ok(row.try_get::<_, bool>(0)?.then_some(format))
    }

    pub(super) async fn claim(&self, pool: &Pool) -> Result<Option<Grant>, Fault> {
        if let Some(epoch) = self.member {
            let since = Instant::now();
            return Ok(self.renew(pool, epoch).await?.map(|visits| Grant { epoch, since, visits }));
        }
        let mut session = self.database.session(pool).await?;
        let queries = vec![Query::new(LOCK), Query::new(commit::LOCK), self.named(IS_FREE)];
        let answers = self.database.begin_writing(&mut session, Duration::ZERO, queries).await?;
        let Some(format) = self.judge(&answers[2])? else { return Ok(None) };
        if format > FIRST_FORMAT
            && cluster::census_of(&self.database, &session.send("", &cluster::census_queries()).await?)?
                .is_at_work()
        {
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
        let lease = self.database.options.lease.as_secs_f64();
        if self.member.is_none() {
            return self.update(pool, self.as_holder(RENEW, epoch).bind(lease)).await;
        }
        visits(
            &self
                .database
                .write_at_once(pool, vec![Query::new(RENEW_MEMBER).bind(bigint(epoch.0)).bind(lease)])
                .await?[0],
        )
    }

    /// Like [`renew`](Self::renew), and writes nothing.
    pub(super) async fn check(&self, pool: &Pool, epoch: Epoch) -> Result<Option<i64>, Fault> {
        // A member reads the roster, which tells it all that this would.
        if self.member.is_some() {
            return Ok(Some(0));
        }
        visits(&self.database.read(pool, &[self.as_holder(CHECK, epoch)]).await?[0])
    }

    pub(super) async fn release(&self, pool: &Pool, epoch: Epoch) -> Result<(), Fault> {
        // A member's ends when it leaves the roster.
        if self.member.is_some() {
            return Ok(());
        }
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
