//! A thread's way through its loops and forks, from which each [`Instance`] is named.

use serde::{Deserialize, Serialize};

use crate::NodeRole;
use crate::stored::instance::{Instance, Salt};
use crate::stored::shape::{NodeId, Shape};

/// Loops, outermost first, each with its turn from 0.
pub(crate) type Turns = Vec<(NodeId, u64)>;

/// Where a thread is, apart from its node.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Path {
    /// The fork's instance, and the thread's branch or item in it.
    origin: Instance,
    /// The loops that it is in, within its own branch or item.
    pub(crate) turns: Turns,
    /// The items and turns around that.
    outer: Coordinates,
}

/// The items and turns that tell an instance of a node from the others, as an operator counts them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Coordinates {
    pub(crate) item: Vec<u32>,
    pub(crate) turn: Vec<u64>,
}

impl Path {
    pub(super) fn instance(&self, node: NodeId) -> Instance {
        self.turns.iter().fold(self.origin.then(node), |path, (_, turn)| path.then(*turn))
    }

    pub(super) fn coordinates(&self) -> Coordinates {
        let mut coordinates = self.outer.clone();
        coordinates.turn.extend(self.turns.iter().map(|(_, turn)| turn.wrapping_add(1)));
        coordinates
    }

    /// The path of the thread for branch or item number `index` of `fork`.
    pub(super) fn forked(&self, fork: NodeId, index: u32, is_item: bool) -> Self {
        let mut outer = self.coordinates();
        outer.item.extend(is_item.then_some(index.wrapping_add(1)));
        Self { origin: self.instance(fork).then(index), turns: Vec::new(), outer }
    }

    /// Its origin names nodes and turns of the old shape, which a later fork could have in the new one.
    pub(super) fn migrate(&mut self, turns: Turns) {
        self.origin = self.origin.salted(Salt::Migrated);
        self.turns = turns;
    }

    /// Notes that `repeat` goes round again, or ends.
    pub(super) fn turn(&mut self, repeat: NodeId, again: bool) {
        let last = self.turns.pop_if(|(node, _)| *node == repeat);
        if again {
            self.turns.push((repeat, last.map_or(0, |(_, turn)| turn.wrapping_add(1))));
        }
    }
}

/// The turns of a thread at `node`, which are those that are `known` and otherwise the first.
pub(crate) fn turns_at(shape: &Shape, node: NodeId, known: &[(NodeId, u64)]) -> Turns {
    let turn_of = |repeat: NodeId| known.iter().copied().find(|(known, _)| *known == repeat);
    let own_line = shape.ids_around(node).take_while(|outer| !shape.node(*outer).role.is_fork());
    let loops = own_line.filter(|outer| shape.node(*outer).role == NodeRole::Repeat);
    let mut turns = Vec::from_iter(loops.map(|repeat| turn_of(repeat).unwrap_or((repeat, 0))));
    turns.reverse();
    turns.extend(turn_of(node));
    turns
}
