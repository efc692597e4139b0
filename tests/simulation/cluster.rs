//! One seed on three nodes that share a store. They join, leave, die, freeze and are cut off, with clocks and builds
//! that differ. An engine that is alone has the store before them, and another after.

use std::pin::Pin;
use std::time::Duration;

use redrive::{Clock, Engine, MemoryStore, NodeOptions, Timestamp};
use redrive_testkit::{SeededEntropy, VirtualClock};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::ending::{self, Holdings};
use super::engines::Engines;
use super::life::{self, PATIENCE};
use super::line::{Line, Trouble};
use super::shop::Build;
use super::world::{Facts, World};
use super::{application, meters};

const NODES: usize = 3;
const LEASE: Duration = Duration::from_secs(10);

/// A clock that is behind the world's, so that nothing which it finds due is early there.
struct Skewed(VirtualClock, Duration);

impl Clock for Skewed {
    fn now(&self) -> Timestamp {
        self.0.now() - self.1
    }

    fn sleep_until(&self, deadline: Timestamp) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        self.0.sleep_until(deadline + self.1)
    }
}

struct Node {
    engine: Engine,
    line: Line,
    build: Build,
}

struct Site {
    world: World,
    memory: MemoryStore,
    entropy: SeededEntropy,
    nodes: Vec<Node>,
    engines: Engines,
    clients: JoinSet<()>,
    /// The shutdowns that are under way.
    leaving: JoinSet<()>,
}

/// Panics if a promise is broken.
pub fn simulate(seed: u64) -> Facts {
    life::judge(seed, |world, time| {
        life::paused_runtime().block_on(async {
            world.facts().clock = Some(VirtualClock::at(time));
            let (memory, entropy, engines) =
                (MemoryStore::new(), SeededEntropy::new(seed), Engines::of_cluster(world));
            let (clients, leaving) = Default::default();
            let site =
                Site { world: world.clone(), memory, entropy, nodes: Vec::new(), engines, clients, leaving };
            timeout(PATIENCE, site.live()).await.expect("the cluster hung")
        })
    })
}

impl Site {
    async fn live(mut self) -> (Holdings, Holdings) {
        let world = self.world.clone();
        if world.chance(30) {
            self.live_alone_for_a_while().await;
        }
        // One may be leaving while the one that replaces it has joined.
        world.facts().nodes = NODES + 1;
        self.fill_up().await;
        for _ in 0..1 + world.below(3) {
            self.storm().await;
        }
        world.facts().stormy = false;
        self.deploy().await;
        while self.clients.join_next().await.transpose().unwrap().is_some() {}
        sleep(3 * LEASE).await;
        self.assert_shards_are_spread();

        world.facts().is_settled = true;
        let engine = self.engines.any();
        ending::finish_everything(&engine, &world).await;
        let before = Holdings::of(&engine, &world).await;
        world.facts().is_settled = false;
        sleep(LEASE).await;
        futures::future::try_join_all(self.nodes.iter().map(|node| node.engine.shutdown(Duration::ZERO)))
            .await
            .unwrap();

        let engine = self.open_alone(Build::New).await;
        assert_eq!(engine.admin().verify(|_| {}).await.unwrap().damage, [""; 0]);
        meters::assert_idle(&engine).await;
        (before, Holdings::of(&engine, &world).await)
    }

    async fn open_alone(&self, build: Build) -> Engine {
        let builder = application::builder(&self.world, build).entropy(self.entropy.clone());
        builder.open_store(self.memory.clone()).await.unwrap()
    }

    /// It leaves runs amid their steps and in queues.
    async fn live_alone_for_a_while(&mut self) {
        let engine = self.open_alone(Build::Old).await;
        self.engines.set(vec![engine.clone()]);
        self.start_clients();
        self.world.pause(600).await;
        engine.shutdown(self.world.millis(30)).await.unwrap();
    }

    fn start_clients(&mut self) {
        let clients = life::start_clients(&self.engines, &self.world);
        self.clients.spawn(async { drop(clients.join_all().await) });
    }

    async fn join(&mut self, build: Build) {
        let node = loop {
            let line = Line::new(&self.memory, &self.world);
            let joining = application::builder(&self.world, build)
                .clock(Skewed(self.world.clock(), self.world.millis(100)))
                .entropy(self.entropy.clone())
                .node_options(NodeOptions::default().name("node").build(format!("{build:?}")))
                .join_store(line.clone());
            match joining.await {
                Ok(engine) => break Node { engine, line, build },
                Err(error) => assert!(error.is_outage(), "{error}"),
            }
        };
        self.world.count("joins");
        self.nodes.push(node);
        self.publish();
    }

    fn publish(&self) {
        self.engines.set(self.nodes.iter().map(|node| node.engine.clone()).collect());
    }

    async fn fill_up(&mut self) {
        let builds = [Build::Old, Build::Old, Build::New, Build::New, Build::New, Build::Absent];
        while self.nodes.len() < NODES {
            self.join(builds[self.world.below(6) as usize]).await;
        }
    }

    /// Returns once any that began to leave before it has gone.
    async fn leave(&mut self, index: usize, grace: Duration) {
        while self.leaving.join_next().await.transpose().unwrap().is_some() {}
        let Node { engine, .. } = self.nodes.remove(index);
        self.publish();
        self.world.count("leaves");
        self.leaving.spawn(async move { drop(engine.shutdown(grace).await) });
    }

    async fn storm(&mut self) {
        let world = self.world.clone();
        self.start_clients();
        for _ in 0..world.below(45) {
            sleep(Duration::from_millis(20)).await;
            let index = world.below(self.nodes.len() as u64) as usize;
            let time =
                [world.millis(100), world.millis(2000), LEASE + world.millis(5000)][world.below(3) as usize];
            let is_spare = self.nodes.len() > 1;
            if is_spare && world.chance(5) {
                self.leave(index, world.millis([0, 30, 1000][world.below(3) as usize])).await;
            } else if is_spare && world.fault("kills", 2) {
                self.nodes.remove(index).line.kill();
                self.publish();
            } else if world.fault("cut lines", 2) {
                self.nodes[index].line.suffer(Trouble::Cut, time);
            } else if world.fault("freezes", 3) {
                self.nodes[index].line.suffer(Trouble::Frozen, time);
                // A step whose start was stored begins only when its node hears of that.
                world.doubt_starts_for(time);
            } else if world.fault("clock jumps", 1) {
                world.jump_clock();
            } else if world.chance(20) {
                self.fill_up().await;
            }
        }
        if world.chance(50) {
            world.pause(12_000).await;
        }
    }

    /// Replaces each node of another build with one of the newest.
    async fn deploy(&mut self) {
        loop {
            while self.nodes.len() < NODES {
                self.join(Build::New).await;
            }
            let Some(index) = self.nodes.iter().position(|node| node.build != Build::New) else { break };
            self.leave(index, Duration::from_secs(1)).await;
        }
        while self.leaving.join_next().await.transpose().unwrap().is_some() {}
    }

    fn assert_shards_are_spread(&self) {
        for node in &self.nodes {
            let health = node.engine.health();
            let shards = Vec::from_iter(health.nodes.iter().map(|node| node.shards.len()));
            assert!(health.is_healthy() && shards == [22, 21, 21], "{health:#?}");
        }
    }
}
