//! A store behind a pointer is a store, so that a program can share one, or choose one when it runs.

use std::sync::Arc;

use super::{Cluster, Epoch, Found, Item, Read, Reader, Store, StoreFuture, Verdicts, Write};

macro_rules! forward {
    ($pointer:ty $(, $pointee:ident)?) => {
        impl$(<$pointee: Reader + ?Sized>)? Reader for $pointer {
            fn read(&self, read: Read) -> StoreFuture<'_, Found> {
                (**self).read(read)
            }
        }

        impl$(<$pointee: Store + ?Sized>)? Store for $pointer {
            fn acquire(&self) -> StoreFuture<'_, Option<Epoch>> {
                (**self).acquire()
            }

            fn commit(&self, epoch: Epoch, writes: Vec<Write>) -> StoreFuture<'_, Verdicts> {
                (**self).commit(epoch, writes)
            }

            fn freeze(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
                (**self).freeze()
            }

            fn restore(&self, items: Vec<Item>) -> StoreFuture<'_, ()> {
                (**self).restore(items)
            }

            fn close(&self) -> StoreFuture<'_, ()> {
                (**self).close()
            }

            fn attend(&self, epoch: Epoch) -> StoreFuture<'_, ()> {
                (**self).attend(epoch)
            }

            fn compact(&self) -> StoreFuture<'_, ()> {
                (**self).compact()
            }

            fn freeze_as_stored(&self) -> StoreFuture<'_, Arc<dyn Reader>> {
                (**self).freeze_as_stored()
            }

            fn cluster(&self) -> Option<&dyn Cluster> {
                (**self).cluster()
            }
        }
    };
}

forward!(Arc<S>, S);
// Not every `Box`: a program may have its own implementation for a `Box` of its own store.
forward!(Box<dyn Store>);
