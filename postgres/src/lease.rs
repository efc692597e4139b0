//! The lease that makes one engine the active one.
//!
//! The database's clock says when it has run out. It only spares two engines from running steps
//! at once: what keeps the data safe is the epoch, which every commit checks.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redrive_core::store::{Epoch, StoreError};
use tokio::sync::{Notify, SetOnce};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::database::Database;
use crate::fault::Fault;
use crate::record::bigint;
use crate::session::Query;

/// How often the holder asks whether it was replaced, and whether a visitor came.
const POLL: Duration = Duration::from_millis(200);

const CLAIM: &str = "WITH claimed AS (UPDATE $schema.redrive_lease \
    SET holder = $1, expires = clock_timestamp() + make_interval(secs => $2) \
    WHERE holder = $1 OR expires <= clock_timestamp() RETURNING 1) \
    UPDATE $schema.redrive_store SET epoch = epoch + 1 FROM claimed RETURNING epoch";

const RENEW: &str = "UPDATE $schema.redrive_lease SET expires = clock_timestamp() + make_interval(secs => $3) \
    FROM $schema.redrive_store WHERE holder = $1 AND epoch = $2 RETURNING visits";

const CHECK: &str =
    "SELECT visits FROM $schema.redrive_lease, $schema.redrive_store WHERE holder = $1 AND epoch = $2";

const RELEASE: &str = "UPDATE $schema.redrive_lease SET holder = NULL, expires = '-infinity' WHERE holder = $1 RETURNING 0::bigint";

pub(crate) struct Lease {
    candidate: Candidate,
    /// The latest tenure, and the task that renews it.
    tenure: Mutex<Option<(Arc<Tenure>, AbortOnDropHandle<()>)>>,
}

/// One store handle, as the lease table knows it.
#[derive(Clone)]
struct Candidate {
    database: Arc<Database>,
    /// Lets it take back at once a lease that nobody else took, or whose grant it never heard of.
    name: String,
}

struct Tenure {
    epoch: Epoch,
    visited: Notify,
    lost: SetOnce<StoreError>,
}

impl Lease {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        let candidate = Candidate { database, name: uuid::Uuid::new_v4().to_string() };
        Self { candidate, tenure: Mutex::default() }
    }

    /// Renewal begins here and not in `attend`, since an engine may take long to start.
    pub(crate) async fn acquire(&self) -> Result<Option<Epoch>, StoreError> {
        let (candidate, database) = (self.candidate.clone(), &self.candidate.database);
        let claim = Query::new(CLAIM).bind(candidate.name.clone()).bind(database.options.lease.as_secs_f64());
        let Some(epoch) = database.timed(candidate.update(claim)).await? else { return Ok(None) };
        let epoch = Epoch(epoch.cast_unsigned());
        // The claim may have waited for a frozen writer for much of the time that it bought.
        let renewed = Instant::now();
        let Some(visits) = database.timed(candidate.renew(epoch)).await? else { return Ok(None) };

        let tenure = Arc::new(Tenure { epoch, visited: Notify::new(), lost: SetOnce::new() });
        let kept = tenure.clone();
        let keeper = tokio::spawn(async move {
            let error = candidate.keep(&kept, renewed, visits).await;
            tracing::warn!(%error, "the lease is lost");
            let _ = kept.lost.set(error);
        });
        self.replace(Some((tenure, AbortOnDropHandle::new(keeper))), StoreError::Fenced);
        Ok(Some(epoch))
    }

    pub(crate) async fn attend(&self, epoch: Epoch) -> Result<(), StoreError> {
        let tenure = self.tenure.lock().as_ref().map(|(tenure, _)| tenure.clone());
        let tenure = tenure.filter(|tenure| tenure.epoch == epoch).ok_or(StoreError::Fenced)?;
        tokio::select! {
            biased;
            error = tenure.lost.wait() => Err(error.clone()),
            () = tenure.visited.notified() => Ok(()),
        }
    }

    /// Frees the lease, if this handle holds it.
    pub(crate) async fn release(&self) -> Result<(), StoreError> {
        if !self.replace(None, StoreError::Closed) {
            return Ok(());
        }
        let Candidate { database, name } = &self.candidate;
        let release = self.candidate.update(Query::new(RELEASE).bind(name.clone()));
        // After this long it has run out anyway.
        database.within(database.options.lease, release).await.map(drop)
    }

    /// Ends the present tenure with `reason`, and returns whether there was one.
    fn replace(&self, next: Option<(Arc<Tenure>, AbortOnDropHandle<()>)>, reason: StoreError) -> bool {
        let ended = std::mem::replace(&mut *self.tenure.lock(), next);
        ended.map(|(tenure, _)| tenure.lost.set(reason)).is_some()
    }
}

fn number(rows: &[tokio_postgres::Row]) -> Result<Option<i64>, Fault> {
    Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
}

impl Candidate {
    /// Commits `query`, and returns the number that it gave, if it changed a row.
    async fn update(&self, query: Query) -> Result<Option<i64>, Fault> {
        let mut session = self.database.session(&self.database.keeper).await?;
        let answers = self.database.begin_writing(&mut session, Duration::ZERO, vec![query]).await?;
        session.finish("", &[]).await?;
        number(&answers[0])
    }

    fn as_holder(&self, text: &str, epoch: Epoch) -> Query {
        Query::new(text).bind(self.name.clone()).bind(bigint(epoch.0))
    }

    /// Returns the count of visits, unless the lease has passed to another.
    async fn renew(&self, epoch: Epoch) -> Result<Option<i64>, Fault> {
        self.update(self.as_holder(RENEW, epoch).bind(self.database.options.lease.as_secs_f64())).await
    }

    /// Like [`renew`](Self::renew), and writes nothing.
    async fn check(&self, epoch: Epoch) -> Result<Option<i64>, Fault> {
        number(&self.database.read(&self.database.keeper, &[self.as_holder(CHECK, epoch)]).await?[0])
    }

    /// Keeps the lease for as long as it can, and returns why it could not.
    async fn keep(&self, tenure: &Tenure, mut renewed: Instant, mut visits: i64) -> StoreError {
        let (database, fifth) = (&self.database, self.database.options.lease / 5);
        loop {
            let ask = async {
                sleep(POLL.min(fifth)).await;
                let asked = Instant::now();
                // The limits leave time to try again on a new connection.
                if asked < renewed + fifth {
                    (renewed, database.within(fifth, self.check(tenure.epoch)).await)
                } else {
                    (asked, database.within(2 * fifth, self.renew(tenure.epoch)).await)
                }
            };
            // Counted from before the renewal was sent, and a fifth early, so that this engine's
            // steps have stopped when another's begin.
            let answer = tokio::select! {
                biased;
                () = sleep_until(renewed + 4 * fifth) => break,
                answer = ask => answer,
            };
            match answer {
                (since, Ok(Some(count))) => {
                    renewed = since;
                    if std::mem::replace(&mut visits, count) != count {
                        tenure.visited.notify_one();
                    }
                }
                (_, Ok(None)) => return StoreError::Fenced,
                (_, Err(error)) => tracing::debug!(%error, "the lease could not be renewed this time"),
            }
        }
        let detail = "the lease could not be renewed in time; check the server and the network, or lengthen \
            `PostgresOptions::lease`";
        Fault::Unavailable(detail.to_owned()).at(&database.place)
    }
}
