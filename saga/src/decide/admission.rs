//! Taking the permits of a step or a run, and queueing for the first that is not free.

use std::sync::Arc;
use std::time::Duration;

use redrive_core::store::RowChange;
use redrive_core::{Address, Payload, Timestamp};

use super::{Blocked, Decider, guarded};
use crate::machine::Mode;
use crate::plan::code::Look;
use crate::plan::throttle::Needs;
use crate::stored::instance::Instance;
use crate::stored::journal::{Entry, ThreadId};
use crate::stored::throttle::{Holding, Queued, Serial, Standing, WHOLE_RUN};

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
    fn to_store(&self, thread: ThreadId) -> Vec<(Address, Arc<str>)>;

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
        self.record(Entry::Standing { thread, standing });
    }

    pub(super) fn admit(
        &mut self,
        applicant: &Applicant<'_>,
        permits: &mut dyn Permits,
    ) -> Result<Admission, Blocked> {
        let Applicant { thread, instance, undo, needs } = *applicant;
        let queued =
            self.machine.queued(thread).filter(|queued| (queued.instance, queued.undo) == (instance, undo));
        if queued.is_some_and(|queued| permits.is_shut() || !permits.has(thread, &queued.throttle)) {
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
        let is_among = |count: usize, throttle: &Address| {
            needs.list[..count].iter().any(|need| need.throttle == *throttle)
        };
        for (taken, need) in needs.list.iter().enumerate() {
            if permits.has(thread, &need.throttle) {
                continue;
            }
            let key = self.look_for(thread, need.key.as_ref())?.unwrap_or_default();
            let key = Arc::from(&key[..key.floor_char_boundary(KEY_BYTES)]);
            if !permits.take(thread, &need.throttle, &key, undo) {
                // To wait with a later permit in hand could deadlock.
                permits.give_back(thread, &|throttle| is_among(taken, throttle));
                return self.queue(applicant, need.throttle.clone(), key, permits);
            }
        }
        let (all_steps, saga) = permits.of_all_steps();
        if thread != WHOLE_RUN && !permits.has(thread, all_steps) {
            let (all_steps, saga) = (all_steps.clone(), saga.clone());
            // A permit of a throttle that this build's step no longer takes is not needed.
            permits.give_back(thread, &|throttle| is_among(needs.list.len(), throttle));
            if !permits.take(thread, &all_steps, &saga, undo) {
                return self.queue(applicant, all_steps, saga, permits);
            }
        }
        let held = permits.to_store(thread);
        let holding = (!held.is_empty()).then(|| {
            Standing::Holding(Holding {
                permits: held,
                serial: permits.next_arrival(self.now()).0,
                since: self.now(),
            })
        });
        self.stand(thread, holding);
        Ok(Admission::Admitted)
    }

    /// A thread that moves from one queue to the next keeps its rank.
    fn queue(
        &mut self,
        applicant: &Applicant<'_>,
        throttle: Address,
        key: Arc<str>,
        permits: &dyn Permits,
    ) -> Result<Admission, Blocked> {
        let Applicant { thread, instance, undo, needs } = *applicant;
        let earlier =
            self.machine.queued(thread).filter(|queued| (queued.instance, queued.undo) == (instance, undo));
        let (serial, rank) = match earlier {
            Some(earlier) => (earlier.serial, earlier.rank),
            None => {
                let head_start: Option<Duration> = self.look_for(thread, needs.head_start.as_ref())?;
                let (serial, arrival) = permits.next_arrival(self.now());
                (serial, arrival - head_start.unwrap_or_default())
            }
        };
        let queued = Queued { throttle, key, instance, undo, rank, serial, since: self.now() };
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
