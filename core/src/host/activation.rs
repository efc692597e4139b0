//! The driver of one address: recover, then decide, commit and release until it is idle.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::batch::{Batch, Live, Pending};
use super::behavior::Broken;
use super::inbox::Inbox;
use super::mailbox::Mailbox;
use super::registry::Registry;
use super::tasks::Tasks;
use super::timers::Timers;
use super::turn::Flow;
use super::{Behavior, Host, Input, Lifecycle, Note, replay, store_backoff};
use crate::message::Content;
use crate::store::{Head, StoreError};
use crate::{Address, Error, panic};

/// How long a failed recovery answers for the address before it is tried again.
const BROKEN_FOR: Duration = Duration::from_secs(1);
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
            failures: 0,
            pipe_failures: 0,
            broken_until: None,
            passed_by: false,
        }
    }

    pub(super) async fn run(mut self) {
        let mut breakage = None;
        loop {
            // Boxed, so that an activation that is only waiting does not carry its size.
            let end = match Box::pin(self.recover(breakage.take())).await {
                Ok(mut live) => {
                    let end = self.serve(&mut live).await;
                    self.discard(live, &end);
                    end
                }
                Err(error) => {
                    tracing::warn!(address = %self.address, %error, "recovery failed");
                    let _ = self.host.first_failure.set(error.clone());
                    self.queue.drain(..).for_each(|pending| pending.abandon(&error));
                    self.mailbox.take_calls().into_iter().for_each(|call| call.fail(&error));
                    End::Failed
                }
            };
            match end {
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
                    self.failures += 1;
                    let _ = Box::pin(self.host.while_open(sleep(store_backoff(self.failures)))).await;
                }
            }
            Box::pin(self.join_tasks()).await;
        }
    }

    /// A step must not run twice at once, so the old attempt ends before its state is rebuilt.
    async fn join_tasks(&mut self) {
        while !self.tasks.is_empty() && !self.registry.tasks_outlive_reloads {
            if self.host.grace_over.run_until_cancelled(self.tasks.next()).await.is_none() {
                self.tasks.abort();
            }
        }
    }

    /// Fails only for a reason that may pass. For any other, the behaviour is a stand-in.
    async fn recover(&mut self, breakage: Option<Error>) -> Result<Live, Error> {
        let (host, address) = (&*self.host, &self.address);
        let created = match (breakage, &self.registry.factory) {
            (Some(error), _) => Err(error),
            (None, None) => Err(Error::not_registered(address.kind())),
            (None, Some(factory)) => panic::catch(|| factory.create(address))
                .map_err(|message| Error::Panicked { address: address.clone(), message }),
        };
        let (mut behavior, mut breakage): (Box<dyn Behavior>, _) = match created {
            Ok(behavior) => (behavior, None),
            Err(error) => (Box::new(Broken(error.clone())), Some(error)),
        };
        let limit = behavior.recovery().timeout;
        let late = |_| {
            let detail = format!(
                "the recovery of {address} took longer than {limit:?}; check the disk, take snapshots more often, or raise `recovery_timeout`"
            );
            Error::Store(StoreError::Unavailable { place: "the store".to_owned(), detail })
        };
        let read = async {
            let Some(head) = timeout(limit, host.reader().head(address)).await.map_err(late)?? else {
                return Ok((Head::default(), Note::default(), Timers::default(), 0));
            };
            let _permit = host.recoveries.acquire().await;
            let rebuild = Box::pin(async {
                let note = Note::of(&head)?;
                let timers = if note.has_timers {
                    Timers::load(host.reader(), address).await?
                } else {
                    Timers::default()
                };
                let replayed = match &breakage {
                    None => replay(host.reader(), address, &head, &mut *behavior).await,
                    Some(error) => Err(error.clone()),
                };
                match replayed {
                    Err(Error::Store(cause)) if !matches!(cause, StoreError::Damaged { .. }) => {
                        Err(Error::Store(cause))
                    }
                    replayed => {
                        breakage = replayed.clone().err();
                        Ok((head, note, timers, replayed.unwrap_or(0)))
                    }
                }
            });
            timeout(limit, rebuild).await.map_err(late)?
        };
        let recovered: Result<_, Error> = read.await;
        if let Some(error) = recovered.as_ref().err().or(breakage.as_ref()) {
            notify(&mut *behavior, Lifecycle::RecoveryFailed(error.clone()));
        }
        let (head, note, timers, replayed) = recovered?;
        self.broken_until = breakage.as_ref().map(|_| Instant::now() + BROKEN_FOR);
        if let Some(error) = breakage {
            tracing::error!(%address, %error, "recovery cannot succeed with this build");
            behavior = Box::new(Broken(error));
        } else {
            notify(&mut *behavior, Lifecycle::RecoveryCompleted { sequence: head.sequence, replayed });
            self.queue.push_front(Pending::within(Input::RecoveryCompleted));
        }
        // An order that was left while no engine ran must be seen before anything is driven again.
        let mut inbox = Inbox::default();
        inbox.unread =
            (head.sequence > 0 || note.has_timers) && !host.recipients_woken.load(Ordering::Acquire);
        Ok(Live {
            behavior,
            sequence: head.sequence,
            marks: head.marks,
            note,
            timers,
            inbox,
            stash: VecDeque::new(),
        })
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
        let now = self.gather(live, recovering).await.map_err(|_| End::Failed)?;

        let mut batch = Batch::new(&self.host, &self.address, live, &mut self.queue, now);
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

    /// Lets go of a recovered state, keeping what the next one must still do.
    fn discard(&mut self, mut live: Live, end: &End) {
        self.waits.abort();
        self.queue.retain(Pending::outlives_reload);
        if !live.stash.is_empty() {
            let error = self
                .host
                .check_open()
                .err()
                .unwrap_or_else(|| Error::Stopped { address: self.address.clone() });
            live.stash.drain(..).for_each(|stashed| stashed.abandon(&error));
        }
        if matches!(end, End::Retired | End::Stopped) {
            notify(&mut *live.behavior, Lifecycle::Stopped);
        }
        // The scheduler may not come again for timers that were due, nor a sender for its messages.
        let mail = live.inbox.has_unsettled() || !matches!(end, End::Stopped) && live.inbox.was_used();
        let timer = live.timers.earliest_live().filter(|_| matches!(end, End::Stopped));
        let due = timer.is_some_and(|due| due <= self.host.surroundings.clock.now());
        timer.filter(|_| !due).inspect(|due| self.host.alarm.set(*due));
        self.passed_by = true;
        let mut queue = self.mailbox.lock();
        queue.mail |= mail;
        queue.nudged |= mail || due;
    }
}

fn notify(behavior: &mut dyn Behavior, event: Lifecycle) {
    if let Err(message) = panic::catch(|| behavior.notify(event)) {
        tracing::error!(message, "a lifecycle hook panicked");
    }
}
