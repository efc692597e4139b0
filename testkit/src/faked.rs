//! A saga with stand-ins for some of its steps.

use redrive::plan::{StepFn, UndoFn};
use redrive::{Builder, Error, Plan, Saga, StepContext, StepError, Storable};

type Edit<S> = Box<dyn FnOnce(&mut Plan<S>) -> Result<(), Error> + Send>;

/// A saga in which some steps or undos are replaced. The rest of its plan stays, and so do the
/// `keep`, retries, timeout, throttles and formats of each step that is replaced.
///
/// A fake has the signature of what it replaces. If the plan has no such step, or the step has
/// other types, `open` fails and says so.
#[must_use = "fakes do nothing until they are registered"]
pub struct Faked<S: Saga> {
    saga: S,
    edits: Vec<Edit<S>>,
}

impl<S: Saga> Faked<S> {
    /// `saga`, with nothing replaced yet.
    pub fn new(saga: S) -> Self {
        Self { saga, edits: Vec::new() }
    }

    /// Runs `fake` in place of the step called `name`.
    pub fn step<D: Storable, O: Storable, F>(mut self, name: &str, fake: F) -> Self
    where
        F: AsyncFnOnce(&S, &StepContext, &D) -> Result<O, StepError>
            + for<'a> StepFn<'a, S, D, O>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let name = name.to_owned();
        self.edits.push(Box::new(move |plan| plan.fake_step(&name, fake)));
        self
    }

    /// Runs `fake` in place of the undo of the step called `name`.
    pub fn undo<D: Storable, O: Storable, F>(mut self, name: &str, fake: F) -> Self
    where
        F: AsyncFnOnce(&S, &StepContext, &D, Option<O>) -> Result<(), StepError>
            + for<'a> UndoFn<'a, S, D, O>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let name = name.to_owned();
        self.edits.push(Box::new(move |plan| plan.fake_undo(&name, fake)));
        self
    }

    /// Registers the saga, as [`Builder::saga`] would.
    pub fn register(self, builder: Builder) -> Builder {
        builder.edited_saga(self.saga, |plan| self.edits.into_iter().try_for_each(|edit| edit(plan)))
    }
}

redrive::internal::core::opaque_debug!(Faked<S: Saga>);
