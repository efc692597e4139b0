//! Where in its plan a run stands.

use std::fmt;

use redrive_core::Address;
use serde::{Deserialize, Serialize};

/// What has become of a node, from the least pressing to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeState {
    /// The run has not been here.
    Unvisited,
    /// It succeeded.
    Done,
    /// An operator skipped it, or its undo.
    Skipped,
    /// It has been undone.
    Undone,
    /// It failed.
    Failed,
    /// The run waits here, or inside it.
    Waiting,
    /// It is running, or is about to.
    Running,
    /// Its undo is running, or is about to.
    Undoing,
    /// It, or its undo, waits to be tried again.
    Retrying,
    /// It needs an operator.
    Stuck,
}

impl NodeState {
    /// The state in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unvisited => "unvisited",
            Self::Done => "done",
            Self::Skipped => "skipped",
            Self::Undone => "undone",
            Self::Failed => "failed",
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Undoing => "undoing",
            Self::Retrying => "retrying",
            Self::Stuck => "stuck",
        }
    }
}

/// One instance of a node. A run reports these, and a repair can be aimed at one. Where it is aimed,
/// whatever is left empty matches anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Place {
    /// The node's name.
    pub node: String,
    /// Which item of each `for_each` around it, from 1, the outermost first.
    pub item: Vec<u32>,
    /// Which turn of each loop around it, from 1, the outermost first.
    pub turn: Vec<u64>,
    /// What the run is doing there.
    pub state: Option<NodeState>,
    /// Whether the state is that of the node's undo.
    pub undo: bool,
    /// The child that runs there.
    pub child: Option<Address>,
}

impl Place {
    /// The node called `node`, in any item, turn and state.
    pub fn new(node: impl Into<String>) -> Self {
        Self { node: node.into(), item: Vec::new(), turn: Vec::new(), state: None, undo: false, child: None }
    }

    /// In this item. Call it once for each `for_each` around the node.
    #[must_use]
    pub fn item(mut self, item: u32) -> Self {
        self.item.push(item);
        self
    }

    /// In this turn. Call it once for each loop around the node.
    #[must_use]
    pub fn turn(mut self, turn: u64) -> Self {
        self.turn.push(turn);
        self
    }

    /// With the node itself in this state.
    #[must_use]
    pub fn state(self, state: NodeState) -> Self {
        Self { state: Some(state), undo: state == NodeState::Undoing, ..self }
    }

    /// With the node's undo in this state.
    #[must_use]
    pub fn undo_state(self, state: NodeState) -> Self {
        Self { state: Some(state), undo: true, ..self }
    }

    pub(crate) fn admits(&self, found: &Self) -> bool {
        self.node == found.node
            && (self.item.is_empty() || self.item == found.item)
            && (self.turn.is_empty() || self.turn == found.turn)
            && (self.state.is_none() || (self.state, self.undo) == (found.state, found.undo))
            && (self.child.is_none() || self.child == found.child)
    }
}

impl From<&str> for Place {
    fn from(node: &str) -> Self {
        Self::new(node)
    }
}

fn dotted(numbers: &[impl ToString]) -> String {
    Vec::from_iter(numbers.iter().map(ToString::to_string)).join(".")
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", if self.undo { "the undo of " } else { "" }, self.node)?;
        if !self.item.is_empty() {
            write!(f, " item {}", dotted(&self.item))?;
        }
        if !self.turn.is_empty() {
            write!(f, " turn {}", dotted(&self.turn))?;
        }
        self.state.map_or(Ok(()), |state| write!(f, " ({})", state.as_str()))
    }
}
