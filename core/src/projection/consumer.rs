//! What a projection and a view each do with a page of events.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use futures::future::BoxFuture;

use super::{Projection, View};
use crate::host::Host;
use crate::query::{self, Decoder};
use crate::rows::{self, Space};
use crate::store::{Event, Offset, RowChange};
use crate::{Address, BoxError, Entity, Error, Format, Storable, panic, wire};

/// What came of a page.
#[derive(Default)]
pub(super) struct Consumed {
    /// The last event that is done with.
    pub(super) reached: Option<Offset>,
    pub(super) rows: Vec<RowChange>,
    pub(super) error: Option<String>,
}

pub(super) trait Consumer: Send + Sync + 'static {
    fn consume<'a>(
        &'a self,
        host: &'a Host,
        address: &'a Address,
        page: Vec<Event>,
    ) -> BoxFuture<'a, Consumed>;
}

async fn guarded<T>(work: impl Future<Output = Result<T, BoxError>>) -> Result<T, String> {
    let result = panic::catch_async(work).await.map_err(|message| format!("it panicked: {message}"))?;
    result.map_err(|error| error.to_string())
}

pub(super) struct Outside<P: Projection>(pub(super) P, pub(super) Decoder<<P::Source as Entity>::Event>);

impl<P: Projection> Consumer for Outside<P> {
    fn consume<'a>(&'a self, host: &'a Host, _: &'a Address, page: Vec<Event>) -> BoxFuture<'a, Consumed> {
        Box::pin(async move {
            let mut consumed = Consumed::default();
            // Ending early at shutdown gets the offset stored, so that nothing is repeated.
            for stored in page.into_iter().take_while(|_| host.check_open().is_ok()) {
                let handled = guarded(async {
                    for event in query::decode(&self.1, &stored)? {
                        self.0.handle(&event).await?;
                    }
                    Ok(())
                });
                if let Err(error) = handled.await {
                    consumed.error =
                        Some(format!("at event {} of {}: {error}", stored.sequence, stored.address));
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

impl<V: View> Inside<V> {
    async fn fold(&self, host: &Host, address: &Address, page: &[Event]) -> Result<Vec<RowChange>, BoxError> {
        let (format, mut touched) = (V::format(), BTreeMap::new());
        let row_key = |key: &str| Vec::from(rows::owned(Space::View, address).text(key));
        for stored in page {
            for event in query::decode(&self.1, stored)? {
                for key in BTreeSet::from_iter(self.0.keys(&event)) {
                    host.limits().check_id(&key, format_args!("a key of view {:?}", V::NAME))?;
                    let row = match touched.entry(row_key(&key)) {
                        Entry::Occupied(row) => row.into_mut(),
                        Entry::Vacant(row) => {
                            let stored = host.reader().row(row.key()).await?;
                            row.insert(stored.map(|stored| read_row(&format, &stored)).transpose()?)
                        }
                    };
                    let folded = self.0.fold(&key, row, &event);
                    folded.map_err(|error| {
                        format!("at event {} of {}: {error}", stored.sequence, stored.address)
                    })?;
                }
            }
        }
        let changes = touched.into_iter().map(|(key, row)| match row {
            Some(row) => Ok(RowChange::Put(key, wire::encode(&format.write(&row, host.limits())?.payload))),
            None => Ok(RowChange::Delete(key)),
        });
        changes.collect()
    }
}

impl<V: View> Consumer for Inside<V> {
    fn consume<'a>(
        &'a self,
        host: &'a Host,
        address: &'a Address,
        page: Vec<Event>,
    ) -> BoxFuture<'a, Consumed> {
        Box::pin(async move {
            match guarded(self.fold(host, address, &page)).await {
                Ok(rows) => Consumed { reached: page.last().map(|last| last.offset), rows, error: None },
                Err(error) => Consumed { error: Some(error), ..Consumed::default() },
            }
        })
    }
}
