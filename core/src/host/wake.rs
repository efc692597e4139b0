//! Waking many addresses in the background, a few at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::Semaphore;

use super::mailbox::Nudge;
use super::{Host, store_backoff};
use crate::Address;
use crate::rows::{self, Space};
use crate::store::{KeyRange, Marks, StoreError};

/// Enough to fill commits, and few enough that a caller never queues behind a whole backlog.
const WINDOW: usize = 512;

/// Wakes addresses, and waits whenever too many of them have yet to commit what they found.
#[derive(Debug)]
pub struct Waker {
    host: Arc<Host>,
    window: Arc<Semaphore>,
}

impl Waker {
    /// A waker with a window of its own.
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, window: Arc::new(Semaphore::new(WINDOW)) }
    }

    /// Has `address` recover, if it is not in memory, and look at its timers.
    pub async fn wake(&self, address: &Address) {
        self.nudge(address, false).await;
    }

    /// Ends when everything that was woken has had its turn.
    pub async fn drained(&self) {
        let _ = self.window.acquire_many(WINDOW as u32).await;
    }

    async fn nudge(&self, address: &Address, mail: bool) {
        let ticket = self.window.clone().acquire_owned().await.ok();
        self.host.nudge(address, Nudge { mail, ticket });
    }

    /// Wakes every address that is marked as having unconfirmed work.
    pub async fn wake_unconfirmed(&self) {
        let (mut range, mut failures) = (KeyRange::all(), 0);
        while !range.is_empty() {
            match self.host.reader().next_heads(&mut range, Some(Marks::UNCONFIRMED), WINDOW).await {
                Ok(heads) => {
                    for (address, _) in heads {
                        self.wake(&address).await;
                    }
                }
                Err(error) => Self::back_off(&mut failures, &error).await,
            }
        }
    }

    /// Wakes every address that has messages.
    pub async fn wake_recipients(&self) {
        let (mut range, mut failures) = (KeyRange::prefix(&rows::key(Space::Inbox)), 0);
        while !range.is_empty() {
            let page = self.host.reader().next_rows(&mut range, WINDOW).await;
            let owners = page.and_then(|page| {
                page.iter().map(|row| Ok(rows::owner_of(&row.key)?.0)).collect::<Result<Vec<_>, _>>()
            });
            match owners {
                Ok(mut owners) => {
                    owners.dedup();
                    for owner in &owners {
                        range.start = range.start.max(rows::all_owned(Space::Inbox, owner).end);
                        self.nudge(owner, true).await;
                    }
                }
                Err(error) => Self::back_off(&mut failures, &error).await,
            }
        }
        self.host.recipients_woken.store(true, Ordering::Release);
    }

    /// Reports that a background read failed, and pauses before it is tried again.
    pub async fn back_off(failures: &mut u32, error: &StoreError) {
        tracing::warn!(%error, "a background read failed, and is tried again");
        *failures += 1;
        tokio::time::sleep(store_backoff(*failures)).await;
    }
}
