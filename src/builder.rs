//! Registering an application's types, and opening an engine.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use redrive_core::host::{self, Interceptor, Link, Surroundings};
use redrive_core::store::{FileStore, Member, Store};
use redrive_core::{EntityKind, Limits, ProjectionKind, SystemClock, SystemEntropy, panic};
use redrive_saga::{DeclaredThrottles, Definition, Keys, UnclaimedHandler};

use crate::admin::Server;
use crate::application::Application;
use crate::expiry::Lifetimes;
use crate::sealing::Sealing;
use crate::{
    Clock, DurableState, Engine, Entity, EntityOptions, Entropy, Error, Family, FileOptions, Job, JobOptions,
    Kind, Latest, Limit, Message, NodeOptions, Plan, Projection, Record, Role, Saga, SagaOptions, Sealer,
    Signal, StateOptions, Storable, Throttle, View,
};

type Registration = Box<dyn FnOnce(&mut Application, &Limits) -> Result<(), Error> + Send>;

/// Gathers an application's types and settings, and opens an [`Engine`] with them. Mistakes in
/// any of them are reported by `open`, before the store is touched.
#[must_use = "a builder does nothing until it is opened"]
pub struct Builder {
    link: Unopened,
    registrations: Vec<Registration>,
    limits: Vec<(Limit, usize)>,
    throttles: Vec<Throttle>,
    silence: Duration,
    lifetimes: Lifetimes,
    clock: Arc<dyn Clock>,
    entropy: Arc<dyn Entropy>,
    file: FileOptions,
    socket: bool,
    sealer: Option<Arc<dyn Sealer>>,
    node: NodeOptions,
    interceptor: Option<Interceptor>,
}

/// Fails the calls that wait for an `open` which never succeeds.
struct Unopened(Link);

impl Drop for Unopened {
    fn drop(&mut self) {
        if self.0.current().0 == Role::Opening {
            self.0.set(Role::Stopped, None);
        }
    }
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            link: Unopened(Link::default()),
            registrations: Vec::new(),
            limits: Vec::new(),
            throttles: Vec::new(),
            silence: Duration::from_hours(24),
            lifetimes: Lifetimes::default(),
            clock: Arc::new(SystemClock),
            entropy: Arc::new(SystemEntropy),
            file: FileOptions::default(),
            socket: true,
            node: NodeOptions::default(),
            sealer: None,
            interceptor: None,
        }
    }

    fn register(
        mut self,
        name: &'static str,
        add: impl FnOnce(&mut Application, &Limits) -> Result<(), Error> + Send + 'static,
    ) -> Self {
        self.registrations.push(Box::new(move |application, limits| {
            let panicked = |message| {
                Error::invalid(
                    format!("type {name:?}"),
                    format!("its `plan` or `options` panicked: {message}"),
                )
            };
            panic::catch(|| add(application, limits)).map_err(panicked)?
        }));
        self
    }

    /// Registers a saga.
    pub fn saga<S: Saga>(self, saga: S) -> Self {
        self.saga_with(saga, |options| options)
    }

    /// Registers a saga with what `configure` makes of its [`options`](Saga::options). This is for settings that come
    /// from configuration, such as a deadline. It must leave the formats alone, and `open` fails if it does not.
    pub fn saga_with<S: Saga>(
        self,
        saga: S,
        configure: impl FnOnce(SagaOptions<S>) -> SagaOptions<S> + Send + 'static,
    ) -> Self {
        self.define(S::NAME, |limits| {
            let lay_out = |saga: &S, plan: &mut _| {
                saga.plan(plan);
                Ok(())
            };
            Definition::new(saga, S::options().configured(configure)?, lay_out, limits)
        })
    }

    fn define(
        self,
        name: &'static str,
        define: impl FnOnce(&Limits) -> Result<Definition, Error> + Send + 'static,
    ) -> Self {
        self.register(name, |application, limits| {
            let definition = define(limits)?;
            application.claim(&definition.kind())?;
            application.sagas.push(Arc::new(definition));
            Ok(())
        })
    }

    /// Registers a saga whose plan the test kit changes.
    #[doc(hidden)]
    pub fn edited_saga<S: Saga>(
        self,
        saga: S,
        edit: impl FnOnce(&mut Plan<S>) -> Result<(), Error> + Send + 'static,
    ) -> Self {
        let lay_out = |saga: &S, plan: &mut _| {
            saga.plan(plan);
            edit(plan)
        };
        self.define(S::NAME, |limits| Definition::new(saga, S::options(), lay_out, limits))
    }

    /// Registers a job.
    pub fn job<J: Job>(self, job: J) -> Self {
        self.job_with(job, |options| options)
    }

    /// Like [`saga_with`](Self::saga_with), for a job.
    pub fn job_with<J: Job>(
        self,
        job: J,
        configure: impl FnOnce(JobOptions<J>) -> JobOptions<J> + Send + 'static,
    ) -> Self {
        self.define(J::NAME, |limits| Definition::of_job(job, configure, limits))
    }

    /// Registers an event-sourced entity.
    pub fn entity<E: Entity>(self, entity: E) -> Self {
        self.entity_with(entity, |options| options)
    }

    /// Like [`saga_with`](Self::saga_with), for an entity.
    pub fn entity_with<E: Entity>(
        self,
        entity: E,
        configure: impl FnOnce(EntityOptions<E>) -> EntityOptions<E> + Send + 'static,
    ) -> Self {
        self.register(E::NAME, |application, _| {
            let factory = EntityKind::new(entity, E::options().configured(configure)?)?;
            application.add(factory.kind(), factory)
        })
    }

    /// Registers an entity whose options the test kit changes.
    #[doc(hidden)]
    pub fn edited_entity<E: Entity>(self, entity: E, edit: fn(EntityOptions<E>) -> EntityOptions<E>) -> Self {
        self.register(E::NAME, move |application, _| {
            let factory = EntityKind::new(entity, edit(E::options()))?;
            application.add(factory.kind(), factory)
        })
    }

    /// Registers a durable state.
    pub fn state<S: DurableState>(self, state: S) -> Self {
        self.entity(Latest(state))
    }

    /// Like [`saga_with`](Self::saga_with), for a durable state.
    pub fn state_with<S: DurableState>(
        self,
        state: S,
        configure: impl FnOnce(StateOptions<S>) -> StateOptions<S> + Send + 'static,
    ) -> Self {
        self.entity_with(Latest(state), |options| StateOptions::edit(options, configure))
    }

    /// Registers a projection, which runs from `open` on.
    pub fn projection<P: Projection>(self, projection: P) -> Self {
        let link = self.link.0.clone();
        self.register(P::NAME, |application, _| {
            application.add_projection(ProjectionKind::projection(link, projection))
        })
    }

    /// Registers a view, which is kept up to date from `open` on.
    pub fn view<V: View>(self, view: V) -> Self {
        let link = self.link.0.clone();
        self.register(V::NAME, |application, _| application.add_projection(ProjectionKind::view(link, view)))
    }

    /// Names what becomes of a value of `signal` that was sent by its key alone, and that no wait has claimed
    /// [in time](Signal::claim_within). `handle` makes a message of the key and the value, such as the start of
    /// a refund, which is sent exactly once. With no handler, the key is listed as needing attention.
    pub fn on_unclaimed<T: Storable, M: Into<Message>>(
        self,
        signal: Signal<T>,
        handle: impl Fn(&str, T) -> M + Send + Sync + 'static,
    ) -> Self {
        self.register(signal.name(), move |application, _| {
            application
                .unclaimed
                .push(UnclaimedHandler::new(signal, move |key, value| handle(key, value).into()));
            Ok(())
        })
    }

    /// How long an attempt that has no timeout of either kind may go without a
    /// [heartbeat](crate::StepContext::heartbeat) before its run is listed as needing attention. Default one day.
    pub fn attention_after_silence(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// Forgets the key of each call that ends in `_once`, and of each repair, when it is this old. A repeat that
    /// comes later counts as new, so give more than any sender goes on trying. By default a key is kept as long as
    /// its entity or run.
    ///
    /// Like all expiry, this also reaches what is stored already, and can be late by a tenth of `lifetime`.
    pub fn expire_once_keys_after(mut self, lifetime: Duration) -> Self {
        self.lifetimes.once_keys = Some(lifetime);
        self
    }

    /// Deletes each record of type `R` that has not been written for this long, and after as long again removes all
    /// trace of it. Its revision still never goes back. By default records are kept.
    pub fn expire_records_after<R: Record>(mut self, lifetime: Duration) -> Self {
        self.lifetimes.records.insert(Kind::new(Family::Record, R::NAME), lifetime);
        self
    }

    /// Removes each entry of the log of operators' [actions](crate::admin::Admin::actions) when it is this old. By
    /// default they are kept.
    pub fn expire_actions_after(mut self, lifetime: Duration) -> Self {
        self.lifetimes.actions = Some(lifetime);
        self
    }

    /// Changes a limit.
    pub fn limit(mut self, limit: Limit, value: usize) -> Self {
        self.limits.push((limit, value));
        self
    }

    /// Gives the throttle of this name these limits, in place of all that the code declares for it.
    /// This is for limits that come from configuration.
    pub fn throttle(mut self, throttle: Throttle) -> Self {
        self.throttles.push(throttle);
        self
    }

    /// Has every value of the application's [sealed](Sealer) before it is stored, or is sent to another node.
    pub fn sealer(self, sealer: impl Sealer) -> Self {
        Self { sealer: Some(Arc::new(sealer)), ..self }
    }

    fn sealing(&self, store: impl Store) -> Arc<dyn Store> {
        match &self.sealer {
            Some(sealer) => Arc::new(Sealing::new(Arc::new(store), sealer.clone())),
            None => Arc::new(store),
        }
    }

    /// Replaces the wall clock.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// Replaces the source of randomness.
    pub fn entropy(self, entropy: impl Entropy) -> Self {
        Self { entropy: Arc::new(entropy), ..self }
    }

    /// How [`open`](Self::open) opens the file.
    pub fn file_options(self, file: FileOptions) -> Self {
        Self { file, ..self }
    }

    /// Whether [`open`](Self::open) serves the `redrive` command on a Unix socket, which has the
    /// file's name and `.sock`, and admits only the file's owner. Default true. Without it, the
    /// command works only while the engine is stopped.
    pub fn socket(self, socket: bool) -> Self {
        Self { socket, ..self }
    }

    /// How the engine appears in a cluster that it [joins](Self::join_store).
    pub fn node_options(self, node: NodeOptions) -> Self {
        Self { node, ..self }
    }

    /// Gives every message to the test kit instead of its target.
    #[doc(hidden)]
    pub fn intercept(self, interceptor: Interceptor) -> Self {
        Self { interceptor: Some(interceptor), ..self }
    }

    /// The engine to come, for the services of sagas and entities to hold. It does not keep the
    /// engine running, and its calls wait until `open` has returned.
    pub fn handle(&self) -> Engine {
        Engine::new(self.link.0.clone())
    }

    /// The registered types, for the test kit to hold against a store.
    #[doc(hidden)]
    pub fn into_application(mut self) -> Result<Application, Error> {
        Ok(Application { sealer: self.sealer.take(), ..self.prepare()?.0 })
    }

    fn prepare(&mut self) -> Result<(Application, Limits), Error> {
        let (mut application, mut limits) = (Application::default(), Limits::default());
        self.limits.iter().try_for_each(|(limit, value)| limits.set(*limit, *value))?;
        self.registrations.drain(..).try_for_each(|register| register(&mut application, &limits))?;
        application
            .sagas
            .iter()
            .try_for_each(|saga| saga.check_callees(&application.sagas, |kind| application.has(kind)))?;
        application.throttles = DeclaredThrottles::new(&application.sagas, &self.throttles, &limits)?;
        application.keys = Keys::new(&application.sagas, std::mem::take(&mut application.unclaimed))?;
        self.lifetimes.check()?;
        if self.silence.is_zero() {
            return Err(Error::invalid(
                "`attention_after_silence`",
                "zero would list every attempt; give more",
            ));
        }
        Ok((application, limits))
    }

    /// Opens the store in the file at `path`, making it if it is missing, and starts the engine on
    /// the current tokio runtime. Unconfirmed work is driven again in the background.
    pub async fn open(mut self, path: impl AsRef<Path>) -> Result<Engine, Error> {
        let prepared = self.prepare()?;
        let path = path.as_ref();
        let store = self.sealing(FileStore::open(path, self.file.clone()).await?);
        let socket = self.socket.then(|| Server::start(path, self.link.0.clone(), store.clone())).flatten();
        self.start(prepared, store, socket, None).await
    }

    /// Like [`open`](Self::open), on the PostgreSQL database at `url`. If another engine is active
    /// there, this one starts as a [standby](Role::Standby). For other settings, give a
    /// [`PostgresStore`](crate::postgres::PostgresStore) to [`open_store`](Self::open_store).
    #[cfg(feature = "postgres")]
    pub async fn open_postgres(mut self, url: impl AsRef<str>) -> Result<Engine, Error> {
        let prepared = self.prepare()?;
        let store = crate::postgres::PostgresStore::connect(url.as_ref(), Default::default()).await?;
        let store = self.sealing(store);
        self.start(prepared, store, None, None).await
    }

    /// Like [`open`](Self::open), on any store. If another engine holds it, this one starts as a
    /// [standby](Role::Standby).
    pub async fn open_store(mut self, store: impl Store) -> Result<Engine, Error> {
        let prepared = self.prepare()?;
        let store = self.sealing(store);
        self.start(prepared, store, None, None).await
    }

    /// Starts the engine as one of several that are all active on the PostgreSQL database at `url`. They share
    /// the work, and any of them takes any call. For other settings, give a
    /// [`PostgresStore`](crate::postgres::PostgresStore) to [`join_store`](Self::join_store).
    #[cfg(feature = "postgres")]
    pub async fn join_postgres(mut self, url: impl AsRef<str>) -> Result<Engine, Error> {
        let prepared = self.prepare()?;
        let member = self.node.member(&prepared.1, self.sealer.as_deref())?;
        let store = crate::postgres::PostgresStore::connect(url.as_ref(), Default::default()).await?;
        let store = self.sealing(store);
        self.start(prepared, store, None, Some(member)).await
    }

    /// Starts the engine as one of several that are all active on `store`, which is on PostgreSQL, or for tests
    /// a clone of a [`MemoryStore`](crate::MemoryStore). While an engine that was *opened* holds the store, this
    /// one is a [standby](Role::Standby), and so is such an engine while any node that joined is at work.
    pub async fn join_store(mut self, store: impl Store) -> Result<Engine, Error> {
        let prepared = self.prepare()?;
        let member = self.node.member(&prepared.1, self.sealer.as_deref())?;
        let store = self.sealing(store);
        self.start(prepared, store, None, Some(member)).await
    }

    async fn start(
        self,
        (application, limits): (Application, Limits),
        store: Arc<dyn Store>,
        socket: Option<Server>,
        member: Option<Member>,
    ) -> Result<Engine, Error> {
        let catalog =
            application.into_catalog(self.clock.clone(), self.link.0.clone(), self.silence, &self.lifetimes);
        let surroundings = Surroundings {
            clock: self.clock,
            entropy: self.entropy,
            limits,
            once_keys_lifetime: self.lifetimes.once_keys,
            member,
            interceptor: self.interceptor,
        };
        host::start(store, surroundings, catalog, self.link.0.clone(), socket).await?;
        Ok(Engine::new(self.link.0.keeping()))
    }
}

redrive_core::opaque_debug!(Builder);
