//! What the recent end of the log tells, at a cost that does not grow with the store.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use futures::future::try_join_all;
use redrive_core::store::{Event, Head, LogFilter, Reader};
use redrive_saga::Trend;

use super::{Admin, Filter, PAGE};
use crate::{Address, Error, Family, Timestamp};

const MOST_WINDOWS: usize = 20;
const MOST_BYTES: usize = 32 << 20;
const TREND: Duration = Duration::from_hours(1);

/// Reads the log from its end, a window of offsets at a time.
struct Backwards<'a> {
    store: &'a dyn Reader,
    /// The last offset that has not been read.
    unread: u64,
    windows: usize,
    bytes: usize,
    /// The time of the earliest event that has been read.
    earliest: Timestamp,
}

impl<'a> Backwards<'a> {
    async fn new(store: &'a dyn Reader) -> Result<Self, Error> {
        let unread = store.position().await?.offset.into();
        Ok(Self { store, unread, windows: 0, bytes: 0, earliest: Timestamp::MAX })
    }

    /// The instant since which all that is stored has been read.
    fn horizon(&self) -> Timestamp {
        if self.unread == 0 { Timestamp::MIN } else { self.earliest }
    }

    /// The window before, in the log's order. `None` at the start of the log, or once enough has been read.
    async fn earlier(&mut self) -> Result<Option<Vec<Event>>, Error> {
        if self.unread == 0 || self.windows == MOST_WINDOWS {
            return Ok(None);
        }
        let (start, last) = (self.unread.saturating_sub(PAGE as u64), self.unread);
        let (mut events, mut after) = (Vec::new(), start);
        while after < last {
            if self.bytes > MOST_BYTES {
                return Ok(None);
            }
            let page = self.store.log(&LogFilter::default(), after.into(), (last - after) as usize).await?;
            self.bytes += page.events.iter().map(|event| event.data.size()).sum::<usize>();
            events.extend(page.events.into_iter().filter(|event| u64::from(event.offset) <= last));
            after = if page.reached < page.end { page.reached.into() } else { last };
        }
        self.earliest = events.first().map_or(self.earliest, |event| event.time);
        (self.unread, self.windows) = (start, self.windows + 1);
        Ok(Some(events))
    }
}

impl Filter {
    /// The `limit` newest heads that pass, or as many of them as began within the log's recent end. It also
    /// says whether that was too short.
    pub(super) async fn newest_in_log(
        &self,
        store: &dyn Reader,
        families: &[Family],
        limit: usize,
    ) -> Result<(Vec<(Address, Head)>, bool), Error> {
        let (mut log, mut seen, mut found) = (Backwards::new(store).await?, HashSet::new(), Vec::new());
        let within =
            |found: &[(Address, Head)], horizon| found.partition_point(|(_, head)| head.created >= horizon);
        while within(&found, log.horizon()) < limit
            && !self.begins_after(log.horizon())
            && let Some(events) = log.earlier().await?
        {
            let mut addresses = Vec::from_iter(events.into_iter().map(|event| event.address));
            addresses.retain(|address| {
                families.contains(&address.kind().family())
                    && self.admits_owner(address)
                    && seen.insert(address.clone())
            });
            let heads = try_join_all(addresses.iter().map(|address| store.head(address))).await?;
            for (address, head) in addresses.into_iter().zip(heads) {
                if let Some(head) = head.filter(|head| self.admits_head(&address, head))
                    && self.admits_terms(store, &address).await?
                {
                    found.push((address, head));
                }
            }
            found.sort_by_cached_key(|(address, head)| (Reverse(head.created), address.clone()));
        }
        found.truncate(within(&found, log.horizon()).min(limit));
        let is_cut_short = found.len() < limit && log.unread > 0 && !self.begins_after(log.horizon());
        Ok((found, is_cut_short))
    }
}

impl Admin {
    /// For the command: what runs have done in the last hour, or in as much of it as the log's recent end holds.
    #[doc(hidden)]
    pub async fn trend(&self) -> Result<Trend, Error> {
        let (store, now) = (self.reader().await?, self.now().await?);
        let (mut log, mut windows) = (Backwards::new(&*store).await?, Vec::new());
        while log.horizon() > now - TREND
            && let Some(events) = log.earlier().await?
        {
            windows.push(events);
        }
        Ok(Trend::of(windows.iter().rev().flatten(), log.horizon().clamp(now - TREND, now), now)?)
    }
}
