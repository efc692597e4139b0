//! Measures the Rust crate of DBOS on PostgreSQL.

#[path = "../measure.rs"]
mod measure;

use dbos::{Config, DBOS, step};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use std::time::UNIX_EPOCH;

async fn three_steps(mut text: String) -> dbos::Result<String> {
    for name in ["one", "two", "three"] {
        text = step(name, move || std::future::ready(Ok(text.clone()))).await?;
    }
    Ok(text)
}

#[tokio::main]
async fn main() {
    let url = std::env::var("PEERS_POSTGRES").expect("PEERS_POSTGRES");
    let schema = format!("bench_dbos_{}", UNIX_EPOCH.elapsed().unwrap().as_nanos());
    let dbos = DBOS::new(Config {
        app_version: Some("1".to_owned()),
        schema: schema.clone(),
        max_connections: 32,
        ..Config::new("bench", url.clone())
    });
    let registered = dbos.register_workflow("three_steps", three_steps).unwrap();
    dbos.launch().await.unwrap();

    let workflow = move |_id, text: String| {
        let registered = registered.clone();
        async move { registered.run(text).await.unwrap() }
    };
    let line = measure::report("dbos-rust", "0.5.0", workflow).await;

    dbos.shutdown().await;
    let mut connection = PgConnection::connect(&url).await.unwrap();
    let drop_schema = sqlx::raw_sql(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE")));
    drop_schema.execute(&mut connection).await.unwrap();
    println!("{line}");
}
