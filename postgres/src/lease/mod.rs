//! The lease that makes one engine the active one, or a member of a cluster.
//!
//! The database's clock says when it has run out. It only spares two engines from running steps
//! at once: what keeps the data safe is the epoch, which every commit checks.

mod candidate;
mod keeper;
mod tenure;

use std::time::Duration;

use parking_lot::Mutex;
use redrive_core::store::{Epoch, FIRST_FORMAT, StoreError, StoreFuture};

use self::candidate::Candidate;
use self::keeper::Keeper;
use crate::format;
use crate::outbox::Outbox;

/// How long an engine that walked away leaves the lease to the standbys, which ask more often.
const OTHERS_TURN: Duration = Duration::from_millis(600);

pub(crate) struct Lease {
    candidate: Candidate,
    /// Whoever has a lease tends it.
    outbox: Outbox,
    /// The keeper of the latest tenure.
    keeper: Mutex<Option<Keeper>>,
}

impl Lease {
    pub(crate) fn new(outbox: Outbox) -> Self {
        Self { candidate: Candidate::new(outbox.database.clone()), outbox, keeper: Mutex::default() }
    }

    /// Renewal begins here and not in `attend`, since an engine may take long to start.
    pub(crate) async fn acquire(&self) -> Result<Option<Epoch>, StoreError> {
        // Otherwise an engine that fails each time it starts would keep healthy ones out for ever.
        let abandoned = self.keeper.lock().take_if(|keeper| keeper.tenure.is_abandoned());
        if let Some(keeper) = abandoned {
            // A lease that could not be freed runs out by itself.
            let _ = keeper.release().await;
            tokio::time::sleep(OTHERS_TURN).await;
        }

        let database = &self.candidate.database;
        let Some(format) = database.timed(self.candidate.format_if_free()).await? else { return Ok(None) };
        if format > FIRST_FORMAT {
            format::rekey(database).await;
            // A signal that was sent in time must be there before its wait's timer fires.
            self.outbox.empty().await?;
        }
        let Some(keeper) = Keeper::claim(self.candidate.clone(), self.outbox.clone()).await? else {
            return Ok(None);
        };
        let epoch = keeper.epoch;
        if let Some(earlier) = self.keeper.lock().replace(keeper) {
            earlier.tenure.lose(StoreError::Fenced);
        }
        Ok(Some(epoch))
    }

    pub(crate) fn attend(&self, epoch: Epoch) -> StoreFuture<'static, ()> {
        match &*self.keeper.lock() {
            Some(keeper) if keeper.epoch == epoch => Box::pin(keeper.tenure.attend()),
            _ => Box::pin(async { Err(StoreError::Fenced) }),
        }
    }

    /// Keeps the lease of `member` until this is dropped, or says why it could not.
    pub(crate) async fn keep_for(&self, member: Epoch) -> Result<(), StoreError> {
        let keeper = Keeper::claim(self.candidate.as_member(member), self.outbox.clone()).await?;
        let keeper = keeper.ok_or(StoreError::Fenced)?;
        loop {
            keeper.tenure.attend().await?;
        }
    }

    /// Frees the lease, if this handle holds it.
    pub(crate) async fn release(&self) -> Result<(), StoreError> {
        let Some(keeper) = self.keeper.lock().take() else { return Ok(()) };
        keeper.release().await
    }
}
