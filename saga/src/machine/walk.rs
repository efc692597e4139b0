//! Moving threads through the shape. None of this is recorded, since it follows from what is.

use std::collections::BTreeMap;
use std::sync::Arc;

use redrive_core::Headers;
use redrive_core::Payload;

use super::{Branch, Detour, Machine, Mode, Past, Path, Pause, Phase, ROOT, Thread, Undoable, Unread, Work};
use crate::NodeRole;
use crate::stored::index::Indexed;
use crate::stored::instance::Salt;
use crate::stored::journal::{Identity, Received, ThreadId};
use crate::stored::shape::{NodeId, Shape};

impl Thread {
    /// Boxed, since a map's node has room for eleven, and most runs have one.
    fn new(parent: Option<(ThreadId, u32)>, path: Path, scope: ThreadId, data: Option<Payload>) -> Box<Self> {
        Box::new(Self {
            parent,
            scope,
            branch: None,
            data,
            at: 0,
            path,
            phase: Phase::Idle,
            work: None,
            stuck: None,
            awaited: None,
            checked: None,
        })
    }

    /// How many of the threads that it forked have not ended.
    pub(super) fn open_threads(&self) -> u32 {
        if let Phase::Forked(fork) = &self.phase { fork.open } else { 0 }
    }

    /// Whether it has done nothing yet at its node.
    pub(crate) fn is_about_to_begin(&self) -> bool {
        matches!(self.phase, Phase::Ready)
            && self.work.as_ref().is_none_or(|work| work.attempts == 0 && work.undo.is_none())
    }

    /// Whether an undoing has to wait for it.
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self.phase, Phase::Returned(_))
            || self.work.as_ref().is_some_and(|work| work.flight.is_some())
    }

    /// Leaves behind all that belonged to its node.
    pub(super) fn reset(&mut self, phase: Phase) {
        self.phase = phase;
        self.work = None;
        self.stuck = None;
        self.awaited = None;
        self.checked = None;
    }
}

impl Machine {
    pub(super) fn start(
        shape: Arc<Shape>,
        undoable: Undoable,
        identity: &Identity,
        data: &Option<Payload>,
        unread: &[Received],
    ) -> Self {
        let root =
            Thread::new(None, Path::default(), ROOT, Some(data.as_ref().unwrap_or(&identity.input).clone()));
        let mut machine = Self {
            shape,
            identity: identity.clone(),
            mode: Mode::Forward,
            threads: BTreeMap::from([(ROOT, root)]),
            counter: 0,
            unread: Unread::default(),
            claims: BTreeMap::new(),
            branches: BTreeMap::new(),
            beating: BTreeMap::new(),
            refused_signals: 0,
            children: BTreeMap::new(),
            child_ids: BTreeMap::new(),
            not_undone: Vec::new(),
            sealed: false,
            sealed_at: 0,
            pause: Pause::default(),
            blocked: None,
            reported: None,
            standings: BTreeMap::new(),
            generation: None,
            arrivals: 0,
            rewind: None,
            required: Vec::new(),
            detour: None,
            unmigratable: None,
            indexed: Indexed::default(),
            headers: Headers::new(),
            signal_headers: Headers::new(),
            undoable,
            past: Some(Past::default()),
        };
        machine.identity.input.drop_copy();
        for received in unread {
            machine.receive(None, received);
        }
        machine.arrive(ROOT, 0);
        machine
    }

    pub(super) fn next_number(&mut self) -> Option<u64> {
        self.counter = self.counter.checked_add(1)?;
        Some(self.counter)
    }

    pub(super) fn receive(&mut self, key: Option<&str>, received: &Received) -> Option<()> {
        let number = self.next_number()?;
        self.unread.insert(key, (number, received.clone()));
        Some(())
    }

    fn arrive(&mut self, id: ThreadId, node: NodeId) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        thread.reset(Phase::Ready);
        thread.at = node;
        self.arrivals = self.arrivals.wrapping_add(u64::from(id == ROOT));
        if self.shape.node(node).role.works() {
            let position = thread.path.instance(node);
            let instance = self.generation.map_or(position, |generation| position.then(generation.0));
            thread.work = Some(Work { instance, arrival: self.arrivals, ..Work::default() });
        }
        Some(())
    }

    /// Moves a thread to the first node of `body`, an arm or a loop.
    pub(super) fn enter(&mut self, id: ThreadId, body: NodeId) -> Option<()> {
        let first = self.shape.children(body).next();
        match first {
            Some(first) => self.arrive(id, first),
            None => self.pass(id),
        }
    }

    /// Moves a thread to whatever comes after its node.
    pub(super) fn pass(&mut self, id: ThreadId) -> Option<()> {
        let mut node = self.threads.get(&id)?.at;
        let next = loop {
            let parent = self.shape.node(node).parent;
            // A required node is never inside another.
            if parent.is_none()
                && let Some(Detour { next, turns }) = self.detour.take()
            {
                self.threads.get_mut(&id)?.path.turns = turns;
                break next;
            }
            let (None, Some(parent)) = (self.shape.sibling(node), parent) else {
                break self.shape.sibling(node);
            };
            match self.shape.node(parent).role {
                NodeRole::Repeat => break Some(parent),
                NodeRole::Branch | NodeRole::ForEach => return self.end(id),
                _ => node = self.shape.node(parent).parent?,
            }
        };
        self.go_to(id, next)
    }

    /// Moves a thread to `next`, or to the end of the plan. The root first takes any node that is required.
    pub(super) fn go_to(&mut self, id: ThreadId, mut next: Option<NodeId>) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        if id == ROOT
            && self.detour.is_none()
            && let Some(required) = self.required.iter_mut().find(|required| required.taken_at.is_none())
        {
            required.taken_at = Some(self.arrivals);
            self.detour = Some(Detour { next, turns: std::mem::take(&mut thread.path.turns) });
            next = Some(required.node);
        }
        match next {
            Some(next) => return self.arrive(id, next),
            None => thread.reset(Phase::Idle),
        }
        self.arrivals = self.arrivals.wrapping_add(1);
        Some(())
    }

    pub(super) fn next_generation(&mut self) {
        // Without the salt, a generation could equal a position, and the two could stand in for each other.
        self.generation =
            Some(self.generation.unwrap_or_default().salted(Salt::Generation).then(self.identity.shape));
    }

    fn end(&mut self, id: ThreadId) -> Option<()> {
        // Whether a branch of a race that has finished is the winner has yet to be decided.
        if self.branches.contains_key(&id) {
            self.threads.get_mut(&id)?.reset(Phase::Idle);
            return Some(());
        }
        let (parent, index) = self.threads.get(&id)?.parent?;
        let Thread { data, branch, .. } = *self.threads.remove(&id)?;
        let Phase::Forked(fork) = &mut self.threads.get_mut(&parent)?.phase else { return None };
        fork.open = fork.open.checked_sub(1)?;
        if let Some(mut data) = data {
            data.drop_copy();
            *fork.items.get_mut(index as usize)? = data.clone();
            if let Some(past) = self.past_mut(branch) {
                past.items.insert(id, data);
            }
        }
        self.fill(parent)
    }

    /// Starts a fork's next branches or items, as far as its concurrency allows.
    pub(super) fn fill(&mut self, parent: ThreadId) -> Option<()> {
        loop {
            let Thread { phase: Phase::Forked(fork), at, path, scope, branch, .. } =
                &mut **self.threads.get_mut(&parent)?
            else {
                return None;
            };
            if fork.open >= fork.concurrency || fork.begun >= fork.total {
                return Some(());
            }
            let (at, index, outer_scope, branch) = (*at, fork.begun, *scope, *branch);
            let path = path.forked(at, index, !fork.items.is_empty());
            let item = fork.items.get(index as usize).cloned();
            let body = if item.is_some() { at } else { self.shape.children(at).nth(index as usize)? };
            fork.begun += 1;
            let Some(first) = self.shape.children(body).next() else { continue };
            fork.open += 1;
            let id = self.next_number()?;
            let scope = if item.is_some() { id } else { outer_scope };
            let mut thread = Thread::new(Some((parent, index)), path, scope, item);
            thread.branch = branch;
            if self.shape.node(at).role == NodeRole::Race {
                thread.data = self.threads.get(&outer_scope)?.data.clone();
                (thread.scope, thread.branch) = (id, Some(id));
                self.branches.insert(id, Branch::new(at, index, branch, outer_scope));
                let Phase::Forked(race) = &mut self.threads.get_mut(&parent)?.phase else { return None };
                race.branches.push(id);
            }
            self.threads.insert(id, thread);
            self.arrive(id, first)?;
        }
    }
}
