//! What a run keeps in its stream's head, so that listings replay nothing.

use redrive_core::host::HeadNote;
use redrive_core::sealed::PLACEHOLDER;
use redrive_core::store::{Head, Marks, StoreError};
use redrive_core::{Family, wire};

use crate::Status;
use crate::stored::key::KeySummary;

/// A run at a glance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Where it stands.
    pub status: Status,
    /// Whether it is paused, as a stuck or blocked run can be too.
    pub paused: bool,
    /// The number of its shape.
    pub shape: u32,
    /// Why it needs attention, if it does.
    pub problem: Option<String>,
}

impl Summary {
    /// The flag by which runs with `status` are listed. Completed runs, which are most, have
    /// none, and so cost the store no index entry.
    pub fn mark(status: Status) -> Option<Marks> {
        (status != Status::Completed).then(|| Marks::bit(4 + status as u8))
    }

    /// The status in `head`.
    pub fn status(head: &Head) -> Status {
        let marked = |status: &Status| Self::is_marked(head, *status);
        Status::ALL.iter().copied().find(marked).unwrap_or(Status::Completed)
    }

    /// Whether the run is listed under `status`. A stuck or blocked run that is paused is listed
    /// under both.
    pub fn is_listed(head: &Head, status: Status) -> bool {
        Self::is_marked(head, status) || Self::status(head) == status
    }

    fn is_marked(head: &Head, status: Status) -> bool {
        Self::mark(status).is_some_and(|mark| head.marks.contains(mark))
    }

    /// The summary in `head`.
    pub fn of(head: &Head) -> Result<Self, StoreError> {
        let (shape, problem) = wire::decode(&HeadNote::of(head)?.detail, "a run's summary")?;
        Ok(Self { status: Self::status(head), paused: Self::is_marked(head, Status::Paused), shape, problem })
    }

    pub(crate) fn marks(&self) -> Marks {
        let mark = |status| Self::mark(status).unwrap_or_default();
        mark(self.status)
            | mark(Status::Paused).when(self.paused)
            | Marks::ATTENTION.when(self.problem.is_some())
    }

    pub(crate) fn detail(&self) -> Vec<u8> {
        wire::encode(&(self.shape, &self.problem))
    }
}

/// The detail of a run or of a signal's key, without the text of its problem.
pub fn redacted_detail(family: Family, detail: &[u8]) -> Result<Vec<u8>, StoreError> {
    let problem = Some(PLACEHOLDER.to_owned());
    if family == Family::Signal {
        return Ok(wire::encode(&KeySummary { problem }));
    }
    let (shape, _): (u32, Option<String>) = wire::decode(detail, "a run's summary")?;
    Ok(wire::encode(&(shape, problem)))
}
