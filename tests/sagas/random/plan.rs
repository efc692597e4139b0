//! Random plans.
//!
//! Every instance of a node has a label, made of its name and the items, turns and round that it
//! is in. Conditions and refusals depend on the label alone, so the model can work them out too.

use fastrand::Rng;

pub const KEYS: [&str; 2] = ["north", "south"];
pub const MOST_PADDING: u8 = 4;

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub kind: Kind,
    /// A revision has taken it out, and keeps its code for the runs that need it.
    pub is_retired: bool,
    pub is_required: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub undo: bool,
    pub or_else: bool,
    pub at_most_once: bool,
    pub fresh_data: bool,
    pub stuck_when_exhausted: bool,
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
#[derive(Clone, Debug)]
pub struct Plans {
    pub levels: [Vec<Node>; 3],
    /// How many times the root goes through its plan, by way of `restart_if`.
    pub rounds: u32,
    /// How many idle nodes the root begins with. With fewer, later nodes come to positions that a run has used.
    pub padding: u8,
    /// How many nodes have been named.
    made: usize,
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
        Node { name: format!("n{}", self.made), kind, is_retired: false, is_required: false }
    }

    fn options(&mut self) -> Options {
        let or_else = self.rng.u8(..4) == 0;
        Options {
            undo: self.rng.u8(..5) > 0,
            or_else,
            stuck_when_exhausted: !or_else && self.rng.u8(..4) == 0,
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

impl Node {
    /// Itself and the nodes inside it.
    fn all(&self) -> Vec<&Self> {
        let inner: Vec<&Self> = match &self.kind {
            Kind::When(first, second) => first.iter().chain(second).collect(),
            Kind::Repeat(_, body) | Kind::ForEach { body, .. } => body.iter().collect(),
            Kind::Parallel(branches) | Kind::Race { branches, .. } => branches.iter().flatten().collect(),
            _ => Vec::new(),
        };
        inner.into_iter().flat_map(Self::all).chain([self]).collect()
    }

    fn lines_mut(&mut self) -> Vec<&mut Vec<Self>> {
        match &mut self.kind {
            Kind::When(first, second) => vec![first, second],
            Kind::Repeat(_, body) | Kind::ForEach { body, .. } => vec![body],
            Kind::Parallel(branches) | Kind::Race { branches, .. } => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    fn is_live_step(&self) -> bool {
        !self.is_retired && matches!(self.kind, Kind::Step(_))
    }
}

impl Maker<'_> {
    /// Makes one change to `line`, or to a line inside it. Each keeps a node that is not retired.
    fn revise(&mut self, line: &mut Vec<Node>, is_outermost: bool) {
        let (index, other) = (self.rng.usize(..line.len()), self.rng.usize(..line.len()));
        let has_spare = |line: &[Node]| line.iter().filter(|node| !node.is_retired).count() > 1;
        let choice = self.rng.u8(..12);
        let is_plain = !matches!(line[index].kind, Kind::Repeat(..) | Kind::ForEach { .. });
        let (is_live, can_spare_one) = (!line[index].is_retired, has_spare(line));
        match (choice, self.rng.choice(line[index].lines_mut()).filter(|_| is_live)) {
            (0..4, Some(inner)) => self.revise(inner, false),
            (4, Some(inner)) if is_plain && has_spare(inner) => {
                if let Some(step) = inner.iter().position(Node::is_live_step) {
                    let step = inner.remove(step);
                    line.insert(other, step);
                }
            }
            (5 | 6, _) => line.swap(index, other),
            (7, _) if can_spare_one => line[index].is_retired = true,
            _ => {
                let depth = u32::from(self.rng.u8(..3) == 0);
                let is_required = is_outermost && self.rng.bool();
                line.insert(self.rng.usize(..=line.len()), Node { is_required, ..self.node(depth) });
            }
        }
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
        Self {
            levels: [root, child, grandchild],
            rounds: if ending == 1 { 2 } else { 1 },
            padding: 0,
            made: maker.made,
        }
    }

    /// A plan that a later build might have. No node changes its loops or its data, and so none its label.
    pub fn revised(&self, rng: &mut Rng) -> Self {
        let mut levels = self.levels.clone();
        let mut maker = Maker { rng, made: self.made, children: false, races: false };
        for _ in 0..maker.rng.u8(1..5) {
            let level = [0, 0, 0, 1, 2][maker.rng.usize(..5)];
            maker.children = level < 2;
            maker.revise(&mut levels[level], true);
        }
        if maker.rng.u8(..6) == 0 {
            let index = maker.rng.usize(..=levels[0].len());
            levels[0].insert(index, maker.named(Kind::PointOfNoReturn));
        }
        Self { levels, rounds: self.rounds, padding: maker.rng.u8(..=MOST_PADDING), made: maker.made }
    }

    pub fn has_point_of_no_return(&self) -> bool {
        self.levels[0].iter().any(|node| matches!(node.kind, Kind::PointOfNoReturn))
    }

    /// Whether the step called `name` asks to be left stuck when its attempts run out.
    pub fn stops_at(&self, name: &str) -> bool {
        let stops = |node: &Node| matches!(node.kind, Kind::Step(Options { stuck_when_exhausted: true, .. }));
        self.nodes().iter().any(|node| node.name == name && stops(node))
    }

    pub fn nodes(&self) -> Vec<&Node> {
        self.levels.iter().flatten().flat_map(Node::all).collect()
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
