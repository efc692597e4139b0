//! A throttle on the host: the behaviour that runs its dispatcher and takes operators' actions.

use std::sync::Arc;

use parking_lot::RwLock;
use redrive_core::host::{Behavior, Call, Factory, HeadNote, Link, Recover, Recovery, Turn};
use redrive_core::message::Instruction;
use redrive_core::store::{Event, Head};
use redrive_core::{Address, Error, panic, wire};

use super::dispatcher::{Deliver, Dispatcher};
use super::queue::Queue;
use super::queues::Queues;
use super::telemetry;
use crate::inspect::throttles::overrides_after;
use crate::stored::throttle::Overrides;

/// The family of throttles on a node.
pub struct Throttles {
    link: Link,
    deliver: Deliver,
    /// Those of the present tenure. The sagas load them, since they must have them first.
    queues: RwLock<Option<Arc<Queues>>>,
}

impl Throttles {
    pub(crate) fn new(link: Link, deliver: Deliver) -> Self {
        telemetry::describe();
        Self { link, deliver, queues: RwLock::default() }
    }

    pub(crate) fn install(&self, queues: Arc<Queues>) {
        *self.queues.write() = Some(queues);
    }
}

impl Factory for Throttles {
    fn create(&self, address: &Address) -> Box<dyn Behavior> {
        let queue = self.queues.read().as_ref().and_then(|queues| queues.get(address).cloned());
        Box::new(Owner {
            link: self.link.clone(),
            deliver: self.deliver,
            queue,
            overrides: Overrides::default(),
        })
    }

    fn residents(&self) -> Vec<Address> {
        let queues = self.queues.read();
        let all = queues.iter().flat_map(|queues| queues.by_address.values());
        let in_use = all.filter(|queue| queue.is_declared || queue.read(|ledger, _| ledger.has_work()));
        in_use.map(|queue| queue.address.clone()).collect()
    }

    fn end_tenure(&self) {
        for queue in self.queues.write().take().iter().flat_map(|queues| queues.by_address.values()) {
            telemetry::clear(queue);
        }
    }
}

struct Owner {
    link: Link,
    deliver: Deliver,
    /// Absent at an address that is no throttle's.
    queue: Option<Arc<Queue>>,
    overrides: Overrides,
}

/// The throttle's own work has stopped, which it does only when its tenure is ending.
struct Stopped;

impl Call for Stopped {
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
        self.overrides = Overrides::of(head)?;
        Ok(())
    }

    fn replay(&mut self, _: &Event) -> Result<(), Error> {
        Ok(())
    }
}

impl Behavior for Owner {
    fn recovered(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        let Some(queue) = self.queue.clone() else { return Ok(()) };
        let (link, deliver) = (self.link.clone(), self.deliver);
        turn.wait_for(async move {
            let Ok(node) = link.node().await else { return Stopped };
            let dispatcher = Dispatcher::new(queue.clone(), node.clone(), deliver);
            let work = futures::future::join(dispatcher.run(), telemetry::follow(&queue, node.reader()));
            if let Err(message) = panic::catch_async(work).await {
                node.start_afresh(&format!("the dispatcher of {}", queue.address), &message);
            }
            Stopped
        });
        Ok(())
    }

    fn obey(&mut self, instruction: Instruction, turn: &mut Turn<'_>) -> Result<(), Error> {
        let is_declared = self.queue.as_ref().is_some_and(|queue| queue.is_declared);
        self.overrides = overrides_after(turn.address(), is_declared, self.overrides, &instruction.action)?;
        turn.set_detail(wire::encode(&self.overrides));
        Ok(())
    }

    fn committed(&mut self) {
        if let Some(queue) = self.queue.as_ref().filter(|queue| queue.is_declared) {
            queue.change(|ledger, _| ledger.set_overrides(self.overrides));
        }
    }
}

redrive_core::opaque_debug!(Throttles);
