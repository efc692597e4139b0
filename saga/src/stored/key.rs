//! What is stored at a signal's key, and what runs say to one.

use redrive_core::message::{Body, EncodedMessage};
use redrive_core::{Address, Family, Payload, Timestamp, wire};
use serde::{Deserialize, Serialize};

use crate::stored::journal::Received;

/// Where values of `signal` that are sent by `key` alone meet the waits that claim them.
pub(crate) fn address(signal: &str, key: &str) -> Address {
    Address::new(Family::Signal, signal, key)
}

/// Tells one wait's claim from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ClaimId {
    pub(crate) uid: [u8; 16],
    pub(crate) number: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Claimant {
    pub(crate) run: Address,
    pub(crate) claim: ClaimId,
}

/// A value that no wait has claimed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Kept {
    /// When it was first stored.
    pub(crate) time: Timestamp,
    pub(crate) value: Payload,
}

/// What a run says to a key.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToKey {
    Claim(Claimant),
    /// It is always answered, so the run learns that no value is on its way.
    Withdraw(Claimant),
    Return(Kept),
}

impl ToKey {
    pub(crate) fn message(&self, signal: &str, key: &str) -> EncodedMessage {
        EncodedMessage::new(address(signal, key), Body::Internal(wire::encode(self)))
    }

    /// The message that gives back a value which its run cannot use.
    pub(crate) fn giving_back(Received { signal, value, time }: Received, key: &str) -> EncodedMessage {
        Self::Return(Kept { time, value }).message(&signal, key)
    }
}

/// What a key records. Each stored event holds a list of these.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum KeyEntry {
    Kept(Kept),
    /// It goes ahead of those that came after it.
    Returned(Kept),
    /// The oldest value has gone to a claim or a handler, or an operator has dropped it.
    Released,
    Claimed(Claimant),
    /// The claim has been met or withdrawn.
    Ended(ClaimId),
}

/// What a key keeps in its stream's head, unless it has neither values nor claims.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct KeySummary {
    pub(crate) problem: Option<String>,
}
