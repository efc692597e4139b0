//! A run's side of its throttles: their offers, and the permits that it holds as a whole.

use std::sync::Arc;

use futures::future::BoxFuture;
use redrive_core::host::{Call, Node, Turn};
use redrive_core::store::RowChange;
use redrive_core::{Address, Error};

use super::Driver;
use crate::run::gate::Held;
use crate::stored::journal::ThreadId;
use crate::stored::loan::{Loan, Notice};
use crate::stored::throttle::WHOLE_RUN;
use crate::throttle::dispatcher::{Offer, call_with_permit};

pub(crate) fn deliver(node: Arc<Node>, run: Address, offer: Offer) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(async move { call_with_permit(&node, &run, offer).await })
}

impl Call for Offer {
    type To = Driver;
    type Reply = ();

    fn decide(self, run: &mut Driver, turn: &mut Turn<'_>) -> Result<(), Error> {
        let queued = run.machine().ok().and_then(|machine| machine.queued(self.thread));
        if queued.is_some_and(|queued| *queued.row_key() == *self.row) {
            run.gate.accept(self.thread, self.permit);
            run.must_advance = true;
        } else {
            // It has left the queue since the row was read. If the row is there all the same, it must go.
            turn.change_row(RowChange::Delete(self.row));
        }
        Ok(())
    }
}

impl Driver {
    /// Takes a permit that a throttle has lent it, or gives that back if it has ceased to wait.
    pub(super) fn take_loan(&mut self, loan: Loan, turn: &mut Turn<'_>) -> Result<(), Error> {
        if self.journal.machine.is_none()
            || !self.decide(turn, |decider, _, _| Ok(decider.take_loan(&loan)))?
        {
            turn.send(Notice::Returned(loan.serial).message(loan.throttle));
        }
        Ok(())
    }

    /// The permits of a thread that has been admitted, whose start this commit records.
    pub(super) fn take_permits(&mut self, thread: ThreadId, turn: &mut Turn<'_>) -> Held {
        let permits = self.gate.take_held(thread);
        let now = turn.now();
        for row in permits.iter().filter_map(|permit| permit.row_for_start(now)) {
            turn.change_row(row);
        }
        permits
    }

    pub(super) fn keep_run_permits(&mut self, turn: &mut Turn<'_>) {
        let permits = self.take_permits(WHOLE_RUN, turn);
        self.runtime.queues.keep_for_run(&self.address, permits.into_vec());
        self.has_run_permits = true;
    }

    /// Makes the permits that the node keeps for the run those that it holds on disk.
    pub(super) fn settle_run_permits(&mut self) {
        let holding = self.journal.machine.as_deref().and_then(|machine| machine.run_permits());
        self.has_run_permits = holding.is_some();
        self.runtime.queues.settle_run(&self.address, holding);
    }
}
