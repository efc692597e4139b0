//! Runs the orders to their end. It has no recovery code: running it again is all it takes.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt, stream};
use redrive::{Engine, Outcome};

use crate::checkout::{Checkout, Order};

const IN_FLIGHT: usize = 300;

pub struct Settings {
    pub dir: PathBuf,
    pub count: u64,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let dir = &settings.dir;
    fs::create_dir_all(dir).with_context(|| format!("cannot create the folder {dir:?}"))?;
    let world = File::options().create(true).append(true).open(dir.join("world.log"))?;
    let engine = Engine::builder().saga(Checkout { world }).open(dir.join("orders.redrive")).await?;

    let outcomes =
        stream::iter(1..=settings.count).map(|number| order(&engine, number)).buffer_unordered(IN_FLIGHT);
    let completed = outcomes.try_fold(0, async |count, completed| Ok(count + u64::from(completed))).await?;

    engine.shutdown(Duration::from_secs(10)).await?;
    println!(r#"{{"completed":{completed},"compensated":{}}}"#, settings.count - completed);
    Ok(())
}

/// Returns whether the order completed, rather than being undone.
async fn order(engine: &Engine, number: u64) -> anyhow::Result<bool> {
    let run = engine.saga::<Checkout>(format!("order-{number}"));
    run.start(Order { number }).await?;
    match run.outcome().await? {
        Outcome::Completed(_) => Ok(true),
        Outcome::Compensated(_) => Ok(false),
        Outcome::Stuck { failure, .. } => bail!("order-{number} is stuck: {failure}"),
        _ => bail!("order-{number} cannot go on under this build"),
    }
}
