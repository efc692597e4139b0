//! Pulling an address's stored messages, and holding back those behind one that fails.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use super::lines::Lines;
use crate::host::shared::{Term, telemetry};
use crate::message::{StoredMessage, Trouble};
use crate::rows::{self, Space};
use crate::scan::{Damage, Scan};
use crate::store::{Epoch, Row, StoreError};
use crate::{Address, Error, Limit, Timestamp, doubling};

const PULL: usize = 256;
/// A message is parked after this many failures, which take about half a minute.
const PARK_AFTER: u32 = 8;

/// The record of one more failure of a message or a timer.
pub(super) fn next_trouble(earlier: Option<&Trouble>, error: &Error, now: Timestamp) -> Trouble {
    let failures = earlier.map_or(0, |trouble| trouble.failures).saturating_add(1);
    let delay = doubling(Duration::from_millis(200), Duration::from_mins(5), failures);
    Trouble { failures, error: error.to_string(), retry_at: now + delay, parked_by: None }
}

/// When a message that has failed is tried again, unless it is parked.
fn next_try(stored: &StoredMessage) -> Option<Timestamp> {
    stored.trouble.as_ref().filter(|trouble| trouble.parked_by.is_none()).map(|trouble| trouble.retry_at)
}

/// The number with which a message's key ends.
fn number_of(key: &[u8]) -> u64 {
    key.last_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// A message, and the key of its row.
type Keyed = (Vec<u8>, StoredMessage);

/// It goes through the rows once, and outlives a reload unless the store failed.
#[derive(Default)]
pub(super) struct Inbox {
    /// There may be rows that have not been looked at.
    unread: bool,
    /// The last key that was looked at.
    after: Option<Vec<u8>>,
    /// Keys that were pulled and are not yet settled, such as those in the stash.
    taken: BTreeSet<Vec<u8>>,
    /// Those of them that an earlier state left undecided.
    given_back: Vec<Keyed>,
    lines: Lines,
}

impl Inbox {
    /// Notes that rows may have been added.
    pub(super) fn expect_more(&mut self) {
        self.unread = true;
    }

    pub(super) fn has_unread(&self) -> bool {
        self.unread || !self.given_back.is_empty()
    }

    /// When the first of the failing messages is to be tried again.
    pub(super) fn retry_at(&self) -> Option<Timestamp> {
        self.lines.next_turn()
    }

    pub(super) fn was_used(&self) -> bool {
        self.unread || self.after.is_some()
    }

    pub(super) fn has_unsettled(&self) -> bool {
        self.unread || self.retry_at().is_some() || !self.taken.is_empty()
    }

    /// The next messages that are free to be handled: a page of those to try again, and a page of
    /// new ones, so that neither sort starves the other.
    pub(super) async fn pull(
        &mut self,
        term: &Term,
        epoch: Epoch,
        owner: &Address,
    ) -> Result<Vec<Keyed>, StoreError> {
        if !self.given_back.is_empty() {
            return Ok(std::mem::take(&mut self.given_back));
        }
        let now = term.resources.surroundings.clock.now();
        let mut found = self.read_due(term, owner, now).await?;
        if self.unread {
            found.extend(self.read_new(term, owner).await?);
        }
        let mut pulled = Vec::new();
        for (row, stored) in found {
            let (number, trouble) = (number_of(&row.key), stored.trouble.as_ref());
            let backs_off = trouble
                .is_some_and(|trouble| trouble.parked_by.map_or(trouble.retry_at > now, |by| by == epoch));
            if backs_off || self.lines.holds(number, &stored) {
                self.lines.join(number, &stored, row.value.len(), next_try(&stored));
            } else if self.taken.insert(row.key.clone()) {
                pulled.push((row.key, stored));
            }
        }
        Ok(pulled)
    }

    /// Damage is an error here. The inbox is then read from its start, which passes over it.
    async fn read_due(
        &mut self,
        term: &Term,
        owner: &Address,
        now: Timestamp,
    ) -> Result<Vec<(Row, StoredMessage)>, StoreError> {
        let due = self.lines.take_due(now, PULL);
        let keys = due.into_iter().map(|number| rows::owned(Space::Inbox, owner).number(number)).collect();
        let mut found = Vec::new();
        for (key, value) in rows::read_each(term.resources.reader(), keys).await {
            // It is gone if an operator discarded it.
            if let Some(value) = value? {
                let stored = StoredMessage::decode(&value)?;
                found.push((Row { key: key.into(), value }, stored));
            }
        }
        Ok(found)
    }

    /// A message that is damaged is passed over, and listed.
    async fn read_new(
        &mut self,
        term: &Term,
        owner: &Address,
    ) -> Result<Vec<(Row, StoredMessage)>, StoreError> {
        let resources = &term.resources;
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
        let mut found = Vec::new();
        for row in page {
            self.after = Some(row.key.clone());
            match StoredMessage::decode(&row.value) {
                Ok(stored) => found.push((row, stored)),
                Err(error) => on_damage(Damage::Row(error)),
            }
        }
        Ok(found)
    }

    /// Whether an earlier message of the same sender has failed since this one was pulled.
    pub(super) fn holds(&self, key: &[u8], stored: &StoredMessage) -> bool {
        self.lines.holds(number_of(key), stored)
    }

    /// Puts a message that was pulled in its sender's line.
    pub(super) fn set_aside(&mut self, key: &[u8], stored: &StoredMessage) {
        self.settle(key);
        self.lines.join(number_of(key), stored, stored.encode().len(), next_try(stored));
    }

    /// Keeps messages that were pulled and not decided on for the next pull.
    pub(super) fn give_back(&mut self, messages: impl Iterator<Item = Keyed>) {
        self.given_back.extend(messages.filter(|(key, _)| self.taken.contains(key)));
        self.given_back.sort_by(|(one, _), (other, _)| one.cmp(other));
    }

    /// Has the next pull see what an operator did to a message, which is `stored` unless it is damaged.
    pub(super) fn look_again(&mut self, number: u64, stored: Option<&StoredMessage>) {
        self.expect_more();
        self.lines.hurry(number, stored);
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
        self.set_aside(key, stored);
    }
}
