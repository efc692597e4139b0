//! Sagas and a job that tenants start in bursts, and that share the throttles of `meters`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use redrive::admin::Action;
use redrive::{
    Address, Engine, Error, Family, Job, JobOptions, Plan, Saga, SagaOptions, Status, StepContext, StepError,
};
use serde::{Deserialize, Serialize};

use super::engines::Engines;
use super::meters::{self, BANK, FETCHES_AT_ONCE, Gate, IMPORTS, PERIOD, TENANT};
use super::operator;
use super::promises::assert_effects;
use super::supplier::quickly;
use super::world::{Facts, Intent, Op, World};

const TIMEOUT: Duration = Duration::from_millis(100);
const LINGERING: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Import,
    Export,
    Mail,
}

/// A step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Station {
    Parse,
    Store,
    Pay,
    Fetch,
    Upload,
    Bill,
    Log,
    Send,
}

impl Kind {
    fn address(self, op: Op) -> Address {
        let name = match self {
            Self::Import => Import::NAME,
            Self::Export => Export::NAME,
            Self::Mail => Mail::NAME,
        };
        Address::new(Family::Saga, name, &op.to_string())
    }

    fn route(self) -> &'static [Station] {
        match self {
            Self::Import => &[Station::Parse, Station::Store, Station::Pay],
            Self::Export => &[Station::Fetch, Station::Upload, Station::Bill, Station::Log],
            Self::Mail => &[Station::Send],
        }
    }
}

impl Station {
    fn gates(self) -> &'static [Gate] {
        match self {
            Self::Parse | Self::Log => &[Gate::Steps],
            Self::Store | Self::Upload => &[Gate::Steps, Gate::Tenant],
            Self::Pay | Self::Send => &[Gate::Steps, Gate::Tenant, Gate::Bank],
            Self::Fetch => &[Gate::Steps, Gate::Fetch],
            Self::Bill => &[Gate::Steps, Gate::Bank],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    op: Op,
    kind: Kind,
    tenant: u8,
    /// Its payment is rejected.
    is_doomed: bool,
    /// How many rounds an import has left.
    rounds: u8,
    /// The export ends with an import, as its child.
    has_child: bool,
    /// The step that takes long.
    lingers_at: Option<Station>,
}

impl Transfer {
    fn plain(world: &World, kind: Kind, tenant: u8) -> Self {
        let op = world.begin(Intent::Transfer(kind));
        Self { op, kind, tenant, is_doomed: false, rounds: 1, has_child: false, lingers_at: None }
    }

    fn key(&self) -> String {
        self.tenant.to_string()
    }
}

/// One call of a step or an undo.
pub struct Visit {
    transfer: Transfer,
    station: Station,
    undo: bool,
    succeeded: bool,
}

async fn visit(world: &World, transfer: &Transfer, station: Station, undo: bool) -> Result<(), StepError> {
    let _metered =
        Vec::from_iter(station.gates().iter().map(|gate| meters::enter(world, *gate, transfer.tenant)));
    let index = world.facts().visits.len();
    world.facts().visits.push(Visit { transfer: transfer.clone(), station, undo, succeeded: false });
    if transfer.lingers_at == Some(station) {
        tokio::time::sleep(LINGERING).await;
    }
    world.pause(40).await;
    world.maybe_panic(3);
    if matches!(station, Station::Pay | Station::Send) && world.fault("steps that hung", 4) {
        std::future::pending::<()>().await;
    }
    if world.fault("steps that failed", 10) {
        return Err("the connection broke".into());
    }
    if world.fault("steps that were deferred", 3) {
        return Err(StepError::retry_after(world.millis(50)));
    }
    if transfer.is_doomed && station == Station::Pay && !undo {
        return Err(StepError::reject("declined"));
    }
    world.facts().visits[index].succeeded = true;
    Ok(())
}

fn step<S: Saga + AsRef<World>>(plan: &mut Plan<S, Transfer>, name: &str, station: Station) {
    let mut step = plan
        .step(name, async move |saga: &S, _: &StepContext, transfer: &Transfer| {
            visit(saga.as_ref(), transfer, station, false).await
        })
        .undo(async move |saga: &S, _: &StepContext, transfer: &Transfer, _: Option<()>| {
            visit(saga.as_ref(), transfer, station, true).await
        })
        .retry(quickly())
        .undo_retry(quickly())
        .priority(|transfer| Duration::from_millis(transfer.op as u64 % 3 * 100));
    for gate in station.gates() {
        step = match gate {
            Gate::Tenant => step.throttle_by(TENANT, Transfer::key),
            Gate::Bank => step.throttle(BANK),
            Gate::Fetch => step.max_concurrent(FETCHES_AT_ONCE),
            Gate::Imports | Gate::Steps => step,
        };
    }
    if station == Station::Pay {
        step.timeout(TIMEOUT);
    }
}

fn import<S: Saga + AsRef<World>>(plan: &mut Plan<S, Transfer>) {
    step(plan, "parse", Station::Parse);
    plan.sleep("a moment", Duration::from_millis(15));
    step(plan, "store", Station::Store);
    step(plan, "pay", Station::Pay);
}

pub struct Import(pub World);

impl Saga for Import {
    const NAME: &str = "import";
    type Input = Transfer;
    type Data = Transfer;

    fn plan(&self, plan: &mut Plan<Self>) {
        import(plan);
        plan.set("count", |transfer| transfer.rounds -= 1);
        plan.restart_if("more", |transfer| transfer.rounds > 0);
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().throttle_by(IMPORTS, Transfer::key)
    }
}

/// An import of one round, which can therefore be a child.
pub struct CopyBack(pub World);

impl Saga for CopyBack {
    const NAME: &str = "copy-back";
    type Input = Transfer;
    type Data = Transfer;

    fn plan(&self, plan: &mut Plan<Self>) {
        import(plan);
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().throttle_by(IMPORTS, Transfer::key)
    }
}

pub struct Export(pub World);

impl Saga for Export {
    const NAME: &str = "export";
    type Input = Transfer;
    type Data = Transfer;

    fn plan(&self, plan: &mut Plan<Self>) {
        step(plan, "fetch", Station::Fetch);
        plan.parallel("both")
            .branch(|plan| step(plan, "upload", Station::Upload))
            .branch(|plan| step(plan, "bill", Station::Bill));
        step(plan, "log", Station::Log);
        let copy_back = |plan: &mut Plan<Self>| drop(plan.child::<CopyBack>("copy back", Transfer::clone));
        plan.when("copied back", |transfer| transfer.has_child, copy_back);
    }
}

impl AsRef<World> for Import {
    fn as_ref(&self) -> &World {
        &self.0
    }
}

impl AsRef<World> for CopyBack {
    fn as_ref(&self) -> &World {
        &self.0
    }
}

impl AsRef<World> for Export {
    fn as_ref(&self) -> &World {
        &self.0
    }
}

pub struct Mail(pub World);

impl Job for Mail {
    const NAME: &str = "mail";
    type Input = Transfer;

    async fn run(&self, _: &StepContext, transfer: &Transfer) -> Result<(), StepError> {
        visit(&self.0, transfer, Station::Send, false).await
    }

    fn options() -> JobOptions<Self> {
        let options = JobOptions::default().retry(quickly()).timeout(TIMEOUT);
        options.forget_after(Duration::from_hours(1000)).throttle(BANK).throttle_by(TENANT, Transfer::key)
    }
}

async fn start(engine: &Engine, world: &World, transfer: Transfer) {
    let (op, id) = (transfer.op, transfer.op.to_string());
    match transfer.kind {
        Kind::Import => drop(world.end(op, engine.saga::<Import>(id).start(transfer).await)),
        Kind::Export => drop(world.end(op, engine.saga::<Export>(id).start(transfer).await)),
        Kind::Mail => drop(world.end(op, engine.job::<Mail>(id).start(transfer).await)),
    }
}

/// Starts transfers in bursts, so that they queue.
pub async fn work(engines: Engines, world: World) {
    for _ in 0..world.below(3) {
        let (engine, tenants) = (engines.any(), 1 + world.below(3));
        let burst = (0..=world.below(6)).map(|_| {
            let kind = [Kind::Import, Kind::Import, Kind::Export, Kind::Export, Kind::Mail];
            let transfer = Transfer {
                is_doomed: world.chance(15),
                rounds: 1 + u8::from(world.chance(15)),
                has_child: world.chance(20),
                ..Transfer::plain(&world, kind[world.below(5) as usize], world.below(tenants) as u8)
            };
            start(&engine, &world, transfer)
        });
        join_all(burst).await;
        world.pause(400).await;
    }
}

fn transfers(facts: &Facts) -> Vec<(Op, Kind)> {
    let requests = facts.requests.iter().enumerate();
    let kind = |intent| if let Intent::Transfer(kind) = intent { Some(kind) } else { None };
    requests.filter_map(|(op, (intent, _))| Some((op, kind(*intent)?))).collect()
}

/// Cancels, pauses or resumes one of the last few, which is likely to be waiting.
pub async fn operate(engine: &Engine, world: &World) {
    let back = world.below(8) as usize;
    let recent = transfers(&world.facts()).into_iter().rev().nth(back);
    let Some((op, kind)) = recent else { return };
    let (intent, action) = match world.below(3) {
        0 => (Intent::CancelTransfer(op), Action::Cancel),
        1 => (Intent::PauseTransfer(op), Action::Pause),
        _ => (Intent::Operate, Action::Resume),
    };
    operator::act(engine, world, intent, &kind.address(op), |_| action).await;
}

/// Resumes those that may be paused. Only their throttles wake the rest.
pub async fn finish(engine: &Engine, world: &World) {
    let all = transfers(&world.facts());
    for (op, kind) in all {
        if world.facts().possible(Intent::PauseTransfer(op)) > 0 {
            operator::act(engine, world, Intent::Operate, &kind.address(op), |_| Action::Resume).await;
        }
    }
}

/// Fills each idle throttle. A permit that leaked in memory has no row, and shows only in this way.
pub async fn assert_every_permit_is_back(engine: &Engine, world: &World) {
    let probes = [
        (Gate::Tenant, Kind::Export, Station::Upload),
        (Gate::Imports, Kind::Import, Station::Parse),
        (Gate::Fetch, Kind::Export, Station::Fetch),
        (Gate::Steps, Kind::Export, Station::Log),
    ];
    for (gate, kind, station) in probes {
        let room = gate.declared(world).at_once.min(Gate::Steps.declared(world).at_once);
        let lingering =
            |tenant| Transfer { lingers_at: Some(station), ..Transfer::plain(world, kind, tenant as u8) };
        join_all((0..room).map(|tenant| start(engine, world, lingering(tenant)))).await;
        world.clock().advance(LINGERING / 2).await;
        assert_eq!(world.facts().meters[&Gate::Steps].live(), room, "{gate:?} has lost a permit");
        world.clock().advance(LINGERING).await;
    }
    let rate = Gate::Bank.declared(world).per_period;
    join_all((0..rate).map(|_| start(engine, world, Transfer::plain(world, Kind::Mail, 0)))).await;
    world.clock().advance(PERIOD * 3 / 4).await;
    let now = world.steady_time();
    assert_eq!(
        world.facts().meters[&Gate::Bank].starts_within_period(now),
        rate,
        "the rate has lost a start"
    );
    world.clock().advance(PERIOD).await;
}

pub async fn statuses(engine: &Engine, world: &World) -> BTreeMap<Op, Status> {
    let (all, mut statuses) = (transfers(&world.facts()), BTreeMap::new());
    for (op, kind) in all {
        match engine.admin().run(&kind.address(op)).await {
            Err(Error::NotFound { .. }) => {}
            run => drop(statuses.insert(op, run.unwrap().status)),
        }
    }
    statuses
}

pub fn check(facts: &Facts, held: &BTreeMap<Op, Status>) {
    for (op, kind) in transfers(facts) {
        assert_effects(facts, op, usize::from(held.contains_key(&op)));
        let visits = || facts.visits.iter().filter(|visit| visit.transfer.op == op);
        let is_explained = match held.get(&op) {
            None => visits().count() == 0,
            Some(Status::Completed) => {
                let passed = |station| visits().any(|visit| visit.station == station && visit.succeeded);
                kind.route().iter().copied().all(passed) && !visits().any(|visit| visit.undo)
            }
            Some(_) => {
                let was_declined =
                    visits().any(|visit| visit.transfer.is_doomed && visit.station == Station::Pay);
                was_declined || facts.possible(Intent::CancelTransfer(op)) > 0
            }
        };
        assert!(is_explained, "5: transfer {op} is {:?} for no reason", held.get(&op));
    }
}

/// An import holds its permit at least from its first call to its last.
pub fn assert_imports_kept_their_limits(world: &World) {
    let (most, facts) = (Gate::Imports.allowed(world), world.facts());
    // A child that has completed has given back its permit, and its parent may yet undo it.
    let holds = |visit: &&Visit| {
        Kind::Import.route().contains(&visit.station) && !(visit.undo && visit.transfer.kind == Kind::Export)
    };
    let calls = Vec::from_iter(
        facts.visits.iter().filter(holds).map(|visit| (visit.transfer.tenant, visit.transfer.op)),
    );
    let mut holders = BTreeSet::new();
    for (index, call) in calls.iter().enumerate() {
        holders.insert(call);
        let of_tenant = holders.iter().filter(|(tenant, _)| *tenant == call.0).count();
        assert!(holders.len() <= most.at_once && of_tenant <= most.per_key, "{holders:?} imported at once");
        if !calls[index + 1..].contains(call) {
            holders.remove(call);
        }
    }
}
