//! Taking the permits of a step or a run, and queueing for the first that is not free.

use std::sync::Arc;
use std::time::Duration;

use redrive_core::store::RowChange;
use redrive_core::{Address, Payload, Timestamp};

use super::{Blocked, Decider, Setting, guarded};
use crate::machine::Mode;
use crate::plan::code::Look;
use crate::plan::throttle::Needs;
use crate::stored::instance::Instance;
use crate::stored::journal::{Entry, ThreadId};
use crate::stored::loan::{Loan, Notice};
use crate::stored::throttle::{Held, Holding, Queued, Serial, Standing, WHOLE_RUN};

/// Keys that agree this far count as one, so that no data can make a row's key too long.
const KEY_BYTES: usize = 512;

/// The permits that one run has, and its way to more.
pub(crate) trait Permits {
    /// Whether nothing new may start, as during a shutdown.
    fn is_shut(&self) -> bool;

    /// The throttle that every attempt takes last, and this run's key in it.
    fn of_all_steps(&self) -> (&Address, &Arc<str>);

    fn has(&self, thread: ThreadId, throttle: &Address) -> bool;

    /// Takes a permit if that passes nobody. If not, the throttle expects the thread in its queue.
    fn take(&mut self, thread: ThreadId, throttle: &Address, key: &Arc<str>, undo: bool) -> bool;

    /// Gives back the thread's permits, other than those of the throttles that `keep` picks.
    fn give_back(&mut self, thread: ThreadId, keep: &dyn Fn(&Address) -> bool);

    /// The thread's permits whose holders are stored, each with its key.
    fn to_store(&self, thread: ThreadId) -> Vec<Held>;

    /// The next serial, and `now` unless the clock has gone back, so that arrivals stay in order.
    fn next_arrival(&self, now: Timestamp) -> (Serial, Timestamp);
}

/// Who asks to be admitted.
pub(super) struct Applicant<'a> {
    pub(super) thread: ThreadId,
    pub(super) instance: Instance,
    pub(super) undo: bool,
    pub(super) needs: &'a Needs,
}

/// What came of asking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Admitted,
    /// It has a row in a queue, and is called when its turn comes.
    Queued,
    /// Nothing may start, and nothing would wake it.
    Shut,
}

impl Decider<'_> {
    /// Records where the thread stands, and changes its rows to match.
    pub(crate) fn stand(&mut self, thread: ThreadId, standing: Option<Standing>) {
        let earlier = self.machine.standings.get(&thread);
        if earlier.is_none() && standing.is_none() {
            return;
        }
        if let Some(Standing::Queued(queued)) = earlier {
            self.decided.left_queues.push(queued.throttle.clone());
        }
        let rows_of = |standing: &Standing| standing.rows(self.address, thread);
        self.decided.rows.extend(earlier.into_iter().flat_map(rows_of).map(|row| RowChange::Delete(row.key)));
        self.decided
            .rows
            .extend(standing.iter().flat_map(rows_of).map(|row| RowChange::Put(row.key, row.value)));
        if self.setting != Setting::Alone {
            self.decided.messages.extend(Notice::of_change(thread, earlier, standing.as_ref()));
        }
        self.record(Entry::Standing { thread, standing });
    }

    /// Returns whether the thread was still waiting for it.
    pub(crate) fn take_loan(&mut self, loan: &Loan) -> bool {
        let is_for = |queued: &&Queued| queued.serial == loan.serial && queued.throttle == loan.throttle;
        let Some(mut queued) = self.machine.queued(loan.thread).filter(is_for).cloned() else { return false };
        queued.loans.push((loan.throttle.clone(), queued.key.clone()));
        self.stand(loan.thread, Some(Standing::Queued(Box::new(queued))));
        true
    }

    /// The loans that `applicant` has for the first of its needs. If it has others, as after a deploy, it begins anew.
    fn loans_of(&mut self, applicant: &Applicant<'_>) -> Vec<Held> {
        let loans = self.queued_as(applicant).map(|queued| queued.loans.clone()).unwrap_or_default();
        let first_needs = applicant.needs.list.iter().take(loans.len()).map(|need| &need.throttle);
        if loans.is_empty()
            || self.setting != Setting::Alone && loans.iter().map(|(throttle, _)| throttle).eq(first_needs)
        {
            return loans;
        }
        self.stand(applicant.thread, None);
        Vec::new()
    }

    fn queued_as(&self, applicant: &Applicant<'_>) -> Option<&Queued> {
        let queued = self.machine.queued(applicant.thread)?;
        ((queued.instance, queued.undo) == (applicant.instance, applicant.undo)).then_some(queued)
    }

    pub(super) fn admit(
        &mut self,
        applicant: &Applicant<'_>,
        permits: &mut dyn Permits,
    ) -> Result<Admission, Blocked> {
        let Applicant { thread, undo, needs, .. } = *applicant;
        let queued = self.queued_as(applicant);
        let has_no_offer = |queued: &Queued| permits.is_shut() || !permits.has(thread, &queued.throttle);
        if queued.is_some_and(|queued| !queued.is_granted() && has_no_offer(queued)) {
            self.decided.still_queued.insert(thread);
            return Ok(Admission::Queued);
        }
        if permits.is_shut() {
            return Ok(Admission::Shut);
        }
        if queued.is_none() {
            // Any that it has were for other work, and perhaps under another key.
            permits.give_back(thread, &|_| false);
        }
        let loans = self.loans_of(applicant);
        let is_among = |count: usize, throttle: &Address| {
            needs.list[..count].iter().any(|need| need.throttle == *throttle)
        };
        for (taken, need) in needs.list.iter().enumerate().skip(loans.len()) {
            if permits.has(thread, &need.throttle) {
                continue;
            }
            let key = self.look_for(thread, need.key.as_ref())?.unwrap_or_default();
            let key = Arc::from(&key[..key.floor_char_boundary(KEY_BYTES)]);
            if !permits.take(thread, &need.throttle, &key, undo) {
                // To wait with a later permit in hand could deadlock.
                permits.give_back(thread, &|throttle| is_among(taken, throttle));
                return self.queue(applicant, (need.throttle.clone(), key), loans, permits);
            }
        }
        let (all_steps, saga) = permits.of_all_steps();
        if thread != WHOLE_RUN && !permits.has(thread, all_steps) {
            let (all_steps, saga) = (all_steps.clone(), saga.clone());
            // A permit of a throttle that this build's step no longer takes is not needed.
            permits.give_back(thread, &|throttle| is_among(needs.list.len(), throttle));
            if !permits.take(thread, &all_steps, &saga, undo) {
                return self.queue(applicant, (all_steps, saga), loans, permits);
            }
        }
        // Loans are known to their throttles by the serial that they were waited for under.
        let lent_under = self.queued_as(applicant).filter(|_| !loans.is_empty()).map(|queued| queued.serial);
        let held = if loans.is_empty() { permits.to_store(thread) } else { loans };
        let holding = (!held.is_empty()).then(|| {
            let serial = lent_under.unwrap_or_else(|| permits.next_arrival(self.now()).0);
            Standing::Holding(Holding { permits: held, serial, since: self.now() })
        });
        self.stand(thread, holding);
        Ok(Admission::Admitted)
    }

    /// A thread that moves from one queue to the next keeps its rank.
    fn queue(
        &mut self,
        applicant: &Applicant<'_>,
        (throttle, key): Held,
        loans: Vec<Held>,
        permits: &dyn Permits,
    ) -> Result<Admission, Blocked> {
        let Applicant { thread, instance, undo, needs } = *applicant;
        let (serial, rank) = match self.queued_as(applicant) {
            Some(earlier) => (earlier.serial, earlier.rank),
            None => {
                let head_start: Option<Duration> = self.look_for(thread, needs.head_start.as_ref())?;
                let (serial, arrival) = permits.next_arrival(self.now());
                (serial, arrival - head_start.unwrap_or_default())
            }
        };
        let queued = Queued { throttle, key, instance, undo, rank, serial, since: self.now(), loans };
        self.stand(thread, Some(Standing::Queued(Box::new(queued))));
        self.decided.still_queued.insert(thread);
        Ok(Admission::Queued)
    }

    /// Runs a throttle's closure on the thread's data, or for a whole run on its input.
    fn look_for<T>(&self, thread: ThreadId, look: Option<&Look<T>>) -> Result<Option<T>, Blocked> {
        let Some(look) = look else { return Ok(None) };
        let (name, value): (&str, &Payload) = match self.machine.threads.get(&thread) {
            Some(at) => (self.name(thread), self.machine.data(at).unwrap_or(self.machine.root_data())),
            None => ("the throttles of the run", &self.machine.identity.input),
        };
        guarded(name, || look(value, self.limits)).map(Some)
    }

    /// Leaves each queue that the last round of advancing did not ask to stay in, and lets go of the
    /// permits of whatever has ended. However a thread comes to stop, this is how its rows go.
    pub(crate) fn leave_throttles(&mut self, saw_every_thread: bool) {
        let machine = &*self.machine;
        let is_current = |thread: &ThreadId, standing: &Standing| match standing {
            Standing::Unadmitted => machine.mode == Mode::Forward,
            Standing::Queued(_) => !saw_every_thread || self.decided.still_queued.contains(thread),
            Standing::Holding(_) if *thread == WHOLE_RUN => machine.finished_at().is_none(),
            Standing::Holding(_) => machine.threads.get(thread).is_some_and(|thread| {
                machine.is_step(thread) && thread.work.as_ref().is_some_and(|work| work.flight.is_some())
            }),
        };
        let over = machine.standings.iter().filter(|(thread, standing)| !is_current(thread, standing));
        for thread in Vec::from_iter(over.map(|(thread, _)| *thread)) {
            let is_yet_to_begin = thread == WHOLE_RUN && self.machine.mode == Mode::Forward;
            self.stand(thread, is_yet_to_begin.then_some(Standing::Unadmitted));
        }
    }
}
