//! Measures duroxide on SQLite.

#[path = "../measure.rs"]
mod measure;

use duroxide::providers::sqlite::SqliteProvider;
use duroxide::runtime::registry::ActivityRegistry;
use duroxide::runtime::{Runtime, RuntimeOptions};
use duroxide::{ActivityContext, Client, OrchestrationContext, OrchestrationRegistry, OrchestrationStatus};
use sqlx::{Sqlite, SqlitePool, pool::PoolConnection};
use std::sync::Arc;
use std::time::{Duration, Instant};

async fn three_steps(ctx: OrchestrationContext, mut text: String) -> Result<String, String> {
    for _ in 0..3 {
        text = ctx.schedule_activity("step", text).await?;
    }
    Ok(text)
}

async fn all_connections(pool: &SqlitePool) -> Vec<PoolConnection<Sqlite>> {
    let mut held = Vec::new();
    for _ in 0..pool.options().get_max_connections() {
        held.push(pool.acquire().await.unwrap());
    }
    held
}

#[tokio::main]
async fn main() {
    let store = SqliteProvider::new("sqlite:duroxide.db?mode=rwc", None);
    let store = Arc::new(store.await.unwrap());
    // The provider does not sync each commit and has no option to, so set it per connection.
    for mut connection in all_connections(store.get_pool()).await {
        let full = sqlx::query("PRAGMA synchronous = FULL");
        full.execute(&mut *connection).await.unwrap();
    }
    // Writers on separate connections collide and back off, so leave only one in the pool.
    let mut spare = all_connections(store.get_pool()).await;
    spare.pop();

    let activities = ActivityRegistry::builder()
        .register("step", |_: ActivityContext, text: String| async { Ok(text) })
        .build();
    let orchestrations = OrchestrationRegistry::builder().register("bench", three_steps).build();
    let mut options = RuntimeOptions {
        dispatcher_min_poll_interval: Duration::ZERO,
        orchestration_concurrency: 1,
        worker_concurrency: 1,
        ..Default::default()
    };
    options.observability.log_level = "error".into();
    let runtime = Runtime::start_with_options(store.clone(), activities, orchestrations, options).await;

    let client = Arc::new(Client::new(store.clone()));
    let workflow = move |id: usize, text: String| {
        let client = client.clone();
        async move {
            let (id, submitted) = (id.to_string(), Instant::now());
            client.start_orchestration(&id, "bench", text).await.unwrap();
            // The built-in wait doubles its delay between polls, which inflates short latencies.
            loop {
                tokio::time::sleep(submitted.elapsed() / 10).await;
                match client.get_orchestration_status(&id).await.unwrap() {
                    OrchestrationStatus::Completed { output, .. } => return output,
                    OrchestrationStatus::Failed { details, .. } => panic!("{details:?}"),
                    _ => {}
                }
            }
        }
    };
    let line = measure::report("duroxide", "0.1.32", workflow).await;

    drop(spare);
    for mut connection in all_connections(store.get_pool()).await {
        let level = sqlx::query_scalar::<_, i64>("PRAGMA synchronous");
        let level = level.fetch_one(&mut *connection).await.unwrap();
        assert_eq!(level, 2, "a connection lost synchronous = FULL");
    }
    runtime.shutdown(Some(0)).await;
    println!("{line}");
}
