//! Listing timers: all that are set, in the order in which they come due, and the named ones.

use redrive_core::message::Timer;
use redrive_core::rows::{self, Space};
use redrive_core::scan::Scan;
use redrive_core::store::KeyRange;
use redrive_core::wire;

use super::{Admin, Filter};
use crate::{Address, Error, Family, Payload, TimerInfo, Timestamp};

/// A timer that is set: an entity's, a run's next deadline, or a named timer's next tick.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct PendingTimer {
    /// Whom it wakes.
    pub owner: Address,
    /// Its name among the owner's timers.
    pub name: String,
    /// When it fires, or is next tried.
    pub due: Timestamp,
    /// The command that an entity is given.
    #[serde(serialize_with = "redrive_core::as_json::serialize")]
    pub payload: Option<Payload>,
    /// How many times in a row its firing has failed.
    pub failures: u32,
    /// The last of those failures.
    pub error: Option<String>,
}

impl PendingTimer {
    fn decode(key: &[u8], value: &[u8]) -> Result<Self, Error> {
        let ((owner, mut rest), timer) = (rows::owner_of(key)?, wire::decode::<Timer>(value, "a timer")?);
        Ok(Self {
            owner,
            name: rest.text()?,
            due: timer.next_try(),
            failures: timer.trouble.as_ref().map_or(0, |trouble| trouble.failures),
            error: timer.trouble.map(|trouble| trouble.error),
            payload: timer.payload,
        })
    }
}

impl Admin {
    /// Up to `limit` timers that pass `filter`, the earliest first, after the timer `after`.
    pub async fn timers(
        &self,
        filter: &Filter,
        after: Option<&PendingTimer>,
        limit: usize,
    ) -> Result<Vec<PendingTimer>, Error> {
        let (store, mut timers) = (self.reader().await?, Vec::new());
        let mut range = KeyRange::prefix(&rows::key(Space::Due));
        if let Some(after) = after {
            range = range.after(&rows::due(after.due, &after.owner, &after.name));
        }
        filter.indexed_kinds(&*store).await?;
        let mut schedule = Scan::rows(&*store, range);
        while timers.len() < limit && !schedule.is_done() {
            let mut chosen = Vec::new();
            for row in schedule.next_page().await? {
                let (due, owner, name) = rows::parse_due(&row.key)?;
                if filter.admits_owner(&owner) && filter.admits_terms(&*store, &owner).await? {
                    chosen.push((due, rows::owned(Space::Timer, &owner).text(&name)));
                }
            }
            let mut values =
                rows::read_each(&*store, chosen.iter().map(|(_, key)| key.clone()).collect()).await;
            for (due, key) in chosen {
                if timers.len() < limit
                    && let Some(value) = values.remove(&key).transpose()?.flatten()
                {
                    // One that was set again since the page was read comes up in its new place.
                    let timer = Some(PendingTimer::decode(&key, &value)?).filter(|timer| timer.due == due);
                    timers.extend(timer.filter(|timer| filter.admits_health(timer.failures > 0)));
                }
            }
        }
        Ok(timers)
    }

    /// How many timers pass `filter`.
    pub async fn count_timers(&self, filter: &Filter) -> Result<u64, Error> {
        let (store, mut count) = (self.reader().await?, 0);
        filter.indexed_kinds(&*store).await?;
        let mut rows = Scan::rows(&*store, KeyRange::prefix(&rows::key(Space::Timer)));
        while let Some(row) = rows.next().await? {
            let timer = PendingTimer::decode(&row.key, &row.value)?;
            let passes = filter.admits_owner(&timer.owner)
                && filter.admits_health(timer.failures > 0)
                && filter.admits_terms(&*store, &timer.owner).await?;
            count += u64::from(passes);
        }
        Ok(count)
    }

    /// The timers of `owner`, the earliest first.
    pub async fn timers_of(&self, owner: &Address) -> Result<Vec<PendingTimer>, Error> {
        let (store, mut timers) = (self.reader().await?, Vec::new());
        let mut rows = Scan::rows(&*store, rows::all_owned(Space::Timer, owner));
        while let Some(row) = rows.next().await? {
            timers.push(PendingTimer::decode(&row.key, &row.value)?);
        }
        timers.sort_by_key(|timer| timer.due);
        Ok(timers)
    }

    /// For the command: one timer of `owner`.
    #[doc(hidden)]
    pub async fn timer_of(&self, owner: &Address, name: &str) -> Result<Option<PendingTimer>, Error> {
        let key = rows::owned(Space::Timer, owner).text(name);
        self.reader().await?.row(&key).await?.map(|value| PendingTimer::decode(&key, &value)).transpose()
    }

    /// Up to `limit` named timers that pass `filter`, paused ones too, by name, after the name
    /// `after`. A named timer's address has the type `timer`, and its name as the id.
    pub async fn named_timers(
        &self,
        filter: &Filter,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<TimerInfo>, Error> {
        let (store, mut timers) = (self.reader().await?, Vec::new());
        let after = after.map(|name| redrive_timers::TimerKind::kind().address(name));
        let addresses =
            filter.page(&*store, &[Family::Timer], after.as_ref(), limit, |address, _| Ok(address));
        for address in addresses.await? {
            timers.extend(TimerInfo::load(&*store, &address).await?);
        }
        Ok(timers)
    }
}
