//! Changing a run's data, and the keys of the steps that had seen the old.

use redrive_core::{Codec, Error, Payload};
use serde_json::Value;

use super::json::{self, changes_between};
use crate::decide::Decider;
use crate::machine::{Course, Machine, Phase, ROOT, Thread};
use crate::plan::code::Code;
use crate::stored::journal::{Entry, ThreadId};
use crate::stored::new_data::NewData;
use crate::stored::repair::Amendment;
use crate::{RepairStatus, Repaired};

/// A step that does not run again keeps its key for its undo. An undo always does, however the run turns.
fn may_run_again(machine: &Machine, thread: &Thread) -> bool {
    machine.course(thread) != Course::Draining || thread.work.as_ref().is_some_and(|work| work.undo.is_some())
}

impl Decider<'_> {
    /// With `aimed_at`, only those threads get a new key by force.
    pub(super) fn amend(
        &mut self,
        amendment: &Amendment,
        new_key: bool,
        aimed_at: &[ThreadId],
        ordered: Entry,
    ) -> Result<Repaired, Error> {
        let machine = &*self.machine;
        if machine.finished_at().is_some() {
            return self.refuse("it has finished, and others may have its result; amend it in a rewind");
        }
        if machine.rewind.is_some() {
            return self.refuse(
                "it is being rewound, which will replace its data; amend it in the rewind, or after",
            );
        }
        let mut repaired = Repaired::default();
        let data = self.amended(machine.root_data(), amendment, &mut repaired)?;
        let (mut entries, mut scopes) = (vec![ordered], vec![ROOT]);
        for (branch, copy) in machine.copies_of(ROOT) {
            let mut of_copy = Repaired::default();
            let amended = self.amended(copy, amendment, &mut of_copy)?;
            entries.push(Entry::Mirrored { branch, data: NewData::between(copy, amended) });
            scopes.push(branch);
            // What is wrong may be in a branch's copy alone.
            if repaired.changes.is_empty() {
                repaired.changes = of_copy.changes;
            }
        }
        if repaired.changes.is_empty() && !new_key {
            return Ok(Repaired { status: RepairStatus::Needless, ..repaired });
        }
        entries.push(Entry::Amended(data));
        for (id, thread) in &machine.threads {
            if !scopes.contains(&machine.scope_of(thread)) {
                let note =
                    "the items of a `for_each` that has begun, and the losers of a race, keep their own data";
                if !repaired.notes.iter().any(|noted| noted == note) {
                    repaired.notes.push(note.to_owned());
                }
            } else if machine.is_step(thread) && may_run_again(machine, thread) {
                // One that has failed is about to be undone, which needs its old key.
                let has_failed = matches!(thread.phase, Phase::Failed(_)) && thread.stuck.is_none();
                let is_forced = new_key && !has_failed && (aimed_at.is_empty() || aimed_at.contains(id));
                entries.extend(self.rekeying(*id, is_forced, &mut repaired.notes)?);
            }
        }
        entries.into_iter().for_each(|entry| self.record(entry));
        Ok(repaired)
    }

    /// What becomes of the key of the thread's step, if that has been tried.
    fn rekeying(
        &self,
        thread: ThreadId,
        is_forced: bool,
        notes: &mut Vec<String>,
    ) -> Result<Option<Entry>, Error> {
        let work = self.thread(thread).work.as_ref().filter(|work| work.attempts > 0);
        let Some((work, place)) = work.zip(self.machine.place_of(self.address, thread)) else {
            return Ok(None);
        };
        let code =
            self.library().and_then(|library| library.nodes.get(&place.node)).map(|declared| &declared.code);
        let and_data = if matches!(code, Some(Code::Step(step)) if step.fresh_data) {
            ""
        } else {
            " and the data that it saw"
        };
        let (note, rekeys) = match (work.flight.is_some(), work.unknown) {
            (true, _) if is_forced => {
                return self.refuse(format!(
                    "{place} is in flight, and cannot get a new key; interrupt it, or wait"
                ));
            }
            (false, true) if is_forced => {
                ("gets a new key, though an attempt may have taken effect under the old".to_owned(), true)
            }
            (_, true) => (format!("keeps its key{and_data}, since an attempt may have taken effect"), false),
            (true, false) => (
                format!("keeps its key{and_data}, unless the attempt in flight is known to do nothing"),
                true,
            ),
            (false, false) => ("gets a new key, since no attempt has taken effect".to_owned(), true),
        };
        notes.push(format!("{place} {note}"));
        Ok(rekeys.then_some(Entry::Rekeyed { thread, is_forced }))
    }

    /// `data` with the amendment made. What changed, and what could not be checked, go into `repaired`.
    pub(super) fn amended(
        &self,
        data: &Payload,
        amendment: &Amendment,
        repaired: &mut Repaired,
    ) -> Result<Payload, Error> {
        let (mut amended, patch) = match amendment {
            Amendment::Patch(patch) => {
                let patch: Value =
                    serde_json::from_str(patch).map_err(|cause| Error::invalid("patch", cause))?;
                (self.patched(data, &patch)?, Some(patch))
            }
            Amendment::Replace(pairs) => {
                let moved =
                    || Error::conflict(self.address, 0, "its data has changed since it was read; try again");
                (pairs.iter().find(|(old, _)| old == data).ok_or_else(moved)?.1.clone(), None)
            }
        };
        match self.definition {
            Some(definition) => {
                let misfit = "the amended data does not fit this build's type".to_owned();
                let version = amended.version();
                amended = self.checked(misfit, || (definition.rewrite_data)(&amended, self.limits))?;
                // A mistyped field would otherwise vanish, and look like a repair.
                let result = amended.decode::<Value>().ok().filter(|_| amended.version() == version);
                if let Some(field) =
                    patch.zip(result).and_then(|(patch, result)| json::dropped_field(&patch, &result))
                {
                    return self
                        .refuse(format!("its data's type does not keep {field:?}; check the field's name"));
                }
            }
            None => {
                repaired.unchecked.push("whether the amended data fits the application's type".to_owned())
            }
        }
        repaired.changes = changes_between(data, &amended);
        Ok(amended)
    }

    fn patched(&self, data: &Payload, patch: &Value) -> Result<Payload, Error> {
        if data.codec() != Codec::Json {
            return self.refuse("its data is not JSON, so a patch cannot change it; amend it from Rust");
        }
        let mut value: Value = data.decode()?;
        json::merge(&mut value, patch);
        Ok(Payload::new(Codec::Json, data.version(), value.to_string().into_bytes()))
    }
}
