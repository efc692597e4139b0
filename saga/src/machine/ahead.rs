//! Which nodes a run may yet reach, going forward. No condition is looked at, so any arm ahead
//! may be taken, and any loop may go round again.

use std::ops::Range;

use super::{Course, Machine, Phase, Thread};
use crate::NodeRole;
use crate::stored::shape::{Node, NodeId};

impl Machine {
    /// Whether a thread may yet begin a node that is `wanted`, in this round.
    pub(crate) fn may_reach(&self, wanted: impl Fn(&Node) -> bool) -> bool {
        let any_of = |nodes: Range<NodeId>| nodes.map(|node| self.shape.node(node)).any(&wanted);
        self.threads
            .values()
            .any(|thread| self.course(thread) == Course::Forward && self.is_ahead(thread, any_of))
    }

    fn is_ahead(&self, thread: &Thread, any_of: impl Fn(Range<NodeId>) -> bool) -> bool {
        let shape = &*self.shape;
        let mut node = thread.at;
        let first = match &thread.phase {
            Phase::Idle => return false,
            // The threads that it has begun answer for what is inside the fork.
            Phase::Forked(fork) if fork.begun >= fork.total => shape.node(node).end,
            Phase::Waiting(_) => shape.node(node).end,
            _ => node,
        };
        let mut ahead = first..shape.end_of_body(node);
        while !any_of(ahead) {
            let Some(parent) = shape.node(node).parent else { return false };
            match (shape.node(parent).role, shape.node(parent).parent) {
                (NodeRole::Repeat, _) => {
                    node = parent;
                    ahead = node..shape.end_of_body(node);
                }
                (NodeRole::When | NodeRole::Otherwise, Some(choice)) => {
                    node = choice;
                    ahead = shape.node(node).end..shape.end_of_body(node);
                }
                // The thread ends with its branch or item, and the one that forked it goes on.
                _ => return false,
            }
        }
        true
    }
}
