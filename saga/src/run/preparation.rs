//! What a build has to store, and to do to the stored runs, before and after it begins to run them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redrive_core::query::id_range;
use redrive_core::scan::Scan;
use redrive_core::store::{Epoch, Reader, RowChange, Store, StoreError, Write};
use redrive_core::{Address, Error, Family, Kind};

use crate::run::rollout::Roller;
use crate::run::runtime::Runtime;
use crate::stored::rollout::{Goal, Rollout};
use crate::stored::shape::StoredShape;
use crate::{Definition, Status, Summary};

/// The shapes of one type, by number.
pub(crate) type StoredShapes = BTreeMap<u32, StoredShape>;

#[derive(Default)]
pub(crate) struct Preparation {
    pub(crate) changes: Vec<RowChange>,
    /// Runs that this build cannot take further, and that do not say so yet. Waking them blocks them.
    pub(crate) to_block: Vec<Address>,
    pub(crate) rollers: Vec<Roller>,
}

impl Preparation {
    /// The number of the shape of `definition`, which it adds to `stored` if that lacks it.
    pub(crate) fn number_shape(&mut self, definition: &Definition, stored: &mut StoredShapes) -> u32 {
        let known = stored.iter().find(|(_, stored)| *stored.shape == definition.plan.shape);
        let next = || stored.keys().last().map_or(1, |last| last + 1);
        let number = known.map_or_else(next, |(number, _)| *number);
        if stored.get(&number).is_none_or(|stored| stored.unused) {
            let shape = StoredShape { shape: Arc::new(definition.plan.shape.clone()), unused: false };
            self.changes.push(shape.save(&definition.kind(), number));
            stored.insert(number, shape);
        }
        number
    }

    /// Finds the runs to block. Returns the shapes that this build lacks the code of, and that no run follows.
    pub(crate) async fn find_unfit(
        &mut self,
        store: &dyn Reader,
        runtime: &Runtime,
        stored: &StoredShapes,
    ) -> Result<BTreeSet<u32>, Error> {
        let lacks_code =
            |number: &u32| !stored[number].unused && runtime.bindings.get(number).is_some_and(Result::is_err);
        let lacking = stored.keys().copied().filter(lacks_code).collect();
        let kind = Kind::new(Family::Saga, &runtime.name);
        Ok(&lacking - &find_runs(store, &kind, &lacking, &mut self.to_block).await?)
    }

    /// Makes this build's goal that of the type's runs. A roller writes with `epoch`.
    pub(crate) async fn plan_rollout(
        &mut self,
        store: &dyn Reader,
        epoch: Epoch,
        runtime: &Runtime,
    ) -> Result<(), Error> {
        let Some((definition, shape)) = &runtime.current else { return Ok(()) };
        let stored = match Rollout::load(store, definition.name).await {
            // Going through the runs again does no harm.
            Err(StoreError::Damaged { .. }) => {
                Rollout { is_indexing: true, after: Some(String::new()), ..Rollout::default() }
            }
            stored => stored?,
        };
        let goal = Goal {
            indexes: definition.indexes.clone(),
            shape: definition.migrates.then_some(*shape),
            forget_after: definition.forget_after,
        };
        let (kind, mut rollout) = (definition.kind(), stored.towards(goal));
        // A node of another build may yet begin runs that fall short of the goal.
        let is_mixed = runtime.queues.company.as_ref().is_some_and(|company| company.is_mixed());
        if rollout.after.is_some()
            && !is_mixed
            && store.heads(id_range(&kind, "", None), None, 1).await.is_ok_and(|page| page.items.is_empty())
        {
            rollout = rollout.done();
        }
        if rollout != stored {
            self.changes.push(rollout.save(definition.name));
        }
        if rollout.after.is_some() {
            self.rollers.push(Roller { kind, rollout, epoch });
        }
        Ok(())
    }

    pub(crate) async fn commit(&mut self, store: &dyn Store, epoch: Epoch) -> Result<(), StoreError> {
        if self.changes.is_empty() {
            return Ok(());
        }
        store.commit(epoch, vec![Write::rows(std::mem::take(&mut self.changes))]).await?.into_iter().collect()
    }
}

/// Adds the unfinished runs that follow one of `shapes` to `to_block`, unless they are blocked
/// already, and returns the shapes that have any.
async fn find_runs(
    store: &dyn Reader,
    kind: &Kind,
    shapes: &BTreeSet<u32>,
    to_block: &mut Vec<Address>,
) -> Result<BTreeSet<u32>, Error> {
    let mut followed = BTreeSet::new();
    for status in Status::ALL.iter().filter(|status| !status.is_finished() && !shapes.is_empty()) {
        let mut heads =
            Scan::heads(store, id_range(kind, "", None), Summary::mark(*status)).passing_damage(&drop);
        while let Some((address, head)) = heads.next().await? {
            // A run whose head is damaged says so when it is woken.
            let shape = Summary::of(&head).map(|summary| summary.shape);
            if let Some(shape) = shape.ok().filter(|shape| shapes.contains(shape)) {
                followed.insert(shape);
                if Summary::status(&head) != Status::Blocked {
                    to_block.push(address);
                }
            }
        }
    }
    Ok(followed)
}
