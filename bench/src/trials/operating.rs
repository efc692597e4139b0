//! What an operator does to a live engine, through its socket.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redrive::admin::{Admin, Filter};
use redrive::{Engine, Plan, Saga, Status, StepContext, StepError};

use super::sagas::Standard;
use super::{IN_FLIGHT, hundred_bytes, load, random_id};
use crate::figures::Figures;

const PAGE: usize = 100;

pub(super) struct Doomed;

impl Saga for Doomed {
    const NAME: &str = "doomed";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.point_of_no_return("too late");
        plan.step("fail", async |_: &Self, _: &StepContext, _: &()| Err::<(), _>(StepError::reject("no")));
    }
}

async fn open(path: &Path) -> Result<(Engine, Admin)> {
    let engine = Engine::builder().saga(Doomed).saga(Standard::<false>::default()).open(path).await?;
    Ok((engine, Admin::connect(path).await?.context("the engine has no socket")?))
}

pub(super) async fn doom(engine: &Engine) -> Result<()> {
    for number in 0..PAGE / 2 {
        let run = engine.saga::<Doomed>(number.to_string());
        run.start(()).await?;
        run.outcome().await?;
    }
    Ok(())
}

/// Half a page of runs is stuck, so that the listing has to rule out every other run.
pub async fn list_stuck(path: &Path) -> Result<Figures> {
    let (engine, admin) = open(path).await?;
    doom(&engine).await?;
    let figures = load(200, 1, move |_| {
        let admin = admin.clone();
        async move {
            let stuck = admin.runs(&Filter::default().status(Status::Stuck), None, PAGE).await?;
            ensure!(stuck.len() == PAGE / 2, "the listing is wrong");
            Ok(())
        }
    });
    let figures = figures.await?;
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}

/// The rate and the latencies are those of the standard saga while the backup is being made.
pub async fn backup(path: &Path, copy: &Path, count: u64) -> Result<Figures> {
    let ((engine, admin), copy, began) = (open(path).await?, copy.to_owned(), Instant::now());
    let backup = tokio::spawn(async move { admin.backup(copy, |_| {}).await });
    let caller = engine.clone();
    let figures = load(count, IN_FLIGHT, move |number| {
        let run = caller.saga::<Standard<false>>(random_id());
        async move {
            run.start(hundred_bytes(number)).await?;
            Ok(run.outcome().await.map(drop)?)
        }
    });
    let figures = figures.await?;
    ensure!(!backup.is_finished(), "the backup ended before the runs did");
    backup.await??;
    let figures = figures.with_time("backup_ms", began.elapsed());
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures)
}
