//! The activations of one type. Activation and passivation both happen under its lock, so a
//! sender never meets a closed mailbox and an address never has two activations.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::mailbox::{Mailbox, Ticket, Wake};
use super::pending::Pending;
use super::{Activation, Estate};
use crate::host::behavior::{Factory, Passivation};
use crate::host::shared::{Grip, Stage, Term, telemetry};
use crate::{Address, Kind, Limit};

/// What the behaviours of one type may take that rest because they are large. The latest may take more alone.
const RESTING_BYTES: usize = 8 << 20;

pub(in crate::host) struct Registry {
    pub(super) term: Arc<Term>,
    pub(super) estate: Estate,
    pub(super) factory: Option<Arc<dyn Factory>>,
    pub(super) passivation: Passivation,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each mailbox has a number, so that shutdown visits them in an instruction that a seed repeats.
    active: HashMap<Address, (u64, Arc<Mailbox>)>,
    /// The idle ones, least recently used first, each with the bytes that it counts for.
    resting: BTreeMap<u64, (Address, usize)>,
    resting_bytes: usize,
    counter: u64,
}

impl State {
    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn end_rest(&mut self, number: u64) -> Option<Address> {
        let (address, bytes) = self.resting.remove(&number)?;
        self.resting_bytes -= bytes;
        Some(address)
    }

    fn retire(&mut self, address: &Address) -> Option<Arc<Mailbox>> {
        let (address, (number, mailbox)) = self.active.remove_entry(address)?;
        let mut contents = mailbox.lock();
        let is_in_use = contents.is_called() || contents.waiting > 0;
        contents.retired |= !is_in_use;
        drop(contents);
        if is_in_use {
            self.active.insert(address, (number, mailbox));
            return None;
        }
        Some(mailbox)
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
    pub(in crate::host) fn new(term: Arc<Term>, estate: Estate, kind: &Kind) -> Self {
        let factory = term.resources.catalog.factory(kind).cloned();
        let passivation = factory.as_ref().map_or(Passivation::AT_ONCE, |factory| factory.passivation());
        Self { term, estate, factory, passivation, state: Mutex::default() }
    }

    /// Lets `fill` at the mailbox of `address`, and starts its activation if there is none. `None` if the tenure
    /// takes nothing more for it.
    fn deliver<T>(
        self: &Arc<Self>,
        address: &Address,
        ends_a_hold: bool,
        fill: impl FnOnce(&Arc<Mailbox>) -> T,
    ) -> Option<T> {
        let holding = self.term.holdings.of(address)?;
        let mut state = self.state.lock();
        // Under the lock, so that a move or the tenure's end either sees this mailbox or has already refused it.
        let is_open = holding.grip() == Grip::Held && self.term.admit().is_ok();
        if let Some((_, mailbox)) = state.active.get(address)
            && (is_open || ends_a_hold && self.term.stage() < Stage::Ended)
        {
            let filled = fill(mailbox);
            mailbox.bell.notify_one();
            return Some(filled);
        }
        if !is_open {
            return None;
        }
        let resources = &self.term.resources;
        let mailbox = Arc::new(Mailbox::new(resources.surroundings.limits.get(Limit::Mailbox)));
        let filled = fill(&mailbox);
        let number = state.next_number();
        state.active.insert(address.clone(), (number, mailbox.clone()));
        let in_shard = self.term.company.as_ref().map(|_| holding.activations.token());
        let activation = Activation::new(self.clone(), holding, address.clone(), mailbox.clone(), in_shard);
        let tracked = self.term.activations.track_future(activation.run());
        drop(state);
        let task = resources.runtime.spawn(tracked).abort_handle();
        let mut contents = mailbox.lock();
        if mailbox.room.is_closed() {
            task.abort();
        }
        contents.task = Some(task);
        Some(filled)
    }

    /// Puts `call` in the mailbox of `address`, waiting for room. Returns it if the tenure does not take it.
    pub(in crate::host) async fn enqueue(
        self: &Arc<Self>,
        address: &Address,
        call: Pending,
    ) -> Option<Pending> {
        let (ends_a_hold, mut call) = (call.ends_a_hold(), Some(call));
        let full = self.deliver(address, ends_a_hold, |mailbox| {
            let mut contents = mailbox.lock();
            if let Ok(room) = mailbox.room.try_acquire() {
                room.forget();
                contents.calls.extend(call.take());
                return None;
            }
            contents.waiting += 1;
            Some(Waiting(mailbox.clone()))
        });
        if let Some(waiting) = full.flatten() {
            telemetry::count_mailbox_wait();
            let room = waiting.0.room.acquire().await;
            let mut contents = waiting.0.lock();
            if let Some(room) = room.ok().filter(|_| !contents.retired) {
                room.forget();
                contents.calls.extend(call.take());
            }
        }
        call
    }

    pub(in crate::host) fn wake(self: &Arc<Self>, address: &Address, wake: Wake, ticket: Option<Ticket>) {
        // If it is refused, the rows stay, and the address's next owner finds them.
        self.deliver(address, false, |mailbox| {
            let mut contents = mailbox.lock();
            contents.wake(wake);
            contents.tickets.extend(ticket);
        });
    }

    /// Takes `address` out of the registry, unless something is queued for it.
    pub(super) fn retire(&self, address: &Address) -> bool {
        self.state.lock().retire(address).is_some()
    }

    /// Notes that `address` is idle, and retires the longest idle if there are too many.
    pub(super) fn begin_rest(&self, address: &Address, bytes: usize) -> u64 {
        let mut state = self.state.lock();
        let number = state.next_number();
        state.resting.insert(number, (address.clone(), bytes));
        state.resting_bytes += bytes;
        while (state.active.len() > self.passivation.most_active
            || state.resting_bytes > RESTING_BYTES.max(bytes))
            && let Some(&first) = state.resting.keys().next()
            && let Some(oldest) = state.end_rest(first)
        {
            if let Some(mailbox) = state.retire(&oldest) {
                mailbox.bell.notify_one();
            }
        }
        number
    }

    /// Ends the rest that [`begin_rest`](Self::begin_rest) numbered. Only then may the mailbox be emptied.
    pub(super) fn end_rest(&self, number: u64) {
        self.state.lock().end_rest(number);
    }

    fn mailboxes(&self) -> impl Iterator<Item = Arc<Mailbox>> + use<> {
        self.state.lock().active.values().cloned().collect::<BTreeMap<_, _>>().into_values()
    }

    /// Has every activation look at the tenure's stage, and at its shard's.
    pub(in crate::host) fn ring_all(&self) {
        for mailbox in self.mailboxes() {
            mailbox.bell.notify_one();
        }
    }

    pub(in crate::host) fn abort_all(&self) {
        for mailbox in self.mailboxes() {
            mailbox.close(&self.term.refusal());
            let task = mailbox.lock().task.take();
            if let Some(task) = task {
                task.abort();
            }
        }
    }
}
