//! The expiry of the log of operators' actions.

use futures::future::BoxFuture;

use super::{Pass, Sweep};
use crate::message::Audited;
use crate::rows::{self, Space};
use crate::scan::Scan;
use crate::store::{KeyRange, Row, RowChange};
use crate::{Error, wire};

/// The entries of the log of operators' actions.
#[derive(Debug)]
pub struct Actions;

impl Sweep for Actions {
    fn subject(&self) -> String {
        "the log of actions".to_owned()
    }

    fn sweep<'a>(&'a self, pass: &'a Pass) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let log = KeyRange::prefix(&rows::key(Space::Audit));
            let mut scan = pass.passing_damage(Scan::rows(pass.node().reader(), log));
            let select = |row: Row| {
                let entry: Audited = wire::decode(&row.value, "the record of an action")?;
                Ok(pass.has_expired(entry.time).then_some(RowChange::Delete(row.key)))
            };
            loop {
                let deletions = pass.next_batch(&mut scan, select).await?;
                if deletions.is_empty() {
                    return Ok(());
                }
                pass.commit(deletions).await?;
            }
        })
    }
}
