//! What is stored of throttles. A run writes its own rows, in the commit in which it begins or
//! ceases to wait or to hold, so the rows and its journal always agree.

use std::sync::Arc;

use redrive_core::host::HeadNote;
use redrive_core::message::ThrottleLimits;
use redrive_core::rows::{self, Space};
use redrive_core::store::{Epoch, Head, Key, KeyRange, KeyReader, Row, RowChange, StoreError};
use redrive_core::{Address, Family, Timestamp, wire};
use serde::{Deserialize, Serialize};

use crate::stored::instance::Instance;
use crate::stored::journal::ThreadId;

/// Stands for the run as a whole where a thread's id is expected.
pub(crate) const WHOLE_RUN: ThreadId = ThreadId::MAX;

/// The address of the throttle called `name`.
pub(crate) fn throttle_address(name: &str) -> Address {
    Address::new(Family::Throttle, "throttle", name)
}

/// The throttle behind a step's `max_concurrent`.
pub(crate) fn of_step(saga: &str, step: &str) -> Address {
    // Escaped, so that no two steps share an id. A name is any text, and an id must fit a key.
    let saga = saga.replace('%', "%25").replace('/', "%2F");
    Address::new(
        Family::Throttle,
        "max_concurrent",
        &format!("{saga}/{}", &step[..step.floor_char_boundary(120)]),
    )
}

/// The throttle behind `Limit::Steps`, whose keys are the names of saga types.
pub(crate) fn of_all_steps() -> Address {
    Address::new(Family::Throttle, "limit", "steps")
}

/// Whether the application named it, as opposed to the two above.
pub(crate) fn is_named(throttle: &Address) -> bool {
    throttle.kind().name() == "throttle"
}

/// Tells one wait or one hold from all others, and puts those of one instant in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Serial {
    pub(crate) epoch: Epoch,
    pub(crate) number: u64,
}

/// Where a thread, or a whole run, stands with its throttles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Standing {
    /// A run that may not begin before it is admitted, and is in no queue now.
    Unadmitted,
    Queued(Box<Queued>),
    Holding(Holding),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Queued {
    pub(crate) throttle: Address,
    pub(crate) key: Arc<str>,
    /// The step that waits, and whether it is its undo.
    pub(crate) instance: Instance,
    pub(crate) undo: bool,
    /// When it first began to wait, less its head start. Within a key, the earliest goes first.
    pub(crate) rank: Timestamp,
    pub(crate) serial: Serial,
    pub(crate) since: Timestamp,
    /// In a cluster, the permits that it has been lent so far.
    pub(crate) loans: Vec<Held>,
}

/// A throttle, and the key under which it is held.
pub(crate) type Held = (Address, Arc<str>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub(crate) permits: Vec<Held>,
    pub(crate) serial: Serial,
    pub(crate) since: Timestamp,
}

/// The byte after a throttle's address in a row's key, which says what follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// Nothing, to the [`ThrottleLimits`] that the active build gives it.
    Declaration = 0,
    /// Key, rank and serial, to the [`Waiter`] of an undo.
    WaitingUndos = 1,
    /// The same, for anything else.
    Waiting = 2,
    /// Serial, to a [`Holder`].
    Holders = 3,
    /// Slot, to [`Starts`].
    Starts = 4,
}

impl Part {
    pub(crate) fn of(self, throttle: &Address) -> Key {
        rows::owned(Space::Throttle, throttle).byte(self as u8)
    }

    pub(crate) fn all_of(self, throttle: &Address) -> KeyRange {
        KeyRange::prefix(&self.of(throttle))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Waiter {
    pub(crate) run: Address,
    pub(crate) thread: ThreadId,
    pub(crate) since: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Holder {
    pub(crate) run: Address,
    pub(crate) key: Arc<str>,
    pub(crate) is_whole_run: bool,
    /// False for a loan that is on its way, or whose run waits for another permit.
    pub(crate) has_started: bool,
    pub(crate) since: Timestamp,
}

/// Up to `count` starts under a rate, the last of which was decided at `time`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Starts {
    pub(crate) time: Timestamp,
    pub(crate) count: usize,
    /// Counts these rows. Its remainder is the slot, so the newest replace the oldest.
    pub(crate) number: u64,
}

impl Starts {
    pub(crate) const SLOTS: u64 = 128;

    pub(crate) fn save(&self, throttle: &Address) -> RowChange {
        RowChange::Put(Part::Starts.of(throttle).number(self.number % Self::SLOTS).into(), wire::encode(self))
    }
}

/// What an operator has said of a throttle. It is the detail in the head of its stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Overrides {
    pub(crate) paused: bool,
    pub(crate) limits: ThrottleLimits,
}

impl Overrides {
    pub(crate) fn of(head: &Head) -> Result<Self, StoreError> {
        let detail = HeadNote::of(head)?.detail;
        if detail.is_empty() { Ok(Self::default()) } else { wire::decode(&detail, "a throttle's overrides") }
    }
}

impl Queued {
    /// Whether the throttle that it waits for has lent it a permit, and so taken its row out of the queue.
    pub(crate) fn is_granted(&self) -> bool {
        self.loans.iter().any(|(throttle, _)| *throttle == self.throttle)
    }

    pub(crate) fn row_key(&self) -> Key {
        let part = if self.undo { Part::WaitingUndos } else { Part::Waiting };
        with_serial(part.of(&self.throttle).text(&self.key).time(self.rank), self.serial)
    }
}

fn with_serial(key: Key, serial: Serial) -> Key {
    key.number(serial.epoch.0).number(serial.number)
}

impl Holder {
    pub(crate) fn key(throttle: &Address, serial: Serial) -> Key {
        with_serial(Part::Holders.of(throttle), serial)
    }
}

impl Standing {
    /// The permits whose holders are stored, and the serial of their rows.
    pub(crate) fn permits(&self) -> Option<(Serial, &[Held])> {
        match self {
            Self::Unadmitted => None,
            Self::Queued(queued) => Some((queued.serial, &queued.loans)),
            Self::Holding(holding) => Some((holding.serial, &holding.permits)),
        }
    }

    /// The rows that say so to the throttles.
    pub(crate) fn rows(&self, run: &Address, thread: ThreadId) -> Vec<Row> {
        let (since, queued) = match self {
            Self::Unadmitted => return Vec::new(),
            Self::Queued(queued) => (queued.since, Some(queued)),
            Self::Holding(holding) => (holding.since, None),
        };
        let mut rows = Vec::from_iter(queued.filter(|queued| !queued.is_granted()).map(|queued| {
            let waiter = Waiter { run: run.clone(), thread, since };
            Row { key: queued.row_key().into(), value: wire::encode(&waiter) }
        }));
        let (is_whole_run, has_started) = (thread == WHOLE_RUN, queued.is_none());
        if let Some((serial, permits)) = self.permits() {
            rows.extend(permits.iter().map(|(throttle, key)| {
                let holder = Holder { run: run.clone(), key: key.clone(), is_whole_run, has_started, since };
                Row { key: Holder::key(throttle, serial).into(), value: wire::encode(&holder) }
            }));
        }
        rows
    }
}

/// The serial with which the key of a waiter's or a holder's row ends.
pub(crate) fn serial_of(row_key: &[u8]) -> Result<Serial, StoreError> {
    let mut end = KeyReader::new(&row_key[row_key.len().saturating_sub(16)..]);
    Ok(Serial { epoch: Epoch(end.number()?), number: end.number()? })
}

/// The key of the waiter whose row has `row_key`.
pub(crate) fn key_of_waiter(row_key: &[u8]) -> Result<Arc<str>, StoreError> {
    let (_, mut rest) = rows::owner_of(row_key)?;
    rest.byte()?;
    Ok(rest.text()?.into())
}
