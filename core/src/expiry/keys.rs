//! The expiry of `once` keys.

use futures::future::{BoxFuture, join_all};

use super::{Pass, Sweep, check_outage};
use crate::message::Remembered;
use crate::rows::{self, Space};
use crate::scan::Scan;
use crate::store::{KeyRange, Row, RowChange, StoreError};
use crate::{Error, Timestamp, wire};

/// The keys of every call, message and repair that counts once.
#[derive(Debug)]
pub struct OnceKeys;

impl OnceKeys {
    /// The row that dates the keys of format 1.
    pub fn decode_undated(row: &[u8]) -> Result<Timestamp, StoreError> {
        wire::decode(row, "the age of the keys of format 1")
    }
}

/// When a pass first met a key of format 1. All of those are at least that old.
async fn undated_since(pass: &Pass) -> Result<Option<Timestamp>, StoreError> {
    let row = pass.node().reader().row(&rows::key(Space::Undated)).await;
    match row.and_then(|row| row.as_deref().map(OnceKeys::decode_undated).transpose()) {
        // Counting anew only keeps the keys longer.
        Err(StoreError::Damaged { .. }) => Ok(None),
        other => other,
    }
}

impl Sweep for OnceKeys {
    fn subject(&self) -> String {
        "`once` keys".to_owned()
    }

    fn sweep<'a>(&'a self, pass: &'a Pass) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let (node, undated_since) = (pass.node(), undated_since(pass).await?);
            let keys = KeyRange::prefix(&rows::key(Space::Once));
            let (mut scan, mut must_date) = (pass.passing_damage(Scan::rows(node.reader(), keys)), false);
            loop {
                let select = |row: Row| {
                    let written = Remembered::decode(&row.value)?.time;
                    let counted_from = written.or(undated_since);
                    must_date |= counted_from.is_none();
                    if !counted_from.is_some_and(|time| pass.has_expired(time)) {
                        return Ok(None);
                    }
                    let (owner, mut rest) = rows::owner_of(&row.key)?;
                    Ok(node.can_run(owner.kind()).then_some((owner, rest.text()?, written)))
                };
                let expired = pass.next_batch(&mut scan, select).await?;
                if expired.is_empty() {
                    break;
                }
                let calls =
                    expired.into_iter().map(|(owner, key, written)| node.expire_key(owner, key, written));
                check_outage(join_all(calls).await)?;
            }
            if must_date {
                let row = RowChange::Put(rows::key(Space::Undated).into(), wire::encode(&pass.began));
                pass.commit(vec![row]).await?;
            }
            Ok(())
        })
    }
}
