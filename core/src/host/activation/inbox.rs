//! Pulling an address's stored messages, and holding back those behind one that fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::time::Duration;

use crate::host::shared::{Term, telemetry};
use crate::message::{StoredMessage, Trouble};
use crate::rows::{self, Space};
use crate::scan::{Damage, Scan};
use crate::store::{Epoch, StoreError};
use crate::{Address, Error, Limit, Timestamp, doubling, wire};

const PULL: usize = 256;
/// A message is parked after this many failures, which take about half a minute.
const PARK_AFTER: u32 = 8;

/// The record of one more failure of a message or a timer.
pub(super) fn next_trouble(earlier: Option<&Trouble>, error: &Error, now: Timestamp) -> Trouble {
    let failures = earlier.map_or(0, |trouble| trouble.failures).saturating_add(1);
    let delay = doubling(Duration::from_millis(200), Duration::from_mins(5), failures);
    Trouble { failures, error: error.to_string(), retry_at: now + delay, parked_by: None }
}

#[derive(Default)]
pub(super) struct Inbox {
    /// There may be rows that have not been looked at.
    unread: bool,
    /// The last key that was looked at.
    after: Option<Vec<u8>>,
    /// Keys that were pulled and are not yet settled, such as those in the stash.
    taken: BTreeSet<Vec<u8>>,
    /// Senders with a failing message, and its key: their later ones must wait.
    held: BTreeMap<Address, Vec<u8>>,
    /// When the first of the failing messages is to be tried again.
    retry_at: Option<Timestamp>,
}

impl Inbox {
    /// Notes that rows may have been added.
    pub(super) fn expect_more(&mut self) {
        self.unread = true;
    }

    pub(super) fn has_unread(&self) -> bool {
        self.unread
    }

    pub(super) fn retry_at(&self) -> Option<Timestamp> {
        self.retry_at
    }

    /// Looks at every row again at the next pull.
    pub(super) fn rewind(&mut self) {
        *self = Self { unread: true, taken: std::mem::take(&mut self.taken), ..Self::default() };
    }

    pub(super) fn was_used(&self) -> bool {
        self.unread || self.after.is_some()
    }

    pub(super) fn has_unsettled(&self) -> bool {
        self.unread || self.retry_at.is_some() || !self.taken.is_empty()
    }

    /// The next messages that are free to be handled. One that is damaged is passed over, and listed.
    pub(super) async fn pull(
        &mut self,
        term: &Term,
        owner: &Address,
    ) -> Result<Vec<(Vec<u8>, StoredMessage)>, StoreError> {
        let (resources, epoch) = (&term.resources, term.epoch);
        let now = resources.surroundings.clock.now();
        if self.retry_at.is_some_and(|retry_at| retry_at <= now) {
            self.rewind();
        }
        let mut pulled = Vec::new();
        if !self.unread {
            return Ok(pulled);
        }
        let range = rows::all_owned(Space::Inbox, owner).after(self.after.as_deref().unwrap_or_default());
        let unreadable = OnceLock::new();
        let on_damage = |damage| {
            if let Damage::Stretch(error) = &damage {
                unreadable.get_or_init(|| error.clone());
            }
            resources.monitor.note_damage(format_args!("the inbox of {owner}"), damage);
        };
        let mut rows = Scan::rows(resources.reader(), range).first_page(PULL).passing_damage(&on_damage);
        let page = rows.next_page().await?;
        // Any number of messages may be missing, so the owner must not go on as if it had none.
        if let Some(error) = unreadable.get() {
            return Err(error.clone());
        }
        self.unread = !rows.is_done();
        for row in page {
            self.after = Some(row.key.clone());
            let stored: StoredMessage = match wire::decode(&row.value, "a message") {
                Ok(stored) => stored,
                Err(error) => {
                    on_damage(Damage::Row(error));
                    continue;
                }
            };
            match &stored.trouble {
                _ if self.holds(&row.key, &stored) || self.taken.contains(&row.key) => {}
                Some(trouble) if trouble.parked_by.map_or(trouble.retry_at > now, |by| by == epoch) => {
                    self.hold(&row.key, &stored)
                }
                _ => {
                    self.taken.insert(row.key.clone());
                    pulled.push((row.key, stored));
                }
            }
        }
        Ok(pulled)
    }

    pub(super) fn holds(&self, key: &[u8], stored: &StoredMessage) -> bool {
        stored.from.as_ref().and_then(|sender| self.held.get(sender)).is_some_and(|failing| **failing <= *key)
    }

    fn hold(&mut self, key: &[u8], stored: &StoredMessage) {
        self.held.extend(stored.from.clone().map(|sender| (sender, key.to_vec())));
        let retry_at = stored
            .trouble
            .as_ref()
            .filter(|trouble| trouble.parked_by.is_none())
            .map(|trouble| trouble.retry_at);
        self.retry_at = self.retry_at.into_iter().chain(retry_at).min();
    }

    pub(super) fn settle(&mut self, key: &[u8]) {
        self.taken.remove(key);
    }

    pub(super) fn is_taken(&self, key: &[u8]) -> bool {
        self.taken.contains(key)
    }

    /// Notes in `stored` that it failed, and holds back its sender.
    pub(super) fn fail(
        &mut self,
        key: &[u8],
        stored: &mut StoredMessage,
        error: &Error,
        epoch: Epoch,
        now: Timestamp,
    ) {
        let mut trouble = next_trouble(stored.trouble.as_ref(), error, now);
        // A full stash is no fault of the message, and empties without an operator.
        if trouble.failures >= PARK_AFTER && !matches!(error, Error::Limit { limit: Limit::Stash, .. }) {
            trouble.parked_by = Some(epoch);
            telemetry::count_parked_message();
        }
        stored.trouble = Some(trouble);
        self.hold(key, stored);
    }
}
