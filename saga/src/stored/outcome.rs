//! Where a run stands, and how it ended.

use std::fmt;
use std::str::FromStr;

use redrive_core::Error;
use serde::{Deserialize, Serialize};

use crate::Failure;

/// How a run ended, or why it cannot go on for now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Outcome<D> {
    /// Every step succeeded. This is the data at the end.
    Completed(D),
    /// It failed or was cancelled, and has been undone.
    Compensated(Cause),
    /// It needs an operator to retry or skip a step or an undo.
    #[non_exhaustive]
    Stuck {
        /// What it is stuck on.
        failure: Failure,
        /// Why it was being undone, if it was.
        compensating: Option<Trigger>,
    },
    /// This build cannot run it, for this reason. It goes on by itself under one that can.
    Blocked(String),
}

impl<D> Outcome<D> {
    /// The data of a run that has completed, or else an error, for `?`.
    pub fn into_result(self) -> Result<D, NotCompleted> {
        Err(NotCompleted(Box::new(match self {
            Self::Completed(data) => return Ok(data),
            Self::Compensated(cause) => Outcome::Compensated(cause),
            Self::Stuck { failure, compensating } => Outcome::Stuck { failure, compensating },
            Self::Blocked(reason) => Outcome::Blocked(reason),
        })))
    }
}

/// Any [`Outcome`] but completion, as an error. A run that is stuck or blocked may yet complete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotCompleted(Box<Outcome<()>>);

impl NotCompleted {
    /// What came of the run instead.
    pub fn outcome(&self) -> &Outcome<()> {
        &self.0
    }
}

impl fmt::Display for NotCompleted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.outcome() {
            Outcome::Completed(()) => f.write_str("the run has completed"),
            Outcome::Compensated(cause) => write!(f, "the run was undone: {cause}"),
            Outcome::Stuck { failure, .. } => write!(f, "the run is stuck, and needs an operator: {failure}"),
            Outcome::Blocked(reason) => write!(f, "the run is blocked: {reason}"),
        }
    }
}

impl std::error::Error for NotCompleted {}

/// Why a run was undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cause {
    /// What set off the compensation.
    pub trigger: Trigger,
    /// Steps that may have taken effect and were not undone: those of unknown outcome that have
    /// no undo, and those whose undo an operator skipped.
    pub not_undone: Vec<String>,
}

impl Cause {
    /// The failure, unless the run was cancelled or ran out of time.
    pub fn failure(&self) -> Option<&Failure> {
        match &self.trigger {
            Trigger::Failed(failure) => Some(failure),
            _ => None,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.trigger)?;
        if !self.not_undone.is_empty() {
            write!(f, "; not undone: {}", self.not_undone.join(", "))?;
        }
        Ok(())
    }
}

/// What sets off compensation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trigger {
    /// A node of the plan failed.
    Failed(Failure),
    /// The application, an operator or the run's parent cancelled it.
    Cancelled,
    /// The run's deadline passed.
    Deadline,
    /// An operator is rewinding it. It goes forward again once enough is undone.
    Rewind,
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(failure) => failure.fmt(f),
            Self::Cancelled => f.write_str("cancelled"),
            Self::Deadline => f.write_str("the run's deadline passed"),
            Self::Rewind => f.write_str("it is being rewound"),
        }
    }
}

/// Keeps an error's text from making a journal large.
pub(crate) fn clipped(mut text: String) -> String {
    const LONGEST: usize = 2000;
    if text.len() > LONGEST {
        text.truncate(text.floor_char_boundary(LONGEST));
        text.push('…');
    }
    text
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// A step is running, or waits to be tried again.
    Running,
    /// It waits for a time, a signal, an entity, a child or a named throttle.
    Waiting,
    /// It is being undone.
    Compensating,
    /// It needs an operator.
    Stuck,
    /// It needs another build.
    Blocked,
    /// An operator has paused it, or a run above it.
    Paused,
    /// It failed or was cancelled, and has been undone.
    Compensated,
    /// Every step succeeded.
    Completed,
}

impl Status {
    /// Every status.
    pub const ALL: &[Self] = &[
        Self::Running,
        Self::Waiting,
        Self::Compensating,
        Self::Stuck,
        Self::Blocked,
        Self::Paused,
        Self::Compensated,
        Self::Completed,
    ];

    /// The status in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Compensating => "compensating",
            Self::Stuck => "stuck",
            Self::Blocked => "blocked",
            Self::Paused => "paused",
            Self::Compensated => "compensated",
            Self::Completed => "completed",
        }
    }

    /// Whether the run has ended.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Compensated)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Status {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|status| status.as_str().eq_ignore_ascii_case(text.trim())).ok_or_else(
            || {
                let names: Vec<_> = Self::ALL.iter().map(|status| status.as_str()).collect();
                Error::invalid(format!("status {text:?}"), format!("use one of {}", names.join(", ")))
            },
        )
    }
}
