//! An application whose timers ring a bell and run a chore.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redrive::{
    Builder, Context, Effect, Engine, Entity, Job, Message, Schedule, StepContext, StepError, Timers,
    Timestamp, to,
};
use redrive_testkit::Rig;
use serde::{Deserialize, Serialize};

pub use crate::common::{DAY, HOUR, MINUTE, SECOND, assert_mentions};

/// An instant in 2027, in UTC, from `MM-DD hh:mm`.
pub fn at(text: &str) -> Timestamp {
    format!("2027-{text}Z").parse().unwrap()
}

pub fn instants(texts: &[&str]) -> Vec<Timestamp> {
    texts.iter().map(|text| at(text)).collect()
}

pub fn cron(expression: &str) -> Schedule {
    Schedule::cron(expression, "UTC").unwrap()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ring {
    pub label: String,
    pub scheduled_for: Timestamp,
    pub heard: Timestamp,
}

/// Stores each command as an event, so a test sees exactly the firings that took effect.
pub struct Bell;

impl Entity for Bell {
    const NAME: &str = "bell";
    type Command = String;
    type Event = Ring;
    type State = ();
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, (): &(), label: String) -> Effect<Self> {
        assert_ne!(label, "cracked", "the bell is cracked");
        cx.persist(Ring { label, scheduled_for: cx.scheduled_for().unwrap_or(cx.now()), heard: cx.now() })
            .reply(())
    }

    fn apply((): &mut (), _: &Ring) {}
}

pub fn ring(label: &str) -> Message {
    to::entity::<Bell>("tower").command(label.to_owned())
}

/// A job that takes as long as its input says, and notes its id when it begins.
#[derive(Clone, Default)]
pub struct Chore(Arc<Mutex<Vec<(String, Timestamp)>>>);

impl Chore {
    pub fn begun(&self) -> Vec<(String, Timestamp)> {
        self.0.lock().clone()
    }
}

impl Job for Chore {
    const NAME: &str = "chore";
    type Input = Duration;

    async fn run(&self, cx: &StepContext, takes: &Duration) -> Result<(), StepError> {
        self.0.lock().push((cx.id().to_owned(), cx.now()));
        tokio::time::sleep(*takes).await;
        Ok(())
    }
}

pub struct App {
    pub rig: Rig,
    pub engine: Engine,
    pub chore: Chore,
}

impl App {
    pub async fn at(start: &str) -> Self {
        let (rig, chore) = (Rig::default(), Chore::default());
        rig.clock().jump_to(at(start));
        Self { engine: rig.open(builder(&chore)).await.unwrap(), rig, chore }
    }

    pub fn timers(&self) -> Timers {
        self.engine.timers()
    }

    pub fn now(&self) -> Timestamp {
        self.rig.clock().now()
    }

    pub async fn set(&self, name: &str, schedule: impl Into<Schedule>) {
        self.timers().set(name, schedule, ring(name)).await.unwrap();
    }

    pub async fn pass(&self, duration: Duration) {
        self.rig.clock().advance(duration).await;
    }

    pub async fn run_to(&self, instant: &str) {
        self.rig.clock().advance_to(at(instant)).await;
    }

    pub async fn jump_to(&self, instant: Timestamp) {
        self.rig.clock().jump_to(instant);
        self.rig.clock().settle().await;
    }

    /// Shuts down, stays down until `instant`, and opens again.
    pub async fn down_until(&mut self, instant: Timestamp) {
        self.engine.shutdown(Duration::ZERO).await.unwrap();
        self.rig.clock().jump_to(instant);
        self.engine = self.rig.open(builder(&self.chore)).await.unwrap();
    }

    pub async fn crash(&mut self) {
        self.rig.kill(&self.engine).await;
        self.rig.store().heal();
        self.engine = self.rig.open(builder(&self.chore)).await.unwrap();
    }

    pub async fn rings(&self) -> Vec<Ring> {
        let events = self.engine.events::<Bell>().all().current().to_vec().await.unwrap();
        events.into_iter().map(|envelope| envelope.event).collect()
    }

    /// The instants for which the timer `name` has fired.
    pub async fn ticks(&self, name: &str) -> Vec<Timestamp> {
        let rings = self.rings().await.into_iter().filter(|ring| ring.label == name);
        rings
            .inspect(|ring| assert!(ring.heard >= ring.scheduled_for, "early: {ring:?}"))
            .map(|ring| ring.scheduled_for)
            .collect()
    }

    pub async fn next(&self, name: &str) -> Timestamp {
        self.timers().get(name).await.unwrap().unwrap().next
    }
}

pub fn builder(chore: &Chore) -> Builder {
    Engine::builder().entity(Bell).job(chore.clone())
}
