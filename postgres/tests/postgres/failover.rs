//! The `orders` example as real processes, which are killed, frozen and cut off.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use redrive::NodePhase;
use redrive::admin::Admin;
use redrive::store::{self, Epoch, Item};
use tempfile::TempDir;

use crate::support::{self, check_world, world_size};
use crate::{Server, connect};

const ORDERS: u64 = 1200;
/// An order writes over 200 bytes to `world.log`.
const A_QUARTER: u64 = 50 * ORDERS;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| support::orders_program(&["--workspace"]));

struct Shop {
    server: Server,
    dir: TempDir,
}

/// A worker, which does not outlive a test that fails.
struct Worker(Child);

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Worker {
    fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    fn finish(self) {
        self.finish_with(ORDERS);
    }

    fn finish_with(mut self, orders: u64) {
        let mut told = String::new();
        self.0.stdout.take().unwrap().read_to_string(&mut told).unwrap();
        assert_eq!(told.lines().last(), Some(&*support::expected_counts(orders)));
    }
}

impl Shop {
    fn new() -> Self {
        Self { server: Server::start(), dir: tempfile::tempdir().unwrap() }
    }

    fn worker(&self) -> Worker {
        let mut command = Command::new(&*PROGRAM);
        command.args(["--postgres", &self.server.url(), "--count", &ORDERS.to_string()]);
        Worker(command.arg("--dir").arg(self.dir.path()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn await_calls(&self, worker: &mut Worker, bytes: u64) {
        let size = world_size(self.dir.path()) + bytes;
        assert!(support::world_reaches(self.dir.path(), size, &mut worker.0), "the worker ended early");
    }

    /// Each line of `world.log`, without its time.
    fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.dir.path().join("world.log")).unwrap();
        log.lines().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
    }

    /// Waits until each of `workers` has joined, which it could not while the database is down.
    #[tokio::main(flavor = "current_thread")]
    async fn await_joining(&self, workers: &[Worker]) {
        let admin = Admin::of_store(connect(&self.server.url()).await.unwrap());
        let deadline = Instant::now() + Duration::from_mins(1);
        for name in workers.iter().map(|worker| format!("pid {}", worker.0.id())) {
            let is_it =
                |node: &redrive::NodeInfo| node.name.ends_with(&name) && node.phase == NodePhase::Serving;
            while !admin.nodes().await.unwrap().iter().any(is_it) {
                assert!(Instant::now() < deadline, "{name} did not join");
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }

    /// The epochs that wrote the log, in its order. One that wrote after another took over is
    /// there twice.
    #[tokio::main(flavor = "current_thread")]
    async fn writers(&self) -> Vec<Epoch> {
        let store = Arc::new(connect(&self.server.url()).await.unwrap());
        let items = store::dump(store).try_concat().await.unwrap().into_iter();
        let mut writers: Vec<_> = items
            .filter_map(|item| if let Item::Event(event) = item { Some(event.writer) } else { None })
            .collect();
        writers.dedup();
        writers
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_finishes_the_orders_of_an_engine_that_was_killed() {
    let shop = Shop::new();
    let mut active = shop.worker();
    shop.await_calls(&mut active, 1);
    let mut standby = shop.worker();
    shop.await_calls(&mut active, A_QUARTER);
    drop(active);

    let killed = Instant::now();
    shop.await_calls(&mut standby, 1);
    println!("the standby ran its first step {:?} after the kill", killed.elapsed());
    assert!(killed.elapsed() < Duration::from_secs(15));
    standby.finish();
    check_world(shop.dir.path(), ORDERS);
    assert_eq!(shop.writers(), [Epoch(1), Epoch(2)]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_engine_that_thaws_after_a_takeover_writes_nothing_and_begins_no_new_step() {
    let shop = Shop::new();
    let mut frozen = shop.worker();
    shop.await_calls(&mut frozen, A_QUARTER);
    frozen.signal("STOP");
    let stopped = Instant::now();
    shop.worker().finish();
    println!("another worker had finished {:?} after the freeze", stopped.elapsed());
    check_world(shop.dir.path(), ORDERS);

    let before: HashSet<_> = shop.calls().into_iter().collect();
    frozen.signal("CONT");
    frozen.finish();
    // A step that was in flight may run on both nodes, with one key.
    assert_eq!(shop.calls().into_iter().find(|call| !before.contains(call)), None);
    assert_eq!(shop.writers(), [Epoch(1), Epoch(2)]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_order_takes_its_route_through_a_crash_and_a_restart_of_the_database() {
    let shop = Shop::new();
    let mut worker = shop.worker();
    for mode in ["immediate", "fast"] {
        shop.await_calls(&mut worker, A_QUARTER);
        shop.server.stop(mode);
        shop.server.resume();
    }
    shop.await_calls(&mut worker, 1);
    worker.finish();
    println!("two restarts repeated {} calls", check_world(shop.dir.path(), ORDERS));
    assert!(shop.writers().is_sorted());
}

/// `REDRIVE_ORDERS=5000` runs a larger trial.
#[test]
#[ignore = "needs PostgreSQL"]
fn three_nodes_finish_every_order_through_kills_a_freeze_and_a_restart_of_the_database() {
    let count = std::env::var("REDRIVE_ORDERS").map_or(ORDERS, |count| count.parse().unwrap());
    let shop = Shop::new();
    // One log for all, so that it shows the order of the calls.
    let node = || {
        let mut command = Command::new(&*PROGRAM);
        command.args(["--postgres", &shop.server.url(), "--join", "--count", &count.to_string()]);
        Worker(command.arg("--dir").arg(shop.dir.path()).stdout(Stdio::piped()).spawn().unwrap())
    };
    let (mut nodes, stretch) = ([node(), node(), node()], 25 * count);
    for turn in 0..2 {
        shop.await_calls(&mut nodes[2], stretch);
        nodes[turn] = node();
    }
    shop.await_joining(&nodes);
    shop.await_calls(&mut nodes[2], stretch);
    shop.server.stop("immediate");
    shop.server.resume();
    shop.await_calls(&mut nodes[2], stretch);

    let [one, other, frozen] = nodes;
    frozen.signal("STOP");
    one.finish_with(count);
    other.finish_with(count);
    println!("{count} orders repeated {} calls", check_world(shop.dir.path(), count));
    let before: HashSet<_> = shop.calls().into_iter().collect();
    frozen.signal("CONT");
    frozen.finish_with(count);
    assert_eq!(shop.calls().into_iter().find(|call| !before.contains(call)), None);
}
