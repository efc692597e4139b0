//! The revision of a record, which is its stream's sequence number plus a *floor*.
//!
//! Expiry removes a record's stream, whose numbering then begins again. So each type has a floor that
//! no removed revision exceeds, and a new stream counts from the floor that it found.

use crate::host::HeadNote;
use crate::store::{Event, EventData, Head, StoreError};
use crate::{Address, Family, wire};

/// Readers of the log see no heads, so each event repeats the floor in its metadata.
const FLOOR: &str = "redrive.floor";

/// Notes `floor` in `event`, and returns the detail that notes it in the stream's head.
pub fn note_floor(floor: u64, event: &mut EventData) -> Vec<u8> {
    if floor == 0 {
        return Vec::new();
    }
    event.metadata.push((FLOOR.to_owned(), floor.to_string()));
    wire::encode(&floor)
}

/// The floor in the note of a record's head.
pub fn floor_in(note: &HeadNote) -> Result<u64, StoreError> {
    if note.detail.is_empty() { Ok(0) } else { decode_floor(&note.detail) }
}

/// A stored floor. Like any counter, it leaves the top half of its range free for sums.
pub fn decode_floor(bytes: &[u8]) -> Result<u64, StoreError> {
    let floor = wire::decode(bytes, "the floor of revisions")?;
    i64::try_from(floor)
        .map(|_| floor)
        .map_err(|_| StoreError::damaged("the floor of revisions is out of range"))
}

/// The revision of a record, or for any other address its last sequence number.
pub fn of_head(address: &Address, head: &Head) -> Result<u64, StoreError> {
    let is_record = address.kind().family() == Family::Record;
    Ok(head.sequence + if is_record { floor_in(&HeadNote::of(head)?)? } else { 0 })
}

/// The revision that `event` made of a record, or for any other address its sequence number.
pub fn of_event(event: &Event) -> u64 {
    let is_record = event.address.kind().family() == Family::Record;
    let floor = event.data.metadata.iter().find(|(name, _)| is_record && name == FLOOR);
    event.sequence.saturating_add(floor.and_then(|(_, floor)| floor.parse().ok()).unwrap_or(0))
}
