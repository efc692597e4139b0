//! One seed's life: a run, and an application, an operator and a machine that meddle with it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use redrive::Run;
use redrive::admin::{Action, RunDetail};
use redrive_testkit::{Fault, Hold, Operation, Rig};
use tokio::time::timeout;

use super::plan::{Data, Entry, Plans, Random, Register};
use super::world::{Trace, World};
use crate::support::{ADD, Engine, Error, GO, HOUR, Outcome, SECOND, Signal, Status};

pub struct Ending {
    pub plans: Arc<Plans>,
    pub trace: Trace,
    pub outcome: Outcome<Data>,
    pub data: Data,
    pub register: Vec<Entry>,
    /// The acknowledged values of the signal that is folded, and of the one that is waited for.
    pub added: Vec<i64>,
    pub sent: Vec<i64>,
    /// How long the run's history was when it first refused the signal that is waited for.
    pub refused_at: Option<usize>,
    pub detail: RunDetail,
    pub cancel_sent: bool,
    pub cancelled: bool,
    pub skipped: BTreeSet<String>,
}

struct Stage {
    rng: Rng,
    rig: Rig,
    world: World,
    plans: Arc<Plans>,
    engine: Engine,
    /// Whether an operator has paused the run, and has neither resumed nor cancelled it since.
    paused: bool,
}

async fn open(rig: &Rig, world: &World, plans: &Arc<Plans>) -> Engine {
    let builder = Engine::builder()
        .saga(Random::<0>(world.clone(), plans.clone()))
        .saga(Random::<1>(world.clone(), plans.clone()))
        .saga(Random::<2>(world.clone(), plans.clone()))
        .entity(Register(world.clone()));
    rig.open_unsettled(builder).await.unwrap()
}

impl Stage {
    fn run(&self) -> Run<Random<0>> {
        self.engine.saga("run")
    }

    /// Gives `fault` to one of the next few commits.
    fn plant(&mut self, fault: Fault) {
        let (mut left, world) = (self.rng.i32(1..6), self.world.clone());
        self.rig.store().set_policy(move |operation| {
            let Operation::Commit(_) = operation else { return None };
            left -= 1;
            (left == 0).then(|| world.note_upset()).map(|()| fault.clone())
        });
    }

    async fn reopen(&mut self) {
        self.world.note_upset();
        self.rig.store().heal();
        self.rig.clock().advance(SECOND * self.rng.u32(..3)).await;
        self.engine = open(&self.rig, &self.world, &self.plans).await;
    }

    async fn crash_at_a_commit(&mut self) {
        let hold = Hold::default();
        let fault = if self.rng.bool() { Fault::Hold } else { Fault::HoldAfterLanding };
        self.plant(fault(hold.clone()));
        let _ = timeout(SECOND * 5, hold.reached(1)).await;
        self.rig.kill(&self.engine).await;
        self.reopen().await;
    }

    /// Repeats a call until the store lets it through. Returns whether the run took it.
    async fn insist<T>(&self, call: impl AsyncFn(Run<Random<0>>) -> Result<T, Error>) -> bool {
        loop {
            match call(self.run()).await {
                Ok(_) => return true,
                Err(Error::Finished { .. } | Error::Refused { .. }) => return false,
                Err(error) => assert!(matches!(error, Error::OutcomeUnknown(_) | Error::Store(_)), "{error}"),
            }
        }
    }

    async fn signal(&self, signal: Signal<i64>, value: i64) -> Option<i64> {
        self.insist(async |run| run.signal_once(value.to_string(), signal, value).await)
            .await
            .then_some(value)
    }

    async fn order(&self, action: Action) -> bool {
        self.insist(async |run| self.engine.admin().act(run.address(), action.clone(), None).await).await
    }

    async fn detail(&self) -> RunDetail {
        self.engine.admin().run(self.run().address()).await.unwrap()
    }

    /// Pauses the run, and waits until its last descendant has heard.
    async fn pause(&mut self) {
        self.paused = self.order(Action::Pause).await;
        while self.engine.admin().count_messages(&Default::default()).await.unwrap() > 0 {
            self.rig.clock().advance(SECOND / 10).await;
        }
        self.rig.clock().settle().await;
        self.world.note_pause(self.paused);
    }

    /// Gives an order that ends a pause if the run takes it.
    async fn release(&mut self, action: Action) -> bool {
        self.world.note_pause(false);
        let taken = self.order(action).await;
        self.paused &= !taken;
        taken
    }

    async fn check_pause_shows(&self) {
        let detail = self.detail().await;
        if !detail.status.is_finished() {
            assert_eq!(detail.paused, self.paused);
            let is_held_up = self.paused && detail.trigger.is_some();
            assert!(!is_held_up || detail.problem.is_some(), "a pause holds up an undoing, unlisted");
        }
    }

    /// Acts as an operator until the run has finished.
    async fn see_through(&mut self, skipped: &mut BTreeSet<String>) -> Outcome<Data> {
        for _ in 0..1000 {
            let outcome = timeout(HOUR, self.run().outcome()).await.expect("the run hangs").unwrap();
            let Outcome::Stuck { failure, compensating, .. } = outcome else { return outcome };
            let past_return = format!("{:?}", self.plans.levels[0]).contains("PointOfNoReturn");
            let (at_child, in_doubt) =
                (failure.message.contains("needs attention"), failure.message.contains("at most once"));
            assert!(
                failure.undo || at_child || in_doubt || past_return,
                "it is stuck for nothing: {failure}"
            );
            if failure.undo && !at_child && compensating.is_some() && self.rng.bool() {
                assert!(self.order(Action::Skip).await);
                skipped.insert(failure.step);
            } else {
                self.world.note_retry();
                assert!(self.order(Action::Retry).await);
            }
            // An order reaches a child a little later, and a call may begin between the two.
            self.rig.clock().settle().await;
        }
        panic!("the run stays stuck");
    }
}

pub async fn play(seed: u64) -> Ending {
    let mut rng = Rng::with_seed(seed);
    let (rig, plans, world) = (Rig::default(), Arc::new(Plans::random(&mut rng)), World::new(rng.fork()));
    let engine = open(&rig, &world, &plans).await;
    let mut stage = Stage { rng, rig, world, plans, engine, paused: false };
    let (mut added, mut sent, mut skipped) = (Vec::new(), Vec::new(), BTreeSet::new());
    let (mut cancel_sent, mut cancelled) = (false, false);
    let mut refused_at = None;

    stage.run().start(Data::default()).await.unwrap();
    for value in 0..stage.rng.i64(0..12) {
        if stage.rng.bool() {
            stage.rig.clock().advance(Duration::from_millis(stage.rng.u64(..4000))).await;
        }
        match stage.rng.u8(..23) {
            0..3 => added.extend(stage.signal(ADD, value).await),
            3..7 => match stage.signal(GO, value).await {
                Some(value) => sent.push(value),
                None => refused_at = refused_at.or(Some(stage.detail().await.history.len())),
            },
            7..12 => stage.crash_at_a_commit().await,
            12 | 13 => {
                stage.rig.kill(&stage.engine).await;
                stage.reopen().await;
            }
            14 => {
                stage.engine.shutdown(SECOND * stage.rng.u32(..2)).await.unwrap();
                stage.reopen().await;
            }
            15 | 16 => {
                let faults = [Fault::io(), Fault::io_after_landing(), Fault::Reject];
                let fault = stage.rng.choice(faults).unwrap();
                stage.plant(fault);
            }
            17..20 => stage.pause().await,
            20 => _ = stage.release(Action::Resume).await,
            21 => {
                cancel_sent = true;
                cancelled |= stage.release(Action::Cancel).await;
            }
            _ => {
                cancel_sent = true;
                cancelled |= stage.insist(async |run| run.cancel().await).await;
            }
        }
        stage.check_pause_shows().await;
    }
    stage.rig.store().heal();
    // After an operator's cancel, the run must finish without this.
    if stage.paused {
        stage.rig.clock().advance(SECOND * 10).await;
        stage.release(Action::Resume).await;
    }
    let outcome = stage.see_through(&mut skipped).await;

    let Stage { rig, world, plans, engine, .. } = &stage;
    let (trace, admin) = (world.trace(), engine.admin());
    rig.clock().advance(HOUR).await;
    assert_eq!(world.trace().calls.len(), trace.calls.len(), "something ran after the end");
    let statuses = admin.count_runs(&Default::default()).await.unwrap();
    assert!(statuses.keys().all(|(_, status)| Status::is_finished(*status)), "a child is left: {statuses:?}");
    assert_eq!(admin.count_messages(&Default::default()).await.unwrap(), 0);
    assert_eq!(admin.verify(|_| {}).await.unwrap().damage, [""; 0]);
    let data = stage.run().view().await.unwrap().data;
    let register =
        engine.entity::<Register>(Register::ID).inspect(|entries, _| entries.clone()).await.unwrap();
    Ending {
        plans: plans.clone(),
        trace,
        outcome,
        data,
        register,
        added,
        sent,
        refused_at,
        detail: stage.detail().await,
        cancel_sent,
        cancelled,
        skipped,
    }
}
