//! Randomness that a seed repeats.

use std::sync::Arc;

use parking_lot::Mutex;
use redrive::Entropy;

/// The same numbers for the same seed. Clones share one sequence, so an engine that is opened
/// again does not repeat the keys of the one before.
#[derive(Clone, Debug)]
pub struct SeededEntropy(Arc<Mutex<fastrand::Rng>>);

impl SeededEntropy {
    /// The sequence for `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))))
    }
}

impl Entropy for SeededEntropy {
    fn random(&self) -> u128 {
        self.0.lock().u128(..)
    }
}
