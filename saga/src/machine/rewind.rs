//! Going back to an earlier moment: the run is undone as far as that, and then goes forward again.

use redrive_core::Timestamp;

use super::{Done, How, Machine, Mode, Phase, ROOT};
use crate::Trigger;
use crate::stored::repair::Rewind;

/// The obstacle that the node called `name` is, if a migration has moved it across a rewind's target.
pub(crate) fn has_changed_sides(name: &str) -> String {
    format!("{name:?} has moved to the other side of it in the plan, and would be run twice or not at all")
}

impl Machine {
    /// Why the run cannot go back to `rewind`. It must have its past.
    pub(crate) fn rewind_obstacle(&self, rewind: &Rewind) -> Option<String> {
        let (past, shape) = (self.past.as_ref()?, &*self.shape);
        if self.sealed && rewind.arrival <= self.sealed_at {
            return Some("it has passed a point of no return since".to_owned());
        }
        let is_gone = |step: &&super::past::Unwound| step.number < rewind.kept && step.how != How::Passed;
        if let Some(undone) = past.unwound.iter().rfind(is_gone) {
            return Some(format!("{:?} came before that, and has been undone", undone.name));
        }
        // Only a migration can put what it did into another order than that of its plan.
        self.generation?;
        let is_required = |done: &Done| {
            self.required
                .iter()
                .any(|required| (required.node..shape.node(required.node).end).contains(&done.node))
        };
        let all = past.done.iter().chain(past.unwound.iter().filter_map(|step| step.done.as_ref()));
        let misplaced =
            all.filter(|done| !shape.share_a_loop(rewind.node, done.node)).find(|done| {
                match done.number < rewind.kept {
                    true => done.node >= rewind.node,
                    false => done.node < rewind.node && !is_required(done),
                }
            })?;
        Some(has_changed_sides(&shape.node(misplaced.node).name))
    }

    pub(super) fn begin_rewind(&mut self, rewind: &Rewind) -> Option<()> {
        self.shape.nodes.get(rewind.node as usize).filter(|node| !node.role.is_arm())?;
        let past = self.past.as_mut()?;
        // The undoing has only gone past these, which have no undo, so they stand.
        while let Some(passed) = past.unwound.pop_if(|step| step.number < rewind.kept) {
            past.done.extend(passed.done);
        }
        match self.mode {
            Mode::Unwinding(_) | Mode::Compensated(..) => self.mode = Mode::Unwinding(Trigger::Rewind),
            _ => self.begin_compensation(Trigger::Rewind),
        }
        self.pause.undoing_due = None;
        self.rewind = Some(Box::new(rewind.clone()));
        Some(())
    }

    /// Whether it is being rewound, and has nothing more to undo for that.
    pub(crate) fn is_rewound(&self) -> bool {
        let latest = self.past.as_ref().and_then(|past| past.done.last());
        self.rewind.as_ref().is_some_and(|rewind| latest.is_none_or(|done| done.number < rewind.kept))
    }

    pub(super) fn end_rewind(&mut self, deadline: Option<Timestamp>) -> Option<()> {
        let root = self.threads.get_mut(&ROOT).filter(|root| matches!(root.phase, Phase::Idle))?;
        let Rewind { node, turns, arrival, data, .. } =
            *self.rewind.take().filter(|_| matches!(self.mode, Mode::Unwinding(_)))?;
        (root.data, root.path.turns) = (Some(data), turns);
        let past = self.past.as_mut()?;
        past.unwound.clear();
        past.bygones.retain(|bygone| bygone.arrival < arrival);
        (self.mode, self.identity.deadline, self.detour) = (Mode::Forward, deadline, None);
        // A required node that has been undone is owed again, unless the run comes to it anyway.
        self.required.retain(|required| required.node < node);
        for required in &mut self.required {
            required.taken_at = required.taken_at.filter(|taken_at| *taken_at < arrival);
        }
        self.unmigratable = None;
        self.next_generation();
        self.go_to(ROOT, Some(node))
    }

    pub(super) fn drop_rewind(&mut self) -> Option<()> {
        self.rewind.take()?;
        let (Mode::Draining(trigger) | Mode::Unwinding(trigger)) = &mut self.mode else { return None };
        *trigger = Trigger::Cancelled;
        Some(())
    }
}
