//! A throttle on the host: the behaviour that takes operators' actions, and its background work.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, join};
use parking_lot::RwLock;
use redrive_core::host::{Behavior, Factory, HeadNote, Link, Recover, Recovery, Turn};
use redrive_core::message::Instruction;
use redrive_core::scan::Damage;
use redrive_core::store::{Event, Head};
use redrive_core::{Address, Error, wire};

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
        let queue = self.queues.read().as_ref().and_then(|queues| queues.get(address).cloned());
        Box::new(Owner { queue, overrides: Overrides::default() })
    }

    /// A dispatcher is no part of its owner's state, since a damaged head keeps that from recovering.
    fn background_tasks(&self) -> Vec<(String, BoxFuture<'static, ()>)> {
        let queues = self.queues.read();
        let all = queues.iter().flat_map(|queues| queues.by_address.values());
        let in_use =
            all.filter(|queue| queue.declared.is_some() || queue.read(|ledger, _| ledger.has_work()));
        let task = |queue: &Arc<Queue>| serve(queue.clone(), self.link.clone(), self.deliver).boxed();
        in_use.map(|queue| (format!("the dispatcher of {}", queue.address), task(queue))).collect()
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

struct Owner {
    /// Absent at an address that is no throttle's.
    queue: Option<Arc<Queue>>,
    overrides: Overrides,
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
