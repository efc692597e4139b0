//! A throttle in a cluster. Its ledger is with its behaviour, which lends each permit in a commit of its own, so
//! that the rows always say who has one, whichever nodes come and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use redrive_core::host::{Call, Node, Turn};
use redrive_core::message::{Body, ReplyTo, StoredMessage};
use redrive_core::rows::{self, Space};
use redrive_core::scan::Scan;
use redrive_core::store::{Reader, RowChange, StoreError};
use redrive_core::{Address, Error, wire};

use super::dispatcher::{Offer, call_with_permit};
use super::ledger::Use;
use super::owner::Owner;
use super::queue::{Permit, Queue};
use super::queues::Queues;
use super::rows::Rows;
use super::telemetry;
use crate::stored::control::Control;
use crate::stored::loan::{Loan, Notice};
use crate::stored::throttle::{Holder, Serial, WHOLE_RUN, serial_of};

pub(super) struct Lender {
    pub(super) queue: Arc<Queue>,
    loans: BTreeMap<Serial, Permit>,
}

impl Lender {
    pub(super) async fn load(
        store: &dyn Reader,
        throttle: &Address,
        queues: &Queues,
    ) -> Result<Self, StoreError> {
        let mut rows = Rows::load(store, throttle).await?;
        let holders = std::mem::take(&mut rows.holders).into_iter();
        let mut lent =
            BTreeMap::from_iter(holders.map(|(serial, holder)| (serial, (holder.key, holder.has_started))));
        // A start counts against the rate from when its notice is handled, and until then as if it were now.
        let inbox = Scan::rows(store, rows::all_owned(Space::Inbox, throttle))
            .passing_damage(&drop)
            .take(usize::MAX)
            .await?;
        for stored in inbox.iter().filter_map(|row| StoredMessage::decode(&row.value).ok()) {
            if let Body::Internal(notice) = stored.message.body
                && let Ok(Notice::Started { serial, key, .. }) = wire::decode(&notice, "a run's notice")
            {
                lent.insert(serial, (key, false));
            }
        }
        // One that this build lacks goes by what the build that has it stored.
        let declaration = queues.declarations.get(throttle).cloned().flatten().or(rows.declaration.take());
        let queue = rows.into_queue(throttle, declaration, queues.most_steps, &queues.all_steps.clock);
        let restore =
            |(serial, (key, has_started)): (Serial, (Arc<str>, bool))| {
                let used = if has_started { Use::WholeRun } else { Use::Unstarted };
                queue.change(|ledger, _| {
                    if has_started { ledger.restore_permit(&key, used) } else { ledger.hand_out(&key) }
                });
                (serial, Permit::new(queue.clone(), key, used))
            };
        Ok(Self { loans: lent.into_iter().map(restore).collect(), queue })
    }

    pub(super) fn hear(&mut self, notice: Notice, turn: &mut Turn<'_>) {
        match notice {
            Notice::Waiting { key, undo } => self.queue.change(|ledger, _| ledger.hint(&key, undo)),
            Notice::Started { serial, is_whole_run, .. } => {
                let Some(permit) = self.loans.get_mut(&serial) else { return };
                if let Some(row) = permit.row_for_start(turn.now()) {
                    turn.change_row(row);
                }
                // A loan is counted until it is returned, as that of a whole run is.
                permit.start_as(Use::WholeRun);
                // A rate alone is done with once the run has begun.
                if is_whole_run && !self.queue.bounds_concurrency() {
                    self.loans.remove(&serial);
                    turn.change_row(RowChange::Delete(Holder::key(turn.address(), serial).into()));
                }
            }
            Notice::Returned(serial) => drop(self.loans.remove(&serial)),
        }
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        telemetry::clear(&self.queue);
    }
}

/// Has the throttle's own behaviour make `offer` to `run`.
pub(super) fn lend(node: Arc<Node>, run: Address, offer: Offer) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(async move {
        let throttle = offer.permit.queue.address.clone();
        call_with_permit(&node, &throttle, Lend { run, offer }).await
    })
}

struct Lend {
    run: Address,
    offer: Offer,
}

impl Call for Lend {
    type To = Owner;
    type Reply = ();

    fn decide(self, owner: &mut Owner, turn: &mut Turn<'_>) -> Result<(), Error> {
        let Self { run, offer: Offer { thread, row, permit } } = self;
        // A call outlives a reload, and its permit is then of a ledger that is gone.
        let Some(lender) = owner.lender.as_mut().filter(|lender| Arc::ptr_eq(&lender.queue, &permit.queue))
        else {
            return Ok(());
        };
        let (throttle, serial, key) = (turn.address().clone(), serial_of(&row)?, permit.key.clone());
        let holder = Holder {
            run: run.clone(),
            key,
            is_whole_run: thread == WHOLE_RUN,
            has_started: false,
            since: turn.now(),
        };
        turn.change_row(RowChange::Delete(row));
        turn.change_row(RowChange::Put(Holder::key(&throttle, serial).into(), wire::encode(&holder)));
        let mut message = Control::Granted(Loan { throttle: throttle.clone(), thread, serial }).message(run);
        // If an operator discards the message, the answer to that returns the loan.
        message.reply_to =
            Some(ReplyTo { address: throttle, token: wire::encode(&Notice::Returned(serial)) });
        turn.send(message);
        lender.loans.insert(serial, permit);
        Ok(())
    }
}
