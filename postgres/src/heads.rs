//! Reading many heads in one query. Every new run asks for one, so they are most of all reads.

use std::collections::HashMap;
use std::sync::Arc;

use redrive_core::store::{Head, StoreError};
use tokio::sync::{mpsc, oneshot};

use crate::database::Database;
use crate::record;
use crate::session::Query;

/// The most heads in one query. As many more can queue, and then callers wait.
const BATCH: usize = 1024;

type Request = (Vec<u8>, oneshot::Sender<Result<Option<Head>, StoreError>>);

pub(crate) fn query(keys: Vec<Vec<u8>>) -> Query {
    Query::new("SELECT key, body, checksum, stream FROM $schema.redrive_streams WHERE key = ANY($1)")
        .bind(keys)
}

/// The way to a task that asks for all the heads that are wanted, and never waits to fill a batch.
pub(crate) struct HeadReader(mpsc::Sender<Request>);

impl HeadReader {
    pub(crate) fn spawn(database: Arc<Database>) -> Self {
        let (sender, mut queue) = mpsc::channel(BATCH);
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, BATCH).await > 0 {
                answer(&database, std::mem::take(&mut batch)).await;
            }
        });
        Self(sender)
    }

    pub(crate) async fn head(&self, key: Vec<u8>) -> Result<Option<Head>, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.0.send((key, reply)).await.map_err(|_| StoreError::Closed)?;
        answer.await.unwrap_or(Err(StoreError::Closed))
    }
}

async fn answer(database: &Database, batch: Vec<Request>) {
    let query = query(batch.iter().map(|(key, _)| key.clone()).collect());
    let answers = database.timed(database.read(&database.readers, &[query])).await;
    let rows = answers.iter().flatten().flatten();
    let found: HashMap<&[u8], _> = rows.filter_map(|row| Some((row.try_get(0).ok()?, row))).collect();
    for (key, reply) in batch {
        let _ = reply.send(match &answers {
            Ok(_) => found.get(&*key).map(|row| record::head(row).map(|(_, head)| head)).transpose(),
            Err(error) => Err(error.clone()),
        });
    }
}
