//! A saga type on a host: its definition, joined to the shapes that are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redrive_core::host::{Behavior, Catalog, Factory, Surroundings};
use redrive_core::message::Content;
use redrive_core::query::id_range;
use redrive_core::store::{Epoch, Reader, Write};
use redrive_core::{Address, Error, Family, Kind, Limit};
use tokio::sync::Semaphore;

use crate::plan::code::Binding;
use crate::run::driver::Driver;
use crate::run::watchers::Watchers;
use crate::stored::shape::{Shapes, StoredShape};
use crate::{Definition, Status, Summary};

pub(crate) struct Runtime {
    /// The definition and the number of its shape, unless the type is not registered.
    pub(crate) current: Option<(Arc<Definition>, u32)>,
    pub(crate) shapes: Arc<Shapes>,
    /// For each shape, its code or why this build has none.
    pub(crate) bindings: BTreeMap<u32, Result<Binding, String>>,
    pub(crate) steps: Arc<Semaphore>,
    pub(crate) watchers: Watchers,
}

/// One saga type on one host.
#[derive(Clone)]
pub struct SagaKind(pub(crate) Arc<Runtime>);

impl SagaKind {
    fn new(
        name: &str,
        current: Option<(Arc<Definition>, u32)>,
        stored: &BTreeMap<u32, StoredShape>,
        steps: &Arc<Semaphore>,
    ) -> Self {
        let shapes: Shapes = stored.iter().map(|(number, stored)| (*number, stored.shape.clone())).collect();
        let bindings = shapes.iter().map(|(number, shape)| {
            let unregistered = || Error::not_registered(&Kind::new(Family::Saga, name)).to_string();
            (
                *number,
                current
                    .as_ref()
                    .ok_or_else(unregistered)
                    .and_then(|(definition, _)| definition.plan.library.bind(shape)),
            )
        });
        let bindings = bindings.collect();
        Self(Arc::new(Runtime {
            current,
            shapes: Arc::new(shapes),
            bindings,
            steps: steps.clone(),
            watchers: Watchers::default(),
        }))
    }

    /// Stores the shapes that are new, and adds every saga type to `catalog`. Returns the runs
    /// that this build cannot take further and that do not say so yet; waking them blocks them.
    pub async fn install(
        definitions: &[Arc<Definition>],
        surroundings: &Surroundings,
        epoch: Epoch,
        catalog: &mut Catalog,
    ) -> Result<Vec<Address>, Error> {
        let store: &dyn Reader = &*surroundings.store;
        let steps = Arc::new(Semaphore::new(surroundings.limits.get(Limit::Steps)));
        let mut all = StoredShape::load(store, None).await?;
        for definition in definitions {
            all.entry(definition.name.to_owned()).or_default();
        }
        let (mut changes, mut doomed, mut unregistered) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (name, mut stored) in all {
            let kind = Kind::new(Family::Saga, &name);
            let current = definitions.iter().find(|definition| definition.name == name).map(|definition| {
                let known = stored
                    .iter()
                    .find(|(_, stored)| *stored.shape == definition.plan.shape)
                    .map(|(number, _)| *number);
                let number = known.unwrap_or_else(|| stored.keys().last().map_or(1, |last| last + 1));
                if stored.get(&number).is_none_or(|stored| stored.unused) {
                    let shape = StoredShape { shape: Arc::new(definition.plan.shape.clone()), unused: false };
                    changes.push(shape.save(&kind, number));
                    stored.insert(number, shape);
                }
                (definition.clone(), number)
            });
            let saga = Self::new(&name, current, &stored, &steps);
            let lacking =
                stored.iter().filter(|(number, shape)| !shape.unused && saga.0.bindings[number].is_err());
            let lacking: BTreeSet<u32> = lacking.map(|(number, _)| *number).collect();
            // Flagging a shape that no run follows spares later opens this search.
            for number in &lacking - &find_runs(store, &kind, &lacking, &mut doomed).await? {
                changes.push(
                    StoredShape { shape: stored[&number].shape.clone(), unused: true }.save(&kind, number),
                );
            }
            if saga.0.current.is_some() {
                catalog.registered.insert(kind, Arc::new(saga));
            } else {
                unregistered.insert(name, saga);
            }
        }
        let unknown = Self::new("", None, &BTreeMap::new(), &steps);
        catalog.fallbacks.insert(Family::Saga, Arc::new(Unregistered { stored: unregistered, unknown }));
        if !changes.is_empty() {
            surroundings
                .store
                .commit(epoch, vec![Write::rows(changes)])
                .await?
                .into_iter()
                .collect::<Result<(), _>>()?;
        }
        Ok(doomed)
    }
}

/// Adds the unfinished runs that follow one of `shapes` to `doomed`, unless they are blocked
/// already, and returns the shapes that have any.
async fn find_runs(
    store: &dyn Reader,
    kind: &Kind,
    shapes: &BTreeSet<u32>,
    doomed: &mut Vec<Address>,
) -> Result<BTreeSet<u32>, Error> {
    let mut used = BTreeSet::new();
    for status in Status::ALL.iter().filter(|status| !status.is_finished() && !shapes.is_empty()) {
        let mut range = id_range(kind, "", None);
        while !range.is_empty() {
            for (address, head) in store.next_heads(&mut range, Summary::mark(*status), 1024).await? {
                let shape = Summary::of(&head)?.shape;
                if shapes.contains(&shape) {
                    used.insert(shape);
                    doomed.extend((*status != Status::Blocked).then_some(address));
                }
            }
        }
    }
    Ok(used)
}

impl Factory for SagaKind {
    fn create(&self, address: &Address) -> Box<dyn Behavior> {
        Box::new(Driver::new(self.0.clone(), address.clone()))
    }

    fn check_payload(&self, content: &Content) -> Result<(), Error> {
        self.0.current.as_ref().map_or(Ok(()), |(definition, _)| definition.check_payload(content))
    }
}

/// Runs of types that this build lacks. They still take signals and orders, which need no code.
struct Unregistered {
    stored: BTreeMap<String, SagaKind>,
    unknown: SagaKind,
}

impl Factory for Unregistered {
    fn create(&self, address: &Address) -> Box<dyn Behavior> {
        self.stored.get(address.kind().name()).unwrap_or(&self.unknown).create(address)
    }
}

redrive_core::opaque_debug!(Definition, SagaKind);
