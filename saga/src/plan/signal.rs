//! Named, typed values that the outside sends to a run.

use std::fmt;
use std::time::Duration;

use redrive_core::Format;

pub(crate) const CLAIM_WITHIN: Duration = Duration::from_hours(1);

/// The name and type of a signal. Declare it once, as a constant, for the plan and its senders.
///
/// ```
/// # use redrive_saga::Signal;
/// const PAID: Signal<u64> = Signal::new("paid");
/// ```
pub struct Signal<T> {
    name: &'static str,
    pub(crate) format: fn() -> Format<T>,
    pub(crate) claim_within: Duration,
}

impl<T> Signal<T> {
    /// A signal that is stored under `name`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, format: Format::json, claim_within: CLAIM_WITHIN }
    }

    /// How its values are stored.
    #[must_use]
    pub const fn format(self, format: fn() -> Format<T>) -> Self {
        Self { format, ..self }
    }

    /// How long a value that is sent by its key alone may go unclaimed before it needs attention, or is
    /// given to the handler for such values. Default one hour.
    #[must_use]
    pub const fn claim_within(self, claim_within: Duration) -> Self {
        Self { claim_within, ..self }
    }

    /// The signal's name.
    pub const fn name(&self) -> &'static str {
        self.name
    }
}

impl<T> Clone for Signal<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Signal<T> {}

impl<T> fmt::Debug for Signal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Signal").field(&self.name).finish()
    }
}
