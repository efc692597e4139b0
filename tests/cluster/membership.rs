//! Joining, leaving and dying, and how the shards follow.

use std::time::Duration;

use redrive::admin::Admin;
use redrive::store::FileStore;
use redrive::{Engine, FileOptions, NodeOptions, NodePhase, Role};
use redrive_testkit::FakeDisk;

use crate::Site;
use crate::common::{MINUTE, SECOND, Score, assert_mentions};

#[tokio::test(start_paused = true)]
async fn shards_spread_evenly_and_only_those_that_must_move_do() {
    let (site, mut nodes) = (Site::default(), Vec::new());
    for count in 1..=10 {
        let before = Vec::from_iter(nodes.iter().map(crate::Node::shards));
        nodes.push(site.join(&count.to_string(), Engine::builder()).await);
        let after = Vec::from_iter(nodes.iter().map(crate::Node::shards));
        assert_eq!(after.iter().map(Vec::len).sum::<usize>(), 64);
        assert!(after.iter().all(|shards| shards.len().abs_diff(64 / count) <= 1), "{after:?}");
        assert!(before.iter().zip(&after).all(|(had, has)| has.iter().all(|shard| had.contains(shard))));
    }
    let gone = nodes.remove(4);
    let before = Vec::from_iter(nodes.iter().map(crate::Node::shards));
    gone.shutdown(Duration::ZERO).await.unwrap();
    site.clock.advance(SECOND).await;
    for (node, had) in nodes.iter().zip(before) {
        assert!(node.shards().len() >= 7 && had.iter().all(|shard| node.shards().contains(shard)));
        assert_eq!(node.health().nodes.len(), 9);
    }
}

#[tokio::test(start_paused = true)]
async fn the_shards_of_a_dead_node_are_taken_when_its_lease_has_run_out_and_no_sooner() {
    let site = Site::default();
    let (one, other) =
        (site.join("one", Engine::builder()).await, site.join("other", Engine::builder()).await);
    other.store.kill();
    site.clock.advance(9 * SECOND).await;
    let nodes = Admin::of_store(site.memory.clone()).nodes().await.unwrap();
    assert_eq!(one.shards().len(), 32);
    assert!((SECOND / 2..=SECOND).contains(&nodes[1].lease_left));
    site.clock.advance(2 * SECOND).await;
    assert_eq!((one.shards().len(), one.health().nodes.len()), (64, 1));
    assert_eq!((other.health().role, other.health().nodes), (Role::Standby, vec![]));
}

#[tokio::test(start_paused = true)]
async fn engines_that_open_and_nodes_that_join_wait_for_each_other() {
    let site = Site::default();
    let alone = Engine::builder().open_store(site.memory.clone()).await.unwrap();
    alone.records::<Score>().put("a", &Score(1), 0).await.unwrap();
    let node = site.join("node", Engine::builder()).await;
    assert_eq!((alone.health().role, node.health().role), (Role::Active, Role::Standby));

    alone.shutdown(Duration::ZERO).await.unwrap();
    node.wait_for_role(Role::Active).await.unwrap();
    node.records::<Score>().put("a", &Score(2), 1).await.unwrap();
    let client =
        site.join_as("client", NodeOptions::default().build("any").client(true), Engine::builder()).await;
    let alone = Engine::builder().open_store(site.memory.clone()).await.unwrap();
    site.clock.advance(MINUTE).await;
    assert_eq!((alone.health().role, node.health().role), (Role::Standby, Role::Active));

    node.shutdown(Duration::ZERO).await.unwrap();
    site.clock.advance(SECOND).await;
    assert_eq!((alone.health().role, client.health().role), (Role::Active, Role::Standby));
    assert_eq!(alone.records::<Score>().get("a").await.unwrap().value, Some(Score(2)));
}

#[tokio::test(start_paused = true)]
async fn a_client_owns_nothing_and_its_calls_wait_a_minute_for_a_node() {
    let site = Site::default();
    let client =
        site.join_as("client", NodeOptions::default().build("any").client(true), Engine::builder()).await;
    let scores = client.records::<Score>();
    assert_mentions(
        scores.put("a", &Score(1), 0).await.unwrap_err(),
        &["none has taken the call", "redrive nodes"],
    );
    assert_mentions(client.health().problem.unwrap(), &["no node", "serves"]);
    let (put, node) = tokio::join!(scores.put("a", &Score(1), 0), site.join("node", Engine::builder()));
    assert!(client.health().is_healthy());
    assert_eq!((put.unwrap(), client.shards().len(), node.shards().len()), (1, 0, 64));
    let phases = Vec::from_iter(node.health().nodes.iter().map(|node| node.phase));
    assert_eq!(phases, [NodePhase::Client, NodePhase::Serving]);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_nodes_cannot_share_and_an_empty_name_are_refused() {
    let file = FileStore::open_on(FakeDisk::new(0), FileOptions::default().inline(true)).await.unwrap();
    let named = |name| Engine::builder().node_options(NodeOptions::default().name(name).build("one"));
    assert_mentions(named("a").join_store(file).await.unwrap_err(), &["PostgreSQL", "open_store"]);
    assert_mentions(
        named("").join_store(Site::default().memory).await.unwrap_err(),
        &["name of the node", "empty"],
    );
}
