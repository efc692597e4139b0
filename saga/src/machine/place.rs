//! Naming each instance of a node by where it is in the plan, never by when it was reached.
//!
//! Idempotency keys are made of these names. A store that is restored from a backup may take its
//! branches and signals in another order, and must still give each step the key that it had.

use serde::{Deserialize, Serialize};

use crate::shape::NodeId;

/// A hash of a path through a plan. Runs in flight depend on it, so it can never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Instance(pub(crate) u128);

impl Instance {
    /// The path that goes on to `part`.
    pub(crate) fn then(self, part: impl Into<u128>) -> Self {
        const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        let stir = |bits: u128| (bits ^ bits >> 64).wrapping_mul(ODD);
        Self(stir(stir(stir(self.0.wrapping_add(part.into()).wrapping_add(ODD)))))
    }
}

/// Where a thread is, apart from its node.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Place {
    /// The fork's instance, and the thread's branch or item in it.
    origin: Instance,
    /// The loops that it is in, outermost first, each with its turn.
    turns: Vec<(NodeId, u64)>,
}

impl Place {
    pub(super) fn instance(&self, node: NodeId) -> Instance {
        self.turns.iter().fold(self.origin.then(node), |path, (_, turn)| path.then(*turn))
    }

    /// The place of the thread for branch or item number `index` of `fork`.
    pub(super) fn forked(&self, fork: NodeId, index: u32) -> Self {
        Self { origin: self.instance(fork).then(index), turns: Vec::new() }
    }

    /// Notes that `repeat` goes round again, or ends.
    pub(super) fn turn(&mut self, repeat: NodeId, again: bool) {
        let last = self.turns.pop_if(|(node, _)| *node == repeat);
        self.turns.extend(again.then(|| (repeat, last.map_or(0, |(_, turn)| turn.wrapping_add(1)))));
    }
}
