//! Every throttle of one tenure, rebuilt from the store when it begins.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use redrive_core::scan::Scan;
use redrive_core::store::{Epoch, KeyRange, Reader, RowChange, StoreError};
use redrive_core::{Address, Clock, Timestamp, wire};
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::declared::{Declaration, Declared};
use super::ledger::{Ledger, Use};
use super::queue::{Permit, Queue};
use super::window::Window;
use crate::inspect::throttles::{stored_overrides, stored_throttles};
use crate::stored::throttle::{self, Holder, Holding, Overrides, Part, Serial};

/// How many permits of one throttle, beyond `Limit::Steps`, can be with runs that wait for another.
const MOST_HELD_WHILE_QUEUED: usize = 4096;
/// How many queued runs stay in memory, which spares a short queue their recovery.
const SEATS: usize = 2048;

pub(crate) struct Queues {
    pub(super) by_address: BTreeMap<Address, Arc<Queue>>,
    /// That of `Limit::Steps`, which every attempt takes.
    pub(crate) all_steps: Arc<Queue>,
    /// The permits that are held for whole runs, which need not be in memory.
    of_runs: Mutex<HashMap<Address, Vec<Permit>>>,
    pub(crate) epoch: Epoch,
    /// The number and the instant of the last arrival.
    last_arrival: Mutex<(u64, Timestamp)>,
    seats: Arc<Semaphore>,
}

/// The rows of one part that decode. The engine opens with the rest, and `verify` names them.
async fn read_part<T: DeserializeOwned>(store: &dyn Reader, part: KeyRange) -> Result<Vec<T>, StoreError> {
    let rows = Scan::rows(store, part).passing_damage(&drop).take(usize::MAX).await?;
    Ok(rows.iter().filter_map(|row| wire::decode(&row.value, "a throttle's row").ok()).collect())
}

impl Queues {
    /// Also adds to `changes` what makes the stored declarations those of this build.
    pub(crate) async fn load(
        store: &dyn Reader,
        epoch: Epoch,
        declared: &Declared,
        clock: &Arc<dyn Clock>,
        changes: &mut Vec<RowChange>,
    ) -> Result<Self, StoreError> {
        let stored = stored_throttles(store).await?;
        let all_steps = throttle::of_all_steps();
        let addresses: BTreeSet<_> =
            stored.iter().chain(declared.limits.keys()).chain([&all_steps]).collect();
        let (mut by_address, mut of_runs) = (BTreeMap::new(), HashMap::<_, Vec<_>>::new());
        for address in addresses {
            let declaration = declared.of(address);
            // One that has no rows may still have overrides, from before a build that lacked it.
            let is_known = stored.contains(address) || declaration.is_some();
            let rows = if is_known { Rows::load(store, address).await? } else { Rows::default() };
            if rows.declaration != declaration {
                let key = Part::Declaration.of(address).into();
                changes.push(match &declaration {
                    Some(declaration) => RowChange::Put(key, wire::encode(declaration)),
                    None => RowChange::Delete(key),
                });
            }
            let window = Window::restore(rows.starts, clock.now());
            let most_unstarted = declared.steps + MOST_HELD_WHILE_QUEUED;
            let limits = declaration.as_ref().map(|declaration| declaration.limits).unwrap_or_default();
            let ledger = Ledger::new(limits, most_unstarted, window, rows.has_waiters);
            if declaration.as_ref().is_some_and(|declared| declared.allowed(rows.overrides) != rows.overrides)
            {
                tracing::warn!(throttle = %address, "its override could deadlock this build, so only the rate in it counts");
            }
            let queue =
                Arc::new(Queue::new(address.clone(), declaration, rows.damaged_head, clock.clone(), ledger));
            queue.set_overrides(rows.overrides);
            // An attempt's row is left out, since its run removes that when it is driven again.
            for holder in rows.holders.into_iter().filter(|holder| holder.is_whole_run) {
                queue.restore_permit(&holder.key, Use::WholeRun);
                of_runs.entry(holder.run).or_default().push(Permit::new(
                    queue.clone(),
                    holder.key,
                    Use::WholeRun,
                ));
            }
            by_address.insert(address.clone(), queue);
        }
        Ok(Self {
            all_steps: by_address[&all_steps].clone(),
            by_address,
            of_runs: Mutex::new(of_runs),
            epoch,
            last_arrival: Mutex::new((0, Timestamp::MIN)),
            seats: Arc::new(Semaphore::new(SEATS)),
        })
    }

    /// Has the queues of the next tenure count the attempts of this one that still run.
    pub(super) fn hand_over(&self, heirs: &Self) {
        for (address, queue) in &self.by_address {
            if let Some(heir) = heirs.get(address) {
                queue.hand_over(heir);
            }
        }
    }

    pub(crate) fn get(&self, throttle: &Address) -> Option<&Arc<Queue>> {
        if *throttle == self.all_steps.address {
            Some(&self.all_steps)
        } else {
            self.by_address.get(throttle)
        }
    }

    pub(crate) fn next_arrival(&self, now: Timestamp) -> (Serial, Timestamp) {
        let mut last = self.last_arrival.lock();
        *last = (last.0 + 1, last.1.max(now));
        (Serial { epoch: self.epoch, number: last.0 }, last.1)
    }

    /// Leave for a queued run to stay in memory, if there is any left.
    pub(crate) fn seat(&self) -> Option<OwnedSemaphorePermit> {
        self.seats.clone().try_acquire_owned().ok()
    }

    /// Keeps a run's permits from the decision that admits it, since its commit may land even if it fails.
    pub(crate) fn keep_for_run(&self, run: &Address, permits: Vec<Permit>) {
        self.of_runs.lock().insert(run.clone(), permits);
    }

    /// Leaves `run` with just the permits that it holds on disk.
    pub(crate) fn settle_run(&self, run: &Address, holding: Option<&Holding>) {
        let mut of_runs = self.of_runs.lock();
        if of_runs.is_empty() {
            return;
        }
        let Some(mut permits) = of_runs.remove(run) else { return };
        permits.iter_mut().for_each(|permit| permit.start_as(Use::WholeRun));
        let held = holding.iter().flat_map(|holding| &holding.permits);
        permits.retain(|permit| held.clone().any(|(throttle, _)| *throttle == permit.queue.address));
        if !permits.is_empty() {
            of_runs.insert(run.clone(), permits);
        }
    }
}

/// What is stored of one throttle. Of its waiters, only whether there are any is read.
#[derive(Default)]
struct Rows {
    declaration: Option<Declaration>,
    overrides: Overrides,
    damaged_head: Option<StoreError>,
    holders: Vec<Holder>,
    starts: Vec<throttle::Starts>,
    has_waiters: bool,
}

impl Rows {
    async fn load(store: &dyn Reader, throttle: &Address) -> Result<Self, StoreError> {
        let waiting =
            KeyRange { start: Part::WaitingUndos.of(throttle).into(), ..Part::Waiting.all_of(throttle) };
        let (overrides, damaged_head) = match stored_overrides(store, throttle).await {
            Err(damage @ StoreError::Damaged { .. }) => (Overrides::default(), Some(damage)),
            overrides => (overrides?, None),
        };
        Ok(Self {
            declaration: read_part(store, Part::Declaration.all_of(throttle)).await?.pop(),
            overrides,
            damaged_head,
            holders: read_part(store, Part::Holders.all_of(throttle)).await?,
            starts: read_part(store, Part::Starts.all_of(throttle)).await?,
            has_waiters: !Scan::rows(store, waiting).passing_damage(&drop).take(1).await?.is_empty(),
        })
    }
}
