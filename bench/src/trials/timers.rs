//! How late timers fire, what pending ones cost, and how a backlog drains.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use redrive::store::{FileOptions, FileStore};
use redrive::{Clock, Context, Effect, Engine, Entity, Timestamp, to};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{IN_FLIGHT, bytes_on_disk, counted, load, random_id};
use crate::figures::Figures;

#[derive(Serialize, Deserialize)]
enum Command {
    Set(Timestamp),
    Ring,
    Ping,
}

/// Reports the instant that each timer was for, and the instant at which its commit was on disk.
struct Alarm(mpsc::UnboundedSender<(Timestamp, Timestamp)>);

fn now() -> Timestamp {
    SystemTime::now().into()
}

impl Entity for Alarm {
    const NAME: &str = "alarm";
    type Command = Command;
    type Event = ();
    type State = ();
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &(), command: Command) -> Effect<Self> {
        let (rung, due) = (self.0.clone(), cx.scheduled_for().unwrap_or_default());
        match command {
            Command::Set(due) => cx.none().timer("ring", due, Command::Ring).stop().reply(()),
            Command::Ring => {
                cx.persist(()).then_run(move |_| rung.send((due, now())).unwrap_or(())).reply(())
            }
            Command::Ping => cx.persist(()).reply(()),
        }
    }

    fn apply(_: &mut (), _: &()) {}
}

/// Gives `count` entities a timer each, a millisecond apart from `first` on.
async fn set_alarms(engine: &Engine, count: u64, first: Timestamp) -> Result<Figures> {
    let engine = engine.clone();
    load(count, IN_FLIGHT, move |number| {
        let alarm = engine.entity::<Alarm>(random_id());
        async move { Ok(alarm.ask(Command::Set(first + Duration::from_millis(number))).await.map(drop)?) }
    })
    .await
}

async fn hear(
    rings: &mut mpsc::UnboundedReceiver<(Timestamp, Timestamp)>,
    count: u64,
) -> Vec<(Timestamp, Timestamp)> {
    let mut heard = Vec::new();
    while (heard.len() as u64) < count && rings.recv_many(&mut heard, 1024).await > 0 {}
    heard
}

pub async fn lateness(path: &Path, count: u64) -> Result<Figures> {
    let (rung, mut rings) = mpsc::unbounded_channel();
    let engine = Engine::builder().entity(Alarm(rung)).open(path).await?;
    set_alarms(&engine, count, now() + Duration::from_millis(500)).await?;
    let heard = hear(&mut rings, count).await;
    ensure!(heard.iter().all(|(due, fired)| fired >= due), "a timer was early");
    engine.shutdown(Duration::ZERO).await?;
    Ok(Figures::default().with_latencies(heard.iter().map(|(due, fired)| fired.since(*due))))
}

pub async fn pending(path: &Path, count: u64, options: FileOptions) -> Result<Figures> {
    let builder = Engine::builder().entity(Alarm(mpsc::unbounded_channel().0));
    let (engine, commits) = counted::open_on(builder, FileStore::open(path, options).await?).await?;
    let timers = engine.timers();
    let figures = load(count, IN_FLIGHT, move |_| {
        let (timers, delay) = (timers.clone(), Duration::from_secs(fastrand::u64(86_400..864_000)));
        async move {
            Ok(timers.set(&random_id(), delay, to::entity::<Alarm>("bell").command(Command::Ring)).await?)
        }
    });
    let figures = figures.await?;
    commits.take();
    tokio::time::sleep(Duration::from_secs(2)).await;
    let figures = figures.with("commits_in_2_idle_s", commits.take());
    engine.shutdown(Duration::ZERO).await?;
    Ok(figures.with("file_mb", bytes_on_disk(path)? / 1e6))
}

pub struct NextWeek;

impl Clock for NextWeek {
    fn now(&self) -> Timestamp {
        now() + Duration::from_hours(24 * 7)
    }
}

/// The latencies are those of new calls made while the backlog drains.
pub async fn backlog(path: &Path, count: u64) -> Result<Figures> {
    let (rung, mut rings) = mpsc::unbounded_channel();
    let (engine, first) =
        (Engine::builder().entity(Alarm(rung.clone())).open(path).await?, now() + Duration::from_hours(24));
    set_alarms(&engine, count, first).await?;
    engine.shutdown(Duration::ZERO).await?;

    let engine = Engine::builder().entity(Alarm(rung)).clock(NextWeek).open(path).await?;
    let (began, latencies) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let (caller, noted) = (engine.clone(), latencies.clone());
    tokio::spawn(async move {
        let mut asked = Instant::now();
        while caller.entity::<Alarm>(random_id()).ask(Command::Ping).await.is_ok() {
            noted
                .lock()
                .expect("no holder panics")
                .push(std::mem::replace(&mut asked, Instant::now()).elapsed());
        }
    });
    let heard = hear(&mut rings, count).await;
    let figures = Figures::default().with_rate(count, began.elapsed());
    engine.shutdown(Duration::ZERO).await?;
    let displacement =
        (0..).zip(&heard).map(|(place, (due, _))| due.since(first).as_millis().abs_diff(place)).max();
    let latencies = std::mem::take(&mut *latencies.lock().expect("no holder panics"));
    Ok(figures.with_latencies(latencies).with("most_places_out_of_order", displacement.unwrap_or(0) as f64))
}
