//! Finding, in a run's journal, the moment that a rewind goes back to.
//!
//! The run itself keeps no earlier data. It is read here, and travels with the order.

use std::collections::BTreeSet;
use std::sync::Arc;

use redrive_core::host::{Recover, Recovery, replay};
use redrive_core::snapshot::SnapshotSelection;
use redrive_core::store::{Event, Reader};
use redrive_core::{Address, Codec, Error, Payload};

use crate::inspect::empty_journal;
use crate::machine::{Journal, Machine, Mode, ROOT, Stamp, Turns, has_changed_sides, turns_at};
use crate::stored::journal::{self, Entry};
use crate::stored::repair::{Rewind, RewindOrder};
use crate::stored::shape::{NodeId, Shape, StoredShape};
use crate::{NodeRole, Place};

/// A moment at which the root was about to begin a node of `shape`.
struct Moment {
    shape: Arc<Shape>,
    node: NodeId,
    turns: Turns,
    arrival: u64,
    kept: u64,
    /// How many shapes the run had left by then.
    migrations: usize,
}

/// Replays a whole journal, and notes each moment that the run could go back to.
struct Trail {
    journal: Journal,
    moments: Vec<Moment>,
    /// Those that the run has migrated from, in order.
    former_shapes: Vec<Arc<Shape>>,
    /// The arrival whose data is wanted, and that data. Keeping all of it could take as much as the journal.
    wanted: Option<u64>,
    data: Option<Payload>,
    /// Something other than the plan has changed the data since then.
    has_outside_changes: bool,
}

impl Recover for Trail {
    fn recovery(&self) -> Recovery {
        Recovery { snapshots: SnapshotSelection::NONE, ..self.journal.recovery() }
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        for entry in journal::decode(event)? {
            let rewind = self.journal.machine.as_ref().and_then(|machine| machine.rewind.as_ref());
            let forsaken_from = match entry {
                Entry::Started { .. } => Some(0),
                Entry::Rewound { .. } => rewind.map(|rewind| rewind.arrival),
                _ => None,
            };
            if let Some(arrival) = forsaken_from {
                self.moments.retain(|moment| moment.arrival < arrival);
            }
            if let (Entry::Migrated { .. }, Some(machine)) = (&entry, &self.journal.machine) {
                self.former_shapes.push(machine.shape.clone());
            }
            self.has_outside_changes |= match &entry {
                Entry::SignalFolded { data, .. } | Entry::Requested { data, .. } => !data.is_same(),
                other => matches!(other, Entry::Amended(_)),
            };
            self.journal.apply(&entry, Stamp { time: event.time, writer: event.writer })?;
            self.note_moment();
        }
        Ok(())
    }
}

impl Trail {
    async fn read(store: &dyn Reader, run: &Address, wanted: Option<u64>) -> Result<Self, Error> {
        let head = store.head(run).await?.ok_or_else(|| Error::not_found(run))?;
        let mut trail = Self {
            journal: empty_journal(store, run).await?,
            moments: Vec::new(),
            former_shapes: Vec::new(),
            wanted,
            data: None,
            has_outside_changes: false,
        };
        replay(store, run, &head, &mut trail).await?;
        Ok(trail)
    }

    fn note_moment(&mut self) -> Option<()> {
        let machine = self.journal.machine.as_deref()?;
        let root = machine.threads.get(&ROOT).filter(|root| root.is_about_to_begin())?;
        let is_between_turns = root.path.turns.iter().any(|(repeat, _)| *repeat == root.at);
        if machine.mode != Mode::Forward
            || is_between_turns
            || machine.detour.is_some() && !self.moments.is_empty()
        {
            return None;
        }
        // A step that is retried by an operator, or a signal that is folded in, makes it a later moment.
        self.moments.pop_if(|last| last.arrival == machine.arrivals);
        self.moments.push(Moment {
            shape: machine.shape.clone(),
            node: root.at,
            turns: root.path.turns.clone(),
            arrival: machine.arrivals,
            kept: machine.past.as_ref()?.next_number,
            migrations: self.former_shapes.len(),
        });
        if self.wanted == Some(machine.arrivals) {
            self.data = Some(machine.root_data().clone());
            self.has_outside_changes = false;
        }
        Some(())
    }
}

impl Moment {
    fn place(&self) -> Place {
        let node = Place::new(&self.shape.node(self.node).name);
        self.turns.iter().fold(node, |place, (_, turn)| place.turn(turn.wrapping_add(1)))
    }

    /// The rewind to it, without its data, that ends at `node` of the shape that the run follows now.
    fn rewind(&self, shape: &Shape, node: NodeId) -> Rewind {
        let in_shape =
            |(repeat, turn): &(NodeId, u64)| Some((shape.find(&self.shape.node(*repeat).name)?, *turn));
        let turns = turns_at(shape, node, &Vec::from_iter(self.turns.iter().filter_map(in_shape)));
        let data = Payload::new(Codec::Json, 1, Vec::new());
        Rewind { node, turns, arrival: self.arrival, kept: self.kept, data }
    }
}

/// The node called `name`, if a rewind can end there.
fn target_node(shape: &Shape, name: &str) -> Result<NodeId, String> {
    let node = shape.find(name).ok_or_else(|| {
        let outermost = shape.nodes.iter().filter(|node| node.parent.is_none()).map(|node| &node.name);
        format!("its plan has no node {name:?}; its outermost are {:?}", Vec::from_iter(outermost))
    })?;
    let outermost_fork = shape.ids_around(node).filter(|outer| shape.node(*outer).role.is_fork()).last();
    match outermost_fork.or(shape.node(node).parent.filter(|_| shape.node(node).role == NodeRole::When)) {
        Some(outer) => {
            let outer = shape.node(outer);
            Err(format!("{name:?} is a part of the `{}` {:?}; rewind to that", outer.role, outer.name))
        }
        None => Ok(node),
    }
}

/// A node that is on one side of `target` in `shape`, and was on the other in `former`.
fn moved_across<'a>(former: &'a Shape, shape: &Shape, target: NodeId) -> Option<&'a str> {
    let former_target = former.find(&shape.node(target).name)?;
    let has_moved = |id: &NodeId| {
        let now = shape.find(&former.node(*id).name).filter(|now| !shape.share_a_loop(target, *now));
        now.is_some_and(|now| (*id < former_target) != (now < target))
    };
    let moved = former.ids().filter(|id| !former.node(*id).role.is_arm()).find(has_moved)?;
    Some(&former.node(moved).name)
}

fn choose(
    machine: &Machine,
    moments: &[Moment],
    former_shapes: &[Arc<Shape>],
    target: Option<&Place>,
) -> Result<Rewind, String> {
    let shape = &*machine.shape;
    let (node, moment) = match target {
        None => (0, moments.first()),
        Some(target) => {
            let is_target =
                |moment: &&Moment| Place { state: None, ..target.clone() }.admits(&moment.place());
            (target_node(shape, &target.node)?, moments.iter().rfind(is_target))
        }
    };
    let obstacle_to = |moment: &Moment, node: NodeId| {
        machine.rewind_obstacle(&moment.rewind(shape, node)).or_else(|| {
            let mut since = former_shapes[moment.migrations..].iter();
            // From the start, it takes every node in whatever order they now have.
            let is_start = node == 0 && moments.first().is_some_and(|first| first.arrival == moment.arrival);
            since
                .find_map(|former| moved_across(former, shape, node))
                .filter(|_| !is_start)
                .map(has_changed_sides)
        })
    };
    let obstacle = match moment.map(|moment| (obstacle_to(moment, node), moment)) {
        Some((None, moment)) => return Ok(moment.rewind(shape, node)),
        Some((Some(obstacle), _)) => obstacle,
        None => "it has not come there in its plan's order, in this round".to_owned(),
    };
    let would_do = |moment: &&Moment| {
        let node = target_node(shape, &moment.shape.node(moment.node).name);
        node.is_ok_and(|node| obstacle_to(moment, node).is_none())
    };
    let remedy = match moments.iter().rfind(would_do) {
        Some(latest) => format!("the latest target that would do is {}", latest.place()),
        None if moments.first().is_some_and(|first| obstacle_to(first, 0).is_none()) => {
            "rewind it to its start".to_owned()
        }
        None => "start a new run instead".to_owned(),
    };
    let target = target.map_or("its start".to_owned(), Place::to_string);
    Err(format!("it cannot go back to {target}, since {obstacle}; {remedy}"))
}

/// The types below `shape` that have a step with no undo, or a child that has, in any of their shapes.
async fn irreversible_children(store: &dyn Reader, shape: &Shape) -> Result<Vec<String>, Error> {
    if shape.nodes.iter().all(|node| node.child_type().is_none()) {
        return Ok(Vec::new());
    }
    let (types, mut found) = (StoredShape::load(store, None).await?, BTreeSet::new());
    loop {
        let is_irreversible = |stored: &StoredShape| {
            let is_found = |saga: &str| found.contains(saga);
            let mut works = stored.shape.nodes.iter().filter(|node| node.role.works());
            works.any(|node| !node.has_undo || node.child_type().is_some_and(is_found))
        };
        let now = types.iter().filter(|(_, shapes)| shapes.values().any(is_irreversible));
        let now = BTreeSet::from_iter(now.map(|(saga, _)| saga.clone()));
        if now == found {
            return Ok(found.into_iter().collect());
        }
        found = now;
    }
}

/// The order to rewind to `target`, or with `None` to the start.
pub(super) async fn find_target(
    store: &dyn Reader,
    run: &Address,
    target: Option<&Place>,
) -> Result<RewindOrder, Error> {
    let Trail { journal, moments, former_shapes, .. } = Trail::read(store, run, None).await?;
    let machine = journal.machine.ok_or_else(|| Error::not_found(run))?;
    if let Some(parent) = machine.identity.parent() {
        return Err(Error::refused(run, format!("it is a child; rewind its parent, {}", parent.address)));
    }
    let mut rewind =
        choose(&machine, &moments, &former_shapes, target).map_err(|reason| Error::refused(run, reason))?;
    let moved = || Error::conflict(run, 0, "it restarted while its history was read; try again");
    let Trail { data, has_outside_changes, .. } = Trail::read(store, run, Some(rewind.arrival)).await?;
    rewind.data = data.ok_or_else(moved)?;
    Ok(RewindOrder {
        rewind,
        uid: machine.identity.uid,
        generation: machine.generation,
        amendment: None,
        has_outside_changes,
        irreversible_children: irreversible_children(store, &machine.shape).await?,
    })
}
