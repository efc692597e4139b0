//! Events on their way into the store and out of it.

use std::sync::Arc;

use crate::store::EventData;
use crate::{Error, Format, Limits, Storable};

/// Turns one type's events into stored ones, and back.
pub trait EventCodec<T>: Send + Sync + 'static {
    /// The stored form of `event`, and the event as recovery will see it.
    fn write(&self, event: &T, limits: &Limits) -> Result<(EventData, T), Error>;

    /// Gives `each` the events that `stored` stands for today: none, one or many.
    fn read(&self, stored: &EventData, each: &mut dyn FnMut(T)) -> Result<(), Error>;
}

impl<T: Storable> EventCodec<T> for Format<T> {
    fn write(&self, event: &T, limits: &Limits) -> Result<(EventData, T), Error> {
        let encoded = Format::write(self, event, limits)?;
        Ok((EventData::new(encoded.name, encoded.payload), encoded.decoded))
    }

    fn read(&self, stored: &EventData, each: &mut dyn FnMut(T)) -> Result<(), Error> {
        Format::read(self, &stored.payload).map(each)
    }
}

pub(super) type Upcaster<T> = Arc<dyn Fn(&EventData) -> Result<Option<Vec<T>>, Error> + Send + Sync>;

/// A codec behind the upcasters that may claim a stored event first.
pub(crate) struct Events<T> {
    pub(super) codec: Arc<dyn EventCodec<T>>,
    pub(super) upcasters: Vec<Upcaster<T>>,
}

impl<T: 'static> Events<T> {
    fn upcast(&self, stored: &EventData) -> Result<Option<Vec<T>>, Error> {
        self.upcasters.iter().find_map(|upcaster| upcaster(stored).transpose()).transpose()
    }

    /// The stored form of `event`. What recovery will make of it is added to `folded`.
    pub(super) fn write(&self, event: &T, limits: &Limits, folded: &mut Vec<T>) -> Result<EventData, Error> {
        let (stored, decoded) = self.codec.write(event, limits)?;
        match self.upcast(&stored)? {
            Some(events) => folded.extend(events),
            None => folded.push(decoded),
        }
        Ok(stored)
    }

    pub(crate) fn read(&self, stored: &EventData, mut each: impl FnMut(T)) -> Result<(), Error> {
        match self.upcast(stored)? {
            Some(events) => events.into_iter().for_each(each),
            None => self.codec.read(stored, &mut each)?,
        }
        Ok(())
    }
}
