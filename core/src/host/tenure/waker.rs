//! Waking many addresses in the background, a few at a time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Semaphore;

use super::Tenure;
use crate::Address;
use crate::host::activation::Wake;
use crate::host::shared::store_backoff;
use crate::rows::{self, Space};
use crate::scan::{Cursor, Damage, Scan};
use crate::store::{KeyRange, Marks};

/// Enough to fill commits, and few enough that a caller never queues behind a whole backlog.
const TICKETS: u32 = 512;

/// Wakes addresses, and waits whenever too many of them have yet to commit what they found.
pub(super) struct Waker<'a> {
    tenure: &'a Tenure,
    tickets: Arc<Semaphore>,
}

/// The scan's next item. A background task has nobody to give an error to, so it tries again.
pub(super) async fn next_with_retries<C: Cursor>(scan: &mut Scan<'_, C>) -> Option<C::Item> {
    let mut failures = 0_u32;
    loop {
        match scan.next().await {
            Ok(item) => return item,
            Err(error) => tracing::warn!(%error, "a background read failed, and is tried again"),
        }
        failures = failures.saturating_add(1);
        tokio::time::sleep(store_backoff(failures)).await;
    }
}

impl<'a> Waker<'a> {
    pub(super) fn new(tenure: &'a Tenure) -> Self {
        Self { tenure, tickets: Arc::new(Semaphore::new(TICKETS as usize)) }
    }

    pub(super) async fn wake(&self, address: &Address, wake: Wake) {
        let ticket = self.tickets.clone().acquire_owned().await.ok();
        self.tenure.wake(address, wake, ticket);
    }

    /// Ends when each of `addresses` has had its turn.
    pub(super) async fn wake_and_await(self, addresses: &[Address]) {
        for address in addresses {
            self.wake(address, Wake::ToLook).await;
        }
        let _ = self.tickets.acquire_many(TICKETS).await;
    }

    /// In what the tenure has newly taken, wakes the residents, and every address that is marked as having
    /// unconfirmed work.
    pub(super) async fn wake_unconfirmed(&self) {
        let (resources, holdings) = (&self.tenure.term.resources, &self.tenure.term.holdings);
        let new =
            holdings.all().into_iter().filter(|holding| !holding.is_woken.swap(true, Ordering::Relaxed));
        let new = BTreeSet::from_iter(new.map(|holding| holding.epoch));
        if new.is_empty() {
            return;
        }
        let is_new =
            |address: &Address| holdings.of(address).is_some_and(|holding| new.contains(&holding.epoch));
        let residents = resources.catalog.factories().flat_map(|factory| factory.residents());
        for resident in Vec::from_iter(residents.filter(is_new)) {
            self.wake(&resident, Wake::ToLook).await;
        }
        let on_damage = |damage| resources.monitor.note_damage("the list of unconfirmed work", damage);
        let mut heads = Scan::heads(resources.reader(), KeyRange::all(), Some(Marks::UNCONFIRMED))
            .passing_damage(&on_damage);
        while let Some((address, _)) = next_with_retries(&mut heads).await {
            if is_new(&address) {
                self.wake(&address, Wake::ToLook).await;
            }
        }
    }

    /// Wakes those that are to be woken in turn. It never ends.
    pub(super) async fn wake_crowd(&self) {
        let (crowd, bell) = &self.tenure.crowd;
        loop {
            let recipients = std::mem::take(&mut *crowd.lock());
            for recipient in recipients {
                self.wake(&recipient, Wake::ForMessages).await;
            }
            bell.notified().await;
        }
    }

    /// Wakes every address that has messages.
    pub(super) async fn wake_recipients(&self) {
        let resources = &self.tenure.term.resources;
        // A shard that is taken later has not been gone through from its start.
        let (holdings, is_whole) = (self.tenure.term.holdings.all(), AtomicBool::new(true));
        let on_damage = |damage| {
            is_whole.fetch_and(matches!(damage, Damage::Row(_)), Ordering::Relaxed);
            resources.monitor.note_damage("the inboxes", damage);
        };
        let mut messages = Scan::rows(resources.reader(), KeyRange::prefix(&rows::key(Space::Inbox)))
            .passing_damage(&on_damage);
        while let Some(row) = next_with_retries(&mut messages).await {
            match rows::owner_of(&row.key) {
                Ok((owner, _)) => {
                    messages.skip_to(&rows::all_owned(Space::Inbox, &owner).end);
                    self.wake(&owner, Wake::ForMessages).await;
                }
                Err(error) => on_damage(Damage::Row(error)),
            }
        }
        for holding in holdings {
            holding.inboxes_scanned.store(is_whole.load(Ordering::Relaxed), Ordering::Release);
        }
    }
}
