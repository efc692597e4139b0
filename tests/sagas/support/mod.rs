//! A saga whose plan each test writes, and an application that runs it.

mod account;
mod world;

use std::sync::Arc;
use std::time::Duration;

use redrive::admin::{Action, Filter, KeyInfo, Repair, Repaired};
use redrive::plan::StepBuilder;
pub use redrive::{Builder, Engine, Error, Outcome, Plan, Retry, Signal, Status, Trigger};
use redrive::{Cause, Failure, Run, Saga, SagaOptions, Throttle};
use redrive_testkit::Rig;
use serde::{Deserialize, Serialize};

pub use self::account::Account;
pub use self::world::{Answer, World};

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);

pub const GO: Signal<i64> = Signal::new("go");
pub const ADD: Signal<i64> = Signal::new("add");

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Data {
    pub n: i64,
    pub notes: Vec<String>,
}

impl Data {
    pub fn of(n: i64) -> Self {
        Self { n, notes: Vec::new() }
    }

    pub fn note(&mut self, note: impl ToString) {
        self.notes.push(note.to_string());
    }

    /// The first note, which throttles take as their key.
    pub fn tenant(&self) -> String {
        self.notes.first().cloned().unwrap_or_default()
    }

    /// The items 1 to `n`.
    pub fn items(&self) -> Vec<Self> {
        (1..=self.n).map(Self::of).collect()
    }
}

pub const PLAIN: usize = 0;
pub const CHILD: usize = 1;
/// Has a deadline of an hour.
pub const HURRIED: usize = 2;
/// Is forgotten an hour after it finishes.
pub const FLEETING: usize = 3;
/// Holds a permit of [`IMPORTS`] for the whole run.
pub const IMPORT: usize = 4;
/// A later build of [`PLAIN`], whose runs are found by `n` and by each note.
pub const INDEXED: usize = 5;
/// A later build of [`PLAIN`], whose runs migrate by themselves.
pub const MIGRATING: usize = 6;
/// A later build of [`PLAIN`], whose runs stick when a step's attempts run out.
pub const STICKING: usize = 7;

pub const IMPORTS: Throttle = Throttle::new("imports").at_once_per_key(1);

type Layout<const TYPE: usize> = Arc<dyn Fn(&mut Plan<Flow<TYPE>>) + Send + Sync>;

#[derive(Clone)]
pub struct Flow<const TYPE: usize = PLAIN> {
    world: World,
    layout: Layout<TYPE>,
}

pub type Child = Flow<CHILD>;

impl<const TYPE: usize> Flow<TYPE> {
    pub fn new(world: &World, layout: impl Fn(&mut Plan<Self>) + Send + Sync + 'static) -> Self {
        Self { world: world.clone(), layout: Arc::new(layout) }
    }
}

impl<const TYPE: usize> Saga for Flow<TYPE> {
    const NAME: &str = ["flow", "child", "hurried", "fleeting", "import", "flow", "flow", "flow"][TYPE];
    type Input = Data;
    type Data = Data;

    fn plan(&self, plan: &mut Plan<Self>) {
        (self.layout)(plan);
    }

    fn options() -> SagaOptions<Self> {
        match TYPE {
            HURRIED => SagaOptions::default().deadline(HOUR),
            FLEETING => SagaOptions::default().forget_after(HOUR),
            IMPORT => SagaOptions::default().throttle_by(IMPORTS, Data::tenant),
            INDEXED => SagaOptions::<Self>::default()
                .index("n", |data| [data.n.checked_abs().expect("n is too low")])
                .index("note", |data| data.notes.clone()),
            MIGRATING => SagaOptions::default().migrate_at_deploy(),
            STICKING => SagaOptions::default().stuck_when_exhausted(),
            _ => SagaOptions::default(),
        }
    }
}

/// Steps that call the [`World`], and note their output, which is their name.
pub trait Steps<const TYPE: usize> {
    fn without_undo(&mut self, name: &'static str) -> StepBuilder<'_, Flow<TYPE>, Data, String>;

    fn work(&mut self, name: &'static str) -> StepBuilder<'_, Flow<TYPE>, Data, String> {
        self.without_undo(name).undo(async move |flow, cx, data, output| {
            flow.world.call(format!("undo {name}"), cx, data, output).await.map(drop)
        })
    }

    fn line(&mut self, names: &[&'static str]) {
        for name in names {
            self.work(name);
        }
    }
}

impl<const TYPE: usize> Steps<TYPE> for Plan<Flow<TYPE>> {
    fn without_undo(&mut self, name: &'static str) -> StepBuilder<'_, Flow<TYPE>, Data, String> {
        self.step(name, async move |flow, cx, data| flow.world.call(name.to_owned(), cx, data, None).await)
            .keep(Data::note)
    }
}

pub fn four_steps(plan: &mut Plan<Flow>) {
    plan.line(&["s1", "s2", "s3", "s4"]);
}

/// An engine, what it was built from, and the run that the test is about.
pub struct App<const TYPE: usize = PLAIN> {
    pub rig: Rig,
    pub world: World,
    pub engine: Engine,
    pub run: Run<Flow<TYPE>>,
    flow: Flow<TYPE>,
    child: Child,
}

pub async fn app(layout: impl Fn(&mut Plan<Flow>) + Send + Sync + 'static) -> App {
    App::new(layout).await
}

impl<const TYPE: usize> App<TYPE> {
    pub async fn new(layout: impl Fn(&mut Plan<Flow<TYPE>>) + Send + Sync + 'static) -> Self {
        Self::with_child(layout, |plan| plan.line(&["c1", "c2"])).await
    }

    pub async fn with_child(
        layout: impl Fn(&mut Plan<Flow<TYPE>>) + Send + Sync + 'static,
        child: impl Fn(&mut Plan<Child>) + Send + Sync + 'static,
    ) -> Self {
        let rig = Rig::default();
        let world = World::on(rig.clock());
        let (flow, child) = (Flow::new(&world, layout), Flow::new(&world, child));
        let engine = rig.open(build(&flow, &child)).await.unwrap();
        Self { run: engine.saga("run"), rig, world, engine, flow, child }
    }

    pub fn builder(&self) -> Builder {
        build(&self.flow, &self.child)
    }

    /// Shuts the engine down, if it is running, and opens another.
    pub async fn reopen_with(&mut self, builder: Builder) {
        self.engine.shutdown(Duration::ZERO).await.unwrap();
        self.engine = self.rig.open(builder).await.unwrap();
        self.run = self.engine.saga("run");
    }

    pub async fn reopen(&mut self) {
        self.reopen_with(self.builder()).await;
    }

    pub async fn crash(&mut self) {
        self.crash_for(Duration::ZERO).await;
    }

    pub async fn crash_for(&mut self, downtime: Duration) {
        self.rig.kill(&self.engine).await;
        self.pass(downtime).await;
        self.reopen().await;
    }

    pub async fn deploy(&mut self, layout: impl Fn(&mut Plan<Flow<TYPE>>) + Send + Sync + 'static) {
        self.flow = Flow::new(&self.world, layout);
        self.reopen().await;
    }

    /// Deploys a build whose saga has the same name, and other options.
    pub async fn deploy_as<const NEXT: usize>(
        self,
        layout: impl Fn(&mut Plan<Flow<NEXT>>) + Send + Sync + 'static,
    ) -> App<NEXT> {
        let Self { rig, world, engine, child, .. } = self;
        let mut next =
            App { run: engine.saga("run"), flow: Flow::new(&world, layout), rig, world, engine, child };
        next.reopen().await;
        next
    }

    pub async fn deploy_child(&mut self, layout: impl Fn(&mut Plan<Child>) + Send + Sync + 'static) {
        self.child = Flow::new(&self.world, layout);
        self.reopen().await;
    }

    pub async fn pass(&self, time: Duration) {
        self.rig.clock().advance(time).await;
    }

    /// Starts the run, and lets it go as far as it can in no time.
    pub async fn start(&self, n: i64) {
        self.run.start(Data::of(n)).await.unwrap();
        self.pass(Duration::ZERO).await;
    }

    pub async fn signal(&self, signal: Signal<i64>, value: i64) {
        self.run.signal(signal, value).await.unwrap();
    }

    /// Lets everything go as far as it can in no time.
    pub async fn settle(&self) {
        self.pass(Duration::ZERO).await;
    }

    pub async fn data(&self) -> Data {
        self.run.view().await.unwrap().data
    }

    /// The values that wait at each key to be claimed.
    pub async fn unclaimed(&self) -> Vec<(String, Vec<i64>)> {
        self.settle().await;
        let keys = self.engine.admin().keys(&Filter::default(), None, 100).await.unwrap();
        let values = |key: &KeyInfo| key.values.iter().map(|(_, value)| value.decode().unwrap()).collect();
        keys.iter()
            .filter(|key| key.unclaimed > 0)
            .map(|key| (key.address.id().to_owned(), values(key)))
            .collect()
    }

    pub async fn assert_sound(&self) {
        assert_eq!(self.engine.admin().verify(drop).await.unwrap().damage, [""; 0]);
    }

    pub async fn order(&self, action: Action) -> Result<(), Error> {
        self.engine.admin().act(self.run.address(), action, None).await
    }

    /// Repairs the run, and lets it go as far as it can in no time.
    pub async fn repair(&self, repair: Repair) -> Repaired {
        let repaired = self.engine.admin().repair(self.run.address(), &repair).await.unwrap();
        self.settle().await;
        repaired
    }

    /// Why the run refuses the repair.
    pub async fn refusal(&self, repair: Repair) -> String {
        self.engine.admin().repair(self.run.address(), &repair).await.unwrap_err().to_string()
    }

    pub async fn status(&self) -> Status {
        self.run.view().await.unwrap().status
    }

    /// The runs with `status`, each with its problem.
    pub async fn listed(&self, status: Status) -> Vec<(String, Option<String>)> {
        let runs = self.engine.admin().runs(&Filter::default().status(status), None, 100).await.unwrap();
        runs.into_iter().map(|run| (run.address.id().to_owned(), run.problem)).collect()
    }

    /// Why each run that needs attention does.
    pub async fn problems(&self) -> Vec<String> {
        let runs = self.engine.admin().runs(&Filter::default().needing_attention(), None, 100).await;
        runs.unwrap().into_iter().filter_map(|run| run.problem).collect()
    }

    /// The details of the entries called `event` in the run's history.
    pub async fn history(&self, event: &str) -> Vec<String> {
        let history = self.engine.admin().run(self.run.address()).await.unwrap().history;
        history.into_iter().filter(|entry| entry.event == event).filter_map(|entry| entry.detail).collect()
    }

    pub async fn completed(&self) -> Data {
        completed(&self.run).await
    }

    pub async fn compensated(&self) -> Cause {
        match outcome(&self.run).await {
            Outcome::Compensated(cause) => cause,
            other => panic!("the run should be compensated, and is {other:?}"),
        }
    }

    pub async fn failure(&self) -> Failure {
        self.compensated().await.failure().expect("a failure should be the cause").clone()
    }

    pub async fn stuck(&self) -> Failure {
        match outcome(&self.run).await {
            Outcome::Stuck { failure, .. } => failure,
            other => panic!("the run should be stuck, and is {other:?}"),
        }
    }

    pub async fn blocked(&self) -> String {
        match outcome(&self.run).await {
            Outcome::Blocked(reason) => reason,
            other => panic!("the run should be blocked, and is {other:?}"),
        }
    }
}

fn build<const TYPE: usize>(flow: &Flow<TYPE>, child: &Child) -> Builder {
    Engine::builder().saga(flow.clone()).saga(child.clone()).entity(Account)
}

/// On the paused clock, the timeout turns a run that hangs into a failure at once.
pub async fn outcome<S: Saga>(run: &Run<S>) -> Outcome<S::Data> {
    tokio::time::timeout(HOUR * 24 * 90, run.outcome()).await.expect("the run hangs").unwrap()
}

pub async fn completed<S: Saga<Data: std::fmt::Debug>>(run: &Run<S>) -> S::Data {
    match outcome(run).await {
        Outcome::Completed(data) => data,
        other => panic!("the run should be completed, and is {other:?}"),
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{text:?} does not say {part:?}");
    }
}

/// Why `open` refuses the plan.
pub async fn plan_fault(layout: impl Fn(&mut Plan<Flow>) + Send + Sync + 'static) -> String {
    let builder = Engine::builder().saga(Flow::new(&World::default(), layout));
    Rig::default().open(builder).await.unwrap_err().to_string()
}
