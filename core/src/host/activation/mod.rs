//! The task that runs one address. It recovers the state, and makes the moves that [`next`] names
//! until that state is given up. Then it leaves memory, or recovers again.

mod batch;
mod inbox;
mod instructions;
mod lines;
mod mailbox;
mod moves;
mod next;
mod parting;
mod pending;
mod recover;
mod registry;
mod tasks;

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use self::inbox::Inbox;
use self::mailbox::Mailbox;
pub(super) use self::mailbox::{Ticket, Wake};
pub(super) use self::parting::{Estate, LeftBehind};
pub(super) use self::pending::{HandedBack, Input, Pending};
pub(super) use self::registry::Registry;
use self::tasks::Tasks;
use super::behavior::{Behavior, HeadNote, Lifecycle, Timers};
use super::shared::{Grip, Holding, Stage, store_backoff};
use crate::store::Marks;
use crate::{Address, Error, panic};

/// Failed recoveries after which an address that nothing waits for leaves memory.
const TRIES_FOR_NOBODY: u32 = 8;

/// What an address has from its waking to its retirement, through any reloads.
struct Activation {
    registry: Arc<Registry>,
    holding: Arc<Holding>,
    address: Address,
    mailbox: Arc<Mailbox>,
    /// Inputs that are out of the mailbox and not yet decided on.
    queue: VecDeque<Pending>,
    tasks: Tasks,
    /// Failures of the store in a row.
    store_failures: u32,
    /// Reloads that the results of tasks have caused.
    task_failures: u32,
    /// A commit failed that held what became of a task, which the behaviour may store again.
    owes_result: bool,
    /// The inbox, from one state to the next.
    kept_inbox: Option<Box<Inbox>>,
    /// For how many later inputs the rows are read together with an input's own.
    read_ahead: usize,
    /// In a cluster, it keeps its shard from moving.
    _in_shard: Option<TaskTrackerToken>,
}

/// What it has from one recovery to the next.
struct Live {
    behavior: Result<Box<dyn Behavior>, Box<Broken>>,
    /// The head, as the last write left it.
    sequence: u64,
    marks: Marks,
    note: HeadNote,
    timers: Timers,
    inbox: Inbox,
    stash: VecDeque<Pending>,
    waits: Tasks,
}

/// Stands in where there is no code, or recovery cannot succeed. Callers get the reason, messages
/// and timers back off visibly, and an operator can still erase the address.
struct Broken {
    reason: Error,
    /// From when the next input tries the recovery again.
    stale_at: Instant,
    /// The marks and the detail that its stream has yet to be given.
    listing: Option<(crate::store::Marks, Vec<u8>)>,
}

/// Why a recovered state is given up.
enum End {
    /// The mailbox is out of the registry.
    Retired,
    Stopped,
    Reload,
    /// A task or a wait spoilt it. A recovery may start that anew, so a pause comes first.
    TaskFailed,
    /// The store failed, so memory may be ahead of it.
    StoreFailed(Box<Error>),
    /// The behaviour failed in its first round.
    Broken(Box<Error>),
}

impl Activation {
    fn new(
        registry: Arc<Registry>,
        holding: Arc<Holding>,
        address: Address,
        mailbox: Arc<Mailbox>,
        in_shard: Option<TaskTrackerToken>,
    ) -> Self {
        Self {
            registry,
            holding,
            _in_shard: in_shard,
            address,
            mailbox,
            queue: VecDeque::new(),
            tasks: Tasks::default(),
            store_failures: 0,
            task_failures: 0,
            owes_result: false,
            kept_inbox: None,
            read_ahead: usize::MAX,
        }
    }

    async fn run(mut self) {
        let mut breakage = None;
        loop {
            // A state's `Drop`, a clock and a store are the application's code too.
            let end = panic::catch_async(self.live(breakage.take())).await;
            match end.unwrap_or_else(|message| self.panicked(message)) {
                End::Retired => return,
                End::Stopped if self.retire() => return,
                End::Stopped | End::Reload => {}
                End::Broken(error) => breakage = Some(error),
                End::TaskFailed => {
                    self.task_failures = self.task_failures.saturating_add(1);
                    self.pause(self.task_failures).await;
                }
                End::StoreFailed(_) if self.holding.grip() == Grip::Overdue && self.part_unrecovered() => {
                    return;
                }
                End::StoreFailed(error) if !self.may_try_again() => return self.give_up(*error),
                End::StoreFailed(_) => {
                    self.store_failures = self.store_failures.saturating_add(1);
                    if self.store_failures > TRIES_FOR_NOBODY && self.retire() {
                        return;
                    }
                    self.pause(self.store_failures).await;
                }
            }
        }
    }

    /// From one recovery until its state is given up.
    async fn live(&mut self, breakage: Option<Box<Error>>) -> End {
        // Boxed, so that an activation that is only waiting does not carry its size.
        let mut live = match Box::pin(self.recover(breakage)).await {
            Ok(live) => live,
            Err(error) => return self.fail(error),
        };
        let end = self.serve(&mut live).await;
        self.discard(live, &end);
        end
    }

    async fn pause(&mut self, failures: u32) {
        Box::pin(self.registry.term.pause(store_backoff(failures))).await;
    }

    /// Leaves the registry, unless there is something to do.
    fn retire(&self) -> bool {
        self.queue.is_empty() && self.tasks.is_empty() && self.registry.retire(&self.address)
    }

    /// During a shutdown, only the work of a task is worth waiting for the store.
    fn may_try_again(&self) -> bool {
        match self.registry.term.stage() {
            Stage::Serving => true,
            Stage::Closing => self.has_unstored_work() || self.holding.grip() != Grip::Held,
            Stage::GraceOver | Stage::Ended => false,
        }
    }

    fn has_unstored_work(&self) -> bool {
        self.owes_result || !self.tasks.is_empty() || self.queue.iter().any(Pending::is_from_task)
    }

    fn give_up(mut self, error: Error) {
        let refusal = self.registry.term.refusal();
        if self.has_unstored_work() {
            tracing::error!(address = %self.address, %error, "the result of its work could not be stored before the shutdown");
        }
        for pending in self.queue.drain(..) {
            pending.abandon(&refusal);
        }
        self.mailbox.close(&refusal);
    }

    /// Tells whoever waits that the address cannot be served for now.
    fn fail(&mut self, error: Error) -> End {
        tracing::warn!(address = %self.address, %error, "it cannot be served, and is tried again");
        let _ = self.registry.term.first_failure.set(error.clone());
        for pending in std::mem::take(&mut self.queue) {
            if pending.is_from_task() {
                self.queue.push_back(pending);
            } else {
                pending.abandon(&error);
            }
        }
        self.mailbox.fail_calls(&error);
        // Each ticket is a permit of a waker's. If a failing address kept them, the waker would run out.
        self.mailbox.lock().tickets.clear();
        End::StoreFailed(Box::new(error))
    }

    fn panicked(&mut self, message: String) -> End {
        if self.mailbox.lock().retired {
            tracing::error!(address = %self.address, message, "dropping its state panicked");
            return End::Retired;
        }
        self.mailbox.lock().wake(Wake::ForMessages);
        self.fail(Error::panicked(&self.address, message))
    }
}

impl Live {
    fn bytes_worth_keeping(&self) -> Option<usize> {
        self.behavior.as_ref().ok()?.bytes_worth_keeping()
    }

    fn notify(&mut self, event: Lifecycle) {
        if let Ok(behavior) = &mut self.behavior {
            notify(&mut **behavior, event);
        }
    }
}

fn notify(behavior: &mut dyn Behavior, event: Lifecycle) {
    if let Err(message) = panic::catch(|| behavior.notify(event)) {
        tracing::error!(message, "a lifecycle hook panicked");
    }
}
