//! Races.

use redrive_core::Storable;

use super::Plan;
use crate::plan::code::Code;
use crate::stored::shape::{NodeId, Shape};
use crate::{Failure, NodeRole, Saga};

impl<S: Saga, D: Storable> Plan<S, D> {
    /// Runs its branches at once, each on a copy of the data, until one has finished. The run goes on with
    /// that one's data. The others are [told to stop](crate::StepContext::stopped) and are undone meanwhile,
    /// and the signals that they took are given back. The run finishes only when they have.
    ///
    /// A branch that fails is undone, and leaves the race to the rest. If all fail, the race does.
    pub fn race(&mut self, name: &str) -> RaceBuilder<'_, S, D> {
        let node = self.add(name, NodeRole::Race, Code::Race { or_else: None });
        RaceBuilder { plan: self, node }
    }
}

/// The branches of a [`race`](Plan::race).
pub struct RaceBuilder<'p, S: Saga, D> {
    plan: &'p mut Plan<S, D>,
    node: NodeId,
}

impl<S: Saga, D: Storable> RaceBuilder<'_, S, D> {
    /// Adds a branch.
    pub fn branch(self, body: impl FnOnce(&mut Plan<S, D>)) -> Self {
        let arm = self.plan.draft.add_arm(self.node, "branch", NodeRole::Branch);
        self.plan.nest(arm, self.plan.data.clone(), body);
        self
    }

    /// If every branch fails, folds the failure into the data and goes on instead of compensating.
    pub fn or_else(self, recover: impl Fn(&mut D, &Failure) + Send + Sync + 'static) -> Self {
        *self.plan.draft.code(self.node) = Code::Race { or_else: Some(self.plan.data.or_else(recover)) };
        self
    }
}

/// The first race that cannot work, and why.
pub(super) fn race_fault(shape: &Shape) -> Option<(&str, &'static str)> {
    let is = |id: &NodeId, role| shape.node(*id).role == role;
    let name = |id: NodeId| shape.node(id).name.as_str();
    (0..shape.nodes.len() as NodeId).find_map(|id| {
        if is(&id, NodeRole::Race) && shape.children(id).any(|arm| shape.children(arm).next().is_none()) {
            return Some((name(id), "a branch has nothing in it, and would always win; add a node to it"));
        }
        let is_on_same_data =
            |inner: &NodeId| is(inner, NodeRole::Race) && shape.scope(*inner) == shape.scope(id);
        let arms = shape.children(id).filter(|_| is(&id, NodeRole::Parallel));
        let second = arms.filter_map(|arm| (arm..shape.node(arm).end).find(is_on_same_data)).nth(1)?;
        let reason = "another race runs beside it on the same data, and one winner's data would replace the \
                      other's; put them one after the other, or each in a child or a `for_each`";
        Some((name(second), reason))
    })
}

redrive_core::opaque_debug!(RaceBuilder<'p, S: Saga, D>);
