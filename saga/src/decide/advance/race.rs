//! Deciding races.

use redrive_core::Timestamp;

use super::Advance;
use crate::decide::Blocked;
use crate::machine::{BranchState, Course, Mode, Phase};
use crate::plan::code::{Awaited, Code};
use crate::stored::journal::{Entry, ThreadId};
use crate::{Failure, FailureKind};

/// The turn of a wait whose time has run out, which is after any signal that came at that moment.
const AT_DEADLINE: u64 = u64::MAX;

impl Advance<'_, '_> {
    /// The move of a branch's first thread that has finished, or is between two undos.
    pub(super) fn move_idle_branch(&mut self, id: ThreadId) -> Result<bool, Blocked> {
        let machine = &*self.decider.machine;
        let entry = match machine.branches.get(&id).map(|branch| branch.state) {
            Some(BranchState::Racing) => Entry::Won(id),
            Some(BranchState::Unwinding) => match machine.past_of(Some(id)).and_then(|past| past.done.last())
            {
                None => Entry::BranchUndone(id),
                Some(done) if self.binding.code(done.node).has_undo() => {
                    self.begin_undo(id, done.node, done.unknown)
                }
                Some(_) => Entry::BranchUndoPassed(id),
            },
            _ => return Ok(false),
        };
        self.record(entry)
    }

    /// The move at a race whose branches have all failed and been undone.
    pub(super) fn fail_race(&mut self, thread: ThreadId, failures: Vec<Failure>) -> Result<bool, Blocked> {
        let causes = Vec::from_iter(failures.iter().map(Failure::to_string)).join("; ");
        let message = format!("every branch failed: {causes}");
        let failure = self.decider.failure(thread, FailureKind::AllBranchesFailed, message, false);
        let detail = failures.into_iter().rev().find_map(|failure| failure.detail);
        self.record(Entry::Failed { thread, failure: Failure { detail, ..failure } })
    }

    /// Once nothing is in flight in what is to be undone, the races in it are called off. Once those have
    /// been undone, it unwinds.
    pub(super) fn conclude_branches(&mut self) {
        let machine = &*self.decider.machine;
        let is_draining = |branch: Option<ThreadId>| match branch.and_then(|id| machine.branches.get(&id)) {
            Some(branch) => matches!(branch.state, BranchState::Draining { .. }),
            None => matches!(machine.mode, Mode::Draining(_)),
        };
        let busy = machine.busy_branches();
        let has_drained = |branch| is_draining(branch) && !busy.contains(&branch);
        let has_inner = |id| machine.branches.range(id..).any(|(_, inner)| inner.outer == Some(id));
        let entries = machine.branches.iter().filter_map(|(id, branch)| match branch.state {
            BranchState::Racing if has_drained(branch.outer) => {
                Some(Entry::DroppedOut { branch: *id, failure: None })
            }
            _ if has_drained(Some(*id)) && !has_inner(*id) => Some(Entry::BranchUnwinding(*id)),
            _ => None,
        });
        for entry in Vec::from_iter(entries) {
            self.decider.record(entry);
        }
    }

    /// Whether another branch's wait has to end first. Several can be over at once, as after a downtime,
    /// and then what came first counts first. A value may still be on its way from a rival's key, so time
    /// runs out only once that has answered.
    pub(super) fn yields_to_rival(&self, id: ThreadId) -> bool {
        let machine = &*self.decider.machine;
        let Some(own_end) = self.decider.thread(id).branch.and_then(|_| self.end_of_wait(id)) else {
            return false;
        };
        let is_out_of_time = own_end.1 == AT_DEADLINE && machine.is_racing(id);
        machine.rivals(self.decider.thread(id)).any(|rival| {
            let thread = self.decider.thread(rival);
            let is_about_to_wait =
                matches!((&thread.phase, self.binding.code(thread.at)), (Phase::Ready, Code::Wait(_)));
            let may_have_come = is_out_of_time && self.awaits_its_key(rival);
            machine.course(thread) == Course::Forward
                && (is_about_to_wait
                    || may_have_come
                    || self.end_of_wait(rival).is_some_and(|end| end < own_end))
        })
    }

    /// When the signal came, or the time ran out, that lets the thread go on, and its turn among equals.
    fn end_of_wait(&self, id: ThreadId) -> Option<(Timestamp, u64)> {
        let thread = self.decider.thread(id);
        let (Phase::Waiting(until), Code::Wait(wait)) = (&thread.phase, self.binding.code(thread.at)) else {
            return None;
        };
        let offered = match wait.awaited {
            Awaited::Signal(signal) => self.next_value(id, signal, *until),
            // It has to see the data after each signal, and no rival moves meanwhile.
            Awaited::Condition(_) if self.decider.machine.next_to_fold().is_some() => return None,
            Awaited::Condition(_) | Awaited::Deadline => None,
        };
        match offered {
            Some(offered) => Some((offered.received.time, offered.number.unwrap_or_default())),
            None => Some((until.filter(|_| self.has_passed(*until))?, AT_DEADLINE)),
        }
    }
}
