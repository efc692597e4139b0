//! The family of sagas on a node: it stores this build's shapes, and makes each run's driver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use redrive_core::host::{Behavior, Factory, Link};
use redrive_core::query::id_range;
use redrive_core::scan::Scan;
use redrive_core::store::{Epoch, KeyRange, Reader, RowChange, Store, StoreError, Write};
use redrive_core::{Address, Clock, Error, Family, Kind};

use crate::run::driver::Driver;
use crate::run::driver::throttles::deliver;
use crate::run::rollout::Roller;
use crate::run::runtime::{Runtime, Shared};
use crate::run::telemetry;
use crate::stored::rollout::{Goal, Rollout};
use crate::stored::shape::{Shapes, StoredShape};
use crate::throttle::declared::Declared;
use crate::throttle::queues::Queues;
use crate::{Definition, Status, Summary, Throttles};

/// Every saga type on one node. Runs of types that this build lacks still take signals and
/// instructions, which need no code.
pub struct Sagas {
    definitions: BTreeMap<&'static str, Arc<Definition>>,
    pub(crate) shared: Arc<Shared>,
    declared: Declared,
    throttles: Arc<Throttles>,
    clock: Arc<dyn Clock>,
    /// By the type's name, as of the start of the tenure. The empty name stands for any unknown type.
    runtimes: RwLock<BTreeMap<String, Arc<Runtime>>>,
    /// For the types whose stored runs this tenure has to bring up to date, until it starts on that.
    rollers: Mutex<Vec<Roller>>,
}

/// What the start of a tenure has to do.
#[derive(Default)]
struct Preparation {
    changes: Vec<RowChange>,
    /// Runs that this build cannot take further, and that do not say so yet. Waking them blocks them.
    to_block: Vec<Address>,
    rollers: Vec<Roller>,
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
            runtimes: RwLock::default(),
            rollers: Mutex::default(),
        }
    }

    /// The family of the throttles that these sagas take.
    pub fn throttles(&self) -> Arc<Throttles> {
        self.throttles.clone()
    }

    /// The code of a registered type, and the number of its shape.
    pub(crate) fn current(&self, name: &str) -> Option<(Arc<Definition>, u32)> {
        self.runtimes.read().get(name)?.current.clone()
    }

    async fn prepare(&self, store: &dyn Store, epoch: Epoch) -> Result<Vec<Address>, Error> {
        let mut stored = StoredShape::load(store, None).await?;
        for name in self.definitions.keys().chain([&""]) {
            stored.entry((*name).to_owned()).or_default();
        }
        let (mut preparation, mut runtimes) = (Preparation::default(), BTreeMap::new());
        let queues = Arc::new(
            Queues::load(store, epoch, &self.declared, &self.clock, &mut preparation.changes).await?,
        );
        for (name, shapes) in stored {
            let runtime = self.prepare_type(store, &name, shapes, &queues, &mut preparation).await?;
            prepare_rollout(store, epoch, &runtime, &mut preparation).await?;
            runtimes.insert(name, Arc::new(runtime));
        }
        if !preparation.changes.is_empty() {
            let verdicts = store.commit(epoch, vec![Write::rows(preparation.changes)]).await?;
            verdicts.into_iter().collect::<Result<(), _>>()?;
        }
        *self.runtimes.write() = runtimes;
        *self.rollers.lock() = preparation.rollers;
        self.throttles.install(queues);
        self.shared.unstored.forget_settled(store).await?;
        let mut stuck =
            Scan::heads(store, KeyRange::all(), Summary::mark(Status::Stuck)).passing_damage(&drop);
        while let Some((address, _)) = stuck.next().await? {
            self.shared.stuck.set(&address, true);
        }
        Ok(preparation.to_block)
    }

    async fn prepare_type(
        &self,
        store: &dyn Reader,
        name: &str,
        mut stored: BTreeMap<u32, StoredShape>,
        queues: &Arc<Queues>,
        preparation: &mut Preparation,
    ) -> Result<Runtime, Error> {
        let kind = Kind::new(Family::Saga, name);
        let current = self.definitions.get(name).map(|definition| {
            let known = stored.iter().find(|(_, stored)| *stored.shape == definition.plan.shape);
            let next = || stored.keys().last().map_or(1, |last| last + 1);
            let number = known.map_or_else(next, |(number, _)| *number);
            if stored.get(&number).is_none_or(|stored| stored.unused) {
                let shape = StoredShape { shape: Arc::new(definition.plan.shape.clone()), unused: false };
                preparation.changes.push(shape.save(&kind, number));
                stored.insert(number, shape);
            }
            (definition.clone(), number)
        });
        let shapes: Shapes = stored.iter().map(|(number, stored)| (*number, stored.shape.clone())).collect();
        let runtime = Runtime::new(name, current, shapes, queues.clone(), self.shared.clone());

        let lacks_code = |number: &u32| !stored[number].unused && runtime.bindings[number].is_err();
        let lacking = stored.keys().copied().filter(lacks_code).collect();
        let followed = find_runs(store, &kind, &lacking, &mut preparation.to_block).await?;
        // Flagging a shape that no run follows spares later opens this search.
        for number in &lacking - &followed {
            let flagged = StoredShape { shape: stored[&number].shape.clone(), unused: true };
            preparation.changes.push(flagged.save(&kind, number));
        }
        Ok(runtime)
    }
}

async fn prepare_rollout(
    store: &dyn Reader,
    epoch: Epoch,
    runtime: &Runtime,
    preparation: &mut Preparation,
) -> Result<(), Error> {
    let Some((definition, shape)) = &runtime.current else { return Ok(()) };
    let stored = match Rollout::load(store, definition.name).await {
        // Going through the runs again does no harm.
        Err(StoreError::Damaged { .. }) => {
            Rollout { is_indexing: true, after: Some(String::new()), ..Rollout::default() }
        }
        stored => stored?,
    };
    let goal = Goal {
        indexes: definition.indexes.clone(),
        shape: definition.migrates.then_some(*shape),
        forget_after: definition.forget_after,
    };
    let (kind, mut rollout) = (definition.kind(), stored.towards(goal));
    if rollout.after.is_some()
        && store.heads(id_range(&kind, "", None), None, 1).await.is_ok_and(|page| page.items.is_empty())
    {
        rollout = rollout.done();
    }
    if rollout != stored {
        preparation.changes.push(rollout.save(definition.name));
    }
    if rollout.after.is_some() {
        preparation.rollers.push(Roller { kind, rollout, epoch });
    }
    Ok(())
}

/// Adds the unfinished runs that follow one of `shapes` to `to_block`, unless they are blocked
/// already, and returns the shapes that have any.
async fn find_runs(
    store: &dyn Reader,
    kind: &Kind,
    shapes: &BTreeSet<u32>,
    to_block: &mut Vec<Address>,
) -> Result<BTreeSet<u32>, Error> {
    let mut followed = BTreeSet::new();
    for status in Status::ALL.iter().filter(|status| !status.is_finished() && !shapes.is_empty()) {
        let mut heads =
            Scan::heads(store, id_range(kind, "", None), Summary::mark(*status)).passing_damage(&drop);
        while let Some((address, head)) = heads.next().await? {
            // A run whose head is damaged says so when it is woken.
            let shape = Summary::of(&head).map(|summary| summary.shape);
            if let Some(shape) = shape.ok().filter(|shape| shapes.contains(shape)) {
                followed.insert(shape);
                if Summary::status(&head) != Status::Blocked {
                    to_block.push(address);
                }
            }
        }
    }
    Ok(followed)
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
    ) -> BoxFuture<'a, Result<Vec<Address>, Error>> {
        Box::pin(self.prepare(store, epoch))
    }

    fn background_tasks(&self) -> Vec<(String, BoxFuture<'static, ()>)> {
        let task = |roller: Roller| -> (_, BoxFuture<'static, ()>) {
            (format!("bringing {} up to date", roller.kind), Box::pin(roller.run(self.shared.link.clone())))
        };
        std::mem::take(&mut *self.rollers.lock()).into_iter().map(task).collect()
    }

    fn end_tenure(&self) {
        self.shared.watchers.forget_going();
        self.shared.stuck.clear();
    }
}

redrive_core::opaque_debug!(Definition, Sagas);
