//! What a throttle costs a step, and what a backlog behind one costs in memory.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redrive::{Builder, Engine, Plan, Saga, StepContext, Throttle};
use tokio::sync::Semaphore;

use super::sagas::{run_many, start_many};
use super::timers::NextWeek;
use super::{IN_FLIGHT, counted, small_cache};
use crate::figures::{Figures, cpu_time};

const AT_ONCE: usize = 4;

/// The standard saga, with a throttle on each step.
struct Throttled(Throttle);

impl Saga for Throttled {
    const NAME: &str = "standard";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        for name in ["one", "two", "three"] {
            plan.step(name, async |_: &Self, _: &StepContext, text: &String| Ok(text.clone()))
                .throttle(self.0)
                .keep(|text, output| *text = output);
        }
    }
}

pub async fn standard(path: &Path, warm_up: u64, count: u64, at_once: usize) -> Result<Figures> {
    let saga = Throttled(Throttle::new("service").at_once(at_once));
    let (engine, commits) = counted::open(Engine::builder().saga(saga), path).await?;
    run_many::<Throttled>(&engine, &commits, warm_up, IN_FLIGHT).await?;
    let figures = run_many::<Throttled>(&engine, &commits, count, IN_FLIGHT).await?;
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}

/// One step behind `max_concurrent`, which hangs unless the benchmark lets it end.
struct Backlog {
    sleeps_first: bool,
    may_end: Arc<Semaphore>,
}

impl Saga for Backlog {
    const NAME: &str = "backlog";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        if self.sleeps_first {
            plan.sleep("a day", Duration::from_hours(24));
        }
        plan.step("slow", async |saga: &Self, _: &StepContext, _: &String| {
            saga.may_end.acquire().await.expect("it is never closed").forget();
            Ok(())
        })
        .max_concurrent(AT_ONCE);
    }
}

fn backlog(sleeps_first: bool, may_end: Arc<Semaphore>) -> Builder {
    Engine::builder().saga(Backlog { sleeps_first, may_end }).file_options(small_cache())
}

fn hanging_backlog(sleeps_first: bool) -> Builder {
    backlog(sleeps_first, Arc::new(Semaphore::new(0)))
}

/// The runs that wait for the step, or are in it.
async fn unfinished(engine: &Engine) -> Result<u64> {
    let waiters: u64 = engine.admin().throttles().await?.iter().map(|throttle| throttle.waiters).sum();
    Ok(waiters + AT_ONCE as u64)
}

/// Starts `count` runs, of which all but the first few queue.
pub async fn queue(path: &Path, count: u64) -> Result<Figures> {
    let engine = hanging_backlog(false).open(path).await?;
    let figures = start_many::<Backlog>(&engine, count).await?;
    ensure!(unfinished(&engine).await? == count, "the runs are not all in the queue");
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}

/// Opens what [`queue`] left, and lets `count` of its runs through.
pub async fn reopen(path: &Path, count: u64) -> Result<Figures> {
    let (may_end, began) = (Arc::new(Semaphore::new(0)), Instant::now());
    let builder = backlog(false, may_end.clone()).file_options(small_cache().check_integrity(false));
    let engine = builder.open(path).await?;
    let (figures, began) = (Figures::default().with_time("open_ms", began.elapsed()), Instant::now());
    let cpu_before = cpu_time();
    may_end.add_permits(count as usize);
    while may_end.available_permits() > 0 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let figures = figures.with_rate(count, began.elapsed()).with_cpu_since(cpu_before, count);
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}

/// Puts `count` runs to sleep, reopens when all are due, and waits until all have queued.
pub async fn come_due(path: &Path, count: u64) -> Result<Figures> {
    let engine = hanging_backlog(true).open(path).await?;
    start_many::<Backlog>(&engine, count).await?;
    engine.shutdown(Duration::ZERO).await?;

    let (engine, began) = (hanging_backlog(true).clock(NextWeek).open(path).await?, Instant::now());
    while unfinished(&engine).await? < count {
        // Counting reads the whole queue, so a long one is counted seldom.
        tokio::time::sleep(Duration::from_micros(5 * count)).await;
    }
    let figures = Figures::default().with_time("total_ms", began.elapsed());
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}
