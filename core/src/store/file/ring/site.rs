//! Where the ring lies, and how the file's first page says so.
//!
//! The ring is the inside of one large value that redb stored, full of [`FILLER`]. redb never moves
//! a page that no transaction changes, and it is shown the filler whenever it reads that one.
//! Without that mask it would find the page corrupt and "repair" the file. So a file with a ring
//! begins with a magic number of its own, at which redb and release 1 stop before they write.

use std::ops::Range;

use super::frames::PAGE_BYTES;
use crate::store::file::doubt::FIRST_PAGE_BYTES;
use crate::store::file::layout::checksum;
use crate::store::{FORMAT, StoreError};

/// Not zero, which some disks would not set space aside for.
pub(super) const FILLER: u8 = 0xA5;

pub(in crate::store::file) const RING_MAGIC: [u8; 9] = *b"redrive\x1a\n";
const REDB_MAGIC: [u8; 9] = *b"redb\x1a\n\xa9\r\n";

/// Right after redb's header and in the same sector, so that they reach the disk together.
const NOTE: Range<usize> = 320..344;
/// It covers redb's header too, where one flipped bit would choose the checkpoint before the last.
const CHECKSUM: Range<usize> = 344..348;

#[derive(Clone, Copy, Debug)]
pub(in crate::store::file) struct Site {
    pub(super) offset: u64,
    pub(super) length: u64,
}

impl Site {
    /// The inside of a page of redb's that is being written at `offset`, if it is all filler.
    pub(in crate::store::file) fn within(offset: u64, page: &[u8]) -> Option<Self> {
        let inside = page.get(PAGE_BYTES..page.len().checked_sub(PAGE_BYTES)?)?;
        let is_filler = !inside.is_empty() && inside.iter().all(|byte| *byte == FILLER);
        is_filler.then_some(Self { offset: offset + PAGE_BYTES as u64, length: inside.len() as u64 })
    }

    /// The ring that the first page of the file at `place` names, if any.
    pub(in crate::store::file) fn named_by(
        page: &[u8; FIRST_PAGE_BYTES],
        place: &str,
    ) -> Result<Option<Self>, StoreError> {
        if !page.starts_with(&RING_MAGIC) {
            return Ok(None);
        }
        if page[CHECKSUM] != checksum(&[], &page[..NOTE.end]) {
            return Err(StoreError::damaged(format!("the header of {place} fails its checksum")));
        }
        let (numbers, _) = page[NOTE].as_chunks();
        let [format, offset, length] = std::array::from_fn(|index| u64::from_le_bytes(numbers[index]));
        if format > FORMAT {
            return Err(StoreError::NewerFormat {
                place: place.to_owned(),
                found: format,
                supported: FORMAT,
            });
        }
        Ok(Some(Self { offset, length }))
    }

    /// Makes what begins the file out of redb's `header`, with or without a ring.
    pub(in crate::store::file) fn header_for(site: Option<Self>, header: &[u8]) -> Vec<u8> {
        let mut header = header[..NOTE.start].to_vec();
        if let Some(Self { offset, length }) = site {
            header[..RING_MAGIC.len()].copy_from_slice(&RING_MAGIC);
            header.extend([FORMAT, offset, length].map(u64::to_le_bytes).as_flattened());
            header.extend(checksum(&[], &header));
        } else if header.starts_with(&RING_MAGIC) {
            header[..REDB_MAGIC.len()].copy_from_slice(&REDB_MAGIC);
        }
        header
    }

    /// The part of the `length` bytes at `offset` that lies in the ring, counted from their start.
    pub(in crate::store::file) fn overlap(self, offset: u64, length: usize) -> Range<usize> {
        let within = |place: u64| place.saturating_sub(offset).min(length as u64) as usize;
        within(self.offset)..within(self.offset.saturating_add(self.length))
    }

    /// Turns the `bytes` that were read at `offset` into those that redb wrote there.
    pub(in crate::store::file) fn mask(self, offset: u64, bytes: &mut [u8]) {
        let overlap = self.overlap(offset, bytes.len());
        bytes[overlap].fill(FILLER);
        if offset == 0 && bytes.starts_with(&RING_MAGIC) {
            bytes[..REDB_MAGIC.len()].copy_from_slice(&REDB_MAGIC);
        }
    }
}
