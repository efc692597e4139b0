//! The one error type of every call.

use std::fmt::Display;

use crate::store::StoreError;
use crate::{Address, Kind, Limit};

/// Any error of the application's own.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to the engine failed.
///
/// Only after [`OutcomeUnknown`](Self::OutcomeUnknown) may the call have taken effect. After
/// every other error except [`NoReply`](Self::NoReply), it stored nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's fields are explained by its message")]
pub enum Error {
    /// An argument, a setting or a plan is wrong.
    #[error("invalid {subject}: {reason}")]
    #[non_exhaustive]
    Invalid { subject: String, reason: String },

    /// Something is larger than a [`Limit`] allows.
    #[error(
        "{subject} has {found} {}, but the limit is {max}; make it smaller, or raise {limit} with \
         `Builder::limit`",
        limit.unit()
    )]
    #[non_exhaustive]
    Limit { limit: Limit, subject: String, found: usize, max: usize },

    /// A value could not be stored in a form that reads back as it was written.
    #[error("cannot store a value of type {type_name}: {reason}; change the value or its `Format`")]
    #[non_exhaustive]
    Encode { type_name: &'static str, reason: String },

    /// A stored value does not fit the type that reads it.
    #[error("cannot read a stored value as {type_name}: {reason}")]
    #[non_exhaustive]
    Decode {
        type_name: &'static str,
        reason: String,
        /// The reason without its remedy.
        #[doc(hidden)]
        cause: String,
    },

    /// A record's revision has moved, or a run exists with another input.
    #[error("conflict at {address}: {reason}")]
    #[non_exhaustive]
    Conflict { address: Address, revision: u64, reason: String },

    /// Nothing is stored at the address.
    #[error("{address} does not exist; check the id, and that it was started and not forgotten")]
    #[non_exhaustive]
    NotFound { address: Address },

    /// The run has ended, so it takes no more signals or orders.
    #[error("{address} has already finished; read its outcome, or start a run with another id")]
    #[non_exhaustive]
    Finished { address: Address },

    /// The request makes no sense in the state that its target is in.
    #[error("{address} refused: {reason}")]
    #[non_exhaustive]
    Refused { address: Address, reason: String },

    /// The engine was opened without the code for this type.
    #[error("{kind} is not registered; add it to the builder before `open`")]
    #[non_exhaustive]
    NotRegistered { kind: Kind },

    /// The entity answered the command with `unhandled`.
    #[error("{address} does not handle this command in its present state")]
    #[non_exhaustive]
    Unhandled { address: Address },

    /// The entity handled the command, and chose `no_reply`.
    #[error("{address} handled the command without a reply; send such commands with `tell`")]
    #[non_exhaustive]
    NoReply { address: Address },

    /// The application's code panicked.
    #[error("the code of {address} panicked: {message}")]
    #[non_exhaustive]
    Panicked { address: Address, message: String },

    /// The entity stopped or restarted while the command was in its stash.
    #[error("{address} stopped while this command was stashed; send it again")]
    #[non_exhaustive]
    Stopped { address: Address },

    /// The target could not be rebuilt from the store.
    #[error("cannot recover {address}: {reason}")]
    #[non_exhaustive]
    Recovery { address: Address, reason: String },

    /// A write failed, and may or may not be on disk.
    #[error("the write may or may not be stored; read back, or repeat it with the same id or key: {0}")]
    OutcomeUnknown(StoreError),

    /// The store could not be opened or read, or rejected a write, which is certainly not stored.
    #[error(transparent)]
    Store(#[from] StoreError),

    /// The engine is shutting down, or has.
    #[error("the engine is shutting down or has stopped; stored work goes on at the next `open`")]
    ShuttingDown,

    /// Another engine is active on this store.
    #[error("this engine is a standby; call the active one, or await `Engine::wait_for_role`")]
    Standby,
}

#[doc(hidden)]
impl Error {
    pub fn invalid(subject: impl Display, reason: impl Display) -> Self {
        Self::Invalid { subject: subject.to_string(), reason: reason.to_string() }
    }

    pub fn encode<T: ?Sized>(reason: impl Display) -> Self {
        Self::Encode { type_name: std::any::type_name::<T>(), reason: reason.to_string() }
    }

    pub fn decode<T: ?Sized>(reason: impl Display) -> Self {
        let reason = reason.to_string();
        Self::Decode { type_name: std::any::type_name::<T>(), cause: reason.clone(), reason }
    }

    pub fn unreadable<T: ?Sized>(cause: impl Display, remedy: impl Display) -> Self {
        let reason = format!("{cause}; {remedy}");
        Self::Decode { type_name: std::any::type_name::<T>(), cause: cause.to_string(), reason }
    }

    /// What is wrong with a value that is not yet stored, for which the remedy of a
    /// [`Decode`](Self::Decode) would mislead.
    pub fn misfit(&self) -> String {
        match self {
            Self::Decode { cause, .. } => cause.clone(),
            other => other.to_string(),
        }
    }

    pub fn conflict(address: &Address, revision: u64, reason: impl Display) -> Self {
        Self::Conflict { address: address.clone(), revision, reason: reason.to_string() }
    }

    pub fn not_found(address: &Address) -> Self {
        Self::NotFound { address: address.clone() }
    }

    pub fn finished(address: &Address) -> Self {
        Self::Finished { address: address.clone() }
    }

    pub fn refused(address: &Address, reason: impl Display) -> Self {
        Self::Refused { address: address.clone(), reason: reason.to_string() }
    }

    pub fn panicked(address: &Address, message: String) -> Self {
        Self::Panicked { address: address.clone(), message }
    }

    pub fn not_registered(kind: &Kind) -> Self {
        Self::NotRegistered { kind: kind.clone() }
    }

    pub fn recovery(address: &Address, reason: impl Display) -> Self {
        Self::Recovery { address: address.clone(), reason: reason.to_string() }
    }

    /// Whether the target said no, so that delivering the same message again is pointless.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::Conflict { .. } | Self::NotFound { .. } | Self::Finished { .. } | Self::Refused { .. }
        )
    }

    /// Whether the engine or its store failed, rather than the request.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::OutcomeUnknown(_) | Self::Store(_) | Self::ShuttingDown | Self::Standby)
    }
}
