//! The store that seals what is written to another, and opens what is read from it.

use std::sync::Arc;

use redrive_core::store::{
    Census, Cluster, Epoch, Event, Found, Item, Keys, Read, Reader, Roster, Store, StoreError, StoreFuture,
    Verdicts, Write,
};

use super::Sealer;
use super::records::{Lock, open_row, seal_write};
use crate::{Address, Family};

/// Opens what it reads from `store`.
pub(crate) struct Opening<S: ?Sized> {
    store: Arc<S>,
    sealer: Arc<dyn Sealer>,
}

/// Also seals what it writes.
pub(crate) type Sealing = Opening<dyn Store>;

impl<S: Reader + ?Sized> Opening<S> {
    pub(crate) fn new(store: Arc<S>, sealer: Arc<dyn Sealer>) -> Self {
        Self { store, sealer }
    }

    fn open_events(&self, events: &mut [Event]) {
        events.iter_mut().for_each(|event| Lock(&*self.sealer, &event.address).open_event(&mut event.data));
    }
}

impl<S: Reader + ?Sized> Reader for Opening<S> {
    fn read(&self, read: Read) -> StoreFuture<'_, Found> {
        Box::pin(async move {
            let asked = if let Read::Head(address) = &read { Some(address.clone()) } else { None };
            let (mut found, sealer) = (self.store.read(read).await?, &*self.sealer);
            match &mut found {
                Found::Head(head) => {
                    asked
                        .iter()
                        .zip(head)
                        .for_each(|(address, head)| Lock(sealer, address).open_note(&mut head.note));
                }
                Found::Heads(page) => {
                    page.items
                        .iter_mut()
                        .for_each(|(address, head)| Lock(sealer, address).open_note(&mut head.note));
                }
                Found::Events(page) => self.open_events(&mut page.items),
                Found::Log(page) => self.open_events(&mut page.events),
                Found::Rows(page) => {
                    for row in &mut page.items {
                        if let Some(opened) = open_row(sealer, &row.key, &row.value) {
                            row.value = opened;
                        }
                    }
                }
                Found::Position(_) => {}
            }
            Ok(found)
        })
    }
}

/// The verdicts of a whole group, from the store's on those writes that were `sealed`.
fn merge(sealed: Verdicts, stored: Verdicts) -> Verdicts {
    let mut stored = stored.into_iter();
    sealed
        .into_iter()
        .map(|sealed| sealed.and_then(|()| stored.next().unwrap_or(Err(StoreError::Closed))))
        .collect()
}

/// Those of a group's `items` whose writes were `sealed`.
fn only<T>(sealed: &Verdicts, items: Vec<T>) -> Vec<T> {
    items.into_iter().zip(sealed).filter(|(_, sealed)| sealed.is_ok()).map(|(item, _)| item).collect()
}

/// What nodes send each other has no one owner.
fn nobody() -> Address {
    Address::new(Family::Saga, "", "")
}

/// What a node with this sealer tells the others.
pub(crate) fn keys_of(sealer: Option<&dyn Sealer>) -> Result<Keys, StoreError> {
    let Some(sealer) = sealer else { return Ok(Keys { sample: None, ids: Some(Vec::new()) }) };
    Ok(Keys { sample: Some(Lock(sealer, &nobody()).seal_bytes(b"sample")?), ids: sealer.key_ids() })
}

impl Sealing {
    fn seal_all(&self, writes: &mut [Write]) -> Verdicts {
        writes.iter_mut().map(|write| seal_write(&*self.sealer, write)).collect()
    }

    fn inner_cluster(&self) -> &dyn Cluster {
        self.store.cluster().expect("it is given out as a cluster only if its store is one")
    }
}

impl Store for Sealing {
    fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
        self.store.acquire()
    }

    fn commit(&self, epoch: Epoch, mut writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        Box::pin(async move {
            let sealed = self.seal_all(&mut writes);
            let stored = self.store.commit(epoch, only(&sealed, writes)).await?;
            Ok(merge(sealed, stored))
        })
    }

    fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        Box::pin(async { Ok(Arc::new(Opening::new(self.store.freeze().await?, self.sealer.clone())) as _) })
    }

    fn freeze_as_stored(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
        self.store.freeze_as_stored()
    }

    /// A dump is as its source was stored.
    fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
        self.store.restore(items)
    }

    fn close(&self) -> StoreFuture<'_, ()> {
        self.store.close()
    }

    fn attend(&self, epoch: Epoch) -> StoreFuture<'_, ()> {
        self.store.attend(epoch)
    }

    fn compact(&self) -> StoreFuture<'_, ()> {
        self.store.compact()
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        self.store.cluster().and(Some(self))
    }
}

impl Cluster for Sealing {
    fn census(&self) -> StoreFuture<'_, Census> {
        self.inner_cluster().census()
    }

    fn amend(&self, seen: Epoch, roster: Roster) -> StoreFuture<'_, bool> {
        self.inner_cluster().amend(seen, roster)
    }

    fn keep_lease(&self, member: Epoch) -> StoreFuture<'_, ()> {
        self.inner_cluster().keep_lease(member)
    }

    fn commit_for(&self, writers: Vec<Epoch>, mut writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
        Box::pin(async move {
            let sealed = self.seal_all(&mut writes);
            let stored =
                self.inner_cluster().commit_for(only(&sealed, writers), only(&sealed, writes)).await?;
            Ok(merge(sealed, stored))
        })
    }

    fn post(&self, mut packets: Vec<(Epoch, Vec<u8>)>) -> StoreFuture<'_, ()> {
        Box::pin(async move {
            for (_, packet) in &mut packets {
                *packet = Lock(&*self.sealer, &nobody()).seal_bytes(packet)?;
            }
            self.inner_cluster().post(packets).await
        })
    }

    fn opens(&self, sample: &[u8]) -> bool {
        Lock(&*self.sealer, &nobody()).open_bytes(sample).is_some()
    }

    fn collect(&self, member: Epoch) -> StoreFuture<'_, Vec<Vec<u8>>> {
        Box::pin(async move {
            let open = |packet: Vec<u8>| Lock(&*self.sealer, &nobody()).open_bytes(&packet).unwrap_or(packet);
            Ok(self.inner_cluster().collect(member).await?.into_iter().map(open).collect())
        })
    }
}
