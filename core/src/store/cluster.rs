//! What a store does for several nodes that are active on it at once.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Epoch, NodePhase, Roster, StoreFuture, Verdicts, Write};

/// The part of a store that a cluster needs. None of what it keeps is in a dump.
pub trait Cluster: Send + Sync {
    /// The roster and its leases, as they are now.
    fn census(&self) -> StoreFuture<'_, Census>;

    /// Stores `roster`, and makes its version the store's last epoch. It does nothing and returns false if that
    /// is no longer `seen`, or an engine holds the store alone. Each new member gets a lease.
    ///
    /// It is ordered with commits: one that is in doubt has landed before it, or never will.
    fn amend(&self, seen: Epoch, roster: Roster) -> StoreFuture<'_, bool>;

    /// Renews the lease of `member` for as long as it is awaited. It ends, always with an error, a while
    /// before others can find that the lease has run out.
    fn keep_lease(&self, member: Epoch) -> StoreFuture<'_, ()>;

    /// Like [`Store::commit`](super::Store::commit), where each write has its own epoch in `writers`. Unless all
    /// are among the [roster's](Roster::writers), it is fenced.
    fn commit_for(&self, writers: Vec<Epoch>, writes: Vec<Write>) -> StoreFuture<'_, Verdicts>;

    /// Leaves packets for members. Any may be lost, even if this succeeds.
    fn post(&self, packets: Vec<(Epoch, Vec<u8>)>) -> StoreFuture<'_, ()>;

    /// Waits for packets that were left for `member`, and takes them, the oldest first.
    fn collect(&self, member: Epoch) -> StoreFuture<'_, Vec<Vec<u8>>>;

    /// Whether it would open a packet that is sealed as a member's [sample](super::Keys::sample) is.
    fn opens(&self, _sample: &[u8]) -> bool {
        false
    }
}

/// A cluster at one moment.
#[derive(Clone, Debug, Default)]
pub struct Census {
    /// The roster that is [in force](Roster::in_force).
    pub roster: Roster,
    /// What is left of each lease that has not run out, by the store's own clock.
    pub leases: BTreeMap<Epoch, Duration>,
    /// Whether an engine holds the store alone.
    pub is_held_alone: bool,
    /// Changes when a [visitor](Epoch::VISITOR) may have left rows.
    pub visits: u64,
}

impl Census {
    /// Whether the lease of `member` has run out.
    pub fn has_expired(&self, member: Epoch) -> bool {
        !self.leases.contains_key(&member)
    }

    /// Whether a node runs work, so that no engine may take the store alone.
    pub fn is_at_work(&self) -> bool {
        let mut members = self.roster.members.iter();
        members.any(|(id, member)| member.phase != NodePhase::Client && !self.has_expired(*id))
    }

    /// The members, the oldest first.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        let info = |(id, member): (&Epoch, &super::Member)| NodeInfo {
            id: id.0,
            name: member.name.clone(),
            build: member.build.clone(),
            phase: member.phase,
            shards: self.roster.shards_of(*id).map(|(shard, _)| shard).collect(),
            lease_left: self.leases.get(id).copied().unwrap_or_default(),
        };
        self.roster.members.iter().map(info).collect()
    }
}

/// One node of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct NodeInfo {
    /// A number that no other node has had. One that loses its lease joins again under another.
    pub id: u64,
    /// Its name.
    pub name: String,
    /// Its build.
    pub build: String,
    /// Where it stands.
    pub phase: NodePhase,
    /// The shards that it owns, of 64. An address is in the one that is its partition's remainder by that.
    pub shards: Vec<usize>,
    /// How long its lease lasts unless it is renewed. At zero, the others take its shards.
    pub lease_left: Duration,
}
