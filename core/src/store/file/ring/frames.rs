//! The bytes of the ring: each commit is a *frame* of whole pages, and each page stands alone.
//!
//! A page has its own [`Label`] and checksum, so no value of the application's can pass for a
//! frame. A *lap* writes each page at most once, so pages with one label are of one write.

use crate::store::StoreError;
use crate::store::file::layout::checksum;

/// A frame shares no page with another, so a torn write cannot harm an earlier commit.
pub(super) const PAGE_BYTES: usize = 4096;
const CONTENT_BYTES: usize = PAGE_BYTES - size_of::<[u8; 4]>() - size_of::<Label>();

/// The same on each page of a frame.
#[derive(Clone, Copy, PartialEq)]
struct Label {
    lap: u64,
    first_page: u64,
    /// The length of the frame's content.
    bytes: u64,
}

/// How many pages a frame takes for so many `bytes`.
pub(super) fn pages_for(bytes: usize) -> usize {
    bytes.div_ceil(CONTENT_BYTES)
}

/// The frame for `content`, which is not empty, when it begins at `first_page`.
pub(super) fn encode(lap: u64, first_page: usize, content: &[u8]) -> Vec<u8> {
    let label = [lap, first_page as u64, content.len() as u64].map(u64::to_le_bytes);
    let mut frame = Vec::with_capacity(pages_for(content.len()) * PAGE_BYTES);
    for (number, part) in (first_page as u64..).zip(content.chunks(CONTENT_BYTES)) {
        let start = frame.len();
        frame.extend_from_slice(label.as_flattened());
        frame.extend_from_slice(part);
        frame.resize(start + size_of::<Label>() + CONTENT_BYTES, 0);
        frame.extend(checksum(&number.to_be_bytes(), &frame[start..]));
    }
    frame
}

fn decode(number: u64, page: &[u8]) -> Option<(Label, &[u8])> {
    let (page, sum) = page.split_last_chunk()?;
    let (label, content) = page.split_at(size_of::<Label>());
    let (numbers, _) = label.as_chunks();
    let [lap, first_page, bytes] = std::array::from_fn(|index| u64::from_le_bytes(numbers[index]));
    (checksum(&number.to_be_bytes(), page) == *sum).then_some((Label { lap, first_page, bytes }, content))
}

/// The content of each frame of `lap` in `ring`, up to the first that is not whole.
///
/// A frame is written only once all before it is synced. So one that is not whole is a torn end
/// unless any page is of a later frame or lap, in which case a commit that was synced is lost.
pub(super) fn scan(ring: &[u8], lap: u64) -> Result<Vec<Vec<u8>>, StoreError> {
    let pages = Vec::from_iter((0..).zip(ring.chunks_exact(PAGE_BYTES)).map(|(at, page)| decode(at, page)));
    let whole_frame = |first_page: usize| {
        let (label, _) = (*pages.get(first_page)?)?;
        if (label.lap, label.first_page) != (lap, first_page as u64) || label.bytes == 0 {
            return None;
        }
        let mut content = Vec::new();
        for page in pages[first_page..].get(..pages_for(label.bytes as usize))? {
            content.extend_from_slice(page.filter(|(found, _)| *found == label)?.1);
        }
        content.truncate(label.bytes as usize);
        Some(content)
    };
    let (mut frames, mut end) = (Vec::new(), 0);
    while let Some(content) = whole_frame(end) {
        end += pages_for(content.len());
        frames.push(content);
    }
    if pages.iter().flatten().any(|(label, _)| (label.lap, label.first_page) > (lap, end as u64)) {
        return Err(StoreError::damaged("one of its latest commits is not whole, though others follow it"));
    }
    Ok(frames)
}
