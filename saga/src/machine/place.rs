//! Where a thread is in its loops and forks, from which each [`Instance`] is named.

use serde::{Deserialize, Serialize};

use crate::stored::instance::Instance;
use crate::stored::shape::NodeId;

/// Where a thread is, apart from its node.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Place {
    /// The fork's instance, and the thread's branch or item in it.
    origin: Instance,
    /// The loops that it is in, outermost first, each with its turn.
    turns: Vec<(NodeId, u64)>,
    /// How often an operator has had the race that it stands at run again. What the earlier branches
    /// did has been undone, so the new ones need other keys.
    pub(super) reruns: u32,
}

impl Place {
    pub(super) fn instance(&self, node: NodeId) -> Instance {
        self.turns.iter().fold(self.origin.then(node), |path, (_, turn)| path.then(*turn))
    }

    /// The place of the thread for branch or item number `index` of `fork`.
    pub(super) fn forked(&self, fork: NodeId, index: u32) -> Self {
        let branch = u128::from(self.reruns) << 32 | u128::from(index);
        Self { origin: self.instance(fork).then(branch), ..Self::default() }
    }

    /// Notes that `repeat` goes round again, or ends.
    pub(super) fn turn(&mut self, repeat: NodeId, again: bool) {
        let last = self.turns.pop_if(|(node, _)| *node == repeat);
        if again {
            self.turns.push((repeat, last.map_or(0, |(_, turn)| turn.wrapping_add(1))));
        }
    }
}
