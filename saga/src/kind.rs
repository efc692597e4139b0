//! A saga type: its compiled definition, and that definition joined to the stored shapes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use redrive_core::host::{Behavior, Catalog, Factory, Surroundings};
use redrive_core::message::Content;
use redrive_core::query::id_range;
use redrive_core::store::{Epoch, Reader, Write};
use redrive_core::{Address, Error, Family, Format, Kind, Limit, Limits, Payload, Storable};
use tokio::sync::Semaphore;

use crate::code::{Binding, Check, Look};
use crate::driver::Driver;
use crate::plan::Compiled;
use crate::shape::{Shapes, StoredShape};
use crate::watchers::Watchers;
use crate::{Plan, Role, Saga, Status, Summary};

type SameInput = Box<dyn Fn(&Payload, &Payload) -> Result<bool, Error> + Send + Sync>;

fn check<T: Storable>(format: Format<T>) -> Check {
    Box::new(move |stored| format.read(stored).map(drop))
}

/// A saga's plan and options, checked and with their types erased.
pub struct Definition {
    pub(crate) name: &'static str,
    pub(crate) plan: Compiled,
    pub(crate) deadline: Option<Duration>,
    pub(crate) forget_after: Option<Duration>,
    /// Makes the first data from the input.
    pub(crate) first_data: Look<Payload>,
    pub(crate) check_input: Check,
    pub(crate) check_data: Check,
    pub(crate) same_input: SameInput,
}

impl Definition {
    /// Builds the saga's plan, lets `edit` at it, and checks it.
    pub fn new<S: Saga>(
        saga: S,
        edit: impl FnOnce(&mut Plan<S>) -> Result<(), Error>,
        limits: &Limits,
    ) -> Result<Self, Error> {
        let options = S::options();
        let mut plan = Plan::of(saga, options.data.clone(), limits);
        edit(&mut plan)?;
        let (input, data) = (options.input.clone(), options.data.clone());
        Ok(Self {
            name: S::NAME,
            plan: plan.compile()?,
            deadline: options.deadline,
            forget_after: options.forget_after,
            check_input: check(input.clone()),
            check_data: check(data.clone()),
            first_data: Box::new(move |stored, limits| {
                Ok(data.write(&input.read(stored)?.into(), limits)?.payload)
            }),
            same_input: Box::new(move |one, other| {
                Ok(one == other || options.input.read(one)? == options.input.read(other)?)
            }),
        })
    }

    /// The stored type.
    pub fn kind(&self) -> Kind {
        Kind::new(Family::Saga, self.name)
    }

    /// Fails if a run could not decode what `content` holds.
    pub fn check_payload(&self, content: &Content) -> Result<(), Error> {
        match content {
            Content::Start { input, .. } => (self.first_data)(input, &Limits::widest()).map(drop),
            Content::Signal(signal, value) => self.check_signal(signal, value),
            _ => Ok(()),
        }
    }

    /// A value that does not decode would block the run for good, so it is refused on arrival.
    pub(crate) fn check_signal(&self, signal: &str, value: &Payload) -> Result<(), Error> {
        self.plan.library.signals.get(signal).map_or(Ok(()), |check| check(value))
    }

    /// Checks that what the plan calls is registered, and that its children can be undone.
    pub fn check_callees(
        &self,
        sagas: &[Arc<Self>],
        is_registered: impl Fn(&Kind) -> bool,
    ) -> Result<(), Error> {
        for (node, callee) in &self.plan.callees {
            let child = sagas.iter().find(|saga| saga.kind() == *callee);
            let mut nodes = child.iter().flat_map(|child| &child.plan.shape.nodes);
            let reason = match nodes.find(|node| matches!(node.role, Role::PointOfNoReturn | Role::RestartIf))
            {
                Some(barrier) => format!(
                    "a child must be able to be undone, and {callee} cannot be after {:?}; remove that node, or start it with a message",
                    barrier.name
                ),
                None if is_registered(callee) => continue,
                None => format!("{callee} is not registered; add it to the builder"),
            };
            return Err(Error::invalid(format!("plan of saga {:?}, at {node:?}", self.name), reason));
        }
        Ok(())
    }
}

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
