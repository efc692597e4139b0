//! What holds of a machine after every entry, and the error for an entry that cannot follow.
//!
//! Damaged data cannot break these rules: `apply` refuses an entry that would, and a snapshot that
//! does is refused when it is read. So a broken rule is a bug, which `debug_assert!` looks for
//! after each event that is replayed and each time that a run has advanced.

use std::collections::BTreeMap;

use redrive_core::store::StoreError;

use super::{Machine, Mode, Phase, ROOT, Thread};
use crate::stored::journal::Entry;

fn require(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(rule) }
}

impl Machine {
    /// Fails with the first rule that is broken.
    pub(crate) fn check_invariants(&self) -> Result<(), &'static str> {
        let root = self.threads.get(&ROOT);
        require(root.is_some_and(|root| root.parent.is_none()), "there is a root, and it has no parent")?;
        let unwound = matches!(self.mode, Mode::Unwinding(_) | Mode::Compensated(..));
        require(!unwound || self.threads.len() == 1, "the root alone runs the undos")?;
        for (id, branch) in &self.branches {
            let first = self.threads.get(id).filter(|first| first.branch == Some(*id));
            require(first.is_some(), "a branch of a race has its first thread")?;
            let is_nested = |outer: u64| outer < *id && self.branches.contains_key(&outer);
            require(branch.outer.is_none_or(is_nested), "a branch ends after those of races inside it")?;
            require((branch.race as usize) < self.shape.nodes.len(), "a branch is of a node of the shape")?;
        }

        let is_node =
            |node: &u32| self.shape.nodes.get(*node as usize).is_some_and(|node| !node.role.is_arm());
        let next = self.detour.as_ref().and_then(|detour| detour.next);
        let target = self.rewind.as_ref().map(|rewind| rewind.node);
        let mut to_come = self.required.iter().map(|required| required.node).chain(next).chain(target);
        require(to_come.all(|node| is_node(&node)), "the root is to go to nodes of the shape")?;
        let is_undoing = matches!(self.mode, Mode::Draining(_) | Mode::Unwinding(_));
        require(self.rewind.is_none() || is_undoing, "a run that is being rewound is being undone")?;

        let mut forked = BTreeMap::new();
        for (parent, _) in self.threads.values().filter_map(|thread| thread.parent) {
            *forked.entry(parent).or_insert(0) += 1;
        }
        for (id, thread) in &self.threads {
            require(*id <= self.counter, "the counter has numbered every thread")?;
            let open = forked.remove(id).unwrap_or(0);
            require(thread.open_threads() == open, "a fork counts its threads that have not ended")?;
            self.check_thread(thread)?;
        }
        require(forked.is_empty(), "a thread ends after those that it forked")
    }

    fn check_thread(&self, thread: &Thread) -> Result<(), &'static str> {
        let node = self.shape.nodes.get(thread.at as usize).filter(|node| !node.role.is_arm());
        let node = node.ok_or("a thread stands at a node of the shape, and not at an arm")?;
        let has_branch = thread.branch.is_none_or(|branch| self.branches.contains_key(&branch));
        require(has_branch, "a branch of a race ends after its threads")?;
        let Some(work) = &thread.work else { return Ok(()) };
        require(node.role.works(), "only a step or a call has attempts")?;
        let at_its_step = work.undo.as_ref().is_none_or(|undo| undo.of.node == thread.at);
        require(at_its_step, "an undo stands at the node that it undoes")?;
        let may_apply = work.flight.is_some() || work.unknown;
        require(work.seen.is_none() || may_apply, "data is held only for an attempt that may take effect")
    }

    pub(super) fn illegal(&self, entry: &Entry) -> StoreError {
        let mode = match self.mode {
            Mode::Forward => "going forward",
            Mode::Draining(_) => "about to be undone",
            Mode::Unwinding(_) => "being undone",
            Mode::Completed(_) => "completed",
            Mode::Compensated(..) => "compensated",
        };
        let id = entry.thread().unwrap_or(ROOT);
        let thread =
            self.threads.get(&id).map_or("does not exist".to_owned(), |thread| self.describe(thread));
        let name = entry.name();
        StoreError::damaged(format!(
            "the journal entry `{name}` cannot follow when the run is {mode} and its thread {id} {thread}"
        ))
    }

    fn describe(&self, thread: &Thread) -> String {
        let phase = match thread.phase {
            Phase::Ready if thread.work.as_ref().is_some_and(|work| work.flight.is_some()) => {
                "has an attempt in flight"
            }
            Phase::Ready => "is ready",
            Phase::Waiting(_) => "waits",
            Phase::Forked(_) => "has forked",
            Phase::Returned(_) => "is confirmed",
            Phase::Failed(_) => "has failed",
            Phase::Idle => "is idle",
        };
        format!("{phase} at {:?}", self.shape.node(thread.at).name)
    }
}
