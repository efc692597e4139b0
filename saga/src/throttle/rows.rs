//! Reading what is stored of one throttle, and making its queue of that.

use std::sync::Arc;

use redrive_core::scan::Scan;
use redrive_core::store::{KeyRange, Reader, StoreError};
use redrive_core::{Address, Clock, wire};
use serde::de::DeserializeOwned;

use super::declared::Declaration;
use super::ledger::Ledger;
use super::queue::Queue;
use super::window::Window;
use crate::inspect::throttles::stored_overrides;
use crate::stored::throttle::{Holder, Overrides, Part, Serial, Starts, serial_of};

/// How many permits of one throttle, beyond `Limit::Steps`, can be with runs that wait for another.
const MOST_HELD_WHILE_QUEUED: usize = 4096;

/// Of its waiters, only whether there are any is read.
#[derive(Default)]
pub(super) struct Rows {
    pub(super) declaration: Option<Declaration>,
    overrides: Overrides,
    damaged_head: Option<StoreError>,
    pub(super) holders: Vec<(Serial, Holder)>,
    starts: Vec<Starts>,
    has_waiters: bool,
}

/// The rows in `range` that decode, each with its key. The engine opens with the rest, and `verify` names them.
pub(super) async fn read_sound<T: DeserializeOwned>(
    store: &dyn Reader,
    range: KeyRange,
) -> Result<impl Iterator<Item = (Vec<u8>, T)> + use<T>, StoreError> {
    let rows = Scan::rows(store, range).passing_damage(&drop).take(usize::MAX).await?;
    Ok(rows.into_iter().filter_map(|row| Some((row.key, wire::decode(&row.value, "a throttle's row").ok()?))))
}

impl Rows {
    pub(super) async fn load(store: &dyn Reader, throttle: &Address) -> Result<Self, StoreError> {
        let waiting =
            KeyRange { start: Part::WaitingUndos.of(throttle).into(), ..Part::Waiting.all_of(throttle) };
        let (overrides, damaged_head) = match stored_overrides(store, throttle).await {
            Err(damage @ StoreError::Damaged { .. }) => (Overrides::default(), Some(damage)),
            overrides => (overrides?, None),
        };
        let declaration = read_sound(store, Part::Declaration.all_of(throttle))
            .await?
            .last()
            .map(|(_, declaration)| declaration);
        let holders = read_sound(store, Part::Holders.all_of(throttle)).await?;
        let holders = holders.filter_map(|(key, holder)| Some((serial_of(&key).ok()?, holder))).collect();
        let starts =
            read_sound(store, Part::Starts.all_of(throttle)).await?.map(|(_, starts)| starts).collect();
        let has_waiters = !Scan::rows(store, waiting).passing_damage(&drop).take(1).await?.is_empty();
        Ok(Self { declaration, overrides, damaged_head, holders, starts, has_waiters })
    }

    /// The queue under `declaration`, with no permit out yet.
    pub(super) fn into_queue(
        self,
        throttle: &Address,
        declaration: Option<Declaration>,
        most_steps: usize,
        clock: &Arc<dyn Clock>,
    ) -> Arc<Queue> {
        let limits = declaration.as_ref().map(|declaration| declaration.limits).unwrap_or_default();
        let window = Window::restore(self.starts, clock.now());
        let ledger = Ledger::new(limits, most_steps + MOST_HELD_WHILE_QUEUED, window, self.has_waiters);
        if declaration.as_ref().is_some_and(|declared| declared.allowed(self.overrides) != self.overrides) {
            tracing::warn!(%throttle, "its override could deadlock this build, so only the rate in it counts");
        }
        let queue =
            Arc::new(Queue::new(throttle.clone(), declaration, self.damaged_head, clock.clone(), ledger));
        queue.set_overrides(self.overrides);
        queue
    }
}
