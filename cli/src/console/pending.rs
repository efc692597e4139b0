//! Showing on each row what has become of the actions that were stored for it.

use std::collections::HashMap;

use anyhow::Result;
use futures::future::try_join_all;
use redrive::admin::{ActionRecord, Admin};
use redrive::{Address, Error};

use crate::view::{Cell, Row, Seen, Table, Tabular, Tone, Wish};

/// How many of the latest actions are looked through for refusals.
const ACTIONS: usize = 100;

/// A row with offers is one timer or message of its address, and is concerned only by actions on that.
fn concerns(row: &Row, action: &str) -> bool {
    row.offers.is_empty() || row.offers.iter().any(|offer| offer.wish.to_string() == action)
}

async fn annotate_row(
    admin: &Admin,
    is_direct: bool,
    latest: &HashMap<Address, ActionRecord>,
    row: &mut Row,
) -> Result<(), Error> {
    let Some(address) = row.address().cloned() else { return Ok(()) };
    if let Some(ActionRecord { action, refusal: Some(refusal), .. }) = latest.get(&address)
        && concerns(row, action)
    {
        row.notes.push(Cell::brief(Some(&format!("{action} was refused: {refusal}"))).toned(Tone::Bad));
    }
    if !is_direct || row.offers.iter().any(|offer| matches!(offer.seen, Seen::Pending(_))) {
        return Ok(());
    }
    let mut withdrawals = Vec::new();
    for pending in admin.pending_actions(&address).await? {
        if let Some(action) =
            pending.action.clone().map(Wish::Act).filter(|action| concerns(row, &action.to_string()))
        {
            row.notes.push(Cell::new(format!("pending: {action}")).toned(Tone::Warning));
            withdrawals.extend(pending.offers());
        }
    }
    if !withdrawals.is_empty() {
        row.offers = withdrawals;
    }
    Ok(())
}

/// Only where `is_direct` can an action be pending, since an engine that is reached carries it out at once.
pub(super) async fn annotate(admin: &Admin, is_direct: bool, tables: &mut [Table]) -> Result<()> {
    // The page of actions reports any damage there.
    let actions = admin.actions(None, ACTIONS).await.unwrap_or_default();
    let latest = actions.into_iter().rev().map(|record| (record.address.clone(), record)).collect();
    let rows = tables.iter_mut().filter(|table| table.lists_targets).flat_map(|table| &mut table.rows);
    try_join_all(Vec::from_iter(rows.map(|row| annotate_row(admin, is_direct, &latest, row)))).await?;
    Ok(())
}
