//! Rebuilding a run from its snapshot and its journal.

use std::sync::Arc;

use redrive_core::host::{Recover, Recovery};
use redrive_core::snapshot::Snapshot;
use redrive_core::store::{Event, StoreError};
use redrive_core::{Error, wire};

use super::{FOLD_VERSION, Machine, Stamp, Undoable};
use crate::stored::journal::{self, Entry};
use crate::stored::shape::{Shape, Shapes};

/// A run that may not have started, and the shapes that it may follow.
pub(crate) struct Journal {
    pub(crate) shapes: Arc<Shapes>,
    /// Empty for a reader who undoes nothing.
    pub(crate) undoable: Undoable,
    pub(crate) machine: Option<Box<Machine>>,
}

impl Journal {
    pub(crate) fn new(shapes: Arc<Shapes>) -> Self {
        Self { shapes, undoable: Undoable::default(), machine: None }
    }

    fn shape(&self, number: u32) -> Result<Arc<Shape>, StoreError> {
        self.shapes
            .get(&number)
            .cloned()
            .ok_or_else(|| StoreError::damaged(format!("the run's shape {number} is missing")))
    }

    pub(crate) fn apply(&mut self, entry: &Entry, stamp: Stamp) -> Result<(), StoreError> {
        if let Entry::Started { identity, data, unread } = entry {
            let machine =
                Machine::start(self.shape(identity.shape)?, self.undoable.clone(), identity, data, unread);
            self.machine = Some(Box::new(machine));
            return Ok(());
        }
        let unstarted = || format!("the journal entry `{}` comes before the run's start", entry.name());
        let new_shape =
            if let Entry::Migrated { shape, .. } = entry { Some(self.shape(*shape)?) } else { None };
        let machine = self.machine.as_mut().ok_or_else(|| StoreError::damaged(unstarted()))?;
        match (entry, new_shape) {
            (Entry::Migrated { shape, required }, Some(new)) => {
                machine.apply_migration(*shape, new, required)
            }
            _ => machine.apply(entry, stamp),
        }
    }
}

impl Recover for Journal {
    fn recovery(&self) -> Recovery {
        // A restart deletes the events before it, and only a very long journal is slow to replay.
        Recovery { starts_anywhere: true, timeout: std::time::Duration::from_mins(10), ..Recovery::default() }
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<bool, Error> {
        if snapshot.fold_version != FOLD_VERSION {
            return Ok(false);
        }
        let mut machine: Box<Machine> = wire::decode(snapshot.state.bytes(), "a run's snapshot")?;
        machine.shape = self.shape(machine.identity.shape)?;
        if let Err(rule) = machine.check_invariants() {
            return Err(StoreError::damaged(format!("a run's snapshot breaks the rule that {rule}")).into());
        }
        self.machine = Some(machine);
        Ok(true)
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        let stamp = Stamp { time: event.time, writer: event.writer };
        for entry in journal::decode(event)? {
            self.apply(&entry, stamp)?;
        }
        debug_assert_eq!(self.machine.as_deref().map_or(Ok(()), Machine::check_invariants), Ok(()));
        Ok(())
    }
}
