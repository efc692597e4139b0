//! A throttle on the host: the behaviour that takes operators' actions, and its background work.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join};
use parking_lot::RwLock;
use redrive_core::host::{Behavior, Call, Factory, HeadNote, Link, Recover, Recovery, Turn};
use redrive_core::message::{Body, EncodedMessage, Instruction};
use redrive_core::scan::Damage;
use redrive_core::store::{Event, Head, Marks, Reader, RowChange, StoreError};
use redrive_core::{Address, Error, wire};

use super::dispatcher::{Deliver, Dispatcher};
use super::lender::{Lender, lend};
use super::queue::Queue;
use super::queues::Queues;
use super::telemetry;
use crate::inspect::throttles::{overrides_after, stored_overrides};
use crate::stored::loan::Notice;
use crate::stored::throttle::{self, Holder, Overrides};

/// The family of throttles on a node.
pub struct Throttles {
    link: Link,
    deliver: Deliver,
    /// Those of the latest tenure. The sagas load them, since they must have them first.
    queues: RwLock<Option<Arc<Queues>>>,
}

impl Throttles {
    pub(crate) fn new(link: Link, deliver: Deliver) -> Self {
        telemetry::describe();
        Self { link, deliver, queues: RwLock::default() }
    }

    pub(crate) fn install(&self, queues: Arc<Queues>) {
        if let Some(earlier) = self.queues.write().replace(queues.clone()) {
            earlier.hand_over(&queues);
        }
    }
}

impl Factory for Throttles {
    fn create(&self, address: &Address) -> Box<dyn Behavior> {
        let queues = self.queues.read().clone();
        let queue = queues.as_ref().and_then(|queues| queues.get(address).cloned());
        let lends_for = queues.filter(|queues| queues.company.is_some() && queue.is_none());
        let (address, link) = (address.clone(), self.link.clone());
        Box::new(Owner { address, link, queue, overrides: Overrides::default(), lends_for, lender: None })
    }

    fn residents(&self) -> Vec<Address> {
        let queues = self.queues.read();
        let shared = queues
            .iter()
            .filter(|queues| queues.company.is_some())
            .flat_map(|queues| queues.declarations.keys());
        shared.filter(|throttle| **throttle != throttle::of_all_steps()).cloned().collect()
    }

    /// A dispatcher is no part of its owner's state, since a damaged head keeps that from recovering.
    fn background_tasks(&self) -> Vec<(String, BoxFuture<'static, ()>)> {
        let queues = self.queues.read();
        let all = queues.iter().flat_map(|queues| queues.by_address.values());
        let in_use =
            all.filter(|queue| queue.declared.is_some() || queue.read(|ledger, _| ledger.has_work()));
        let task = |queue: &Arc<Queue>| serve(queue.clone(), self.link.clone(), self.deliver).boxed();
        let dispatchers = in_use.map(|queue| (format!("the dispatcher of {}", queue.address), task(queue)));
        let shared = queues.iter().filter(|queues| queues.company.is_some());
        let following =
            shared.map(|queues| follow_overrides(queues.all_steps.clone(), self.link.clone()).boxed());
        dispatchers
            .chain(following.map(|task| ("the following of `Limit::Steps`".to_owned(), task)))
            .collect()
    }

    fn end_tenure(&self) {
        for queue in self.queues.read().iter().flat_map(|queues| queues.by_address.values()) {
            telemetry::clear(queue);
        }
    }
}

async fn serve(queue: Arc<Queue>, link: Link, deliver: Deliver) {
    let Ok(node) = link.node().await else { return };
    if let Some(error) = &queue.damaged_head {
        let place = format_args!("the head of {}, which has its declared limits and no pause", queue.address);
        node.note_damage(place, Damage::Row(error.clone()));
    }
    let dispatcher = Dispatcher::new(queue.clone(), node.clone(), deliver);
    join(dispatcher.run(), telemetry::follow(&queue, node.reader())).await;
}

/// Each node has its own ledger of `Limit::Steps`, and an operator's actions reach only one of them.
async fn follow_overrides(queue: Arc<Queue>, link: Link) {
    let Ok(node) = link.node().await else { return };
    while let Ok(changed) = node.next_write(&queue.address) {
        match stored_overrides(node.reader(), &queue.address).await {
            Ok(overrides) => queue.set_overrides(overrides),
            Err(StoreError::Damaged { .. }) => {}
            Err(_) => {
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            }
        }
        if changed.await.is_err() {
            return;
        }
    }
}

pub(super) struct Owner {
    address: Address,
    link: Link,
    /// Absent at an address that is no throttle's.
    queue: Option<Arc<Queue>>,
    overrides: Overrides,
    /// In a cluster: the node's throttles, and once it has been loaded, this one's ledger.
    lends_for: Option<Arc<Queues>>,
    pub(super) lender: Option<Lender>,
}

/// Its dispatcher has ended, as it does only when the node stops serving.
struct Dispatched;

impl Call for Dispatched {
    type To = Owner;
    type Reply = ();

    fn decide(self, _: &mut Owner, _: &mut Turn<'_>) -> Result<(), Error> {
        Ok(())
    }
}

impl Recover for Owner {
    fn recovery(&self) -> Recovery {
        Recovery::default()
    }

    fn begin(&mut self, head: &Head, _: &HeadNote) -> Result<(), Error> {
        // An operator's next action replaces overrides that do not decode.
        self.overrides = Overrides::of(head).unwrap_or_default();
        Ok(())
    }

    fn replay(&mut self, _: &Event) -> Result<(), Error> {
        Ok(())
    }
}

impl Behavior for Owner {
    fn load<'a>(&'a mut self, store: &'a dyn Reader) -> Option<BoxFuture<'a, Result<(), StoreError>>> {
        let queues = self.lends_for.clone()?;
        Some(Box::pin(async move {
            let lender = self.lender.insert(Lender::load(store, &self.address, &queues).await?);
            self.queue = Some(lender.queue.clone());
            Ok(())
        }))
    }

    fn recovered(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        let in_use = self
            .lender
            .as_ref()
            .map(|lender| &lender.queue)
            .filter(|queue| queue.declared.is_some() || queue.read(|ledger, _| ledger.has_work()));
        // Whichever node gets it next must go on with its queue, even if that build does not know it.
        turn.set_marks(Marks::UNCONFIRMED.when(in_use.is_some()));
        if let Some(lender) = &self.lender {
            turn.wait_for(serve(lender.queue.clone(), self.link.clone(), lend).map(|()| Dispatched));
        }
        Ok(())
    }

    /// An engine that is alone may get what a cluster left, and then only clears its rows away.
    fn receive(&mut self, message: EncodedMessage, turn: &mut Turn<'_>) -> Result<(), Error> {
        let (Body::Internal(notice) | Body::Answer(notice, _)) = message.body else {
            return Err(Error::refused(turn.address(), "it takes no messages"));
        };
        let notice = wire::decode(&notice, "a run's notice")?;
        if let Notice::Returned(serial) = notice {
            turn.change_row(RowChange::Delete(Holder::key(turn.address(), serial).into()));
        }
        if let Some(lender) = &mut self.lender {
            lender.hear(notice, turn);
        }
        Ok(())
    }

    fn obey(&mut self, instruction: Instruction, turn: &mut Turn<'_>) -> Result<(), Error> {
        let declared = self.queue.as_ref().and_then(|queue| queue.declared.as_ref());
        self.overrides = overrides_after(turn.address(), declared, self.overrides, &instruction.action)?;
        turn.set_detail(wire::encode(&self.overrides));
        Ok(())
    }

    fn committed(&mut self) {
        if let Some(queue) = &self.queue {
            queue.set_overrides(self.overrides);
        }
    }
}

redrive_core::opaque_debug!(Throttles);
