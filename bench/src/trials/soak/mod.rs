//! Ten minutes at a steady rate with retention on, in which the store and the memory must stop growing.

mod app;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use redrive::Engine;
use redrive::postgres::{PostgresOptions, PostgresStore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::bytes_on_disk;
use super::postgres::in_schema;
use crate::figures::{Figures, memory_mb};

const BETWEEN_VISITS: Duration = Duration::from_millis(200);
const MOST_GOING: usize = 100;
/// The sizes are printed this often, and those at the middle and the end are the figures.
const SAMPLES: u64 = 20;
const SIZE_OF_SCHEMA: &str = "SELECT sum(pg_total_relation_size(c.oid))::float8 FROM pg_class c \
    JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1::text::name AND relkind = 'r'";

pub async fn file(path: &Path, visits: u64) -> Result<Figures> {
    soak(app::builder().open(path).await?, visits, async || bytes_on_disk(path)).await
}

pub async fn postgres(url: &str, visits: u64) -> Result<Figures> {
    in_schema(url, async |client, schema| {
        let store = PostgresStore::connect(url, PostgresOptions::default().schema(schema)).await?;
        let size = async || Ok(client.query_one(SIZE_OF_SCHEMA, &[&schema]).await?.get(0));
        soak(app::builder().open_store(store).await?, visits, size).await
    })
    .await
}

async fn soak(engine: Engine, visits: u64, store_bytes: impl AsyncFn() -> Result<f64>) -> Result<Figures> {
    let (began, mut going, mut figures) = (Instant::now(), JoinSet::new(), Figures::default());
    let (each, mut number) = (visits.div_ceil(SAMPLES), 0);
    for sample in 1..=SAMPLES {
        while number < sample * each {
            sleep_until(began + BETWEEN_VISITS * u32::try_from(number)?).await;
            going.spawn(app::visit(engine.clone(), number));
            number += 1;
            while let Some(ended) = going.try_join_next() {
                ended??;
            }
            // Sizes would then show the backlog, and not what is left behind.
            ensure!(going.len() < MOST_GOING, "visits come faster than they end; use a quieter machine");
        }
        // The system drops pages of the program's code when it likes, which would hide growth.
        let (store_mb, memory_mb) = (store_bytes().await? / 1e6, memory_mb("RssAnon:"));
        eprintln!(
            "{:4.0?}: store {store_mb:.2} MB, memory {:.1} MB",
            began.elapsed(),
            memory_mb.unwrap_or(0.0)
        );
        for (moment, at) in [("middle", SAMPLES / 2), ("end", SAMPLES)] {
            if sample == at {
                figures = figures.with(&format!("store_{moment}_mb"), store_mb);
                figures.0.extend(memory_mb.map(|memory_mb| (format!("memory_{moment}_mb"), memory_mb)));
            }
        }
    }
    going.join_all().await.into_iter().collect::<Result<()>>()?;
    app::check(&engine, number).await?;
    let space = engine.admin().space(u64::MAX).await?.unwrap_or_default();
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures.with("records_end_mb", space.iter().map(|used| used.bytes as f64).sum::<f64>() / 1e6))
}
