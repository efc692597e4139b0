//! Who the nodes of a cluster are, and which shards each owns. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Epoch;
use crate::Address;

/// How many shards there are. Every node must agree on it, so it is a part of the format.
pub const SHARDS: usize = 64;

/// The number of a shard.
pub type Shard = usize;

/// The shard that `address` is in.
pub fn shard_of(address: &Address) -> Shard {
    usize::from(address.partition()) % SHARDS
}

/// Where a node stands in its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum NodePhase {
    /// It is storing its build's plans, which one node does at a time.
    Joining,
    /// It takes its share of the shards.
    Serving,
    /// It is shutting down. It has given its shards up, unless no node stays to take them.
    Leaving,
    /// It calls and reads, and runs nothing.
    Client,
}

/// One node, for as long as one lease lasts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The same for each membership of one engine, which can so replace what it has left behind.
    pub engine: [u8; 16],
    /// For operators.
    pub name: String,
    /// Equal on nodes that have the same code.
    pub build: String,
    /// Where it stands.
    pub phase: NodePhase,
    /// The epochs of shards that it has given up, and under which it began work that is not over.
    pub lingering: BTreeSet<Epoch>,
    /// How it seals what it stores and sends.
    pub keys: Keys,
}

/// What a member tells of its keys, so that none joins which it could not talk to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys {
    /// Sealed bytes of its making, unless it has no sealer.
    pub sample: Option<Vec<u8>>,
    /// The ids of the keys that it can open, unless its sealer does not say.
    pub ids: Option<Vec<String>>,
}

/// One member's ownership of one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The member.
    pub owner: Epoch,
    /// What its writes to the shard carry.
    pub epoch: Epoch,
}

/// The whole cluster, which is changed as one value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// The store's last epoch. An engine that takes the store alone raises that, which voids the roster.
    pub version: Epoch,
    /// Each under the epoch that it joined with.
    pub members: BTreeMap<Epoch, Member>,
    /// The shards that have an owner.
    pub grants: BTreeMap<Shard, Grant>,
}

/// What a member says of itself when it amends the roster.
#[derive(Debug)]
pub struct Standing {
    /// The phase that it is in by now.
    pub phase: NodePhase,
    /// The epochs of its shards in which nothing is in memory any more, since they are to move.
    pub drained: BTreeSet<Epoch>,
    /// See [`Member::lingering`].
    pub lingering: BTreeSet<Epoch>,
    /// It is leaving, and has tasks whose calls and results need an owner.
    pub needs_owners: bool,
}

impl Roster {
    /// What is in force of a `stored` roster, when the store's last epoch is `epoch`.
    pub fn in_force(stored: Option<Self>, epoch: Epoch) -> Self {
        stored.filter(|roster| roster.version == epoch).unwrap_or(Self { version: epoch, ..Self::default() })
    }

    /// The epochs that a commit may carry.
    pub fn writers(&self) -> BTreeSet<Epoch> {
        self.members.keys().copied().chain(self.grants.values().map(|grant| grant.epoch)).collect()
    }

    /// The member that owns the shard of `address`.
    pub fn owner_of(&self, address: &Address) -> Option<Epoch> {
        self.grants.get(&shard_of(address)).map(|grant| grant.owner)
    }

    /// The shards of `member`, each with its epoch.
    pub fn shards_of(&self, member: Epoch) -> impl Iterator<Item = (Shard, Epoch)> {
        let own = self.grants.iter().filter(move |(_, grant)| grant.owner == member);
        own.map(|(shard, grant)| (*shard, grant.epoch))
    }

    /// The members that are in `phase`, the oldest first.
    pub fn members_in(&self, phase: NodePhase) -> impl Iterator<Item = Epoch> {
        self.members.iter().filter(move |(_, member)| member.phase == phase).map(|(id, _)| *id)
    }

    /// Whether a member other than `member` takes shards.
    pub fn has_successor_to(&self, member: Epoch) -> bool {
        self.members_in(NodePhase::Serving).any(|other| other != member)
    }

    /// Whether the members that run work differ in their builds.
    pub fn is_mixed(&self) -> bool {
        let mut runners = self.members.values().filter(|member| member.phase != NodePhase::Client);
        runners.next().is_some_and(|first| runners.any(|other| other.build != first.build))
    }

    /// Whether a member that is to take shards has another build than `member`.
    pub fn offers_other_code_than(&self, member: Epoch) -> bool {
        let build = self.members.get(&member).map(|member| &member.build);
        let mut takers = self
            .members
            .values()
            .filter(|other| matches!(other.phase, NodePhase::Joining | NodePhase::Serving));
        takers.any(|other| Some(&other.build) != build)
    }

    /// Whether work that began under `epoch` may still be going on, though its shard has moved.
    pub fn is_lingering(&self, epoch: Epoch) -> bool {
        self.members.values().any(|member| member.lingering.contains(&epoch))
    }

    /// How many shards `member` is to have. The oldest get the odd ones, so a join only ever lowers a share.
    pub fn share_of(&self, member: Epoch) -> usize {
        let takers = Vec::from_iter(self.members_in(NodePhase::Serving));
        let Some(rank) = takers.iter().position(|taker| *taker == member) else {
            return if takers.is_empty() { self.shards_of(member).count() } else { 0 };
        };
        SHARDS / takers.len() + usize::from(rank < SHARDS % takers.len())
    }

    /// The roster without the members that `is_gone` picks, unless it picks none.
    pub fn without(&self, is_gone: impl Fn(Epoch, &Member) -> bool) -> Option<Self> {
        let mut next = self.clone();
        next.remove(is_gone);
        self.succeeded_by(next)
    }

    /// The roster with `member` in it under the roster's own version, unless another has yet to end its joining.
    pub fn joined_by(&self, member: Member, has_expired: impl Fn(Epoch) -> bool) -> Option<Self> {
        let mut next = self.clone();
        next.remove(|id, other| has_expired(id) || other.engine == member.engine);
        if member.phase == NodePhase::Joining && next.members_in(NodePhase::Joining).next().is_some() {
            return None;
        }
        let id = next.next_epoch();
        next.members.insert(id, member);
        Some(next)
    }

    /// What the member `id` makes of the roster, unless that is no change: it expels those whose leases have
    /// ended, gives up what it has drained, and claims free shards up to its share.
    pub fn amended_by(
        &self,
        id: Epoch,
        standing: Standing,
        has_expired: impl Fn(Epoch) -> bool,
    ) -> Option<Self> {
        let mut next = self.clone();
        next.remove(|other, _| has_expired(other));

        if let Some(member) = next.members.get_mut(&id) {
            (member.phase, member.lingering) = (standing.phase, standing.lingering);
            next.grants.retain(|_, grant| !standing.drained.contains(&grant.epoch));
            // When the last nodes leave together, what one gave up must not be left with no owner.
            let is_last_resort = standing.needs_owners && !next.has_successor_to(id);
            let share = if is_last_resort { SHARDS } else { next.share_of(id) };
            next.claim(id, share.saturating_sub(next.shards_of(id).count()));
        }
        self.succeeded_by(next)
    }

    fn remove(&mut self, is_gone: impl Fn(Epoch, &Member) -> bool) {
        self.members.retain(|id, member| !is_gone(*id, member));
        self.grants.retain(|_, grant| self.members.contains_key(&grant.owner));
    }

    fn claim(&mut self, owner: Epoch, count: usize) {
        let free = Vec::from_iter((0..SHARDS).filter(|shard| !self.grants.contains_key(shard)).take(count));
        for shard in free {
            let epoch = self.next_epoch();
            self.grants.insert(shard, Grant { owner, epoch });
        }
    }

    fn next_epoch(&mut self) -> Epoch {
        self.version.0 += 1;
        self.version
    }

    fn succeeded_by(&self, mut next: Self) -> Option<Self> {
        (next != *self).then(|| {
            next.next_epoch();
            next
        })
    }
}
