//! Waits: for a time, a signal or a condition. A run that waits is not in memory.

use std::any::TypeId;
use std::time::Duration;

use redrive_core::{Storable, Timestamp};

use super::Plan;
use super::erase::Late;
use crate::plan::code::{Awaited, Code, Deadline, DeclaredSignal, WaitCode};
use crate::stored::shape::NodeId;
use crate::{NodeRole, Saga, Signal};

impl<S: Saga, D: Storable> Plan<S, D> {
    fn add_wait(
        &mut self,
        name: &str,
        role: NodeRole,
        awaited: Awaited,
        deadline: Option<Deadline>,
    ) -> NodeId {
        self.add(name, role, Code::Wait(WaitCode { awaited, key: None, deadline, keep: None, or_else: None }))
    }

    /// Waits for `delay`. The deadline is recorded when the wait begins, so a restart neither
    /// shortens nor lengthens it.
    pub fn sleep(&mut self, name: &str, delay: Duration) {
        self.add_wait(name, NodeRole::Sleep, Awaited::Deadline, Some(Deadline::After(delay)));
    }

    /// Waits until an instant that is computed from the data, once.
    pub fn sleep_until<T: Into<Timestamp>>(
        &mut self,
        name: &str,
        instant: impl Fn(&D) -> T + Send + Sync + 'static,
    ) {
        let instant = self.data.look(move |data| instant(data).into());
        self.add_wait(name, NodeRole::Sleep, Awaited::Deadline, Some(Deadline::At(instant)));
    }

    /// Takes the next value of `signal`. Values that come earlier are kept, in order. In a `for_each` or a
    /// loop, give the wait a [key](WaitBuilder::key), so that each value reaches the item that it is for.
    pub fn wait<T: Storable>(&mut self, name: &str, signal: Signal<T>) -> WaitBuilder<'_, S, D, T> {
        let value = self.declare(signal);
        let node = self.add_wait(name, NodeRole::Wait, Awaited::Signal(signal.name()), None);
        WaitBuilder { plan: self, node, value }
    }

    /// Waits until `condition` holds. It is checked when the wait begins and whenever the data
    /// changes, through [`on_signal`](Self::on_signal) or another branch.
    pub fn wait_until(
        &mut self,
        name: &str,
        condition: impl Fn(&D) -> bool + Send + Sync + 'static,
    ) -> WaitBuilder<'_, S, D, ()> {
        let condition = self.data.look(condition);
        let node = self.add_wait(name, NodeRole::WaitUntil, Awaited::Condition(condition), None);
        WaitBuilder { plan: self, node, value: Late::unset() }
    }

    /// Folds each value of `signal` into the data whenever it comes, wherever the run is, until it
    /// ends or starts to compensate. Not allowed in a `for_each`.
    pub fn on_signal<T: Storable>(
        &mut self,
        signal: Signal<T>,
        fold: impl Fn(&mut D, T) + Send + Sync + 'static,
    ) {
        if self.draft.is_inside(&[NodeRole::ForEach]) {
            self.draft.fail(
                signal.name(),
                "`on_signal` changes the run's data, not an item; move it out of the `for_each`",
            );
        }
        let value = self.declare(signal);
        self.draft.add_handler(signal.name(), self.data.keep(&value, fold));
    }

    fn declare<T: Storable>(&mut self, signal: Signal<T>) -> Late<T> {
        let value = Late::new((signal.format)());
        let declared = DeclaredSignal { check: value.check(), claim_within: signal.claim_within };
        self.draft.add_signal(signal.name(), TypeId::of::<T>(), declared);
        value
    }
}

/// The options of a wait that ends with a `T`.
pub struct WaitBuilder<'p, S: Saga, D, T> {
    plan: &'p mut Plan<S, D>,
    node: NodeId,
    value: Late<T>,
}

impl<S: Saga, D: Storable, T: Storable> WaitBuilder<'_, S, D, T> {
    fn with(self, change: impl FnOnce(&mut WaitCode)) -> Self {
        if let Code::Wait(code) = self.plan.draft.code(self.node) {
            change(code);
        }
        self
    }

    /// Takes only a value that is sent with this key, to the run or by the key alone. The key is computed
    /// from the data when the wait begins. A wait with no key takes no value that has one.
    pub fn key(self, key: impl Fn(&D) -> String + Send + Sync + 'static) -> Self {
        if self.plan.draft.declared(self.node).role == NodeRole::WaitUntil {
            self.plan
                .draft
                .fail_at(self.node, "`wait_until` takes no signal, so it has no `key`; use `wait`");
        }
        let key = self.plan.data.look(key);
        self.with(|code| code.key = Some(key))
    }

    /// Fails the node if it has waited this long.
    pub fn within(self, limit: Duration) -> Self {
        let deadline = Deadline::After(limit);
        self.with(|code| code.deadline = Some(deadline))
    }

    /// Fails the node at an instant that is computed from the data when the wait begins.
    pub fn until<I: Into<Timestamp>>(self, instant: impl Fn(&D) -> I + Send + Sync + 'static) -> Self {
        let deadline = Deadline::At(self.plan.data.look(move |data| instant(data).into()));
        self.with(|code| code.deadline = Some(deadline))
    }

    /// Folds the signal's value into the data. A `wait_until` has none.
    pub fn keep(self, keep: impl Fn(&mut D, T) + Send + Sync + 'static) -> Self {
        if self.plan.draft.declared(self.node).role == NodeRole::WaitUntil {
            self.plan.draft.fail_at(self.node, "`wait_until` has no value to `keep`; put a `set` after it");
        }
        let keep = self.plan.data.keep(&self.value, keep);
        self.with(|code| code.keep = Some(keep))
    }

    /// If the deadline passes, changes the data and goes on instead of compensating.
    pub fn or_else(self, recover: impl Fn(&mut D) + Send + Sync + 'static) -> Self {
        let or_else = self.plan.data.or_else(move |data, _| recover(data));
        self.with(|code| code.or_else = Some(or_else))
    }
}

redrive_core::opaque_debug!(WaitBuilder<'p, S: Saga, D, T>);
