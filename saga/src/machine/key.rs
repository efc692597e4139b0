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
                // Times are out of order once the clock has gone back, and a binary search would then depend on how
                // the queue lies in memory, which a recovery does not repeat.
                let older = self.values.iter().take_while(|other| other.time < kept.time).count();
                self.values.insert(older, kept.clone());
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

#[cfg(test)]
mod tests {
    use redrive_core::{Codec, Payload, Timestamp};

    use super::*;

    #[test]
    fn a_restated_key_goes_on_as_the_original_does_even_if_the_clock_went_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut live = KeyState::default();
        for number in 0..=u8::MAX {
            let mut recovered = KeyState::default();
            live.restated().iter().for_each(|entry| recovered.apply(entry).unwrap());
            let time = Timestamp::from_unix_micros(rng.i64(0..100));
            let kept = Kept { time, value: Payload::new(Codec::Postcard, 1, vec![number]) };
            let entry = match rng.bool() {
                _ if live.size() > 5 => KeyEntry::Released,
                true => KeyEntry::Kept(kept),
                false => KeyEntry::Returned(kept),
            };
            let [live, recovered] = [&mut live, &mut recovered].map(|state| {
                state.apply(&entry).unwrap();
                Vec::from_iter(state.values.iter().map(|kept| kept.value.bytes()[0]))
            });
            assert_eq!(live, recovered);
        }
    }
}
