//! Telling a run's journal in words, and tallying what became of each node.

use std::collections::VecDeque;

use redrive_core::Error;
use redrive_core::host::{Recover, Recovery};
use redrive_core::snapshot::SnapshotSelection;
use redrive_core::store::Event;

use crate::inspect::MOST_LISTED;
use crate::machine::{Journal, Machine, Phase, Stamp};
use crate::stored::journal::{self, Entry, ThreadId};
use crate::stored::shape::NodeId;
use crate::{HistoryEntry, NodeState, PlanNode, Role};

/// Replays a whole journal, and takes notes as it goes.
pub(crate) struct Historian {
    pub(crate) journal: Journal,
    pub(crate) plan: Vec<PlanNode>,
    pub(crate) history: VecDeque<HistoryEntry>,
    pub(crate) dropped: u64,
}

const STARTED: &str = "started";
const UNDO_STARTED: &str = "undo started";

/// What an entry says of the node that its thread stands at before it is applied.
struct Note {
    event: &'static str,
    thread: Option<ThreadId>,
    detail: Option<String>,
    state: Option<NodeState>,
}

fn describe(entry: &Entry, machine: &Machine) -> Option<Note> {
    let work = |id: &ThreadId| machine.threads.get(id).and_then(|thread| thread.work.as_ref());
    let or_undo = |id: &ThreadId, forward, undo| {
        if work(id).is_some_and(|work| work.undo.is_some()) { undo } else { forward }
    };
    let of_run = |event, detail| Note { event, thread: None, detail, state: None };
    let at = |id: &ThreadId, event, detail, state| Note { event, thread: Some(*id), detail, state };
    Some(match entry {
        Entry::Started { identity, .. } => {
            of_run(if identity.round == 0 { "run started" } else { "run restarted" }, None)
        }
        Entry::AttemptStarted(id) => {
            let again = work(id)
                .filter(|work| work.attempts > 0)
                .map(|work| format!("attempt {}", work.attempts.saturating_add(1)));
            at(id, or_undo(id, STARTED, UNDO_STARTED), again, None)
        }
        Entry::Confirmed(id, _) if or_undo(id, "", "undo").is_empty() => {
            at(id, "confirmed", None, Some(NodeState::Done))
        }
        Entry::Confirmed(id, _) => at(id, "undone", None, Some(NodeState::Undone)),
        Entry::AttemptFailed { thread, error: None, retry_at, .. } => {
            at(thread, "deferred", retry_at.map(|time| format!("until {time}")), None)
        }
        Entry::AttemptFailed { thread, error, .. } => {
            at(thread, or_undo(thread, "attempt failed", "undo attempt failed"), error.clone(), None)
        }
        Entry::Interrupted { thread, crash, .. } => at(
            thread,
            "interrupted",
            Some(if *crash { "by a crash" } else { "by a shutdown or a storage error" }.to_owned()),
            None,
        ),
        Entry::Failed(id, failure) => {
            at(id, "failed", Some(failure.message.clone()), Some(NodeState::Failed))
        }
        Entry::Stuck(id, failure) => at(id, "stuck", Some(failure.message.clone()), None),
        Entry::Passed(id, _) => match machine.threads.get(id)?.phase {
            Phase::Returned(_) => return None,
            Phase::Failed(_) => at(id, "recovered", None, None),
            _ => at(id, "passed", None, Some(NodeState::Done)),
        },
        Entry::Chose(id, arm) => {
            let chosen = arm.and_then(|arm| machine.shape.nodes.get(arm as usize));
            let detail = chosen
                .map_or("nothing", |arm| if arm.role == Role::Repeat { "another turn" } else { &arm.name });
            at(id, "chose", Some(detail.to_owned()), Some(NodeState::Done))
        }
        Entry::WaitBegun(id, until) => at(id, "waiting", until.map(|until| format!("until {until}")), None),
        Entry::SignalReceived(received) => of_run("signal received", Some(received.signal.clone())),
        Entry::SignalTaken(id, _) => at(id, "signal taken", None, Some(NodeState::Done)),
        Entry::SignalFolded(signal, _) => of_run("signal folded", Some(signal.clone())),
        Entry::Forked { thread, items, .. } => {
            at(thread, "forked", (!items.is_empty()).then(|| format!("{} items", items.len())), None)
        }
        Entry::CompensationBegun(trigger) => of_run("compensating", Some(trigger.to_string())),
        Entry::Recalled(_) => of_run("compensating", Some("its parent is being undone".to_owned())),
        Entry::Finished => {
            of_run(if machine.trigger().is_some() { "compensated" } else { "completed" }, None)
        }
        Entry::ChildTrouble(id, Some(trouble)) => at(id, "child stuck", Some(trouble.message.clone()), None),
        Entry::Blocked(reason) => {
            of_run(if reason.is_some() { "blocked" } else { "unblocked" }, reason.clone())
        }
        Entry::Ordered(action, reason) => of_run(
            "operator",
            Some(reason.as_ref().map_or_else(|| action.clone(), |reason| format!("{action}: {reason}"))),
        ),
        Entry::Skipped(id) => at(id, or_undo(id, "skipped", "undo skipped"), None, Some(NodeState::Skipped)),
        Entry::Hastened(_) => of_run("operator", Some("fire timer".to_owned())),
        _ => return None,
    })
}

impl Historian {
    pub(crate) fn new(journal: Journal) -> Self {
        Self { journal, plan: Vec::new(), history: VecDeque::new(), dropped: 0 }
    }

    fn observe(&mut self, entry: &Entry, sequence: u64, stamp: Stamp) -> Result<(), Error> {
        let begins = matches!(entry, Entry::Started { .. });
        if begins {
            self.journal.apply(entry, stamp)?;
            self.plan = self.journal.machine.as_deref().map(blank_plan).unwrap_or_default();
        }
        if let Some(machine) = &self.journal.machine
            && let Some(Note { event, thread, detail, state }) = describe(entry, machine)
        {
            let node = thread
                .and_then(|id| machine.threads.get(&id))
                .map(|thread| &mut self.plan[thread.at as usize]);
            let node = node.map(|node| {
                node.attempts += u64::from(event == STARTED);
                node.undo_attempts += u64::from(event == UNDO_STARTED);
                node.passes += u64::from(
                    state == Some(NodeState::Done)
                        && !matches!(entry, Entry::Chose(_, None) if node.role == Role::Repeat),
                );
                node.state = state.unwrap_or(node.state);
                if matches!(
                    entry,
                    Entry::AttemptFailed { error: Some(_), .. }
                        | Entry::Failed(..)
                        | Entry::Stuck(..)
                        | Entry::ChildTrouble(..)
                ) {
                    node.error = detail.clone();
                }
                node.name.clone()
            });
            if let Entry::Chose(_, Some(arm)) = entry
                && let Some(arm) = self.plan.get_mut(*arm as usize).filter(|arm| arm.role != Role::Repeat)
            {
                (arm.state, arm.passes) = (NodeState::Done, arm.passes + 1);
            }
            self.history.push_back(HistoryEntry { sequence, time: stamp.time, event, node, detail });
            if self.history.len() > MOST_LISTED {
                self.history.pop_front();
                self.dropped += 1;
            }
        }
        if begins { Ok(()) } else { Ok(self.journal.apply(entry, stamp)?) }
    }
}

impl Recover for Historian {
    fn recovery(&self) -> Recovery {
        Recovery { snapshots: SnapshotSelection::NONE, ..self.journal.recovery() }
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        journal::decode(event)?.iter().try_for_each(|entry| {
            self.observe(entry, event.sequence, Stamp { time: event.time, writer: event.writer })
        })
    }
}

fn blank_plan(machine: &Machine) -> Vec<PlanNode> {
    let mut plan: Vec<PlanNode> = Vec::new();
    for node in &machine.shape.nodes {
        plan.push(PlanNode {
            name: node.name.clone(),
            role: node.role,
            depth: node.parent.map_or(0, |parent: NodeId| plan[parent as usize].depth + 1),
            subject: node.subject.clone(),
            has_undo: node.has_undo,
            state: NodeState::Unvisited,
            attempts: 0,
            undo_attempts: 0,
            passes: 0,
            error: None,
            until: None,
            progress: None,
        });
    }
    plan
}
