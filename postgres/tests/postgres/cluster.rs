//! Several nodes on one database. `STEP_SECONDS=20` gives the deploy longer steps.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use redrive::store::{Epoch, Store, StoreError};
use redrive::{Engine, Job, NodeOptions, Outcome, Role, StepContext, StepError};
use tokio::sync::RwLock;

use crate::tally::Rare;
use crate::{Count, Server, add_one, connect, eventually, put, sql, with_short_lease};

/// How often each run's step began.
type Starts = Arc<Mutex<BTreeMap<String, usize>>>;

struct Nap(Starts);

impl Job for Nap {
    const NAME: &str = "nap";
    type Input = Duration;

    async fn run(&self, cx: &StepContext, time: &Duration) -> Result<(), StepError> {
        *self.0.lock().unwrap().entry(cx.id().to_owned()).or_default() += 1;
        tokio::time::sleep(*time).await;
        Ok(())
    }
}

async fn join(url: &str, build: &str, starts: &Starts) -> Engine {
    let builder = Engine::builder().job(Nap(starts.clone())).entity(Rare {});
    builder.node_options(NodeOptions::default().build(build)).join_postgres(url).await.unwrap()
}

/// Replaces three nodes in turn. As behind a load balancer, each finishes its requests before it shuts down.
pub async fn deploy_under_load(url: &str, step: Duration) {
    let (starts, is_over) = (Starts::default(), AtomicBool::new(false));
    let nodes = Vec::from_iter(
        join_all([(); 3].map(|()| join(url, "old", &starts))).await.into_iter().map(RwLock::new),
    );
    let call = async |caller: usize| {
        let mut turns = 0;
        while !is_over.load(Ordering::Relaxed) {
            let node = nodes[(caller + turns) % 3].read().await;
            let (slow, quick) = (
                node.job::<Nap>(format!("slow {caller} {turns}")),
                node.job::<Nap>(format!("{caller} {turns}")),
            );
            slow.start(step).await.unwrap();
            quick.start(Duration::ZERO).await.unwrap();
            assert_eq!(quick.outcome().await.unwrap(), Outcome::Completed(Duration::ZERO));
            Rare::add(&node, caller, 1).await;
            node.records::<Count>().update("all", |count| count.0 += 1).await.unwrap();
            turns += 1;
            drop(node);
            // So that no more steps are in flight than a node allows.
            tokio::time::sleep(step / 50).await;
        }
        turns
    };
    let deploy = async {
        for node in &nodes {
            let before = starts.lock().unwrap().len();
            eventually(async || (starts.lock().unwrap().len() > before + 50).then_some(())).await;
            let new = join(url, "new", &starts).await;
            let old = std::mem::replace(&mut *node.write().await, new);
            old.shutdown(10 * step).await.unwrap();
        }
        is_over.store(true, Ordering::Relaxed);
    };
    let (turns, ()) = tokio::join!(join_all((0..8).map(call)), deploy);

    let (node, total) = (nodes[0].read().await, turns.iter().sum::<usize>());
    for (caller, turns) in turns.into_iter().enumerate() {
        assert_eq!(node.entity::<Rare>(caller.to_string()).inspect(|count, _| *count).await.unwrap(), turns);
        let slow = Vec::from_iter((0..turns).map(|turn| node.job::<Nap>(format!("slow {caller} {turn}"))));
        try_join_all(slow.iter().map(redrive::Run::outcome)).await.unwrap();
    }
    assert_eq!(node.records::<Count>().get("all").await.unwrap().value, Some(Count(total as u32)));
    let starts = starts.lock().unwrap();
    assert!(starts.len() == 2 * total && starts.values().all(|count| *count == 1), "a step was repeated");
    println!("{} calls and {} steps, half of them {step:?} long", 5 * total, 2 * total);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_rolling_deploy_under_load_fails_no_call_and_repeats_no_step() {
    let seconds = std::env::var("STEP_SECONDS").map_or(2, |seconds| seconds.parse().unwrap());
    deploy_under_load(&Server::start().url(), Duration::from_secs(seconds)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_application_moves_from_opening_to_joining_and_back() {
    let (server, starts) = (Server::start(), Starts::default());
    let alone = Engine::builder().open_postgres(server.url()).await.unwrap();
    let node = join(&server.url(), "one", &starts).await;
    assert_eq!((add_one(&alone).await.unwrap(), node.health().role), (Some(Count(1)), Role::Standby));

    alone.shutdown(Duration::ZERO).await.unwrap();
    node.wait_for_role(Role::Active).await.unwrap();
    let alone = Engine::builder().open_postgres(server.url()).await.unwrap();
    assert_eq!((add_one(&node).await.unwrap(), alone.health().role), (Some(Count(2)), Role::Standby));

    let member = Epoch(node.health().nodes[0].id);
    node.shutdown(Duration::ZERO).await.unwrap();
    alone.wait_for_role(Role::Active).await.unwrap();
    assert_eq!(add_one(&alone).await.unwrap(), Some(Count(3)));
    assert_eq!(
        connect(&server.url()).await.unwrap().commit(member, put("late")).await,
        Err(StoreError::Fenced)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_whose_lease_has_run_out_is_fenced_and_joins_again() {
    let server = Server::start();
    let join = async || {
        let builder = Engine::builder().node_options(NodeOptions::default().build("one"));
        builder.join_store(with_short_lease(&server).await).await.unwrap()
    };
    let (expelled, other, tool) = (join().await, join().await, connect(&server.url()).await.unwrap());
    let member = eventually(async || other.health().nodes.first().map(|node| node.id)).await;
    assert_eq!(tool.commit(Epoch(member), put("in time")).await, Ok(vec![Ok(())]));
    sql(&server, &format!("UPDATE redrive.redrive_nodes SET expires = now() WHERE member = {member}")).await;
    let has_rejoined = |nodes: Vec<redrive::NodeInfo>| {
        nodes.len() == 2 && nodes.iter().all(|node| node.id != member && node.shards.len() == 32)
    };
    eventually(async || has_rejoined(expelled.health().nodes).then_some(())).await;
    assert_eq!(tool.commit(Epoch(member), put("late")).await, Err(StoreError::Fenced));
    assert_eq!(
        (add_one(&expelled).await.unwrap(), add_one(&other).await.unwrap()),
        (Some(Count(1)), Some(Count(2)))
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_may_use_a_store_of_the_first_format_may_join_it_once_its_owner_has_upgraded_it() {
    let server = Server::start();
    connect(&server.url()).await.unwrap();
    let grants = "CREATE ROLE \"the app\" LOGIN PASSWORD 'app'; GRANT USAGE ON SCHEMA redrive TO \"the app\"; \
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA redrive TO \"the app\"";
    sql(&server, grants).await;
    let (url, starts) = (format!("{}?user=the%20app&password=app", server.url()), Starts::default());
    let refusal = Engine::builder()
        .node_options(NodeOptions::default().build("one"))
        .join_postgres(&url)
        .await
        .unwrap_err();
    assert!(refusal.to_string().contains("as the owner"), "{refusal}");
    let (owner, app) = (join(&server.url(), "one", &starts).await, join(&url, "one", &starts).await);
    assert_eq!(
        (add_one(&app).await.unwrap(), add_one(&owner).await.unwrap()),
        (Some(Count(1)), Some(Count(2)))
    );
}
