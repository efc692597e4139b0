//! Telling in words what each event of a run holds, for a reader who goes through the log in order.
//!
//! What an entry means depends on all those before it. So the runs that were met lately are kept as
//! they stood, and only a run that is met in its middle is replayed.

use std::collections::HashMap;
use std::sync::Arc;

use redrive_core::host::{Recover, Recovery, replay};
use redrive_core::store::{Event, Reader};
use redrive_core::{Address, Error, Kind};

use super::history::Historian;
use super::{HistoryEntry, empty_journal};
use crate::machine::Journal;
use crate::stored::journal;
use crate::stored::shape::Shapes;

/// Once the recent runs weigh this much they become the older ones, and those before are dropped.
const GENERATION_BYTES: usize = 32 << 20;
/// Roughly what a run takes in memory, besides what its journal holds.
const RUN_BYTES: usize = 4096;

/// Tells the events of runs. It must be given every stored one, from wherever it begins.
#[derive(Default)]
pub struct Narrator {
    recent: HashMap<Address, Followed>,
    recent_bytes: usize,
    older: HashMap<Address, Followed>,
    /// Read anew for each page, since a deploy may have added one.
    shapes: HashMap<Kind, Arc<Shapes>>,
}

/// A run as it stood after the event `sequence`.
struct Followed {
    historian: Historian,
    sequence: u64,
    bytes: usize,
}

impl Narrator {
    /// What `event` says, or nothing if it has been deleted since it was read.
    pub async fn tell(&mut self, store: &dyn Reader, event: &Event) -> Result<Vec<HistoryEntry>, Error> {
        let address = &event.address;
        let shapes = self.shapes_of(store, address).await?;
        let mut run = match self.take(address).filter(|run| run.sequence + 1 == event.sequence) {
            Some(run) => run,
            None => match Followed::just_before(store, event, shapes.clone()).await? {
                Some(run) => run,
                None => return Ok(Vec::new()),
            },
        };
        run.historian.journal.shapes = shapes;
        let told = run.tell(event)?;
        if !run.is_finished() {
            self.recent_bytes += run.bytes;
            self.recent.insert(address.clone(), run);
        }
        Ok(told)
    }

    /// Ends a page of the log. The runs that were in it are kept, whatever they weigh.
    pub fn end_page(&mut self) {
        self.shapes.clear();
        if self.recent_bytes > GENERATION_BYTES {
            self.older = std::mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
    }

    fn take(&mut self, address: &Address) -> Option<Followed> {
        let Some(run) = self.recent.remove(address) else { return self.older.remove(address) };
        self.recent_bytes -= run.bytes;
        Some(run)
    }

    async fn shapes_of(&mut self, store: &dyn Reader, address: &Address) -> Result<Arc<Shapes>, Error> {
        if let Some(shapes) = self.shapes.get(address.kind()) {
            return Ok(shapes.clone());
        }
        let shapes = empty_journal(store, address).await?.shapes;
        self.shapes.insert(address.kind().clone(), shapes.clone());
        Ok(shapes)
    }
}

impl Followed {
    /// The run as it stood before `event`, unless that has been deleted.
    async fn just_before(
        store: &dyn Reader,
        event: &Event,
        shapes: Arc<Shapes>,
    ) -> Result<Option<Self>, Error> {
        let (address, sequence) = (&event.address, event.sequence);
        let mut run = Self { historian: Historian::new(Journal::new(shapes)), sequence: 0, bytes: RUN_BYTES };
        if sequence == 1 {
            return Ok(Some(run));
        }
        let Some(mut head) = store.head(address).await? else { return Ok(None) };
        head.sequence = head.sequence.min(sequence - 1);
        let replayed = replay(store, address, &head, &mut run).await;
        // A run that restarted or was forgotten meanwhile only seems to have lost events.
        let stored = store.events(address, sequence..=sequence, 1).await?.items.pop();
        if stored.is_none_or(|stored| stored.offset != event.offset) {
            return Ok(None);
        }
        replayed.map(|_| Some(run))
    }

    fn tell(&mut self, event: &Event) -> Result<Vec<HistoryEntry>, Error> {
        let mut told = Vec::new();
        for entry in journal::decode(event)? {
            self.historian.observe(&entry, event)?;
            // One event can hold more entries than the historian keeps.
            told.extend(self.historian.drain());
        }
        self.sequence = event.sequence;
        self.bytes += event.data.size();
        Ok(told)
    }

    fn is_finished(&self) -> bool {
        self.historian.journal.machine.as_ref().is_some_and(|machine| machine.finished_at().is_some())
    }
}

impl Recover for Followed {
    fn recovery(&self) -> Recovery {
        self.historian.recovery()
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        self.tell(event).map(drop)
    }
}

redrive_core::opaque_debug!(Narrator);
