//! A node's life: it takes the store when that is free, serves until it loses it, and stops.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Link, Node, Role, committer, enrolment};
use crate::host::behavior::{Catalog, Surroundings};
use crate::host::shared::{CommitQueue, Monitor, Resources, Stage, most_rounds, telemetry};
use crate::host::tenure::{LAST_COMMITS, Tenure};
use crate::rows::{self, Space};
use crate::store::{Cluster, Member, NodePhase, Reader, Store, StoreError, format_of, upgrade};
use crate::{Error, Limit, doubling, panic};

/// How often a standby asks whether the store is free.
const STANDBY_POLL: Duration = Duration::from_millis(200);

/// The pause of a node that held the store and failed. It is longer than a standby's poll, so that
/// a healthy one gets the store first.
fn pause_after_failing(failures: u32) -> Duration {
    doubling(Duration::from_secs(1), Duration::from_secs(10), failures)
}

/// Returns once the node is active or a standby. It then runs until `link` asks it to stop.
/// `attachment` is dropped just before the store is closed.
pub async fn start(
    store: Arc<dyn Store>,
    surroundings: Surroundings,
    catalog: Catalog,
    link: Link,
    attachment: impl Send + Sync + 'static,
) -> Result<(), Error> {
    telemetry::register();
    if surroundings.member.is_some() {
        let reason = "several nodes can share only redrive's PostgreSQL store, or its store in memory; use `open_store`";
        store.cluster().ok_or_else(|| Error::invalid("store to join", reason))?;
        telemetry::register_cluster();
    }
    let (commits, queue) = CommitQueue::new();
    let resources = Arc::new(Resources {
        recoveries: Semaphore::new(surroundings.limits.get(Limit::Recoveries)),
        rounds: Arc::new(Semaphore::new(most_rounds(&surroundings.limits))),
        surroundings,
        catalog,
        monitor: Arc::new(Monitor::new(store)),
        commits,
        runtime: tokio::runtime::Handle::current(),
    });
    let node = Arc::new(Node { resources, tenure: RwLock::default(), committed: Notify::new() });
    let _committer = AbortOnDropHandle::new(tokio::spawn(committer::run(node.clone(), queue)));
    let mut life = Life { node, link, attachment: Some(Box::new(attachment)), failures: 0, _committer };
    match life.take_over().await {
        Ok(tenure) => {
            if tenure.is_none() {
                life.link.set(Role::Standby, Some(life.node.clone()));
            }
            tokio::spawn(life.run(tenure));
            Ok(())
        }
        Err(error) => {
            life.close_store().await;
            Err(error)
        }
    }
}

struct Life {
    node: Arc<Node>,
    link: Link,
    attachment: Option<Box<dyn Send + Sync>>,
    /// Tenures in a row that ended through a fault of this node's.
    failures: u32,
    _committer: AbortOnDropHandle<()>,
}

/// A tenure that ends when this is dropped, however that comes about.
struct Held(Arc<Tenure>);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.end(Error::ShuttingDown);
        for factory in self.0.term.resources.catalog.factories() {
            factory.end_tenure();
        }
    }
}

impl Life {
    async fn run(mut self, mut held: Option<Held>) {
        let link = self.link.clone();
        let stopped = loop {
            if let Some(held) = held.take()
                && let Some(stopped) = self.serve(held).await
            {
                break stopped;
            }
            held = tokio::select! {
                biased;
                _ = link.next_stop_request() => break Ok(()),
                held = self.stand_by() => Some(held),
            };
        };
        if let Err(error) = stopped {
            tracing::error!(%error, "the engine did not shut down cleanly");
            self.link.fail_shutdown(error);
            // The store may still be in the commit that never ended.
            let _ = timeout(LAST_COMMITS, self.close_store()).await;
        } else {
            self.close_store().await;
        }
    }

    /// Returns the result of the shutdown, or `None` if the tenure ended by itself.
    async fn serve(&mut self, held: Held) -> Option<Result<(), Error>> {
        let tenure = &held.0;
        tokio::select! {
            biased;
            () = tenure.ended() => {}
            grace = self.link.next_stop_request() => return Some(tenure.shut_down(self.shortest_grace(grace)).await),
        }
        tracing::warn!("this engine has lost the store, and is now a standby");
        self.failures = if tenure.death().is_some() { self.failures.saturating_add(1) } else { 0 };
        self.node.resources.monitor.reset(tenure.death());
        drop(held);
        self.link.set(Role::Standby, Some(self.node.clone()));
        None
    }

    /// Ends with the first grace period to end, of `first` and those of later requests to stop.
    async fn shortest_grace(&self, first: Duration) {
        let mut grace = pin!(sleep(first));
        loop {
            let other = tokio::select! {
                biased;
                () = &mut grace => return,
                other = self.link.next_stop_request() => sleep(other),
            };
            if other.deadline() < grace.deadline() {
                grace.set(other);
            }
        }
    }

    async fn stand_by(&mut self) -> Held {
        loop {
            sleep(if self.failures == 0 { STANDBY_POLL } else { pause_after_failing(self.failures) }).await;
            // A store and a recorder of metrics are the application's code, and must not end the node.
            let taken = panic::catch_async(self.take_over()).await;
            let problem = match taken {
                Ok(Ok(Some(held))) => return held,
                Ok(Ok(None)) => {
                    self.failures = 0;
                    None
                }
                Ok(Err(Error::Store(error) | Error::OutcomeUnknown(error))) => Some(error),
                Ok(Err(error)) => Some(cannot_take_over(error.to_string())),
                Err(message) => Some(cannot_take_over(format!("taking it over panicked: {message}"))),
            };
            if let Some(error) = &problem {
                tracing::warn!(%error, "this standby could not take over");
            }
            self.node.resources.monitor.reset(problem);
        }
    }

    fn membership(&self) -> Option<(&dyn Cluster, &Member)> {
        self.node.store().cluster().zip(self.node.surroundings().member.as_ref())
    }

    /// Becomes the active engine, or one of several, unless an engine holds the store alone.
    async fn take_over(&mut self) -> Result<Option<Held>, Error> {
        let resources = &self.node.resources;
        let store = &*resources.monitor.store;
        check_usable(store).await?;
        let taken = match self.membership() {
            Some((cluster, member)) => {
                enrolment::enrol(cluster, member).await?.map(|company| (company.member(), Some(company)))
            }
            None => store.acquire().await?.map(|epoch| (epoch, None)),
        };
        let Some((epoch, company)) = taken else { return Ok(None) };
        resources.monitor.reset(None);
        let held = Held(Tenure::begin(resources.clone(), epoch, company.clone()).await);
        let prepare = async {
            upgrade(store, epoch).await?;
            let urgent = held.0.prepare().await?;
            // No sooner, or a call that began in an earlier tenure would meet what the factories had then.
            *self.node.tenure.write() = Some(held.0.clone());
            held.0.give_turns(&urgent).await
        };
        let prepared = tokio::select! {
            biased;
            () = held.0.ended() => held.0.death().map_or(Ok(false), |death| Err(death.into())),
            prepared = prepare => prepared.map(|()| true),
        };
        match prepared {
            Ok(true) => {}
            Ok(false) | Err(Error::Standby | Error::Store(StoreError::Fenced)) => return Ok(None),
            Err(error) => {
                self.failures = self.failures.saturating_add(1);
                return Err(error);
            }
        }
        self.link.set(Role::Active, Some(self.node.clone()));
        held.0.start_background();
        if let Some(company) = company {
            let has_joined =
                company.until(|roster| roster.members_in(NodePhase::Joining).all(|other| other != epoch));
            let _ = held.0.term.before(Stage::Ended, has_joined).await;
        }
        Ok(Some(held))
    }

    async fn close_store(&mut self) {
        self.attachment = None;
        if let Some((cluster, member)) = self.membership()
            && !matches!(timeout(LAST_COMMITS, enrolment::strike_out(cluster, member)).await, Ok(Ok(())))
        {
            tracing::warn!(
                "this node could not leave its cluster, whose other nodes go on when its lease has run out"
            );
        }
        if let Err(error) = self.node.store().close().await {
            tracing::warn!(%error, "the store did not close cleanly; nothing that was acknowledged is lost");
        }
    }
}

/// Also runs if the runtime is dropped, and frees the services that hold a link to the engine.
impl Drop for Life {
    fn drop(&mut self) {
        self.link.set(Role::Stopped, None);
        telemetry::set_commit_queue(0);
        telemetry::set_damaged_rows(0);
    }
}

fn cannot_take_over(detail: String) -> StoreError {
    StoreError::Unavailable { place: "the store".to_owned(), detail }
}

/// A build that cannot use the store must not take it from one that can.
async fn check_usable(store: &dyn Reader) -> Result<(), StoreError> {
    if store.row(&rows::key(Space::Loading)).await?.is_some() {
        let detail = "an import or a copy into it did not finish, so it must be removed and made again";
        return Err(StoreError::damaged(detail));
    }
    format_of(store).await.map(drop)
}
