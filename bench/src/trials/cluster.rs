//! Nodes that have joined one PostgreSQL database. They share this process, and each has its own connections.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::{Builder, Engine, Limit, NodeOptions, Plan, Saga, StepContext, StepError};
use tokio::time::sleep;
use tokio_postgres::Client;

use super::entities::Account;
use super::postgres::in_schema;
use super::sagas::{Standard, run_one};
use super::{IN_FLIGHT, load};
use crate::figures::Figures;

/// The standard saga, with steps that take 20 ms.
struct Patient;

impl Saga for Patient {
    const NAME: &str = "patient";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        let wait = async |_: &Self, _: &StepContext, text: &String| {
            sleep(Duration::from_millis(20)).await;
            Ok::<_, StepError>(text.clone())
        };
        for name in ["one", "two", "three"] {
            plan.step(name, wait).keep(|text, output| *text = output);
        }
    }
}

/// Runs `trial` once `count` nodes have spread the shards evenly.
async fn on_nodes(
    url: &str,
    count: usize,
    application: fn() -> Builder,
    trial: impl AsyncFnOnce(&Client, &[Engine]) -> Result<Figures>,
) -> Result<Figures> {
    in_schema(url, async |client, schema| {
        let mut nodes = Vec::new();
        for _ in 0..count {
            let store = PostgresStore::connect(url, PostgresOptions::default().schema(schema)).await?;
            nodes.push(
                application().node_options(NodeOptions::default().build("bench")).join_store(store).await?,
            );
        }
        let is_spread = |node: &Engine| {
            let shards = Vec::from_iter(node.health().nodes.iter().map(|node| node.shards.len()));
            shards.len() == count
                && shards.iter().sum::<usize>() == 64
                && shards.iter().all(|own| *own >= 64 / count)
        };
        while !nodes.iter().all(is_spread) {
            sleep(Duration::from_millis(10)).await;
        }
        let figures = trial(client, &nodes).await?;
        for node in nodes {
            node.shutdown(Duration::ZERO).await?;
        }
        Ok(figures)
    })
    .await
}

/// The calls go to the nodes in turn.
async fn run_many<S: Saga<Input = String, Data = String>>(
    nodes: &[Engine],
    count: u64,
    callers: u64,
) -> Result<Figures> {
    let nodes = nodes.to_vec();
    load(count, callers, move |number| run_one::<S>(&nodes[number as usize % nodes.len()], number)).await
}

async fn warm_and_run<S: Saga<Input = String, Data = String>>(
    nodes: &[Engine],
    count: u64,
    callers: u64,
) -> Result<Figures> {
    run_many::<S>(nodes, count.div_ceil(10), callers).await?;
    run_many::<S>(nodes, count, callers).await
}

fn standard_application() -> Builder {
    Engine::builder().saga(Standard::<false>::default())
}

pub async fn standard(url: &str, nodes: usize, count: u64, callers: u64) -> Result<Figures> {
    on_nodes(url, nodes, standard_application, async |_, nodes| {
        warm_and_run::<Standard<false>>(nodes, count, callers).await
    })
    .await
}

/// Each node runs 32 steps at once.
pub async fn patient(url: &str, nodes: usize, count: u64) -> Result<Figures> {
    let application = || Engine::builder().saga(Patient).limit(Limit::Steps, 32);
    on_nodes(url, nodes, application, async |_, nodes| warm_and_run::<Patient>(nodes, count, IN_FLIGHT).await)
        .await
}

/// One caller asks one entity, on the node that runs it and then on another.
pub async fn ask(url: &str, count: u64) -> Result<Figures> {
    let trial = async |_: &Client, nodes: &[Engine]| {
        let shard = usize::from(nodes[0].entity::<Account<true>>("hot").address().partition()) % 64;
        let owner = nodes[0].health().nodes.iter().position(|node| node.shards.contains(&shard));
        let (owner, mut figures) = (owner.context("the entity has no owner")?, Figures::default());
        for (name, node) in [("local_ms", &nodes[owner]), ("forwarded_ms", &nodes[1 - owner])] {
            let (account, mut times) = (node.entity::<Account<true>>("hot"), Vec::new());
            for number in 0..count {
                let began = Instant::now();
                ensure!(account.ask(number).await?.is_ok(), "a deposit was refused");
                times.push(began.elapsed());
            }
            times.sort();
            figures = figures.with_time(name, times[times.len() / 2]);
        }
        Ok(figures)
    };
    on_nodes(url, 2, || Engine::builder().entity(Account::<true>), trial).await
}

/// The transactions a second of each of three nodes that have nothing to do. Nothing else may use the database.
pub async fn idle(url: &str, seconds: u64) -> Result<Figures> {
    const COUNT: &str =
        "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()";
    let trial = async |client: &Client, nodes: &[Engine]| {
        let (pause, mut counts) = (Duration::from_secs(seconds), Vec::new());
        // The first pause lets the server report what came before.
        for _ in 0..2 {
            sleep(pause).await;
            counts.push(client.query_one(COUNT, &[]).await?.get::<_, i64>(0));
        }
        Ok(Figures::default().with(
            "transactions_per_second",
            (counts[1] - counts[0]) as f64 / seconds as f64 / nodes.len() as f64,
        ))
    };
    on_nodes(url, 3, standard_application, trial).await
}

/// Three nodes, before anyone holds a snapshot and after one has been held for this long.
pub async fn unvacuumed(url: &str, seconds: u64) -> Result<Figures> {
    let trial = async |client: &Client, nodes: &[Engine]| {
        let rate = async || {
            let (count, began) = (30 * seconds, Instant::now());
            run_many::<Standard<false>>(nodes, count, IN_FLIGHT).await?;
            anyhow::Ok(count as f64 / began.elapsed().as_secs_f64())
        };
        rate().await?;
        let (before, began) = (rate().await?, Instant::now());
        client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT").await?;
        while began.elapsed().as_secs() < seconds {
            rate().await?;
        }
        let held = rate().await?;
        client.batch_execute("COMMIT").await?;
        Ok(Figures::default().with("before_per_second", before).with("held_per_second", held))
    };
    on_nodes(url, 3, standard_application, trial).await
}
