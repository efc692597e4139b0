//! Waits that have a key, and their claims on what is sent by that key alone.

use redrive_core::Address;
use serde::{Deserialize, Serialize};

use super::race::Taken;
use super::{Course, Machine, Phase, Thread};
use crate::stored::journal::{ClaimState, Received, ThreadId};
use crate::stored::key;

#[derive(Serialize, Deserialize)]
pub(crate) struct AwaitedKey {
    pub(crate) key: String,
    /// The wait's number, which is also its claim's.
    pub(crate) number: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) thread: ThreadId,
    pub(crate) signal: String,
    pub(crate) key: String,
    pub(crate) state: ClaimState,
}

impl Thread {
    pub(crate) fn key(&self) -> Option<&str> {
        self.awaited.as_ref().map(|awaited| awaited.key.as_str())
    }
}

impl Machine {
    /// Whether the thread has begun a wait, and would go on from it.
    pub(crate) fn is_waiting(&self, thread: &Thread) -> bool {
        matches!(thread.phase, Phase::Waiting(_)) && self.course(thread) == Course::Forward
    }

    pub(crate) fn claim_of(&self, thread: &Thread) -> Option<&Claim> {
        self.claims.get(&thread.awaited.as_ref()?.number)
    }

    /// The thread that still waits for what claim `number` may bring.
    pub(crate) fn claimant(&self, number: u64) -> Option<&Thread> {
        let thread = self.threads.get(&self.claims.get(&number)?.thread)?;
        (thread.awaited.as_ref()?.number == number && self.is_waiting(thread)).then_some(thread)
    }

    /// The value that the thread's claim has brought.
    pub(crate) fn claimed_value(&self, thread: &Thread) -> Option<&Received> {
        if let ClaimState::Filled(received) = &self.claim_of(thread)?.state { Some(received) } else { None }
    }

    /// The keys at which it waits.
    pub(super) fn awaited_keys(&self) -> impl Iterator<Item = Address> {
        let open = self.claims.values().filter(|claim| matches!(claim.state, ClaimState::Open));
        open.map(|claim| key::address(&claim.signal, &claim.key))
    }

    pub(super) fn await_key(&mut self, id: ThreadId, key: &str) -> Option<()> {
        let number = self.next_number()?;
        self.threads.get_mut(&id)?.awaited = Some(Box::new(AwaitedKey { key: key.to_owned(), number }));
        Some(())
    }

    pub(super) fn open_claim(&mut self, id: ThreadId) -> Option<()> {
        let thread = self.threads.get(&id)?;
        let (awaited, signal) = (thread.awaited.as_ref()?, self.shape.node(thread.at).signal()?.to_owned());
        let claim = Claim { thread: id, signal, key: awaited.key.clone(), state: ClaimState::Open };
        self.claims.insert(awaited.number, claim);
        Some(())
    }

    pub(super) fn change_claim(&mut self, number: u64, state: Option<&ClaimState>) -> Option<()> {
        match state {
            Some(state) => self.claims.get_mut(&number)?.state = state.clone(),
            None => drop(self.claims.remove(&number)?),
        }
        Some(())
    }

    pub(super) fn take_claimed(&mut self, id: ThreadId) -> Option<()> {
        let thread = self.threads.get(&id)?;
        self.claimed_value(thread)?;
        let (number, branch) = (thread.awaited.as_ref()?.number, thread.branch);
        let claim = self.claims.remove(&number)?;
        self.note_taken(branch, Taken::Claimed(number, claim))
    }

    pub(super) fn take_unread(&mut self, id: ThreadId) -> Option<()> {
        let thread = self.threads.get(&id)?;
        let value = self.unread.take_first(self.shape.node(thread.at).signal()?, thread.key())?;
        self.note_taken(thread.branch, Taken::Unread(thread.key().map(str::to_owned), value))
    }
}
