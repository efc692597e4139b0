//! The saga and the entity that carry out a random plan.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use redrive::{Context, Effect, Entity, Plan, Request, Retry, Saga, SagaOptions, Signal};
use serde::{Deserialize, Serialize};

use super::plan::{
    Kind, MOST_PADDING, Node, Options, Patience, Plans, chance, is_doomed, key_of, label, takes_first_arm,
};
use super::world::World;
use crate::support::{ADD, GO, SECOND};

pub const CLAIM_WITHIN: Duration = Duration::from_secs(15);
pub const WAIT_WITHIN: Duration = Duration::from_secs(5);
pub const STOP_GRACE: Duration = Duration::from_millis(500);

/// The signal that is sent with a key.
pub const PAID: Signal<i64> = Signal::new("paid").claim_within(CLAIM_WITHIN);
/// Its reply is how many changes the data then has.
pub const CHANGE: Request<i64, usize, ()> = Request::new("change");

thread_local! {
    /// Whether the next engine's runs migrate by themselves. A saga's options are a function of its type alone.
    pub static MIGRATES_AT_DEPLOY: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Data {
    /// The label of the item or the child that this is the data of.
    pub path: String,
    pub round: u32,
    /// It rises before `round` does, which keeps a required node at the very end in its round.
    pub rounds_done: u32,
    /// The number of the last amendment. Items and children begin with that of the data they come from.
    pub mark: i64,
    turns: BTreeMap<String, u32>,
    /// The labels of the steps and asks whose outputs were kept.
    pub kept: Vec<String>,
    /// The values that waits took, each with the label of its wait.
    pub taken: Vec<(String, i64)>,
    /// The labels of the races that were won, each with the branch that did.
    pub won: Vec<(String, usize)>,
    /// The paths of the items and children whose data was kept.
    pub absorbed: Vec<String>,
    /// The values of the requests that were accepted.
    pub changes: Vec<i64>,
    /// The values that `on_signal` folded.
    pub folded: Vec<i64>,
}

impl Data {
    fn inner(&self, path: String) -> Self {
        Self { path, mark: self.mark, ..Self::default() }
    }

    fn absorb(&mut self, inner: Self) {
        self.kept.extend(inner.kept);
        self.taken.extend(inner.taken);
        self.won.extend(inner.won);
        self.absorbed.extend(inner.absorbed.into_iter().chain([inner.path]));
    }
}

pub struct Random<const LEVEL: usize>(pub World, pub Arc<Plans>);

impl<const LEVEL: usize> Saga for Random<LEVEL> {
    const NAME: &str = ["root", "child", "grandchild"][LEVEL];
    type Input = Data;
    type Data = Data;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.on_signal(ADD, |data, value| data.folded.push(value));
        // It changes the data even as it refuses, and the branches of a race may disagree about it.
        plan.on_request(CHANGE, |data, value| {
            data.changes.push(value);
            if data.kept.len() % 4 == 1 { Err(()) } else { Ok(data.changes.len()) }
        });
        if LEVEL == 0 {
            plan.set("begin round", |data| data.round = data.rounds_done);
            let pad = |plan: &mut Plan<Self>, number| plan.set(&format!("pad {number}"), |_| {});
            (0..self.1.padding).for_each(|number| pad(plan, number));
            plan.retired(|plan| (self.1.padding..MOST_PADDING).for_each(|number| pad(plan, number)));
        }
        lay_out(plan, &self.0, &self.1.levels[LEVEL], &[]);
        if LEVEL == 0 {
            let rounds = self.1.rounds;
            plan.set("end round", |data| data.rounds_done += 1);
            if rounds > 1 {
                plan.restart_if("again", move |data| data.rounds_done < rounds);
            }
        }
    }

    fn options() -> SagaOptions<Self> {
        let options =
            if LEVEL == 2 { SagaOptions::default().stuck_when_exhausted() } else { SagaOptions::default() };
        if MIGRATES_AT_DEPLOY.get() { options.migrate_at_deploy() } else { options }
    }
}

/// `loops` names the loops that enclose `nodes` and count their turns in the same data.
fn lay_out<const LEVEL: usize>(
    plan: &mut Plan<Random<LEVEL>>,
    world: &World,
    nodes: &[Node],
    loops: &[String],
) {
    for node in nodes {
        match node {
            Node { is_retired: true, .. } => plan.retired(|plan| lay_out_node(plan, world, node, loops)),
            Node { is_required: true, .. } => plan.required(|plan| lay_out_node(plan, world, node, loops)),
            _ => lay_out_node(plan, world, node, loops),
        }
    }
}

fn lay_out_node<const LEVEL: usize>(
    plan: &mut Plan<Random<LEVEL>>,
    world: &World,
    Node { name, kind, .. }: &Node,
    loops: &[String],
) {
    let (own, outer) = (name.clone(), loops.to_vec());
    let label = move |data: &Data| {
        label(&data.path, data.round, &Vec::from_iter(outer.iter().map(|name| data.turns[name])), &own)
    };
    match kind {
        Kind::Step(options) => step(plan, name, *options, label),
        Kind::Ask(options) => ask(plan, name, *options, label),
        Kind::Child { or_else } if LEVEL == 0 => child::<LEVEL, 1>(plan, name, *or_else, label),
        Kind::Child { or_else } => child::<LEVEL, 2>(plan, name, *or_else, label),
        Kind::Sleep => plan.sleep(name, SECOND * 2),
        Kind::Wait { keyed, or_else } => wait(plan, world, name, *keyed, *or_else, label),
        Kind::WaitUntil => {
            _ = plan.wait_until(name, |data| !data.folded.is_empty()).within(SECOND * 3).or_else(|_| {})
        }
        Kind::Ensure => plan.ensure(name, move |data| !is_doomed(&label(data))),
        Kind::Fail => plan.ensure(name, |_| false),
        Kind::When(first, second) => plan
            .when(name, move |data| takes_first_arm(&label(data)), |plan| lay_out(plan, world, first, loops))
            .otherwise(|plan| lay_out(plan, world, second, loops)),
        Kind::Repeat(turns, body) => repeat(plan, world, name, *turns, body, loops),
        Kind::Parallel(branches) => {
            branches.iter().fold(plan.parallel(name), |fork, branch| {
                fork.branch(|plan| lay_out(plan, world, branch, loops))
            });
        }
        Kind::Race { branches, or_else } => race(plan, world, name, branches, *or_else, loops, label),
        &Kind::ForEach { items, concurrency, ref body } => {
            let items = move |data: &Data| {
                (0..items).map(|item| data.inner(format!("{}#{item}", label(data)))).collect()
            };
            plan.for_each(name, items, |plan| lay_out(plan, world, body, &[]))
                .concurrency(concurrency)
                .keep(|data, items| items.into_iter().for_each(|item| data.absorb(item)));
        }
        Kind::PointOfNoReturn => plan.point_of_no_return(name),
    }
}

trait Label: Fn(&Data) -> String + Clone + Send + Sync + 'static {}

impl<F: Fn(&Data) -> String + Clone + Send + Sync + 'static> Label for F {}

fn step<const LEVEL: usize>(plan: &mut Plan<Random<LEVEL>>, name: &str, options: Options, label: impl Label) {
    let mut step = plan
        .step(name, async move |saga, cx, data| saga.0.step(label(data), options.heeds, cx, data).await)
        .keep(|data, label| data.kept.push(label))
        .retry(Retry::default().attempts(2))
        .undo_retry(Retry::default().attempts(3))
        .settle(SECOND)
        .max_concurrent(2);
    step = match options.patience {
        Patience::Timeout => step.timeout(SECOND * 4),
        Patience::HeartbeatTimeout => step.heartbeat_timeout(SECOND * 4),
        Patience::Operator => step,
    };
    if options.stop_grace {
        step = step.stop_grace(STOP_GRACE);
    }
    if options.undo {
        step =
            step.undo(async move |saga, cx, data, output| saga.0.undo(options.heeds, cx, data, output).await);
    }
    if options.or_else {
        step = step.or_else(|_, _| {});
    }
    if options.stuck_when_exhausted {
        step = step.stuck_when_exhausted();
    }
    if options.fresh_data {
        step = step.fresh_data();
    }
    _ = options.at_most_once.then(|| step.at_most_once());
}

fn ask<const LEVEL: usize>(plan: &mut Plan<Random<LEVEL>>, name: &str, options: Options, label: impl Label) {
    let mut ask = plan
        .ask::<Register>(name, move |data| (Register::ID.into(), (label(data), false)))
        .keep(|data, label| data.kept.push(label));
    if options.undo {
        ask = ask.undo(|_, label| (Register::ID.into(), (label.unwrap(), true)));
    }
    _ = options.or_else.then(|| ask.or_else(|_, _| {}));
}

fn wait<const LEVEL: usize>(
    plan: &mut Plan<Random<LEVEL>>,
    world: &World,
    name: &str,
    keyed: bool,
    or_else: bool,
    label: impl Label,
) {
    let [begins, takes, misses] = [(); 3].map(|()| (world.clone(), label.clone()));
    let mut wait =
        plan.wait(name, if keyed { PAID } else { GO }).within(WAIT_WITHIN).keep(move |data, value| {
            let label = takes.1(data);
            takes.0.note_take(&label, value);
            data.taken.push((label, value));
        });
    if keyed {
        wait = wait.key(move |data| {
            begins.0.note_wait(&begins.1(data));
            key_of(&begins.1(data)).to_owned()
        });
    }
    _ = or_else.then(|| wait.or_else(move |data| misses.0.note_miss(&misses.1(data))));
}

/// Each branch ends by saying that it has finished, in its data and to the world.
fn race<const LEVEL: usize>(
    plan: &mut Plan<Random<LEVEL>>,
    world: &World,
    name: &str,
    branches: &[Vec<Node>],
    or_else: bool,
    loops: &[String],
    label: impl Label,
) {
    let race = branches.iter().enumerate().fold(plan.race(name), |race, (index, branch)| {
        race.branch(|plan| {
            lay_out(plan, world, branch, loops);
            let (world, label) = (world.clone(), label.clone());
            plan.set(&format!("finish {name} {index}"), move |data| {
                world.note_verdict(label(data), Some(index));
                data.won.push((label(data), index));
            });
        })
    });
    let world = world.clone();
    _ = or_else.then(|| race.or_else(move |data, _| world.note_verdict(label(data), None)));
}

fn child<const LEVEL: usize, const BELOW: usize>(
    plan: &mut Plan<Random<LEVEL>>,
    name: &str,
    or_else: bool,
    label: impl Label,
) {
    let path = label.clone();
    let mut child = plan.child::<Random<BELOW>>(name, move |data| data.inner(path(data))).keep(Data::absorb);
    if chance(name, 3) {
        child = child.id(move |data| format!("{:x}", crc32fast::hash(label(data).as_bytes())));
    }
    _ = or_else.then(|| child.or_else(|_, _| {}));
}

fn repeat<const LEVEL: usize>(
    plan: &mut Plan<Random<LEVEL>>,
    world: &World,
    name: &str,
    turns: u32,
    body: &[Node],
    loops: &[String],
) {
    let [reset, test, count] = [(); 3].map(|()| name.to_owned());
    plan.set(&format!("reset {name}"), move |data| _ = data.turns.insert(reset.clone(), 0));
    plan.repeat(
        name,
        move |data| data.turns[&test] < turns,
        |plan| {
            lay_out(plan, world, body, &[loops, &[name.to_owned()]].concat());
            plan.set(&format!("count {name}"), move |data| *data.turns.get_mut(&count).unwrap() += 1);
        },
    );
}

/// A label, and whether it is the undo.
pub type Entry = (String, bool);

/// Stores what it is asked, unless that is doomed.
pub struct Register(pub World);

impl Register {
    pub const ID: &str = "all";
}

impl Entity for Register {
    const NAME: &str = "register";
    type Command = Entry;
    type Event = Entry;
    type State = Vec<Entry>;
    type Reply = String;
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &Vec<Entry>, (label, undo): Entry) -> Effect<Self> {
        self.0.asked(&label, undo, is_doomed(&label));
        if is_doomed(&label) { cx.refuse(()) } else { cx.persist((label.clone(), undo)).reply(label) }
    }

    fn apply(entries: &mut Vec<Entry>, entry: &Entry) {
        entries.push(entry.clone());
    }
}
