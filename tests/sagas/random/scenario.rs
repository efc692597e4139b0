//! One seed's life: a run, and an application, an operator and a machine that meddle with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use redrive::FailureKind;
use redrive::admin::{Action, Filter, NodeState, RunDetail};
use tokio::time::timeout;

use super::plan::Plans;
use super::saga::{Data, Entry, Register};
use super::stage::{Payment, Sent, Stage};
use super::world::{Stamp, Trace};
use crate::support::{ADD, Account, GO, HOUR, Outcome, SECOND, Status};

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

impl Stage {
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
            let past_return = self.plans.has_point_of_no_return();
            let is_exhausted =
                failure.kind == FailureKind::OutOfAttempts && self.plans.stops_at(&failure.step);
            let (at_child, in_doubt) =
                (failure.message.contains("needs attention"), failure.message.contains("at most once"));
            assert!(
                failure.undo || at_child || in_doubt || past_return || is_exhausted,
                "it is stuck for nothing: {failure}"
            );
            // A skip is for all that is stuck, and a new round forgets what was skipped.
            self.rig.clock().settle().await;
            let RunDetail { plan, status, .. } = self.detail().await;
            // What was stuck may have lost its race meanwhile.
            if status != Status::Stuck {
                continue;
            }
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
    let plans = Plans::random(&mut rng);
    let mut stage = Stage::new(rng, plans, [3, 10, 40]).await;
    let (mut cancel_sent, mut cancelled, mut skipped) = (false, None, BTreeSet::new());

    if stage.rng.bool() {
        stage.pay(false).await;
    }
    stage.run().start(Data::default()).await.unwrap();
    for _ in 0..stage.rng.u8(..20) {
        stage.maybe_pass_time().await;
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
            7..17 => stage.upset().await,
            17..20 => stage.pause().await,
            20 => _ = stage.release(Action::Resume).await,
            choice @ (21 | 22) => {
                cancel_sent = true;
                // An upset during the call may strike a child, and delay its halt.
                let upsets = stage.world.stamp().upsets;
                let is_taken = match choice {
                    21 => stage.release(Action::Cancel).await,
                    _ => stage.insist(async |run| run.cancel().await).await.is_some(),
                };
                cancelled = cancelled.or(is_taken.then(|| Stamp { upsets, ..stage.world.stamp() }));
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

    let Stage { world, plans, engine, .. } = &stage;
    let trace = world.trace();
    stage.check_all_is_over().await;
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
        has_handler: stage.has_handler,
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
