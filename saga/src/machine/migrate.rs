//! Moving a run to another shape, in which its nodes are found by name.
//!
//! A step that has begun holds its own instance, and so keeps its keys. Any other is named in a new
//! generation, and so can never get a key that the run has used.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use redrive_core::store::StoreError;

use super::past::Bygone;
use super::{Course, Done, How, Machine, Mode, Past, Phase, ROOT, Required, Thread, turns_at};
use crate::NodeRole;
use crate::stored::shape::{NodeId, Shape};

/// For each node of one shape, the same node in another.
struct Matches(Vec<Option<NodeId>>);

impl Matches {
    fn between(from: &Shape, to: &Shape) -> Self {
        let is_arm_only = |role| matches!(role, NodeRole::Otherwise | NodeRole::Branch);
        let by_name: HashMap<_, _> =
            to.ids().map(|id| ((&to.node(id).name, to.node(id).role as u8), id)).collect();
        let find = |id| {
            let node = from.node(id);
            let other = *by_name.get(&(&node.name, node.role as u8)).filter(|_| !is_arm_only(node.role))?;
            (node.subject == to.node(other).subject && from.scope(id) == to.scope(other)).then_some(other)
        };
        Self(from.ids().map(find).collect())
    }

    fn of(&self, node: NodeId) -> Option<NodeId> {
        *self.0.get(node as usize)?
    }
}

/// What a migration would mean for a run, in nodes of the new shape.
#[derive(Default)]
pub(crate) struct Migration {
    /// New nodes that it may come to.
    pub(crate) ahead: BTreeSet<NodeId>,
    /// Nodes that it has not taken, and will not come to.
    pub(crate) behind: BTreeSet<NodeId>,
    /// Those of them that it takes next all the same.
    pub(crate) required: Vec<NodeId>,
    /// A node that it could still come to in the old shape would lie behind it.
    pub(crate) forgoes_a_node: bool,
}

/// Why a run cannot migrate.
pub(crate) enum Obstacle {
    /// It may be able to once it has moved on.
    ForNow(String),
    ForGood(String),
    /// It must be rebuilt from its whole journal before that can be told.
    NeedsPast,
}

struct Survey<'a> {
    machine: &'a Machine,
    old: &'a Shape,
    new: &'a Shape,
    to_new: Matches,
    to_old: Matches,
    /// The names of what the run has done, could not undo, and no longer has in its past.
    bygones: BTreeSet<&'a str>,
}

impl Survey<'_> {
    /// Whether the old shape has it, or the run has done it under an earlier one. Only a loop may do that again.
    fn is_known(&self, node: NodeId) -> bool {
        self.to_old.of(node).is_some()
            || self.bygones.contains(&*self.new.node(node).name) && !self.new.is_in_loop(node)
    }

    /// Whether it is a node that the run has not known, other than an arm.
    fn is_new(&self, node: NodeId) -> bool {
        !self.is_known(node) && !self.new.node(node).role.is_arm()
    }

    /// The thread's node in the new shape.
    fn place(&self, thread: &Thread) -> Result<NodeId, Obstacle> {
        let (old, name) = (self.old.node(thread.at), &self.old.node(thread.at).name);
        let stands = |trouble: &str| Obstacle::ForNow(format!("it stands at {name:?}, which {trouble}"));
        let node = self.to_new.of(thread.at).ok_or_else(|| stands("the new plan lacks"))?;
        let fork = self.old.fork_around(thread.at).map(|fork| self.to_new.of(fork));
        if self.machine.course(thread) != Course::Unwinding && fork != self.new.fork_around(node).map(Some) {
            return Err(stands("has moved into or out of a fork"));
        }
        if old.has_undo && !self.new.node(node).has_undo && !thread.is_about_to_begin() {
            return Err(stands("has lost its undo"));
        }
        Ok(node)
    }

    /// The nodes of the new shape that the run could come to in the old one, and those that it can in the new.
    fn ahead(&self) -> Result<(BTreeSet<NodeId>, BTreeSet<NodeId>), Obstacle> {
        let (mut all_before, mut all_after, mut seen) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for thread in self.machine.threads.values().filter(|thread| !matches!(thread.phase, Phase::Idle)) {
            let node = self.place(thread)?;
            let alike =
                Vec::from_iter(thread.ahead(self.old, thread.at, false).iter().map(|nodes| nodes.start));
            if self.machine.course(thread) != Course::Forward || !seen.insert((node, alike)) {
                continue;
            }
            for again in [false, true] {
                let before = thread.ahead(self.old, thread.at, again).into_iter().flatten();
                let before = BTreeSet::from_iter(before.filter_map(|node| self.to_new.of(node)));
                let after = BTreeSet::from_iter(thread.ahead(self.new, node, again).into_iter().flatten());
                self.forbid_twice(after.iter().copied(), &before)?;
                all_before.extend(before);
                all_after.extend(after);
            }
        }
        Ok((all_before, all_after))
    }

    fn forbid_twice(
        &self,
        mut to_take: impl Iterator<Item = NodeId>,
        untaken: &BTreeSet<NodeId>,
    ) -> Result<(), Obstacle> {
        match to_take.find(|node| self.is_known(*node) && !untaken.contains(node)) {
            Some(node) => Err(Obstacle::ForNow(format!(
                "{:?} lies behind it, and in the new plan ahead, so it might run twice",
                self.new.node(node).name
            ))),
            None => Ok(()),
        }
    }

    /// The new nodes in the body of a `for_each` that some item is past.
    fn behind_items(&self) -> impl Iterator<Item = NodeId> {
        let places = || self.machine.threads.values().filter_map(|thread| self.to_new.of(thread.at));
        let passed = self.machine.threads.values().filter_map(move |thread| {
            let Phase::Forked(fork) = &thread.phase else { return None };
            let node = self.to_new.of(thread.at).filter(|_| !fork.items.is_empty())?;
            let body = node..self.new.node(node).end;
            let has_ended_item = fork.begun > fork.open;
            Some(
                node..if has_ended_item {
                    body.end
                } else {
                    places().filter(|at| body.contains(at)).max()?
                },
            )
        });
        passed.flatten().filter(|node| self.is_new(*node))
    }

    fn check_past(&self) -> Result<(), Obstacle> {
        let machine = self.machine;
        let past = machine.past.as_ref().ok_or(Obstacle::NeedsPast)?;
        let undoable = past.done.iter().filter(|done| done.number >= past.sealed_below);
        let in_races = machine.branches.values().flat_map(|branch| &branch.past.done);
        let loses_its_undo = |done: &&Done| {
            self.old.node(done.node).has_undo
                && self.to_new.of(done.node).is_none_or(|new| !self.new.node(new).has_undo)
        };
        match undoable.chain(in_races).find(loses_its_undo) {
            Some(done) => Err(Obstacle::ForGood(format!(
                "it has done {:?} and may have to undo that, which the new plan cannot",
                self.old.node(done.node).name
            ))),
            None => Ok(()),
        }
    }
}

impl Machine {
    /// What it would mean to follow `new`, in which the nodes that `is_required` picks cannot be left out.
    pub(crate) fn plan_migration(
        &self,
        new: &Shape,
        is_required: impl Fn(&str) -> bool,
    ) -> Result<Migration, Obstacle> {
        if self.rewind.is_some() || self.detour.is_some() && self.mode == Mode::Forward {
            let doing = if self.rewind.is_some() { "being rewound" } else { "at a required node" };
            return Err(Obstacle::ForNow(format!("it is {doing}")));
        }
        let old = &*self.shape;
        let bygones = self.past.iter().flat_map(|past| &past.bygones);
        let survey = Survey {
            machine: self,
            old,
            new,
            to_new: Matches::between(old, new),
            to_old: Matches::between(new, old),
            bygones: bygones.filter(|bygone| bygone.how == How::Passed).map(|bygone| &*bygone.name).collect(),
        };
        let (mut untaken, reachable) = survey.ahead()?;
        let owed = self.required.iter().filter(|required| required.taken_at.is_none());
        let owed = owed.flat_map(|required| required.node..old.node(required.node).end);
        untaken.extend(owed.filter_map(|node| survey.to_new.of(node)));

        let root = self.threads.get(&ROOT).filter(|root| !matches!(root.phase, Phase::Idle));
        let around_root =
            root.and_then(|root| survey.to_new.of(root.at)).into_iter().flat_map(|at| new.ids_around(at));
        let around_root = BTreeSet::from_iter(around_root);
        let is_missed = |node: &NodeId| {
            (survey.is_new(*node) || untaken.contains(node) && !new.node(*node).role.is_arm())
                && !reachable.contains(node)
                && !around_root.contains(node)
        };
        let missed = BTreeSet::from_iter(new.ids().filter(is_missed).chain(survey.behind_items()));
        let is_owed = |node: &NodeId| new.node(*node).parent.is_none() && is_required(&new.node(*node).name);
        let required = Vec::from_iter(missed.iter().copied().filter(is_owed));
        let on_detours = BTreeSet::from_iter(required.iter().flat_map(|node| *node..new.node(*node).end));
        survey.forbid_twice(on_detours.iter().copied(), &untaken)?;
        survey.check_past()?;
        let ahead = reachable.into_iter().filter(|node| survey.is_new(*node)).collect();
        let behind = &missed - &on_detours;
        Ok(Migration { ahead, forgoes_a_node: !behind.is_disjoint(&untaken), behind, required })
    }

    /// After an error the machine may be half changed, and must be thrown away.
    pub(crate) fn apply_migration(
        &mut self,
        number: u32,
        new: Arc<Shape>,
        required: &[NodeId],
    ) -> Result<(), StoreError> {
        let misfit =
            || StoreError::damaged(format!("the run has migrated to shape {number}, which it does not fit"));
        self.migrate(number, new, required).ok_or_else(misfit)
    }

    fn migrate(&mut self, number: u32, new: Arc<Shape>, required: &[NodeId]) -> Option<()> {
        let old = std::mem::replace(&mut self.shape, new.clone());
        let matches = Matches::between(&old, &new);
        for thread in self.threads.values_mut() {
            let is_idle = matches!(thread.phase, Phase::Idle);
            thread.at = matches.of(thread.at).or(is_idle.then_some(0))?;
            let known =
                thread.path.turns.iter().filter_map(|(repeat, turn)| Some((matches.of(*repeat)?, *turn)));
            thread.path.migrate(turns_at(&new, thread.at, &Vec::from_iter(known)));
            if let Some(undo) = thread.work.as_mut().and_then(|work| work.undo.as_mut()) {
                undo.of.node = thread.at;
            }
        }
        let mut dropped = self.past.as_mut()?.migrate(&matches);
        for branch in self.branches.values_mut() {
            branch.race = matches.of(branch.race).unwrap_or_default();
            dropped.extend(branch.past.migrate(&matches));
        }
        for Done { node, arrival, unknown, .. } in dropped {
            let name = old.node(node).name.clone();
            if unknown {
                self.leave_not_undone(name.clone());
            }
            self.past.as_mut()?.bygones.push(Bygone { name, arrival, how: How::Passed });
        }
        let taken =
            std::mem::take(&mut self.required).into_iter().filter(|required| required.taken_at.is_some());
        let taken =
            taken.filter_map(|required| Some(Required { node: matches.of(required.node)?, ..required }));
        let all = taken.chain(required.iter().map(|node| Required { node: *node, taken_at: None }));
        let is_outermost =
            |node: NodeId| new.nodes.get(node as usize).is_some_and(|node| node.parent.is_none());
        self.required = all.filter(|required| is_outermost(required.node)).collect();
        (self.identity.shape, self.unmigratable, self.detour) = (number, None, None);
        self.next_generation();

        let root = self.threads.get(&ROOT)?;
        match root.phase {
            _ if required.is_empty() || self.mode != Mode::Forward => Some(()),
            Phase::Idle => self.go_to(ROOT, None),
            _ if root.is_about_to_begin() => self.go_to(ROOT, Some(root.at)),
            _ => Some(()),
        }
    }
}

impl Past {
    /// Drops what the new shape has no node for. Returns those of them that were not undone.
    fn migrate(&mut self, matches: &Matches) -> Vec<Done> {
        let moved = |done: Done| Some(Done { node: matches.of(done.node)?, ..done });
        let passed = self.unwound.iter().filter(|step| step.how == How::Passed).flat_map(|step| &step.done);
        let dropped = self.done.iter().chain(passed).filter(|done| matches.of(done.node).is_none());
        let dropped = Vec::from_iter(dropped.cloned());
        self.done = std::mem::take(&mut self.done).into_iter().filter_map(moved).collect();
        for unwound in &mut self.unwound {
            unwound.done = unwound.done.take().and_then(moved);
        }
        dropped
    }
}
