//! A run as an operator sees it, read from the store with none of the application's code.

use std::collections::VecDeque;
use std::sync::Arc;

use redrive_core::host::{Recover, Recovery, replay};
use redrive_core::message::Order;
use redrive_core::snapshot::SnapshotSelection;
use redrive_core::store::{Epoch, Event, Reader};
use redrive_core::{Address, Error, Limits, Payload, Timestamp};

use crate::decide::{Decided, Decider};
use crate::journal::{self, Entry, ThreadId};
use crate::machine::{Journal, Machine, Phase, Stamp, Thread};
use crate::shape::{NodeId, StoredShape};
use crate::{Role, Status, Trigger};

/// How many children, and how many entries of history, a [`RunDetail`] holds at most.
const MOST_LISTED: usize = 1000;

/// Everything that is known of one run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunDetail {
    /// Its address.
    pub address: Address,
    /// Its status.
    pub status: Status,
    /// Why it needs attention, if it does.
    pub problem: Option<String>,
    /// Why it is being undone, or was.
    pub trigger: Option<Trigger>,
    /// Steps that may have taken effect and were not undone.
    pub not_undone: Vec<String>,
    /// When it began.
    pub started: Timestamp,
    /// When it last changed.
    pub updated: Timestamp,
    /// How many times it has restarted.
    pub restarts: u64,
    /// What it was started with.
    pub input: Payload,
    /// Its data now.
    pub data: Payload,
    /// The run whose child it is.
    pub parent: Option<Address>,
    /// Its first 1,000 children.
    pub children: Vec<Address>,
    /// Each signal that has unread values, and how many.
    pub unread_signals: Vec<(String, usize)>,
    /// The nodes of the plan that it follows, each before those inside it.
    pub plan: Vec<PlanNode>,
    /// The last 1,000 things that happened, oldest first.
    pub history: Vec<HistoryEntry>,
    /// How many earlier ones are left out.
    pub earlier_history: u64,
}

/// One node of a run's plan, and what has become of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanNode {
    /// Its name.
    pub name: String,
    /// What it does.
    pub role: Role,
    /// How many nodes it is inside.
    pub depth: usize,
    /// The signal that it waits for, or the type that it calls.
    pub subject: Option<String>,
    /// Whether it had an undo when the run began.
    pub has_undo: bool,
    /// Its state. In a loop or a `for_each`, that of the instance which matters most.
    pub state: NodeState,
    /// Attempts at it and at its undo, over all instances.
    pub attempts: u64,
    /// How many times it has been passed.
    pub passes: u64,
    /// Its last error.
    pub error: Option<String>,
    /// When its wait ends, or it is next tried.
    pub until: Option<Timestamp>,
    /// For a fork in progress, how many of its items or branches have ended, and how many it has.
    pub progress: Option<(u32, u32)>,
}

/// What has become of a node, from the least pressing to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

/// One thing that happened to a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// When.
    pub time: Timestamp,
    /// What, in a word or two, such as `started`, `confirmed`, `undo started` or `operator`.
    pub event: &'static str,
    /// The node or signal that it concerns.
    pub node: Option<String>,
    /// An error, a reason or a deadline.
    pub detail: Option<String>,
}

/// Replays a whole journal, and takes notes as it goes.
struct Historian {
    journal: Journal,
    plan: Vec<PlanNode>,
    history: VecDeque<HistoryEntry>,
    dropped: u64,
}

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
            at(id, or_undo(id, "started", "undo started"), again, None)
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
        Entry::SignalReceived(signal, _) => of_run("signal received", Some(signal.clone())),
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
    fn observe(&mut self, entry: &Entry, stamp: Stamp) -> Result<(), Error> {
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
                node.attempts += u64::from(matches!(entry, Entry::AttemptStarted(_)));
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
            self.history.push_back(HistoryEntry { time: stamp.time, event, node, detail });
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
        journal::decode(event)?
            .iter()
            .try_for_each(|entry| self.observe(entry, Stamp { time: event.time, writer: event.writer }))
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
            passes: 0,
            error: None,
            until: None,
            progress: None,
        });
    }
    plan
}

/// Shows on `node` that `thread` stands there.
fn place(thread: &Thread, node: &mut PlanNode) {
    let (state, until) = match (&thread.phase, &thread.work) {
        (Phase::Idle, _) => return,
        (_, work)
            if thread.stuck.is_some() || work.as_ref().is_some_and(|work| work.child_trouble.is_some()) =>
        {
            (NodeState::Stuck, None)
        }
        (Phase::Failed(_), _) => (NodeState::Failed, None),
        (Phase::Waiting(until), _) => (NodeState::Waiting, *until),
        (Phase::Forked(fork), _) => {
            node.progress = Some((fork.begun.saturating_sub(fork.open), fork.total));
            (NodeState::Waiting, None)
        }
        (_, Some(work)) if work.not_before.is_some() && work.attempts > 0 => {
            (NodeState::Retrying, work.not_before)
        }
        (_, Some(work)) if work.undo.is_some() => (NodeState::Undoing, work.not_before),
        (_, Some(_)) if node.role != Role::Step => (NodeState::Waiting, None),
        _ => (NodeState::Running, None),
    };
    (node.state, node.until) = (node.state.max(state), node.until.into_iter().chain(until).min());
}

async fn empty_journal(store: &dyn Reader, address: &Address) -> Result<Journal, Error> {
    let shapes = StoredShape::load(store, Some(address.kind().name())).await?.into_values().flatten();
    Ok(Journal::new(Arc::new(shapes.map(|(number, stored)| (number, stored.shape)).collect())))
}

/// Reads the run at `address`.
pub async fn inspect(store: &dyn Reader, address: &Address) -> Result<RunDetail, Error> {
    let head = store.head(address).await?.ok_or_else(|| Error::not_found(address))?;
    let mut historian = Historian {
        journal: empty_journal(store, address).await?,
        plan: Vec::new(),
        history: VecDeque::new(),
        dropped: 0,
    };
    replay(store, address, &head, &mut historian).await?;
    let Historian { journal, mut plan, history, dropped } = historian;
    let machine = journal.machine.ok_or_else(|| Error::not_found(address))?;
    machine.threads.values().for_each(|thread| place(thread, &mut plan[thread.at as usize]));
    let (summary, identity) = (machine.summary(), &machine.identity);
    Ok(RunDetail {
        address: address.clone(),
        status: summary.status,
        problem: summary.problem,
        trigger: machine.trigger().cloned(),
        not_undone: machine.not_undone.clone(),
        started: head.created,
        updated: head.updated,
        restarts: identity.round,
        input: identity.input.clone(),
        data: machine.root_data().clone(),
        parent: identity.reply_to.as_ref().filter(|_| identity.owned).map(|parent| parent.address.clone()),
        children: machine.all_children(address).take(MOST_LISTED).collect(),
        unread_signals: machine
            .unread
            .iter()
            .map(|(signal, values)| (signal.clone(), values.len()))
            .collect(),
        plan,
        history: history.into(),
        earlier_history: dropped,
    })
}

pub(crate) async fn load_machine(store: &dyn Reader, address: &Address) -> Result<Box<Machine>, Error> {
    let head = store.head(address).await?.ok_or_else(|| Error::not_found(address))?;
    let mut journal = empty_journal(store, address).await?;
    replay(store, address, &head, &mut journal).await?;
    journal.machine.ok_or_else(|| Error::not_found(address))
}

/// Fails as the run at `address` would if it were given `order` now. It changes nothing.
pub async fn check_order(store: &dyn Reader, address: &Address, order: Order) -> Result<(), Error> {
    let machine = &mut *load_machine(store, address).await?;
    let stamp = Stamp { time: Timestamp::default(), writer: Epoch::VISITOR };
    Decider { machine, address, stamp, limits: &Limits::widest(), random: &|| 0, decided: Decided::default() }
        .obey(order)
}
