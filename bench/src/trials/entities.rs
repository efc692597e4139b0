//! A hot entity, records, and a long replay.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redrive::{Context, Effect, Engine, Entity, EntityOptions, FileOptions, Record, Snapshots};
use serde::{Deserialize, Serialize};

use super::{IN_FLIGHT, bytes_on_disk, counted, hundred_bytes, load, random_id};
use crate::figures::Figures;

#[derive(Serialize, Deserialize)]
pub enum Event {
    Deposited { cents: u64, note: String },
}

impl Event {
    pub fn sample(number: u64) -> Self {
        Self::Deposited { cents: 1, note: format!("{number:x>64}") }
    }
}

pub struct Account<const SNAPSHOTS: bool>;

impl<const SNAPSHOTS: bool> Entity for Account<SNAPSHOTS> {
    const NAME: &str = "account";
    type Command = u64;
    type Event = Event;
    type State = u64;
    type Reply = u64;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &u64, number: u64) -> Effect<Self> {
        cx.persist(Event::sample(number)).reply_with(|balance| *balance)
    }

    fn apply(balance: &mut u64, Event::Deposited { cents, .. }: &Event) {
        *balance += cents;
    }

    fn options() -> EntityOptions<Self> {
        EntityOptions::default().snapshots(if SNAPSHOTS { Snapshots::default() } else { Snapshots::never() })
    }
}

async fn deposit<const SNAPSHOTS: bool>(path: &Path, count: u64, callers: u64) -> Result<Figures> {
    let (engine, commits) = counted::open(Engine::builder().entity(Account::<SNAPSHOTS>), path).await?;
    let account = engine.entity::<Account<SNAPSHOTS>>("hot");
    let caller = account.clone();
    let figures = load(count, callers, move |number| {
        let account = caller.clone();
        async move { Ok(account.ask(number).await.map(drop)?) }
    });
    let figures = figures.await?.with("commits_each", commits.take() / count as f64);
    ensure!(account.inspect(|balance, _| *balance).await? == count, "deposits were lost");
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures.with("file_mb", bytes_on_disk(path)? / 1e6))
}

pub async fn hot(path: &Path, count: u64, callers: u64) -> Result<Figures> {
    deposit::<true>(path, count, callers).await
}

pub async fn write_events(path: &Path, count: u64) -> Result<Figures> {
    deposit::<false>(path, count, IN_FLIGHT).await
}

pub async fn replay(path: &Path, count: u64) -> Result<Figures> {
    // The bare side has only just written its file, so the system's cache must hold this one too.
    std::io::copy(&mut std::fs::File::open(path)?, &mut std::io::sink())?;
    // Neither side checks the file's pages, so redb's own cache starts empty for both.
    let engine = Engine::builder()
        .entity(Account::<false>)
        .file_options(FileOptions::default().check_integrity(false))
        .open(path)
        .await?;
    let began = Instant::now();
    ensure!(
        engine.entity::<Account<false>>("hot").inspect(|balance, _| *balance).await? == count,
        "events were lost"
    );
    let figures = Figures::default().with_rate(count, began.elapsed());
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}

#[derive(Serialize, Deserialize)]
struct Note(String);

impl Record for Note {
    const NAME: &str = "note";
}

pub async fn put(path: &Path, count: u64) -> Result<Figures> {
    let (engine, commits) = counted::open(Engine::builder(), path).await?;
    let notes = engine.records::<Note>();
    let figures = load(count, IN_FLIGHT, move |number| {
        let notes = notes.clone();
        async move {
            ensure!(
                notes.put(&random_id(), &Note(hundred_bytes(number)), 0).await? == 1,
                "a new record has revision 1"
            );
            Ok(())
        }
    });
    let figures = figures.await?.with("commits_each", commits.take() / count as f64);
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures.with("file_mb", bytes_on_disk(path)? / 1e6))
}
