//! What a run records. Each stored event holds the entries of one decision.
//!
//! These types are stored with postcard, so changing one needs a new format (`docs/format.md`).

use std::time::Duration;

use redrive_core::message::{EncodedMessage, ReplyTo};
use redrive_core::store::{Event, EventData, StoreError};
use redrive_core::{Codec, Headers, Payload, Timestamp, wire};
use serde::{Deserialize, Serialize};

use crate::stored::index::Indexed;
use crate::stored::new_data::NewData;
use crate::stored::repair::Rewind;
use crate::stored::shape::NodeId;
use crate::stored::throttle::Standing;
use crate::{Failure, Trigger};

/// The action of an [`Entry::Ordered`] that gives the reason for the [`Entry::Hastened`] after it.
pub(crate) const HASTENING: &str = "fire timer";

/// One line of execution: the root, a branch or an item.
pub(crate) type ThreadId = u64;

/// What stays the same through a run, or through one round of it if it restarts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) uid: [u8; 16],
    pub(crate) shape: u32,
    pub(crate) input: Payload,
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) scheduled_for: Option<Timestamp>,
    /// Whether `reply_to` is its parent.
    pub(crate) owned: bool,
    pub(crate) reply_to: Option<ReplyTo>,
    pub(crate) on_completed: Vec<EncodedMessage>,
    pub(crate) on_compensated: Vec<EncodedMessage>,
    /// How many times it has restarted.
    pub(crate) round: u64,
}

impl Identity {
    pub(crate) fn parent(&self) -> Option<&ReplyTo> {
        self.reply_to.as_ref().filter(|_| self.owned)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Received {
    pub(crate) signal: String,
    pub(crate) value: Payload,
    /// When it was first stored. It may have waited in the inbox since, through a downtime.
    pub(crate) time: Timestamp,
}

impl Received {
    /// A signal that came after a wait's deadline is too late, even if the engine was down between.
    pub(crate) fn is_in_time(&self, until: Option<Timestamp>) -> bool {
        until.is_none_or(|until| self.time <= until)
    }
}

/// Where a wait's claim at its key stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ClaimState {
    Open,
    /// The wait's deadline has passed, and a value that came in time may be on its way.
    Closing,
    /// No value came in time.
    Closed,
    Filled(Received),
}

/// Why an attempt in flight needs attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Overdue {
    /// It has no timeout, and has been silent for this long.
    Silent(Duration),
    /// It was told to stop this long ago, and an undoing waits for it.
    HoldingUp(Duration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Entry {
    /// `data` is `None` if it is the same as the input.
    Started {
        identity: Box<Identity>,
        data: Option<Payload>,
        unread: Vec<Received>,
    },
    /// A step or an undo is about to run, or a call's message is sent.
    AttemptStarted(ThreadId),
    Confirmed {
        thread: ThreadId,
        output: Option<Payload>,
    },
    /// The attempt did not succeed. `counted` says whether it used up one of the allowed ones.
    AttemptFailed {
        thread: ThreadId,
        error: Option<String>,
        unknown: bool,
        counted: bool,
        retry_at: Option<Timestamp>,
    },
    Interrupted {
        thread: ThreadId,
        crash: bool,
        retry_at: Option<Timestamp>,
    },
    /// The node has failed for good.
    Failed {
        thread: ThreadId,
        failure: Failure,
    },
    Stuck {
        thread: ThreadId,
        failure: Failure,
    },
    /// The node is over, and the thread moves on.
    Passed {
        thread: ThreadId,
        data: NewData,
    },
    /// The thread enters an arm or a loop's body, or passes if there is none.
    Chose {
        thread: ThreadId,
        arm: Option<NodeId>,
    },
    WaitBegun {
        thread: ThreadId,
        until: Option<Timestamp>,
    },
    SignalReceived(Received),
    /// A wait took the first unread value of its signal.
    SignalTaken {
        thread: ThreadId,
        data: NewData,
    },
    /// `on_signal` took it.
    SignalFolded {
        signal: String,
        data: NewData,
    },
    Forked {
        thread: ThreadId,
        items: Vec<Payload>,
        concurrency: u32,
    },
    /// The run has passed its point of no return.
    Sealed,
    CompensationBegun(Trigger),
    /// Nothing is in flight any more, and the undoing can start.
    Unwinding,
    /// While unwinding, for the latest step that is not undone; else for the thread's own.
    UndoBegun {
        thread: ThreadId,
        not_before: Option<Timestamp>,
    },
    /// The latest step that is not undone has no undo.
    UndoPassed,
    Finished,
    AbortSent(ThreadId),
    /// The thread's child is stuck or blocked, or no longer is.
    ChildTrouble {
        thread: ThreadId,
        trouble: Option<Failure>,
    },
    /// A child left these steps not undone.
    ChildLeft(Vec<String>),
    /// The parent has been told of this trouble, or that it is over.
    Reported(Option<Failure>),
    /// The parent wants this completed run undone, and the answer sent here.
    Recalled(ReplyTo),
    Blocked(Option<String>),
    /// An operator's action, in words, and the reason for it. Its effects follow.
    Ordered {
        action: String,
        reason: Option<String>,
    },
    Retried(ThreadId),
    Skipped(ThreadId),
    Paused(bool),
    /// An operator fired the run's timer, so deadlines up to this instant count as reached.
    Hastened(Timestamp),
    /// The parent is paused, or no longer is.
    ParentPaused(bool),
    /// The run is paused, and will be undone for this cause once it is resumed.
    UndoingDue(Trigger),
    /// A signal that came as a message was refused, and its sender could not be told.
    SignalRefused {
        signal: String,
        reason: String,
    },
    /// Where a thread, or the whole run, now stands with its throttles. The thread may have ended.
    Standing {
        thread: ThreadId,
        standing: Option<Standing>,
    },
    /// The wait that begins next takes only a signal with this key.
    KeyAwaited {
        thread: ThreadId,
        key: String,
    },
    KeyedSignalReceived {
        key: String,
        received: Received,
    },
    /// The thread's wait has asked its key for a value.
    ClaimOpened(ThreadId),
    /// With `None`, the claim is withdrawn, or its value has gone back.
    ClaimChanged {
        claim: u64,
        state: Option<ClaimState>,
    },
    /// A wait took the value of its claim.
    ClaimTaken {
        thread: ThreadId,
        data: NewData,
    },
    /// `on_request` accepted it.
    Requested {
        request: String,
        data: NewData,
    },
    /// The change that the next entry makes to the data, made to a racing branch's copy of it.
    Mirrored {
        branch: ThreadId,
        data: NewData,
    },
    /// The branch has finished first. Its rivals lose.
    Won(ThreadId),
    /// The branch has failed, or with `None`, what its race is a part of is being undone.
    DroppedOut {
        branch: ThreadId,
        failure: Option<Failure>,
    },
    /// Like `Unwinding`, `UndoPassed` and `Finished`, for a branch that is out of its race.
    BranchUnwinding(ThreadId),
    BranchUndoPassed(ThreadId),
    BranchUndone(ThreadId),
    /// The child that the thread has just started has this id.
    ChildNamed {
        thread: ThreadId,
        id: String,
    },
    /// The thread's step has a heartbeat's row, or that row is gone. The thread may have ended.
    Beating {
        thread: ThreadId,
        is_beating: bool,
    },
    /// The attempt in flight needs attention, or no longer does.
    Overdue {
        thread: ThreadId,
        overdue: Option<Overdue>,
    },
    /// An operator wants the attempt in flight ended.
    InterruptOrdered(ThreadId),
    /// An operator has given the result of the thread's step or call.
    SkippedWith {
        thread: ThreadId,
        output: Payload,
    },
    /// An operator has changed the data.
    Amended(Payload),
    /// The thread's step gets a new key: now, or unless `is_forced`, once it is known that nothing has
    /// happened under the old one.
    Rekeyed {
        thread: ThreadId,
        is_forced: bool,
    },
    /// What came after this moment is to be undone.
    Rewinding(Box<Rewind>),
    /// That is done, and the run goes forward from there.
    Rewound {
        deadline: Option<Timestamp>,
    },
    /// The run was cancelled while it was being rewound, and is undone whole.
    RewindDropped,
    /// The run follows this shape from here, and first takes these nodes of it that lie behind.
    Migrated {
        shape: u32,
        required: Vec<NodeId>,
    },
    /// The run can never migrate to this shape. If it lacks a required node, it needs attention.
    Unmigratable {
        shape: u32,
        reason: String,
        lacks_required: bool,
    },
    Indexed(Indexed),
    /// Those of the start, which every round has.
    Headers(Headers),
    /// Those of the signal that came last.
    SignalHeaders(Headers),
}

impl Entry {
    /// The thread that it concerns, unless it concerns the whole run.
    pub(crate) fn thread(&self) -> Option<ThreadId> {
        match self {
            Self::AttemptStarted(thread)
            | Self::Confirmed { thread, .. }
            | Self::AttemptFailed { thread, .. }
            | Self::Interrupted { thread, .. }
            | Self::Failed { thread, .. }
            | Self::Stuck { thread, .. }
            | Self::Passed { thread, .. }
            | Self::Chose { thread, .. }
            | Self::WaitBegun { thread, .. }
            | Self::SignalTaken { thread, .. }
            | Self::Forked { thread, .. }
            | Self::UndoBegun { thread, .. }
            | Self::AbortSent(thread)
            | Self::ChildTrouble { thread, .. }
            | Self::KeyAwaited { thread, .. }
            | Self::ClaimOpened(thread)
            | Self::ClaimTaken { thread, .. }
            | Self::ChildNamed { thread, .. }
            | Self::Overdue { thread, .. }
            | Self::InterruptOrdered(thread)
            | Self::SkippedWith { thread, .. }
            | Self::Rekeyed { thread, .. }
            | Self::Retried(thread)
            | Self::Skipped(thread) => Some(*thread),
            _ => None,
        }
    }

    /// The name of its variant. Unlike its `Debug` text, that holds nothing of the application's.
    pub(crate) fn name(&self) -> &'static str {
        redrive_core::name_of(self)
    }

    /// The size of the data or the items that a move of the plan holds until it is stored.
    pub(crate) fn data_bytes(&self) -> usize {
        match self {
            Self::Passed { data, .. }
            | Self::SignalTaken { data, .. }
            | Self::ClaimTaken { data, .. }
            | Self::SignalFolded { data, .. }
            | Self::Mirrored { data, .. } => data.held_bytes(),
            Self::Forked { items, .. } => items.iter().map(|item| item.bytes().len()).sum(),
            _ => 0,
        }
    }
}

pub(crate) fn encode(entries: &[Entry]) -> EventData {
    let mut bytes = Vec::with_capacity(384);
    wire::append(entries, &mut bytes);
    EventData::new("", Payload::new(Codec::Postcard, 1, bytes))
}

pub(crate) fn decode(event: &Event) -> Result<Vec<Entry>, StoreError> {
    wire::decode(event.data.payload.bytes(), "a run's journal")
}
