//! Several nodes on one store in memory.

use std::collections::BTreeMap;
use std::future::{pending, ready};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Content, MemoryStore};
use crate::store::{Census, Cluster, Epoch, Roster, StoreError, StoreFuture, Verdicts, Write};

/// How long a lease lasts once nobody keeps it, as on PostgreSQL by default.
const LEASE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub(super) struct Nodes {
    roster: Option<Roster>,
    seats: BTreeMap<Epoch, Seat>,
    pub(super) visits: u64,
}

/// What is kept for one member.
#[derive(Clone, Debug)]
struct Seat {
    /// Not set while its lease is being kept.
    expires: Option<Instant>,
    packets: Vec<Vec<u8>>,
    bell: Arc<Notify>,
}

impl Seat {
    fn lease_left(&self) -> Option<Duration> {
        let left = self.expires.map_or(LEASE, |expires| expires.saturating_duration_since(Instant::now()));
        (!left.is_zero()).then_some(left)
    }
}

impl Content {
    pub(super) fn census(&self) -> Census {
        let seats = self.nodes.seats.iter();
        Census {
            roster: Roster::in_force(self.nodes.roster.clone(), self.position.epoch),
            leases: seats.filter_map(|(member, seat)| Some((*member, seat.lease_left()?))).collect(),
            is_held_alone: self.lease.strong_count() > 0,
            visits: self.nodes.visits,
        }
    }

    pub(super) fn may_write(&self, writers: &[Epoch]) -> bool {
        match self.nodes.roster.as_ref().filter(|roster| roster.version == self.position.epoch) {
            Some(roster) => {
                let live = roster.writers();
                writers.iter().all(|writer| live.contains(writer))
            }
            None => writers.iter().all(|writer| *writer == self.position.epoch),
        }
    }
}

/// Lets a lease begin to run out when it is dropped.
struct Keeping<'a>(&'a MemoryStore, Epoch);

impl Drop for Keeping<'_> {
    fn drop(&mut self) {
        if let Some(seat) = self.0.content.lock().nodes.seats.get_mut(&self.1) {
            seat.expires = Some(Instant::now() + LEASE);
        }
    }
}

#[doc(hidden)]
impl Cluster for MemoryStore {
    fn census(&self) -> StoreFuture<'_, Census> {
        Box::pin(ready(Ok(self.content.lock().census())))
    }

    fn amend(&self, seen: Epoch, roster: Roster) -> StoreFuture<'_, bool> {
        let mut content = self.content.lock();
        if content.position.epoch != seen || content.lease.strong_count() > 0 {
            return Box::pin(ready(Ok(false)));
        }
        content.position.epoch = roster.version;
        let seats = &mut content.nodes.seats;
        seats.retain(|member, _| roster.members.contains_key(member));
        for member in roster.members.keys().filter(|member| **member > seen) {
            let expires = Some(Instant::now() + LEASE);
            seats.insert(*member, Seat { expires, packets: Vec::new(), bell: Arc::default() });
        }
        content.nodes.roster = Some(roster);
        Box::pin(ready(Ok(true)))
    }

    fn keep_lease(&self, member: Epoch) -> StoreFuture<'_, ()> {
        match self.content.lock().nodes.seats.get_mut(&member) {
            Some(seat) if seat.lease_left().is_some() => seat.expires = None,
            _ => return Box::pin(ready(Err(StoreError::Fenced))),
        }
        let keeping = Keeping(self, member);
        Box::pin(async move {
            let _keeping = keeping;
            pending().await
        })
    }

    fn commit_for(&self, writers: Vec<Epoch>, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        let mut content = self.content.lock();
        if !content.may_write(&writers) {
            return Box::pin(ready(Err(StoreError::Fenced)));
        }
        let verdicts = writers.into_iter().zip(writes).map(|(writer, write)| content.write(writer, write));
        Box::pin(ready(Ok(verdicts.collect())))
    }

    fn post(&self, packets: Vec<(Epoch, Vec<u8>)>) -> StoreFuture<'_, ()> {
        let mut content = self.content.lock();
        for (member, packet) in packets {
            if let Some(seat) = content.nodes.seats.get_mut(&member) {
                seat.packets.push(packet);
                seat.bell.notify_one();
            }
        }
        Box::pin(ready(Ok(())))
    }

    fn collect(&self, member: Epoch) -> StoreFuture<'_, Vec<Vec<u8>>> {
        Box::pin(async move {
            loop {
                let bell = match self.content.lock().nodes.seats.get_mut(&member) {
                    None => return Err(StoreError::Fenced),
                    Some(seat) if seat.packets.is_empty() => seat.bell.clone(),
                    Some(seat) => return Ok(std::mem::take(&mut seat.packets)),
                };
                bell.notified().await;
            }
        })
    }
}
