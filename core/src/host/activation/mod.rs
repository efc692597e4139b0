//! The driver of one address: recover, then decide, commit and release until it is idle.

mod state;

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::batch::{Batch, Live, Origin, Pending};
use super::mailbox::Mailbox;
use super::registry::Registry;
use super::tasks::Tasks;
use super::turn::Flow;
use super::{Behavior, Host, Input, Lifecycle, store_backoff};
use crate::message::Content;
use crate::store::StoreError;
use crate::{Address, Error, panic};

/// Failed recoveries after which an address that nothing waits for leaves memory.
const TRIES_FOR_NOBODY: u32 = 8;
/// How long calls wait for a reload that waits for a step.
const JOIN_PATIENCE: Duration = Duration::from_secs(30);
const TIMERS_PER_BATCH: usize = 1024;

pub(super) struct Activation {
    host: Arc<Host>,
    registry: Arc<Registry>,
    address: Address,
    mailbox: Arc<Mailbox>,
    /// Inputs that are out of the mailbox and not yet decided. Only commands outlive a reload.
    queue: VecDeque<Pending>,
    tasks: Tasks,
    waits: Tasks,
    /// Whether a recovery has succeeded.
    has_lived: bool,
    /// Failures of the store in a row.
    failures: u32,
    /// Reloads that piped commands have caused.
    pipe_failures: u32,
    /// Set while the behaviour is a stand-in.
    broken_until: Option<Instant>,
    /// The scheduler may have gone past a timer that is still set. If that is no longer due, since
    /// the clock went back, the scheduler has to be told of it again.
    passed_by: bool,
}

/// Why a recovered state is given up.
enum End {
    /// The mailbox is out of the registry.
    Retired,
    Stopped,
    Reload,
    /// A piped command spoilt it, so the reload comes after a pause.
    PipeFailed,
    /// The store failed, so memory may be ahead of it.
    Failed,
    /// The behaviour could not handle `RecoveryCompleted`.
    Broken(Error),
}

impl Activation {
    pub(super) fn new(
        host: Arc<Host>,
        registry: Arc<Registry>,
        address: Address,
        mailbox: Arc<Mailbox>,
    ) -> Self {
        let (tasks, waits) = Default::default();
        Self {
            host,
            registry,
            address,
            mailbox,
            queue: VecDeque::new(),
            tasks,
            waits,
            has_lived: false,
            failures: 0,
            pipe_failures: 0,
            broken_until: None,
            passed_by: false,
        }
    }

    pub(super) async fn run(mut self) {
        let mut breakage = None;
        loop {
            // A state's `Drop`, a clock and a store are the application's code too.
            let end = panic::catch_async(self.live(breakage.take())).await;
            match end.unwrap_or_else(|message| self.panicked(message)) {
                End::Retired => return,
                End::Stopped
                    if self.queue.is_empty()
                        && self.tasks.is_empty()
                        && self.registry.retire(&self.address) =>
                {
                    return;
                }
                End::Stopped | End::Reload => {}
                End::PipeFailed => {
                    self.pipe_failures = self.pipe_failures.saturating_add(1);
                    let _ = Box::pin(self.host.while_open(sleep(store_backoff(self.pipe_failures)))).await;
                }
                End::Broken(error) => breakage = Some(error),
                End::Failed if self.host.is_closing() => {
                    self.queue.drain(..).for_each(|pending| pending.abandon(&Error::ShuttingDown));
                    return self.mailbox.close(&Error::ShuttingDown);
                }
                End::Failed => {
                    self.failures = self.failures.saturating_add(1);
                    // With nothing of its own to finish, it is there only for its callers.
                    if !self.has_lived
                        && self.failures > TRIES_FOR_NOBODY
                        && self.registry.retire(&self.address)
                    {
                        return;
                    }
                    let _ = Box::pin(self.host.while_open(sleep(store_backoff(self.failures)))).await;
                }
            }
            Box::pin(self.join_tasks()).await;
        }
    }

    /// From one recovery until its state is given up.
    async fn live(&mut self, breakage: Option<Error>) -> End {
        // Boxed, so that an activation that is only waiting does not carry its size.
        match Box::pin(self.recover(breakage)).await {
            Ok(mut live) => {
                self.has_lived = true;
                let end = self.serve(&mut live).await;
                self.discard(live, &end);
                end
            }
            Err(error) => {
                let _ = self.host.first_failure.set(error.clone());
                self.fail(&error)
            }
        }
    }

    /// Tells whoever waits that the address cannot be served for now.
    fn fail(&mut self, error: &Error) -> End {
        tracing::warn!(address = %self.address, %error, "it cannot be served, and is tried again");
        for pending in std::mem::take(&mut self.queue) {
            match pending.origin {
                Origin::Pipe => self.queue.push_back(pending),
                _ => pending.abandon(error),
            }
        }
        self.mailbox.fail_calls(error);
        // Kept, they would in the end stop the waking of every other address.
        self.passed_by |= !std::mem::take(&mut self.mailbox.lock().tickets).is_empty();
        End::Failed
    }

    fn panicked(&mut self, message: String) -> End {
        if self.mailbox.lock().retired {
            tracing::error!(address = %self.address, message, "dropping its state panicked");
            return End::Retired;
        }
        self.waits.abort();
        self.passed_by = true;
        self.mailbox.lock().mail = true;
        self.fail(&Error::panicked(&self.address, message))
    }

    /// A step must not run twice at once, so the old attempt ends before its state is rebuilt.
    async fn join_tasks(&mut self) {
        while !self.tasks.is_empty() && !self.registry.tasks_outlive_reloads {
            match self.host.grace_over.run_until_cancelled(timeout(JOIN_PATIENCE, self.tasks.next())).await {
                None => self.tasks.abort(),
                Some(Ok(_)) => {}
                // The step may itself be one of the callers.
                Some(Err(_)) => {
                    let detail = "after a failed write, it waits for a running step to end; try again later";
                    let place = self.address.to_string();
                    self.fail(&StoreError::Unavailable { place, detail: detail.to_owned() }.into());
                }
            }
        }
    }

    async fn serve(&mut self, live: &mut Live) -> End {
        loop {
            if self.broken_until.is_some_and(|until| until <= Instant::now()) {
                return End::Reload;
            }
            if let Err(end) = self.work(live).await {
                return end;
            }
            if let Err(end) = self.wait(live).await {
                return end;
            }
        }
    }

    /// Decides on all that is waiting, commits once, and releases the results.
    async fn work(&mut self, live: &mut Live) -> Result<(), End> {
        let recovering =
            self.queue.front().is_some_and(|first| matches!(first.input, Input::RecoveryCompleted));
        // Held until the commit, which paces whoever wakes many.
        let tickets = {
            let mut queue = self.mailbox.lock();
            queue.nudged = false;
            live.inbox.unread |= std::mem::take(&mut queue.mail);
            std::mem::take(&mut queue.tickets)
        };
        self.passed_by |= !tickets.is_empty();
        let now = self.gather(live, recovering).await.map_err(|error| self.fail(&error.into()))?;

        let mut batch = Batch::new(&self.host, &self.address, live, &mut self.queue, now, self.tasks.len());
        let mut unreadable = false;
        while let Some(pending) = batch.next() {
            let found = match batch.lookup(&pending) {
                Some(key) => Box::pin(self.host.reader().row(&key)).await,
                None => Ok(None),
            };
            match found {
                Ok(found) => batch.decide(pending, found),
                Err(error) => {
                    pending.abandon(&error.into());
                    unreadable = true;
                    break;
                }
            }
            if recovering && batch.release.fault.is_some() {
                break;
            }
        }
        let (commit, release) = batch.finish();

        if let Some(stored) = commit.map(|commit| self.host.committer.submit(commit))
            && let Err(error) = stored.await
        {
            release.replies.into_iter().for_each(|(responder, _)| drop(responder.send(Err(error.clone()))));
            notify(&mut *live.behavior, Lifecycle::WriteFailed(error));
            return Err(End::Failed);
        }
        if let Err(message) = panic::catch(|| live.behavior.committed()) {
            tracing::error!(address = %self.address, message, "code that ran after a commit panicked");
        }
        self.host
            .surroundings
            .interceptor
            .iter()
            .for_each(|intercept| release.intercepted.iter().for_each(&**intercept));
        release.replies.into_iter().for_each(|(responder, reply)| drop(responder.send(reply)));
        let result = self.tasks.start_all(release.tasks);
        self.queue.extend(result.map(|result| Pending::result(result, self.registry.tasks_outlive_reloads)));
        self.waits.spawn_all(release.waits);
        if release.rewind_inbox {
            live.inbox.rewind();
        }
        self.failures = if unreadable { self.failures } else { 0 };
        match (release.fault, release.flow) {
            _ if unreadable => Err(End::Failed),
            (Some(error), _) if recovering => Err(End::Broken(Error::recovery(&self.address, error))),
            (_, Flow::Continue | Flow::Commit) => Ok(()),
            (_, Flow::Reload) if release.pipe_failed && !self.host.is_closing() => Err(End::PipeFailed),
            (_, Flow::Reload) => Err(End::Reload),
            (_, Flow::Stop | Flow::Purge) => Err(End::Stopped),
        }
    }

    /// Queues results, due timers, messages and calls, and returns the time to decide them at.
    async fn gather(&mut self, live: &mut Live, recovering: bool) -> Result<crate::Timestamp, StoreError> {
        let (host, clock) = (&*self.host, &self.host.surroundings.clock);
        self.queue.extend(
            self.tasks
                .finished()
                .chain(self.waits.finished())
                .map(|result| Pending::result(result, self.registry.tasks_outlive_reloads)),
        );
        // Taking more while some are left over would let the queue grow without bound.
        if self.queue.iter().any(|pending| !pending.is_within()) && !recovering {
            return Ok(clock.now());
        }
        let open = !host.is_closing();
        let mut mail = Vec::new();
        if open && (live.inbox.unread || live.inbox.retry_at.is_some()) {
            mail = Box::pin(live.inbox.pull(host.reader(), &self.address, host.epoch, clock.now())).await?;
        }
        let calls =
            if self.queue.iter().any(Pending::is_call) { VecDeque::new() } else { self.mailbox.take_calls() };
        let now = clock.now();
        // Orders go first, so that one to cancel a timer or a message is in time.
        let orders = mail.extract_if(.., |(_, mail)| matches!(mail.letter.content, Content::Order(_)));
        self.queue.extend(orders.map(|(key, mail)| Pending::mail(key, mail)));
        for _ in 0..if open { TIMERS_PER_BATCH } else { 0 } {
            let Some(id) = live.timers.take_due(now) else { break };
            let Some(timer) = live.timers.get(&id) else { continue };
            metrics::histogram!("redrive_timer_lateness_seconds").record(now.since(timer.next_try()));
            self.queue.push_back(Pending::timer(id, timer));
        }
        self.queue.extend(mail.into_iter().map(|(key, mail)| Pending::mail(key, mail)));
        self.queue.extend(calls.into_iter().map(Pending::call));
        Ok(now)
    }

    /// Returns when there is something to decide.
    async fn wait(&mut self, live: &mut Live) -> Result<(), End> {
        loop {
            let closing = self.host.is_closing();
            let (has_work, retired) = {
                let queue = self.mailbox.lock();
                (queue.has_work(), queue.retired)
            };
            if retired {
                return Err(End::Retired);
            }
            let due = || live.timers.earliest().is_some_and(|due| due <= self.host.surroundings.clock.now());
            if has_work || !self.queue.is_empty() || !closing && (live.inbox.unread || due()) {
                tokio::task::consume_budget().await;
                return Ok(());
            }
            if std::mem::take(&mut self.passed_by) {
                live.timers.earliest().inspect(|due| self.host.alarm.set(*due));
            }
            if closing {
                self.waits.abort();
            }
            let occupied = !live.stash.is_empty() || live.inbox.retry_at.is_some() || live.behavior.pinned();
            let idle = self.tasks.is_empty() && self.waits.is_empty() && (closing || !occupied);
            let brief = closing || self.registry.passivation.idle.is_zero();
            if idle && brief && self.registry.retire(&self.address) {
                return Err(End::Retired);
            }
            if idle && !brief {
                Box::pin(self.rest()).await;
                continue;
            }
            let retry_at = live.inbox.retry_at.filter(|_| !closing);
            let (host, bell) = (&*self.host, &self.mailbox.bell);
            let retry = async {
                match retry_at {
                    Some(retry_at) => host.surroundings.clock.sleep_until(retry_at).await,
                    None => pending().await,
                }
            };
            let result = tokio::select! {
                biased;
                result = self.tasks.next() => result,
                result = self.waits.next() => result,
                () = bell.notified() => None,
                () = retry => return Ok(()),
                () = async { Box::pin(host.grace_over.cancelled()).await }, if closing && !idle => {
                    self.tasks.abort();
                    self.queue.push_back(Pending::within(Input::Interrupted));
                    None
                }
            };
            self.queue
                .extend(result.map(|result| Pending::result(result, self.registry.tasks_outlive_reloads)));
        }
    }

    /// Stays in memory until something comes, the idle time is up, or the type needs the room.
    async fn rest(&mut self) {
        let number = self.registry.rest(&self.address);
        let roused = timeout(self.registry.passivation.idle, self.mailbox.bell.notified()).await.is_ok();
        self.registry.resume(number);
        if !roused && !self.mailbox.lock().retired {
            self.registry.retire(&self.address);
        }
    }
}

fn notify(behavior: &mut dyn Behavior, event: Lifecycle) {
    if let Err(message) = panic::catch(|| behavior.notify(event)) {
        tracing::error!(message, "a lifecycle hook panicked");
    }
}
