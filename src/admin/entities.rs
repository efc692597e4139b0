//! Listing and showing entities, durable states and records.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};

use redrive_core::scan::Scan;
use redrive_core::snapshot;
use redrive_core::store::{Event, Head, Marks};

use super::{Admin, Filter, Source};
use crate::{Address, Error, Family, Kind, Payload, SnapshotSelection, Timestamp};

const FAMILIES: &[Family] = &[Family::Entity, Family::State, Family::Record];

/// An entity, a durable state or a record in a listing.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct EntitySummary {
    /// Its type and id.
    pub address: Address,
    /// The number of its last event, which for a state or a record is its revision.
    pub sequence: u64,
    /// When it was first written.
    pub started: Timestamp,
    /// When it was last written.
    pub updated: Timestamp,
}

impl EntitySummary {
    fn new(address: Address, head: &Head) -> Result<Self, Error> {
        let sequence = redrive_core::revision::of_head(&address, head)?;
        Ok(Self { address, sequence, started: head.created, updated: head.updated })
    }
}

/// What is stored of an entity, a durable state or a record.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct EntityDetail {
    /// Its address, numbering and age.
    pub summary: EntitySummary,
    /// Whether it has been deleted or erased.
    pub deleted: bool,
    /// The latest of its stored events, oldest first. A state or a record has one: its value.
    #[serde(serialize_with = "redrive_core::as_json::serialize")]
    pub events: Vec<Event>,
    /// How many stored events come before those.
    pub earlier_events: u64,
    /// Its latest snapshot, and the number of the last event in that.
    #[serde(serialize_with = "redrive_core::as_json::serialize")]
    pub snapshot: Option<(u64, Payload)>,
}

impl Admin {
    /// Up to `limit` entities, durable states and records that pass `filter` and are not deleted,
    /// by address, after the one at `after`.
    pub async fn entities(
        &self,
        filter: &Filter,
        after: Option<&Address>,
        limit: usize,
    ) -> Result<Vec<EntitySummary>, Error> {
        let summarise = |address, head| EntitySummary::new(address, &head);
        self.page(filter, FAMILIES, after, limit, summarise).await
    }

    /// How many of [those](Self::entities) pass `filter`, by type. It reads the head of each.
    pub async fn count_entities(&self, filter: &Filter) -> Result<BTreeMap<Kind, u64>, Error> {
        let mut counts = BTreeMap::new();
        let count = |address: Address, _| {
            *counts.entry(address.kind().clone()).or_default() += 1;
            Ok(ControlFlow::Continue(()))
        };
        filter.walk(&*self.reader().await?, FAMILIES, None, count).await?;
        Ok(counts)
    }

    /// One entity, durable state or record, with its last `events` events.
    pub async fn entity(&self, address: &Address, events: usize) -> Result<EntityDetail, Error> {
        let store = self.reader().await?;
        let head = store.head(address).await?.ok_or_else(|| Error::not_found(address))?;
        let skipped = head.sequence.saturating_sub(events as u64).max(head.trimmed);
        let found = Scan::events(&*store, address, skipped + 1..=head.sequence).take(events).await?;
        let snapshot = snapshot::load(&*store, address, SnapshotSelection::LATEST).await?;
        Ok(EntityDetail {
            summary: EntitySummary::new(address.clone(), &head)?,
            deleted: head.marks.contains(Marks::DELETED),
            events: found,
            earlier_events: skipped - head.trimmed,
            snapshot: snapshot.map(|snapshot| (snapshot.sequence, snapshot.state)),
        })
    }

    /// Those of an entity's events with these numbers that are stored, oldest first.
    pub async fn events(
        &self,
        address: &Address,
        sequences: RangeInclusive<u64>,
    ) -> Result<Vec<Event>, Error> {
        Ok(Scan::events(&*self.reader().await?, address, sequences).take(usize::MAX).await?)
    }

    /// An entity's state, and the number of the last event in it. The engine replays it, and does not wake the entity.
    ///
    /// That takes the application's code, so it is `None` if this [reaches no engine](Self::health), or one of release 1.
    pub async fn state(&self, entity: &Address) -> Result<Option<(u64, Payload)>, Error> {
        match &self.source {
            Source::Engine(link) => link.node().await?.replay_state(entity).await.map(Some),
            Source::Socket(client) => client.state(entity).await,
            Source::Store(_) => Ok(None),
        }
    }
}
