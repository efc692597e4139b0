//! Listing runs from their heads.

use redrive_core::store::{Key, KeyRange, Reader};
use redrive_saga::Summary;

use crate::{Address, Error, Family, Status, Timestamp};

const PAGE: usize = 1024;

/// Which runs to list. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct RunFilter {
    status: Option<Status>,
}

impl RunFilter {
    /// Only runs with this status.
    pub fn status(self, status: Status) -> Self {
        Self { status: Some(status) }
    }
}

/// A run in a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunSummary {
    /// Its type and id.
    pub address: Address,
    /// Its status.
    pub status: Status,
    /// Why it needs attention, if it does.
    pub problem: Option<String>,
    /// When it began.
    pub started: Timestamp,
    /// When it last changed.
    pub updated: Timestamp,
}

pub(super) async fn list(
    store: &dyn Reader,
    filter: &RunFilter,
    after: Option<&Address>,
    limit: usize,
) -> Result<Vec<RunSummary>, Error> {
    let mut range = KeyRange::prefix(&Key::new().family(Family::Saga));
    if let Some(after) = after {
        range = range.after(&Key::new().address(after));
    }
    let mut runs = Vec::new();
    while runs.len() < limit && !range.is_empty() {
        for (address, head) in
            store.next_heads(&mut range, filter.status.and_then(Summary::mark), PAGE.min(limit)).await?
        {
            let Summary { status, problem, .. } = Summary::of(&head)?;
            if filter.status.is_none_or(|wanted| wanted == status) {
                runs.push(RunSummary {
                    address,
                    status,
                    problem,
                    started: head.created,
                    updated: head.updated,
                });
            }
        }
    }
    runs.truncate(limit);
    Ok(runs)
}
