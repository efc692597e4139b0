//! What a projection and a view each do with a page of events.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::BoxFuture;

use super::{Projection, View};
use crate::host::Node;
use crate::query::{self, Decoder};
use crate::rows::{self, Space};
use crate::store::{Event, Key, Offset, RowChange};
use crate::{Address, BoxError, Entity, Error, Format, Storable, panic, wire};

/// What came of a page.
#[derive(Default)]
pub(super) struct Consumed {
    /// The log is done with up to here.
    pub(super) reached: Option<Offset>,
    pub(super) rows: Vec<RowChange>,
    pub(super) error: Option<String>,
}

pub(super) trait Consumer: Send + Sync + 'static {
    fn consume<'a>(
        &'a self,
        node: &'a Node,
        address: &'a Address,
        page: Vec<Event>,
    ) -> BoxFuture<'a, Consumed>;
}

async fn guarded<T>(work: impl Future<Output = Result<T, BoxError>>) -> Result<T, String> {
    let result = panic::catch_async(work).await.map_err(|message| format!("it panicked: {message}"))?;
    result.map_err(|error| error.to_string())
}

fn at_event(stored: &Event, error: &str) -> String {
    format!("at event {} of {}: {error}", stored.sequence, stored.address)
}

pub(super) struct Outside<P: Projection>(pub(super) P, pub(super) Decoder<<P::Source as Entity>::Event>);

impl<P: Projection> Consumer for Outside<P> {
    fn consume<'a>(
        &'a self,
        node: &'a Node,
        address: &'a Address,
        page: Vec<Event>,
    ) -> BoxFuture<'a, Consumed> {
        Box::pin(async move {
            let mut consumed = Consumed::default();
            // Ending early at a shutdown or a move gets the offset stored, so that nothing is repeated.
            for stored in page.into_iter().take_while(|_| node.runs(address)) {
                let handled = guarded(async {
                    for event in query::decode(&self.1, &stored)? {
                        self.0.handle(&event).await?;
                    }
                    Ok(())
                });
                if let Err(error) = handled.await {
                    consumed.error = Some(at_event(&stored, &error));
                    break;
                }
                consumed.reached = Some(stored.offset);
            }
            consumed
        })
    }
}

pub(super) struct Inside<V: View>(pub(super) V, pub(super) Decoder<<V::Source as Entity>::Event>);

pub(super) fn read_row<T: Storable>(format: &Format<T>, stored: &[u8]) -> Result<T, Error> {
    format.read(&wire::decode(stored, "a view's row")?)
}

/// Rows by their keys in the view, as they are to be stored. `None` deletes one.
type Changes = BTreeMap<String, Option<Vec<u8>>>;

fn row_key(address: &Address, key: &str) -> Key {
    rows::owned(Space::View, address).text(key)
}

impl<V: View> Inside<V> {
    /// The rows that `events` change, if they follow those that made the `earlier` changes.
    async fn fold(
        &self,
        node: &Node,
        address: &Address,
        events: &[Event],
        earlier: &Changes,
    ) -> Result<Changes, BoxError> {
        // For each event, the keys that it changes.
        let mut keyed = Vec::new();
        for stored in events {
            for event in query::decode(&self.1, stored)? {
                keyed.push((BTreeSet::from_iter(self.0.keys(&event)), event));
            }
        }
        let keys = BTreeSet::from_iter(keyed.iter().flat_map(|(keys, _)| keys.clone()));
        for key in &keys {
            node.limits().check_id(key, format_args!("a key of view {:?}", V::NAME))?;
        }
        let unchanged = keys.iter().filter(|key| !earlier.contains_key(*key));
        let unchanged = unchanged.map(|key| row_key(address, key)).collect();
        let mut stored = rows::read_each(node.reader(), unchanged).await;

        let (format, mut touched) = (V::format(), BTreeMap::new());
        let in_row = |key: &str, error: Error| format!("row {key:?}: {error}");
        for key in keys {
            let bytes =
                stored.remove(&row_key(address, &key)).unwrap_or_else(|| Ok(earlier[&key].clone()))?;
            let row = bytes.map(|bytes| read_row(&format, &bytes)).transpose();
            let row = row.map_err(|error| in_row(&key, error))?;
            touched.insert(key, row);
        }
        for (keys, event) in keyed {
            for key in keys {
                self.0.fold(&key, touched.entry(key.clone()).or_default(), &event)?;
            }
        }
        let mut changes = Changes::new();
        for (key, row) in touched {
            let written = row.map(|row| format.write(&row, node.limits())).transpose();
            let written = written.map_err(|error| in_row(&key, error))?;
            changes.insert(key, written.map(|written| wire::encode(&written.payload)));
        }
        Ok(changes)
    }
}

impl<V: View> Consumer for Inside<V> {
    fn consume<'a>(
        &'a self,
        node: &'a Node,
        address: &'a Address,
        page: Vec<Event>,
    ) -> BoxFuture<'a, Consumed> {
        Box::pin(async move {
            let (mut consumed, mut changes) = (Consumed::default(), Changes::new());
            // A fold that fails may leave a row half changed, and a row is only found unfit to store
            // after its last event. So a stretch counts whole or not at all, and is halved until the
            // event at fault stands alone.
            let (mut rest, mut stretch) = (&page[..], page.len());
            while !rest.is_empty() {
                let (events, later) = rest.split_at(stretch.min(rest.len()));
                match guarded(self.fold(node, address, events, &changes)).await {
                    Ok(changed) => {
                        changes.extend(changed);
                        consumed.reached = events.last().map(|last| last.offset);
                        rest = later;
                    }
                    Err(_) if events.len() > 1 => stretch = events.len() / 2,
                    Err(error) => {
                        consumed.error = Some(at_event(&events[0], &error));
                        break;
                    }
                }
            }
            consumed.rows.extend(changes.into_iter().map(|(key, row)| match row {
                Some(row) => RowChange::Put(row_key(address, &key).into(), row),
                None => RowChange::Delete(row_key(address, &key).into()),
            }));
            consumed
        })
    }
}
