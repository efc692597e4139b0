//! Random plans, and the saga and the entity that carry one out.
//!
//! Every instance of a node has a label, made of its name and the items, turns and round that it
//! is in. Conditions and refusals depend on the label alone, so the model can work them out too.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use redrive::{Context, Effect, Entity, Plan, Retry, Saga};
use serde::{Deserialize, Serialize};

use super::world::World;
use crate::support::{ADD, GO, SECOND};

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub undo: bool,
    pub or_else: bool,
    pub at_most_once: bool,
    pub fresh_data: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Step(Options),
    Ask(Options),
    Child { or_else: bool },
    Sleep,
    Wait { or_else: bool },
    WaitUntil,
    Ensure,
    When(Vec<Node>, Vec<Node>),
    Repeat(u32, Vec<Node>),
    Parallel(Vec<Vec<Node>>),
    ForEach { items: u32, concurrency: usize, body: Vec<Node> },
    PointOfNoReturn,
}

/// The plans of a root saga, its child and its grandchild.
#[derive(Debug)]
pub struct Plans {
    pub levels: [Vec<Node>; 3],
    /// How many times the root goes through its plan, by way of `restart_if`.
    pub rounds: u32,
}

struct Maker<'a> {
    rng: &'a mut Rng,
    made: usize,
    children: bool,
}

impl Maker<'_> {
    fn named(&mut self, kind: Kind) -> Node {
        self.made += 1;
        Node { name: format!("n{}", self.made), kind }
    }

    fn options(&mut self) -> Options {
        Options {
            undo: self.rng.u8(..5) > 0,
            or_else: self.rng.u8(..4) == 0,
            at_most_once: self.rng.u8(..8) == 0,
            fresh_data: self.rng.u8(..8) == 0,
        }
    }

    fn line(&mut self, depth: u32) -> Vec<Node> {
        (0..self.rng.u32(1..=depth + 2)).map(|_| self.node(depth)).collect()
    }

    fn node(&mut self, depth: u32) -> Node {
        let kind = match self.rng.u8(..if depth == 0 { 14 } else { 22 }) {
            0 | 1 => Kind::Ask(self.options()),
            2 | 3 if self.children => Kind::Child { or_else: self.rng.bool() },
            4 => Kind::Sleep,
            5 => Kind::Wait { or_else: self.rng.u8(..8) > 0 },
            6 => Kind::WaitUntil,
            7 => Kind::Ensure,
            14 | 15 => Kind::When(self.line(depth - 1), self.line(depth - 1)),
            16 | 17 => Kind::Repeat(self.rng.u32(..4), self.line(depth - 1)),
            18 | 19 => Kind::Parallel((0..self.rng.u8(1..4)).map(|_| self.line(depth - 1)).collect()),
            20 | 21 => Kind::ForEach {
                items: self.rng.u32(..4),
                concurrency: self.rng.usize(1..4),
                body: self.line(depth - 1),
            },
            _ => Kind::Step(self.options()),
        };
        self.named(kind)
    }
}

impl Plans {
    pub fn random(rng: &mut Rng) -> Self {
        let mut maker = Maker { rng, made: 0, children: true };
        let (mut root, child) = (maker.line(2), maker.line(1));
        maker.children = false;
        let (grandchild, ending) = (maker.line(0), maker.rng.u8(..6));
        if ending == 0 {
            let last = Kind::Step(maker.options());
            root.extend([maker.named(Kind::PointOfNoReturn), maker.named(last)]);
        }
        Self { levels: [root, child, grandchild], rounds: if ending == 1 { 2 } else { 1 } }
    }
}

/// True for one label in `odds`.
pub fn chance(label: &str, odds: u32) -> bool {
    (crc32fast::hash(label.as_bytes()) >> 8).is_multiple_of(odds)
}

pub fn takes_first_arm(label: &str) -> bool {
    chance(label, 2)
}

/// Whether an `ensure` fails, or an ask is refused.
pub fn is_doomed(label: &str) -> bool {
    chance(label, 12)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Data {
    /// The label of the item or the child that this is the data of.
    pub path: String,
    pub round: u32,
    turns: BTreeMap<String, u32>,
    /// The labels of the steps and asks whose outputs were kept.
    pub kept: Vec<String>,
    /// The values that waits took.
    pub taken: Vec<i64>,
    /// The values that `on_signal` folded.
    pub folded: Vec<i64>,
}

impl Data {
    fn at(path: String) -> Self {
        Self { path, ..Self::default() }
    }

    fn absorb(&mut self, inner: Self) {
        self.kept.extend(inner.kept);
        self.taken.extend(inner.taken);
    }
}

pub fn label(path: &str, round: u32, turns: &[u32], name: &str) -> String {
    format!("{path}/{round}{turns:?}{name}")
}

pub struct Random<const LEVEL: usize>(pub World, pub Arc<Plans>);

impl<const LEVEL: usize> Saga for Random<LEVEL> {
    const NAME: &str = ["root", "child", "grandchild"][LEVEL];
    type Input = Data;
    type Data = Data;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.on_signal(ADD, |data, value| data.folded.push(value));
        lay_out(plan, &self.1.levels[LEVEL], &[]);
        if LEVEL == 0 {
            let rounds = self.1.rounds;
            plan.set("next round", |data| data.round += 1);
            if rounds > 1 {
                plan.restart_if("again", move |data| data.round < rounds);
            }
        }
    }
}

/// `loops` names the loops that enclose `nodes` and count their turns in the same data.
fn lay_out<const LEVEL: usize>(plan: &mut Plan<Random<LEVEL>>, nodes: &[Node], loops: &[String]) {
    for Node { name, kind } in nodes {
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
            Kind::Wait { or_else } => {
                let wait = plan.wait(name, GO).within(SECOND * 5).keep(|data, value| data.taken.push(value));
                _ = or_else.then(|| wait.or_else(|_| {}));
            }
            Kind::WaitUntil => {
                _ = plan.wait_until(name, |data| !data.folded.is_empty()).within(SECOND * 3).or_else(|_| {})
            }
            Kind::Ensure => plan.ensure(name, move |data| !is_doomed(&label(data))),
            Kind::When(first, second) => plan
                .when(name, move |data| takes_first_arm(&label(data)), |plan| lay_out(plan, first, loops))
                .otherwise(|plan| lay_out(plan, second, loops)),
            Kind::Repeat(turns, body) => repeat(plan, name, *turns, body, loops),
            Kind::Parallel(branches) => {
                branches.iter().fold(plan.parallel(name), |fork, branch| {
                    fork.branch(|plan| lay_out(plan, branch, loops))
                });
            }
            &Kind::ForEach { items, concurrency, ref body } => {
                let items = move |data: &Data| {
                    (0..items).map(|item| Data::at(format!("{}#{item}", label(data)))).collect()
                };
                plan.for_each(name, items, |plan| lay_out(plan, body, &[]))
                    .concurrency(concurrency)
                    .keep(|data, items| items.into_iter().for_each(|item| data.absorb(item)));
            }
            Kind::PointOfNoReturn => plan.point_of_no_return(name),
        }
    }
}

trait Label: Fn(&Data) -> String + Clone + Send + Sync + 'static {}

impl<F: Fn(&Data) -> String + Clone + Send + Sync + 'static> Label for F {}

fn step<const LEVEL: usize>(plan: &mut Plan<Random<LEVEL>>, name: &str, options: Options, label: impl Label) {
    let mut step = plan
        .step(name, async move |saga, cx, data| saga.0.step(label(data), cx, data).await)
        .keep(|data, label| data.kept.push(label))
        .retry(Retry::default().attempts(2))
        .undo_retry(Retry::default().attempts(3))
        .timeout(SECOND * 4)
        .settle(SECOND)
        .max_concurrent(2);
    if options.undo {
        step = step.undo(async |saga, cx, data, output| saga.0.undo(cx, data, output).await);
    }
    if options.or_else {
        step = step.or_else(|_, _| {});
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

fn child<const LEVEL: usize, const BELOW: usize>(
    plan: &mut Plan<Random<LEVEL>>,
    name: &str,
    or_else: bool,
    label: impl Label,
) {
    let child = plan.child::<Random<BELOW>>(name, move |data| Data::at(label(data))).keep(Data::absorb);
    _ = or_else.then(|| child.or_else(|_, _| {}));
}

fn repeat<const LEVEL: usize>(
    plan: &mut Plan<Random<LEVEL>>,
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
            lay_out(plan, body, &[loops, &[name.to_owned()]].concat());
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
