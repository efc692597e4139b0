//! Every throttle of one tenure, rebuilt from the store when it begins.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use redrive_core::host::Company;
use redrive_core::store::{Epoch, Reader, RowChange, StoreError};
use redrive_core::{Address, Clock, Timestamp, wire};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::declared::{Declaration, Declared};
use super::ledger::Use;
use super::queue::{Permit, Queue};
use super::rows::Rows;
use crate::inspect::throttles::stored_throttles;
use crate::stored::throttle::{self, Holding, Part, Serial};

/// How many queued runs stay in memory, which spares a short queue their recovery.
const SEATS: usize = 2048;

pub(crate) struct Queues {
    /// In a cluster, only that of `Limit::Steps`.
    pub(super) by_address: BTreeMap<Address, Arc<Queue>>,
    /// Each throttle that the build or the store had when the tenure began, with what the build says of it.
    pub(super) declarations: BTreeMap<Address, Option<Declaration>>,
    pub(super) most_steps: usize,
    pub(crate) company: Option<Arc<Company>>,
    /// That of `Limit::Steps`, which every attempt takes.
    pub(crate) all_steps: Arc<Queue>,
    /// The permits that are held for whole runs, which need not be in memory.
    of_runs: Mutex<HashMap<Address, Vec<Permit>>>,
    pub(crate) epoch: Epoch,
    /// The number and the instant of the last arrival.
    last_arrival: Mutex<(u64, Timestamp)>,
    seats: Arc<Semaphore>,
}

impl Queues {
    /// Also adds to `changes` what makes the stored declarations those of this build.
    pub(crate) async fn load(
        store: &dyn Reader,
        epoch: Epoch,
        company: Option<&Arc<Company>>,
        declared: &Declared,
        clock: &Arc<dyn Clock>,
        changes: &mut Vec<RowChange>,
    ) -> Result<Self, StoreError> {
        let (stored, all_steps) = (stored_throttles(store).await?, throttle::of_all_steps());
        let addresses: BTreeSet<_> =
            stored.iter().chain(declared.limits.keys()).chain([&all_steps]).collect();
        let (mut by_address, mut of_runs) = (BTreeMap::new(), HashMap::<_, Vec<_>>::new());
        let mut declarations = BTreeMap::new();
        for address in addresses {
            let declaration = declared.of(address);
            // One that has no rows may still have overrides, from before a build that lacked it.
            let is_known = stored.contains(address) || declaration.is_some();
            let mut rows = if is_known { Rows::load(store, address).await? } else { Rows::default() };
            // In a cluster, another build may need what this one lacks.
            if rows.declaration != declaration && (company.is_none() || declaration.is_some()) {
                changes.push(declare(address, declaration.as_ref()));
            }
            declarations.insert(address.clone(), declaration.clone());
            if company.is_some() && *address != all_steps {
                continue;
            }
            let holders = std::mem::take(&mut rows.holders);
            let queue = rows.into_queue(address, declaration, declared.steps, clock);
            // An attempt's row is left out, since its run removes that when it is driven again.
            for (_, holder) in
                holders.into_iter().filter(|(_, holder)| holder.is_whole_run && holder.has_started)
            {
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
            declarations,
            most_steps: declared.steps,
            company: company.cloned(),
            of_runs: Mutex::new(of_runs),
            epoch,
            last_arrival: Mutex::new((0, Timestamp::MIN)),
            seats: Arc::new(Semaphore::new(SEATS)),
        })
    }

    /// What makes the stored declarations those of this build, once a whole cluster has it.
    pub(crate) async fn settle_declarations(&self, store: &dyn Reader) -> Result<Vec<RowChange>, StoreError> {
        let stored = stored_throttles(store).await?;
        let own = |throttle| self.declarations.get(throttle).and_then(Option::as_ref);
        Ok(stored.iter().map(|throttle| declare(throttle, own(throttle))).collect())
    }

    /// The node has taken over runs, which may be in the queue of `Limit::Steps`.
    pub(crate) fn expect_waiters(&self) {
        self.all_steps.change(|ledger, _| ledger.expect_backlog());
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

fn declare(throttle: &Address, declaration: Option<&Declaration>) -> RowChange {
    let key = Part::Declaration.of(throttle).into();
    match declaration {
        Some(declaration) => RowChange::Put(key, wire::encode(declaration)),
        None => RowChange::Delete(key),
    }
}
