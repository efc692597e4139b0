//! A run's plan as a tree, with the run's place in it.

use std::iter::Peekable;

use redrive::admin::{NodeRole, NodeState, Place, PlanNode, RunDetail};

use super::repair::instance;
use super::{Cell, Tone};
use crate::json::Object;
use crate::text;

/// How many of a node's stuck instances are named on it.
const STUCK_NAMED: usize = 5;

pub struct Node {
    pub name: Cell,
    pub role: Cell,
    pub state: Cell,
    pub symbol: char,
    /// Whether the run stands here.
    pub current: bool,
    pub notes: Vec<Cell>,
    pub error: Option<Cell>,
    pub children: Vec<Node>,
    /// Whether its children are branches or arms, which stand side by side.
    pub forks: bool,
}

pub(super) fn tree(run: &RunDetail) -> Vec<Node> {
    level(&mut run.plan.iter().peekable(), 0, &run.places)
}

fn level<'a>(
    plan: &mut Peekable<impl Iterator<Item = &'a PlanNode>>,
    depth: usize,
    places: &[Place],
) -> Vec<Node> {
    let mut nodes = Vec::new();
    while let Some(node) = plan.next_if(|node| node.depth == depth) {
        nodes.push(Node::new(node, level(plan, depth + 1, places), places));
    }
    nodes
}

pub(super) fn look(state: NodeState) -> (char, Tone) {
    match state {
        NodeState::Done => ('✓', Tone::Good),
        NodeState::Skipped => ('»', Tone::Warning),
        NodeState::Undone => ('↩', Tone::Warning),
        NodeState::Failed => ('✗', Tone::Bad),
        NodeState::Waiting | NodeState::Running => ('●', Tone::Busy),
        NodeState::Undoing | NodeState::Retrying => ('↻', Tone::Warning),
        NodeState::Stuck => ('!', Tone::Bad),
        _ => ('○', Tone::Quiet),
    }
}

impl Node {
    fn new(node: &PlanNode, mut children: Vec<Node>, places: &[Place]) -> Self {
        let is_passed_by = node.role == NodeRole::Choose
            && node.state == NodeState::Done
            && children.iter().all(|arm| arm.state.text().is_empty());
        // `when` makes a choice with one arm of the same name, which is one thing to a reader.
        let mut role = node.role;
        if role == NodeRole::Choose
            && let [arm] = &mut children[..]
            && arm.name.text() == Cell::new(&node.name).text()
        {
            (role, children) = (NodeRole::When, std::mem::take(&mut arm.children));
        }
        // A run never stands at a branch, so that has no state of its own.
        let is_branch = role == NodeRole::Branch;
        let (state, (symbol, tone)) = match node.state {
            _ if is_branch => ("", ('┬', Tone::Quiet)),
            _ if is_passed_by => ("not taken", ('–', Tone::Quiet)),
            NodeState::Unvisited => ("", look(node.state)),
            state => (state.as_str(), look(state)),
        };
        let subject = node.subject.as_ref().map(|subject| format!(" {subject}")).unwrap_or_default();
        let undo = if node.has_undo { ", with undo" } else { "" };
        let role_words =
            if is_branch { String::new() } else { format!("{}{subject}{undo}", role_name(role)) };
        Self {
            name: Cell::new(&node.name),
            role: Cell::new(role_words).toned(Tone::Quiet),
            state: Cell::state(state, tone),
            symbol,
            current: node.state >= NodeState::Waiting && node.progress.is_none(),
            notes: notes(node, places),
            error: error(node),
            children,
            forks: matches!(role, NodeRole::Parallel | NodeRole::Race | NodeRole::Choose),
        }
    }
}

fn role_name(role: NodeRole) -> String {
    crate::json::line(role).trim_matches('"').replace('_', " ")
}

fn error(node: &PlanNode) -> Option<Cell> {
    let error = node.error.as_deref()?;
    Some(match node.state {
        NodeState::Failed | NodeState::Retrying | NodeState::Stuck => Cell::brief(Some(error)),
        _ => Cell::brief(Some(&format!("an earlier error: {error}"))).toned(Tone::Quiet),
    })
}

/// Which items, turns or children are stuck at `node`.
fn stuck_instances(node: &PlanNode, places: &[Place]) -> Option<String> {
    let name = |place: &Place| {
        let child = place.child.as_ref().map(|child| format!("child {}", child.id())).unwrap_or_default();
        format!("{} {child}", instance(&place.item, &place.turn)).trim().to_owned()
    };
    let stuck =
        places.iter().filter(|place| place.node == node.name && place.state == Some(NodeState::Stuck));
    let mut names = Vec::from_iter(stuck.map(name).filter(|name| !name.is_empty()));
    if names.len() > STUCK_NAMED {
        let more = names.split_off(STUCK_NAMED).len();
        names.push(format!("and {more} more"));
    }
    (!names.is_empty()).then(|| format!("stuck: {}", names.join(", ")))
}

fn notes(node: &PlanNode, places: &[Place]) -> Vec<Cell> {
    let due = if matches!(node.state, NodeState::Waiting) { "ends" } else { "next try" };
    let notes = [
        node.progress.map(|(ended, total)| format!("{ended} of {total} ended")),
        (node.passes > 1).then(|| format!("passed {} times", node.passes)),
        (node.attempts > node.passes.max(1)).then(|| text::count(node.attempts, "attempt")),
        (node.undo_attempts > node.passes.max(1)).then(|| text::count(node.undo_attempts, "undo attempt")),
        node.until.map(|until| format!("{due} {}", text::relative(until))),
        stuck_instances(node, places),
    ];
    notes.into_iter().flatten().map(Cell::new).collect()
}

pub(super) fn json(node: &PlanNode) -> Object {
    Object::default()
        .with("name", &node.name)
        .with("role", node.role)
        .with("depth", node.depth)
        .with("subject", &node.subject)
        .with("has_undo", node.has_undo)
        .with("state", node.state.as_str())
        .with("attempts", node.attempts)
        .with("undo_attempts", node.undo_attempts)
        .with("passes", node.passes)
        .with("error", &node.error)
        .with("until", node.until)
        .with("progress", node.progress)
}
