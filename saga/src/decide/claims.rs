//! A run's side of what is sent by key alone.
//!
//! A value is always in exactly one place: at its key, in a message, in a claim, or taken by a wait.

use super::Decider;
use crate::machine::{Claim, Phase};
use crate::stored::journal::{ClaimState, Entry, Received};
use crate::stored::key::{ClaimId, Claimant, ToKey};

impl Decider<'_> {
    /// Makes the claims those that its waits need. However a wait comes to end, this is how its claim goes.
    pub(crate) fn settle_claims(&mut self) {
        self.renew_claims();
        let machine = &*self.machine;
        let unclaimed = machine.threads.iter().filter(|(_, thread)| {
            thread.awaited.is_some() && machine.is_waiting(thread) && machine.claim_of(thread).is_none()
        });
        let unclaimed = Vec::from_iter(unclaimed.map(|(id, _)| *id));
        // A value that goes back is at its key before a new claim there is.
        for number in Vec::from_iter(machine.claims.keys().copied()) {
            self.settle_claim(number);
        }
        for id in unclaimed {
            self.record(Entry::ClaimOpened(id));
            if let Some(number) = self.thread(id).awaited.as_ref().map(|awaited| awaited.number) {
                self.tell_key(number, ToKey::Claim);
                self.settle_claim(number);
            }
        }
    }

    /// A wait whose claim was closed for a rival's sake claims again if the race goes on. It takes a new
    /// number, since an answer to the old claim may yet come.
    fn renew_claims(&mut self) {
        let closed = self.machine.claims.iter().filter(|(number, claim)| {
            matches!(claim.state, ClaimState::Closed)
                && self.machine.claimant(**number).is_some()
                && !self.is_late(**number)
        });
        let entries =
            closed.map(|(_, claim)| Entry::KeyAwaited { thread: claim.thread, key: claim.key.clone() });
        Vec::from_iter(entries).into_iter().for_each(|entry| self.record(entry));
    }

    /// Whether a deadline waits for the claim's answer: its wait's own, or a rival's in a race.
    fn is_late(&self, number: u64) -> bool {
        let (machine, now) = (&*self.machine, self.now());
        self.deadline_of(number).is_some_and(|until| until <= now)
            || !machine.is_paused()
                && machine
                    .claims
                    .get(&number)
                    .is_some_and(|claim| machine.has_rival_out_of_time(claim.thread, now))
    }

    fn settle_claim(&mut self, number: u64) {
        let Some(Claim { state, key, .. }) = self.machine.claims.get(&number) else { return };
        let is_wanted = self.machine.claimant(number).is_some();
        match state {
            ClaimState::Open if !is_wanted || self.is_late(number) => self.tell_key(number, ToKey::Withdraw),
            _ if is_wanted => return,
            ClaimState::Filled(value) => self.decided.messages.push(ToKey::giving_back(value.clone(), key)),
            _ => {}
        }
        self.record(Entry::ClaimChanged { claim: number, state: is_wanted.then_some(ClaimState::Closing) });
    }

    fn deadline_of(&self, claim: u64) -> Option<redrive_core::Timestamp> {
        if let Phase::Waiting(until) = self.machine.claimant(claim)?.phase { until } else { None }
    }

    fn tell_key(&mut self, number: u64, say: fn(Claimant) -> ToKey) {
        let Some(Claim { signal, key, .. }) = self.machine.claims.get(&number) else { return };
        let claim = ClaimId { uid: self.machine.identity.uid, number };
        self.decided.messages.push(say(Claimant { run: self.address.clone(), claim }).message(signal, key));
    }

    /// Takes a key's answer to a claim.
    pub(super) fn claimed(&mut self, claim: ClaimId, key: &str, value: Option<Received>) {
        let ClaimId { uid, number } = claim;
        let current = self.machine.claims.get(&number).filter(|_| uid == self.machine.identity.uid);
        let is_awaited =
            current.is_some_and(|claim| matches!(claim.state, ClaimState::Open | ClaimState::Closing));
        let until = self.deadline_of(number);
        // After the clock has gone back, a value would otherwise be too late for a deadline that is yet to come.
        let value = value.map(|value| Received { time: value.time.min(self.now()), ..value });
        let state = match value {
            Some(value) if is_awaited && value.is_in_time(until) => ClaimState::Filled(value),
            unusable => {
                self.decided.messages.extend(unusable.map(|value| ToKey::giving_back(value, key)));
                ClaimState::Closed
            }
        };
        if is_awaited {
            self.record(Entry::ClaimChanged { claim: number, state: Some(state) });
        }
    }
}
