//! The standard saga: three steps that return the 100 bytes they are given, under random ids.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redrive::admin::Filter;
use redrive::store::{FileOptions, FileStore, MemoryStore, Reader, Store};
use redrive::{Builder, Engine, Limit, Outcome, Plan, Saga, SagaOptions, Status, StepContext, StepError};
use tokio::sync::Semaphore;

use super::counted::{self, Counter};
use super::{IN_FLIGHT, bytes_on_disk, hundred_bytes, load, on_schedule, random_id};
use crate::figures::{Figures, cpu_time};

const STEPS: u32 = 3;
const RETENTION: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Standard<const FORGET: bool> {
    /// Makes the first step wait for ever.
    stall: bool,
    /// Gets a permit each time the last step runs.
    last_steps: Option<Arc<Semaphore>>,
}

impl<const FORGET: bool> Standard<FORGET> {
    #[expect(clippy::ptr_arg, reason = "a step takes the saga's data as it is")]
    async fn echo(&self, _: &StepContext, text: &String) -> Result<String, StepError> {
        if self.stall {
            std::future::pending::<()>().await;
        }
        Ok(text.clone())
    }
}

impl<const FORGET: bool> Saga for Standard<FORGET> {
    const NAME: &str = "standard";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("one", Self::echo).keep(|text, output| *text = output);
        plan.step("two", Self::echo).keep(|text, output| *text = output);
        plan.step("three", async |saga: &Self, cx: &StepContext, text: &String| {
            saga.last_steps.iter().for_each(|count| count.add_permits(1));
            saga.echo(cx, text).await
        })
        .keep(|text, output| *text = output);
    }

    fn options() -> SagaOptions<Self> {
        if FORGET { SagaOptions::default().forget_after(RETENTION) } else { SagaOptions::default() }
    }
}

pub fn run_one<S: Saga<Input = String, Data = String>>(
    engine: &Engine,
    number: u64,
) -> impl Future<Output = Result<()>> + Send + use<S> {
    let (run, input) = (engine.saga::<S>(random_id()), hundred_bytes(number));
    async move {
        run.start(input.clone()).await?;
        ensure!(run.outcome().await? == Outcome::Completed(input), "a run gave the wrong result");
        Ok(())
    }
}

pub async fn run_many<S: Saga<Input = String, Data = String>>(
    engine: &Engine,
    commits: &Counter,
    count: u64,
    callers: u64,
) -> Result<Figures> {
    let engine = engine.clone();
    commits.take();
    let cpu_before = cpu_time();
    let figures = load(count, callers, move |number| run_one::<S>(&engine, number));
    let figures = figures.await?.with_cpu_since(cpu_before, count).with_cpu_per_step(STEPS);
    Ok(figures.with("commits_each", commits.take() / count as f64))
}

/// Starts `count` runs, and does not wait for their outcomes.
pub async fn start_many<S: Saga<Input = String>>(engine: &Engine, count: u64) -> Result<Figures> {
    let engine = engine.clone();
    load(count, IN_FLIGHT, move |number| {
        let run = engine.saga::<S>(random_id());
        async move { Ok(run.start(hundred_bytes(number)).await.map(drop)?) }
    })
    .await
}

pub async fn standard(path: &Path, warm_up: u64, count: u64, callers: u64) -> Result<Figures> {
    standard_on(Engine::builder(), path, warm_up, count, callers).await
}

/// With a step permit for each caller, so that no step queues.
pub async fn unqueued(path: &Path, warm_up: u64, count: u64, callers: u64) -> Result<Figures> {
    standard_on(Engine::builder().limit(Limit::Steps, callers as usize), path, warm_up, count, callers).await
}

async fn standard_on(
    builder: Builder,
    path: &Path,
    warm_up: u64,
    count: u64,
    callers: u64,
) -> Result<Figures> {
    let (engine, commits) = counted::open(builder.saga(Standard::<false>::default()), path).await?;
    run_many::<Standard<false>>(&engine, &commits, warm_up, callers).await?;
    let figures = run_many::<Standard<false>>(&engine, &commits, count, callers).await?;
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures.with("file_mb", bytes_on_disk(path)? / 1e6))
}

/// Runs arrive on a schedule, at half the top rate. That rate is measured first, on another store.
pub async fn scheduled(path: &Path, warm_up: u64, count: u64) -> Result<Figures> {
    let top_rate = standard(&path.with_extension("top"), warm_up, count, IN_FLIGHT).await?.0["per_second"];
    let (engine, commits) = counted::open(Engine::builder().saga(Standard::<false>::default()), path).await?;
    run_many::<Standard<false>>(&engine, &commits, warm_up, IN_FLIGHT).await?;
    let starter = engine.clone();
    let figures =
        on_schedule(count, top_rate / 2.0, move |number| run_one::<Standard<false>>(&starter, number))
            .await?;
    let commits_each = commits.take() / count as f64;
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures.with("commits_each", commits_each).with("top_per_second", top_rate))
}

pub async fn in_memory(warm_up: u64, count: u64) -> Result<Figures> {
    let builder = Engine::builder().saga(Standard::<false>::default());
    let (engine, commits) = counted::open_on(builder, MemoryStore::new()).await?;
    run_many::<Standard<false>>(&engine, &commits, warm_up, IN_FLIGHT).await?;
    run_many::<Standard<false>>(&engine, &commits, count, IN_FLIGHT).await
}

/// What each of a standard run's four commits stores: its address and its journal entries.
pub async fn records() -> Result<Vec<Vec<u8>>> {
    let store = MemoryStore::new();
    let engine = Engine::builder().saga(Standard::<false>::default()).open_store(store.clone()).await?;
    let run = engine.saga::<Standard<false>>(random_id());
    run.start(hundred_bytes(0)).await?;
    run.outcome().await?;
    let events = (&store as &dyn Reader).events(run.address(), 1..=u64::MAX, usize::MAX).await?.items;
    let address = [run.address().kind().name(), run.address().id()].concat();
    // The events of one commit share their time.
    let records = Vec::from_iter(events.chunk_by(|one, next| one.time == next.time).map(|commit| {
        let entries = commit.iter().flat_map(|event| event.data.payload.bytes());
        address.as_bytes().iter().chain(entries).copied().collect()
    }));
    ensure!(records.len() == 4, "a standard run no longer takes four commits");
    Ok(records)
}

pub async fn fill(path: &Path, count: u64) -> Result<Figures> {
    Ok(standard(path, 1, count - 1, IN_FLIGHT)
        .await?
        .with("bytes_per_run", bytes_on_disk(path)? / count as f64))
}

pub async fn forgetting(path: &Path, count: u64) -> Result<Figures> {
    let (engine, commits) = counted::open(Engine::builder().saga(Standard::<true>::default()), path).await?;
    run_many::<Standard<true>>(&engine, &commits, count, IN_FLIGHT).await?;
    let halfway = bytes_on_disk(path)?;
    let figures = run_many::<Standard<true>>(&engine, &commits, count, IN_FLIGHT).await?;
    let (end, left) =
        (bytes_on_disk(path)?, engine.admin().runs(&Filter::default(), None, count as usize).await?.len());
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures.with("file_mb", end / 1e6).with("file_growth", end / halfway).with("runs_left", left as f64))
}

/// Leaves `count` runs with their first step started and unconfirmed.
pub async fn stall(path: &Path, count: u64) -> Result<Engine> {
    let builder = Engine::builder()
        .saga(Standard::<false> { stall: true, last_steps: None })
        .limit(Limit::Steps, count as usize);
    let engine = builder.file_options(FileOptions::default().check_integrity(false)).open(path).await?;
    start_many::<Standard<false>>(&engine, count).await?;
    Ok(engine)
}

/// Times an `open` until `count` unconfirmed runs have finished. After a kill that includes redb's
/// repair, which reads the whole file; after a shutdown the integrity check is timed apart.
pub async fn redrive(path: &Path, count: u64, killed: bool) -> Result<Figures> {
    let mut figures = Figures::default();
    if killed {
        let mut victim = Command::new(std::env::current_exe()?);
        victim.args(["--trial", &format!("stall-{count}"), "--dir"]).arg(path.parent().unwrap_or(path));
        ensure!(victim.status()?.success(), "the runs could not be started");
    } else {
        stall(path, count).await?.shutdown(Duration::ZERO).await?;
        let began = Instant::now();
        FileStore::open(path, FileOptions::default()).await?.close().await?;
        figures = figures.with_time("check_ms", began.elapsed());
    }
    let (last_steps, began) = (Arc::new(Semaphore::new(0)), Instant::now());
    let builder =
        Engine::builder().saga(Standard::<false> { stall: false, last_steps: Some(last_steps.clone()) });
    let engine = builder.file_options(FileOptions::default().check_integrity(killed)).open(path).await?;
    figures = figures.with_time("open_ms", began.elapsed());
    drop(last_steps.acquire_many(count as u32).await?);
    while !engine.admin().runs(&Filter::default().status(Status::Running), None, 1).await?.is_empty() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    figures = figures.with_time("total_ms", began.elapsed());
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}

pub(super) struct Sleeper;

impl Saga for Sleeper {
    const NAME: &str = "sleeper";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.sleep("a day", Duration::from_hours(24));
    }
}

pub async fn sleeping(path: &Path, count: u64) -> Result<Figures> {
    let engine = Engine::builder().saga(Sleeper).open(path).await?;
    let figures = start_many::<Sleeper>(&engine, count).await?;
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures.with("file_mb", bytes_on_disk(path)? / 1e6))
}

struct Fan;

impl Saga for Fan {
    const NAME: &str = "fan";
    type Input = u64;
    type Data = u64;

    fn plan(&self, plan: &mut Plan<Self>) {
        let item = async |_: &Self, _: &StepContext, number: &u64| Ok(*number);
        plan.for_each("items", |count| (0..*count).collect(), |plan| drop(plan.step("item", item)))
            .concurrency(IN_FLIGHT as usize)
            .keep(|count, items| *count = items.len() as u64);
    }
}

/// One run with a step for each of `count` items.
pub async fn for_each(path: &Path, count: u64) -> Result<Figures> {
    let (engine, began) = (Engine::builder().saga(Fan).open(path).await?, Instant::now());
    let run = engine.saga::<Fan>("one");
    run.start(count).await?;
    ensure!(run.outcome().await? == Outcome::Completed(count), "items were lost");
    let figures = Figures::default().with_rate(count, began.elapsed()).with_time("total_ms", began.elapsed());
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures.with("file_mb", bytes_on_disk(path)? / 1e6))
}
