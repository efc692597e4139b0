//! What a node knows of its cluster.

use std::future::pending;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::Address;
use crate::store::{Epoch, Roster};

/// The cluster as one of its members last saw it.
#[derive(Debug)]
pub struct Company {
    member: Epoch,
    roster: RwLock<Arc<Roster>>,
    /// Not a `watch`, which wakes its receivers in a random order that no seed repeats.
    changed: Notify,
}

impl Company {
    pub(in crate::host) fn new(member: Epoch, roster: Roster) -> Self {
        Self { member, roster: RwLock::new(Arc::new(roster)), changed: Notify::new() }
    }

    /// The epoch that this node joined with.
    pub fn member(&self) -> Epoch {
        self.member
    }

    /// The roster.
    pub fn roster(&self) -> Arc<Roster> {
        self.roster.read().clone()
    }

    /// Whether the roster gives `address` to this node, which may not have begun to run it, or may have ceased.
    pub fn owns(&self, address: &Address) -> bool {
        self.roster.read().owner_of(address) == Some(self.member)
    }

    /// Whether the nodes differ in their builds, so that code which this one lacks may be on its way.
    pub fn is_mixed(&self) -> bool {
        self.roster.read().is_mixed()
    }

    pub(in crate::host) fn publish(&self, roster: Roster) {
        *self.roster.write() = Arc::new(roster);
        self.ring();
    }

    pub(in crate::host) fn ring(&self) {
        self.changed.notify_waiters();
    }

    /// Ends at the next change after this call, of the roster or of the shards that this node runs.
    pub(in crate::host) fn next_change(&self) -> impl Future<Output = ()> {
        self.changed.notified()
    }

    /// Ends once `holds` of the roster.
    pub async fn until(&self, holds: impl Fn(&Roster) -> bool) {
        loop {
            let changed = self.next_change();
            if holds(&self.roster()) {
                return;
            }
            changed.await;
        }
    }

    /// Does what is done once for the whole cluster, whenever this node owns the first shard and `may` holds.
    /// `duty` is given that shard's epoch, which fences its writes. It never ends.
    pub async fn lead<F: Future<Output = ()>>(&self, may: fn(&Roster) -> bool, duty: impl Fn(Epoch) -> F) {
        let mandate = |roster: &Roster| {
            roster
                .grants
                .get(&0)
                .filter(|grant| grant.owner == self.member && may(roster))
                .map(|grant| grant.epoch)
        };
        loop {
            let epoch = mandate(&self.roster());
            let work = async {
                if let Some(epoch) = epoch {
                    duty(epoch).await;
                }
                pending().await
            };
            tokio::select! {
                biased;
                () = self.until(|roster| mandate(roster) != epoch) => {}
                () = work => {}
            }
        }
    }
}
