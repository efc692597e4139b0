//! A run as an operator sees it, read from the store with none of the application's code.

pub(crate) mod fit;
mod history;
pub(crate) mod instructions;
pub(crate) mod keys;
pub(crate) mod narrator;
pub(crate) mod search;
pub(crate) mod throttles;
pub(crate) mod trend;

use std::sync::Arc;
use std::time::Duration;

use redrive_core::host::replay;
use redrive_core::store::{Head, Reader};
use redrive_core::{Address, Error, Payload, Timestamp};

use crate::inspect::history::Historian;
use crate::machine::{Journal, Machine, Phase, Undoable};
use crate::stored::journal::ThreadId;
use crate::stored::shape::StoredShape;
use crate::{Heartbeat, NodeRole, NodeState, Place, Status, Trigger};

/// How many children, and how many entries of history, a [`RunDetail`] holds at most.
pub const MOST_LISTED: usize = 1000;

/// Everything that is known of one run.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct RunDetail {
    /// Its address.
    pub address: Address,
    /// Its status.
    pub status: Status,
    /// Whether it is paused, as a stuck or blocked run can be too.
    pub paused: bool,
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
    #[serde(serialize_with = "redrive_core::as_json::serialize")]
    pub input: Payload,
    /// Its data now.
    #[serde(serialize_with = "redrive_core::as_json::serialize")]
    pub data: Payload,
    /// The run whose child it is.
    pub parent: Option<Address>,
    /// Its first 1,000 children. `Admin::history` names them all.
    pub children: Vec<Address>,
    /// The signals that its plan waits for or folds.
    pub signals: Vec<String>,
    /// Each signal that has unread values, and how many. A finished run will never read them.
    pub unread_signals: Vec<(String, usize)>,
    /// The throttles in whose queues it waits, and the signals' keys that it waits at.
    pub waiting_for: Vec<Address>,
    /// The latest heartbeat of each step that has sent one and is not over.
    pub heartbeats: Vec<Heartbeat>,
    /// Where it stands: one place, or one for each branch and item in progress.
    pub places: Vec<Place>,
    /// Its terms in the indexes of its type, each after its index's name.
    pub terms: Vec<(String, String)>,
    /// The nodes of the plan that it follows, each before those inside it.
    pub plan: Vec<PlanNode>,
    /// The last 1,000 things that happened, oldest first. `Admin::history` has them all.
    pub history: Vec<HistoryEntry>,
    /// How many earlier ones are left out.
    pub earlier_history: u64,
}

/// One node of a run's plan, and what has become of it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct PlanNode {
    /// Its name.
    pub name: String,
    /// What it does.
    pub role: NodeRole,
    /// How many nodes it is inside.
    pub depth: usize,
    /// The signal that it waits for, or the type that it calls.
    pub subject: Option<String>,
    /// Whether it had an undo when the run began.
    pub has_undo: bool,
    /// Its state. In a loop or a `for_each`, that of the instance which matters most.
    pub state: NodeState,
    /// Attempts at it, over all instances.
    pub attempts: u64,
    /// Attempts at its undo.
    pub undo_attempts: u64,
    /// How many times it has been passed.
    pub passes: u64,
    /// Its last error.
    pub error: Option<String>,
    /// When its wait ends, or it is next tried.
    pub until: Option<Timestamp>,
    /// For a fork in progress, how many of its items or branches have ended, and how many it has.
    pub progress: Option<(u32, u32)>,
}

/// One thing that happened to a run.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The number of the stored event that holds it. One decision is one event.
    pub sequence: u64,
    /// When.
    pub time: Timestamp,
    /// What, in a word or two, such as `started`, `confirmed`, `undo started` or `operator`.
    pub event: &'static str,
    /// The node or signal that it concerns.
    pub node: Option<String>,
    /// An error, a reason or a deadline.
    pub detail: Option<String>,
    /// The child that it concerns.
    pub child: Option<Address>,
    /// The item of each `for_each` around the node, as in a [`Place`].
    pub item: Vec<u32>,
    /// The turn of each loop around the node.
    pub turn: Vec<u64>,
    /// If it ends an attempt, a call or a wait: how long that took.
    pub took: Option<Duration>,
    /// A step's output, a call's reply or a signal's value. A [`RunDetail`] holds only the latest 32 MB of them.
    #[serde(serialize_with = "redrive_core::as_json::serialize")]
    pub value: Option<Payload>,
}

/// Shows on `node` that the thread stands there.
fn show(machine: &Machine, id: ThreadId, node: &mut PlanNode) {
    let Some((state, until)) = machine.state_of(id) else { return };
    if let Phase::Forked(fork) = &machine.threads[&id].phase {
        node.progress = Some((fork.begun.saturating_sub(fork.open), fork.total));
    }
    node.state = node.state.max(state);
    node.until = node.until.into_iter().chain(until).min();
}

pub(crate) async fn empty_journal(store: &dyn Reader, address: &Address) -> Result<Journal, Error> {
    let shapes = StoredShape::load(store, Some(address.kind().name())).await?.into_values().flatten();
    Ok(Journal::new(Arc::new(shapes.map(|(number, stored)| (number, stored.shape)).collect())))
}

/// Replays every event, which a snapshot would spare, and so knows all that there is to undo.
pub(crate) async fn replay_whole(
    store: &dyn Reader,
    address: &Address,
    undoable: Undoable,
) -> Result<(Head, Historian), Error> {
    let head = store.head(address).await?.ok_or_else(|| Error::not_found(address))?;
    let mut historian = Historian::new(Journal { undoable, ..empty_journal(store, address).await? });
    replay(store, address, &head, &mut historian).await?;
    Ok((head, historian))
}

/// Reads the run at `address`.
pub async fn inspect(store: &dyn Reader, address: &Address) -> Result<RunDetail, Error> {
    let (head, Historian { journal, mut plan, history, dropped, .. }) =
        replay_whole(store, address, Undoable::default()).await?;
    let machine = journal.machine.ok_or_else(|| Error::not_found(address))?;
    for (id, thread) in &machine.threads {
        show(&machine, *id, &mut plan[thread.at as usize]);
    }
    let (summary, identity) = (machine.summary(), &machine.identity);
    Ok(RunDetail {
        address: address.clone(),
        status: summary.status,
        paused: summary.paused,
        problem: summary.problem,
        trigger: machine.trigger().cloned(),
        not_undone: machine.not_undone.clone(),
        started: head.created,
        updated: head.updated,
        restarts: identity.round,
        input: identity.input.clone(),
        data: machine.root_data().clone(),
        parent: identity.parent().map(|parent| parent.address.clone()),
        children: machine.all_children(address).map(|(child, _)| child).take(MOST_LISTED).collect(),
        signals: machine.shape.signals().into_iter().map(str::to_owned).collect(),
        unread_signals: machine.unread.counts(),
        waiting_for: machine.waiting_for(),
        heartbeats: Heartbeat::load_all(store, address).await?,
        places: machine.places(address).into_iter().map(|(_, place)| place).collect(),
        terms: machine.indexed.terms.iter().cloned().collect(),
        plan,
        history: history.into(),
        earlier_history: dropped,
    })
}

async fn load_journal(store: &dyn Reader, address: &Address) -> Result<Journal, Error> {
    let head = store.head(address).await?.ok_or_else(|| Error::not_found(address))?;
    let mut journal = empty_journal(store, address).await?;
    replay(store, address, &head, &mut journal).await?;
    Ok(journal)
}

pub(crate) async fn load_machine(store: &dyn Reader, address: &Address) -> Result<Box<Machine>, Error> {
    load_journal(store, address).await?.machine.ok_or_else(|| Error::not_found(address))
}
