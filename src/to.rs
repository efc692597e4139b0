//! Messages, for entities to send and timers to deliver.
//!
//! A message is stored with the decision that sends it and removed with the decision that handles
//! it, so it takes effect exactly once. Those from one sender to one target keep their order.

pub use redrive_core::EntityTarget;
pub use redrive_saga::{SagaTarget, SignalMessage, StartMessage};

use crate::{DurableState, Entity, Job, JobSaga, Latest, Saga, Signal, Storable};

/// The entity `id`, to be given a command.
pub fn entity<E: Entity>(id: impl AsRef<str>) -> EntityTarget<E> {
    EntityTarget::new(id.as_ref())
}

/// The durable state `id`, to be given a command.
pub fn state<S: DurableState>(id: impl AsRef<str>) -> EntityTarget<Latest<S>> {
    EntityTarget::new(id.as_ref())
}

/// The run `id`, to be started or signalled.
pub fn saga<S: Saga>(id: impl AsRef<str>) -> SagaTarget<S> {
    SagaTarget::new(Some(id.as_ref()))
}

/// The message that runs a job. From a named timer, the run's id begins with the timer's name and
/// the instant; from an entity it is random. To choose the id, use `to::saga::<JobSaga<J>>`.
pub fn job<J: Job>(input: J::Input) -> StartMessage {
    SagaTarget::<JobSaga<J>>::new(None).start(input)
}

/// The message that sends a signal by its key alone, as [`Engine::keyed`](crate::Engine::keyed) does.
pub fn keyed<T: Storable>(key: impl AsRef<str>, signal: Signal<T>, value: T) -> SignalMessage {
    SignalMessage::by_key(key.as_ref(), signal, &value)
}
