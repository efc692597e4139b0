//! One epoch of a node: its activations, and the background tasks that wake them.

mod routing;
mod scheduler;
mod serving;
mod steward;
mod waker;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{BoxFuture, poll_immediate};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

pub(super) use self::routing::Awaits;
use self::serving::Waits;
use self::steward::Steward;
use self::waker::Waker;
use super::activation::{Estate, LeftBehind, Registry, Ticket, Wake};
use super::behavior::Company;
use super::peers::Peers;
use super::shared::{Grip, Resources, Stage, Term};
use crate::store::{Cluster, Epoch, NodeInfo, StoreError};
use crate::{Address, Error, Kind, panic};

/// How long shutdown waits, past the grace period, for the last commits.
pub(super) const LAST_COMMITS: Duration = Duration::from_secs(5);

/// More recipients than this are woken a few at a time.
pub(super) const CROWD: usize = 1024;

/// One epoch of a node. It owns every task that runs under that epoch, and they end together.
pub struct Tenure {
    pub(super) term: Arc<Term>,
    registries: RwLock<BTreeMap<Kind, Arc<Registry>>>,
    /// Rung when a tool outside the engine may have left messages.
    visited: Notify,
    /// Recipients of messages that came too many at once to be woken together, and what is rung for more.
    crowd: (Mutex<Vec<Address>>, Notify),
    /// What ended it, if that was the death of one of its tasks.
    death: OnceLock<StoreError>,
    /// The other members of its cluster, if it is in one. All that follows is only used then.
    pub(super) peers: Option<Arc<Peers>>,
    /// The members, as the steward last saw them.
    pub(super) nodes: Mutex<Vec<NodeInfo>>,
    /// Rung for the steward, and for the waker of unconfirmed work.
    roster_is_stale: Notify,
    has_new_shards: Notify,
    estate: Estate,
    /// The calls that it has taken and that may be with another node.
    calls: TaskTracker,
    waits: Waits,
    /// It has begun to say farewell, and takes no more errands.
    is_deaf: AtomicBool,
}

impl Tenure {
    /// Begins to keep the lease on `epoch`. Nothing is woken yet.
    pub(super) async fn begin(
        resources: Arc<Resources>,
        epoch: Epoch,
        company: Option<Arc<Company>>,
    ) -> Arc<Self> {
        let (estate, left_behind) = unbounded_channel();
        let tenure = Arc::new(Self {
            term: Arc::new(Term::new(resources, epoch, company.clone())),
            registries: RwLock::default(),
            visited: Notify::new(),
            crowd: Default::default(),
            death: OnceLock::new(),
            peers: company.map(|company| Arc::new(Peers::new(company))),
            nodes: Mutex::default(),
            roster_is_stale: Notify::new(),
            has_new_shards: Notify::new(),
            estate,
            calls: TaskTracker::new(),
            waits: Mutex::default(),
            is_deaf: AtomicBool::new(false),
        });
        if tenure.peers.is_some() {
            tenure.spawn(
                "the settling of what was left behind",
                Stage::Ended,
                tenure.clone().settle(left_behind),
            );
        }
        // Polled here first, since a store hears of a tenure's end only if it has heard of its start.
        let mut keeping = Box::pin(tenure.clone().keep_lease());
        if poll_immediate(&mut keeping).await.is_none() {
            tenure.spawn("the keeping of the lease", Stage::Ended, keeping);
        }
        tenure
    }

    /// Runs a background task until `until` is reached. If it panics, the tenure ends.
    fn spawn(self: &Arc<Self>, job: &str, until: Stage, task: impl Future<Output = ()> + Send + 'static) {
        let (tenure, job) = (self.clone(), job.to_owned());
        tokio::spawn(async move {
            if let Ok(Err(message)) = tenure.term.before(until, panic::catch_async(task)).await {
                tenure.die(&job, &message);
            }
        });
    }

    pub(super) fn die(&self, job: &str, message: &str) {
        tracing::error!(job, message, "a background task panicked, so the engine starts afresh");
        let detail = format!("{job} panicked: {message}; the engine starts afresh by itself");
        self.death.get_or_init(|| StoreError::Unavailable { place: "the engine".to_owned(), detail });
        self.end(Error::Standby);
    }

    pub(super) fn death(&self) -> Option<StoreError> {
        self.death.get().cloned()
    }

    /// A store lets the lease go when `attend` is no longer awaited, as happens when the tenure ends.
    async fn keep_lease(self: Arc<Self>) {
        match self.in_cluster() {
            Some((_, cluster)) => drop(cluster.keep_lease(self.term.epoch).await),
            None => {
                while self.term.resources.monitor.store.attend(self.term.epoch).await.is_ok() {
                    self.visited.notify_one();
                }
            }
        }
        self.end(Error::Standby);
    }

    pub(super) fn in_cluster(&self) -> Option<(&Arc<Peers>, &dyn Cluster)> {
        Some((self.peers.as_ref()?, self.term.resources.monitor.store.cluster()?))
    }

    async fn settle(self: Arc<Self>, mut estate: UnboundedReceiver<LeftBehind>) {
        while let Some(left) = estate.recv().await {
            let tenure = self.clone();
            self.spawn("the settling of what was left behind", Stage::Ended, async move {
                let (address, term) = (left.address.clone(), &tenure.term);
                term.own(left.settle(term, |input, once| tenure.deliver(&address, input, once))).await;
            });
        }
    }

    /// Lets the factories prepare. Returns the addresses that they want to have a turn before any call.
    pub(super) async fn prepare(&self) -> Result<Vec<Address>, Error> {
        let resources = &self.term.resources;
        let mut urgent = Vec::new();
        for factory in resources.catalog.factories().filter(|_| !resources.surroundings.is_client()) {
            urgent.extend(
                factory
                    .begin_tenure(&*resources.monitor.store, self.term.epoch, self.term.company.as_ref())
                    .await?,
            );
        }
        Ok(urgent)
    }

    pub(super) async fn give_turns(&self, addresses: &[Address]) -> Result<(), Error> {
        tokio::select! {
            biased;
            error = self.term.first_failure.wait() => Err(error.clone()),
            () = Waker::new(self).wake_and_await(addresses) => Ok(()),
        }
    }

    /// Starts the tasks that find what is stored and waits.
    pub(super) fn start_background(self: &Arc<Self>) {
        self.start_dealings();
        let monitor = self.term.resources.monitor.clone();
        self.spawn("the checking of failed reads", Stage::Closing, async move {
            monitor.outlast_failed_reads().await
        });
        if self.term.resources.surroundings.is_client() {
            return;
        }
        let tenure = self.clone();
        self.spawn("the waking of unconfirmed work", Stage::Closing, async move {
            let waker = Waker::new(&tenure);
            loop {
                waker.wake_unconfirmed().await;
                tenure.has_new_shards.notified().await;
            }
        });
        let tenure = self.clone();
        self.spawn("the waking of recipients", Stage::Closing, async move {
            let waker = Waker::new(&tenure);
            loop {
                waker.wake_recipients().await;
                tenure.visited.notified().await;
            }
        });
        let tenure = self.clone();
        self.spawn("the waking of a crowd", Stage::Closing, async move {
            Waker::new(&tenure).wake_crowd().await;
        });
        let tenure = self.clone();
        self.spawn("the scheduler", Stage::Closing, async move { scheduler::run(&tenure).await });
        let catalog = &self.term.resources.catalog;
        for (job, task) in catalog.factories().flat_map(|factory| factory.background_tasks()) {
            self.spawn(&job, Stage::Closing, task);
        }
        for (number, chore) in catalog.chores.iter().enumerate() {
            let ((job, alone), term) = (chore(self.term.epoch), self.term.clone());
            self.spawn(&job, Stage::Closing, async move {
                match &term.company {
                    Some(company) => {
                        company.lead(|_| true, |epoch| term.resources.catalog.chores[number](epoch).1).await
                    }
                    None => alone.await,
                }
            });
        }
    }

    /// Starts the tasks that deal with the other nodes, if there can be any. They go on through a shutdown.
    fn start_dealings(self: &Arc<Self>) {
        let deal = |job: &str, work: for<'a> fn(&'a Arc<Self>, &'a Arc<Peers>, &'a dyn Cluster) -> BoxFuture<'a, ()>| {
        let tenure = self.clone();
        self.spawn(job, Stage::Ended, async move {
            if let Some((peers, cluster)) = tenure.in_cluster() {
                work(&tenure, peers, cluster).await;
            }
        });
    };
        if self.peers.is_some() {
            deal("the steward of shards", |tenure, peers, cluster| {
                Box::pin(Steward::new(tenure, peers, cluster).run())
            });
            deal("the posting of packets", |_, peers, cluster| Box::pin(peers.post(cluster)));
            deal("the collecting of packets", |tenure, peers, cluster| {
                Box::pin(tenure.collect(peers, cluster))
            });
        }
    }

    fn registry(&self, kind: &Kind) -> Arc<Registry> {
        if let Some(registry) = self.registries.read().get(kind) {
            return registry.clone();
        }
        let new = || Arc::new(Registry::new(self.term.clone(), self.estate.clone(), kind));
        self.registries.write().entry(kind.clone()).or_insert_with(new).clone()
    }

    /// Whether it runs `address`, and is not about to cease.
    pub(super) fn runs(&self, address: &Address) -> bool {
        self.term.stage() == Stage::Serving
            && self.term.holdings.of(address).is_some_and(|holding| holding.grip() == Grip::Held)
    }

    pub(super) fn wake(&self, address: &Address, wake: Wake, ticket: Option<Ticket>) {
        self.registry(address.kind()).wake(address, wake, ticket);
    }

    /// Wakes `recipient` when the others of a crowd have had their turns.
    pub(super) fn wake_in_turn(&self, recipient: Address) {
        let (crowd, bell) = &self.crowd;
        crowd.lock().push(recipient);
        bell.notify_one();
    }

    /// Runs `work`, unless the tenure begins to close or ends first.
    pub async fn while_serving<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.term.before(Stage::Closing, work).await
    }

    /// Runs `work`, unless the tenure's tasks are cut off first.
    pub async fn within_grace<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.term.before(Stage::GraceOver, work).await
    }

    fn enter(&self, stage: Stage, refusal: Error) -> Vec<Arc<Registry>> {
        self.term.enter(stage, refusal);
        self.registries.read().values().cloned().collect()
    }

    fn ring_all(&self) {
        let registries = Vec::from_iter(self.registries.read().values().cloned());
        registries.iter().for_each(|registry| registry.ring_all());
    }

    /// Refuses new calls, serves those already queued, and lets tasks run until `grace` ends.
    pub(super) async fn shut_down(self: &Arc<Self>, grace: impl Future<Output = ()>) -> Result<(), Error> {
        // First, so that no address leaves memory in any other way.
        if self
            .term
            .company
            .as_ref()
            .is_some_and(|company| company.roster().has_successor_to(company.member()))
        {
            self.move_out(self.term.holdings.all());
        }
        self.enter(Stage::Closing, Error::ShuttingDown).iter().for_each(|registry| registry.ring_all());
        self.roster_is_stale.notify_one();
        self.calls.close();
        let idle = async {
            self.calls.wait().await;
            self.term.activations.wait().await
        };
        tokio::select! {
            biased;
            () = idle => {}
            () = grace => {}
        }
        self.enter(Stage::GraceOver, Error::ShuttingDown).iter().for_each(|registry| registry.ring_all());
        let stored = timeout(LAST_COMMITS, self.term.activations.wait()).await;
        if let (Ok(()), Some((peers, cluster))) = (&stored, self.in_cluster()) {
            let _ = timeout(LAST_COMMITS, self.calls.wait()).await;
            let _ =
                timeout(LAST_COMMITS, self.term.before(Stage::Ended, self.take_leave(peers, cluster))).await;
        }
        self.end(Error::ShuttingDown);
        if stored.is_err() {
            let detail = format!(
                "the last commits did not end within {LAST_COMMITS:?} of the grace period; nothing that was \
                 acknowledged is lost, and a step whose result is missing runs again at the next `open`"
            );
            return Err(Error::OutcomeUnknown(StoreError::Unavailable {
                place: "the store".to_owned(),
                detail,
            }));
        }
        Ok(())
    }

    /// Stops everything at once, as a crash would. Calls get `refusal`.
    pub(super) fn end(&self, refusal: Error) {
        self.enter(Stage::Ended, refusal).iter().for_each(|registry| registry.abort_all());
    }

    pub(super) async fn ended(&self) {
        let _ = self.term.before(Stage::Ended, std::future::pending::<()>()).await;
    }
}

crate::opaque_debug!(Tenure);
