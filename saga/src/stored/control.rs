//! What runs are told by their parents, their children, their throttles and the keys that they claim at.

use redrive_core::message::{Body, EncodedMessage};
use redrive_core::store::StoreError;
use redrive_core::{Address, wire};
use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::stored::instance::Instance;
use crate::stored::journal::{Received, ThreadId};
use crate::stored::key::ClaimId;
use crate::stored::loan::Loan;

/// What a run is told, besides starts, signals and answers.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Control {
    /// Compensate, unless you have finished.
    Abort,
    /// Compensate though you have completed.
    Undo,
    Forget,
    /// From the child that was sent this token.
    Trouble {
        token: Vec<u8>,
        trouble: Option<Failure>,
    },
    /// The parent has let go of the trouble that you reported; report it again if it lasts.
    ReportAgain,
    /// The parent is paused, or no longer is.
    ParentPaused(bool),
    /// An operator has cancelled the root, which ends your own pause too.
    EndPauses,
    /// From a key: a value for the claim, or with `None`, word that it has been withdrawn.
    Claimed {
        claim: ClaimId,
        key: String,
        value: Option<Received>,
    },
    /// The run with this uid wants your id for a new child. Be forgotten if you are its own, and undone.
    GiveWay([u8; 16]),
    /// From a throttle.
    Granted(Loan),
}

/// The run and the node that started a child. An id that a parent chooses may be another run's, which
/// must not take that parent's orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Parentage {
    pub(crate) uid: [u8; 16],
    pub(crate) instance: Instance,
}

/// A [`Control`] as it is sent.
#[derive(Deserialize)]
pub(crate) struct Addressed {
    pub(crate) control: Control,
    /// Only a run that was started so may act on it.
    pub(crate) only_for: Option<Parentage>,
}

impl From<Control> for Addressed {
    fn from(control: Control) -> Self {
        Self { control, only_for: None }
    }
}

impl Addressed {
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, StoreError> {
        wire::decode_v2::<Control, _>(bytes, "a run's message")
    }
}

impl Control {
    pub(crate) fn message(&self, to: Address) -> EncodedMessage {
        self.message_for(to, None)
    }

    pub(crate) fn message_for(&self, to: Address, only_for: Option<Parentage>) -> EncodedMessage {
        EncodedMessage::new(to, Body::Internal(wire::encode_v2(&(self, only_for))))
    }
}

/// Tells a call's answer from that of any other call, and of any other run with the same id.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Token {
    pub(crate) uid: [u8; 16],
    pub(crate) thread: ThreadId,
    pub(crate) instance: Instance,
    pub(crate) undo: bool,
}
