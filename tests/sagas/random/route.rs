//! The route that a run took through its plan.

use super::plan::{Kind, Node, Options, Plans, is_doomed, label, takes_first_arm};
use super::world::{Trace, Verdict};

/// A plan with its choices made and its loops, items and children written out.
pub enum Part {
    Work(Work),
    Wait(Wait),
    /// An `ensure` that fails.
    Barrier,
    Line(Vec<Part>),
    Fork(Vec<Part>),
    Race(Race),
    /// A child, or a round of the root. It ends only when the losers of its races are undone.
    Run(Box<Part>),
    /// A child with an `or_else`, which is passed by completing or by being undone.
    Optional(Box<Part>),
}

pub struct Work {
    pub name: String,
    pub label: String,
    pub options: Options,
    pub is_ask: bool,
    /// How many runs are above its own.
    pub level: usize,
}

pub struct Wait {
    pub name: String,
    pub label: String,
    pub keyed: bool,
    pub or_else: bool,
    pub level: usize,
    /// The path of the data that it keeps its value in.
    pub path: String,
    /// Whether it is in a branch, of a race in its own run, that has not won.
    pub gives_back: bool,
}

pub struct Race {
    pub label: String,
    pub branches: Vec<Part>,
    pub or_else: bool,
    pub verdict: Option<Verdict>,
}

impl Race {
    pub fn winner(&self) -> Option<&Part> {
        Some(&self.branches[self.verdict?.winner?])
    }

    pub fn losers(&self) -> impl Iterator<Item = &Part> {
        let winner = self.verdict.and_then(|verdict| verdict.winner);
        self.branches
            .iter()
            .enumerate()
            .filter(move |(index, _)| Some(*index) != winner)
            .map(|(_, branch)| branch)
    }
}

#[derive(Clone, Copy)]
struct Place<'a> {
    trace: &'a Trace,
    gives_back: bool,
    level: usize,
    path: &'a str,
    round: u32,
    turns: &'a [u32],
}

fn unroll(plans: &Plans, nodes: &[Node], place: Place<'_>) -> Part {
    let parts = nodes.iter().map(|Node { name, kind, .. }| {
        let label = label(place.path, place.round, place.turns, name);
        let inside = Place { path: &label, round: 0, turns: &[], ..place };
        match kind {
            Kind::Step(options) | Kind::Ask(options) => Part::Work(Work {
                name: name.clone(),
                label,
                options: *options,
                is_ask: matches!(kind, Kind::Ask(_)),
                level: place.level,
            }),
            Kind::Child { or_else } => {
                let place = Place { level: place.level + 1, gives_back: false, ..inside };
                let child = Part::Run(Box::new(unroll(plans, &plans.levels[place.level], place)));
                if *or_else { Part::Optional(Box::new(child)) } else { child }
            }
            Kind::Ensure if is_doomed(&label) => Part::Barrier,
            Kind::Fail => Part::Barrier,
            Kind::When(first, second) => {
                unroll(plans, if takes_first_arm(&label) { first } else { second }, place)
            }
            Kind::Repeat(turns, body) => Part::Line(
                (0..*turns)
                    .map(|turn| {
                        unroll(plans, body, Place { turns: &[place.turns, &[turn]].concat(), ..place })
                    })
                    .collect(),
            ),
            Kind::Parallel(branches) => {
                Part::Fork(branches.iter().map(|branch| unroll(plans, branch, place)).collect())
            }
            Kind::Race { branches, or_else } => {
                let verdict = place.trace.verdicts.get(&label).and_then(|all| all.last().copied());
                let branches = branches.iter().enumerate().map(|(index, branch)| {
                    let has_won = verdict.is_some_and(|verdict| verdict.winner == Some(index));
                    unroll(plans, branch, Place { gives_back: place.gives_back || !has_won, ..place })
                });
                Part::Race(Race { label, branches: branches.collect(), or_else: *or_else, verdict })
            }
            &Kind::Wait { keyed, or_else } => Part::Wait(Wait {
                name: name.clone(),
                label,
                keyed,
                or_else,
                level: place.level,
                path: place.path.to_owned(),
                gives_back: place.gives_back,
            }),
            Kind::ForEach { items, concurrency, body } => {
                let items = (0..*items)
                    .map(|item| unroll(plans, body, Place { path: &format!("{label}#{item}"), ..inside }))
                    .collect();
                if *concurrency == 1 { Part::Line(items) } else { Part::Fork(items) }
            }
            Kind::Sleep | Kind::WaitUntil | Kind::Ensure | Kind::PointOfNoReturn => Part::Line(Vec::new()),
        }
    });
    Part::Line(parts.collect())
}

impl Part {
    pub fn round(plans: &Plans, trace: &Trace, round: u32) -> Self {
        let place = Place { trace, gives_back: false, level: 0, path: "", round, turns: &[] };
        Self::Run(Box::new(unroll(plans, &plans.levels[0], place)))
    }

    pub fn parts(&self) -> &[Self] {
        match self {
            Self::Work(_) | Self::Wait(_) | Self::Barrier => &[],
            Self::Line(parts) | Self::Fork(parts) | Self::Race(Race { branches: parts, .. }) => parts,
            Self::Optional(part) | Self::Run(part) => std::slice::from_ref(part),
        }
    }

    /// Its parts, without the branches that have not won.
    pub fn lasting_parts(&self) -> &[Self] {
        match self {
            Self::Race(race) => race.winner().map_or(&[], std::slice::from_ref),
            _ => self.parts(),
        }
    }

    /// Itself and all that `inner` leads to.
    fn flatten(&self, inner: fn(&Self) -> &[Self]) -> Vec<&Self> {
        inner(self).iter().flat_map(|part| part.flatten(inner)).chain([self]).collect()
    }

    pub fn all(&self) -> Vec<&Self> {
        self.flatten(Self::parts)
    }

    pub fn lasting(&self) -> Vec<&Self> {
        self.flatten(Self::lasting_parts)
    }

    pub fn work(&self) -> Option<&Work> {
        if let Self::Work(work) = self { Some(work) } else { None }
    }

    pub fn wait(&self) -> Option<&Wait> {
        if let Self::Wait(wait) = self { Some(wait) } else { None }
    }

    pub fn race(&self) -> Option<&Race> {
        if let Self::Race(race) = self { Some(race) } else { None }
    }

    pub fn works(&self) -> Vec<&Work> {
        self.all().into_iter().filter_map(Self::work).collect()
    }

    pub fn lasting_works(&self) -> Vec<&Work> {
        self.lasting().into_iter().filter_map(Self::work).collect()
    }

    pub fn races(&self) -> Vec<&Race> {
        self.all().into_iter().filter_map(Self::race).collect()
    }
}
