//! Which nodes a run may yet reach, going forward. No condition is looked at, so any arm ahead
//! may be taken, and any loop may go round again.

use std::ops::Range;

use super::{Course, Machine, Phase, Thread};
use crate::NodeRole;
use crate::stored::shape::{Node, NodeId, Shape};

impl Machine {
    /// Whether a thread may yet begin a node that is `wanted`, in this round.
    pub(crate) fn may_reach(&self, wanted: impl Fn(&Node) -> bool) -> bool {
        let shape = &*self.shape;
        let going = self.threads.values().filter(|thread| self.course(thread) == Course::Forward);
        let of_threads = going.flat_map(|thread| thread.ahead(shape, thread.at, true));
        let owed =
            self.required.iter().filter(|required| required.taken_at.is_none() || self.rewind.is_some());
        let required = owed.map(|required| required.node..shape.node(required.node).end);
        let after_rewind = self.rewind.as_ref().map(|rewind| {
            let loops =
                shape.ids_around(rewind.node).filter(|outer| shape.node(*outer).role == NodeRole::Repeat);
            loops.last().unwrap_or(rewind.node)..shape.ids().end
        });
        of_threads.chain(required).chain(after_rewind).flatten().any(|node| wanted(shape.node(node)))
    }
}

impl Thread {
    /// The nodes that it may yet begin, if it stands at `node` of `shape`. Unless `again`, no loop goes round.
    pub(super) fn ahead(&self, shape: &Shape, mut node: NodeId, again: bool) -> Vec<Range<NodeId>> {
        let first = match &self.phase {
            Phase::Idle => return Vec::new(),
            // The threads that it has begun answer for what is inside the fork.
            Phase::Forked(fork) if fork.begun >= fork.total => shape.node(node).end,
            Phase::Waiting(_) => shape.node(node).end,
            _ => node,
        };
        let mut ahead = Vec::new();
        ahead.push(first..shape.end_of_body(node));
        while let Some(parent) = shape.node(node).parent {
            node = match (shape.node(parent).role, shape.node(parent).parent) {
                (NodeRole::Repeat, _) => parent,
                (NodeRole::When | NodeRole::Otherwise, Some(choice)) => choice,
                // The thread ends with its branch or item, and the one that forked it goes on.
                _ => break,
            };
            let goes_round = again && node == parent;
            ahead.push(if goes_round { node } else { shape.node(node).end }..shape.end_of_body(node));
        }
        ahead
    }
}
