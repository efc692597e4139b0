//! Runs the orders to their end. It has no recovery code: running it again is all it takes.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt, stream};
use redrive::{Engine, Error, Outcome, Role, StoreError};

use crate::checkout::{Checkout, Order};

const IN_FLIGHT: usize = 300;

pub struct Settings {
    pub dir: PathBuf,
    pub count: u64,
    pub postgres: Option<String>,
    /// Whether it is one of several active nodes.
    pub joins: bool,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let dir = &settings.dir;
    fs::create_dir_all(dir).with_context(|| format!("cannot create the folder {dir:?}"))?;
    let world = File::options().create(true).append(true).open(dir.join("world.log"))?;
    let builder = Engine::builder().saga(Checkout { world });
    let engine = match &settings.postgres {
        None => builder.open(dir.join("orders.redrive")).await?,
        #[cfg(feature = "postgres")]
        Some(url) if settings.joins => builder.join_postgres(url).await?,
        #[cfg(feature = "postgres")]
        Some(url) => builder.open_postgres(url).await?,
        #[cfg(not(feature = "postgres"))]
        Some(_) => {
            let verb = if settings.joins { "join" } else { "open" };
            bail!("this build has no PostgreSQL to {verb}; build it with `--features postgres`")
        }
    };
    if engine.health().role == Role::Standby {
        eprintln!("orders: another worker holds the store; waiting to take over");
    }

    let outcomes = stream::iter(1..=settings.count)
        .map(|number| order(&engine, number, settings.postgres.is_some()))
        .buffer_unordered(IN_FLIGHT);
    let completed = outcomes.try_fold(0, async |count, completed| Ok(count + u64::from(completed))).await?;

    engine.shutdown(Duration::from_secs(10)).await?;
    println!(r#"{{"completed":{completed},"compensated":{}}}"#, settings.count - completed);
    Ok(())
}

/// Starting an order again does no harm, so this can be repeated until it has an answer.
async fn place(engine: &Engine, number: u64) -> Result<Outcome<Order>, Error> {
    engine.wait_for_role(Role::Active).await?;
    let run = engine.saga::<Checkout>(format!("order-{number}"));
    run.start(Order { number }).await?;
    run.outcome().await
}

/// Returns whether the order completed, rather than being undone.
async fn order(engine: &Engine, number: u64, outlasts_outages: bool) -> anyhow::Result<bool> {
    let outcome =
        loop {
            match place(engine, number).await {
                Err(
                    Error::Standby | Error::OutcomeUnknown(_) | Error::Store(StoreError::Unavailable { .. }),
                ) if outlasts_outages => tokio::time::sleep(Duration::from_millis(100)).await,
                outcome => break outcome?,
            }
        };
    match outcome {
        Outcome::Completed(_) => Ok(true),
        Outcome::Compensated(_) => Ok(false),
        Outcome::Stuck { failure, .. } => bail!("order-{number} is stuck: {failure}"),
        _ => bail!("order-{number} cannot go on under this build"),
    }
}
