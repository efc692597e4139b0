//! Telling a run's journal in words, and tallying what became of each node.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use redrive_core::host::{Recover, Recovery};
use redrive_core::snapshot::SnapshotSelection;
use redrive_core::store::Event;
use redrive_core::{Error, Payload, Timestamp};

use crate::decide::changes_between;
use crate::inspect::MOST_LISTED;
use crate::machine::{Branch, Journal, Machine, Phase, Stamp};
use crate::stored::journal::{self, ClaimState, Entry, HASTENING, Overdue, ThreadId};
use crate::stored::shape::NodeId;
use crate::stored::throttle::Standing;
use crate::{HistoryEntry, NodeRole, NodeState, PlanNode, Trigger};

/// How many bytes of values the history holds at most.
const MOST_VALUE_BYTES: usize = 32_000_000;

/// Replays a whole journal, and takes notes as it goes.
pub(crate) struct Historian {
    pub(crate) journal: Journal,
    pub(crate) plan: Vec<PlanNode>,
    pub(crate) history: VecDeque<HistoryEntry>,
    pub(crate) dropped: u64,
    value_bytes: usize,
    stopwatch: Stopwatch,
    /// Whether the last entry has told, with its reason, of the firing that comes next.
    has_told_hastening: bool,
}

/// When each thread's attempt or wait began.
#[derive(Default)]
struct Stopwatch(BTreeMap<ThreadId, Timestamp>);

impl Stopwatch {
    /// Returns how long it took, if `entry` ends one.
    fn observe(&mut self, entry: &Entry, time: Timestamp) -> Option<Duration> {
        let thread = entry.thread()?;
        match entry {
            Entry::AttemptStarted(_) | Entry::WaitBegun { .. } => {
                self.0.insert(thread, time);
                None
            }
            Entry::Confirmed { .. }
            | Entry::AttemptFailed { .. }
            | Entry::Interrupted { .. }
            | Entry::Failed { .. }
            | Entry::Stuck { .. }
            | Entry::Passed { .. }
            | Entry::SignalTaken { .. }
            | Entry::ClaimTaken { .. } => self.0.remove(&thread).map(|began| time.since(began)),
            _ => None,
        }
    }
}

fn value_of(entry: &Entry) -> Option<&Payload> {
    match entry {
        Entry::Confirmed { output, .. } => output.as_ref(),
        Entry::SkippedWith { output, .. } => Some(output),
        Entry::SignalReceived(received)
        | Entry::KeyedSignalReceived { received, .. }
        | Entry::ClaimChanged { state: Some(ClaimState::Filled(received)), .. } => Some(&received.value),
        _ => None,
    }
}

fn size(value: Option<&Payload>) -> usize {
    value.map_or(0, |value| value.bytes().len())
}

/// An entry in words, and the state in which it leaves its node.
struct Description {
    event: &'static str,
    detail: Option<String>,
    state: Option<NodeState>,
}

/// The branch of a race that `entry` concerns as a whole.
fn branch_of<'a>(entry: &Entry, machine: &'a Machine) -> Option<&'a Branch> {
    match entry {
        Entry::Won(branch) | Entry::DroppedOut { branch, .. } | Entry::BranchUndone(branch) => {
            machine.branches.get(branch)
        }
        _ => None,
    }
}

/// `machine` is as it was before `entry`.
fn describe(entry: &Entry, machine: &Machine) -> Option<Description> {
    let thread = entry.thread().and_then(|id| machine.threads.get(&id));
    let work = thread.and_then(|thread| thread.work.as_ref());
    let undoing = work.is_some_and(|work| work.undo.is_some());
    let branch = || Some(branch_of(entry, machine)?.index + 1);
    let says = |event, detail| Description { event, detail, state: None };
    let leaves = |state, event, detail| Description { event, detail, state: Some(state) };
    let until = |time: &Option<Timestamp>| time.map(|time| format!("until {time}"));
    Some(match entry {
        Entry::Started { identity, .. } if identity.round == 0 => says("run started", None),
        Entry::Started { .. } => says("run restarted", None),
        Entry::AttemptStarted(_) => {
            let earlier = work.map_or(0, |work| work.attempts);
            let again = (earlier > 0).then(|| format!("attempt {}", earlier.saturating_add(1)));
            says(if undoing { "undo started" } else { "started" }, again)
        }
        Entry::Confirmed { .. } if undoing => leaves(NodeState::Undone, "undone", None),
        Entry::Confirmed { .. } => leaves(NodeState::Done, "confirmed", None),
        Entry::AttemptFailed { error: None, retry_at, .. } => says("deferred", until(retry_at)),
        Entry::AttemptFailed { error, .. } if undoing => says("undo attempt failed", error.clone()),
        Entry::AttemptFailed { error, .. } => says("attempt failed", error.clone()),
        Entry::Interrupted { crash, .. } => {
            let cause = if *crash { "by a crash" } else { "by a shutdown or a storage error" };
            says("interrupted", Some(cause.to_owned()))
        }
        Entry::Failed { failure, .. } => leaves(NodeState::Failed, "failed", Some(failure.message.clone())),
        Entry::Stuck { failure, .. } => says("stuck", Some(failure.message.clone())),
        Entry::Passed { .. } => match thread?.phase {
            Phase::Returned(_) => return None,
            Phase::Failed(_) => says("recovered", None),
            _ => leaves(NodeState::Done, "passed", None),
        },
        Entry::Chose { arm, .. } => {
            let chosen = arm.and_then(|arm| machine.shape.nodes.get(arm as usize));
            let detail = chosen.map_or("nothing", |arm| {
                if arm.role == NodeRole::Repeat { "another turn" } else { &arm.name }
            });
            leaves(NodeState::Done, "chose", Some(detail.to_owned()))
        }
        Entry::WaitBegun { until: time, .. } => {
            let key = thread?.key().map(|key| format!("for key {key:?}"));
            says("waiting", key.into_iter().chain(until(time)).reduce(|key, until| format!("{key} {until}")))
        }
        Entry::KeyedSignalReceived { key, received } => {
            says("signal received", Some(format!("{} with key {key:?}", received.signal)))
        }
        Entry::ClaimChanged { claim, state } => {
            let claim = machine.claims.get(claim)?;
            let signal = Some(format!("{} with key {:?}", claim.signal, claim.key));
            match (&claim.state, state) {
                (_, Some(ClaimState::Filled(_))) => says("signal claimed", signal),
                (ClaimState::Filled(_), None) => says("signal given back", signal),
                _ => return None,
            }
        }
        Entry::Requested { request, .. } => says("request accepted", Some(request.clone())),
        Entry::Won(_) => leaves(NodeState::Done, "race won", Some(format!("by branch {}", branch()?))),
        Entry::DroppedOut { failure: Some(_), .. } => {
            says("branch failed", Some(format!("branch {}", branch()?)))
        }
        Entry::BranchUndone(_) => says("branch undone", Some(format!("branch {}", branch()?))),
        Entry::SkippedWith { .. } => leaves(NodeState::Skipped, "skipped", Some("with an output".to_owned())),
        Entry::Amended(data) => says("amended", Some(changes_between(machine.root_data(), data).join(", "))),
        Entry::Rekeyed { .. } if work.is_some_and(|work| work.flight.is_none()) => says("new key", None),
        Entry::Rewinding(rewind) => says(
            "rewinding",
            Some(format!("to before {:?}", machine.shape.nodes.get(rewind.node as usize)?.name)),
        ),
        Entry::Rewound { .. } => {
            let changes = changes_between(machine.root_data(), &machine.rewind.as_ref()?.data);
            says("rewound", (!changes.is_empty()).then(|| changes.join(", ")))
        }
        Entry::RewindDropped => says("compensating", Some(Trigger::Cancelled.to_string())),
        Entry::Migrated { shape, .. } => {
            says("migrated", Some(format!("from plan {} to {shape}", machine.identity.shape)))
        }
        Entry::Unmigratable { reason, .. } => says("cannot migrate", Some(reason.clone())),
        Entry::ChildNamed { id, .. } => says("child named", Some(id.clone())),
        Entry::Overdue { overdue: Some(Overdue::Silent(_)), .. } => {
            says("overdue", Some("it is silent".to_owned()))
        }
        Entry::Overdue { overdue: Some(Overdue::HoldingUp(_)), .. } => {
            says("overdue", Some("it holds up an undoing".to_owned()))
        }
        Entry::SignalReceived(received) => says("signal received", Some(received.signal.clone())),
        Entry::SignalTaken { .. } | Entry::ClaimTaken { .. } => leaves(NodeState::Done, "signal taken", None),
        Entry::SignalFolded { signal, .. } => says("signal folded", Some(signal.clone())),
        Entry::SignalRefused { signal, reason } => {
            says("signal refused", Some(format!("{signal}: {reason}")))
        }
        Entry::Forked { items, .. } => {
            says("forked", (!items.is_empty()).then(|| format!("{} items", items.len())))
        }
        Entry::CompensationBegun(trigger) => says("compensating", Some(trigger.to_string())),
        Entry::Recalled(_) => says("compensating", Some("its parent is being undone".to_owned())),
        Entry::Finished if machine.trigger().is_some() => says("compensated", None),
        Entry::Finished => says("completed", None),
        Entry::ChildTrouble { trouble: Some(trouble), .. } => {
            says("child stuck", Some(trouble.message.clone()))
        }
        Entry::Blocked(None) => says("unblocked", None),
        Entry::Blocked(reason) => says("blocked", reason.clone()),
        Entry::Ordered { action, reason: None } => says("operator", Some(action.clone())),
        Entry::Ordered { action, reason: Some(reason) } => {
            says("operator", Some(format!("{action}: {reason}")))
        }
        Entry::Skipped(_) if undoing => leaves(NodeState::Skipped, "undo skipped", None),
        Entry::Skipped(_) => leaves(NodeState::Skipped, "skipped", None),
        Entry::Hastened(_) => says("operator", Some(HASTENING.to_owned())),
        Entry::ParentPaused(true) => says("parent paused", None),
        Entry::ParentPaused(false) => says("parent resumed", None),
        Entry::Standing { standing: Some(Standing::Queued(queued)), .. } => {
            says("queued", Some(format!("for {} {:?}", queued.throttle.kind().name(), queued.throttle.id())))
        }
        Entry::UndoingDue(trigger) => says("undoing held up", Some(trigger.to_string())),
        _ => return None,
    })
}

/// What an entry adds to the history. The end of a run first names the signals that it leaves unread.
fn descriptions(entry: &Entry, machine: &Machine) -> impl Iterator<Item = Description> + use<> {
    let unread = if matches!(entry, Entry::Finished) { machine.unread.counts() } else { Vec::new() };
    let unread = unread.into_iter().map(|(signal, count)| Description {
        event: "signal unread",
        detail: Some(format!("{signal} ({count})")),
        state: None,
    });
    unread.chain(describe(entry, machine))
}

/// Counts `entry` on the node that it concerns.
fn tally(plan: &mut [PlanNode], at: NodeId, undoing: bool, entry: &Entry, description: &Description) {
    let node = &mut plan[at as usize];
    match entry {
        Entry::AttemptStarted(_) if undoing => node.undo_attempts += 1,
        Entry::AttemptStarted(_) => node.attempts += 1,
        Entry::AttemptFailed { error: Some(_), .. }
        | Entry::Failed { .. }
        | Entry::Stuck { .. }
        | Entry::ChildTrouble { .. } => node.error = description.detail.clone(),
        // A loop is passed once for each turn, and not again when it ends.
        Entry::Chose { arm: None, .. } if node.role == NodeRole::Repeat => {}
        _ if description.state == Some(NodeState::Done) => node.passes += 1,
        _ => {}
    }
    node.state = description.state.unwrap_or(node.state);
    if let Entry::Chose { arm: Some(arm), .. } = entry
        && let Some(arm) = plan.get_mut(*arm as usize).filter(|arm| arm.role != NodeRole::Repeat)
    {
        arm.state = NodeState::Done;
        arm.passes += 1;
    }
}

impl Historian {
    pub(crate) fn new(journal: Journal) -> Self {
        let (plan, history, dropped, value_bytes, stopwatch) = Default::default();
        Self { journal, plan, history, dropped, value_bytes, stopwatch, has_told_hastening: false }
    }

    /// Takes all of the history so far.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = HistoryEntry> {
        self.value_bytes = 0;
        self.history.drain(..)
    }

    fn keep_latest(&mut self) {
        while self.history.len() > MOST_LISTED {
            self.value_bytes -= size(self.history.pop_front().and_then(|entry| entry.value).as_ref());
            self.dropped += 1;
        }
        let mut earlier = self.history.iter_mut().rev().skip(1).rev();
        while self.value_bytes > MOST_VALUE_BYTES
            && let Some(entry) = earlier.next()
        {
            self.value_bytes -= size(entry.value.take().as_ref());
        }
    }

    pub(super) fn observe(&mut self, entry: &Entry, event: &Event) -> Result<(), Error> {
        let (sequence, stamp) = (event.sequence, Stamp { time: event.time, writer: event.writer });
        let begins = matches!(entry, Entry::Started { .. });
        if begins {
            self.journal.apply(entry, stamp)?;
            self.plan = self.journal.machine.as_deref().map(blank_plan).unwrap_or_default();
        }
        let is_told = self.has_told_hastening && matches!(entry, Entry::Hastened(_));
        self.has_told_hastening = matches!(entry, Entry::Ordered { action, .. } if action == HASTENING);
        if let Some(machine) = self.journal.machine.as_ref().filter(|_| !is_told) {
            let thread = entry.thread().and_then(|id| machine.threads.get(&id));
            let undoing =
                thread.and_then(|thread| thread.work.as_ref()).is_some_and(|work| work.undo.is_some());
            let at = thread.map(|thread| thread.at).or_else(|| Some(branch_of(entry, machine)?.race));
            let child = thread.and_then(|thread| machine.child_of(&event.address, thread));
            let coordinates = thread.map(|thread| thread.coordinates()).unwrap_or_default();
            let took = self.stopwatch.observe(entry, stamp.time);
            for description in descriptions(entry, machine) {
                if let Some(at) = at {
                    tally(&mut self.plan, at, undoing, entry, &description);
                }
                let node = at.map(|at| machine.shape.node(at).name.clone());
                let Description { event, detail, .. } = description;
                let child = child.clone();
                self.history.push_back(HistoryEntry {
                    sequence,
                    time: stamp.time,
                    event,
                    node,
                    detail,
                    child,
                    item: coordinates.item.clone(),
                    turn: coordinates.turn.clone(),
                    took,
                    value: value_of(entry).cloned(),
                });
                self.value_bytes += size(value_of(entry));
            }
        }
        self.keep_latest();
        if !begins {
            self.journal.apply(entry, stamp)?;
        }
        if matches!(entry, Entry::Migrated { .. }) {
            self.carry_plan_over();
        }
        Ok(())
    }

    /// Keeps what is known of each node that the run's new shape has too.
    fn carry_plan_over(&mut self) {
        let new = self.journal.machine.as_deref().map(blank_plan).unwrap_or_default();
        let old = std::mem::replace(&mut self.plan, new);
        for node in
            self.plan.iter_mut().filter(|node| !matches!(node.role, NodeRole::Otherwise | NodeRole::Branch))
        {
            if let Some(known) = old.iter().find(|known| (&known.name, known.role) == (&node.name, node.role))
            {
                *node = PlanNode {
                    depth: node.depth,
                    has_undo: node.has_undo,
                    subject: node.subject.take(),
                    ..known.clone()
                };
            }
        }
    }
}

impl Recover for Historian {
    fn recovery(&self) -> Recovery {
        Recovery { snapshots: SnapshotSelection::NONE, ..self.journal.recovery() }
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        journal::decode(event)?.iter().try_for_each(|entry| self.observe(entry, event))
    }
}

fn blank_plan(machine: &Machine) -> Vec<PlanNode> {
    let mut plan: Vec<PlanNode> = Vec::new();
    for node in &machine.shape.nodes {
        plan.push(PlanNode {
            name: node.name.clone(),
            role: node.role,
            depth: node.parent.map_or(0, |parent: NodeId| plan[parent as usize].depth + 1),
            subject: node.subject.as_ref().map(ToString::to_string),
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
