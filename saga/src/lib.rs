//! The sagas and jobs of redrive.
//!
//! A [`Plan`] is compiled to a [`Shape`], which is data, and to code that is looked up by name.
//! The `machine` folds a run's journal; `decide` works out, without I/O, what to add to it; the
//! `driver` stands between those two and the host. Applications depend on the `redrive` crate
//! instead of this one.

mod attempt;
mod code;
mod decide;
mod definition;
mod driver;
mod fit;
mod handle;
mod history;
mod inspect;
mod job;
mod journal;
mod kind;
mod machine;
mod outcome;
mod plan;
mod retry;
mod saga;
mod shape;
mod signal;
mod step;
mod summary;
mod target;
mod watchers;

pub use crate::definition::Definition;
pub use crate::fit::check_fit;
pub use crate::handle::{Run, RunView, Started, Watch};
pub use crate::inspect::{HistoryEntry, NodeState, PlanNode, RunDetail, check_order, inspect};
pub use crate::job::{Job, JobOptions, JobSaga};
pub use crate::kind::SagaKind;
pub use crate::outcome::{Cause, Failure, Outcome, Status, Trigger};
pub use crate::plan::{
    AskBuilder, ChildBuilder, ChoiceBuilder, ForEachBuilder, ParallelBuilder, Plan, StepBuilder, WaitBuilder,
};
pub use crate::retry::Retry;
pub use crate::saga::{Saga, SagaOptions};
pub use crate::shape::{Role, Shape};
pub use crate::signal::Signal;
pub use crate::step::{StepContext, StepError, StepFn, UndoFn};
pub use crate::summary::Summary;
pub use crate::target::{SagaTarget, SignalMessage, StartMessage};
