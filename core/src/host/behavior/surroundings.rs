//! What a node takes from outside, other than its store and its code.

use std::sync::Arc;

use super::Catalog;
use crate::message::Letter;
use crate::{Clock, Entropy, Error, Kind, Limits};

/// Looks at each letter as it is sent.
pub type Interceptor = Arc<dyn Fn(&Letter) + Send + Sync>;

/// What a node takes from outside, other than its store and its code.
pub struct Surroundings {
    /// The wall clock.
    pub clock: Arc<dyn Clock>,
    /// Randomness.
    pub entropy: Arc<dyn Entropy>,
    /// The limits.
    pub limits: Limits,
    /// For tests of one entity alone: gets its letters instead of their targets.
    pub interceptor: Option<Interceptor>,
}

impl Surroundings {
    pub(in crate::host) fn check_letter(&self, catalog: &Catalog, letter: &Letter) -> Result<(), Error> {
        let knows = |kind: &Kind| self.interceptor.is_some() || catalog.registered(kind).is_some();
        letter.check(&self.limits, &knows)
    }
}

crate::opaque_debug!(Surroundings);
