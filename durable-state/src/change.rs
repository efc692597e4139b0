//! A new value, or a deletion, as the one event of a stream.

use redrive_core::store::EventData;
use redrive_core::{Codec, Error, EventCodec, Format, Limits, Payload, Storable};

const STORED: &str = "stored";
const DELETED: &str = "deleted";

pub(crate) fn event(value: Option<Payload>) -> EventData {
    match value {
        Some(payload) => EventData::new(STORED, payload),
        None => EventData::new(DELETED, Payload::new(Codec::Json, 1, b"null".to_vec())),
    }
}

pub(crate) fn value(event: &EventData) -> Option<&Payload> {
    (event.name != DELETED).then_some(&event.payload)
}

/// Stores `Some(value)` as the bare value, so that an operator sees just that.
pub(crate) struct Changes<T>(pub(crate) Format<T>);

impl<T: Storable> EventCodec<Option<T>> for Changes<T> {
    fn write(&self, change: &Option<T>, limits: &Limits) -> Result<(EventData, Option<T>), Error> {
        let encoded = change.as_ref().map(|value| self.0.write(value, limits)).transpose()?;
        let (payload, decoded) = encoded.map(|encoded| (encoded.payload, encoded.decoded)).unzip();
        Ok((event(payload), decoded))
    }

    fn read(&self, stored: &EventData, each: &mut dyn FnMut(Option<T>)) -> Result<(), Error> {
        value(stored).map(|payload| self.0.read(payload)).transpose().map(each)
    }
}
