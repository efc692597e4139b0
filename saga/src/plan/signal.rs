//! Named, typed values that the outside sends to a run.

use std::fmt;

use redrive_core::Format;

/// The name and type of a signal. Declare it once, as a constant, for the plan and its senders.
///
/// ```
/// # use redrive_saga::Signal;
/// const PAID: Signal<u64> = Signal::new("paid");
/// ```
pub struct Signal<T> {
    name: &'static str,
    pub(crate) format: fn() -> Format<T>,
}

impl<T> Signal<T> {
    /// A signal that is stored under `name`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, format: Format::json }
    }

    /// How its values are stored.
    #[must_use]
    pub const fn format(self, format: fn() -> Format<T>) -> Self {
        Self { format, ..self }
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
