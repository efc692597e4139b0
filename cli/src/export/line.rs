//! The lines of an export. They are types of their own, so that a change to the engine's types
//! cannot change the format.

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use redrive::store::{Epoch, Event, Head, Item, Marks, Position, Row};
use redrive::{Address, Codec, EventData, Family, Payload, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Line {
    RedriveExport {
        version: u64,
        store_format: u64,
    },
    Stream {
        family: Family,
        r#type: String,
        id: String,
        sequence: u64,
        trimmed: u64,
        marks: u16,
        created: Timestamp,
        updated: Timestamp,
        note: Base64,
    },
    Event {
        family: Family,
        r#type: String,
        id: String,
        sequence: u64,
        offset: u64,
        writer: u64,
        time: Timestamp,
        name: String,
        tags: Vec<String>,
        metadata: Vec<(String, String)>,
        codec: Codec,
        version: u32,
        payload: Content,
    },
    Row {
        key: Base64,
        value: Base64,
    },
    Position {
        offset: u64,
        epoch: u64,
    },
    End {
        crc32: u32,
    },
}

/// JSON is held in a string, where no tool will round its numbers or reorder its fields.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    Text(String),
    Base64(Base64),
}

pub(super) struct Base64(Vec<u8>);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(Self).map_err(|cause| de::Error::custom(format!("a field is not base64 ({cause})")))
    }
}

impl From<Item> for Line {
    fn from(item: Item) -> Self {
        match item {
            Item::Stream(address, Head { sequence, trimmed, marks, created, updated, note }) => {
                Self::Stream {
                    family: address.kind().family(),
                    r#type: address.kind().name().to_owned(),
                    id: address.id().to_owned(),
                    sequence,
                    trimmed,
                    marks: marks.0,
                    created,
                    updated,
                    note: Base64(note),
                }
            }
            Item::Event(Event { address, sequence, offset, writer, time, data }) => Self::Event {
                family: address.kind().family(),
                r#type: address.kind().name().to_owned(),
                id: address.id().to_owned(),
                sequence,
                offset: offset.into(),
                writer: writer.0,
                time,
                name: data.name.into_owned(),
                tags: data.tags,
                metadata: data.metadata,
                codec: data.payload.codec(),
                version: data.payload.version(),
                payload: match str::from_utf8(data.payload.bytes()) {
                    Ok(text) if data.payload.codec() == Codec::Json => Content::Text(text.to_owned()),
                    _ => Content::Base64(Base64(data.payload.bytes().to_vec())),
                },
            },
            Item::Row(Row { key, value }) => Self::Row { key: Base64(key), value: Base64(value) },
            Item::Position(Position { offset, epoch }) => {
                Self::Position { offset: offset.into(), epoch: epoch.0 }
            }
        }
    }
}

impl Line {
    pub(super) fn into_item(self) -> Result<Item> {
        Ok(match self {
            Self::Stream { family, r#type, id, sequence, trimmed, marks, created, updated, note } => {
                let head = Head { sequence, trimmed, marks: Marks(marks), created, updated, note: note.0 };
                Item::Stream(Address::new(family, &r#type, &id), head)
            }
            Self::Event {
                family,
                r#type,
                id,
                sequence,
                offset,
                writer,
                time,
                name,
                tags,
                metadata,
                codec,
                version,
                payload,
            } => {
                let bytes = match payload {
                    Content::Text(text) => text.into_bytes(),
                    Content::Base64(bytes) => bytes.0,
                };
                let mut data = EventData::new(name, Payload::new(codec, version, bytes));
                (data.tags, data.metadata) = (tags, metadata);
                let address = Address::new(family, &r#type, &id);
                Item::Event(Event {
                    address,
                    sequence,
                    offset: offset.into(),
                    writer: Epoch(writer),
                    time,
                    data,
                })
            }
            Self::Row { key, value } => Item::Row(Row { key: key.0, value: value.0 }),
            Self::Position { offset, epoch } => {
                Item::Position(Position { offset: offset.into(), epoch: Epoch(epoch) })
            }
            Self::RedriveExport { .. } | Self::End { .. } => {
                bail!("it is out of place; import one whole export")
            }
        })
    }
}
