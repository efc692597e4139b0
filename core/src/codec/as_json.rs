//! Serialising the payloads in what an operator is shown: one that is JSON as that value, and not as its bytes.

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::store::Event;
use crate::{Codec, Payload};

/// What holds payloads.
pub trait Shown {
    /// It, with each payload as its value.
    fn shown(&self) -> impl Serialize;
}

/// For `#[serde(serialize_with)]`.
pub fn serialize<S: Serializer>(field: &impl Shown, serializer: S) -> Result<S::Ok, S::Error> {
    field.shown().serialize(serializer)
}

#[derive(Serialize)]
#[serde(untagged)]
enum Value<'a> {
    Json(serde_json::Value),
    Bytes(&'a Payload),
}

#[doc(hidden)]
impl Shown for Payload {
    fn shown(&self) -> impl Serialize {
        let json = (self.codec() == Codec::Json).then(|| serde_json::from_slice(self.bytes()).ok()).flatten();
        json.map_or(Value::Bytes(self), Value::Json)
    }
}

impl<T: Shown> Shown for Option<T> {
    fn shown(&self) -> impl Serialize {
        self.as_ref().map(T::shown)
    }
}

impl<T: Shown> Shown for Vec<T> {
    fn shown(&self) -> impl Serialize {
        Vec::from_iter(self.iter().map(T::shown))
    }
}

impl<Label: Serialize> Shown for (Label, Payload) {
    fn shown(&self) -> impl Serialize {
        (&self.0, self.1.shown())
    }
}

#[doc(hidden)]
impl Shown for Event {
    fn shown(&self) -> impl Serialize {
        ShownEvent(self)
    }
}

struct ShownEvent<'a>(&'a Event);

impl Serialize for ShownEvent<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Event { sequence, offset, time, data, .. }, mut event) =
            (self.0, serializer.serialize_struct("Event", 7)?);
        event.serialize_field("sequence", sequence)?;
        event.serialize_field("offset", offset)?;
        event.serialize_field("time", time)?;
        event.serialize_field("name", &data.name)?;
        event.serialize_field("tags", &data.tags)?;
        event.serialize_field("metadata", &data.metadata)?;
        event.serialize_field("payload", &data.payload.shown())?;
        event.end()
    }
}
