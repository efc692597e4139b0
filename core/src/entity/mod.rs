//! Event-sourced entities.

mod behavior;
mod effect;
mod events;
mod handle;
mod options;
mod post;
mod retention;
mod travel;
mod under_test;

pub use self::behavior::EntityKind;
pub use self::effect::{Context, Effect, NeedsReply};
pub use self::events::EventCodec;
pub use self::handle::{EntityHandle, EntityTarget};
pub use self::options::EntityOptions;
pub use self::retention::Snapshots;
use crate::Storable;
use crate::host::Lifecycle;

/// Something with an id whose state is the fold of its events, and which decides on one command
/// at a time.
///
/// The value that implements the trait holds services and settings, is shared by every id, and is
/// never stored. See the guide in `docs/entities.md`.
///
/// ```
/// # use redrive_core::{Context, Effect, Entity};
/// struct Stock;
///
/// impl Entity for Stock {
///     const NAME: &str = "stock";
///     type Command = i64; // Units to add, or to take.
///     type Event = i64;
///     type State = i64;
///     type Reply = i64;
///     type Refusal = String;
///
///     fn decide(&self, cx: &Context<Self>, units: &i64, change: i64) -> Effect<Self> {
///         if units + change < 0 {
///             return cx.refuse(format!("only {units} are left"));
///         }
///         cx.persist(change).reply_with(|units| *units)
///     }
///
///     fn apply(units: &mut i64, change: &i64) {
///         *units += change;
///     }
/// }
/// ```
pub trait Entity: Send + Sync + Sized + 'static {
    /// The type's name in the store. Never change it once something is stored.
    const NAME: &'static str;

    /// What it is asked to do. Stored only when a message or a timer carries it.
    type Command: Storable;
    /// What has happened to it.
    type Event: Storable;
    /// What its events add up to. `Default` is the state before the first.
    type State: Storable + Default;
    /// The answer to a command that it accepts.
    type Reply: Storable;
    /// The answer to a command that it refuses.
    type Refusal: Storable;

    /// Says what a command leads to. It runs once, live, so it may use clocks, random numbers and
    /// any crate; but it holds up the entity, so it must not block.
    fn decide(&self, cx: &Context<Self>, state: &Self::State, command: Self::Command) -> Effect<Self>;

    /// Folds one event into the state. It runs again in every recovery.
    fn apply(state: &mut Self::State, event: &Self::Event);

    /// Snapshots, retention, passivation, tags and formats.
    fn options() -> EntityOptions<Self> {
        EntityOptions::default()
    }

    /// Whether `state` has work that was begun and not confirmed. If so, the entity is woken at
    /// `open`, so that [`recovery_completed`](Self::recovery_completed) can drive it again.
    fn has_unconfirmed_work(_state: &Self::State) -> bool {
        false
    }

    /// Decides what to do each time the state has been rebuilt, before any command. The effect's
    /// reply and its `stop` are ignored.
    fn recovery_completed(&self, cx: &Context<Self>, _state: &Self::State) -> Effect<Self> {
        cx.none().no_reply()
    }

    /// Hears of recoveries, snapshots, deletions, failed writes and stops.
    fn on_lifecycle(&self, _id: &str, _event: &Lifecycle) {}
}
