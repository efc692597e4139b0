//! The state of a signal's key: a pure fold of what it has recorded.

use std::collections::{BTreeMap, HashMap, VecDeque};

use redrive_core::host::{Recover, Recovery};
use redrive_core::store::{Event, StoreError};
use redrive_core::{Error, wire};

use crate::stored::key::{ClaimId, Claimant, Kept, KeyEntry};

/// Values and claims are paired as they come, so between decisions it has only one or the other.
#[derive(Default)]
pub(crate) struct KeyState {
    /// The oldest first.
    pub(crate) values: VecDeque<Kept>,
    /// By their order of arrival.
    claimants: BTreeMap<u64, Claimant>,
    arrival_of: HashMap<ClaimId, u64>,
}

impl KeyState {
    pub(crate) fn apply(&mut self, entry: &KeyEntry) -> Result<(), StoreError> {
        let illegal = || StoreError::damaged("a key's journal takes away a value or a claim that it has not");
        match entry {
            KeyEntry::Kept(kept) => self.values.push_back(kept.clone()),
            KeyEntry::Returned(kept) => {
                self.values.insert(self.values.partition_point(|other| other.time < kept.time), kept.clone());
            }
            KeyEntry::Released => drop(self.values.pop_front().ok_or_else(illegal)?),
            KeyEntry::Claimed(claimant) => {
                let arrival = self.claimants.last_key_value().map_or(0, |(last, _)| last + 1);
                self.arrival_of.insert(claimant.claim, arrival);
                self.claimants.insert(arrival, claimant.clone());
            }
            KeyEntry::Ended(claim) => {
                drop(self.claimants.remove(&self.arrival_of.remove(claim).ok_or_else(illegal)?))
            }
        }
        Ok(())
    }

    pub(crate) fn claimants(&self) -> impl ExactSizeIterator<Item = &Claimant> {
        self.claimants.values()
    }

    pub(crate) fn has_claim(&self, claim: &ClaimId) -> bool {
        self.arrival_of.contains_key(claim)
    }

    pub(crate) fn size(&self) -> usize {
        self.values.len() + self.claimants.len()
    }

    /// The entries that give this state from nothing.
    pub(crate) fn restated(&self) -> Vec<KeyEntry> {
        let values = self.values.iter().cloned().map(KeyEntry::Kept);
        values.chain(self.claimants().cloned().map(KeyEntry::Claimed)).collect()
    }
}

impl Recover for KeyState {
    fn recovery(&self) -> Recovery {
        // Events are deleted only where the next one restates all that is left.
        Recovery { starts_anywhere: true, ..Recovery::default() }
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        let entries: Vec<KeyEntry> = wire::decode(event.data.payload.bytes(), "a key's journal")?;
        Ok(entries.iter().try_for_each(|entry| self.apply(entry))?)
    }
}
