//! One seed's life for a run that an operator repairs at random moments, while builds come and go.

use std::sync::Arc;

use fastrand::Rng;
use redrive::Address;
use redrive::admin::{Action, Filter, NodeState, Place, Repair, RepairStatus, Repaired, RunDetail};
use tokio::time::timeout;

use super::effects::{Effects, GIVEN, Licence, Record};
use super::plan::{Kind, Plans};
use super::saga::{Data, MIGRATES_AT_DEPLOY, Random, Register};
use super::stage::Stage;
use super::world::World;
use crate::support::{ADD, GO, HOUR, Outcome, SECOND, Status};

/// What a few hundred seeds must all have seen.
pub const EXPECTED: [&str; 16] = [
    "completed",
    "compensated",
    "amend",
    "amend with a new key",
    "rewind of a live run",
    "rewind of a stuck run",
    "rewind of a finished run",
    "refused rewind",
    "migrate",
    "refused migrate",
    "retry",
    "skip",
    "skip with an output",
    "refused at a place that it has left",
    "dry run compared",
    "required node",
];

struct Operator {
    stage: Stage,
    record: Record,
    tally: Vec<&'static str>,
    witness: Witness,
    /// A place at which a run was seen some time ago.
    seen: Option<(Address, Place)>,
    /// The mark that the root's data must have, unless a rewind has taken it back to an unknown one.
    mark: Option<i64>,
    /// The run migrated after its end, and so had no chance to take what is required.
    has_migrated_late: bool,
}

/// Says what happened, if a check fails.
struct Witness(World, Vec<String>);

impl Drop for Witness {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (moment, call) in self.0.trace().calls.iter().enumerate() {
                eprintln!("{moment}: {call:?}");
            }
            eprintln!("{}", self.1.join("\n"));
        }
    }
}

impl Operator {
    fn note(&mut self, what: String) {
        self.witness.1.push(format!("before call {}: {what}", self.stage.world.trace().calls.len()));
    }

    fn root(&self) -> Address {
        self.stage.run().address().clone()
    }

    async fn look_at(&self, run: &Address) -> Option<RunDetail> {
        self.stage.engine.admin().run(run).await.ok()
    }

    async fn unfinished_runs(&self) -> Vec<Address> {
        let runs = self.stage.engine.admin().runs(&Filter::default(), None, 1000).await.unwrap();
        runs.into_iter().filter(|run| !run.status.is_finished()).map(|run| run.address).collect()
    }

    /// The root, or at times a child.
    async fn any_run(&mut self) -> Address {
        let runs = self.unfinished_runs().await;
        self.stage.rng.choice(runs).filter(|_| self.stage.rng.u8(..3) == 0).unwrap_or_else(|| self.root())
    }

    /// Returns the answer, or the words of the refusal.
    async fn attempt(&self, run: &Address, repair: &Repair) -> Result<Repaired, String> {
        let repair = async |_| match self.stage.engine.admin().repair(run, repair).await {
            Err(error) if !error.is_outage() && !matches!(error, redrive::Error::OutcomeUnknown(_)) => {
                Ok(Err(error.to_string()))
            }
            answer => answer.map(Ok),
        };
        self.stage.insist(repair).await.unwrap()
    }

    /// Makes a repair once, at times after a dry run, which must change nothing and give the same answer.
    async fn repair(&mut self, run: &Address, repair: Repair, licence: Option<Licence>) -> Option<Repaired> {
        let repair = repair.once(self.stage.next_value().to_string());
        let mut rehearsal = None;
        if self.stage.rng.bool() {
            self.stage.come_to_rest().await;
            let (stamp, before) = (self.stage.world.stamp(), self.look_at(run).await);
            let answer = self.attempt(run, &repair.clone().dry_run()).await;
            assert!(
                self.stage.world.stamp() != stamp || self.look_at(run).await == before,
                "a dry run did something"
            );
            rehearsal = Some((stamp, answer));
        }
        let moment = self.stage.world.trace().calls.len();
        let answer = self.attempt(run, &repair).await;
        self.note(format!("{repair} of {run}: {answer:?}"));
        if let Some((_, mut expected)) = rehearsal.filter(|(stamp, _)| *stamp == self.stage.world.stamp()) {
            if let Ok(expected @ Repaired { status: RepairStatus::DryRun, .. }) = &mut expected {
                expected.status = RepairStatus::Done;
            }
            assert_eq!(answer, expected, "the dry run said otherwise");
            self.tally.push("dry run compared");
        }
        self.record.licences.extend(licence.filter(|_| answer.is_ok()).map(|licence| (licence, moment)));
        answer.ok()
    }

    async fn amend(&mut self) {
        let (run, mark) = (self.any_run().await, self.stage.next_value());
        let amend = match self.stage.rng.bool() && run == self.root() {
            true => Repair::amend::<Random<0>>(move |data| data.mark = mark),
            false => Repair::patch(format!(r#"{{"mark": {mark}}}"#)),
        };
        let (amend, licence, what) = match self.stage.rng.u8(..3) {
            0 => (amend.new_key(), Licence::NewKey, "amend with a new key"),
            _ => (amend, Licence::Amend, "amend"),
        };
        if self.repair(&run, amend, Some(licence)).await.is_some() {
            self.tally.push(what);
            if run == self.root() {
                self.mark = Some(mark);
            }
        }
    }

    async fn rewind(&mut self) {
        let RunDetail { plan, status, .. } = self.stage.detail().await;
        let most_depth = [0, 2, usize::MAX][self.stage.rng.usize(..3)];
        let visited = plan
            .iter()
            .filter(|node| !node.name.starts_with("pad"))
            .filter(|node| node.state != NodeState::Unvisited && node.depth <= most_depth);
        let visited = Vec::from_iter(visited);
        let mut rewind = match self.stage.rng.choice(visited).map(|node| Place::new(&node.name)) {
            Some(place) if self.stage.rng.u8(..8) == 0 => Repair::rewind_to(place.turn(1)),
            Some(place) if self.stage.rng.u8(..5) > 0 => Repair::rewind_to(place),
            _ => Repair::rewind(),
        };
        let mark = self.stage.rng.bool().then(|| self.stage.next_value());
        if let Some(mark) = mark {
            rewind = rewind.and_amend::<Random<0>>(move |data| data.mark = mark);
        }
        let (rewind, licence) = match self.stage.rng.u8(..3) {
            0 => (rewind.allow_repeats(), Licence::Repeat),
            _ => (rewind, Licence::Rewind),
        };
        let is_taken = self.repair(&self.root(), rewind, Some(licence)).await.is_some();
        if is_taken {
            (self.mark, self.has_migrated_late) = (mark, false);
        }
        self.tally.push(match status {
            _ if !is_taken => "refused rewind",
            Status::Stuck => "rewind of a stuck run",
            Status::Completed | Status::Compensated => "rewind of a finished run",
            _ => "rewind of a live run",
        });
    }

    async fn migrate(&mut self) {
        let run = self.any_run().await;
        let answer = self.repair(&run, Repair::migrate(), None).await;
        let has_finished = self.stage.detail().await.status.is_finished();
        match answer {
            None => self.tally.push("refused migrate"),
            Some(Repaired { status: RepairStatus::Done, behind, .. }) => {
                self.has_migrated_late |= has_finished && !behind.is_empty();
                self.tally.push("migrate");
            }
            Some(_) => self.has_migrated_late |= has_finished,
        }
    }

    async fn deploy(&mut self) {
        let stage = &mut self.stage;
        stage.rig.store().heal();
        match stage.rng.bool() {
            true => stage.rig.kill(&stage.engine).await,
            false => stage.engine.shutdown(SECOND * stage.rng.u32(..2)).await.unwrap(),
        }
        stage.plans = Arc::new(stage.plans.revised(&mut stage.rng));
        MIGRATES_AT_DEPLOY.set(stage.rng.u8(..3) == 0);
        stage.reopen().await;
        self.note(format!("deploy, migrating: {}, {:?}", MIGRATES_AT_DEPLOY.get(), self.stage.plans));
        if self.stage.rng.bool() {
            self.migrate().await;
        }
    }

    /// The places that a retry or a skip could mend, other than those that only wait for a child.
    async fn troubles(&self) -> Vec<(Address, Place)> {
        let (runs, mut troubles) = (self.unfinished_runs().await, Vec::new());
        for run in &runs {
            for place in self.look_at(run).await.into_iter().flat_map(|detail| detail.places) {
                let has_live_child = place.child.as_ref().is_some_and(|child| runs.contains(child));
                if !has_live_child && matches!(place.state, Some(NodeState::Stuck | NodeState::Retrying)) {
                    troubles.push((run.clone(), place));
                }
            }
        }
        troubles
    }

    /// Retries or skips at one place, which the run may have left.
    async fn mend(&mut self, (run, place): (Address, Place)) -> bool {
        let is_step = |name: &str| {
            self.stage
                .plans
                .nodes()
                .iter()
                .any(|node| node.name == name && matches!(node.kind, Kind::Step(_)))
        };
        let rerun = (!is_step(&place.node)).then_some(Licence::Rerun);
        let (repair, licence, what) = match self.stage.rng.u8(..4) {
            0 => (Repair::skip(), None, "skip"),
            1 => (
                Repair::skip_with(&format!("{GIVEN} {}", self.stage.next_value())),
                None,
                "skip with an output",
            ),
            _ => (Repair::retry(), rerun, "retry"),
        };
        let Some(answer) = self.repair(&run, repair.at(place.clone()), licence).await else { return false };
        let is_exact = answer.touched == std::slice::from_ref(&place);
        assert!(is_exact || answer.status == RepairStatus::Needless, "it touched another place");
        match (what, place.undo) {
            ("retry", _) => {}
            (_, true) => _ = self.record.skipped_undos.insert(place.node),
            (_, false) => _ = self.record.skipped.insert(place.node),
        }
        self.tally.push(what);
        true
    }

    async fn mend_somewhere(&mut self) {
        let troubles = self.troubles().await;
        if let Some(seen) = self.seen.take() {
            let has_left = !troubles.contains(&seen);
            if !self.mend(seen).await && has_left {
                self.tally.push("refused at a place that it has left");
            }
        } else if let Some(trouble) = self.stage.rng.choice(troubles) {
            self.seen = Some(trouble.clone());
            self.mend(trouble).await;
        }
    }

    /// The run in memory, which may come from a snapshot, is the one that its whole journal gives.
    async fn check_replay(&self) {
        self.stage.come_to_rest().await;
        let stamp = self.stage.world.stamp();
        let Ok(view) = self.stage.run().view().await else { return };
        let detail = self.stage.detail().await;
        if stamp == self.stage.world.stamp() {
            assert_eq!((view.status, view.data), (detail.status, detail.data.decode().unwrap()));
        }
    }

    async fn meddle(&mut self) {
        let stage = &mut self.stage;
        stage.maybe_pass_time().await;
        match stage.rng.u8(..40) {
            0 | 1 => _ = stage.signal(ADD).await,
            2 | 3 => _ = stage.signal(GO).await,
            4 => stage.pay(true).await,
            5 => stage.pay(false).await,
            6..11 => stage.upset().await,
            11 => stage.pause().await,
            12 | 13 => _ = stage.release(Action::Resume).await,
            14 => {
                // A cancel drops a rewind, and so the amendment that goes with it.
                if stage.release(Action::Cancel).await {
                    self.mark = None;
                    self.note("cancel".to_owned());
                }
            }
            15..21 => self.amend().await,
            21..27 => self.rewind().await,
            27..31 => self.deploy().await,
            31..34 => self.migrate().await,
            34..39 => self.mend_somewhere().await,
            _ => self.check_replay().await,
        }
    }

    /// Mends what is stuck until the run has finished. At first, it meddles there too.
    async fn see_through(&mut self) -> Outcome<Data> {
        for round in 0..1000 {
            self.stage.rig.store().heal();
            if self.stage.paused {
                self.stage.release(Action::Resume).await;
            }
            let Ok(outcome) = timeout(HOUR * 2, self.stage.run().outcome()).await else {
                self.interrupt_overdue().await;
                continue;
            };
            let outcome = outcome.unwrap();
            let Outcome::Stuck { .. } = outcome else { return outcome };
            self.stage.rig.clock().settle().await;
            let troubles = self.troubles().await;
            match (self.stage.rng.u8(..8), self.stage.rng.choice(troubles)) {
                (0 | 1, _) if round < 20 => self.amend().await,
                (2, _) if round < 20 => self.rewind().await,
                (3, _) if round < 20 => self.meddle().await,
                (_, Some(trouble)) => _ = self.mend(trouble).await,
                (_, None) => self.stage.rig.clock().advance(SECOND).await,
            }
        }
        panic!("the run stays stuck: {:#?}", self.stage.detail().await);
    }

    async fn interrupt_overdue(&mut self) {
        let filter = Filter::default().needing_attention();
        let mut listed = self.stage.engine.admin().runs(&filter, None, 100).await.unwrap();
        listed.retain(|run| run.problem.as_ref().is_some_and(|problem| problem.contains("interrupt it")));
        assert!(!listed.is_empty(), "the run hangs: {:#?}", self.stage.detail().await);
        for run in listed {
            assert!(self.stage.interrupt(&run.address).await);
        }
    }

    async fn check_ending(&mut self, outcome: Outcome<Data>) {
        self.stage.check_all_is_over().await;
        self.check_replay().await;
        let detail = self.stage.detail().await;
        let history = detail.history.iter().map(|entry| (entry.event, &entry.node, &entry.detail));
        self.note(format!("{outcome:?}\n{:?}", Vec::from_iter(history)));
        let Stage { world, plans, engine, .. } = &self.stage;
        let register =
            engine.entity::<Register>(Register::ID).inspect(|entries, _| entries.clone()).await.unwrap();
        let trace = world.trace();
        let effects = Effects::new(&trace, &self.record, plans);
        effects.check(&register);
        match outcome {
            Outcome::Completed(data) => {
                effects.check_completed(&register, &detail.not_undone, &data);
                assert!(self.mark.is_none_or(|mark| data.mark == mark), "an amendment is lost");
                let is_in_its_plan = |name: &str| detail.plan.iter().any(|node| node.name == name);
                for node in plans.levels[0].iter().filter(|node| node.is_required && !node.is_retired) {
                    let is_work = matches!(node.kind, Kind::Step(_) | Kind::Ask(_));
                    if is_work && is_in_its_plan(&node.name) && !self.has_migrated_late {
                        assert!(effects.was_tried(&node.name, detail.restarts), "{} is left out", node.name);
                        self.tally.push("required node");
                    }
                }
                self.tally.push("completed");
            }
            Outcome::Compensated(cause) => {
                effects.check_compensated(&register, &cause.not_undone, detail.restarts);
                self.tally.push("compensated");
            }
            other => panic!("the run is left {other:?}"),
        }
    }
}

/// Returns what happened, each in a few words.
pub async fn play(seed: u64) -> Vec<&'static str> {
    let mut rng = Rng::with_seed(seed);
    MIGRATES_AT_DEPLOY.set(false);
    let plans = Plans::random(&mut rng).revised(&mut rng);
    let stage = Stage::new(rng, plans, [2, 3, 12]).await;
    let witness = Witness(stage.world.clone(), vec![format!("{:?}", stage.plans)]);
    let (record, tally) = Default::default();
    let mut operator =
        Operator { stage, record, tally, witness, seen: None, mark: Some(0), has_migrated_late: false };

    operator.stage.run().start(Data::default()).await.unwrap();
    for _ in 0..operator.stage.rng.u8(..20) {
        operator.meddle().await;
    }
    let mut outcome = operator.see_through().await;
    while operator.stage.rng.bool() {
        if operator.stage.rng.u8(..3) == 0 {
            operator.deploy().await;
        }
        operator.rewind().await;
        for _ in 0..operator.stage.rng.u8(..6) {
            operator.meddle().await;
        }
        outcome = operator.see_through().await;
    }
    operator.check_ending(outcome).await;
    operator.tally
}
