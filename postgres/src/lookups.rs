//! Reading many heads, or many rows, by their keys in one query. Every new run asks for a head, and
//! every call with a key for a row, so these are most of all reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use redrive_core::store::{PAGE_BYTES, StoreError};
use tokio::sync::{mpsc, oneshot};
use tokio::task::unconstrained;
use tokio_postgres::Row;

use crate::database::Database;
use crate::session::Query;

/// The most keys in one query. As many more can queue, and then callers wait.
const BATCH: usize = 1024;

type Request = (Vec<u8>, oneshot::Sender<Result<Option<Row>, StoreError>>);

/// Gives `key, body, checksum` for each key that it finds. It may leave out the highest keys once it
/// has [`PAGE_BYTES`].
type Find = fn(Vec<Vec<u8>>) -> Query;

/// The way to a task that asks for all the keys that are wanted, and never waits to fill a batch.
pub(crate) struct Lookups(mpsc::Sender<Request>);

impl Lookups {
    pub(crate) fn spawn(database: Arc<Database>, find: Find) -> Self {
        let (sender, mut queue) = mpsc::channel(BATCH);
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while !batch.is_empty() || queue.recv_many(&mut batch, BATCH).await > 0 {
                answer(&database, find, &mut batch).await;
            }
        });
        Self(sender)
    }

    pub(crate) async fn get(&self, key: Vec<u8>) -> Result<Option<Row>, StoreError> {
        let (reply, answer) = oneshot::channel();
        // Otherwise tokio would have a caller with many keys yield, which splits its batch.
        unconstrained(self.0.send((key, reply))).await.map_err(|_| StoreError::Closed)?;
        answer.await.unwrap_or(Err(StoreError::Closed))
    }
}

/// Leaves in `batch` the requests that one query had no room for.
async fn answer(database: &Database, find: Find, batch: &mut Vec<Request>) {
    let query = find(batch.iter().map(|(key, _)| key.clone()).collect());
    let answers = database.timed(database.read(&database.readers, &[query])).await;
    let rows = answers.iter().flatten().flatten();
    let found: BTreeMap<&[u8], &Row> = rows.filter_map(|row| Some((row.try_get(0).ok()?, row))).collect();
    let bytes: usize = found.values().map(|row| row.try_get(1).map_or(0, <[u8]>::len)).sum();
    let cut_after = found.keys().next_back().filter(|_| bytes >= PAGE_BYTES);
    for (key, reply) in batch.extract_if(.., |(key, _)| cut_after.is_none_or(|last| key[..] <= **last)) {
        let _ = reply.send(match &answers {
            Ok(_) => Ok(found.get(&*key).copied().cloned()),
            Err(error) => Err(error.clone()),
        });
    }
}
