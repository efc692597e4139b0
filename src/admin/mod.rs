//! The operator's interface: list, show, act, back up and verify.
//!
//! [`Engine::admin`](crate::Engine::admin) gives it inside the application, and [`Admin::open`]
//! in any other process. The `redrive` command is built on it.
//!
//! Listings come in pages. Pass `None` as `after` for the first, and then the last item of the
//! page before. A page that is shorter than `limit` is the last.

mod actions;
mod activity;
mod backup;
mod bulk;
mod entities;
mod filter;
mod glance;
mod keys;
mod marked;
mod messages;
mod projections;
mod recent;
mod repairs;
mod runs;
#[cfg_attr(unix, path = "socket/mod.rs")]
#[cfg_attr(not(unix), path = "socket/absent.rs")]
mod socket;
mod space;
mod spelling;
mod tails;
mod throttles;
mod timers;
mod verify;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use redrive_core::host::Link;
use redrive_core::message::Bulk;
pub use redrive_core::message::{Action, ThrottleLimits};
use redrive_core::store::{FileStore, Reader, Store};
pub use redrive_saga::{
    HistoryEntry, KeyInfo, NodeRole, NodeState, Place, PlanNode, Repair, RepairStatus, Repaired, RunDetail,
    ThrottleHolder, ThrottleInfo,
};

pub use self::actions::ActionRecord;
pub use self::activity::Activity;
pub use self::backup::restore;
pub use self::entities::{EntityDetail, EntitySummary};
pub use self::filter::Filter;
use self::glance::Glance;
pub use self::messages::PendingMessage;
pub use self::projections::{Lag, ProjectionSummary};
pub use self::runs::RunSummary;
use self::socket::Client;
pub(crate) use self::socket::Server;
pub use self::space::SpaceUsed;
pub(crate) use self::tails::Tails;
pub use self::timers::PendingTimer;
pub use self::verify::Verification;
use crate::sealing::Sealing;
use crate::{Error, FileOptions, Health, NodeInfo, Sealer, StoreError, Timestamp};

/// How many heads or rows one read asks for.
const PAGE: usize = 1024;

/// An engine that is opening holds its file a moment before its socket answers, and another
/// command holds it briefly too.
const LOCKED_TRIES: u32 = 60;
const LOCKED_PAUSE: Duration = Duration::from_millis(50);

/// Lists, shows and acts on what is stored. It needs none of the application's types.
///
/// # Cancellation
///
/// Dropping a future does not take back an action that has been sent.
#[derive(Clone)]
pub struct Admin {
    source: Source,
    tails: Tails,
    /// The bulk action that its actions are parts of.
    bulk: Option<Arc<Bulk>>,
    glance: Option<Glance>,
    /// Whether it has opened a file, which no engine then can.
    has_locked_file: bool,
}

#[derive(Clone)]
enum Source {
    Engine(Link),
    Socket(Arc<Client>),
    Store(Arc<dyn Store>),
}

impl Admin {
    pub(crate) fn of_engine(link: Link, tails: Tails) -> Self {
        Self { source: Source::Engine(link), tails, bulk: None, glance: None, has_locked_file: false }
    }

    fn of(source: Source) -> Self {
        Self { source, tails: Tails::default(), bulk: None, glance: None, has_locked_file: false }
    }

    /// Works on `store` directly, and never takes it from an engine. Actions are left in it as
    /// messages, for the engine that is active or the next that opens it.
    pub fn of_store(store: impl Store) -> Self {
        Self::of(Source::Store(Arc::new(store)))
    }

    /// Reaches the engine that has the file at `path` open, through its socket. Returns `None`
    /// if no engine listens there.
    pub async fn connect(path: impl AsRef<Path>) -> Result<Option<Self>, Error> {
        let client = Client::connect(path.as_ref()).await?;
        Ok(client.map(|client| Self::of(Source::Socket(Arc::new(client)))))
    }

    /// Reaches the engine that has the file at `path` open, or else opens the file, which it
    /// never makes. In that case no engine can open it until every clone of this is dropped.
    pub async fn open(path: impl AsRef<Path>, options: FileOptions) -> Result<Self, Error> {
        let path = path.as_ref();
        for _ in 0..LOCKED_TRIES {
            if let Some(admin) = Self::connect(path).await? {
                return Ok(admin);
            }
            match FileStore::open(path, options.clone().create(false)).await {
                Err(StoreError::Locked { .. }) => tokio::time::sleep(LOCKED_PAUSE).await,
                opened => return Ok(Self { has_locked_file: true, ..Self::of_store(opened?) }),
            }
        }
        let detail = "it is locked, and no engine answers on its socket; wait for the engine to open or \
                      the other command to end, or turn `Builder::socket` on";
        Err(StoreError::Unavailable { place: format!("{path:?}"), detail: detail.to_owned() }.into())
    }

    /// This, with the application's [sealer](crate::Builder::sealer), to read and act on a store that it works on
    /// directly. An engine that it reaches has its own.
    #[must_use]
    pub fn sealer(mut self, sealer: impl Sealer) -> Self {
        if let Source::Store(store) = &mut self.source {
            *store = Arc::new(Sealing::new(store.clone(), Arc::new(sealer)));
        }
        self
    }

    /// The health of the engine that this reaches, or `None` if it works on a store directly.
    pub async fn health(&self) -> Result<Option<Health>, Error> {
        match &self.source {
            Source::Engine(link) => Ok(Some(Health::of(link))),
            Source::Socket(client) => client.health().await.map(Some),
            Source::Store(_) => Ok(None),
        }
    }

    /// Whether an engine is running on the store: one that this reaches, or one that holds a lease on it.
    #[doc(hidden)]
    pub async fn has_engine(&self) -> Result<bool, Error> {
        let Source::Store(store) = &self.source else { return Ok(true) };
        let Some(cluster) = store.cluster() else { return Ok(false) };
        let census = cluster.census().await?;
        Ok(census.is_held_alone || census.is_at_work())
    }

    /// The nodes that have joined the store, the oldest first. One whose lease has run out is listed until another
    /// expels it.
    pub async fn nodes(&self) -> Result<Vec<NodeInfo>, Error> {
        let of = async |store: &dyn Store| match store.cluster() {
            Some(cluster) => Ok(cluster.census().await?.nodes()),
            None => Ok(Vec::new()),
        };
        match &self.source {
            Source::Engine(link) => of(link.node().await?.store()).await,
            Source::Socket(_) => Ok(Vec::new()),
            Source::Store(store) => of(&**store).await,
        }
    }

    /// The store's format.
    #[doc(hidden)]
    pub async fn format(&self) -> Result<u64, Error> {
        Ok(redrive_core::store::format_of(&*self.reader().await?).await?)
    }

    /// A view of this moment, for [`dump`](crate::store::dump) and [`copy`](crate::store::copy).
    /// What is sealed stays so in it. Drop it soon: while it lives, the store cannot reuse space.
    pub async fn freeze(&self) -> Result<Arc<dyn Reader>, Error> {
        match &self.source {
            Source::Engine(link) => Ok(link.node().await?.store().freeze_as_stored().await?),
            Source::Socket(client) => Ok(Arc::new(client.freeze().await?)),
            Source::Store(store) => Ok(store.freeze_as_stored().await?),
        }
    }

    /// Gives the store's unused space back. A running engine commits nothing meanwhile.
    pub async fn compact(&self) -> Result<(), Error> {
        match &self.source {
            Source::Engine(link) => Ok(link.node().await?.store().compact().await?),
            Source::Socket(client) => client.compact().await,
            Source::Store(store) => Ok(store.compact().await?),
        }
    }

    async fn reader(&self) -> Result<Arc<dyn Reader>, Error> {
        let store: Arc<dyn Reader> = match &self.source {
            Source::Engine(link) => link.node().await?.shared_reader(),
            Source::Socket(client) => client.clone(),
            Source::Store(store) => store.clone(),
        };
        Ok(self.glance.iter().fold(store, |store, glance| glance.at(store)))
    }

    /// By the engine's clock, if this is in its process.
    async fn now(&self) -> Result<Timestamp, Error> {
        Ok(match &self.source {
            Source::Engine(link) => link.node().await?.surroundings().clock.now(),
            Source::Socket(_) | Source::Store(_) => SystemTime::now().into(),
        })
    }
}

redrive_core::opaque_debug!(Admin);
