//! What a run has besides its own state: its type's code, and what all runs on the node share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use redrive_core::host::Link;
use redrive_core::{Error, Family, Kind};

use crate::Definition;
use crate::machine::Undoable;
use crate::plan::code::Binding;
use crate::run::attempt::Unstored;
use crate::run::pace::Pace;
use crate::run::telemetry::{StepMetrics, StuckRuns};
use crate::run::watchers::Watchers;
use crate::stored::shape::{Shape, Shapes};
use crate::throttle::queues::Queues;

/// What the runs of every type share. It lasts as long as the node.
#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) link: Link,
    /// How long an attempt with no timeout may be silent before it needs attention.
    pub(crate) silence: Duration,
    /// Numbers the heartbeats that are stored, which have no sequence numbers.
    pub(crate) heartbeats: AtomicU64,
    pub(crate) watchers: Watchers,
    pub(crate) unstored: Unstored,
    pub(crate) stuck: StuckRuns,
    /// The types that have an `at_most_once` step, or a child that has.
    pub(crate) once_only: BTreeSet<&'static str>,
    pub(crate) pace: Pace,
}

/// One saga type in one tenure: its definition, joined to the shapes that are stored.
pub(crate) struct Runtime {
    pub(crate) name: Arc<str>,
    /// The definition and the number of its shape, unless the type is not registered.
    pub(crate) current: Option<(Arc<Definition>, u32)>,
    pub(crate) shapes: Arc<Shapes>,
    /// For each shape, its code or why this build has none.
    pub(crate) bindings: BTreeMap<u32, Result<Binding, String>>,
    pub(crate) undoable: Undoable,
    pub(crate) metrics: Arc<StepMetrics>,
    pub(crate) queues: Arc<Queues>,
    pub(crate) shared: Arc<Shared>,
}

impl Runtime {
    /// This build's shape, and its number.
    pub(crate) fn current_shape(&self) -> Option<(u32, &Arc<Shape>)> {
        let (_, number) = self.current.as_ref()?;
        Some((*number, self.shapes.get(number)?))
    }

    pub(crate) fn new(
        name: &str,
        current: Option<(Arc<Definition>, u32)>,
        shapes: Shapes,
        queues: Arc<Queues>,
        shared: Arc<Shared>,
    ) -> Self {
        let definition = current.as_ref().map(|(definition, _)| definition);
        let bind = |shape| match definition {
            Some(definition) => definition.plan.library.bind(shape),
            None => Err(Error::not_registered(&Kind::new(Family::Saga, name)).to_string()),
        };
        Self {
            bindings: shapes.iter().map(|(number, shape)| (*number, bind(shape))).collect(),
            undoable: Arc::new(
                definition.map(|definition| definition.plan.library.undoable()).unwrap_or_default(),
            ),
            metrics: Arc::new(StepMetrics::new(definition.map_or("", |definition| definition.name))),
            name: name.into(),
            current,
            queues,
            shapes: Arc::new(shapes),
            shared,
        }
    }
}
