//! The handle from which everything else is reached.

use std::time::Duration;

use redrive_core::host::Link;

use crate::admin::{Admin, Tails};
use crate::{
    Address, Builder, DurableState, Entity, EntityHandle, Error, Events, Family, Job, JobSaga, Keyed,
    NodeInfo, Projection, ProjectionHandle, Record, Records, Role, Run, Saga, StateHandle, States,
    StoreError, Timers, View, ViewHandle,
};

/// A running engine. Clones are cheap, and share it.
///
/// End it with [`shutdown`](Self::shutdown). If the last clone, and the last handle made from one,
/// is dropped instead, it shuts down in the background with no grace period.
///
/// ```
/// # use std::time::Duration;
/// # use redrive::{Engine, Job, Outcome, StepContext, StepError};
/// # struct Welcome;
/// # impl Job for Welcome {
/// #     const NAME: &str = "welcome";
/// #     type Input = String;
/// #     async fn run(&self, _: &StepContext, _: &String) -> Result<(), StepError> { Ok(()) }
/// # }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), redrive::Error> {
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("shop.redrive");
/// let engine = Engine::builder().job(Welcome).open(path).await?;
/// let run = engine.job::<Welcome>("welcome-ada");
/// run.start("ada".to_owned()).await?;
/// assert!(matches!(run.outcome().await?, Outcome::Completed(_)));
/// engine.shutdown(Duration::from_secs(10)).await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Engine {
    link: Link,
    tails: Tails,
}

/// Whether an engine can do its work.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Health {
    /// Its role.
    pub role: Role,
    /// Why calls, timers or messages are not being served: a commit or a read has failed, or has had
    /// no answer for five seconds, or the engine is shutting down, or it is a client and no node serves. For a standby, why it could not
    /// take over. It keeps trying by itself, and this clears when it succeeds.
    pub problem: Option<StoreError>,
    /// The first 100 damaged rows that it has passed over, each named. All else is served.
    pub damaged: Vec<String>,
    /// The nodes of its cluster, itself among them, as of a moment ago. Empty unless it has joined one.
    pub nodes: Vec<NodeInfo>,
}

impl Health {
    pub(crate) fn of(link: &Link) -> Self {
        let (role, node) = link.current();
        let (problem, damaged, nodes) =
            node.map(|node| (node.problem(), node.damaged(), node.nodes())).unwrap_or_default();
        Self { role, problem, damaged, nodes }
    }

    /// Whether it is active, and serves calls, timers and messages.
    pub fn is_healthy(&self) -> bool {
        self.role == Role::Active && self.problem.is_none()
    }
}

impl Engine {
    pub(crate) fn new(link: Link) -> Self {
        Self { link, tails: Tails::default() }
    }

    /// Begins the making of an engine.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The run `id` of a saga.
    pub fn saga<S: Saga>(&self, id: impl AsRef<str>) -> Run<S> {
        Run::new(self.link.clone(), id.as_ref())
    }

    /// Up to `limit` runs of a saga that have `term` in its [index](crate::SagaOptions::index), by id, after the
    /// id `after`. It fails while a new index is still being built.
    pub async fn find<S: Saga>(
        &self,
        index: &str,
        term: impl ToString,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Run<S>>, Error> {
        let term = term.to_string();
        Run::find(self.link.clone(), index, &term, after, limit).await
    }

    /// The run `id` of a job. Starting it runs the job now; for later, set a [timer](Self::timers).
    pub fn job<J: Job>(&self, id: impl AsRef<str>) -> Run<JobSaga<J>> {
        self.saga(id)
    }

    /// The waits that have this [key](crate::plan::WaitBuilder::key), in whichever run, to be signalled. The
    /// wait and its run need not exist yet.
    pub fn keyed(&self, key: impl Into<String>) -> Keyed {
        Keyed::new(self.link.clone(), None, key.into())
    }

    /// The entity `id`.
    pub fn entity<E: Entity>(&self, id: impl AsRef<str>) -> EntityHandle<E> {
        EntityHandle::new(self.link.clone(), E::options().kind().address(id.as_ref()))
    }

    /// The queries on an entity type's events.
    pub fn events<E: Entity>(&self) -> Events<E> {
        Events::new(self.link.clone())
    }

    /// The durable state `id`.
    pub fn state<S: DurableState>(&self, id: impl AsRef<str>) -> StateHandle<S> {
        StateHandle::new(self.link.clone(), Address::new(Family::State, S::NAME, id.as_ref()))
    }

    /// The queries on a durable state type.
    pub fn states<S: DurableState>(&self) -> States<S> {
        States::new(self.link.clone())
    }

    /// The records of a type.
    pub fn records<R: Record>(&self) -> Records<R> {
        Records::new(self.link.clone())
    }

    /// The named timers.
    pub fn timers(&self) -> Timers {
        Timers::new(self.link.clone())
    }

    /// A projection, to follow or rebuild.
    pub fn projection<P: Projection>(&self) -> ProjectionHandle {
        ProjectionHandle::new(self.link.clone(), P::NAME)
    }

    /// A view, to read.
    pub fn view<V: View>(&self) -> ViewHandle<V> {
        ViewHandle::new(self.link.clone())
    }

    /// The operator's interface.
    pub fn admin(&self) -> Admin {
        Admin::of_engine(self.link.clone(), self.tails.clone())
    }

    /// The engine's role, and what ails its store.
    pub fn health(&self) -> Health {
        Health::of(&self.link)
    }

    /// Waits until the engine has `role`. Fails with [`Error::ShuttingDown`] if it stops first.
    pub async fn wait_for_role(&self, role: Role) -> Result<(), Error> {
        if self.link.wait_for(|reached| reached == role).await == role {
            Ok(())
        } else {
            Err(Error::ShuttingDown)
        }
    }

    /// Refuses new calls, serves those that are queued, gives running steps `grace` to end, and
    /// closes the store. A step that is cut off runs again at the next `open`; nothing is undone.
    ///
    /// Meanwhile, the calls that a running step makes are still served. If it is called again, the
    /// grace period that ends first counts.
    ///
    /// A node of a cluster hands its shards to the others at once. Its steps end where they are, within `grace`.
    ///
    /// When it returns, the file can be opened again, and every handle fails with
    /// [`Error::ShuttingDown`]. Dropping the future does not stop the shutdown.
    ///
    /// # Errors
    ///
    /// [`Error::OutcomeUnknown`] if the last commits have not ended five seconds after the grace period.
    /// The engine has stopped all the same, and nothing that was acknowledged is lost.
    pub async fn shutdown(&self, grace: Duration) -> Result<(), Error> {
        self.link.shut_down(grace).await
    }
}
