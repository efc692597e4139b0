//! The family of sagas on a node: it stores this build's shapes, and makes each run's driver.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use redrive_core::host::{Behavior, Company, Factory, Link, Parcel, Portable, Unpacked};
use redrive_core::scan::Scan;
use redrive_core::store::{Epoch, KeyRange, Reader, Store};
use redrive_core::{Address, Clock, Error, Family, Kind};

use crate::run::afar::Awaited;
use crate::run::driver::throttles::deliver;
use crate::run::driver::{Driver, calls};
use crate::run::preparation::{Preparation, StoredShapes};
use crate::run::rollout::{self, Roller};
use crate::run::runtime::{Runtime, Shared};
use crate::run::telemetry;
use crate::stored::shape::StoredShape;
use crate::throttle::declared::Declared;
use crate::throttle::queues::Queues;
use crate::{Definition, Status, Summary, Throttles};

pub(crate) type Runtimes = RwLock<BTreeMap<String, Arc<Runtime>>>;

/// Every saga type on one node. Runs of types that this build lacks still take signals and
/// instructions, which need no code.
pub struct Sagas {
    definitions: BTreeMap<&'static str, Arc<Definition>>,
    pub(crate) shared: Arc<Shared>,
    declared: Declared,
    throttles: Arc<Throttles>,
    clock: Arc<dyn Clock>,
    /// By the type's name, as of the start of the tenure or its last new shard. The empty name stands for any unknown type.
    runtimes: Arc<Runtimes>,
    /// For the types whose stored runs this tenure has to bring up to date, until it starts on that.
    rollers: Mutex<Vec<Roller>>,
}

impl Sagas {
    /// The family with these types registered.
    pub fn new(
        definitions: Vec<Arc<Definition>>,
        declared: Declared,
        clock: Arc<dyn Clock>,
        link: Link,
        silence: Duration,
    ) -> Self {
        telemetry::register(definitions.iter().map(|definition| definition.name));
        let once_only = Definition::once_only(&definitions);
        let definitions = definitions.into_iter().map(|definition| (definition.name, definition)).collect();
        let throttles = Arc::new(Throttles::new(link.clone(), deliver));
        let shared = Arc::new(Shared { link, silence, once_only, ..Shared::default() });
        Self {
            definitions,
            shared,
            declared,
            throttles,
            clock,
            runtimes: Arc::default(),
            rollers: Mutex::default(),
        }
    }

    /// The family of the throttles that these sagas take.
    pub fn throttles(&self) -> Arc<Throttles> {
        self.throttles.clone()
    }

    /// Whether the runs of `kind` are forgotten by themselves.
    pub(crate) fn forgets(&self, kind: &Kind) -> bool {
        self.definitions.get(kind.name()).is_some_and(|definition| definition.forget_after.is_some())
    }

    /// The code of a registered type, and the number of its shape.
    pub(crate) fn current(&self, name: &str) -> Option<(Arc<Definition>, u32)> {
        self.runtimes.read().get(name)?.current.clone()
    }

    /// In a cluster, this build's shapes, throttles and goals are stored. What the runs need waits until all have that build.
    async fn prepare(
        &self,
        store: &dyn Store,
        epoch: Epoch,
        company: Option<&Arc<Company>>,
    ) -> Result<Vec<Address>, Error> {
        let mut stored = StoredShape::load(store, None).await?;
        for name in self.definitions.keys().chain([&""]) {
            stored.entry((*name).to_owned()).or_default();
        }
        let (mut preparation, mut runtimes) = (Preparation::default(), BTreeMap::new());
        let queues = Arc::new(
            Queues::load(store, epoch, company, &self.declared, &self.clock, &mut preparation.changes)
                .await?,
        );
        for (name, mut shapes) in stored {
            let definition = self.definitions.get(&*name);
            let current = definition
                .map(|definition| (definition.clone(), preparation.number_shape(definition, &mut shapes)));
            let runtime = self.runtime(&name, current, &shapes, &queues);
            if company.is_none() {
                // Flagging a shape that no run follows spares later opens this search.
                for number in preparation.find_unfit(store, &runtime, &shapes).await? {
                    let flagged = StoredShape { shape: shapes[&number].shape.clone(), unused: true };
                    preparation.changes.push(flagged.save(&Kind::new(Family::Saga, &name), number));
                }
            }
            preparation.plan_rollout(store, epoch, &runtime).await?;
            runtimes.insert(name, runtime);
        }
        preparation.commit(store, epoch).await?;
        *self.runtimes.write() = runtimes;
        *self.rollers.lock() = if company.is_none() { preparation.rollers } else { Vec::new() };
        self.throttles.install(queues);
        self.shared.unstored.forget_settled(store).await?;
        self.count_stuck(store, &|_| company.is_none()).await?;
        Ok(preparation.to_block)
    }

    fn runtime(
        &self,
        name: &str,
        current: Option<(Arc<Definition>, u32)>,
        stored: &StoredShapes,
        queues: &Arc<Queues>,
    ) -> Arc<Runtime> {
        let shapes = stored.iter().map(|(number, stored)| (*number, stored.shape.clone())).collect();
        Arc::new(Runtime::new(name, current, shapes, queues.clone(), self.shared.clone()))
    }

    async fn count_stuck(
        &self,
        store: &dyn Reader,
        is_own: &(dyn Fn(&Address) -> bool + Sync),
    ) -> Result<(), Error> {
        self.shared.stuck.clear();
        let mut stuck =
            Scan::heads(store, KeyRange::all(), Summary::mark(Status::Stuck)).passing_damage(&drop);
        while let Some((address, _)) = stuck.next().await? {
            self.shared.stuck.set(&address, is_own(&address));
        }
        Ok(())
    }

    /// The runs of a new shard may follow shapes that another build has stored since this one joined.
    async fn catch_up(&self, store: &dyn Store, company: &Company) -> Result<(), Error> {
        let (queues, mut preparation) = (self.runtimes.read()[""].queues.clone(), Preparation::default());
        for (name, shapes) in StoredShape::load(store, None).await? {
            let known = self.runtimes.read().get(&name).cloned();
            let runtime = match known {
                Some(known) if known.shapes.len() == shapes.len() => known,
                known => self.runtime(&name, known.and_then(|known| known.current.clone()), &shapes, &queues),
            };
            // Since it joined, a roller may have finished an index that this build does not keep.
            if company.is_mixed() {
                preparation.plan_rollout(store, company.member(), &runtime).await?;
            }
            self.runtimes.write().insert(name, runtime);
        }
        preparation.commit(store, company.member()).await?;
        queues.expect_waiters();
        self.count_stuck(store, &|run| company.owns(run)).await
    }
}

impl Factory for Sagas {
    fn create(&self, address: &Address) -> Box<dyn Behavior> {
        let runtimes = self.runtimes.read();
        let runtime = runtimes.get(address.kind().name()).unwrap_or_else(|| &runtimes[""]);
        Box::new(Driver::new(runtime.clone(), address.clone()))
    }

    fn has_code_for(&self, kind: &Kind) -> bool {
        self.definitions.contains_key(kind.name())
    }

    fn begin_tenure<'a>(
        &'a self,
        store: &'a dyn Store,
        epoch: Epoch,
        company: Option<&'a Arc<Company>>,
    ) -> BoxFuture<'a, Result<Vec<Address>, Error>> {
        Box::pin(self.prepare(store, epoch, company))
    }

    fn change_shards<'a>(
        &'a self,
        store: &'a dyn Store,
        company: &'a Company,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.catch_up(store, company))
    }

    fn unpack(&self, parcel: &Parcel) -> Option<Unpacked> {
        calls::unpack(parcel)
    }

    fn attend(&self, address: &Address, wish: &[u8]) -> BoxFuture<'static, Result<Vec<u8>, Error>> {
        let (awaited, shared, run) = (Awaited::unpack(wish), self.shared.clone(), address.clone());
        Box::pin(async { awaited?.attend(shared, run).await })
    }

    fn background_tasks(&self) -> Vec<(String, BoxFuture<'static, ()>)> {
        let task = |roller: Roller| -> (_, BoxFuture<'static, ()>) {
            (format!("bringing {} up to date", roller.kind), Box::pin(roller.run(self.shared.link.clone())))
        };
        let leading = rollout::lead(self.shared.link.clone(), self.runtimes.clone()).boxed();
        let rollers = std::mem::take(&mut *self.rollers.lock()).into_iter().map(task);
        rollers.chain([("bringing a cluster's runs up to date".to_owned(), leading)]).collect()
    }

    fn end_tenure(&self) {
        self.shared.watchers.forget_going();
        self.shared.stuck.clear();
    }
}

redrive_core::opaque_debug!(Definition, Sagas);
