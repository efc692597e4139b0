//! Listing projections and views, with how far behind they are.

use redrive_core::host::HeadNote;
use redrive_core::store::{LogFilter, Reader};
use redrive_core::{Bookmark, Feed};

use super::{Admin, Filter, PAGE};
use crate::{Address, Error, Family, Offset, Progress, Timestamp};

/// How many pages of the log are read to measure a lag.
const LAG_PAGES: usize = 10;

/// A projection or a view in a listing.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct ProjectionSummary {
    /// Its address, in which the type and the id are both its name.
    pub address: Address,
    /// How far it has come, and what holds it up.
    pub progress: Progress,
    /// When that last changed.
    pub updated: Timestamp,
    /// Whether it is a view, and so has no effect outside the store. `None` until this release has run it.
    pub is_view: Option<bool>,
    /// What it has yet to handle. `None` until this release has run it.
    pub lag: Option<Lag>,
}

/// The events that a projection has yet to handle.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Lag {
    /// How many there are.
    pub events: u64,
    /// Whether there may be more, since the count stops at about 10,000.
    pub is_partial: bool,
    /// When the oldest was stored.
    pub since: Option<Timestamp>,
}

impl Lag {
    async fn measure(store: &dyn Reader, feed: Feed, mut after: Offset) -> Result<Self, Error> {
        let (filter, mut lag) = (LogFilter { kind: Some(feed.source), tag: feed.tag }, Self::default());
        for _ in 0..LAG_PAGES {
            let page = store.log(&filter, after, PAGE).await?;
            lag.events += page.events.len() as u64;
            lag.since = lag.since.or(page.events.first().map(|event| event.time));
            (after, lag.is_partial) = (page.reached, page.reached < page.end);
            if !lag.is_partial {
                break;
            }
        }
        Ok(lag)
    }
}

impl Admin {
    /// Up to `limit` projections and views that pass `filter`, by name, after the one at `after`.
    pub async fn projections(
        &self,
        filter: &Filter,
        after: Option<&Address>,
        limit: usize,
    ) -> Result<Vec<ProjectionSummary>, Error> {
        let (store, mut listed) = (self.reader().await?, Vec::new());
        let heads =
            filter.page(&*store, &[Family::Projection], after, limit, |address, head| Ok((address, head)));
        for (address, head) in heads.await? {
            let Bookmark { progress, feed } = Bookmark::of(&HeadNote::of(&head)?)?;
            let is_view = feed.as_ref().map(|feed| feed.is_view);
            let lag = match feed {
                Some(feed) => Some(Lag::measure(&*store, feed, progress.offset).await?),
                None => None,
            };
            listed.push(ProjectionSummary { address, progress, updated: head.updated, is_view, lag });
        }
        Ok(listed)
    }
}
