//! The entity that most tests use: a counter that can be paused, with a command left to the test.

use std::cell::Cell;
use std::sync::Arc;

use futures::future::join_all;
use redrive::{Builder, Context, Effect, Engine, Entity, EntityHandle, EntityOptions, Error, Lifecycle};
use serde::{Deserialize, Serialize};

use crate::app::{App, Log};

pub const CAP: u64 = 1_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Stashed while paused, and refused past [`CAP`].
    Add(u64),
    AddAll(Vec<u64>),
    Get,
    Pause,
    Resume,
    Stop,
    Panic,
    /// Decided by the test's own function.
    Custom(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Added(u64),
    Paused,
    Resumed,
    /// Its fold panics.
    Poisoned,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub total: u64,
    pub paused: bool,
    /// Each amount, in the order of its fold.
    pub amounts: Vec<u64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct OverCap;

pub type Answer = Result<Result<u64, OverCap>, Error>;
pub type Options = EntityOptions<Counter>;
type Decide = Arc<dyn Fn(&Context<Counter>, &Count, u64) -> Effect<Counter> + Send + Sync>;

thread_local!(static OPTIONS: Cell<fn(Options) -> Options> = const { Cell::new(|options| options) });

/// Sets the options of the engines that this test opens from now on, as a new build would.
pub fn configure(change: fn(Options) -> Options) {
    OPTIONS.set(change);
}

#[derive(Clone, Default)]
pub struct Counter {
    pub custom: Option<Decide>,
    pub recovered: Option<Decide>,
    pub lifecycle: Log,
}

impl Counter {
    pub fn custom(
        decide: impl Fn(&Context<Self>, &Count, u64) -> Effect<Self> + Send + Sync + 'static,
    ) -> Self {
        Self { custom: Some(Arc::new(decide)), ..Self::default() }
    }

    pub fn builder(&self) -> Builder {
        Engine::builder().entity(self.clone())
    }

    pub async fn open(&self) -> App {
        self.open_with(|builder| builder).await
    }

    pub async fn open_with(&self, change: impl Fn(Builder) -> Builder + 'static) -> App {
        let counter = self.clone();
        App::open(move || change(counter.builder())).await
    }
}

impl Entity for Counter {
    const NAME: &str = "counter";
    type Command = Command;
    type Event = Event;
    type State = Count;
    type Reply = u64;
    type Refusal = OverCap;

    fn decide(&self, cx: &Context<Self>, count: &Count, command: Command) -> Effect<Self> {
        let effect = match command {
            Command::Add(_) if count.paused => return cx.stash(command),
            Command::Add(amount) if count.total + amount > CAP => return cx.refuse(OverCap),
            Command::Add(amount) => cx.persist(Event::Added(amount)),
            Command::AddAll(amounts) => cx.persist_all(amounts.into_iter().map(Event::Added)),
            Command::Get => cx.none(),
            Command::Pause => cx.persist(Event::Paused),
            Command::Resume if !count.paused => return cx.unhandled(),
            Command::Resume => cx.persist(Event::Resumed).unstash_all(),
            Command::Stop => cx.none().stop(),
            Command::Panic => panic!("the handler broke"),
            Command::Custom(number) => return self.custom.as_ref().unwrap()(cx, count, number),
        };
        effect.reply_with(|count| count.total)
    }

    fn apply(count: &mut Count, event: &Event) {
        match event {
            Event::Added(amount) => {
                count.total += amount;
                count.amounts.push(*amount);
            }
            Event::Paused => count.paused = true,
            Event::Resumed => count.paused = false,
            Event::Poisoned => {
                count.total += 1000;
                panic!("the fold broke");
            }
        }
    }

    fn options() -> Options {
        OPTIONS.get()(Options::default())
    }

    fn recovery_completed(&self, cx: &Context<Self>, count: &Count) -> Effect<Self> {
        self.recovered.as_ref().map_or_else(|| cx.none().no_reply(), |decide| decide(cx, count, 0))
    }

    fn on_lifecycle(&self, id: &str, event: &Lifecycle) {
        self.lifecycle.push(format!("{id} {}", describe(event)));
    }
}

pub fn describe(event: &Lifecycle) -> String {
    match event {
        Lifecycle::RecoveryCompleted { sequence, replayed, .. } => {
            format!("at {sequence}, replayed {replayed}")
        }
        Lifecycle::RecoveryFailed(_) => "recovery failed".to_owned(),
        Lifecycle::WriteFailed(_) => "write failed".to_owned(),
        Lifecycle::SnapshotSaved { sequence, .. } => format!("snapshot {sequence}"),
        Lifecycle::SnapshotFailed(_) => "snapshot failed".to_owned(),
        Lifecycle::EventsDeleted { sequence, .. } => format!("events deleted to {sequence}"),
        Lifecycle::SnapshotsDeleted { sequence, .. } => format!("snapshots deleted to {sequence}"),
        other => format!("{other:?}").to_lowercase(),
    }
}

impl App {
    pub fn counter(&self, id: &str) -> EntityHandle<Counter> {
        self.engine.entity(id)
    }

    pub async fn ask(&self, id: &str, command: Command) -> u64 {
        self.counter(id).ask(command).await.unwrap().unwrap()
    }

    /// Adds 1, `times` times, one command after another.
    pub async fn count_up(&self, id: &str, times: u64) {
        for _ in 0..times {
            self.ask(id, Command::Add(1)).await;
        }
    }

    /// Puts all the commands in the mailbox, in order, before any is decided.
    pub fn ask_together(
        &self,
        id: &str,
        commands: impl IntoIterator<Item = Command>,
    ) -> tokio::task::JoinHandle<Vec<Answer>> {
        let (counter, commands) = (self.counter(id), Vec::from_iter(commands));
        tokio::spawn(async move { join_all(commands.into_iter().map(|command| counter.ask(command))).await })
    }

    pub async fn amounts(&self, id: &str) -> Vec<u64> {
        self.counter(id).inspect(|count, _| count.amounts.clone()).await.unwrap()
    }

    /// The sequence numbers of the stored events.
    pub async fn sequences(&self, id: &str) -> Vec<u64> {
        let events = self.engine.events::<Counter>().by_id(id, ..).current().to_vec().await.unwrap();
        events.iter().map(|event| event.sequence).collect()
    }
}

pub fn totals(answers: Vec<Answer>) -> Vec<u64> {
    answers.into_iter().map(|answer| answer.unwrap().unwrap()).collect()
}
