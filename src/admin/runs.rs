//! Listing and counting runs from their heads, and showing one.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use redrive_core::scan::Scan;
use redrive_saga::{Narrator, Summary};

use super::tails::Reached;
use super::{Admin, Filter, HistoryEntry, RunDetail};
use crate::{Address, Error, Family, Kind, Status, Timestamp};

/// A run in a listing.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct RunSummary {
    /// Its type and id.
    pub address: Address,
    /// Its status.
    pub status: Status,
    /// Whether it is paused, as a stuck or blocked run can be too.
    pub paused: bool,
    /// Why it needs attention, if it does.
    pub problem: Option<String>,
    /// When it began.
    pub started: Timestamp,
    /// When it last changed.
    pub updated: Timestamp,
}

impl Admin {
    /// Up to `limit` runs that pass `filter`, by type and id, after the run at `after`.
    ///
    /// Type, id prefix, attention and every status but `Completed` are indexed, so with those
    /// the cost does not grow with the runs that are left out.
    pub async fn runs(
        &self,
        filter: &Filter,
        after: Option<&Address>,
        limit: usize,
    ) -> Result<Vec<RunSummary>, Error> {
        let summarise = |address, head| {
            let Summary { status, paused, problem, .. } = Summary::of(&head)?;
            Ok(RunSummary { address, status, paused, problem, started: head.created, updated: head.updated })
        };
        self.page(filter, &[Family::Saga], after, limit, summarise).await
    }

    /// How many runs pass `filter`, by type and status. It reads the head of each.
    pub async fn count_runs(&self, filter: &Filter) -> Result<BTreeMap<(Kind, Status), u64>, Error> {
        let mut counts = BTreeMap::new();
        let count = |address: Address, head| {
            *counts.entry((address.kind().clone(), Summary::status(&head))).or_default() += 1;
            Ok(ControlFlow::Continue(()))
        };
        filter.walk(&*self.reader().await?, &[Family::Saga], None, count).await?;
        Ok(counts)
    }

    /// One run's plan, position, attempts, errors and history.
    pub async fn run(&self, address: &Address) -> Result<RunDetail, Error> {
        check_is_run(address)?;
        let store = self.reader().await?;
        loop {
            let head = store.head(address).await?;
            match redrive_saga::inspect(&*store, address).await {
                // A run that restarted or was forgotten meanwhile only seems to have lost events.
                Err(Error::Recovery { .. }) if store.head(address).await? != head => {}
                detail => return detail,
            }
        }
    }

    /// A page of all that has happened to a run in its current round, oldest first, after the entry `after`. It
    /// ends with a whole decision, and so may have more than `limit` entries.
    ///
    /// Going on from the last entry of a page reads only the next. From any other, the run is first replayed.
    pub async fn history(
        &self,
        run: &Address,
        after: Option<&HistoryEntry>,
        limit: usize,
    ) -> Result<Vec<HistoryEntry>, Error> {
        check_is_run(run)?;
        let store = self.reader().await?;
        let head = store.head(run).await?.ok_or_else(|| Error::not_found(run))?;
        let reached = |entry: &HistoryEntry| Reached::History(run.clone(), entry.sequence, entry.time);
        let mut narrator = after.map_or_else(Narrator::default, |after| self.tails.take(&reached(after)));
        let first = after.map_or(0, |after| after.sequence).max(head.trimmed) + 1;
        // Nearly every event tells of something, so a page seldom needs more of them than it has entries.
        let (mut page, mut next) = (Vec::new(), first);
        while page.len() < limit && next <= head.sequence {
            let last = head.sequence.min(next.saturating_add((limit - page.len()) as u64 - 1));
            let mut events = Scan::events(&*store, run, next..=last);
            while page.len() < limit
                && let Some(event) = events.next().await?
            {
                page.extend(narrator.tell(&*store, &event).await?);
            }
            next = last + 1;
        }
        narrator.end_page();
        if let Some(last) = page.last().filter(|_| page.len() >= limit) {
            self.tails.keep(reached(last), narrator);
        }
        Ok(page)
    }
}

fn check_is_run(address: &Address) -> Result<(), Error> {
    if address.kind().family() != Family::Saga {
        return Err(Error::invalid(format!("run {address}"), "it is not a saga's; use `Admin::entity`"));
    }
    Ok(())
}
