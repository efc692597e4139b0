//! One run of a saga, driven by a test.

use std::time::Duration;

use redrive::admin::{Action, Repair, Repaired};
use redrive::{Address, Builder, Engine, Error, Outcome, Run, Saga, Signal, Storable};
use tokio::time::timeout;

use crate::Rig;

const ID: &str = "test";
/// Longer than any plan sleeps, so that on a paused clock a hang becomes a failure.
const PATIENCE: Duration = Duration::from_hours(24 * 365);

/// One run, with the id `test`, on an engine and a [`Rig`] of its own.
///
/// After each of its methods the run has gone as far as it can with no time passing.
pub struct SagaTest<S> {
    rig: Rig,
    engine: Engine,
    run: Run<S>,
}

impl<S: Saga> SagaTest<S> {
    /// Opens `builder`, on which the saga and all that it calls are registered. To test under other
    /// limits than the code's, give them to [`Builder::throttle`].
    pub async fn open(builder: Builder) -> Result<Self, Error> {
        let rig = Rig::default();
        let engine = rig.open(builder).await?;
        Ok(Self { run: engine.saga(ID), rig, engine })
    }

    /// Starts the run. Before that, entities that it asks can be set up through [`engine`](Self::engine).
    pub async fn start(&self, input: S::Input) -> Result<(), Error> {
        self.settled(self.run.start(input)).await.map(drop)
    }

    /// Its clock and its store.
    pub fn rig(&self) -> &Rig {
        &self.rig
    }

    /// Its engine, to reach entities, children and the operator's actions.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The run, to view, or to call through [`settled`](Self::settled).
    pub fn run(&self) -> &Run<S> {
        &self.run
    }

    /// Gives the run a signal.
    pub async fn signal<T: Storable>(&self, signal: Signal<T>, value: T) -> Result<(), Error> {
        self.settled(self.run.signal(signal, value)).await
    }

    /// Does to the run what an operator would, such as [`Action::Interrupt`].
    pub async fn act(&self, action: Action) -> Result<(), Error> {
        self.settled(self.engine.admin().act(self.run.address(), action, None)).await
    }

    /// Repairs the run as an operator would, such as with [`Repair::rewind`], and returns the answer.
    pub async fn repair(&self, repair: Repair) -> Result<Repaired, Error> {
        self.settled(self.engine.admin().repair(self.run.address(), &repair)).await
    }

    /// Awaits any call to the run or the engine, such as a keyed signal, a request or a cancel, and then
    /// lets the run go as far as it can.
    pub async fn settled<T>(&self, call: impl Future<Output = T>) -> T {
        let answer = call.await;
        self.rig.clock().settle().await;
        answer
    }

    /// Lets `duration` pass.
    pub async fn advance(&self, duration: Duration) {
        self.rig.clock().advance(duration).await;
    }

    /// Ends the engine as a crash would, and opens its store with `builder`.
    pub async fn restart(&mut self, builder: Builder) -> Result<(), Error> {
        self.rig.kill(&self.engine).await;
        self.engine = self.rig.open(builder).await?;
        self.run = self.engine.saga(ID);
        Ok(())
    }

    /// Lets time pass until the run has finished, or is stuck or blocked.
    ///
    /// # Panics
    ///
    /// If that takes more than a year. [`advance`](Self::advance) first for a test that needs longer.
    pub async fn outcome(&self) -> Result<Outcome<S::Data>, Error> {
        if let Ok(outcome) = timeout(PATIENCE, self.run.outcome()).await {
            self.rig.clock().settle().await;
            return outcome;
        }
        if let Some(throttle) = self.paused_throttle().await? {
            panic!("the run waits for {throttle}, which is paused; resume it first");
        }
        let mut run = self.engine.admin().run(self.run.address()).await?;
        if let Some(problem) = run.problem {
            panic!("the run has not ended after a year: {problem}");
        }
        if let Some(throttle_or_key) = run.waiting_for.first() {
            panic!("the run has not ended after a year; it waits for {throttle_or_key}");
        }
        let node = run.history.pop().and_then(|last| last.node).unwrap_or_default();
        panic!("the run has not ended after a year, and was last at {node:?}; does it wait for a signal?");
    }

    /// A paused throttle that the run waits for.
    async fn paused_throttle(&self) -> Result<Option<Address>, Error> {
        let admin = self.engine.admin();
        for throttle in admin.throttles().await?.into_iter().filter(|throttle| throttle.paused) {
            if admin.run(self.run.address()).await?.waiting_for.contains(&throttle.address) {
                return Ok(Some(throttle.address));
            }
        }
        Ok(None)
    }

    /// The names of the steps, asks, children, sleeps and waits that the run has begun, in order.
    /// An undo is `undo NAME`, and the end of a race `NAME won by branch N`, counting from 1. A retry adds
    /// nothing, and a `restart_if` empties the route.
    ///
    /// # Panics
    ///
    /// If the run's history has more than 1,000 entries.
    pub async fn route(&self) -> Result<Vec<String>, Error> {
        let run = self.engine.admin().run(self.run.address()).await?;
        assert_eq!(run.earlier_history, 0, "the route is too long to list; test fewer turns or items");
        let begun = run.history.into_iter().filter_map(|entry| match (entry.event, &entry.detail) {
            ("started", None) | ("waiting", _) => entry.node,
            ("undo started", None) => Some(format!("undo {}", entry.node?)),
            ("race won", Some(winner)) => Some(format!("{} won {winner}", entry.node?)),
            _ => None,
        });
        Ok(begun.collect())
    }
}

redrive::internal::core::opaque_debug!(SagaTest<S>);
