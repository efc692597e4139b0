//! Keeping a run cheap to bring back: its snapshots, and when it had better stay in memory.

use redrive_core::Error;
use redrive_core::host::{Recover, Recovery, Turn};
use redrive_core::snapshot::Snapshot;
use redrive_core::store::Event;

use super::Driver;
use crate::machine::{FOLD_VERSION, Mode, Phase, Thread};
use crate::stored::journal::ThreadId;

/// A journal of fewer events is quicker to replay than a snapshot is to write.
const SNAPSHOT_FROM: u64 = 12;
/// A run whose reload would cost this many items or events stays in memory while it works through
/// them. Reloading it for each would make the whole quadratic.
const PIN_FROM: u64 = 256;
const SMALL_BYTES: usize = 4096;
/// Each event may change the data, and replaying that copies all of it. So a snapshot is taken after this many,
/// though they are smaller than it.
const SNAPSHOT_BY: u64 = 4096;
/// A run that never waits is made lighter each time that it has written this much.
const LIGHTEN_AFTER_BYTES: usize = 256 << 10;

/// What a recovery would read, and from that, roughly what the run takes in memory.
#[derive(Default)]
pub(super) struct Bulk {
    /// Since the round began, or some of those.
    events: u64,
    events_since_snapshot: u64,
    snapshot_bytes: usize,
    bytes_since_snapshot: usize,
    /// Of the events that the past in memory was made of.
    past_bytes: usize,
    /// Of those that it has written itself. A run that was reloaded for its past must get to use it.
    own_past_bytes: usize,
}

impl Bulk {
    fn note_replayed(&mut self, bytes: usize) {
        self.events += 1;
        self.events_since_snapshot += 1;
        self.bytes_since_snapshot += bytes;
        self.past_bytes += bytes;
    }

    pub(super) fn note_appended(&mut self, bytes: usize) {
        self.note_replayed(bytes);
        self.own_past_bytes += bytes;
    }

    pub(super) fn in_memory(&self) -> usize {
        self.snapshot_bytes + self.bytes_since_snapshot.max(self.past_bytes)
    }

    /// By this rule snapshots cost at most twice what the journal does, unless the data is very large beside its changes.
    fn wants_snapshot(&self) -> bool {
        self.events >= SNAPSHOT_FROM
            && (self.bytes_since_snapshot > self.snapshot_bytes / 2
                || self.events_since_snapshot >= SNAPSHOT_BY)
    }
}

impl Driver {
    /// Takes a snapshot if one is due, and lets go of a long past, which the journal can give again.
    pub(super) fn lighten(&mut self, is_busy: bool, turn: &mut Turn<'_>) -> Result<(), Error> {
        let machine = self.machine()?;
        let is_heavy = self.bulk.own_past_bytes >= LIGHTEN_AFTER_BYTES;
        if is_busy && !is_heavy || matches!(machine.mode, Mode::Draining(_) | Mode::Unwinding(_)) {
            return Ok(());
        }
        if self.bulk.wants_snapshot() && !self.is_costly_to_reload() {
            let snapshot = machine.to_snapshot();
            self.drop_snapshots(turn);
            self.bulk.snapshot_bytes = snapshot.bytes().len();
            (self.bulk.events_since_snapshot, self.bulk.bytes_since_snapshot) = (0, 0);
            turn.save_snapshot(FOLD_VERSION, snapshot);
        }
        if let Some(machine) = self.journal.machine.as_deref_mut().filter(|_| is_heavy) {
            machine.past = None;
            (self.bulk.past_bytes, self.bulk.own_past_bytes) = (0, 0);
        }
        Ok(())
    }

    pub(super) fn drop_snapshots(&mut self, turn: &mut Turn<'_>) {
        if std::mem::take(&mut self.bulk.snapshot_bytes) > 0 {
            turn.delete_snapshots(u64::MAX);
        }
    }

    /// Whether it takes little memory, judged by what a recovery would read.
    pub(super) fn is_small(&self) -> bool {
        self.bulk.snapshot_bytes + self.bulk.bytes_since_snapshot < SMALL_BYTES
    }

    pub(super) fn is_costly_to_reload(&self) -> bool {
        let Some(machine) = self.journal.machine.as_deref() else { return false };
        match machine.mode {
            _ if machine.blocked.is_some() || machine.is_paused() => false,
            Mode::Forward => {
                let is_large = |thread: &Thread| matches!(&thread.phase, Phase::Forked(fork) if u64::from(fork.total) > PIN_FROM);
                let has_much_to_undo = |branch: &ThreadId| {
                    !machine.is_racing(*branch)
                        && machine
                            .past_of(Some(*branch))
                            .is_some_and(|past| past.done.len() as u64 > PIN_FROM)
                };
                machine.threads.values().any(|thread| is_large(thread))
                    || machine.branches.keys().any(has_much_to_undo) && machine.stuck().is_none()
            }
            Mode::Draining(_) => machine.threads.len() > 1,
            Mode::Unwinding(_) => self.bulk.events > PIN_FROM && machine.stuck().is_none(),
            Mode::Completed(_) | Mode::Compensated(..) => false,
        }
    }
}

impl Recover for Driver {
    fn recovery(&self) -> Recovery {
        self.journal.recovery()
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<bool, Error> {
        // A snapshot that is passed over counts too, so that the next one deletes it.
        self.bulk.events = SNAPSHOT_FROM;
        self.bulk.snapshot_bytes = snapshot.state.bytes().len();
        self.journal.restore(snapshot)
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        self.bulk.note_replayed(event.data.size());
        self.journal.replay(event)
    }
}
