//! An `update` of a record that another node runs. Its closure cannot go there, so the record is locked for it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use redrive_core::host::{Call, Node, Turn, Wire};
use redrive_core::{Address, Error, Payload, panic};
use serde::{Deserialize, Serialize};

use crate::record::{Slot, Update};

/// A node that has died holds the others up for this long.
const LOCKED_FOR: Duration = Duration::from_secs(5);

/// Work that goes on in the background if whoever awaits it goes away.
struct Unabandoned<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send + 'static> Drop for Unabandoned<T> {
    fn drop(&mut self) {
        if let Some((work, runtime)) = self.0.take().zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(work);
        }
    }
}

/// A lock that nobody ends would make the next caller give up too, and so on for ever.
pub(crate) async fn update_from_afar(
    node: Arc<Node>,
    address: Address,
    update: Update,
) -> Result<u64, Error> {
    let mut unabandoned = Unabandoned(None);
    let result =
        unabandoned.0.insert(Box::pin(async move { update_under_lock(&node, &address, update).await })).await;
    unabandoned.0 = None;
    result
}

async fn update_under_lock(node: &Node, address: &Address, update: Update) -> Result<u64, Error> {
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
