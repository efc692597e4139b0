//! A saga whose plan and options differ from one deploy to the next. `repairs` acts on it and judges it.

use std::collections::BTreeMap;
use std::time::Duration;

use redrive::{Builder, Plan, Saga, SagaOptions};
use serde::{Deserialize, Serialize};

use super::shop::Build;
use super::supplier::{self, Task, quickly};
use super::world::{Op, World};

pub const INDEX: &str = "term";
pub const REQUIRED: &str = "vet";
/// The step that a doomed case is rejected at.
pub const LAST: &str = "close";
const IN_LOOP: [&str; 2] = ["hear", "copy"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub op: Op,
    pub owner: u8,
    pub is_doomed: bool,
    pub hearings: u8,
    /// The outputs that were kept.
    pub trail: Vec<Kept>,
    /// How often each amendment was made.
    pub amendments: BTreeMap<Op, usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub step: String,
    pub turn: u8,
    pub output: u64,
}

impl File {
    fn task(&self, step: &str) -> Task {
        Task {
            turn: if IN_LOOP.contains(&step) { self.hearings } else { 0 },
            revision: self.amendments.len(),
            is_doomed: self.is_doomed && step == LAST,
        }
    }

    pub fn terms(&self) -> Vec<String> {
        let last_step = self.trail.last().map(|kept| kept.step.clone());
        last_step.into_iter().chain([self.owner.to_string()]).collect()
    }
}

/// What one build's plan has.
#[derive(Clone, Copy)]
struct Edition {
    scans: bool,
    vets: bool,
    copies: bool,
    stamps: bool,
    seals_first: bool,
    /// It keeps the code of the nodes that it lacks. If not, a run that needs one is blocked.
    retires: bool,
}

/// Options belong to the type, so each set of them is a type.
pub struct Case<const INDEXES: bool = true, const MIGRATES: bool = false>(World, Edition);

/// Registers a random edition.
pub fn register(builder: Builder, world: &World, build: Build) -> Builder {
    let [scans, vets, copies, stamps] = [(); 4].map(|()| world.chance(60));
    let is_new = build == Build::New;
    let edition = Edition { scans, vets, copies, stamps, seals_first: world.chance(20), retires: is_new };
    let builder = builder.saga(Archive(world.clone()));
    match (is_new, world.chance(35)) {
        (true, true) => builder.saga(Case::<true, true>(world.clone(), edition)),
        (true, false) => builder.saga(Case::<true, false>(world.clone(), edition)),
        (false, true) => builder.saga(Case::<false, true>(world.clone(), edition)),
        (false, false) => builder.saga(Case::<false, false>(world.clone(), edition)),
    }
}

fn step<S: Saga + AsRef<World>>(plan: &mut Plan<S, File>, name: &'static str) {
    // A branch of a race would fail if its attempts ran out.
    let retry = if matches!(name, "settle" | "judge") { quickly() } else { quickly().attempts(2) };
    supplier::step(plan, name, File::task).retry(retry).keep(move |file, output| {
        file.trail.push(Kept { step: name.to_owned(), turn: file.task(name).turn, output });
    });
}

impl<const INDEXES: bool, const MIGRATES: bool> Saga for Case<INDEXES, MIGRATES> {
    const NAME: &str = "case";
    type Input = File;
    type Data = File;

    fn plan(&self, plan: &mut Plan<Self>) {
        let Edition { scans, vets, copies, stamps, seals_first, retires } = self.1;
        let optional = |plan: &mut Plan<Self>, name, is_present| match (is_present, retires) {
            (true, _) if name == REQUIRED => plan.required(|plan| step(plan, name)),
            (true, _) => step(plan, name),
            (false, true) => plan.retired(|plan| step(plan, name)),
            (false, false) => {}
        };
        optional(plan, "scan", scans);
        step(plan, "open");
        optional(plan, REQUIRED, vets);
        plan.repeat(
            "hearings",
            |file| file.hearings < 2,
            |plan| {
                step(plan, "hear");
                optional(plan, "copy", copies);
                plan.set("count", |file| file.hearings += 1);
            },
        );
        plan.parallel("both").branch(|plan| step(plan, "left")).branch(|plan| {
            step(plan, "right");
            optional(plan, "stamp", stamps);
        });
        plan.child::<Archive>("archive", |file| File { op: file.op, ..File::default() })
            .id(|file| file.op.to_string())
            .keep(|file, archived| file.trail.extend(archived.trail));
        plan.race("verdict").branch(|plan| step(plan, "settle")).branch(|plan| step(plan, "judge"));
        for name in if seals_first { ["seal", "sign"] } else { ["sign", "seal"] } {
            step(plan, name);
        }
        plan.sleep("appeal", Duration::from_millis(60));
        step(plan, LAST);
    }

    fn options() -> SagaOptions<Self> {
        let mut options = SagaOptions::<Self>::default().stuck_when_exhausted();
        if INDEXES {
            options = options.index(INDEX, File::terms);
        }
        if MIGRATES {
            options = options.migrate_at_deploy();
        }
        options
    }
}

struct Archive(World);

impl Saga for Archive {
    const NAME: &str = "archive";
    type Input = File;
    type Data = File;

    fn plan(&self, plan: &mut Plan<Self>) {
        step(plan, "shelve");
    }

    fn options() -> SagaOptions<Self> {
        SagaOptions::default().stuck_when_exhausted()
    }
}

impl<const INDEXES: bool, const MIGRATES: bool> AsRef<World> for Case<INDEXES, MIGRATES> {
    fn as_ref(&self) -> &World {
        &self.0
    }
}

impl AsRef<World> for Archive {
    fn as_ref(&self) -> &World {
        &self.0
    }
}
