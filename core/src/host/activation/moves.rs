//! Making the moves that [`State::next_move`] names. All of an activation's I/O after its recovery is here.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use super::batch::{Batch, Decided, Release};
use super::mailbox::{Ticket, Wake};
use super::next::{Move, Queue, Round, State};
use super::pending::{Input, Pending};
use super::tasks::Tasks;
use super::{Activation, End, Live};
use crate::host::behavior::{Flow, Lifecycle};
use crate::host::shared::{Grip, Stage, telemetry};
use crate::message::Body;
use crate::store::Marks;
use crate::{Error, Timestamp, panic, rows};

const TIMERS_PER_ROUND: usize = 1024;
/// How long a behaviour rests that does so only because it is large.
const LARGE_IDLE: Duration = Duration::from_mins(10);

/// What the present round has come by so far.
#[derive(Default)]
struct RoundSoFar {
    /// The instant at which timers were found due. They are decided on at the same one.
    pulled_at: Option<Timestamp>,
    decided: Option<Box<Decided>>,
    /// Held until the commit, which paces whoever wakes many.
    tickets: Vec<Ticket>,
    /// Its place among the node's rounds.
    place: Option<OwnedSemaphorePermit>,
}

impl Activation {
    /// Makes moves until the state is given up.
    pub(super) async fn serve(&mut self, live: &mut Live) -> End {
        let mut so_far = RoundSoFar::default();
        loop {
            let made = match self.state(live, &so_far).next_move() {
                Move::Pull => self.pull(live, &mut so_far).await,
                Move::Decide => self.decide(live, &mut so_far).await,
                Move::Commit => self.commit(live, std::mem::take(&mut so_far)).await,
                Move::Reload => Err(End::Reload),
                Move::CutOff => {
                    self.cut_off_tasks();
                    Ok(())
                }
                Move::Sleep { until } => {
                    self.sleep(live, until).await;
                    Ok(())
                }
                Move::Rest => Box::pin(self.rest(live)).await,
                Move::Retire => self.leave(live).await,
                Move::Part => self.leave_for_another_node(live).await,
            };
            if let Err(end) = made {
                return end;
            }
        }
    }

    fn now(&self) -> Timestamp {
        self.registry.term.resources.surroundings.clock.now()
    }

    fn is_first_round(&self) -> bool {
        self.queue.front().is_some_and(|first| matches!(first.input, Input::Recovered))
    }

    fn state(&self, live: &Live, so_far: &RoundSoFar) -> State {
        let round = match so_far {
            RoundSoFar { decided: Some(_), .. } => Round::Decided,
            RoundSoFar { pulled_at: Some(_), .. } => Round::Pulled,
            _ => Round::NotBegun,
        };
        let queue = if self.queue.is_empty() {
            Queue::Empty
        } else if self.is_first_round() || !self.queue.iter().any(Pending::is_from_outside) {
            Queue::Fresh
        } else {
            Queue::LeftOver
        };
        let next_due = live.timers.earliest().into_iter().chain(live.inbox.retry_at()).min();
        State {
            stage: self.registry.term.stage(),
            grip: self.holding.grip(),
            round,
            queue,
            is_called: self.mailbox.lock().is_called(),
            has_stored_work: live.inbox.has_unread() || next_due.is_some_and(|due| due <= self.now()),
            retry_at: live.inbox.retry_at(),
            has_tasks: !self.tasks.is_empty(),
            has_only_results: self.queue.iter().all(Pending::is_from_task),
            holds_up_move: live.behavior.as_ref().is_ok_and(|behavior| behavior.holds_up_move()),
            is_pinned: !live.waits.is_empty()
                || !live.stash.is_empty()
                || live.behavior.as_ref().is_ok_and(|behavior| behavior.is_pinned()),
            is_stale: live.behavior.as_ref().is_err_and(|broken| broken.stale_at <= Instant::now()),
            lingers: !self.registry.passivation.idle.is_zero() || live.bytes_worth_keeping().is_some(),
        }
    }

    fn take_results(&mut self, live: &mut Live) {
        self.queue.extend(self.tasks.finished().map(Pending::of_task));
        self.queue.extend(live.waits.finished().map(Pending::of_wait));
    }

    /// Queues results, orders, due timers, messages and calls, in that order.
    async fn pull(&mut self, live: &mut Live, so_far: &mut RoundSoFar) -> Result<(), End> {
        // Rounds that store nothing never wait, and must not keep the thread.
        tokio::task::consume_budget().await;
        let wake = {
            let mut contents = self.mailbox.lock();
            so_far.tickets = std::mem::take(&mut contents.tickets);
            contents.wake.take()
        };
        if wake == Some(Wake::ForMessages) {
            live.inbox.expect_more();
        }
        self.take_results(live);
        let is_serving = self.registry.term.stage() == Stage::Serving && self.holding.grip() == Grip::Held;
        let mut messages = Vec::new();
        if is_serving && (live.inbox.has_unread() || live.inbox.retry_at().is_some()) {
            let pulled =
                Box::pin(live.inbox.pull(&self.registry.term, self.holding.epoch, &self.address)).await;
            messages = pulled.map_err(|error| self.fail(error.into()))?;
        }
        // Calls that outlived a reload still take up the mailbox's room.
        let has_room = !self.queue.iter().any(Pending::is_from_caller);
        let calls = if has_room { self.mailbox.take_calls() } else { Default::default() };
        let now = self.now();

        // Instructions go first, so that one to cancel a timer or a message is in time.
        let instructions =
            messages.extract_if(.., |(_, stored)| matches!(stored.message.body, Body::Instruction(_)));
        self.queue.extend(instructions.map(|(key, stored)| Pending::of_inbox(key, stored)));
        if is_serving {
            self.queue_due_timers(live, now);
        }
        self.queue.extend(messages.into_iter().map(|(key, stored)| Pending::of_inbox(key, stored)));
        self.queue.extend(calls);
        so_far.pulled_at = Some(now);
        Ok(())
    }

    fn queue_due_timers(&mut self, live: &mut Live, now: Timestamp) {
        for _ in 0..TIMERS_PER_ROUND {
            let Some(id) = live.timers.take_due(now) else { break };
            let Some(timer) = live.timers.get(&id) else { continue };
            telemetry::record_timer_lateness(now.since(timer.next_try()));
            self.queue.push_back(Pending::of_timer(id, timer));
        }
    }

    /// Waits for room among the node's rounds. A reader does not, so that it is served while commits are held up.
    async fn take_place(&mut self, marks: Marks, so_far: &mut RoundSoFar) {
        let drives_again = self.is_first_round() && marks.contains(Marks::UNCONFIRMED);
        if !drives_again && self.queue.iter().all(Pending::only_looks) {
            return;
        }
        let rounds = &self.registry.term.resources.rounds;
        so_far.place = rounds.clone().try_acquire_owned().ok();
        if so_far.place.is_none() {
            so_far.place = Box::pin(rounds.clone().acquire_owned()).await.ok();
            so_far.pulled_at = so_far.pulled_at.max(Some(self.now()));
        }
    }

    async fn decide(&mut self, live: &mut Live, so_far: &mut RoundSoFar) -> Result<(), End> {
        self.take_place(live.marks, so_far).await;
        let now = so_far.pulled_at.unwrap_or_else(|| self.now());
        let (term, is_first_round) = (&*self.registry.term, self.is_first_round());
        let mut batch =
            Batch::new(term, self.holding.epoch, &self.address, live, &mut self.queue, now, self.tasks.len());
        let (mut looked_up, mut decided) = (BTreeMap::new(), 0);
        while let Some(pending) = batch.next() {
            let key = batch.lookup(&pending);
            if let Some(key) = key.as_ref().filter(|key| !looked_up.contains_key(*key)) {
                let ahead = batch.queue.iter().take(self.read_ahead.max(decided));
                let keys = ahead.filter_map(|later| batch.lookup(later)).chain([key.clone()]).collect();
                looked_up = Box::pin(rows::read_each(term.resources.reader(), keys)).await;
            }
            batch.decide(pending, key.map_or(Ok(None), |key| looked_up[&key].clone()));
            decided += 1;
            if is_first_round && batch.release.host_failure.is_some() {
                break;
            }
        }
        // What was read for inputs that are left over is wasted, since the commit may change it.
        self.read_ahead = if batch.queue.is_empty() { usize::MAX } else { decided };
        so_far.decided = Some(Box::new(batch.finish(is_first_round)));
        Ok(())
    }

    async fn commit(&mut self, live: &mut Live, so_far: RoundSoFar) -> Result<(), End> {
        let RoundSoFar { decided: Some(mut decided), tickets: _held, place: _kept, .. } = so_far else {
            return Ok(());
        };
        let term = &self.registry.term;
        if let Some(stored) =
            decided.commit.take().map(|commit| term.resources.commits.submit(term.epoch, commit))
            && let Err(error) = stored.await
        {
            for (responder, _) in decided.release.replies {
                let _ = responder.send(Err(error.clone()));
            }
            self.owes_result |= decided.release.has_task_results;
            live.notify(Lifecycle::WriteFailed(error.clone()));
            return Err(End::StoreFailed(Box::new(error)));
        }
        self.owes_result = false;
        self.release(live, decided.release)
    }

    /// Lets go what was held back for the commit, and says whether the state goes on.
    fn release(&mut self, live: &mut Live, release: Release) -> Result<(), End> {
        let term = &self.registry.term;
        if let Ok(behavior) = &mut live.behavior
            && let Err(message) = panic::catch(|| behavior.committed())
        {
            tracing::error!(address = %self.address, message, "code that ran after a commit panicked");
        }
        if let Some(intercept) = &term.resources.surroundings.interceptor {
            release.intercepted.iter().for_each(&**intercept);
        }
        for (responder, reply) in release.replies {
            let _ = responder.send(reply);
        }
        self.queue.extend(self.tasks.start_all(release.tasks, term).map(Pending::of_task));
        live.waits.spawn_all(release.waits, term);
        if let Some(error) = release.unreadable {
            return Err(End::StoreFailed(error));
        }
        self.store_failures = 0;
        match (release.host_failure, release.flow) {
            (Some(error), _) if release.is_first_round => {
                Err(End::Broken(Box::new(Error::recovery(&self.address, error))))
            }
            (_, Flow::Continue | Flow::Commit) => Ok(()),
            (_, Flow::Reload) if release.task_failed && term.stage() == Stage::Serving => {
                Err(End::TaskFailed)
            }
            (_, Flow::Reload) => Err(End::Reload),
            (_, Flow::Stop | Flow::Purge) => Err(End::Stopped),
        }
    }

    fn cut_off_tasks(&mut self) {
        self.queue.extend(self.tasks.finished().map(Pending::of_task));
        self.tasks = Tasks::default();
        self.queue.push_back(Pending::of_host(Input::TasksCutOff));
    }

    /// Hands its timers to the scheduler, as it must whenever it stops looking at them itself.
    fn report_timers(&self, live: &Live) {
        if let Some(due) = live.timers.earliest() {
            self.registry.term.alarm.report(due);
        }
    }

    async fn sleep(&mut self, live: &mut Live, until: Option<Timestamp>) {
        self.report_timers(live);
        let clock = &self.registry.term.resources.surroundings.clock;
        let retry = async {
            match until {
                Some(until) => clock.sleep_until(until).await,
                None => pending().await,
            }
        };
        let result = tokio::select! {
            biased;
            result = self.tasks.next() => result.map(Pending::of_task),
            result = live.waits.next() => result.map(Pending::of_wait),
            () = self.mailbox.bell.notified() => None,
            () = retry => None,
        };
        self.queue.extend(result);
    }

    async fn rest(&mut self, live: &mut Live) -> Result<(), End> {
        self.report_timers(live);
        let bytes = live.bytes_worth_keeping();
        let idle = bytes.map_or(self.registry.passivation.idle, |_| LARGE_IDLE);
        let number = self.registry.begin_rest(&self.address, bytes.unwrap_or(0));
        let was_rung = timeout(idle, self.mailbox.bell.notified()).await.is_ok();
        self.registry.end_rest(number);
        let was_evicted = self.mailbox.lock().retired;
        if was_evicted || (!was_rung && self.retire()) { Err(End::Retired) } else { Ok(()) }
    }

    async fn leave_for_another_node(&mut self, live: &mut Live) -> Result<(), End> {
        if self.registry.retire(&self.address) {
            self.part(Some(live));
            return Err(End::Retired);
        }
        self.mailbox.bell.notified().await;
        Ok(())
    }

    async fn leave(&mut self, live: &mut Live) -> Result<(), End> {
        self.report_timers(live);
        if self.retire() {
            return Err(End::Retired);
        }
        // Something has come, or a sender that waits for room is about to bring it.
        self.mailbox.bell.notified().await;
        Ok(())
    }
}
