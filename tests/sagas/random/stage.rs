//! An engine with one run, and what an application, an operator and a machine can do to it.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use redrive::admin::{Action, Filter, RunDetail};
use redrive::{Address, Run, to};
use redrive_testkit::{Fault, Hold, Operation, Rig};
use tokio::time::{Instant, timeout};

use super::plan::{KEYS, Plans};
use super::saga::{CHANGE, PAID, Random, Register};
use super::world::World;
use crate::support::{Account, Engine, Error, HOUR, MINUTE, SECOND, Signal, Status};

/// What the application sent, and had acknowledged. No two values are alike.
#[derive(Debug, Default)]
pub struct Sent {
    pub added: Vec<i64>,
    pub go: Vec<i64>,
    pub paid: Vec<Payment>,
    pub requests: Vec<(i64, Result<usize, ()>)>,
    /// How long the run's history was when it first refused [`GO`].
    pub refused_at: Option<usize>,
}

#[derive(Debug)]
pub struct Payment {
    pub key: &'static str,
    pub value: i64,
    /// Otherwise it was sent by its key alone.
    pub to_run: bool,
    pub sent: Instant,
    pub acknowledged: Instant,
}

pub struct Stage {
    pub rng: Rng,
    pub rig: Rig,
    pub world: World,
    pub plans: Arc<Plans>,
    pub engine: Engine,
    /// Whether an operator has paused the run, and has neither resumed nor cancelled it since.
    pub paused: bool,
    pub has_handler: bool,
    pub sent: Sent,
    values: i64,
    pub interrupts: usize,
}

async fn open(rig: &Rig, world: &World, plans: &Arc<Plans>, has_handler: bool) -> Engine {
    let mut builder = Engine::builder()
        .saga(Random::<0>(world.clone(), plans.clone()))
        .saga(Random::<1>(world.clone(), plans.clone()))
        .saga(Random::<2>(world.clone(), plans.clone()))
        .entity(Register(world.clone()))
        .entity(Account)
        .attention_after_silence(MINUTE);
    if has_handler {
        builder = builder
            .on_unclaimed(PAID, |key, value| to::entity::<Account>(format!("{key} {value}")).command(1));
    }
    rig.open_unsettled(builder).await.unwrap()
}

impl Stage {
    /// One call in so many goes wrong, for one of `odds`.
    pub async fn new(mut rng: Rng, plans: Plans, odds: [u8; 3]) -> Self {
        let (rig, plans, world) =
            (Rig::default(), Arc::new(plans), World::new(rng.fork(), odds[rng.usize(..3)]));
        let has_handler = rng.bool();
        let engine = open(&rig, &world, &plans, has_handler).await;
        let sent = Sent::default();
        Self { rng, rig, world, plans, engine, paused: false, has_handler, sent, values: 0, interrupts: 0 }
    }

    pub async fn maybe_pass_time(&mut self) {
        if self.rng.bool() {
            self.rig.clock().advance(Duration::from_millis(self.rng.u64(1..4) * self.rng.u64(..1500))).await;
        }
    }

    /// Unlike the clock's `settle`, it also waits for what the end of that wakes.
    pub async fn come_to_rest(&self) {
        self.rig.clock().settle().await;
        for _ in 0..200 {
            tokio::task::yield_now().await;
        }
    }

    /// A crash, a shutdown or a storage error.
    pub async fn upset(&mut self) {
        match self.rng.u8(..10) {
            0..5 => self.crash_at_a_commit().await,
            5 | 6 => {
                self.rig.kill(&self.engine).await;
                self.reopen().await;
            }
            7 => {
                self.engine.shutdown(SECOND * self.rng.u32(..2)).await.unwrap();
                self.reopen().await;
            }
            _ => {
                let fault = self.rng.choice([Fault::io(), Fault::io_after_landing(), Fault::Reject]).unwrap();
                self.plant(fault);
            }
        }
    }

    /// Checks that nothing goes on after the run's end, and that the store is sound.
    pub async fn check_all_is_over(&self) {
        let (calls, admin) = (self.world.trace().calls.len(), self.engine.admin());
        self.rig.clock().advance(HOUR).await;
        assert_eq!(self.world.trace().calls.len(), calls, "something ran after the end");
        let statuses = admin.count_runs(&Default::default()).await.unwrap();
        assert!(
            statuses.keys().all(|(_, status)| Status::is_finished(*status)),
            "a child is left: {statuses:?}"
        );
        assert_eq!(admin.count_messages(&Default::default()).await.unwrap(), 0);
        assert_eq!(admin.verify(|_| {}).await.unwrap().damage, [""; 0]);
    }

    pub fn run(&self) -> Run<Random<0>> {
        self.engine.saga("run")
    }

    /// Gives `fault` to one of the next few commits.
    pub fn plant(&mut self, fault: Fault) {
        let (mut left, world) = (self.rng.i32(1..6), self.world.clone());
        self.rig.store().set_policy(move |operation| {
            let Operation::Commit(_) = operation else { return None };
            left -= 1;
            (left == 0).then(|| world.note_upset()).map(|()| fault.clone())
        });
    }

    pub async fn reopen(&mut self) {
        self.world.note_upset();
        self.rig.store().heal();
        self.rig.clock().advance(SECOND * self.rng.u32(..3)).await;
        self.engine = open(&self.rig, &self.world, &self.plans, self.has_handler).await;
    }

    pub async fn crash_at_a_commit(&mut self) {
        let hold = Hold::default();
        let fault = if self.rng.bool() { Fault::Hold } else { Fault::HoldAfterLanding };
        self.plant(fault(hold.clone()));
        let _ = timeout(SECOND * 5, hold.reached(1)).await;
        self.rig.kill(&self.engine).await;
        self.reopen().await;
    }

    /// Repeats a call until the store lets it through. Returns its reply, if it was taken.
    pub async fn insist<T>(&self, call: impl AsyncFn(Run<Random<0>>) -> Result<T, Error>) -> Option<T> {
        loop {
            match call(self.run()).await {
                Ok(reply) => return Some(reply),
                Err(Error::Finished { .. } | Error::Refused { .. }) => return None,
                Err(error) => assert!(matches!(error, Error::OutcomeUnknown(_) | Error::Store(_)), "{error}"),
            }
        }
    }

    pub fn next_value(&mut self) -> i64 {
        self.values += 1;
        self.values
    }

    pub async fn signal(&mut self, signal: Signal<i64>) -> Option<i64> {
        let value = self.next_value();
        self.insist(async |run| run.signal_once(value.to_string(), signal, value).await).await.map(|()| value)
    }

    /// Sends a few values with a key, some of them twice.
    pub async fn pay(&mut self, to_run: bool) {
        for _ in 0..self.rng.u8(1..4) {
            let (key, value, sent) = (KEYS[self.rng.usize(..KEYS.len())], self.next_value(), Instant::now());
            let is_repeated = self.rng.u8(..4) == 0;
            let send = async |run: Run<Random<0>>| {
                let keyed = if to_run { run.keyed(key) } else { self.engine.keyed(key) };
                keyed.signal_once(value.to_string(), PAID, value).await
            };
            if self.insist(send).await.is_some() {
                let acknowledged = Instant::now();
                assert!(!is_repeated || self.insist(send).await.is_some(), "a repeat was refused");
                self.sent.paid.push(Payment { key, value, to_run, sent, acknowledged });
            }
        }
    }

    pub async fn request(&self, value: i64) -> Option<Result<usize, ()>> {
        self.insist(async |run| run.request_once(value.to_string(), CHANGE, value).await).await
    }

    pub async fn order_at(&self, address: &Address, action: Action) -> bool {
        self.insist(async |_| self.engine.admin().act(address, action.clone(), None).await).await.is_some()
    }

    pub async fn order(&self, action: Action) -> bool {
        self.order_at(self.run().address(), action).await
    }

    pub async fn interrupt(&mut self, run: &Address) -> bool {
        self.interrupts += 1;
        self.order_at(run, Action::Interrupt).await
    }

    /// Ends the attempts that hang, which must be listed.
    pub async fn interrupt_overdue(&mut self) {
        let listed =
            self.engine.admin().runs(&Filter::default().needing_attention(), None, 100).await.unwrap();
        assert!(!listed.is_empty(), "the run hangs: {:#?}", self.detail().await);
        for run in listed {
            assert!(run.problem.unwrap().contains("interrupt it") && self.interrupt(&run.address).await);
        }
    }

    pub async fn detail(&self) -> RunDetail {
        self.engine.admin().run(self.run().address()).await.unwrap()
    }

    /// Pauses the run, and waits until its last descendant has heard.
    pub async fn pause(&mut self) {
        self.paused = self.order(Action::Pause).await;
        while self.engine.admin().count_messages(&Default::default()).await.unwrap() > 0 {
            self.rig.clock().advance(SECOND / 10).await;
        }
        self.rig.clock().settle().await;
        self.world.note_pause(self.paused);
    }

    /// Gives an order that ends a pause if the run takes it.
    pub async fn release(&mut self, action: Action) -> bool {
        self.world.note_pause(false);
        let taken = self.order(action).await;
        self.paused &= !taken;
        taken
    }

    pub async fn check_pause_shows(&self) {
        let detail = self.detail().await;
        if !detail.status.is_finished() {
            assert_eq!(detail.paused, self.paused);
            let is_held_up = self.paused && detail.trigger.is_some();
            assert!(!is_held_up || detail.problem.is_some(), "a pause holds up an undoing, unlisted");
        }
    }
}
