//! One seed's life: a run, and an application, an operator and a machine that meddle with it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use redrive::admin::{Action, Filter, NodeState, RunDetail};
use redrive::{Address, Run, to};
use redrive_testkit::{Fault, Hold, Operation, Rig};
use tokio::time::{Instant, timeout};

use super::plan::{KEYS, Plans};
use super::saga::{CHANGE, Data, Entry, PAID, Random, Register};
use super::world::{Stamp, Trace, World};
use crate::support::{ADD, Account, Engine, Error, GO, HOUR, MINUTE, Outcome, SECOND, Signal, Status};

pub struct Ending {
    pub plans: Arc<Plans>,
    pub trace: Trace,
    pub outcome: Outcome<Data>,
    pub data: Data,
    pub register: Vec<Entry>,
    pub sent: Sent,
    pub has_handler: bool,
    /// The values that no wait has claimed, each with its key.
    pub at_keys: Vec<(String, i64)>,
    pub handed_over: Vec<(String, i64)>,
    pub detail: RunDetail,
    pub cancel_sent: bool,
    /// When the run first took a cancel.
    pub cancelled: Option<Stamp>,
    pub interrupts: usize,
    pub skipped: BTreeSet<String>,
}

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

struct Stage {
    rng: Rng,
    rig: Rig,
    world: World,
    plans: Arc<Plans>,
    engine: Engine,
    /// Whether an operator has paused the run, and has neither resumed nor cancelled it since.
    paused: bool,
    has_handler: bool,
    sent: Sent,
    values: i64,
    interrupts: usize,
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
        self.engine = open(&self.rig, &self.world, &self.plans, self.has_handler).await;
    }

    async fn crash_at_a_commit(&mut self) {
        let hold = Hold::default();
        let fault = if self.rng.bool() { Fault::Hold } else { Fault::HoldAfterLanding };
        self.plant(fault(hold.clone()));
        let _ = timeout(SECOND * 5, hold.reached(1)).await;
        self.rig.kill(&self.engine).await;
        self.reopen().await;
    }

    /// Repeats a call until the store lets it through. Returns its reply, if it was taken.
    async fn insist<T>(&self, call: impl AsyncFn(Run<Random<0>>) -> Result<T, Error>) -> Option<T> {
        loop {
            match call(self.run()).await {
                Ok(reply) => return Some(reply),
                Err(Error::Finished { .. } | Error::Refused { .. }) => return None,
                Err(error) => assert!(matches!(error, Error::OutcomeUnknown(_) | Error::Store(_)), "{error}"),
            }
        }
    }

    fn next_value(&mut self) -> i64 {
        self.values += 1;
        self.values
    }

    async fn signal(&mut self, signal: Signal<i64>) -> Option<i64> {
        let value = self.next_value();
        self.insist(async |run| run.signal_once(value.to_string(), signal, value).await).await.map(|()| value)
    }

    /// Sends a few values with a key, some of them twice.
    async fn pay(&mut self, to_run: bool) {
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

    async fn request(&self, value: i64) -> Option<Result<usize, ()>> {
        self.insist(async |run| run.request_once(value.to_string(), CHANGE, value).await).await
    }

    async fn order_at(&self, address: &Address, action: Action) -> bool {
        self.insist(async |_| self.engine.admin().act(address, action.clone(), None).await).await.is_some()
    }

    async fn order(&self, action: Action) -> bool {
        self.order_at(self.run().address(), action).await
    }

    async fn interrupt(&mut self, run: &Address) -> bool {
        self.interrupts += 1;
        self.order_at(run, Action::Interrupt).await
    }

    /// Ends the attempts that hang, which must be listed.
    async fn interrupt_overdue(&mut self) {
        let listed =
            self.engine.admin().runs(&Filter::default().needing_attention(), None, 100).await.unwrap();
        assert!(!listed.is_empty(), "the run hangs: {:#?}", self.detail().await);
        for run in listed {
            assert!(run.problem.unwrap().contains("interrupt it") && self.interrupt(&run.address).await);
        }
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

    async fn values_at_keys(&self) -> Vec<(String, i64)> {
        let mut values = Vec::new();
        for key in self.engine.admin().keys(&Filter::default(), None, 100).await.unwrap() {
            assert_eq!(key.waiting, [], "a claim outlives its wait");
            assert!(key.problem.is_some(), "an unclaimed value is not listed");
            let decoded = key.values.iter().map(|(_, value)| serde_json::from_slice(value.bytes()).unwrap());
            values.extend(decoded.map(|value| (key.address.id().to_owned(), value)));
        }
        values
    }

    async fn values_handed_over(&self) -> Vec<(String, i64)> {
        let mut values = Vec::new();
        for Payment { key, value, .. } in &self.sent.paid {
            let times = Account::balance(&self.engine, &format!("{key} {value}")).await.unwrap();
            values.extend((0..times).map(|_| ((*key).to_owned(), *value)));
        }
        values
    }

    /// Acts as an operator until the run has finished.
    async fn see_through(&mut self, skipped: &mut BTreeSet<String>) -> Outcome<Data> {
        for _ in 0..1000 {
            let Ok(outcome) = timeout(HOUR * 2, self.run().outcome()).await else {
                self.interrupt_overdue().await;
                continue;
            };
            let outcome = outcome.unwrap();
            let Outcome::Stuck { failure, compensating, .. } = outcome else { return outcome };
            let past_return = format!("{:?}", self.plans.levels[0]).contains("PointOfNoReturn");
            let (at_child, in_doubt) =
                (failure.message.contains("needs attention"), failure.message.contains("at most once"));
            assert!(
                failure.undo || at_child || in_doubt || past_return,
                "it is stuck for nothing: {failure}"
            );
            // A skip is for all that is stuck, and a new round forgets what was skipped.
            self.rig.clock().settle().await;
            let plan = self.detail().await.plan;
            let is_alone =
                plan.iter().all(|node| node.state != NodeState::Stuck || node.name == failure.step);
            let is_last_round = compensating.is_some() || self.plans.rounds == 1;
            if failure.undo && !at_child && is_alone && is_last_round && self.rng.bool() {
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
    let has_handler = rng.bool();
    let engine = open(&rig, &world, &plans, has_handler).await;
    let sent = Sent::default();
    let mut stage =
        Stage { rng, rig, world, plans, engine, paused: false, has_handler, sent, values: 0, interrupts: 0 };
    let (mut cancel_sent, mut cancelled, mut skipped) = (false, None, BTreeSet::new());

    if stage.rng.bool() {
        stage.pay(false).await;
    }
    stage.run().start(Data::default()).await.unwrap();
    for _ in 0..stage.rng.u8(..20) {
        if stage.rng.bool() {
            stage
                .rig
                .clock()
                .advance(Duration::from_millis(stage.rng.u64(1..4) * stage.rng.u64(..1500)))
                .await;
        }
        match stage.rng.u8(..38) {
            0..3 => {
                let value = stage.signal(ADD).await;
                stage.sent.added.extend(value);
            }
            3..7 => match stage.signal(GO).await {
                Some(value) => stage.sent.go.push(value),
                None => {
                    stage.sent.refused_at = stage.sent.refused_at.or(Some(stage.detail().await.history.len()))
                }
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
            choice @ (21 | 22) => {
                cancel_sent = true;
                let is_taken = match choice {
                    21 => stage.release(Action::Cancel).await,
                    _ => stage.insist(async |run| run.cancel().await).await.is_some(),
                };
                cancelled = cancelled.or(is_taken.then(|| stage.world.stamp()));
            }
            23..27 => stage.pay(true).await,
            27..32 => stage.pay(false).await,
            32..36 => {
                let value = stage.next_value();
                let answer = stage.request(value).await;
                stage.sent.requests.extend(answer.map(|answer| (value, answer)));
            }
            _ => _ = stage.interrupt(stage.run().address()).await,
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
    for (value, answer) in &stage.sent.requests {
        assert_eq!(stage.request(*value).await, Some(*answer), "a repeated request has another answer");
    }
    let data = stage.run().view().await.unwrap().data;
    let register =
        engine.entity::<Register>(Register::ID).inspect(|entries, _| entries.clone()).await.unwrap();
    Ending {
        plans: plans.clone(),
        trace,
        outcome,
        data,
        register,
        has_handler,
        at_keys: stage.values_at_keys().await,
        handed_over: stage.values_handed_over().await,
        detail: stage.detail().await,
        interrupts: stage.interrupts,
        sent: stage.sent,
        cancel_sent,
        cancelled,
        skipped,
    }
}
