//! Which pages the file's header relies on and the disk may lack.
//!
//! After a failed sync Linux keeps the pages readable, and never writes them. redb's repair would
//! find the commit whole and build on it, and a new process cannot tell that anything failed. So
//! each header is followed by a list of the pages that were not yet synced when it was written. The
//! list is needed only while the system's cache lives, and the cache always has both or neither.

use std::collections::BTreeSet;

use super::layout::checksum;

/// redb's header takes the first 320 bytes of a page that it uses for nothing else.
pub(super) const FIRST_PAGE_BYTES: usize = 4096;
const LIST_START: usize = 512;

#[derive(Clone, Debug)]
pub(super) enum Doubt {
    /// The pages at these offsets.
    Pages(BTreeSet<u64>),
    /// The list did not fit, or release 1 wrote the header.
    Everything,
}

impl Doubt {
    pub(super) const NONE: Self = Self::Pages(BTreeSet::new());

    pub(super) fn in_first_page(page: &[u8; FIRST_PAGE_BYTES]) -> Self {
        let (header, list) = page.split_at(LIST_START);
        match postcard::take_from_bytes::<([u8; 4], &[u8])>(list) {
            Ok(((sum, offsets), _)) if sum == checksum(header, offsets) => {
                postcard::from_bytes(offsets).map_or(Self::Everything, Self::Pages)
            }
            _ => Self::Everything,
        }
    }

    /// What to write at the start of the file for `header`.
    pub(super) fn first_page(&self, header: &[u8]) -> Vec<u8> {
        let mut page = vec![0; FIRST_PAGE_BYTES];
        page[..header.len()].copy_from_slice(header);
        let (header, room) = page.split_at_mut(LIST_START);
        if let Self::Pages(offsets) = self
            && let Ok(offsets) = postcard::to_stdvec(offsets)
        {
            // A list that is cut off fails its checksum, which puts everything in doubt.
            let _ =
                postcard::to_slice(&(checksum(header, &offsets), serde_bytes::Bytes::new(&offsets)), room);
        }
        page
    }

    pub(super) fn covers(&self, offset: u64) -> bool {
        match self {
            Self::Pages(offsets) => offsets.contains(&offset),
            Self::Everything => true,
        }
    }

    pub(super) fn and(mut self, more: impl Iterator<Item = u64>) -> Self {
        if let Self::Pages(offsets) = &mut self {
            offsets.extend(more);
        }
        self
    }
}
