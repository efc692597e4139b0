//! Answering reads at one moment.

use std::future::ready;
use std::ops::RangeInclusive;

use bytes::Bytes;

use super::index::{Entries, Index};
use super::layout::{self, FileError, IndexedHead, Locator, guarded};
use super::log;
use super::moment::Moment;
use super::record::{self, Record};
use crate::store::{
    Event, Found, Head, Key, KeyRange, KeyReader, LogFilter, LogPage, Marks, Offset, Order, PAGE_BYTES, Page,
    Read, Reader, Row, StoreError, StoreFuture,
};
use crate::{Address, wire};

/// How many records one read of the log looks at, so that a rare filter holds no thread for long.
const LOG_RECORDS_PER_READ: usize = 4096;

impl Reader for Moment {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(ready(self.answer(&read)))
    }
}

pub(super) fn indexed_head(index: Index<'_>, key: &[u8]) -> Result<Option<IndexedHead>, FileError> {
    index.get(key, |bytes| wire::decode(bytes, "a head"))
}

/// A chunk's key, and its locators.
type Chunk = (Vec<u8>, Vec<Locator>);

/// The chunks of `address` that reach `sequence` or beyond.
pub(super) fn chunks<'a>(
    index: Index<'a>,
    address: &Address,
    sequence: u64,
) -> Result<impl Iterator<Item = Result<Chunk, FileError>> + use<'a>, FileError> {
    let prefix = layout::chunk_prefix(address);
    let range = KeyRange { end: KeyRange::prefix(&prefix).end, start: prefix.number(sequence).into() };
    Ok(index.scan(&range, Order::Ascending)?.map(|entry| {
        let (key, value) = entry?;
        Ok((key, wire::decode(&value, "a chunk")?))
    }))
}

pub(super) fn within(prefix: &Key, range: &KeyRange) -> KeyRange {
    KeyRange {
        start: [prefix, range.start.as_slice()].concat(),
        end: [prefix, range.end.as_slice()].concat(),
    }
}

impl Moment {
    fn index(&self) -> Index<'_> {
        Index::At(self)
    }

    pub(super) fn answer(&self, read: &Read) -> Result<Found, StoreError> {
        guarded(&self.place, || {
            Ok(match read {
                Read::Head(address) => Found::Head(
                    indexed_head(self.index(), &layout::head_prefix().address(address))?
                        .map(|found| found.head),
                ),
                Read::Heads { range, mark, limit } => Found::Heads(self.heads(range, *mark, *limit)?),
                Read::Events { address, sequences, limit } => {
                    Found::Events(self.events(address, sequences, *limit)?)
                }
                Read::Log { filter, after, limit } => Found::Log(self.log(filter, *after, *limit)?),
                Read::Rows { range, order, limit } => Found::Rows(self.rows(range, *order, *limit)?),
                Read::Position => Found::Position(self.position),
            })
        })
    }

    fn page<T>(
        &self,
        entries: Entries<'_>,
        limit: usize,
        convert: impl Fn(Vec<u8>, Vec<u8>) -> Result<T, FileError>,
        size: impl Fn(&T) -> usize,
    ) -> Result<Page<T>, FileError> {
        let items = entries.map(|entry| {
            entry.and_then(|(key, value)| convert(key, value)).map_err(|error| error.at(&self.place))
        });
        Ok(Page::fill(items, limit, size)?)
    }

    fn rows(&self, range: &KeyRange, order: Order, limit: usize) -> Result<Page<Row>, FileError> {
        let entries = self.index().scan(&within(&layout::row_prefix(), range), order)?;
        self.page(
            entries,
            limit,
            |key, value| Ok(Row { key: key[1..].to_vec(), value }),
            |row| row.value.len(),
        )
    }

    fn heads(
        &self,
        range: &KeyRange,
        mark: Option<Marks>,
        limit: usize,
    ) -> Result<Page<(Address, Head)>, FileError> {
        let bit = mark.and_then(|mark| mark.bits().next());
        let prefix = bit.map_or_else(layout::head_prefix, layout::mark_prefix);
        let entries = self.index().scan(&within(&prefix, range), Order::Ascending)?;
        let convert = |key: Vec<u8>, value: Vec<u8>| {
            let address = KeyReader::new(&key[prefix.len()..]).address()?;
            let found: IndexedHead = match bit {
                None => wire::decode(&value, "a head")?,
                Some(_) => indexed_head(self.index(), &layout::head_prefix().address(&address))?
                    .ok_or_else(|| StoreError::damaged(format!("{address} has a mark and no head")))?,
            };
            Ok((address, found.head))
        };
        self.page(entries, limit, convert, |(_, head)| head.note.len())
    }

    fn events(
        &self,
        address: &Address,
        sequences: &RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Page<Event>, FileError> {
        let mut page = Page { items: Vec::new(), more: false };
        let Some(IndexedHead { head, chunked, recent }) =
            indexed_head(self.index(), &layout::head_prefix().address(address))?
        else {
            return Ok(page);
        };
        let wanted = *sequences.start().max(&(head.trimmed + 1))..=*sequences.end().min(&head.sequence);
        if wanted.is_empty() {
            return Ok(page);
        }
        page.items.reserve(limit.min((wanted.end() - wanted.start() + 1).min(1024) as usize));
        let older = (*wanted.start() <= chunked)
            .then(|| chunks(self.index(), address, *wanted.start()))
            .transpose()?;
        let mut bytes = 0;
        for locators in older
            .into_iter()
            .flatten()
            .map(|chunk| chunk.map(|(_, locators)| locators))
            .chain([Ok(recent.into_vec())])
        {
            for (last, offset) in locators?.into_iter().filter(|(last, _)| last >= wanted.start()) {
                let sealed = log::record(self.index(), offset)?;
                let events = record::events(offset, &sealed, Some(address))?;
                for event in events.filter(|event| wanted.contains(&event.sequence)) {
                    if page.items.len() >= limit || bytes >= PAGE_BYTES {
                        page.more = true;
                        return Ok(page);
                    }
                    bytes += event.data.size();
                    page.items.push(event);
                }
                if last >= *wanted.end() {
                    return Ok(page);
                }
            }
        }
        Ok(page)
    }

    fn log(&self, filter: &LogFilter, after: Offset, limit: usize) -> Result<LogPage, FileError> {
        let end = self.position.offset;
        let mut page = LogPage { events: Vec::new(), reached: after, end };
        let (mut bytes, mut records) = (0, 0);
        let kind = filter.kind.as_ref().map(wire::encode);
        while records < LOG_RECORDS_PER_READ {
            let Some(skip_to) = self.next_candidate(filter, page.reached)? else {
                page.reached = end;
                break;
            };
            let mut found = false;
            // With a tag, the index says which record comes next; without, they are read in turn.
            let stride = if filter.tag.is_some() { 1 } else { LOG_RECORDS_PER_READ };
            for entry in log::records_after(self, skip_to)?.take(stride) {
                let (offset, sealed) = entry?;
                (found, records) = (true, records + 1);
                if let Some(kind) = &kind
                    && Record::is_of_other(kind, offset, sealed.bytes())?
                {
                    page.reached = offset.into();
                    continue;
                }
                let sealed = Bytes::copy_from_slice(sealed.bytes());
                for event in record::events(offset, &sealed, None)? {
                    if event.offset <= page.reached {
                        continue;
                    }
                    if page.events.len() >= limit || bytes >= PAGE_BYTES {
                        return Ok(page);
                    }
                    page.reached = event.offset;
                    if filter.matches(&event) {
                        bytes += event.data.size();
                        page.events.push(event);
                    }
                }
            }
            if !found {
                page.reached = end;
                break;
            }
        }
        Ok(page)
    }

    /// The offset just before the next event that can pass `filter`.
    fn next_candidate(&self, filter: &LogFilter, after: Offset) -> Result<Option<u64>, FileError> {
        let Some(tag) = &filter.tag else {
            return Ok(Some(after.into()));
        };
        let prefix = layout::tag_prefix(tag);
        let range = KeyRange::prefix(&prefix).after(&prefix.clone().number(after.into()));
        let Some((key, _)) = self.index().scan(&range, Order::Ascending)?.next().transpose()? else {
            return Ok(None);
        };
        // One that is not past `after` would have its reader ask again for ever.
        let offset =
            KeyReader::new(&key[prefix.len()..]).number().ok().filter(|offset| *offset > after.into());
        let malformed = || StoreError::damaged(format!("an index entry of the tag {tag:?} is malformed"));
        Ok(Some(offset.ok_or_else(malformed)? - 1))
    }
}
