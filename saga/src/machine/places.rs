//! Where each thread stands, as an operator sees it.

use redrive_core::{Address, Timestamp};

use super::path::Coordinates;
use super::{Machine, Phase, Thread};
use crate::stored::journal::ThreadId;
use crate::{NodeState, Place};

impl Thread {
    /// The item and the turn of the node that it is at, or is undoing.
    pub(crate) fn coordinates(&self) -> Coordinates {
        let undo = self.work.as_ref().and_then(|work| work.undo.as_ref());
        undo.map_or_else(|| self.path.coordinates(), |undo| undo.of.coordinates.clone())
    }
}

impl Machine {
    /// What the thread is doing, and until when, unless it stands at no node.
    pub(crate) fn state_of(&self, id: ThreadId) -> Option<(NodeState, Option<Timestamp>)> {
        let thread = self.threads.get(&id)?;
        let is_stuck =
            thread.stuck.is_some() || thread.work.as_ref().is_some_and(|work| work.child_trouble.is_some());
        Some(match (&thread.phase, &thread.work) {
            (Phase::Idle, _) => return None,
            _ if is_stuck => (NodeState::Stuck, None),
            (Phase::Failed(_), _) => (NodeState::Failed, None),
            _ if self.awaits_admission() || self.queued(id).is_some() => (NodeState::Waiting, None),
            (Phase::Waiting(until), _) => (NodeState::Waiting, *until),
            (Phase::Forked(_), _) => (NodeState::Waiting, None),
            (_, Some(work)) if work.not_before.is_some() && work.attempts > 0 => {
                (NodeState::Retrying, work.not_before)
            }
            (_, Some(work)) if work.undo.is_some() => (NodeState::Undoing, work.not_before),
            (_, Some(_)) if !self.is_step(thread) => (NodeState::Waiting, None),
            _ => (NodeState::Running, None),
        })
    }

    pub(crate) fn place_of(&self, own: &Address, id: ThreadId) -> Option<Place> {
        let ((state, _), thread) = (self.state_of(id)?, self.threads.get(&id)?);
        let undo = thread.work.as_ref().and_then(|work| work.undo.as_ref());
        let Coordinates { item, turn } = thread.coordinates();
        let node = self.shape.node(thread.at).name.clone();
        Some(Place {
            node,
            item,
            turn,
            state: Some(state),
            undo: undo.is_some(),
            child: self.child_of(own, thread),
        })
    }

    /// Each thread that stands at a node, other than at a fork.
    pub(crate) fn places(&self, own: &Address) -> Vec<(ThreadId, Place)> {
        let unforked = self.threads.iter().filter(|(_, thread)| !matches!(thread.phase, Phase::Forked(_)));
        unforked.filter_map(|(id, _)| Some((*id, self.place_of(own, *id)?))).collect()
    }
}
