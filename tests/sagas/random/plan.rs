//! Random plans.
//!
//! Every instance of a node has a label, made of its name and the items, turns and round that it
//! is in. Conditions and refusals depend on the label alone, so the model can work them out too.

use fastrand::Rng;

pub const KEYS: [&str; 2] = ["north", "south"];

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
    pub patience: Patience,
    pub stop_grace: bool,
    /// Whether it gives up when it is told to stop.
    pub heeds: bool,
}

/// What ends an attempt that hangs.
#[derive(Clone, Copy, Debug, Default)]
pub enum Patience {
    #[default]
    Timeout,
    HeartbeatTimeout,
    Operator,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Step(Options),
    Ask(Options),
    Child {
        or_else: bool,
    },
    Sleep,
    Wait {
        keyed: bool,
        or_else: bool,
    },
    WaitUntil,
    Ensure,
    /// An `ensure` that never holds.
    Fail,
    When(Vec<Node>, Vec<Node>),
    Repeat(u32, Vec<Node>),
    Parallel(Vec<Vec<Node>>),
    Race {
        branches: Vec<Vec<Node>>,
        or_else: bool,
    },
    ForEach {
        items: u32,
        concurrency: usize,
        body: Vec<Node>,
    },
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
    /// False where a race could run beside another on the same data, which is refused.
    races: bool,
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
            patience: [Patience::Timeout, Patience::HeartbeatTimeout, Patience::Operator]
                [self.rng.usize(..3)],
            stop_grace: self.rng.u8(..3) == 0,
            heeds: self.rng.bool(),
        }
    }

    fn line(&mut self, depth: u32) -> Vec<Node> {
        (0..self.rng.u32(1..=depth + 2)).map(|_| self.node(depth)).collect()
    }

    fn line_with(&mut self, races: bool, depth: u32) -> Vec<Node> {
        let outer = std::mem::replace(&mut self.races, races);
        let line = self.line(depth);
        self.races = outer;
        line
    }

    fn parallel(&mut self, depth: u32) -> Kind {
        let count = self.rng.u8(1..4);
        let racing = self.races.then(|| self.rng.u8(..count));
        Kind::Parallel((0..count).map(|branch| self.line_with(racing == Some(branch), depth)).collect())
    }

    fn race(&mut self, depth: u32) -> Kind {
        let mut branches = Vec::from_iter((0..self.rng.u8(1..4)).map(|_| self.line(depth)));
        for branch in &mut branches {
            if self.rng.u8(..4) == 0 {
                branch.push(self.named(Kind::Fail));
            }
        }
        Kind::Race { branches, or_else: self.rng.u8(..4) > 0 }
    }

    fn node(&mut self, depth: u32) -> Node {
        let kind = match self.rng.u8(..if depth == 0 { 14 } else { 27 }) {
            0 | 1 => Kind::Ask(self.options()),
            2 | 3 if self.children => Kind::Child { or_else: self.rng.bool() },
            4 => Kind::Sleep,
            which @ (5 | 8 | 9) => Kind::Wait { keyed: which > 5, or_else: self.rng.u8(..8) > 0 },
            6 => Kind::WaitUntil,
            7 => Kind::Ensure,
            14 | 15 => Kind::When(self.line(depth - 1), self.line(depth - 1)),
            16 | 17 => Kind::Repeat(self.rng.u32(..4), self.line(depth - 1)),
            18 | 19 => self.parallel(depth - 1),
            20 | 21 => Kind::ForEach {
                items: self.rng.u32(..4),
                concurrency: self.rng.usize(1..4),
                body: self.line_with(true, depth - 1),
            },
            22.. if self.races => self.race(depth - 1),
            _ => Kind::Step(self.options()),
        };
        self.named(kind)
    }
}

impl Plans {
    pub fn random(rng: &mut Rng) -> Self {
        let mut maker = Maker { rng, made: 0, children: true, races: true };
        let depth = if maker.rng.u8(..8) == 0 { 3 } else { 2 };
        let (mut root, child) = (maker.line(depth), maker.line(1));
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

pub fn key_of(label: &str) -> &'static str {
    KEYS[usize::from(chance(label, 3))]
}

/// Whether an `ensure` fails, or an ask is refused.
pub fn is_doomed(label: &str) -> bool {
    chance(label, 12)
}

pub fn label(path: &str, round: u32, turns: &[u32], name: &str) -> String {
    format!("{path}/{round}{turns:?}{name}")
}
