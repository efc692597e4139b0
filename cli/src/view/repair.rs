//! The places at which a run can be repaired, and the answer to a repair.

use redrive::admin::{NodeState, Place, Repaired};
use redrive::{Address, Error};

use super::listing::json_of;
use super::{Cell, Tabular};
use crate::json::Object;

/// The name of each state that a run can be in at a place, and whether it is that of the node's undo.
pub const STATES: [(&str, NodeState, bool); 9] = [
    ("running", NodeState::Running, false),
    ("waiting", NodeState::Waiting, false),
    ("retrying", NodeState::Retrying, false),
    ("stuck", NodeState::Stuck, false),
    ("failed", NodeState::Failed, false),
    ("undoing", NodeState::Undoing, true),
    ("undo-waiting", NodeState::Waiting, true),
    ("undo-retrying", NodeState::Retrying, true),
    ("undo-stuck", NodeState::Stuck, true),
];

fn state_at(place: &Place) -> Option<&'static str> {
    let state = place.state?;
    let named = STATES.into_iter().find(|(_, named, of_undo)| (*named, *of_undo) == (state, place.undo));
    Some(named.map_or(state.as_str(), |(name, ..)| name))
}

fn dotted(numbers: &[impl ToString]) -> String {
    Vec::from_iter(numbers.iter().map(ToString::to_string)).join(".")
}

/// Such as `item 2 turn 3`, or nothing outside any loop and `for_each`.
pub(super) fn instance(item: &[u32], turn: &[u64]) -> String {
    let parts = [("item", dotted(item)), ("turn", dotted(turn))]
        .into_iter()
        .filter(|(_, numbers)| !numbers.is_empty());
    Vec::from_iter(parts.map(|(what, numbers)| format!("{what} {numbers}"))).join(" ")
}

impl Tabular for Place {
    const COLUMNS: &[&str] = &["Node", "State", "Item", "Turn", "Child"];

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::new(&self.node),
            Cell::state(
                state_at(self).unwrap_or_default(),
                self.state.map(|state| super::plan::look(state).1).unwrap_or_default(),
            ),
            Cell::new(dotted(&self.item)),
            Cell::new(dotted(&self.turn)),
            self.child.as_ref().map(Cell::address).unwrap_or_default(),
        ]
    }

    fn json(&self) -> Object {
        Object::default()
            .with("node", &self.node)
            .with("state", state_at(self))
            .with("item", &self.item)
            .with("turn", &self.turn)
            .with("child", self.child.as_ref().map(Object::at))
    }
}

/// What a repair did or would do, as indented lines that each begin with a label.
pub fn effects(repaired: &Repaired) -> Vec<String> {
    let together = |nodes: &[String]| Vec::from_iter((!nodes.is_empty()).then(|| nodes.join(", ")));
    let labelled = [
        ("touches", repaired.touched.iter().map(Place::to_string).collect()),
        ("undoes", together(&repaired.undoes)),
        ("runs twice", together(&repaired.repeats)),
        ("changes", repaired.changes.clone()),
        ("takes", together(&repaired.takes)),
        ("is past", together(&repaired.behind)),
        ("note", repaired.notes.clone()),
        ("not checked", repaired.unchecked.clone()),
    ];
    let lines = labelled
        .into_iter()
        .flat_map(|(label, texts)| texts.into_iter().map(move |text| format!("  {label}: {text}")));
    lines.collect()
}

/// A refusal in words that are the same for each target that gives it.
pub fn without_address(refusal: &Error, target: &Address) -> String {
    match refusal {
        Error::Refused { reason, .. } => format!("refused: {reason}"),
        other => format!("refused: {}", other.to_string().replace(&target.to_string(), "it")),
    }
}

pub fn answer_json(run: &Address, answer: &Result<Repaired, Error>) -> Object {
    match answer {
        Err(refusal) => Object::at(run).with("status", "refused").with("refusal", refusal.to_string()),
        Ok(repaired) => Object::at(run)
            .with("status", repaired.status)
            .with("touched", json_of(&repaired.touched))
            .with("undoes", &repaired.undoes)
            .with("repeats", &repaired.repeats)
            .with("changes", &repaired.changes)
            .with("takes", &repaired.takes)
            .with("behind", &repaired.behind)
            .with("notes", &repaired.notes)
            .with("unchecked", &repaired.unchecked),
    }
}
