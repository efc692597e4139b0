//! What metrics and logs hold, and what they must not.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use redrive::admin::{Action, Admin};
use redrive::{Codec, MemoryStore, Payload, Plan, Role, Saga, Status, StepError, StoreError};
use redrive_testkit::{Fault, Operation, Rig};
use tracing::Level;

use crate::shop::{APPROVAL, Approval, Command, Order, Shop, place, reach, run, stock, stop, tell};

const SECRET: &str = "4111-1111";

#[derive(Default)]
struct Keys {
    seen: Mutex<BTreeSet<Key>>,
    described: Mutex<BTreeSet<String>>,
    stuck: Arc<AtomicU64>,
    queue: Arc<AtomicU64>,
}

impl Keys {
    fn see<T>(&self, key: &Key, handle: T) -> T {
        self.seen.lock().unwrap().insert(key.clone());
        handle
    }

    fn describe(&self, name: &KeyName) {
        self.described.lock().unwrap().insert(name.as_str().to_owned());
    }

    fn queue(&self) -> f64 {
        f64::from_bits(self.queue.load(Ordering::SeqCst))
    }

    fn stuck(&self) -> f64 {
        f64::from_bits(self.stuck.load(Ordering::SeqCst))
    }
}

impl Recorder for Keys {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        self.describe(&name);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        self.describe(&name);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        self.describe(&name);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.see(key, Counter::noop())
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        let gauge = match key.name() {
            "redrive_stuck_runs" => Gauge::from_arc(self.stuck.clone()),
            "redrive_commit_queue" => Gauge::from_arc(self.queue.clone()),
            _ => Gauge::noop(),
        };
        self.see(key, gauge)
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.see(key, Histogram::noop())
    }
}

struct Flaky;

impl Saga for Flaky {
    const NAME: &str = "flaky";
    type Input = String;
    type Data = String;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("call", async |_, cx, card| match cx.attempt() {
            1 => Err(StepError::from("timed out")),
            _ => Ok(card.clone()),
        });
    }
}

/// Takes the engine through success, retry, refusal and trouble, with the secret in payloads.
async fn eventful_day() {
    let (memory, shop) = (MemoryStore::new(), Shop::default());
    let rig = Rig::on(memory.clone());
    let engine = rig.open(shop.builder().saga(Flaky)).await.unwrap();
    stock(&engine).await;
    engine.saga::<Flaky>("order-9").start(SECRET.to_owned()).await.unwrap();
    tell(&engine, "ada", Command::Infect("eve".to_owned())).await;
    place(&engine, "large-5", Order::of(5000), Status::Waiting).await;
    let approval = Approval { by: SECRET.to_owned(), limit: 1 };
    engine.saga::<Shop>("large-5").signal(APPROVAL, approval).await.unwrap();
    rig.clock().advance(Duration::from_hours(2)).await;
    stop(engine).await;

    // The error of a value that does not fit would quote it.
    let payload = Payload::new(Codec::Json, 1, format!(r#"{{"by":"","limit":"{SECRET}"}}"#).into_bytes());
    let misfit = Action::Signal { name: "approval".to_owned(), payload };
    Admin::of_store(memory).act(&run("large-4"), misfit, None).await.unwrap();
    stop(rig.open(shop.builder()).await.unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn every_metric_is_in_the_manual_and_no_label_holds_an_id() {
    let keys = Keys::default();
    let _guard = metrics::set_default_local_recorder(&keys);
    eventful_day().await;
    let seen = keys.seen.lock().unwrap();
    let names: BTreeSet<_> = seen.iter().map(Key::name).collect();
    for topic in ["commits_total", "commit_queue", "step_seconds", "retries", "timer_lateness", "stuck_runs"]
    {
        assert!(names.iter().any(|name| name.contains(topic)), "no metric for {topic} in {names:?}");
    }
    for name in names {
        assert!(include_str!("../../docs/operating.md").contains(&format!("`{name}`")), "{name}");
        assert!(keys.described.lock().unwrap().contains(name), "{name} has no description");
    }
    for label in seen.iter().flat_map(Key::labels) {
        let is_id =
            ["order-", "large-", "ada", "eve", "allowance"].iter().any(|id| label.value().contains(id));
        assert!(!is_id && ["saga", "outcome", "throttle", "type"].contains(&label.key()), "{label:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_gauge_of_stuck_runs_survives_a_restart_and_falls_when_one_is_mended() {
    let (keys, rig, shop) = (Keys::default(), Rig::default(), Shop::default());
    let _guard = metrics::set_default_local_recorder(&keys);
    let engine = rig.open(shop.builder()).await.unwrap();
    stock(&engine).await;
    assert_eq!(keys.stuck(), 1.0);
    stop(engine).await;

    keys.stuck.store(0, Ordering::SeqCst);
    let engine = rig.open(shop.builder()).await.unwrap();
    assert_eq!(keys.stuck(), 1.0);
    shop.mend();
    engine.admin().act(&run("order-3"), Action::Retry, None).await.unwrap();
    reach(&engine, "order-3", Status::Completed).await;
    assert_eq!(keys.stuck(), 0.0);
}

#[tokio::test(start_paused = true)]
async fn counters_are_there_before_anything_is_counted() {
    let keys = Keys::default();
    let _guard = metrics::set_default_local_recorder(&keys);
    Rig::default().open(Shop::default().builder()).await.unwrap();
    let seen: BTreeSet<_> = keys.seen.lock().unwrap().iter().map(|key| key.name().to_owned()).collect();
    let described = keys.described.lock().unwrap();
    let counters = Vec::from_iter(described.iter().filter(|name| name.ends_with("_total")));
    assert!(counters.len() > 4 && counters.iter().all(|name| seen.contains(*name)), "{counters:?}: {seen:?}");
}

#[tokio::test(start_paused = true)]
async fn the_commit_queue_shows_the_writes_behind_a_slow_commit_and_a_standby_shows_nothing() {
    let (keys, rig, shop) = (Keys::default(), Rig::default(), Shop::default());
    let _guard = metrics::set_default_local_recorder(&keys);
    let engine = rig.open(shop.builder()).await.unwrap();
    stock(&engine).await;
    let hold = rig.store().hold_next_commit();
    for number in 0..100 {
        let run = engine.saga::<Shop>(format!("waits-{number}"));
        tokio::spawn(async move { run.start(Order::of(1)).await });
    }
    rig.clock().settle().await;
    assert_eq!((keys.queue(), keys.stuck()), (100.0, 1.0));

    rig.store().set_policy(|operation| match operation {
        Operation::Commit(_) => Some(Fault::Fail(StoreError::Fenced)),
        _ => None,
    });
    hold.release();
    engine.wait_for_role(Role::Standby).await.unwrap();
    rig.clock().settle().await;
    assert_eq!((keys.queue(), keys.stuck()), (0.0, 0.0));
}

#[tokio::test(start_paused = true)]
async fn logs_have_a_span_per_run_and_attempt_and_no_payloads() {
    let mut file = Arc::new(tempfile::tempfile().unwrap());
    let subscriber =
        tracing_subscriber::fmt().with_max_level(Level::TRACE).with_writer(file.clone()).finish();
    // With a lone subscriber, tracing would remember that other tests' threads have none.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _guard = tracing::subscriber::set_default(subscriber);
    eventful_day().await;

    let mut log = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut log)).unwrap();
    assert!(
        log.contains(r#"run{saga="flaky" id="order-9"}:attempt{step="call" undo=false number=2}"#),
        "{log}"
    );
    assert!(log.contains("the run is stuck") && log.contains("a message was refused"), "{log}");
    assert_eq!(log.lines().find(|line| line.contains(SECRET)), None);
}
