//! The activations of one type. Activation and passivation both happen under its lock, so a
//! sender never meets a closed mailbox and an address never has two activations.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::activation::Activation;
use super::mailbox::{Call, Mailbox, Nudge};
use super::{Factory, Host, Passivation};
use crate::{Address, Error, Limit};

pub(super) struct Registry {
    pub(super) factory: Option<Arc<dyn Factory>>,
    pub(super) passivation: Passivation,
    pub(super) tasks_outlive_reloads: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each mailbox has a number, so that shutdown visits them in an order that a seed repeats.
    active: HashMap<Address, (u64, Arc<Mailbox>)>,
    /// The idle ones, least recently used first.
    resting: BTreeMap<u64, Address>,
    counter: u64,
}

impl State {
    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn retire(&mut self, address: &Address) -> Option<Arc<Mailbox>> {
        let (_, mailbox) = self.active.get(address)?;
        let mut queue = mailbox.lock();
        queue.retired = queue.is_unused();
        let retired = queue.retired;
        drop(queue);
        retired.then(|| self.active.remove(address)).flatten().map(|(_, mailbox)| mailbox)
    }
}

/// Keeps a mailbox from being retired while a sender waits for room in it.
struct Waiting(Arc<Mailbox>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.lock().waiting -= 1;
        self.0.bell.notify_one();
    }
}

impl Registry {
    pub(super) fn new(factory: Option<Arc<dyn Factory>>) -> Self {
        let passivation = factory.as_ref().map_or(Passivation::AT_ONCE, |factory| factory.passivation());
        let tasks_outlive_reloads = factory.as_ref().is_some_and(|factory| factory.tasks_outlive_reloads());
        Self { factory, passivation, tasks_outlive_reloads, state: Mutex::default() }
    }

    /// Lets `fill` at the mailbox of `address`, and starts its activation if there is none.
    fn deliver<T>(
        self: &Arc<Self>,
        host: &Arc<Host>,
        address: &Address,
        fill: impl FnOnce(&Arc<Mailbox>) -> T,
    ) -> Result<T, Error> {
        let mut state = self.state.lock();
        // Under the lock, so that shutdown either sees this mailbox or has already refused it.
        host.check_open()?;
        if let Some((_, mailbox)) = state.active.get(address) {
            let filled = fill(mailbox);
            mailbox.bell.notify_one();
            return Ok(filled);
        }
        let mailbox = Arc::new(Mailbox::new(host.limits().get(Limit::Mailbox)));
        let filled = fill(&mailbox);
        let number = state.next_number();
        state.active.insert(address.clone(), (number, mailbox.clone()));
        let activation = Activation::new(host.clone(), self.clone(), address.clone(), mailbox.clone());
        let tracked = host.activations.track_future(activation.run());
        drop(state);
        let task = host.runtime.spawn(tracked).abort_handle();
        let mut queue = mailbox.lock();
        if mailbox.room.is_closed() {
            task.abort();
        }
        queue.task = Some(task);
        Ok(filled)
    }

    pub(super) async fn call(
        self: &Arc<Self>,
        host: &Arc<Host>,
        address: &Address,
        call: Call,
    ) -> Result<(), Error> {
        let full = self.deliver(host, address, |mailbox| {
            let mut queue = mailbox.lock();
            if let Ok(room) = mailbox.room.try_acquire() {
                room.forget();
                queue.calls.push_back(call);
                return None;
            }
            queue.waiting += 1;
            Some((Waiting(mailbox.clone()), call))
        })?;
        if let Some((waiting, call)) = full {
            metrics::counter!("redrive_mailbox_waits_total").increment(1);
            let room = waiting.0.room.acquire().await;
            let mut queue = waiting.0.lock();
            match room {
                Ok(room) if !queue.retired => room.forget(),
                _ => return host.check_open().and(Err(Error::ShuttingDown)),
            }
            queue.calls.push_back(call);
        }
        Ok(())
    }

    pub(super) fn nudge(self: &Arc<Self>, host: &Arc<Host>, address: &Address, nudge: Nudge) {
        // A closing host refuses; the rows stay, and the next one finds them.
        let _ = self.deliver(host, address, |mailbox| {
            let mut queue = mailbox.lock();
            queue.nudged = true;
            queue.mail |= nudge.mail;
            queue.tickets.extend(nudge.ticket);
        });
    }

    /// Takes `address` out of the registry, unless something is queued for it.
    pub(super) fn retire(&self, address: &Address) -> bool {
        self.state.lock().retire(address).is_some()
    }

    /// Notes that `address` is idle, and retires the longest idle if there are too many.
    pub(super) fn rest(&self, address: &Address) -> u64 {
        let mut state = self.state.lock();
        let number = state.next_number();
        state.resting.insert(number, address.clone());
        while state.active.len() > self.passivation.most_active
            && let Some((_, oldest)) = state.resting.pop_first()
        {
            if let Some(mailbox) = state.retire(&oldest) {
                mailbox.bell.notify_one();
            }
        }
        number
    }

    /// Ends the rest that [`rest`](Self::rest) numbered. Only then may the mailbox be emptied.
    pub(super) fn resume(&self, number: u64) {
        self.state.lock().resting.remove(&number);
    }

    fn mailboxes(&self) -> impl Iterator<Item = Arc<Mailbox>> + use<> {
        self.state.lock().active.values().cloned().collect::<BTreeMap<_, _>>().into_values()
    }

    pub(super) fn rouse_all(&self) {
        self.mailboxes().for_each(|mailbox| mailbox.bell.notify_one());
    }

    pub(super) fn abort_all(&self, refusal: &Error) {
        for mailbox in self.mailboxes() {
            mailbox.close(refusal);
            let task = mailbox.lock().task.take();
            task.inspect(AbortHandle::abort);
        }
    }
}
