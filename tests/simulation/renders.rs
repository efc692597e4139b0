//! A saga with long steps: one resumes from its heartbeat, and one may hang until it is interrupted.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use redrive::admin::Action;
use redrive::{Engine, Error, Plan, Run, Saga, Status, StepContext, StepError, Stop};

use super::engines::Engines;
use super::meters::{self, Gate};
use super::operator;
use super::promises::assert_effects;
use super::supplier::quickly;
use super::world::{Facts, Intent, Op, World};

const FRAMES: u32 = 8;

/// What the outside saw of one render.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The highest frame that was drawn, and the highest that a checkpoint said was on disk.
    drawn: u32,
    saved: u32,
    has_begun: bool,
    is_undone: bool,
}

pub struct Render(pub World);

impl Render {
    fn progress<T>(&self, op: Op, change: impl FnOnce(&mut Progress) -> T) -> T {
        change(self.0.facts().renders.entry(op).or_default())
    }

    /// The error with which a step obeys `stop`, for which somebody must have given a reason.
    fn obey(&self, op: Op, stop: Stop) -> StepError {
        let facts = self.0.facts();
        let is_justified = match stop {
            Stop::Cancelled => facts.possible(Intent::CancelRun(op)) > 0,
            Stop::Operator => facts.possible(Intent::Interrupt(op)) > 0,
            other => other == Stop::Shutdown,
        };
        drop(facts);
        self.0.require(is_justified, || format!("5: render {op} was told that {stop}"));
        self.0.count("long steps that were told to stop");
        stop.into()
    }

    async fn draw(&self, cx: &StepContext, &op: &Op) -> Result<(), StepError> {
        let world = &self.0;
        let _metered = meters::enter(world, Gate::Steps, 0);
        let done: u32 = cx.last_heartbeat()?.unwrap_or(0);
        let Progress { drawn, saved, .. } = self.progress(op, |progress| {
            progress.has_begun = true;
            *progress
        });
        world.require((saved..=drawn).contains(&done), || {
            format!("1: render {op} resumed after frame {done}, with {saved} saved and {drawn} drawn")
        });
        if done > 0 {
            world.count("long steps that resumed");
        }
        for frame in done + 1..=FRAMES {
            tokio::select! {
                biased;
                stop = cx.stopped() => return Err(self.obey(op, stop)),
                () = world.pause(40) => {}
            }
            world.maybe_panic(2);
            if world.fault("steps that hung", 3) {
                pending::<()>().await;
            }
            self.progress(op, |progress| progress.drawn = frame.max(progress.drawn));
            if world.chance(60) {
                cx.heartbeat(&frame)?;
            } else {
                cx.checkpoint(&frame).await?;
                self.progress(op, |progress| progress.saved = frame);
            }
        }
        Ok(())
    }

    async fn erase(&self, cx: &StepContext, &op: &Op, _: Option<()>) -> Result<(), StepError> {
        let heartbeat = cx.last_heartbeat::<u32>()?;
        self.0.require(heartbeat.is_none(), || format!("the undo of render {op} saw its step's heartbeat"));
        self.progress(op, |progress| progress.is_undone = true);
        Ok(())
    }

    async fn publish(&self, _: &StepContext, _: &Op) -> Result<(), StepError> {
        let _metered = meters::enter(&self.0, Gate::Steps, 0);
        if self.0.fault("steps that hung until they were interrupted", 25) {
            pending::<()>().await;
        }
        Ok(())
    }
}

impl Saga for Render {
    const NAME: &str = "render";
    type Input = Op;
    type Data = Op;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("draw", Self::draw)
            .undo(Self::erase)
            .retry(quickly())
            .heartbeat_timeout(Duration::from_millis(150))
            .stop_grace(Duration::from_millis(20));
        plan.step("publish", Self::publish).retry(quickly());
    }
}

fn run_of(engine: &Engine, op: Op) -> Run<Render> {
    engine.saga(op.to_string())
}

async fn interrupt(engine: &Engine, world: &World, op: Op) {
    operator::act(engine, world, Intent::Interrupt(op), run_of(engine, op).address(), |_| Action::Interrupt)
        .await;
}

pub async fn work(engines: Engines, world: World) {
    for _ in 0..world.below(6) {
        let engine = engines.any();
        match (world.below(6), world.recent(|intent| intent == Intent::Render)) {
            (0, Some(op)) => {
                let run = run_of(&engine, op);
                operator::act(&engine, &world, Intent::CancelRun(op), run.address(), |_| Action::Cancel)
                    .await;
            }
            (1..4, Some(op)) => interrupt(&engine, &world, op).await,
            _ => {
                let op = world.begin(Intent::Render);
                world.end(op, run_of(&engine, op).start(op).await);
            }
        }
        world.pause(250).await;
    }
}

/// Interrupts whatever still hangs.
pub async fn finish(engine: &Engine, world: &World) {
    for op in world.ops(Intent::Render) {
        interrupt(engine, world, op).await;
    }
}

pub async fn statuses(engine: &Engine, world: &World) -> BTreeMap<Op, Status> {
    let mut statuses = BTreeMap::new();
    for op in world.ops(Intent::Render) {
        let run = match engine.admin().run(run_of(engine, op).address()).await {
            Err(Error::NotFound { .. }) => continue,
            run => run.unwrap(),
        };
        assert!(run.heartbeats.is_empty(), "a heartbeat outlived its step: {run:#?}");
        statuses.insert(op, run.status);
    }
    statuses
}

pub fn check(facts: &Facts, held: &BTreeMap<Op, Status>) {
    for op in facts.ops(Intent::Render) {
        assert_effects(facts, op, usize::from(held.contains_key(&op)));
        let progress = facts.renders.get(&op).copied().unwrap_or_default();
        let is_explained = match held.get(&op) {
            None => !progress.has_begun,
            Some(Status::Completed) => progress.drawn == FRAMES && !progress.is_undone,
            Some(_) => {
                facts.possible(Intent::CancelRun(op)) > 0 && (progress.is_undone || !progress.has_begun)
            }
        };
        assert!(is_explained, "5: render {op} is {:?} after {progress:?}", held.get(&op));
    }
}
