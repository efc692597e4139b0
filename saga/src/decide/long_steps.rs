//! What a run hears from its attempts while they run, and does to them.

use redrive_core::{Error, Payload};

use super::Decider;
use crate::Heartbeat;
use crate::machine::Work;
use crate::stored::journal::{Entry, Overdue, ThreadId};

impl Decider<'_> {
    pub(crate) fn heartbeat(&mut self, thread: ThreadId, value: Payload) {
        if !self.machine.is_beating(thread) {
            self.record(Entry::Beating { thread, is_beating: true });
        }
        let overdue = self.thread(thread).work.as_ref().and_then(|work| work.overdue);
        if matches!(overdue, Some(Overdue::Silent(_))) {
            self.record(Entry::Overdue { thread, overdue: None });
        }
        let heartbeat = Heartbeat { step: self.name(thread).to_owned(), time: self.now(), value };
        self.decided.rows.push(heartbeat.save(self.address, thread));
    }

    pub(crate) fn fall_overdue(&mut self, thread: ThreadId, overdue: Overdue) {
        let earlier = self.thread(thread).work.as_ref().and_then(|work| work.overdue);
        if !matches!(earlier, Some(Overdue::HoldingUp(_))) {
            self.record(Entry::Overdue { thread, overdue: Some(overdue) });
        }
    }

    /// However a step comes to end, this is how its heartbeat goes.
    pub(crate) fn drop_ended_heartbeats(&mut self) {
        let ended = self.machine.beating.keys().copied().filter(|thread| !self.machine.is_beating(*thread));
        for thread in Vec::from_iter(ended) {
            self.decided.rows.push(Heartbeat::delete(self.address, thread));
            self.record(Entry::Beating { thread, is_beating: false });
        }
    }

    /// The threads whose attempts an operator's `interrupt` would end.
    pub(super) fn to_interrupt(&self) -> Result<Vec<ThreadId>, Error> {
        let machine = &*self.machine;
        let steps_whose = |wanted: fn(&Work) -> bool| {
            let steps = machine.threads.iter().filter(|(_, thread)| machine.is_step(thread));
            let chosen = steps.filter(|(_, thread)| thread.work.as_ref().is_some_and(wanted));
            Some(Vec::from_iter(chosen.map(|(id, _)| *id))).filter(|threads| !threads.is_empty())
        };
        match steps_whose(|work| work.overdue.is_some()).or_else(|| steps_whose(|work| work.flight.is_some()))
        {
            Some(threads) => Ok(threads),
            None => self.refuse(format!(
                "it is {}, with no attempt in flight; if a child's step hangs, interrupt the child",
                machine.status()
            )),
        }
    }
}
