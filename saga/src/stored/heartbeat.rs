//! The latest heartbeat of each step that has sent one. It is a row, so that no history grows with it.

use redrive_core::rows::{self, Space};
use redrive_core::scan::Scan;
use redrive_core::store::{Key, Reader, RowChange, StoreError};
use redrive_core::{Address, Payload, Timestamp, wire};
use serde::{Deserialize, Serialize};

use crate::stored::journal::ThreadId;

/// The latest that a step, or its undo, has said of its progress.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Heartbeat {
    /// The step's name.
    pub step: String,
    /// When it was stored.
    pub time: Timestamp,
    /// Its value, as JSON. [`Payload::decode`] gives it its type.
    #[serde(serialize_with = "redrive_core::as_json::serialize")]
    pub value: Payload,
}

#[derive(Serialize, Deserialize)]
struct Stored(String, Timestamp, Payload);

fn key(run: &Address, thread: ThreadId) -> Key {
    rows::owned(Space::Heartbeat, run).number(thread)
}

impl Heartbeat {
    pub(crate) fn save(self, run: &Address, thread: ThreadId) -> RowChange {
        RowChange::Put(key(run, thread).into(), wire::encode(&Stored(self.step, self.time, self.value)))
    }

    pub(crate) fn delete(run: &Address, thread: ThreadId) -> RowChange {
        RowChange::Delete(key(run, thread).into())
    }

    #[doc(hidden)]
    pub fn decode(row: &[u8]) -> Result<Self, StoreError> {
        wire::decode(row, "a heartbeat").map(|Stored(step, time, value)| Self { step, time, value })
    }

    pub(crate) async fn load(
        store: &dyn Reader,
        run: &Address,
        thread: ThreadId,
    ) -> Result<Option<Self>, StoreError> {
        store.row(&key(run, thread)).await?.map(|row| Self::decode(&row)).transpose()
    }

    pub(crate) async fn load_all(store: &dyn Reader, run: &Address) -> Result<Vec<Self>, StoreError> {
        let (mut rows, mut all) = (Scan::rows(store, rows::all_owned(Space::Heartbeat, run)), Vec::new());
        while let Some(row) = rows.next().await? {
            all.push(Self::decode(&row.value)?);
        }
        Ok(all)
    }
}
