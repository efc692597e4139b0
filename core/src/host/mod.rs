//! The one host, on which entities, durable state, records, timers, projections and sagas are
//! all [`Behavior`]s.
//!
//! Data flows one way: handle → mailbox → decide → write → group commit → release.

mod activation;
mod batch;
mod behavior;
mod committer;
mod inbox;
mod link;
mod mailbox;
mod note;
mod orders;
mod recovery;
mod registry;
mod replay_filter;
mod tasks;
mod timers;
mod turn;
mod wake;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore, SetOnce, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::behavior::{Behavior, Factory, Handled, Input, Lifecycle, Passivation, Value, no_reply};
use self::committer::Committer;
pub use self::link::{Link, Role};
use self::mailbox::{Call, Nudge};
pub use self::note::Note;
pub use self::recovery::{Recover, Recovery, replay};
use self::registry::Registry;
pub use self::replay_filter::ReplayFilter;
pub use self::timers::Alarm;
pub use self::turn::Turn;
pub use self::wake::Waker;
use crate::message::Letter;
use crate::store::{Epoch, Reader, Store, StoreError};
use crate::{Address, Clock, Entropy, Error, Family, Kind, Limit, Limits, doubling};

/// How long shutdown waits, past the grace period, for the last commits.
const LAST_COMMITS: Duration = Duration::from_secs(5);

/// The pause after `failures` failures of the store in a row.
pub fn store_backoff(failures: u32) -> Duration {
    doubling(Duration::from_millis(20), Duration::from_secs(2), failures)
}

/// Looks at each letter as it is sent.
pub type Interceptor = Arc<dyn Fn(&Letter) + Send + Sync>;

/// What a host takes from its surroundings.
#[derive(Clone)]
pub struct Surroundings {
    /// Where everything is kept.
    pub store: Arc<dyn Store>,
    /// The wall clock.
    pub clock: Arc<dyn Clock>,
    /// Randomness.
    pub entropy: Arc<dyn Entropy>,
    /// The limits.
    pub limits: Limits,
    /// For tests of one entity alone: gets its letters instead of their targets.
    pub interceptor: Option<Interceptor>,
}

/// The code that a host has.
#[derive(Default)]
pub struct Catalog {
    /// For each registered type.
    pub registered: BTreeMap<Kind, Arc<dyn Factory>>,
    /// For any other type of these families.
    pub fallbacks: BTreeMap<Family, Arc<dyn Factory>>,
}

/// Runs one activation per address, for one tenure of a store.
pub struct Host {
    surroundings: Surroundings,
    epoch: Epoch,
    catalog: Catalog,
    runtime: tokio::runtime::Handle,
    registries: RwLock<BTreeMap<Kind, Arc<Registry>>>,
    recoveries: Semaphore,
    committer: Committer,
    /// Not a `watch`, which wakes its receivers in a random order that no seed repeats.
    commits: Notify,
    alarm: Alarm,
    /// Whether everything that had messages when this tenure began has been told so.
    recipients_woken: AtomicBool,
    problem: Mutex<Option<StoreError>>,
    first_failure: SetOnce<Error>,
    /// Why calls are refused, once they are.
    refusal: OnceLock<Error>,
    closing: CancellationToken,
    grace_over: CancellationToken,
    stopped: CancellationToken,
    activations: TaskTracker,
}

impl Host {
    /// Starts a host that writes with `epoch`. It wakes nothing until it is asked to.
    pub fn start(surroundings: Surroundings, epoch: Epoch, catalog: Catalog) -> Arc<Self> {
        let (committer, queue) = Committer::new();
        let host = Arc::new(Self {
            recoveries: Semaphore::new(surroundings.limits.get(Limit::Recoveries)),
            surroundings,
            epoch,
            catalog,
            runtime: tokio::runtime::Handle::current(),
            registries: RwLock::default(),
            committer,
            commits: Notify::new(),
            alarm: Alarm::default(),
            recipients_woken: AtomicBool::new(false),
            problem: Mutex::default(),
            first_failure: SetOnce::new(),
            refusal: OnceLock::new(),
            closing: CancellationToken::new(),
            grace_over: CancellationToken::new(),
            stopped: CancellationToken::new(),
            activations: TaskTracker::new(),
        });
        tokio::spawn(host.stopped.clone().run_until_cancelled_owned(committer::run(host.clone(), queue)));
        host
    }

    /// The store, to read.
    pub fn reader(&self) -> &dyn Reader {
        &*self.surroundings.store
    }

    /// The store, the clock, randomness and the limits.
    pub fn surroundings(&self) -> &Surroundings {
        &self.surroundings
    }

    /// The limits.
    pub fn limits(&self) -> &Limits {
        &self.surroundings.limits
    }

    /// This tenure's writer id.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Rings when a commit has set a timer.
    pub fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    /// Ends at the first commit after this call, even if it is awaited later.
    pub fn next_commit(&self) -> impl Future<Output = ()> {
        self.commits.notified()
    }

    /// The store's last failure, unless it has worked since.
    pub fn problem(&self) -> Option<StoreError> {
        self.problem.lock().clone()
    }

    /// Ends once the store has failed a commit or a recovery, which the host goes on retrying.
    pub async fn first_failure(&self) -> Error {
        self.first_failure.wait().await.clone()
    }

    /// The registered factory of `kind`, as its own type.
    pub fn factory<F: Factory>(&self, kind: &Kind) -> Result<&F, Error> {
        let factory = self.catalog.registered.get(kind).ok_or_else(|| Error::not_registered(kind))?;
        (&**factory as &dyn Any).downcast_ref().ok_or_else(|| Error::not_registered(kind))
    }

    /// Refuses a letter that could never be delivered.
    pub fn check_letter(&self, letter: &Letter) -> Result<(), Error> {
        let knows = |kind: &Kind| {
            self.surroundings.interceptor.is_some() || self.catalog.registered.contains_key(kind)
        };
        letter.check(self.limits(), &knows)
    }

    /// Puts `input` in the mailbox of `address`, waiting for room, and returns the answer after the
    /// commit that handles it. Of inputs that share a `once` key, the behaviour acts on the first.
    pub async fn call(
        self: &Arc<Self>,
        address: &Address,
        input: Input,
        once: Option<String>,
    ) -> Result<Value, Error> {
        let (responder, response) = oneshot::channel();
        self.enqueue(address, Call { input, once, responder: Some(responder) }).await?;
        // The activation was torn down, perhaps in the middle of its commit.
        response.await.unwrap_or(Err(Error::OutcomeUnknown(StoreError::Closed)))
    }

    /// Like [`call`](Self::call), for a behaviour's own request type and its answer.
    pub async fn ask<T: 'static>(
        self: &Arc<Self>,
        address: &Address,
        request: impl Any + Send,
        once: Option<String>,
    ) -> Result<T, Error> {
        let answer = self.call(address, Input::Local(Box::new(request)), once).await?;
        answer.downcast().map(|answer| *answer).map_err(|_| Error::not_registered(address.kind()))
    }

    /// Like [`ask`](Self::ask), but returns as soon as the request is in the mailbox.
    pub async fn tell(self: &Arc<Self>, address: &Address, request: impl Any + Send) -> Result<(), Error> {
        self.enqueue(address, Call { input: Input::Local(Box::new(request)), once: None, responder: None })
            .await
    }

    async fn enqueue(self: &Arc<Self>, address: &Address, call: Call) -> Result<(), Error> {
        self.check_address(address)?;
        if let Some(key) = &call.once {
            self.limits().check_id(key, format_args!("the key of a call to {}", address.kind()))?;
        }
        self.registry(address.kind()).call(self, address, call).await
    }

    /// Refuses an address whose name or id cannot be stored.
    pub fn check_address(&self, address: &Address) -> Result<(), Error> {
        address.kind().check()?;
        self.limits().check_id(address.id(), format_args!("the id of {}", address.kind()))
    }

    fn nudge(self: &Arc<Self>, address: &Address, nudge: Nudge) {
        self.registry(address.kind()).nudge(self, address, nudge);
    }

    fn registry(&self, kind: &Kind) -> Arc<Registry> {
        if let Some(registry) = self.registries.read().get(kind) {
            return registry.clone();
        }
        let factory =
            self.catalog.registered.get(kind).or_else(|| self.catalog.fallbacks.get(&kind.family()));
        self.registries
            .write()
            .entry(kind.clone())
            .or_insert_with(|| Arc::new(Registry::new(factory.cloned())))
            .clone()
    }

    /// Fails once the host takes no more calls.
    pub fn check_open(&self) -> Result<(), Error> {
        self.refusal.get().cloned().map_or(Ok(()), Err)
    }

    fn is_closing(&self) -> bool {
        self.refusal.get().is_some()
    }

    /// Runs `work`, unless the host stops taking calls first.
    pub async fn while_open<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let done = self.closing.run_until_cancelled(work).await;
        done.ok_or_else(|| self.check_open().err().unwrap_or(Error::ShuttingDown))
    }

    fn refuse_calls(&self, refusal: Error) -> Vec<Arc<Registry>> {
        self.refusal.get_or_init(|| refusal);
        self.closing.cancel();
        self.activations.close();
        self.registries.read().values().cloned().collect()
    }

    /// Refuses new calls, serves those already queued, and gives steps `grace` to end.
    pub async fn shutdown(&self, grace: Duration) {
        self.refuse_calls(Error::ShuttingDown).iter().for_each(|registry| registry.rouse_all());
        if tokio::time::timeout(grace, self.activations.wait()).await.is_err() {
            self.grace_over.cancel();
            let _ = tokio::time::timeout(LAST_COMMITS, self.activations.wait()).await;
        }
        self.halt(Error::ShuttingDown);
    }

    /// Stops everything at once, as a crash would. Calls get `refusal`.
    pub fn halt(&self, refusal: Error) {
        self.refuse_calls(refusal.clone()).iter().for_each(|registry| registry.abort_all(&refusal));
        self.stopped.cancel();
    }

    /// Ends when the host has halted, which it does by itself when it is fenced.
    pub async fn halted(&self) {
        self.stopped.cancelled().await;
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("epoch", &self.epoch).finish_non_exhaustive()
    }
}

crate::opaque_debug!(Surroundings, Catalog);
