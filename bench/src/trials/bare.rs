//! The baselines: the same work on redb alone, with its default settings, or on a plain file.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tokio::task::JoinSet;

use super::entities::Event;
use super::{IN_FLIGHT, hundred_bytes, random_id};
use crate::figures::Figures;

const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const VALUES: TableDefinition<&str, &str> = TableDefinition::new("values");

fn append(database: &Database, records: impl Iterator<Item = (u64, impl AsRef<[u8]>)>) -> Result<()> {
    let transaction = database.begin_write()?;
    let mut log = transaction.open_table(LOG)?;
    for (offset, record) in records {
        log.insert(offset, record.as_ref())?;
    }
    drop(log);
    Ok(transaction.commit()?)
}

pub fn ceiling(path: &Path, sagas: u64, records: &[Vec<u8>]) -> Result<Figures> {
    let (database, batches, began) = (Database::create(path)?, sagas.div_ceil(IN_FLIGHT), Instant::now());
    for (commit, record) in (0..).zip(records.iter().cycle().take(batches as usize * records.len())) {
        append(&database, (commit * IN_FLIGHT..(commit + 1) * IN_FLIGHT).map(|offset| (offset, record)))?;
    }
    Ok(Figures::default().with_rate(batches * IN_FLIGHT, began.elapsed()))
}

/// Writes 4 KiB and syncs it, `count` times. The bytes it replaces are already on the disk, so the
/// file system has no blocks to allocate and no new length to record.
pub fn sync(path: &Path, count: u64) -> Result<Figures> {
    const PAGES: u64 = 256;
    let mut page = [0; 4096];
    let mut file = File::create(path)?;
    for _ in 0..PAGES {
        file.write_all(&page)?;
    }
    file.sync_all()?;
    let mut latencies = Vec::new();
    for number in 0..count {
        fastrand::fill(&mut page);
        file.seek(SeekFrom::Start(number % PAGES * page.len() as u64))?;
        let began = Instant::now();
        file.write_all(&page)?;
        file.sync_data()?;
        latencies.push(began.elapsed());
    }
    Ok(Figures::default().with_rate(count, latencies.iter().sum()).with_latencies(latencies))
}

pub fn put(path: &Path, count: u64) -> Result<Figures> {
    let (database, batches, began) = (Database::create(path)?, count.div_ceil(IN_FLIGHT), Instant::now());
    for _ in 0..batches {
        let transaction = database.begin_write()?;
        let mut values = transaction.open_table(VALUES)?;
        for number in 0..IN_FLIGHT {
            values.insert(random_id().as_str(), hundred_bytes(number).as_str())?;
        }
        drop(values);
        transaction.commit()?;
    }
    Ok(Figures::default().with_rate(batches * IN_FLIGHT, began.elapsed()))
}

pub fn replay(path: &Path, count: u64) -> Result<Figures> {
    let events =
        (0..count).map(|number| (number, serde_json::to_vec(&Event::sample(number)).unwrap_or_default()));
    append(&Database::create(path)?, events)?;
    let (database, began, mut balance) = (Database::open(path)?, Instant::now(), 0);
    for entry in database.begin_read()?.open_table(LOG)?.range(..)? {
        let Event::Deposited { cents, .. } = serde_json::from_slice(entry?.1.value())?;
        balance += cents;
    }
    ensure!(balance == count, "events were lost");
    Ok(Figures::default().with_rate(count, began.elapsed()))
}

/// A tokio sleep for each millisecond, and then a commit of one record.
pub async fn lateness(path: &Path, count: u64) -> Result<Figures> {
    let (database, first, mut ticks) =
        (Arc::new(Database::create(path)?), Instant::now() + Duration::from_millis(500), JoinSet::new());
    for number in 0..count {
        let (database, due) = (database.clone(), first + Duration::from_millis(number));
        ticks.spawn(async move {
            tokio::time::sleep_until(due.into()).await;
            tokio::task::spawn_blocking(move || {
                append(&database, [(number, hundred_bytes(number))].into_iter())
            })
            .await??;
            anyhow::Ok(due.elapsed())
        });
    }
    Ok(Figures::default().with_latencies(ticks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?))
}
