//! A store in memory: the plainest reading of the [`Store`] contract.

mod cluster;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::future::{pending, ready};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use self::cluster::Nodes;
use super::{
    Cluster, Epoch, Event, Found, Head, Item, Key, KeyRange, LogPage, Offset, Order, Page, Position, Read,
    Reader, Row, RowChange, Store, StoreError, StoreFuture, StreamWrite, Verdicts, Write,
};
use crate::Address;

/// A store that keeps nothing past the process, for tests.
///
/// Clones share their content, and closing keeps it, so a test can open one again and again. An
/// engine that opens a clone while another engine is running becomes its standby, and
/// those that join clones form a cluster.
#[derive(Debug, Default)]
pub struct MemoryStore {
    content: Arc<Mutex<Content>>,
    /// The lease, while this clone has it.
    lease: Mutex<Option<Arc<()>>>,
}

impl Clone for MemoryStore {
    fn clone(&self) -> Self {
        Self { content: self.content.clone(), lease: Mutex::default() }
    }
}

#[derive(Clone, Debug, Default)]
struct Content {
    position: Position,
    lease: Weak<()>,
    nodes: Nodes,
    streams: HashMap<Address, Box<Stream>>,
    /// The streams' addresses, by their keys.
    addresses: BTreeMap<Vec<u8>, Address>,
    log: BTreeMap<Offset, Event>,
    rows: BTreeMap<Vec<u8>, Vec<u8>>,
}

#[derive(Clone, Debug, Default)]
struct Stream {
    head: Head,
    offsets: BTreeMap<u64, Offset>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

fn within<'a, T>(
    map: &'a BTreeMap<Vec<u8>, T>,
    range: &KeyRange,
) -> impl DoubleEndedIterator<Item = (&'a Vec<u8>, &'a T)> + use<'a, T> {
    map.range(range.start.clone()..range.end.clone().max(range.start.clone()))
}

fn next_offset(position: &mut Position) -> Offset {
    position.offset = (u64::from(position.offset) + 1).into();
    position.offset
}

impl Content {
    fn read(&self, read: Read) -> Result<Found, StoreError> {
        Ok(match read {
            Read::Head(address) => Found::Head(self.streams.get(&address).map(|stream| stream.head.clone())),
            Read::Heads { range, mark, limit } => {
                let heads = within(&self.addresses, &range)
                    .map(|(_, address)| (address, &self.streams[address].head))
                    .filter(|(_, head)| mark.is_none_or(|mark| head.marks.contains(mark)))
                    .map(|(address, head)| Ok((address.clone(), head.clone())));
                Found::Heads(Page::fill(heads, limit, |(_, head)| head.note.len())?)
            }
            Read::Events { address, sequences, limit } => {
                let stream = self.streams.get(&address).filter(|_| !sequences.is_empty());
                let offsets = stream.into_iter().flat_map(|stream| stream.offsets.range(sequences.clone()));
                let events = offsets.map(|(_, offset)| Ok(self.log[offset].clone()));
                Found::Events(Page::fill(events, limit, |event| event.data.size())?)
            }
            Read::Log { filter, after, limit } => {
                let events = self.log.range((Excluded(after), Unbounded)).map(|(_, event)| event);
                let events = events.filter(|event| filter.matches(event)).cloned().map(Ok);
                let Page { items: events, more } = Page::fill(events, limit, |event| event.data.size())?;
                let end = self.position.offset;
                let reached = if more { events.last().map_or(after, |event| event.offset) } else { end };
                Found::Log(LogPage { events, reached, end })
            }
            Read::Rows { range, order, limit } => {
                let rows = within(&self.rows, &range)
                    .map(|(key, value)| Ok(Row { key: key.clone(), value: value.clone() }));
                let size = |row: &Row| row.value.len();
                Found::Rows(match order {
                    Order::Ascending => Page::fill(rows, limit, size)?,
                    Order::Descending => Page::fill(rows.rev(), limit, size)?,
                })
            }
            Read::Position => Found::Position(self.position),
        })
    }

    fn write(&mut self, writer: Epoch, write: Write) -> Result<(), StoreError> {
        if let Some(stream) = write.stream {
            self.write_stream(writer, stream)?;
        }
        for change in write.rows {
            match change {
                RowChange::Put(key, value) => drop(self.rows.insert(key, value)),
                RowChange::Append(prefix, value) => {
                    let key = Key::new().bytes(&prefix).number(next_offset(&mut self.position).into());
                    self.rows.insert(key.into(), value);
                }
                RowChange::Delete(key) => drop(self.rows.remove(&key)),
                RowChange::DeleteRange(range) if range.is_empty() => {}
                RowChange::DeleteRange(range) => {
                    self.rows.extract_if(range.start..range.end, |_, _| true).for_each(drop)
                }
            }
        }
        Ok(())
    }

    fn write_stream(&mut self, writer: Epoch, write: StreamWrite) -> Result<(), StoreError> {
        let entry = self.streams.entry(write.address.clone());
        let head = write.next_head(match &entry {
            Entry::Occupied(entry) => Some(&entry.get().head),
            Entry::Vacant(_) => None,
        })?;
        let StreamWrite { address, time, .. } = write;
        let mut entry = match entry {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => {
                self.addresses.insert(Key::new().address(&address).into(), address.clone());
                entry.insert_entry(Box::default())
            }
        };
        let stream = entry.get_mut();
        for (sequence, data) in (write.expected + 1..).zip(write.events) {
            let offset = next_offset(&mut self.position);
            stream.offsets.insert(sequence, offset);
            self.log.insert(offset, Event { address: address.clone(), sequence, offset, writer, time, data });
        }
        for (_, offset) in stream.offsets.extract_if(..=head.trimmed, |_, _| true) {
            self.log.remove(&offset);
        }
        stream.head = head;
        if write.remove {
            entry.remove();
            self.addresses.remove(&*Key::new().address(&address));
        }
        Ok(())
    }

    fn restore(&mut self, item: Item) -> Result<(), StoreError> {
        match item {
            Item::Stream(address, head) => {
                self.addresses.insert(Key::new().address(&address).into(), address.clone());
                self.streams.insert(address, Box::new(Stream { head, ..Stream::default() }));
            }
            Item::Event(event) => {
                let stream = self.streams.get_mut(&event.address);
                let stream = stream.ok_or_else(|| {
                    StoreError::damaged(format!("{} has events and no head", event.address))
                })?;
                stream.offsets.insert(event.sequence, event.offset);
                self.log.insert(event.offset, event);
            }
            Item::Row(row) => drop(self.rows.insert(row.key, row.value)),
            Item::Position(position) => self.position = position,
        }
        Ok(())
    }
}

impl Reader for MemoryStore {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(ready(self.content.lock().read(read)))
    }
}

impl Store for MemoryStore {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        let mut content = self.content.lock();
        let mut lease = self.lease.lock();
        if (lease.is_none() && content.lease.strong_count() > 0) || content.census().is_at_work() {
            return Box::pin(ready(Ok(None)));
        }
        content.lease = Arc::downgrade(lease.insert(Arc::new(())));
        content.position.epoch.0 += 1;
        Box::pin(ready(Ok(Some(content.position.epoch))))
    }

    fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        let mut content = self.content.lock();
        if epoch == Epoch::VISITOR {
            content.nodes.visits += 1;
        } else if !content.may_write(&[epoch]) {
            return Box::pin(ready(Err(StoreError::Fenced)));
        }
        Box::pin(ready(Ok(writes.into_iter().map(|write| content.write(epoch, write)).collect())))
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        let content = Arc::new(Mutex::new(self.content.lock().clone()));
        Box::pin(ready(Ok(Arc::new(Self { content, lease: Mutex::default() }) as Arc<dyn Reader>)))
    }

    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        let mut content = self.content.lock();
        Box::pin(ready(items.into_iter().try_for_each(|item| content.restore(item))))
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        *self.lease.lock() = None;
        Box::pin(ready(Ok(())))
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }

    fn attend(&self, epoch: Epoch) -> StoreFuture<'_, ()> {
        let attendance = Attendance { store: self, epoch };
        Box::pin(async move {
            let _attendance = attendance;
            pending().await
        })
    }
}

/// Lets the lease on `epoch` go when it is dropped.
struct Attendance<'a> {
    store: &'a MemoryStore,
    epoch: Epoch,
}

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        let content = self.store.content.lock();
        if content.position.epoch == self.epoch {
            *self.store.lease.lock() = None;
        }
    }
}
