//! Every throttle of one tenure, rebuilt from the store when it begins.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use redrive_core::message::ThrottleLimits;
use redrive_core::scan::Scan;
use redrive_core::store::{Epoch, KeyRange, Reader, RowChange, StoreError};
use redrive_core::{Address, Clock, Timestamp, wire};
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::declared::Declared;
use super::ledger::Ledger;
use super::queue::{Permit, Queue};
use super::window::Window;
use crate::inspect::throttles::stored_throttles;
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
    epoch: Epoch,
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
            let limits = declared.limits.get(address).copied();
            let rows =
                if stored.contains(address) { Rows::load(store, address).await? } else { Rows::default() };
            if rows.declaration != limits {
                let key = Part::Declaration.of(address).into();
                changes.push(match limits {
                    Some(limits) => RowChange::Put(key, wire::encode(&limits)),
                    None => RowChange::Delete(key),
                });
            }
            let window = Window::restore(rows.starts, clock.now());
            let most_unstarted = declared.steps + MOST_HELD_WHILE_QUEUED;
            let mut ledger =
                Ledger::new(limits.unwrap_or_default(), most_unstarted, window, rows.has_waiters);
            if limits.is_some() {
                ledger.set_overrides(rows.overrides);
            }
            let queue = Arc::new(Queue::new(address.clone(), limits.is_some(), clock.clone(), ledger));
            // An attempt ended with its tenure, and its run removes the row when it is driven again.
            for holder in rows.holders.into_iter().filter(|holder| holder.is_whole_run) {
                queue.change(|ledger, _| ledger.restore_permit(&holder.key));
                of_runs.entry(holder.run).or_default().push(Permit::new(queue.clone(), holder.key, true));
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
        permits.iter_mut().for_each(Permit::start);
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
    declaration: Option<ThrottleLimits>,
    overrides: Overrides,
    holders: Vec<Holder>,
    starts: Vec<throttle::Starts>,
    has_waiters: bool,
}

impl Rows {
    async fn load(store: &dyn Reader, throttle: &Address) -> Result<Self, StoreError> {
        let waiting =
            KeyRange { start: Part::WaitingUndos.of(throttle).into(), ..Part::Waiting.all_of(throttle) };
        Ok(Self {
            declaration: read_part(store, Part::Declaration.all_of(throttle)).await?.pop(),
            overrides: Overrides::of(&store.head(throttle).await?.unwrap_or_default())?,
            holders: read_part(store, Part::Holders.all_of(throttle)).await?,
            starts: read_part(store, Part::Starts.all_of(throttle)).await?,
            has_waiters: !Scan::rows(store, waiting).passing_damage(&drop).take(1).await?.is_empty(),
        })
    }
}
