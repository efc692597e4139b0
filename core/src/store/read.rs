//! What a store is asked to read, and its answers.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Event, Head, KeyRange, Marks, Offset, Position, Reader, Row, StoreError};
use crate::{Address, Kind};

/// A store may end a page early once it holds this many bytes.
pub const PAGE_BYTES: usize = 4 << 20;

/// One question to a store.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's docs explain its fields")]
pub enum Read {
    /// A stream's head.
    Head(Address),
    /// Up to `limit` heads whose [address keys](super::Key::address) are in `range`, in key
    /// order; with `mark`, which is one flag, only those that have it.
    Heads { range: KeyRange, mark: Option<Marks>, limit: usize },
    /// Up to `limit` events of a stream, in order.
    Events { address: Address, sequences: RangeInclusive<u64>, limit: usize },
    /// Up to `limit` events that pass `filter`, with offsets above `after`, in offset order.
    Log { filter: LogFilter, after: Offset, limit: usize },
    /// Up to `limit` rows whose keys are in `range`.
    Rows { range: KeyRange, order: Order, limit: usize },
    /// The counters.
    Position,
}

/// The answer to the [`Read`] of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "see the variant of `Read` with the same name")]
pub enum Found {
    Head(Option<Head>),
    Heads(Page<(Address, Head)>),
    Events(Page<Event>),
    Log(LogPage),
    Rows(Page<Row>),
    Position(Position),
}

/// The direction of a scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// From the lowest key.
    Ascending,
    /// From the highest key.
    Descending,
}

/// Which events a read of the log wants.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogFilter {
    /// Only those of this type's streams.
    pub kind: Option<Kind>,
    /// Only those with this tag.
    pub tag: Option<String>,
}

impl LogFilter {
    /// Whether `event` passes.
    pub fn matches(&self, event: &Event) -> bool {
        self.kind.as_ref().is_none_or(|kind| kind == event.address.kind())
            && self.tag.as_ref().is_none_or(|tag| event.data.tags.contains(tag))
    }
}

/// The first part of an answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<T> {
    /// What was found: at least one item, unless there is none or the limit is 0.
    pub items: Vec<T>,
    /// Whether the page stopped at a limit, so that more may follow.
    pub more: bool,
}

impl<T> Page<T> {
    /// Takes from `source` until it ends, or the page has `limit` items or [`PAGE_BYTES`].
    pub fn fill(
        mut source: impl Iterator<Item = Result<T, StoreError>>,
        limit: usize,
        size: impl Fn(&T) -> usize,
    ) -> Result<Self, StoreError> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while items.len() < limit && bytes < PAGE_BYTES {
            let Some(item) = source.next().transpose()? else {
                return Ok(Self { items, more: false });
            };
            bytes += size(&item);
            items.push(item);
        }
        Ok(Self { items, more: true })
    }
}

/// A stretch of the log. It may hold no event though it has not reached the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPage {
    /// The events that passed the filter.
    pub events: Vec<Event>,
    /// No other event up to here passes the filter, or ever will: read on from here.
    pub reached: Offset,
    /// The last committed offset.
    pub end: Offset,
}

macro_rules! answer {
    ($reader:expr, $variant:ident, $read:expr) => {
        match $reader.read($read).await? {
            Found::$variant(answer) => Ok(answer),
            _ => Err(StoreError::damaged(concat!(
                "the store gave the wrong answer to Read::",
                stringify!($variant)
            ))),
        }
    };
}

/// The typed form of each [`Read`].
impl dyn Reader {
    /// Answers [`Read::Head`].
    pub async fn head(&self, address: &Address) -> Result<Option<Head>, StoreError> {
        answer!(self, Head, Read::Head(address.clone()))
    }

    /// Answers [`Read::Heads`].
    pub async fn heads(
        &self,
        range: KeyRange,
        mark: Option<Marks>,
        limit: usize,
    ) -> Result<Page<(Address, Head)>, StoreError> {
        answer!(self, Heads, Read::Heads { range, mark, limit })
    }

    /// Answers [`Read::Events`].
    pub async fn events(
        &self,
        address: &Address,
        sequences: RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Page<Event>, StoreError> {
        answer!(self, Events, Read::Events { address: address.clone(), sequences, limit })
    }

    /// Answers [`Read::Log`].
    pub async fn log(&self, filter: &LogFilter, after: Offset, limit: usize) -> Result<LogPage, StoreError> {
        answer!(self, Log, Read::Log { filter: filter.clone(), after, limit })
    }

    /// Answers [`Read::Rows`].
    pub async fn rows(&self, range: KeyRange, order: Order, limit: usize) -> Result<Page<Row>, StoreError> {
        answer!(self, Rows, Read::Rows { range, order, limit })
    }

    /// Answers [`Read::Position`].
    pub async fn position(&self) -> Result<Position, StoreError> {
        answer!(self, Position, Read::Position)
    }

    /// The value of one row.
    pub async fn row(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let mut page = self.rows(KeyRange::prefix(key).through(key), Order::Ascending, 1).await?;
        Ok(page.items.pop().map(|row| row.value))
    }

    /// The next rows of `range`, which is narrowed to those that are left. Empty only at the end.
    pub async fn next_rows(&self, range: &mut KeyRange, limit: usize) -> Result<Vec<Row>, StoreError> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let page = self.rows(range.clone(), Order::Ascending, limit).await?;
        narrow(range, page.items.last().filter(|_| page.more).map(|row| &*row.key));
        Ok(page.items)
    }

    /// The next heads of `range`, which is narrowed to those that are left. Empty only at the end.
    pub async fn next_heads(
        &self,
        range: &mut KeyRange,
        mark: Option<Marks>,
        limit: usize,
    ) -> Result<Vec<(Address, Head)>, StoreError> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let page = self.heads(range.clone(), mark, limit).await?;
        let last =
            page.items.last().filter(|_| page.more).map(|(address, _)| super::Key::new().address(address));
        narrow(range, last.as_deref());
        Ok(page.items)
    }
}

fn narrow(range: &mut KeyRange, resume_after: Option<&[u8]>) {
    range.start = resume_after.map_or_else(|| range.end.clone(), |key| [key, &[0]].concat());
}
