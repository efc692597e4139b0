//! An `update` of a record that another node runs. Its closure cannot go there, so the record is locked for it.

use std::time::Duration;

use redrive_core::host::{Call, Node, Turn, Wire};
use redrive_core::{Address, Error, Payload, panic};
use serde::{Deserialize, Serialize};

use crate::record::{Slot, Update};

/// A caller that has gone away holds the others up for this long.
const LOCKED_FOR: Duration = Duration::from_secs(5);

pub(crate) async fn update_from_afar(node: &Node, address: &Address, update: Update) -> Result<u64, Error> {
    let (token, value) = node.call(address, Lock, None).await?;
    let changed = panic::catch(|| (update.0)(value.as_ref(), node.limits()))
        .unwrap_or_else(|message| Err(Error::panicked(address, message)));
    let stored = node.call(address, Unlock { token, value: changed.clone().ok() }, None).await;
    changed.and(stored)
}

/// Keeps other changes waiting.
#[derive(Serialize, Deserialize)]
pub(crate) struct Lock;

impl Call for Lock {
    type To = Slot;
    /// The lock's token, and the value.
    type Reply = (u128, Option<Payload>);
    const WIRE: Option<Wire<Self, Self::Reply>> = Wire::repeatable("lock");

    fn decide(self, slot: &mut Slot, turn: &mut Turn<'_>) -> Result<Self::Reply, Error> {
        if slot.lock.is_some() {
            turn.stash(self);
            return Ok((0, None));
        }
        let token = *slot.lock.insert(turn.random());
        turn.wait_for(async move {
            tokio::time::sleep(LOCKED_FOR).await;
            Expiry(token)
        });
        Ok((token, slot.value.clone()))
    }
}

/// Ends a lock, and stores the value if there is one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Unlock {
    token: u128,
    value: Option<Payload>,
}

impl Call for Unlock {
    type To = Slot;
    /// The revision.
    type Reply = u64;
    const WIRE: Option<Wire<Self, u64>> = Wire::ending_a_hold("unlock");

    fn decide(self, slot: &mut Slot, turn: &mut Turn<'_>) -> Result<u64, Error> {
        if slot.lock != Some(self.token) {
            let reason = format!(
                "the lock for an `update` from another node ended before that did, as it does after {LOCKED_FOR:?}; \
                 nothing was stored, so try again"
            );
            return Err(Error::conflict(turn.address(), slot.revision(turn.sequence())?, reason));
        }
        if self.value.is_some() {
            slot.store(self.value, turn)?;
        }
        slot.unlock(turn);
        Ok(slot.revision(turn.sequence())?)
    }
}

struct Expiry(u128);

impl Call for Expiry {
    type To = Slot;
    type Reply = ();

    fn decide(self, slot: &mut Slot, turn: &mut Turn<'_>) -> Result<(), Error> {
        if slot.lock == Some(self.0) {
            slot.unlock(turn);
        }
        Ok(())
    }
}
