//! One epoch of a node: its activations, and the background tasks that wake them.

mod scheduler;
mod waker;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::poll_immediate;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::timeout;

use self::waker::Waker;
use super::activation::{Pending, Registry, Ticket, Wake};
use super::shared::{Resources, Stage, Term};
use crate::store::{Epoch, StoreError};
use crate::{Address, Error, Kind, panic};

/// How long shutdown waits, past the grace period, for the last commits.
pub(super) const LAST_COMMITS: Duration = Duration::from_secs(5);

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
}

impl Tenure {
    /// Begins to keep the lease on `epoch`. Nothing is woken yet.
    pub(super) async fn begin(resources: Arc<Resources>, epoch: Epoch) -> Arc<Self> {
        let tenure = Arc::new(Self {
            term: Arc::new(Term::new(resources, epoch)),
            registries: RwLock::default(),
            visited: Notify::new(),
            crowd: Default::default(),
            death: OnceLock::new(),
        });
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
        while self.term.resources.monitor.store.attend(self.term.epoch).await.is_ok() {
            self.visited.notify_one();
        }
        self.end(Error::Standby);
    }

    /// Lets the factories prepare. Returns the addresses that they want to have a turn before any call.
    pub(super) async fn prepare(&self) -> Result<Vec<Address>, Error> {
        let resources = &self.term.resources;
        let mut urgent = Vec::new();
        for factory in resources.catalog.factories() {
            urgent.extend(factory.begin_tenure(&*resources.monitor.store, self.term.epoch).await?);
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
        let tenure = self.clone();
        self.spawn("the waking of unconfirmed work", Stage::Closing, async move {
            Waker::new(&tenure).wake_unconfirmed().await;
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
        let monitor = self.term.resources.monitor.clone();
        self.spawn("the checking of failed reads", Stage::Closing, async move {
            monitor.outlast_failed_reads().await
        });
        let catalog = &self.term.resources.catalog;
        let chores = catalog.chores.iter().map(|chore| chore(self.term.epoch));
        for (job, task) in catalog.factories().flat_map(|factory| factory.background_tasks()).chain(chores) {
            self.spawn(&job, Stage::Closing, task);
        }
    }

    fn registry(&self, kind: &Kind) -> Arc<Registry> {
        if let Some(registry) = self.registries.read().get(kind) {
            return registry.clone();
        }
        let new = || Arc::new(Registry::new(self.term.clone(), kind));
        self.registries.write().entry(kind.clone()).or_insert_with(new).clone()
    }

    pub(super) async fn enqueue(&self, address: &Address, call: Pending) -> Result<(), Error> {
        self.registry(address.kind()).enqueue(address, call).await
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

    /// Refuses new calls, serves those already queued, and lets tasks run until `grace` ends.
    pub(super) async fn shut_down(&self, grace: impl Future<Output = ()>) -> Result<(), Error> {
        self.enter(Stage::Closing, Error::ShuttingDown).iter().for_each(|registry| registry.ring_all());
        tokio::select! {
            biased;
            () = self.term.activations.wait() => {}
            () = grace => {}
        }
        self.enter(Stage::GraceOver, Error::ShuttingDown).iter().for_each(|registry| registry.ring_all());
        let stored = timeout(LAST_COMMITS, self.term.activations.wait()).await;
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
