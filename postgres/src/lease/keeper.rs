//! The thread that holds a lease. It has its own runtime and connection, so that nothing which
//! the application runs can delay a renewal.

use std::sync::Arc;
use std::time::Duration;

use redrive_core::store::{Epoch, StoreError};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::candidate::{Candidate, Grant};
use super::tenure::Tenure;
use crate::fault::Fault;
use crate::outbox::Outbox;
use crate::pool::Pool;

/// How often the holder asks whether it was replaced, and whether a visitor came. The engine's
/// signs of life are given and read as often.
const POLL: Duration = Duration::from_millis(200);

/// The application's end of the thread. Dropping it frees the lease.
pub(super) struct Keeper {
    pub(super) epoch: Epoch,
    pub(super) tenure: Arc<Tenure>,
    wanted: oneshot::Sender<()>,
    released: oneshot::Receiver<Result<(), StoreError>>,
    _pulse: AbortOnDropHandle<()>,
    _outbox: AbortOnDropHandle<()>,
}

impl Keeper {
    /// Starts a thread, which ends at once unless it gets the lease.
    pub(super) async fn claim(candidate: Candidate, outbox: Outbox) -> Result<Option<Self>, StoreError> {
        let (database, tenure) = (candidate.database.clone(), Arc::new(Tenure::new()));
        let pulse = AbortOnDropHandle::new(tokio::spawn(pulse(tenure.clone())));
        let (tell_claimed, claimed) = oneshot::channel();
        let (tell_released, released) = oneshot::channel();
        let (wanted, unwanted) = oneshot::channel();

        let thread = Thread { pool: database.opener.pool(1), candidate, tenure: tenure.clone() };
        let work = async move {
            let claim = thread.candidate.database.timed(thread.candidate.claim(&thread.pool)).await;
            let _ = tell_claimed.send(claim.clone());
            if let Ok(Some(grant)) = claim {
                let _ = tell_released.send(thread.hold(grant, unwanted).await);
            }
        };
        let started = std::thread::Builder::new().name("redrive-lease".to_owned()).spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map(|runtime| runtime.block_on(work))
        });
        let (Ok(_), Ok(claim)) = (started, claimed.await) else {
            let detail = "the lease's thread could not start; raise the limits on threads and open files";
            return Err(Fault::Unavailable(detail.to_owned()).at(&database.place));
        };
        let Some(Grant { epoch, .. }) = claim? else { return Ok(None) };
        let tended = tenure.clone();
        let _outbox = AbortOnDropHandle::new(tokio::spawn(async move { outbox.tend(&tended.visited).await }));
        Ok(Some(Self { epoch, tenure, wanted, released, _pulse: pulse, _outbox }))
    }

    pub(super) async fn release(self) -> Result<(), StoreError> {
        drop(self.wanted);
        self.released.await.unwrap_or(Err(StoreError::Closed))
    }
}

/// Runs on the application's runtime, to show that it is alive.
async fn pulse(tenure: Arc<Tenure>) {
    loop {
        sleep(POLL).await;
        tenure.beat();
    }
}

struct Thread {
    candidate: Candidate,
    pool: Pool,
    tenure: Arc<Tenure>,
}

impl Thread {
    /// Keeps the lease for as long as it is wanted, and then frees it.
    async fn hold(&self, grant: Grant, unwanted: oneshot::Receiver<()>) -> Result<(), StoreError> {
        let (database, epoch) = (&self.candidate.database, grant.epoch);
        let keep = async {
            let error = self.keep(grant).await;
            tracing::warn!(%error, "the lease is lost");
            self.tenure.lose(error);
            // What is left of the lease is the engine's time to stop its steps.
            std::future::pending().await
        };
        let reason = tokio::select! {
            biased;
            _ = unwanted => StoreError::Closed,
            never = keep => never,
            error = self.engine_gone() => error,
        };
        self.tenure.lose(reason);
        // After this long it has run out anyway.
        database.within(database.options.lease, self.candidate.release(&self.pool, epoch)).await
    }

    async fn engine_gone(&self) -> StoreError {
        let database = &self.candidate.database;
        loop {
            sleep(POLL).await;
            if let Some(reason) = self.tenure.reason_to_give_up(database.options.stall_limit) {
                tracing::warn!(store = database.place, "{reason}");
                return Fault::Unavailable(reason).at(&database.place);
            }
        }
    }

    /// Renews the lease for as long as it can, and returns why it could not.
    async fn keep(&self, Grant { epoch, since: mut renewed, mut visits }: Grant) -> StoreError {
        let Self { candidate, pool, tenure } = self;
        let (database, fifth) = (&candidate.database, candidate.database.options.lease / 5);
        loop {
            let ask = async {
                sleep(POLL.min(fifth)).await;
                let asked = Instant::now();
                // The limits leave time to try again on a new connection.
                if asked < renewed + fifth {
                    (renewed, database.within(fifth, candidate.check(pool, epoch)).await)
                } else {
                    (asked, database.within(2 * fifth, candidate.renew(pool, epoch)).await)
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
