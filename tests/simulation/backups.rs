//! Backups of the running engine. Each must open, and hold all that was acknowledged before it.

use std::time::Duration;

use redrive::store::{FileStore, Store, copy};
use redrive::{Error, FileOptions};
use redrive_testkit::{FakeDisk, VirtualClock};

use super::application;
use super::clients::run_of;
use super::engines::Engines;
use super::ledger::{ACCOUNTS, Account, Notes, Tally};
use super::shop::Build;
use super::world::{Facts, Intent, Op, World};

pub struct Backup {
    disk: FakeDisk,
    /// The requests that had been acknowledged when it began, and how many sightings there were.
    acknowledged: Vec<Op>,
    sightings: usize,
}

async fn open(disk: &FakeDisk) -> FileStore {
    FileStore::open_on(disk.clone(), FileOptions::default().inline(true)).await.unwrap()
}

/// This is `Admin::backup` without its real file, whose thread no seed could repeat.
pub async fn take(engines: Engines, world: World) -> Result<(), Error> {
    world.pause(600).await;
    let backup = {
        let facts = world.facts();
        let acknowledged = (0..facts.requests.len()).filter(|op| facts.is_acknowledged(*op)).collect();
        Backup { disk: FakeDisk::new(0), acknowledged, sightings: facts.sightings.len() }
    };
    let moment = engines.any().admin().freeze().await?;
    world.pause(100).await;
    let target = open(&backup.disk).await;
    copy(moment, &target, |_| {}).await?;
    target.close().await?;
    backup.disk.restore_power();
    world.count("backups");
    world.facts().backups.push(backup);
    Ok(())
}

/// The engine that it opens has a world of its own, so what that does is no part of `facts`.
pub async fn check(backup: &Backup, facts: &Facts) {
    let world = World::new(0);
    world.facts().is_sealed = facts.is_sealed;
    world.facts().clock = Some(VirtualClock::at(facts.high_water));
    let builder = application::builder(&world, Build::New);
    let engine = builder.open_store(open(&backup.disk).await).await.unwrap();
    assert_eq!(engine.admin().verify(|_| {}).await.unwrap().damage, [""; 0], "a backup is damaged");

    let mut held = engine.state::<Tally>("all").inspect(|ops, _| ops.clone()).await.unwrap();
    held.extend(engine.records::<Notes>().get("all").await.unwrap().value.unwrap_or_default().0);
    for id in ACCOUNTS {
        let account = engine.entity::<Account>(id).inspect(|facts, _| facts.clone()).await.unwrap();
        held.extend(account.iter().map(|fact| fact.op));
        for seen in facts.sightings[..backup.sightings].iter().filter(|seen| seen.account == id) {
            let stored = account.get(seen.place as usize - 1).map(|fact| fact.nonce);
            assert_eq!(stored, Some(seen.nonce), "1: a backup lacks event {} of {id}", seen.place);
        }
    }
    let recorded = engine.admin().actions(None, usize::MAX).await.unwrap();
    for op in &backup.acknowledged {
        let is_held = match facts.requests[*op].0 {
            _ if facts.targets.contains_key(op) => {
                recorded.iter().any(|record| record.reason == Some(op.to_string()))
            }
            Intent::Book | Intent::Count | Intent::Note => held.contains(op),
            Intent::Start => run_of(&engine, *op).view().await.is_ok(),
            _ => continue,
        };
        assert!(is_held, "1: a backup lacks request {op}, {:?}", facts.requests[*op]);
    }
    engine.shutdown(Duration::ZERO).await.unwrap();
}
