//! A record of the log. It borrows its parts, so writing or trimming one copies no event.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::layout::{seal, unseal_numbered};
use crate::store::{Epoch, Event, EventData, StoreError};
use crate::{Address, Codec, Family, Payload, Timestamp, wire};

/// Events of one write, whose sequence numbers and offsets both rise by one.
#[derive(Serialize, Deserialize)]
pub(super) struct Record<'a> {
    /// The family, the type's name and the id.
    address: (Family, &'a str, &'a str),
    #[serde(deserialize_with = "crate::store::data::counter")]
    pub(super) last_sequence: u64,
    writer: Epoch,
    time: Timestamp,
    #[serde(borrow)]
    pub(super) events: SmallVec<[RecordedEvent<'a>; 1]>,
}

/// An [`EventData`], with the same bytes.
#[derive(Serialize, Deserialize)]
pub(super) struct RecordedEvent<'a> {
    name: &'a str,
    codec: Codec,
    version: u32,
    #[serde(with = "serde_bytes")]
    payload: &'a [u8],
    pub(super) tags: Vec<&'a str>,
    metadata: Vec<(&'a str, &'a str)>,
}

fn parts(address: &Address) -> (Family, &str, &str) {
    (address.kind().family(), address.kind().name(), address.id())
}

impl<'a> RecordedEvent<'a> {
    fn of(EventData { name, payload, tags, metadata }: &'a EventData) -> Self {
        Self {
            name,
            codec: payload.codec(),
            version: payload.version(),
            payload: payload.bytes(),
            tags: tags.iter().map(String::as_str).collect(),
            metadata: metadata.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect(),
        }
    }

    fn to_data(&self, record: &Bytes) -> EventData {
        EventData {
            name: self.name.to_owned().into(),
            payload: Payload::sharing(self.codec, self.version, record.slice_ref(self.payload)),
            tags: self.tags.iter().map(|&tag| tag.to_owned()).collect(),
            metadata: self.metadata.iter().map(|&(name, text)| (name.to_owned(), text.to_owned())).collect(),
        }
    }
}

impl<'a> Record<'a> {
    pub(super) fn new(
        address: &'a Address,
        last_sequence: u64,
        writer: Epoch,
        time: Timestamp,
        events: &'a [EventData],
    ) -> Self {
        let events = events.iter().map(RecordedEvent::of).collect();
        Self { address: parts(address), last_sequence, writer, time, events }
    }

    /// Replaces `bytes` with the record and its checksum.
    pub(super) fn seal_into(&self, last_offset: u64, bytes: &mut Vec<u8>) {
        bytes.clear();
        wire::append(self, bytes);
        seal(&last_offset.to_be_bytes(), bytes);
    }

    pub(super) fn decode(last_offset: u64, sealed: &'a [u8]) -> Result<Self, StoreError> {
        let record: Self = wire::decode(unseal_numbered("log record", last_offset, sealed)?, "a log record")?;
        if !(1..=record.last_sequence.min(last_offset)).contains(&(record.events.len() as u64)) {
            return Err(StoreError::damaged(format!(
                "log record {last_offset} has a wrong number of events"
            )));
        }
        Ok(record)
    }

    /// Whether a record is of another type than `kind`, which is in its [`wire`] form. Both begin
    /// with a version and then the type, so nothing needs decoding.
    pub(super) fn is_of_other(kind: &[u8], last_offset: u64, sealed: &[u8]) -> Result<bool, StoreError> {
        let record = unseal_numbered("log record", last_offset, sealed)?;
        Ok(record.first() == kind.first() && !record.starts_with(kind))
    }
}

/// The events of a record. Their payloads share its bytes, and they share `likely` if that is their address.
pub(super) fn events<'a>(
    last_offset: u64,
    sealed: &'a Bytes,
    likely: Option<&Address>,
) -> Result<impl Iterator<Item = Event> + use<'a>, StoreError> {
    let Record { address, last_sequence, writer, time, events } = Record::decode(last_offset, sealed)?;
    let (family, name, id) = address;
    let known = likely.filter(|likely| parts(likely) == address);
    let address = known.cloned().unwrap_or_else(|| Address::new(family, name, id));
    Ok((0..events.len() as u64).rev().zip(events).map(move |(behind, event)| Event {
        address: address.clone(),
        sequence: last_sequence - behind,
        offset: (last_offset - behind).into(),
        writer,
        time,
        data: event.to_data(sealed),
    }))
}
