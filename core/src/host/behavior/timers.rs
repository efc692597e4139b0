//! One owner's timers.
//!
//! The owner alone decides whether a timer is live and due, from this table, which includes what
//! it has decided and not yet committed. The scheduler only wakes it.

use std::collections::{BTreeMap, BTreeSet};

use crate::message::Timer;
use crate::rows::{self, Space};
use crate::store::{Row, RowChange, StoreError};
use crate::{Address, Timestamp, wire};

/// Names one setting of a timer. Setting the name again makes a new id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::host) struct TimerId {
    pub(in crate::host) name: String,
    serial: u64,
}

#[derive(Default)]
pub(in crate::host) struct Timers {
    live: BTreeMap<String, (u64, Timer)>,
    /// Those that are not being handled or stashed, in the order of their next tries.
    armed: BTreeSet<(Timestamp, String)>,
    serial: u64,
}

impl Timers {
    /// Takes in a timer as it is stored.
    pub(in crate::host) fn restore(&mut self, row: &Row) -> Result<(), StoreError> {
        self.insert(rows::owner_of(&row.key)?.1.text()?, wire::decode(&row.value, "a timer")?);
        Ok(())
    }

    fn insert(&mut self, name: String, timer: Timer) {
        self.serial += 1;
        self.armed.insert((timer.next_try(), name.clone()));
        self.live.insert(name, (self.serial, timer));
    }

    pub(in crate::host) fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub(in crate::host) fn names(&self) -> Vec<String> {
        self.live.keys().cloned().collect()
    }

    pub(in crate::host) fn id(&self, name: &str) -> Option<TimerId> {
        self.live.get(name).map(|(serial, _)| TimerId { name: name.to_owned(), serial: *serial })
    }

    pub(in crate::host) fn named(&self, name: &str) -> Option<&Timer> {
        self.live.get(name).map(|(_, timer)| timer)
    }

    /// The timer, unless it has been cancelled or replaced.
    pub(in crate::host) fn get(&self, id: &TimerId) -> Option<&Timer> {
        self.live.get(&id.name).filter(|(serial, _)| *serial == id.serial).map(|(_, timer)| timer)
    }

    pub(in crate::host) fn earliest(&self) -> Option<Timestamp> {
        self.armed.first().map(|(next_try, _)| *next_try)
    }

    /// Like [`earliest`](Self::earliest), counting those that are being handled or are stashed.
    pub(in crate::host) fn earliest_live(&self) -> Option<Timestamp> {
        self.live.values().map(|(_, timer)| timer.next_try()).min()
    }

    /// Hands out the next timer that is due. It stays live until it is [`set`](Self::set).
    pub(in crate::host) fn take_due(&mut self, now: Timestamp) -> Option<TimerId> {
        self.earliest().filter(|earliest| *earliest <= now)?;
        self.armed.pop_first().and_then(|(_, name)| self.id(&name))
    }

    /// Sets, replaces or removes a timer, and adds the rows that say so.
    pub(in crate::host) fn set(
        &mut self,
        owner: &Address,
        name: String,
        timer: Option<Timer>,
        changes: &mut Vec<RowChange>,
    ) {
        let key = || Vec::from(rows::owned(Space::Timer, owner).text(&name));
        if let Some((_, old)) = self.live.remove(&name) {
            self.armed.remove(&(old.next_try(), name.clone()));
            changes.push(RowChange::Delete(rows::due(old.next_try(), owner, &name).into()));
            if timer.is_none() {
                changes.push(RowChange::Delete(key()));
            }
        }
        if let Some(timer) = timer {
            changes.push(RowChange::Put(key(), wire::encode(&timer)));
            changes.push(RowChange::Put(rows::due(timer.next_try(), owner, &name).into(), Vec::new()));
            self.insert(name, timer);
        }
    }
}
