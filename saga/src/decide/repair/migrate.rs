//! Migrating a run, for an operator or because its saga asks for that.

use redrive_core::Error;

use crate::decide::{Decider, Setting};
use crate::machine::{Migration, Mode, Obstacle};
use crate::stored::journal::Entry;
use crate::stored::shape::NodeId;
use crate::{RepairStatus, Repaired};

impl Decider<'_> {
    fn plan_migration(&self) -> Option<Result<Migration, Obstacle>> {
        let (_, shape) = self.next_shape.filter(|(number, _)| *number != self.machine.identity.shape)?;
        let required = self.library().map_or(&[][..], |library| &library.required);
        Some(self.machine.plan_migration(shape, |name| required.iter().any(|required| required == name)))
    }

    fn record_migration(&mut self, required: Vec<NodeId>) {
        let Some((shape, new)) = self.next_shape else { return };
        if let Err(error) = self.machine.apply_migration(shape, new.clone(), &required) {
            self.decided.impossible.get_or_insert(error);
        }
        self.decided.entries.push(Entry::Migrated { shape, required });
    }

    pub(super) fn migrate(&mut self, ordered: Entry) -> Result<Repaired, Error> {
        let (_, shape) = self.next_shape.ok_or_else(|| Error::not_registered(self.address.kind()))?;
        let mut repaired = Repaired::default();
        if self.definition.is_none() {
            let guess = "which plan the application has, so the newest in the store was taken, and which nodes are required";
            repaired.unchecked.push(guess.to_owned());
        }
        let Migration { ahead, behind, required, .. } = match self.plan_migration() {
            None => return Ok(Repaired { status: RepairStatus::Needless, ..repaired }),
            Some(Ok(migration)) => migration,
            Some(Err(Obstacle::ForNow(reason))) => {
                return self.refuse(format!(
                    "it cannot migrate yet, since {reason}; try again once it has moved on"
                ));
            }
            Some(Err(Obstacle::ForGood(reason))) => {
                return self.refuse(format!(
                    "it cannot migrate, since {reason}; keep that node, or let the run finish"
                ));
            }
            Some(Err(Obstacle::NeedsPast)) => return self.refuse("its history has not been read; try again"),
        };
        let name = |node: &NodeId| shape.node(*node).name.clone();
        let goes_on = self.machine.mode == Mode::Forward;
        repaired.takes = required.iter().filter(|_| goes_on).chain(&ahead).map(name).collect();
        repaired.behind = required.iter().filter(|_| !goes_on).chain(&behind).map(name).collect();
        let begun = self.machine.works().find(|(_, work)| work.attempts > 0 && goes_on);
        if let Some((thread, _)) = begun.filter(|_| !required.is_empty()) {
            let step = &self.machine.shape.node(thread.at).name;
            repaired.notes.push(format!(
                "it has begun {step:?}, and ends that before any required node; rewind it to prevent that"
            ));
        }
        self.record(ordered);
        self.record_migration(required);
        Ok(repaired)
    }

    /// Whether its saga's runs migrate by themselves, and this one has yet to.
    pub(crate) fn wants_to_migrate(&self) -> bool {
        let machine = &*self.machine;
        let is_target = |shape: u32| {
            shape != machine.identity.shape
                && machine.unmigratable.as_ref().is_none_or(|(tried, _)| *tried != shape)
        };
        self.definition.is_some_and(|definition| definition.migrates)
// It would go back and forth with its shard.
&& self.setting != Setting::MixedCluster && machine.finished_at().is_none()
            && self.next_shape.is_some_and(|(shape, _)| is_target(shape))
    }

    /// Migrates if it wants to and can. Returns false if it must first be rebuilt from its whole journal.
    pub(crate) fn migrate_by_itself(&mut self) -> bool {
        let Some((shape, _)) = self.next_shape.filter(|_| self.wants_to_migrate()) else { return true };
        match self.plan_migration() {
            // An operator is told what lies behind. Here nobody would be, so the run takes that node first.
            Some(Ok(migration)) if migration.forgoes_a_node => {}
            Some(Ok(migration)) => self.record_migration(migration.required),
            Some(Err(Obstacle::NeedsPast)) => return false,
            Some(Err(Obstacle::ForGood(reason))) => {
                let mut required = self.library().into_iter().flat_map(|library| &library.required);
                let lacks_required = required.any(|name| self.machine.shape.find(name).is_none());
                self.record(Entry::Unmigratable { shape, reason, lacks_required });
            }
            Some(Err(Obstacle::ForNow(_))) | None => {}
        }
        true
    }
}
