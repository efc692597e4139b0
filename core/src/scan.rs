//! Reading any stretch of a store in pages: the one loop that does so.

use std::ops::RangeInclusive;

use crate::Address;
use crate::store::{
    Event, Found, Head, Key, KeyRange, LogFilter, Marks, Offset, Order, Page, Read, Reader, Row, StoreError,
};

/// Pages start small, so that a short listing reads little more than it shows.
const FIRST_PAGE: usize = 64;
const LARGEST_PAGE: usize = 1024;
/// No key is longer, and none holds these bytes, so a search for a damaged one ends at either.
const LONGEST_KEY: usize = 4096;
const BEYOND_ANY_KEY: [u8; 9] = [0xFF; 9];

/// What is left to read of one sort of item.
pub trait Cursor: Clone {
    /// What it gives.
    type Item;

    /// The next read, unless nothing is left.
    fn read(&self, limit: usize) -> Option<Read>;

    /// Moves past the answer to that read, and returns its items. `None` if it is another read's.
    fn advance(&mut self, found: Found) -> Option<Vec<Self::Item>>;

    /// The keys that are left, if it goes up through keys.
    fn keys(&mut self) -> Option<&mut KeyRange> {
        None
    }
}

/// Rows in key order, or in its reverse.
#[derive(Clone, Debug)]
pub struct Rows(KeyRange, Order);

/// Heads in address order.
#[derive(Clone, Debug)]
pub struct Heads(KeyRange, Option<Marks>);

/// One stream's events.
#[derive(Clone, Debug)]
pub struct Events(Address, Option<RangeInclusive<u64>>);

/// Events of any stream, in commit order.
#[derive(Clone, Debug)]
pub struct Log(LogFilter, Option<Offset>);

fn just_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// The item that the next page follows, unless this page is the last.
fn resume_after<T>(page: &Page<T>) -> Option<&T> {
    page.items.last().filter(|_| page.more)
}

impl Cursor for Rows {
    type Item = Row;

    fn read(&self, limit: usize) -> Option<Read> {
        (!self.0.is_empty()).then(|| Read::Rows { range: self.0.clone(), order: self.1, limit })
    }

    fn advance(&mut self, found: Found) -> Option<Vec<Row>> {
        let Found::Rows(page) = found else { return None };
        match (resume_after(&page), self.1) {
            (Some(last), Order::Ascending) => self.0.start = just_after(&last.key),
            (Some(last), Order::Descending) => self.0.end = last.key.clone(),
            (None, _) => self.0.end.clear(),
        }
        Some(page.items)
    }

    fn keys(&mut self) -> Option<&mut KeyRange> {
        (self.1 == Order::Ascending).then_some(&mut self.0)
    }
}

impl Cursor for Heads {
    type Item = (Address, Head);

    fn read(&self, limit: usize) -> Option<Read> {
        (!self.0.is_empty()).then(|| Read::Heads { range: self.0.clone(), mark: self.1, limit })
    }

    fn advance(&mut self, found: Found) -> Option<Vec<Self::Item>> {
        let Found::Heads(page) = found else { return None };
        match resume_after(&page) {
            Some((last, _)) => self.0.start = just_after(&Key::new().address(last)),
            None => self.0.end.clear(),
        }
        Some(page.items)
    }

    fn keys(&mut self) -> Option<&mut KeyRange> {
        Some(&mut self.0)
    }
}

impl Cursor for Events {
    type Item = Event;

    fn read(&self, limit: usize) -> Option<Read> {
        let sequences = self.1.clone().filter(|sequences| !sequences.is_empty())?;
        Some(Read::Events { address: self.0.clone(), sequences, limit })
    }

    fn advance(&mut self, found: Found) -> Option<Vec<Event>> {
        let Found::Events(page) = found else { return None };
        let (first, last) = self.1.take()?.into_inner();
        // A store that was merged by hand can give numbers out of order, so the highest counts.
        let highest = page.items.iter().map(|event| event.sequence).max();
        self.1 = highest.filter(|_| page.more).map(|highest| highest.max(first) + 1..=last);
        Some(page.items)
    }
}

impl Cursor for Log {
    type Item = Event;

    fn read(&self, limit: usize) -> Option<Read> {
        Some(Read::Log { filter: self.0.clone(), after: self.1?, limit })
    }

    fn advance(&mut self, found: Found) -> Option<Vec<Event>> {
        let Found::Log(page) = found else { return None };
        self.1 = (page.reached < page.end).then_some(page.reached);
        Some(page.events)
    }
}

/// What a scan could not read, and went past.
#[derive(Debug)]
pub enum Damage {
    /// One row or head.
    Row(StoreError),
    /// A stretch of keys, which may have held any number of them.
    Stretch(StoreError),
}

type OnDamage<'a> = &'a (dyn Fn(Damage) + Sync);

/// Gives the items of a stretch of a store one by one. After an error, it can be asked again.
pub struct Scan<'a, C: Cursor> {
    store: &'a dyn Reader,
    cursor: C,
    page: std::vec::IntoIter<C::Item>,
    first_limit: usize,
    limit: usize,
    has_read: bool,
    on_damage: Option<OnDamage<'a>>,
}

impl<'a> Scan<'a, Rows> {
    /// The rows in `range`, in key order.
    pub fn rows(store: &'a dyn Reader, range: KeyRange) -> Self {
        Self::new(store, Rows(range, Order::Ascending))
    }

    /// The rows in `range`, from the highest key.
    pub fn rows_backwards(store: &'a dyn Reader, range: KeyRange) -> Self {
        Self::new(store, Rows(range, Order::Descending))
    }

    /// Leaves out the rows before `key`.
    pub fn skip_to(&mut self, key: &[u8]) {
        let before = self.page.as_slice().partition_point(|row| *row.key < *key);
        self.page.by_ref().take(before).for_each(drop);
        if *key > *self.cursor.0.start {
            self.cursor.0.start = key.to_vec();
            // A reader that jumps wants little of each stretch.
            self.limit = self.first_limit;
        }
    }
}

impl<'a> Scan<'a, Heads> {
    /// The heads in `range`; with `mark`, only those that have it.
    pub fn heads(store: &'a dyn Reader, range: KeyRange, mark: Option<Marks>) -> Self {
        Self::new(store, Heads(range, mark))
    }
}

impl<'a> Scan<'a, Events> {
    /// The stored events of `address` with these numbers.
    pub fn events(store: &'a dyn Reader, address: &Address, sequences: RangeInclusive<u64>) -> Self {
        Self::new(store, Events(address.clone(), Some(sequences))).first_page(LARGEST_PAGE)
    }
}

impl<'a> Scan<'a, Log> {
    /// The events after `after` that pass `filter`.
    pub fn log(store: &'a dyn Reader, filter: LogFilter, after: Offset) -> Self {
        Self::new(store, Log(filter, Some(after))).first_page(LARGEST_PAGE)
    }
}

impl<'a, C: Cursor> Scan<'a, C> {
    fn new(store: &'a dyn Reader, cursor: C) -> Self {
        let page = Vec::new().into_iter();
        Self {
            store,
            cursor,
            page,
            first_limit: FIRST_PAGE,
            limit: FIRST_PAGE,
            has_read: false,
            on_damage: None,
        }
    }

    /// Sets the size of the first page.
    #[must_use]
    pub fn first_page(self, limit: usize) -> Self {
        let limit = limit.clamp(1, LARGEST_PAGE);
        Self { first_limit: limit, limit, ..self }
    }

    /// Goes past the rows or heads that the store calls damaged, and tells `on_damage` of each.
    #[must_use]
    pub fn passing_damage(self, on_damage: OnDamage<'a>) -> Self {
        Self { on_damage: Some(on_damage), ..self }
    }

    /// Whether it is known that nothing is left.
    pub fn is_done(&self) -> bool {
        self.page.len() == 0 && self.cursor.read(1).is_none()
    }

    /// The next item, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<C::Item>, StoreError> {
        if self.page.len() == 0 {
            self.page = self.next_page().await?.into_iter();
        }
        Ok(self.page.next())
    }

    /// Up to `count` of the next items.
    pub async fn take(mut self, count: usize) -> Result<Vec<C::Item>, StoreError> {
        self = self.first_page(count);
        let mut items = Vec::new();
        while items.len() < count
            && let Some(item) = self.next().await?
        {
            items.push(item);
        }
        Ok(items)
    }

    /// The next items: at least one, unless this is the end.
    pub async fn next_page(&mut self) -> Result<Vec<C::Item>, StoreError> {
        let mut items: Vec<_> = std::mem::take(&mut self.page).collect();
        while items.is_empty()
            && let Some(read) = self.cursor.read(self.limit)
        {
            // A store may answer without ever yielding, and the application shares this runtime.
            if std::mem::replace(&mut self.has_read, true) {
                tokio::task::yield_now().await;
            }
            items = match (self.store.read(read).await, self.on_damage) {
                (Ok(found), _) => self.cursor.advance(found).ok_or_else(wrong_answer)?,
                (Err(error @ StoreError::Damaged { .. }), Some(on_damage)) => {
                    Box::pin(self.go_past_damage(error, on_damage)).await?
                }
                (Err(error), _) => return Err(error),
            };
            self.limit = LARGEST_PAGE.min(self.limit * 4);
        }
        Ok(items)
    }

    /// Up to `limit` items of `keys`, or `None` if reading them meets damage.
    async fn probe(&mut self, keys: KeyRange, limit: usize) -> Result<Option<Vec<C::Item>>, StoreError> {
        let mut cursor = self.cursor.clone();
        if let Some(own) = cursor.keys() {
            *own = KeyRange { start: keys.start.max(own.start.clone()), end: keys.end.min(own.end.clone()) };
        }
        let Some(read) = cursor.read(limit) else { return Ok(Some(Vec::new())) };
        match self.store.read(read).await {
            Ok(found) => cursor.advance(found).ok_or_else(wrong_answer).map(Some),
            Err(StoreError::Damaged { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn is_within(&mut self, edge: Edge, key: Vec<u8>) -> Result<bool, StoreError> {
        Ok(match edge {
            Edge::OfSound => {
                self.probe(KeyRange { end: key, ..KeyRange::all() }, self.limit).await?.is_some()
            }
            Edge::OfDamaged => self.probe(KeyRange { start: key, ..KeyRange::all() }, 1).await?.is_none(),
        })
    }

    /// The highest key within `edge`, found a byte at a time, by bisection.
    async fn find(&mut self, edge: Edge) -> Result<Vec<u8>, StoreError> {
        let mut key = Vec::new();
        while key.len() < LONGEST_KEY
            && !key.ends_with(&BEYOND_ANY_KEY)
            && self.is_within(edge, just_after(&key)).await?
        {
            let mut byte = 0;
            for bit in (0..8).rev() {
                if self.is_within(edge, [&key[..], &[byte | 1 << bit]].concat()).await? {
                    byte |= 1 << bit;
                }
            }
            key.push(byte);
        }
        Ok(key)
    }

    /// Returns the items before the damage, and moves the cursor past it. A store does not say
    /// which key is damaged, so that is searched for.
    async fn go_past_damage(
        &mut self,
        error: StoreError,
        on_damage: OnDamage<'a>,
    ) -> Result<Vec<C::Item>, StoreError> {
        let Some(KeyRange { start, end }) = self.cursor.keys().cloned() else { return Err(error) };
        let first_damaged = self.find(Edge::OfSound).await?;
        let sound = KeyRange { start: start.clone(), end: first_damaged.clone() };
        let Some(items) = self.probe(sound, self.limit).await?.filter(|_| first_damaged < end) else {
            return Err(error);
        };
        // Where a page of the index is damaged, even a read of no row fails.
        let resume = if first_damaged > start {
            on_damage(Damage::Row(error));
            just_after(&first_damaged)
        } else {
            on_damage(Damage::Stretch(error));
            let last = self.find(Edge::OfDamaged).await?;
            let is_endless = last.len() >= LONGEST_KEY || last.ends_with(&BEYOND_ANY_KEY);
            let past = if is_endless { KeyRange::prefix(&last).end } else { just_after(&last) };
            past.max(just_after(&start))
        };
        if let Some(keys) = self.cursor.keys() {
            keys.start = resume;
        }
        Ok(items)
    }
}

/// What a search among the keys that are left looks for.
#[derive(Clone, Copy)]
enum Edge {
    /// The end of those that can be read.
    OfSound,
    /// The end of those from which nothing can be read.
    OfDamaged,
}

fn wrong_answer() -> StoreError {
    StoreError::damaged("the store gave the answer to another read")
}

crate::opaque_debug!(Scan<'a, C: Cursor>);
