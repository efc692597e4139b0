//! The expiry of records.
//!
//! A record that has not changed for its lifetime is deleted, which those who follow its type's changes
//! see. After another lifetime its stream is removed, once the type's floor covers its revision.

use std::collections::BTreeMap;

use futures::future::{BoxFuture, join_all};
use parking_lot::RwLock;
use redrive_core::expiry::{Pass, Sweep, check_outage};
use redrive_core::query::id_range;
use redrive_core::rows::{self, Space};
use redrive_core::scan::{Damage, Scan};
use redrive_core::store::{Head, KeyRange, KeyReader, Marks, Reader, Row, RowChange, StoreError};
use redrive_core::{Address, Error, Kind, revision, wire};

use crate::RecordKind;
use crate::record::Expire;

/// For each type, the revision that a record with no stream is at.
#[derive(Debug, Default)]
pub(crate) struct Floors(RwLock<Loaded>);

#[derive(Debug, Default)]
struct Loaded {
    by_type: BTreeMap<String, u64>,
    /// Why a floor could not be read. It may be that of any type which has none here.
    damage: Option<StoreError>,
}

fn decode(row: &Row) -> Result<(String, u64), StoreError> {
    let mut key = KeyReader::new(&row.key);
    key.byte()?;
    Ok((key.text()?, revision::decode_floor(&row.value)?))
}

impl Floors {
    /// They count in every later build, whether or not its records expire.
    pub(crate) async fn load(&self, store: &dyn Reader) -> Result<(), StoreError> {
        let loaded = RwLock::new(Loaded::default());
        let on_damage = |(Damage::Row(error) | Damage::Stretch(error))| loaded.write().damage = Some(error);
        let mut scan =
            Scan::rows(store, KeyRange::prefix(&rows::key(Space::Floor))).passing_damage(&on_damage);
        while let Some(row) = scan.next().await? {
            match decode(&row) {
                Ok((name, floor)) => _ = loaded.write().by_type.insert(name, floor),
                Err(error) => on_damage(Damage::Row(error)),
            }
        }
        let Loaded { by_type, damage } = std::mem::take(&mut *loaded.write());
        self.0.write().damage = damage;
        by_type.iter().for_each(|(name, floor)| self.lift(name, *floor));
        Ok(())
    }

    /// Notes that the floor on disk is at least this. It never falls.
    pub(crate) fn lift(&self, name: &str, floor: u64) {
        let mut loaded = self.0.write();
        let known = loaded.by_type.entry(name.to_owned()).or_default();
        *known = floor.max(*known);
    }

    pub(crate) fn of(&self, kind: &Kind) -> Result<u64, StoreError> {
        let loaded = self.0.read();
        match loaded.by_type.get(kind.name()) {
            Some(floor) => Ok(*floor),
            None => loaded.damage.clone().map_or(Ok(0), Err),
        }
    }

    /// The floor is on disk before any record counts from it.
    async fn raise(&self, kind: &Kind, floor: u64, pass: &Pass) -> Result<(), Error> {
        if floor > self.of(kind)? {
            let key = rows::key(Space::Floor).text(kind.name());
            pass.commit(vec![RowChange::Put(key.into(), wire::encode(&floor))]).await?;
            self.lift(kind.name(), floor);
        }
        Ok(())
    }
}

/// The records of one type.
#[derive(Debug)]
pub struct RecordSweep {
    /// The type.
    pub kind: Kind,
    /// The node's family of records.
    pub records: RecordKind,
}

struct Expired {
    address: Address,
    revision: u64,
    is_deleted: bool,
}

impl Sweep for RecordSweep {
    fn subject(&self) -> String {
        self.kind.to_string()
    }

    fn sweep<'a>(&'a self, pass: &'a Pass) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let node = pass.node();
            let mut scan =
                pass.passing_damage(Scan::heads(node.reader(), id_range(&self.kind, "", None), None));
            let select = |(address, head): (Address, Head)| {
                let (revision, is_deleted) =
                    (revision::of_head(&address, &head)?, head.marks.contains(Marks::DELETED));
                Ok(pass.has_expired(head.updated).then_some(Expired { address, revision, is_deleted }))
            };
            loop {
                let expired = pass.next_batch(&mut scan, select).await?;
                if expired.is_empty() {
                    return Ok(());
                }
                if let Some(floor) =
                    expired.iter().filter(|record| record.is_deleted).map(|record| record.revision).max()
                {
                    self.records.floors.raise(&self.kind, floor, pass).await?;
                }
                let calls =
                    expired.iter().map(|record| node.call_stored(&record.address, Expire(record.revision)));
                check_outage(join_all(calls).await)?;
            }
        })
    }
}
