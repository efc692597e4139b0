//! Wiring the parts into a host, and an engine's life: active, standby, stopped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use redrive_core::host::{Catalog, Factory, Host, Link, Surroundings, Waker};
use redrive_core::rows::{self, Space};
use redrive_core::store::{KeyRange, Reader, format_of, upgrade};
use redrive_durable_state::RecordKind;
use redrive_saga::{Definition, SagaKind, Summary};
use redrive_timers::{TimerKind, run_scheduler};
use tokio::sync::Notify;

use crate::admin::Server;
use crate::{Address, Error, Family, Kind, Role, Status, StoreError};

/// How often a standby asks whether the store is free.
const STANDBY_POLL: Duration = Duration::from_millis(200);

/// Everything that an application registered.
#[derive(Default)]
pub struct Application {
    pub sagas: Vec<Arc<Definition>>,
    pub factories: BTreeMap<Kind, Arc<dyn Factory>>,
    pub(crate) projections: Vec<Address>,
}

redrive_core::opaque_debug!(Application);

impl Application {
    pub(crate) fn has(&self, kind: &Kind) -> bool {
        self.factories.contains_key(kind) || self.sagas.iter().any(|saga| saga.kind() == *kind)
    }
}

struct Supervisor {
    /// Dropped before the store is let go, since the next engine puts its own in the same place.
    socket: Option<Server>,
    application: Application,
    surroundings: Surroundings,
    link: Link,
}

/// Returns once the engine is active or a standby. It then runs until `link` asks it to stop.
pub(crate) async fn start(
    application: Application,
    surroundings: Surroundings,
    link: Link,
    socket: Option<Server>,
) -> Result<(), Error> {
    let mut supervisor = Supervisor { socket, application, surroundings, link };
    match supervisor.take_over().await {
        Ok(tenure) => {
            if tenure.is_none() {
                supervisor.link.set(Role::Standby, None);
            }
            tokio::spawn(supervisor.run(tenure));
            Ok(())
        }
        Err(error) => {
            supervisor.socket = None;
            let _ = supervisor.surroundings.store.close().await;
            Err(error)
        }
    }
}

/// A host that halts when this is dropped, however that comes about.
struct Tenure(Arc<Host>);

impl Drop for Tenure {
    fn drop(&mut self) {
        self.0.halt(Error::ShuttingDown);
    }
}

impl Supervisor {
    async fn run(mut self, mut tenure: Option<Tenure>) {
        loop {
            if let Some(Tenure(host)) = &tenure {
                if self.serve(host).await {
                    break;
                }
                tracing::warn!("this engine has lost the store, and is now a standby");
                self.link.set(Role::Standby, None);
            }
            tenure = tokio::select! {
                biased;
                _ = self.link.stop_requested() => break,
                tenure = self.stand_by() => Some(tenure),
            };
        }
        self.socket = None;
        if let Err(error) = self.surroundings.store.close().await {
            tracing::warn!(%error, "the store did not close cleanly; nothing that was acknowledged is lost");
        }
    }

    /// Returns true after a shutdown, and false if the store was lost to another engine.
    async fn serve(&self, host: &Arc<Host>) -> bool {
        let stop = async { host.shutdown(self.link.stop_requested().await).await };
        tokio::select! {
            biased;
            () = stop => true,
            () = host.halted() => false,
        }
    }

    async fn stand_by(&self) -> Tenure {
        loop {
            tokio::time::sleep(STANDBY_POLL).await;
            match self.take_over().await {
                Ok(Some(tenure)) => return tenure,
                Ok(None) => {}
                Err(error) => tracing::warn!(%error, "this standby could not take over"),
            }
        }
    }

    /// Becomes the active engine, unless another is.
    async fn take_over(&self) -> Result<Option<Tenure>, Error> {
        let store: &dyn Reader = &*self.surroundings.store;
        if store.row(&rows::key(Space::Loading)).await?.is_some() {
            return Err(StoreError::damaged(
                "an import or a copy into it did not finish, so it must be removed and made again",
            )
            .into());
        }
        // A build that cannot read the store must not take it from one that can.
        format_of(store).await?;
        let Some(epoch) = self.surroundings.store.acquire().await? else { return Ok(None) };
        upgrade(&*self.surroundings.store, epoch).await?;
        let mut catalog =
            Catalog { registered: self.application.factories.clone(), fallbacks: BTreeMap::new() };
        catalog.registered.insert(TimerKind::kind(), Arc::new(TimerKind));
        catalog.fallbacks.insert(Family::Record, Arc::new(RecordKind));
        let doomed =
            SagaKind::install(&self.application.sagas, &self.surroundings, epoch, &mut catalog).await?;
        count_stuck_runs(store).await?;

        let tenure = Tenure(Host::start(self.surroundings.clone(), epoch, catalog));
        let (host, visited) = (&tenure.0, Arc::new(Notify::new()));
        tokio::spawn(attend(host.clone(), visited.clone()));
        let waker = Waker::new(host.clone());
        let block_doomed = async {
            for address in &doomed {
                waker.wake(address).await;
            }
            waker.drained().await;
        };
        tokio::select! {
            biased;
            error = host.first_failure() => return Err(error),
            () = block_doomed => {}
        }

        self.link.set(Role::Active, Some(host.clone()));
        let projections = self.application.projections.clone();
        in_background(host, async move {
            for address in &projections {
                waker.wake(address).await;
            }
            waker.wake_unconfirmed().await;
        });
        let waker = Waker::new(host.clone());
        in_background(host, async move {
            loop {
                waker.wake_recipients().await;
                visited.notified().await;
            }
        });
        in_background(host, run_scheduler(host.clone()));
        Ok(Some(tenure))
    }
}

/// Also runs if the runtime is dropped, and frees the services that hold a link to the engine.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.link.set(Role::Stopped, None);
    }
}

fn in_background(host: &Arc<Host>, work: impl Future<Output = ()> + Send + 'static) {
    let host = host.clone();
    tokio::spawn(async move { host.while_open(work).await });
}

/// Keeps the store's lease until the host has halted, through any grace period.
async fn attend(host: Arc<Host>, visited: Arc<Notify>) {
    let keep = async {
        while host.surroundings().store.attend(host.epoch()).await.is_ok() {
            visited.notify_one();
        }
    };
    tokio::select! {
        biased;
        () = host.halted() => {}
        () = keep => host.halt(Error::Standby),
    }
}

/// Gives the gauge its first value. Runs move it as they become stuck and are mended.
async fn count_stuck_runs(store: &dyn Reader) -> Result<(), StoreError> {
    let (mut range, mut count) = (KeyRange::all(), 0);
    while !range.is_empty() {
        count += store.next_heads(&mut range, Summary::mark(Status::Stuck), 1024).await?.len();
    }
    metrics::gauge!("redrive_stuck_runs").set(count as f64);
    Ok(())
}
