//! Several active nodes on one store in memory, on a virtual clock.

#[path = "../support/common.rs"]
mod common;
#[path = "../support/tally.rs"]
mod tally;

mod builds;
mod calls;
mod membership;
mod moves;
mod once;

use redrive::{Address, Builder, Engine, MemoryStore, NodeOptions};
use redrive_testkit::{FaultyStore, VirtualClock};

use crate::common::SECOND;

#[derive(Default)]
struct Site {
    memory: MemoryStore,
    clock: VirtualClock,
}

struct Node {
    engine: Engine,
    store: FaultyStore,
    name: String,
}

impl std::ops::Deref for Node {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Site {
    async fn join(&self, name: &str, builder: Builder) -> Node {
        self.join_as(name, NodeOptions::default().build("one"), builder).await
    }

    /// Returns once the shards have been spread anew.
    async fn join_as(&self, name: &str, options: NodeOptions, builder: Builder) -> Node {
        let store = FaultyStore::new(self.memory.clone());
        let builder = builder.clock(self.clock.clone()).node_options(options.name(name));
        let engine = builder.join_store(store.clone()).await.unwrap();
        self.clock.advance(SECOND).await;
        Node { engine, store, name: name.to_owned() }
    }
}

impl Node {
    fn shards(&self) -> Vec<usize> {
        self.health().nodes.into_iter().find(|node| node.name == self.name).unwrap().shards
    }

    fn owns(&self, address: &Address) -> bool {
        self.shards().contains(&shard_of(address))
    }

    /// An id for which `address` gives one of this node's.
    fn own_id(&self, address: impl Fn(&str) -> Address) -> String {
        find_id(|id| self.owns(&address(id)))
    }
}

fn shard_of(address: &Address) -> usize {
    usize::from(address.partition()) % 64
}

fn find_id(is_wanted: impl Fn(&str) -> bool) -> String {
    (0..10_000).map(|id| id.to_string()).find(|id| is_wanted(id)).unwrap()
}

/// An id whose address the first node gives up when a second joins.
fn moving_id(address: impl Fn(&str) -> Address) -> String {
    find_id(|id| shard_of(&address(id)) == 63)
}
