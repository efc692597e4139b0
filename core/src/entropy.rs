//! The one source of randomness, so that a seed can repeat a whole run.

/// Where run uids and jitter come from.
pub trait Entropy: Send + Sync + 'static {
    /// Random bits. Idempotency keys are made of them, so outside tests they must not repeat.
    fn random(&self) -> u128;
}

/// The operating system's random numbers.
#[derive(Debug)]
pub struct SystemEntropy;

impl Entropy for SystemEntropy {
    fn random(&self) -> u128 {
        uuid::Uuid::new_v4().as_u128()
    }
}
