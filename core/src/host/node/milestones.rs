//! Finding out now and then where the log ends, so that sleeping readers need not read up to there.

use std::future::pending;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::Node;
use crate::store::{EventData, Position, StoreError};

/// A milestone follows this many events, or this many bytes of them.
const EVENTS_APART: usize = 2048;
const BYTES_APART: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Milestones {
    events_since_last: usize,
    bytes_since_last: usize,
    /// A tokio task of its own, so that no commit waits behind the store's readers.
    reading: Option<AbortOnDropHandle<Result<Position, StoreError>>>,
}

impl Milestones {
    pub(super) fn count(&mut self, events: &[EventData]) {
        self.events_since_last += events.len();
        self.bytes_since_last += events.iter().map(EventData::size).sum::<usize>();
    }

    pub(super) fn read_if_due(&mut self, node: &Arc<Node>) {
        let is_due = self.events_since_last >= EVENTS_APART || self.bytes_since_last >= BYTES_APART;
        if is_due && self.reading.is_none() {
            let node = node.clone();
            let reading = tokio::spawn(async move { node.reader().position().await });
            *self = Self { reading: Some(AbortOnDropHandle::new(reading)), ..Self::default() };
        }
    }

    /// The next one that is read. One that cannot be read is left out.
    pub(super) async fn next(&mut self) -> Position {
        let Some(reading) = &mut self.reading else { return pending().await };
        let read = reading.await;
        self.reading = None;
        match read {
            Ok(Ok(position)) => position,
            _ => pending().await,
        }
    }
}
