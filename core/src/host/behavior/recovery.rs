//! Rebuilding a state from the store: a snapshot, then the events after it.
//!
//! These are the middle two of recovery's four phases. The activation takes a permit before
//! them, and calls `Behavior::recovered` after. Calls that come meanwhile wait in the mailbox.

use std::time::Duration;

use super::replay_filter::Filter;
use super::{HeadNote, ReplayFilter};
use crate::scan::Scan;
use crate::snapshot::{self, Snapshot, SnapshotSelection};
use crate::store::{Event, Head, Reader};
use crate::{Address, Error, panic, sealed};

/// How a state is rebuilt.
#[derive(Clone, Copy, Debug)]
pub struct Recovery {
    /// The snapshots that it may start from.
    pub snapshots: SnapshotSelection,
    /// Whether a snapshot that does not decode is passed over.
    pub snapshots_optional: bool,
    /// The last event to fold.
    pub to_sequence: u64,
    /// What to do about overlapping writers.
    pub filter: ReplayFilter,
    /// The longest that it may take, not counting the wait for a permit.
    pub timeout: Duration,
    /// Whether the first stored event stands on its own, so that those before it are not missed.
    pub starts_anywhere: bool,
}

impl Default for Recovery {
    fn default() -> Self {
        Self {
            snapshots: SnapshotSelection::LATEST,
            snapshots_optional: false,
            to_sequence: u64::MAX,
            filter: ReplayFilter::Fail,
            timeout: Duration::from_secs(30),
            starts_anywhere: false,
        }
    }
}

/// A state that can be rebuilt from the store.
pub trait Recover: Send {
    /// How.
    fn recovery(&self) -> Recovery;

    /// Takes note of the head, before anything else.
    fn begin(&mut self, _head: &Head, _note: &HeadNote) -> Result<(), Error> {
        Ok(())
    }

    /// Takes on the state in `snapshot`, or returns false to have an older one tried.
    fn restore(&mut self, _snapshot: &Snapshot) -> Result<bool, Error> {
        Ok(false)
    }

    /// Folds the next event.
    fn replay(&mut self, event: &Event) -> Result<(), Error>;
}

fn attempt<T>(
    address: &Address,
    what: &str,
    sequence: u64,
    code: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    let cause = match panic::catch(code) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(message) => format!("the code panicked: {message}"),
    };
    Err(Error::recovery(address, format!("at {what} {sequence}: {cause}")))
}

/// Rebuilds `target` from the stream with this `head`. Returns how many events it folded.
pub async fn replay(
    store: &dyn Reader,
    address: &Address,
    head: &Head,
    target: &mut dyn Recover,
) -> Result<u64, Error> {
    let (how, note) = (target.recovery(), HeadNote::of(head)?);
    let last = head.sequence.min(how.to_sequence);
    target.begin(head, &note)?;

    let mut selection = how.snapshots.up_to_sequence(last);
    let mut folded = if how.starts_anywhere { head.trimmed } else { note.erased };
    while note.has_snapshots
        && let Some(snapshot) = snapshot::load(store, address, selection).await?
    {
        // Even an optional one: the events before it may be gone, and those after it need the key too.
        sealed::check(address, &snapshot.state)?;
        match attempt(address, "snapshot", snapshot.sequence, || target.restore(&snapshot)) {
            Ok(true) => {
                folded = snapshot.sequence;
                break;
            }
            Ok(false) => {}
            Err(error) if how.snapshots_optional => {
                tracing::warn!(%error, "an optional snapshot is passed over")
            }
            Err(error) => return Err(error),
        }
        selection = selection.up_to_sequence(snapshot.sequence.saturating_sub(1));
    }
    if folded < head.trimmed.min(last) {
        let reason = format!(
            "its events up to {} are deleted, and no usable snapshot covers them; go back to the \
             fold version and snapshot selection that it was written with",
            head.trimmed
        );
        return Err(Error::recovery(address, reason));
    }

    let missing = |sequence| {
        Error::recovery(
            address,
            format!("event {sequence} is missing; run `redrive verify`, and restore the store from a backup"),
        )
    };
    let (mut filter, mut replayed, mut next) = (Filter::new(how.filter), 0, folded + 1);
    let mut fold = |event: &Event| {
        replayed += 1;
        sealed::check(address, &event.data.payload)?;
        attempt(address, "event", event.sequence, || target.replay(event))
    };
    let mut events = Scan::events(store, address, next..=last);
    while !events.is_done() {
        for event in &events.next_page().await? {
            // Before the filter, because what a repair drops is no gap.
            if event.sequence > next {
                return Err(missing(next));
            }
            next = next.max(event.sequence + 1);
            if let Some(passed) = filter.push(event).map_err(|fault| Error::recovery(address, fault))? {
                fold(&passed)?;
            }
        }
    }
    filter.finish().try_for_each(|event| fold(&event))?;
    if next <= last {
        return Err(missing(next));
    }
    Ok(replayed)
}
