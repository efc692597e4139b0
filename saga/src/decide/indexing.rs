//! Keeping a run's terms in step with its data.

use redrive_core::panic;
use redrive_core::store::RowChange;

use super::Decider;
use crate::stored::index::{self, Indexed};
use crate::stored::journal::Entry;
use crate::stored::outcome::clipped;

impl Decider<'_> {
    /// A fault in an index is no reason to stop a run. It keeps its last terms, and needs attention.
    pub(crate) fn update_terms(&mut self) {
        let Some(definition) = self.definition else { return };
        let old = &self.machine.indexed;
        let terms = panic::catch(|| (definition.terms)(self.machine.root_data(), self.limits)).map_or_else(
            |message| Err(format!("an index panicked: {message}")),
            |terms| terms.map_err(|error| error.to_string()),
        );
        let new = match terms {
            Ok(terms) => Indexed { terms, trouble: None },
            Err(cause) => {
                let trouble =
                    clipped(format!("a search may miss it, since {cause}; deploy a build that mends that"));
                Indexed { terms: old.terms.clone(), trouble: Some(trouble) }
            }
        };
        if new != *old {
            let key = |term| index::key(self.address, term);
            self.decided
                .rows
                .extend(old.terms.difference(&new.terms).map(|term| RowChange::Delete(key(term))));
            self.decided
                .rows
                .extend(new.terms.difference(&old.terms).map(|term| RowChange::Put(key(term), Vec::new())));
            self.record(Entry::Indexed(new));
        }
    }

    pub(super) fn delete_terms(&mut self) {
        let keys = self.machine.indexed.terms.iter().map(|term| index::key(self.address, term));
        self.decided.rows.extend(keys.map(RowChange::Delete));
    }
}
