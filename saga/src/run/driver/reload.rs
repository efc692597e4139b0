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

impl Driver {
    /// Takes a snapshot as the run goes idle, once the journal since the last has grown to half its
    /// size. Snapshots thus cost at most twice what the journal does, however large the data is.
    pub(super) fn snapshot_if_due(&mut self, turn: &mut Turn<'_>) -> Result<(), Error> {
        let machine = self.machine()?;
        let undoing = matches!(machine.mode, Mode::Draining(_) | Mode::Unwinding(_));
        if self.events >= SNAPSHOT_FROM
            && self.bytes_since_snapshot > self.snapshot_bytes / 2
            && !undoing
            && !self.is_costly_to_reload()
        {
            let snapshot = machine.to_snapshot();
            self.drop_snapshots(turn);
            self.snapshot_bytes = snapshot.bytes().len();
            self.bytes_since_snapshot = 0;
            turn.save_snapshot(FOLD_VERSION, snapshot);
        }
        Ok(())
    }

    pub(super) fn drop_snapshots(&mut self, turn: &mut Turn<'_>) {
        if std::mem::take(&mut self.snapshot_bytes) > 0 {
            turn.delete_snapshots(u64::MAX);
        }
    }

    /// Whether it takes little memory, judged by what a recovery would read.
    pub(super) fn is_small(&self) -> bool {
        self.snapshot_bytes + self.bytes_since_snapshot < SMALL_BYTES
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
            Mode::Unwinding(_) => self.events > PIN_FROM && machine.stuck().is_none(),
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
        self.events = SNAPSHOT_FROM;
        self.snapshot_bytes = snapshot.state.bytes().len();
        self.journal.restore(snapshot)
    }

    fn replay(&mut self, event: &Event) -> Result<(), Error> {
        self.events += 1;
        self.bytes_since_snapshot += event.data.size();
        self.journal.replay(event)
    }
}
