//! The trials. Each runs in a process of its own, and checks every result that it times.

mod bare;
mod cluster;
pub mod console;
mod counted;
mod entities;
mod far;
mod operating;
mod postgres;
mod repairs;
mod sagas;
mod signals;
mod soak;
mod throttles;
mod timers;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use redrive::FileOptions;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::figures::Figures;

/// The runner knows by these words that an earlier commit lacks a trial, so they must not change.
pub const NO_SUCH_TRIAL: &str = "there is no trial called";

const IN_FLIGHT: u64 = 256;
const MILLION: u64 = 1_000_000;

pub struct Setup {
    /// Shared by the trials of one run of the benchmark.
    pub dir: PathBuf,
    pub shrink: u64,
    pub postgres: Option<String>,
}

impl Setup {
    fn count(&self, full: u64) -> u64 {
        full.div_ceil(self.shrink)
    }
}

pub async fn run(trial: &str, setup: &Setup) -> Result<Figures> {
    if let Some(count) = trial.strip_prefix("stall-") {
        let _running = sagas::stall(&setup.dir.join("million"), count.parse()?).await?;
        // No destructor runs, so the file is left as a kill leaves it.
        std::process::exit(0);
    }
    let scratch = tempfile::tempdir_in(&setup.dir)?;
    let (empty, million, events) =
        (&*scratch.path().join("store"), &*setup.dir.join("million"), &*setup.dir.join("events"));
    let count = |full| setup.count(full);
    let tenth = &*setup.dir.join("tenth");
    let (trial, url) = match (trial.strip_suffix("-far"), &setup.postgres) {
        (Some(trial), Some(url)) => (trial, Some(far::url(url)?)),
        (_, url) => (trial, url.clone()),
    };
    let server = || url.as_deref().context("this trial needs --postgres");
    match trial {
        "saga-256" => sagas::standard(empty, count(10_000), count(100_000), IN_FLIGHT).await,
        "saga-2048" => sagas::standard(empty, count(10_000), count(100_000), 2048).await,
        "saga-2048-unqueued" => sagas::unqueued(empty, count(10_000), count(100_000), 2048).await,
        "saga-in-memory" => sagas::in_memory(count(10_000), count(100_000)).await,
        "saga-1" => sagas::standard(empty, count(200), count(2000), 1).await,
        "bare-sync" => bare::sync(empty, count(8000)),
        "saga-scheduled" => sagas::scheduled(empty, count(10_000), count(100_000)).await,
        "fill" => sagas::fill(million, count(MILLION)).await,
        // The long warm-up fills the index's overlay, so that flushing is in full swing.
        "saga-million" => sagas::standard(million, count(100_000), count(100_000), IN_FLIGHT).await,
        "saga-forget" => sagas::forgetting(empty, count(100_000)).await,
        "redrive-alone" => sagas::redrive(empty, count(10_000), false).await,
        "redrive-million" => sagas::redrive(million, count(10_000), false).await,
        "redrive-million-killed" => sagas::redrive(million, count(10_000), true).await,
        "sleeping" => sagas::sleeping(empty, count(MILLION)).await,
        "throttled-1024" => throttles::standard(empty, count(10_000), count(100_000), 1024).await,
        "throttled-64" => throttles::standard(empty, count(10_000), count(100_000), 64).await,
        "queued-100k" => throttles::queue(&setup.dir.join("queued-100k"), count(100_000)).await,
        "queued-million" => throttles::queue(&setup.dir.join("queued-million"), count(MILLION)).await,
        "reopen-100k" => throttles::reopen(&setup.dir.join("queued-100k"), count(10_000)).await,
        "reopen-million" => throttles::reopen(&setup.dir.join("queued-million"), count(10_000)).await,
        "due-100k" => throttles::come_due(empty, count(100_000)).await,
        "due-million" => throttles::come_due(empty, count(MILLION)).await,
        "unclaimed-100k" => signals::unclaimed(empty, count(100_000)).await,
        "unclaimed-million" => signals::unclaimed(empty, count(MILLION)).await,
        "index-100k" => repairs::fill(&setup.dir.join("index-100k"), count(100_000)).await,
        "index-million" => repairs::fill(&setup.dir.join("index-million"), count(MILLION)).await,
        "look-up-100k" => repairs::look_up(&setup.dir.join("index-100k"), count(100_000)).await,
        "look-up-million" => repairs::look_up(&setup.dir.join("index-million"), count(MILLION)).await,
        "amend-100k" => repairs::amend_all(&setup.dir.join("index-100k"), count(100_000)).await,
        "amend-million" => repairs::amend_all(&setup.dir.join("index-million"), count(MILLION)).await,
        "for-each-10k" => sagas::for_each(empty, count(10_000)).await,
        "for-each-100k" => sagas::for_each(empty, count(100_000)).await,
        "ceiling" => bare::ceiling(empty, count(100_000), &sagas::records().await?),
        "fill-tenth" => sagas::fill(tenth, count(100_000)).await,
        "list-stuck-100k" => operating::list_stuck(tenth).await,
        "list-stuck-million" => operating::list_stuck(million).await,
        "console-100k" => console::pages(empty, count(100_000)).await,
        "console-million" => console::pages(empty, count(MILLION)).await,
        "saga-during-backup" => operating::backup(million, empty, count(20_000)).await,
        "postgres-256" => postgres::standard(server()?, count(30_000)).await,
        "postgres-forget" => postgres::forgetting(server()?, count(40_000)).await,
        "node-256" => cluster::standard(server()?, 1, count(20_000), IN_FLIGHT).await,
        "node-1" => cluster::standard(server()?, 1, count(500), 1).await,
        "nodes-256" => cluster::standard(server()?, 3, count(15_000), IN_FLIGHT).await,
        "node-patient" => cluster::patient(server()?, 1, count(2500)).await,
        "nodes-patient" => cluster::patient(server()?, 3, count(5000)).await,
        "nodes-ask" => cluster::ask(server()?, count(500)).await,
        "nodes-idle" => cluster::idle(server()?, count(15)).await,
        "nodes-unvacuumed" => cluster::unvacuumed(server()?, count(300)).await,
        "bare-postgres" => postgres::bare(server()?, count(100_000)).await,
        "entity-256" => entities::hot(empty, count(200_000), IN_FLIGHT).await,
        "entity-1" => entities::hot(empty, count(3000), 1).await,
        "record-put" => entities::put(empty, count(100_000)).await,
        "bare-put" => bare::put(empty, count(100_000)),
        "write-events" => entities::write_events(events, count(MILLION)).await,
        "replay" => entities::replay(events, count(MILLION)).await,
        "bare-replay" => bare::replay(empty, count(MILLION)),
        "timer-lateness" => timers::lateness(empty, count(3000)).await,
        "bare-lateness" => bare::lateness(empty, count(3000)).await,
        "timers-100k" => timers::pending(empty, count(100_000), FileOptions::default()).await,
        "timers-million" => timers::pending(empty, count(MILLION), FileOptions::default()).await,
        "timers-100k-8mb" => timers::pending(empty, count(100_000), small_cache()).await,
        "timers-million-8mb" => timers::pending(empty, count(MILLION), small_cache()).await,
        "timer-backlog" => timers::backlog(empty, count(100_000)).await,
        "soak-file" => soak::file(empty, count(3000)).await,
        "soak-postgres" => soak::postgres(server()?, count(3000)).await,
        _ => bail!("{NO_SUCH_TRIAL} {trial:?}"),
    }
}

/// A hundred thousand timers or runs fill this cache, and do not fill the default.
fn small_cache() -> FileOptions {
    FileOptions::default().cache_bytes(8 << 20)
}

/// 32 hex digits, as a UUID has.
fn random_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

fn hundred_bytes(number: u64) -> String {
    // Padding by `format!` takes long enough to show in the figures.
    let digits = number.to_string();
    "x".repeat(100 - digits.len()) + &digits
}

/// The space that the file takes, which for a sparse file is less than its length.
fn bytes_on_disk(path: &Path) -> Result<f64> {
    let metadata = std::fs::metadata(path)?;
    #[cfg(unix)]
    return Ok(std::os::unix::fs::MetadataExt::blocks(&metadata) as f64 * 512.0);
    #[cfg(not(unix))]
    return Ok(metadata.len() as f64);
}

/// Makes `count` calls, `callers` at a time, and returns their rate and their latencies.
async fn load<F>(count: u64, callers: u64, call: impl Fn(u64) -> F + Send + Sync + 'static) -> Result<Figures>
where
    F: Future<Output = Result<()>> + Send,
{
    let (shared, mut tasks, began) = (Arc::new((call, AtomicU64::new(0))), JoinSet::new(), Instant::now());
    // A sample keeps the benchmark's own memory out of the figures for a million calls.
    let stride = count.div_ceil(100_000).max(1);
    for _ in 0..callers {
        let (shared, mut submitted) = (shared.clone(), Instant::now());
        tasks.spawn(async move {
            let mut latencies: Vec<Duration> = Vec::new();
            loop {
                let number = shared.1.fetch_add(1, Ordering::Relaxed);
                if number >= count {
                    return anyhow::Ok(latencies);
                }
                shared.0(number).await?;
                let now = Instant::now();
                latencies.extend(number.is_multiple_of(stride).then(|| now - submitted));
                submitted = now;
            }
        });
    }
    let latencies = tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(Figures::default().with_rate(count, began.elapsed()).with_latencies(latencies.concat()))
}

/// Makes `count` calls at even intervals, whether or not the earlier ones have returned. Each
/// latency counts from the instant when the call was due, so a stall shows in every call it delays.
async fn on_schedule<F>(
    count: u64,
    per_second: f64,
    call: impl Fn(u64) -> F + Send + 'static,
) -> Result<Figures>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(count as usize);
    // A thread sets the pace, because tokio's timers would bunch the calls of each millisecond.
    let pacer = tokio::task::spawn_blocking(move || {
        let began = Instant::now();
        for number in 0..count {
            let due = began + Duration::from_secs_f64(number as f64 / per_second);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let (returned, sender) = (call(number), sender.clone());
            tokio::spawn(async move { sender.send(returned.await.map(|()| due.elapsed())).await });
        }
        began
    });
    let began = pacer.await?;
    let mut latencies = Vec::new();
    while let Some(latency) = receiver.recv().await {
        latencies.push(latency?);
    }
    ensure!(latencies.len() as u64 == count, "a call panicked");
    Ok(Figures::default().with_rate(count, began.elapsed()).with_latencies(latencies))
}
