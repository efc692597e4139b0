//! What the test kit needs of an entity's options. With `PartialEq`, it can see the losses that a
//! fingerprint cannot: skipped fields, and two variants with one encoding.

use std::sync::Arc;

use super::{Entity, EntityOptions, EventCodec};
use crate::store::EventData;
use crate::{Error, Limits};

fn check_equal<T: PartialEq>(written: &T, read: &T) -> Result<(), Error> {
    if written == read {
        return Ok(());
    }
    Err(Error::encode::<T>("it reads back unequal, as a skipped field or an untagged variant can"))
}

struct Exact<T>(Arc<dyn EventCodec<T>>);

impl<T: PartialEq + 'static> EventCodec<T> for Exact<T> {
    fn write(&self, event: &T, limits: &Limits) -> Result<(EventData, T), Error> {
        let (stored, decoded) = self.0.write(event, limits)?;
        check_equal(event, &decoded).map(|()| (stored, decoded))
    }

    fn read(&self, stored: &EventData, each: &mut dyn FnMut(T)) -> Result<(), Error> {
        self.0.read(stored, each)
    }
}

#[doc(hidden)]
impl<E: Entity<Event: PartialEq, State: PartialEq>> EntityOptions<E> {
    /// Refuses an event that reads back unequal, and keeps every event for the test to see.
    pub fn under_test(mut self) -> Self {
        self.events.codec = Arc::new(Exact(self.events.codec));
        self.snapshots.delete_events = false;
        self
    }

    pub fn encode_event(&self, event: &E::Event) -> Result<EventData, Error> {
        Ok(self.events.codec.write(event, &Limits::default())?.0)
    }

    /// Fails if a snapshot of `state` would read back unequal.
    pub fn check_snapshot(&self, state: &E::State) -> Result<(), Error> {
        if self.latest_only.is_some() {
            return Ok(());
        }
        check_equal(state, &self.state.write(state, &Limits::default())?.decoded)
    }
}
