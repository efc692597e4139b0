//! Races. Each branch has a copy of the data and a past of its own. The winner's become those of
//! whatever the race is in. Any other branch is undone by itself, as a run is: it drains, and
//! then it unwinds.

use std::collections::BTreeSet;

use redrive_core::{Payload, Timestamp};
use serde::{Deserialize, Serialize};

use super::unread::Numbered;
use super::{Claim, Fork, Machine, Mode, Past, Phase, Thread};
use crate::Failure;
use crate::stored::journal::ThreadId;
use crate::stored::shape::NodeId;

#[derive(Serialize, Deserialize)]
pub(crate) struct Branch {
    pub(crate) state: BranchState,
    /// The race's node, and which of its branches this is.
    pub(crate) race: NodeId,
    pub(crate) index: u32,
    /// The branch of another race that this race is in.
    pub(crate) outer: Option<ThreadId>,
    /// The thread whose data it copied.
    origin: ThreadId,
    pub(super) past: Past,
    /// The signals that it gives back unless it wins.
    taken: Vec<Taken>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BranchState {
    Racing,
    /// It is out of the race, and waits for its attempts in flight.
    Draining {
        has_failed: bool,
    },
    Unwinding,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Taken {
    Unread(Option<String>, Numbered),
    Claimed(u64, Claim),
}

/// Which way a thread is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Course {
    Forward,
    Draining,
    Unwinding,
}

impl Branch {
    pub(super) fn new(race: NodeId, index: u32, outer: Option<ThreadId>, origin: ThreadId) -> Self {
        let state = BranchState::Racing;
        Self { state, race, index, outer, origin, past: Past::default(), taken: Vec::new() }
    }
}

impl Machine {
    /// The branches that the thread is in, from the innermost out.
    fn branches_around(&self, thread: &Thread) -> impl Iterator<Item = (&ThreadId, &Branch)> + use<'_> {
        let find = |id: Option<ThreadId>| self.branches.get_key_value(&id?);
        std::iter::successors(find(thread.branch), move |(_, branch)| find(branch.outer))
    }

    /// The state of the innermost branch around the thread that is out of its race.
    pub(super) fn out_of_race(&self, thread: &Thread) -> Option<BranchState> {
        let mut states = self.branches_around(thread).map(|(_, branch)| branch.state);
        states.find(|state| *state != BranchState::Racing)
    }

    pub(crate) fn course(&self, thread: &Thread) -> Course {
        match (self.out_of_race(thread), &self.mode) {
            (Some(BranchState::Unwinding), _) | (None, Mode::Unwinding(_)) => Course::Unwinding,
            (Some(_), _) | (None, Mode::Draining(_)) => Course::Draining,
            (None, _) => Course::Forward,
        }
    }

    /// The branches that have an attempt in flight or an output to keep somewhere in them, and `None`
    /// if the run has.
    pub(crate) fn busy_branches(&self) -> BTreeSet<Option<ThreadId>> {
        let mut busy = BTreeSet::new();
        for thread in self.threads.values().filter(|thread| thread.is_busy()) {
            busy.extend(self.branches_around(thread).map(|(id, _)| Some(*id)).chain([None]));
        }
        busy
    }

    /// The racing branches that have a copy of the data of `scope`, or a copy of such a copy, each with that.
    pub(crate) fn copies_of(&self, scope: ThreadId) -> Vec<(ThreadId, &Payload)> {
        let mut copies = Vec::new();
        // A branch's number is higher than its origin's, so one pass finds them all.
        for (id, branch) in self.branches.range(scope..) {
            let is_copy = branch.origin == scope || copies.iter().any(|(copy, _)| *copy == branch.origin);
            if is_copy && branch.state == BranchState::Racing {
                copies.extend(self.threads.get(id).and_then(|first| Some((*id, first.data.as_ref()?))));
            }
        }
        copies
    }

    /// The first threads of the other branches that are still in the race with the thread's own.
    pub(crate) fn rivals(&self, thread: &Thread) -> impl Iterator<Item = ThreadId> + use<'_> {
        let own = thread.branch;
        let all = own.and_then(|own| self.race_of(own)).into_iter().flat_map(|race| &race.branches);
        all.copied().filter(move |id| Some(*id) != own && self.is_racing(*id))
    }

    /// Whether the thread is the first of a branch, and the wait that another's stands at has run out of time.
    pub(crate) fn has_rival_out_of_time(&self, id: ThreadId, now: Timestamp) -> bool {
        let is_out_of_time =
            |rival| matches!(self.threads[&rival].phase, Phase::Waiting(Some(until)) if until <= now);
        self.is_racing(id) && self.rivals(&self.threads[&id]).any(is_out_of_time)
    }

    pub(crate) fn is_racing(&self, branch: ThreadId) -> bool {
        self.branches.get(&branch).is_some_and(|branch| branch.state == BranchState::Racing)
    }

    /// The branch's race, unless that has been won.
    fn race_of(&self, branch: ThreadId) -> Option<&Fork> {
        let (owner, _) = self.threads.get(&branch)?.parent?;
        if let Phase::Forked(race) = &self.threads.get(&owner)?.phase { Some(race) } else { None }
    }

    fn race_mut(&mut self, branch: ThreadId) -> Option<&mut Fork> {
        let (owner, _) = self.threads.get(&branch)?.parent?;
        if let Phase::Forked(race) = &mut self.threads.get_mut(&owner)?.phase { Some(race) } else { None }
    }

    pub(super) fn note_taken(&mut self, branch: Option<ThreadId>, taken: Taken) -> Option<()> {
        if let Some(branch) = branch {
            self.branches.get_mut(&branch)?.taken.push(taken);
        }
        Some(())
    }

    /// The branch, if it is in `state` and its first thread stands at no node.
    fn idle_branch(&mut self, id: ThreadId, state: BranchState) -> Option<&mut Branch> {
        let is_idle = matches!(self.threads.get(&id)?.phase, Phase::Idle);
        self.branches.get_mut(&id).filter(|branch| is_idle && branch.state == state)
    }

    pub(super) fn win(&mut self, id: ThreadId) -> Option<()> {
        self.idle_branch(id, BranchState::Racing)?;
        let rivals = std::mem::take(&mut self.race_mut(id)?.branches);
        let Thread { parent, data, .. } = *self.threads.remove(&id)?;
        let Branch { outer, origin, past, taken, .. } = self.branches.remove(&id)?;
        for rival in rivals {
            if self.is_racing(rival) {
                self.begin_draining(rival, false)?;
            }
            if let Some(thread) = self.threads.get_mut(&rival) {
                thread.parent = None;
            }
        }
        // The losers of races inside it may still be at their undoing.
        for inner in self.branches.values_mut().filter(|inner| inner.outer == Some(id)) {
            inner.outer = outer;
        }
        self.threads.get_mut(&origin)?.data = data;
        if let Some(outer_past) = self.past_mut(outer) {
            outer_past.items.extend(past.items);
            outer_past.extend(past.done.into_iter().map(|mut done| {
                if done.scope == id {
                    done.scope = origin;
                }
                done
            }));
        }
        taken.into_iter().try_for_each(|taken| self.note_taken(outer, taken))?;
        self.pass(parent?.0)
    }

    pub(super) fn drop_out(&mut self, id: ThreadId, failure: Option<&Failure>) -> Option<()> {
        self.race_mut(id)?.failures.extend(failure.cloned());
        self.begin_draining(id, failure.is_some())
    }

    fn begin_draining(&mut self, id: ThreadId, has_failed: bool) -> Option<()> {
        let branch = self.branches.get_mut(&id).filter(|branch| branch.state == BranchState::Racing)?;
        branch.state = BranchState::Draining { has_failed };
        self.give_back_forfeited();
        self.unstick_draining();
        Some(())
    }

    /// Gives back the signals of every branch that can no longer win. One that is inside what is to be
    /// undone is called off only once all attempts there have ended, and no other wait should wait for that.
    pub(super) fn give_back_forfeited(&mut self) {
        let holders = self.branches.iter().filter(|(_, branch)| !branch.taken.is_empty()).map(|(id, _)| *id);
        let is_out =
            |id: &ThreadId| self.threads.get(id).is_some_and(|first| self.course(first) != Course::Forward);
        for id in Vec::from_iter(holders.filter(is_out)) {
            let forfeited = self.branches.get_mut(&id).map(|branch| std::mem::take(&mut branch.taken));
            for taken in forfeited.into_iter().flatten() {
                match taken {
                    Taken::Unread(key, value) => self.unread.insert(key.as_deref(), value),
                    // No thread waits for it, so it goes back to its key.
                    Taken::Claimed(number, claim) => drop(self.claims.insert(number, claim)),
                }
            }
        }
    }

    /// Gathers what the branch's threads leave behind, and keeps the first to run the undos.
    pub(super) fn unwind_branch(&mut self, id: ThreadId) -> Option<()> {
        let has_inner = self.branches.values().any(|inner| inner.outer == Some(id));
        let branch = self.branches.get_mut(&id)?;
        if has_inner || !matches!(branch.state, BranchState::Draining { .. }) {
            return None;
        }
        branch.state = BranchState::Unwinding;
        self.gather(id, Some(id))
    }

    pub(super) fn pass_undo_in_branch(&mut self, id: ThreadId) -> Option<()> {
        self.idle_branch(id, BranchState::Unwinding)?;
        self.pass_undo(Some(id))
    }

    pub(super) fn end_branch(&mut self, id: ThreadId) -> Option<()> {
        self.idle_branch(id, BranchState::Unwinding)?;
        if let Some(race) = self.race_mut(id) {
            race.open = race.open.checked_sub(1)?;
        }
        self.branches.remove(&id);
        self.threads.remove(&id).map(drop)
    }
}
