//! Naming each instance of a node by where it is in the plan, never by when it was reached.
//!
//! Idempotency keys are made of these names. A store that is restored from a backup may take its
//! branches and signals in another order, and must still give each step the key that it had.

use serde::{Deserialize, Serialize};

/// A hash of a path through a plan. Runs in flight depend on it, so it can never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Instance(pub(crate) u128);

impl Instance {
    /// The path that goes on to `part`.
    pub(crate) fn then(self, part: impl Into<u128>) -> Self {
        const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        let stir = |bits: u128| (bits ^ bits >> 64).wrapping_mul(ODD);
        Self(stir(stir(stir(self.0.wrapping_add(part.into()).wrapping_add(ODD)))))
    }
}
