//! Naming each instance of a node by where it is in the plan, never by when it was reached.
//!
//! Idempotency keys are made of these names. A store that is restored from a backup may take its
//! branches and signals in another order, and must still give each step the key that it had.

use serde::{Deserialize, Serialize};

/// A hash of a path through a plan. Runs in flight depend on it, so it can never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Instance(pub(crate) u128);

/// Why a path goes on otherwise than to a node, a turn or an item.
#[derive(Clone, Copy)]
pub(crate) enum Salt {
    StepRekeyed,
    UndoRekeyed,
    Generation,
    Migrated,
}

impl Instance {
    pub(crate) fn salted(self, salt: Salt) -> Self {
        // No node, turn or item has a number as high.
        self.then(u128::MAX - salt as u128)
    }

    /// The path that goes on to `part`.
    pub(crate) fn then(self, part: impl Into<u128>) -> Self {
        const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        let stir = |bits: u128| (bits ^ bits >> 64).wrapping_mul(ODD);
        Self(stir(stir(stir(self.0.wrapping_add(part.into()).wrapping_add(ODD)))))
    }
}
