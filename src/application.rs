//! The types that an application registers, and the catalog that they make with the engine's own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use redrive_core::host::{Catalog, Factory, Link};
use redrive_core::{Clock, ProjectionKind};
use redrive_durable_state::RecordKind;
use redrive_saga::{DeclaredThrottles, Definition, Keys, Sagas, UnclaimedHandler};
use redrive_timers::TimerKind;

use crate::expiry::Lifetimes;
use crate::sealing::Opening;
use crate::store::Reader;
use crate::{Error, Family, Kind, Sealer};

/// Everything that an application registered.
#[derive(Default)]
pub struct Application {
    pub sagas: Vec<Arc<Definition>>,
    pub factories: BTreeMap<Kind, Arc<dyn Factory>>,
    pub keys: Keys,
    pub(crate) unclaimed: Vec<UnclaimedHandler>,
    pub(crate) throttles: DeclaredThrottles,
    pub(crate) sealer: Option<Arc<dyn Sealer>>,
}

impl Application {
    /// `store` as the application would read it.
    pub fn opening(&self, store: Arc<dyn Reader>) -> Arc<dyn Reader> {
        self.sealer.iter().fold(store, |store, sealer| Arc::new(Opening::new(store, sealer.clone())))
    }

    pub(crate) fn has(&self, kind: &Kind) -> bool {
        self.factories.contains_key(kind) || self.sagas.iter().any(|saga| saga.kind() == *kind)
    }

    pub(crate) fn claim(&self, kind: &Kind) -> Result<(), Error> {
        if self.has(kind) {
            return Err(Error::invalid(
                format!("registration of {kind}"),
                "the name is registered twice; give each type its own `NAME`",
            ));
        }
        kind.check()
    }

    pub(crate) fn add(&mut self, kind: Kind, factory: impl Factory) -> Result<(), Error> {
        self.claim(&kind)?;
        self.factories.insert(kind, Arc::new(factory));
        Ok(())
    }

    pub(crate) fn add_projection(&mut self, projection: ProjectionKind) -> Result<(), Error> {
        self.add(projection.address().kind().clone(), projection)
    }

    pub(crate) fn into_catalog(
        self,
        clock: Arc<dyn Clock>,
        link: Link,
        silence: Duration,
        lifetimes: &Lifetimes,
    ) -> Catalog {
        let records = RecordKind::default();
        let chores = lifetimes.chores(&records, &link);
        let mut catalog = Catalog { types: self.factories, families: BTreeMap::new(), chores };
        catalog.types.insert(TimerKind::kind(), Arc::new(TimerKind));
        catalog.families.insert(Family::Record, Arc::new(records));
        let sagas = Sagas::new(self.sagas, self.throttles, clock, link, silence);
        catalog.families.insert(Family::Signal, Arc::new(self.keys));
        catalog.families.insert(Family::Throttle, sagas.throttles());
        catalog.families.insert(Family::Saga, Arc::new(sagas));
        catalog
    }
}

redrive_core::opaque_debug!(Application);
