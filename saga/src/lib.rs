//! The sagas and jobs of redrive. Applications depend on the `redrive` crate instead of this one.
//!
//! Each folder imports only from those listed before it:
//!
//! - `stored`: what is on disk, such as a run's journal and its plan's [`Shape`].
//! - `plan`: what users write. A [`Plan`] is compiled to a shape, and to code that is found by name.
//! - `machine`: a run's state, which is a fold of its journal.
//! - `decide`: what to add to the journal, worked out without I/O.
//! - `inspect`: what operators read.
//! - `key`: the addresses at which signals that are sent by key alone wait to be claimed.
//! - `throttle`: the queues in which steps and runs wait for permits.
//! - `run`: what stands between all that and the host.
//! - `repair`: an operator's repair, and its making into an order for one run.

mod decide;
mod inspect;
mod key;
mod machine;
mod plan;
mod repair;
mod run;
mod stored;
mod throttle;

pub use crate::inspect::fit::check_fit;
pub use crate::inspect::instructions::{check_instruction, check_pauses};
pub use crate::inspect::keys::{KeyInfo, check_key_action, inspect_key};
pub use crate::inspect::narrator::Narrator;
pub use crate::inspect::search::{Search, has_term, saga_kinds, verify_index_row, verify_rollout_row};
pub use crate::inspect::throttles::{
    ThrottleHolder, ThrottleInfo, check_throttle_action, throttles, verify_throttle_row,
};
pub use crate::inspect::trend::{Stretch, Trend};
pub use crate::inspect::{HistoryEntry, MOST_LISTED, PlanNode, RunDetail, inspect};
pub use crate::key::family::{Keys, UnclaimedHandler};
pub use crate::plan::builder::{
    AskBuilder, ChildBuilder, ChoiceBuilder, ForEachBuilder, ParallelBuilder, Plan, RaceBuilder, StepBuilder,
    WaitBuilder,
};
pub use crate::plan::definition::Definition;
pub use crate::plan::job::{Job, JobOptions, JobSaga};
pub use crate::plan::request::Request;
pub use crate::plan::retry::Retry;
pub use crate::plan::saga::{Saga, SagaOptions};
pub use crate::plan::signal::Signal;
pub use crate::plan::step::{StepContext, StepError, StepFn, UndoFn};
pub use crate::plan::tether::Stop;
pub use crate::plan::throttle::Throttle;
pub use crate::repair::{Repair, rehearse};
pub use crate::run::handle::{Run, RunView, Started};
pub use crate::run::keyed::Keyed;
pub use crate::run::sagas::Sagas;
pub use crate::run::target::{SagaTarget, SignalMessage, StartMessage};
pub use crate::run::watch::Watch;
pub use crate::stored::failure::{Failure, FailureKind};
pub use crate::stored::heartbeat::Heartbeat;
pub use crate::stored::outcome::{Cause, NotCompleted, Outcome, Status, Trigger};
pub use crate::stored::place::{NodeState, Place};
pub use crate::stored::repair::{RepairStatus, Repaired};
pub use crate::stored::shape::{NodeRole, Shape};
pub use crate::stored::summary::{Summary, redacted_detail};
pub use crate::throttle::declared::Declared as DeclaredThrottles;
pub use crate::throttle::owner::Throttles;
