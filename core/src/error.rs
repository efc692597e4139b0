//! The one error type of every call.

use std::fmt::{self, Display};

use crate::store::StoreError;
use crate::{Address, Kind, Limit};

/// Any error of the application's own.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to the engine failed.
///
/// Only after [`OutcomeUnknown`](Self::OutcomeUnknown) may the call have taken effect. After
/// every other error except [`NoReply`](Self::NoReply), it stored nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's fields are explained by its message")]
pub enum Error {
    /// An argument, a setting or a plan is wrong.
    #[non_exhaustive]
    Invalid { subject: String, reason: String },

    /// Something is larger than a [`Limit`] allows.
    #[non_exhaustive]
    Limit { limit: Limit, subject: String, found: usize, max: usize },

    /// A value could not be stored in a form that reads back as it was written.
    #[non_exhaustive]
    Encode { type_name: &'static str, reason: String },

    /// A stored value does not fit the type that reads it.
    #[non_exhaustive]
    Decode {
        type_name: &'static str,
        reason: String,
        /// The reason without its remedy.
        #[doc(hidden)]
        cause: String,
    },

    /// A record's revision has moved, or a run exists with another input.
    #[non_exhaustive]
    Conflict { address: Address, revision: u64, reason: String },

    /// Nothing is stored at the address.
    #[non_exhaustive]
    NotFound { address: Address },

    /// The run has ended, so it takes no more signals or orders.
    #[non_exhaustive]
    Finished { address: Address },

    /// The request makes no sense in the state that its target is in.
    #[non_exhaustive]
    Refused { address: Address, reason: String },

    /// The engine was opened without the code for this type.
    #[non_exhaustive]
    NotRegistered { kind: Kind },

    /// The entity answered the command with `unhandled`.
    #[non_exhaustive]
    Unhandled { address: Address },

    /// The entity handled the command, and chose `no_reply`.
    #[non_exhaustive]
    NoReply { address: Address },

    /// The application's code panicked.
    #[non_exhaustive]
    Panicked { address: Address, message: String },

    /// The entity stopped or restarted while the command was in its stash.
    #[non_exhaustive]
    Stopped { address: Address },

    /// The target could not be rebuilt from the store.
    #[non_exhaustive]
    Recovery { address: Address, reason: String },

    /// A write failed, and may or may not be on disk.
    OutcomeUnknown(StoreError),

    /// The store could not be opened or read, or rejected a write, which is certainly not stored.
    Store(StoreError),

    /// The engine is shutting down, or has.
    ShuttingDown,

    /// Another engine is active on this store.
    Standby,

    /// A stored value is sealed, and the key that it names is missing or does not open it.
    #[non_exhaustive]
    Sealed { subject: String, key_id: String },
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid { subject, reason } => write!(f, "invalid {subject}: {reason}"),
            Self::Limit { limit, subject, found, max } => write!(
                f,
                "{subject} has {found} {}, but the limit is {max}; make it smaller, or raise {limit} with \
                 `Builder::limit`",
                limit.unit()
            ),
            Self::Encode { type_name, reason } => write!(
                f,
                "cannot store a value of type {type_name}: {reason}; change the value or its `Format`"
            ),
            Self::Decode { type_name, reason, .. } => {
                write!(f, "cannot read a stored value as {type_name}: {reason}")
            }
            Self::Conflict { address, reason, .. } => write!(f, "conflict at {address}: {reason}"),
            Self::NotFound { address } => {
                write!(f, "{address} does not exist; check the id, and that it was started and not forgotten")
            }
            Self::Finished { address } => {
                write!(f, "{address} has already finished; read its outcome, or start a run with another id")
            }
            Self::Refused { address, reason } => write!(f, "{address} refused: {reason}"),
            Self::NotRegistered { kind } => {
                write!(f, "{kind} is not registered; add it to the builder before `open`")
            }
            Self::Unhandled { address } => {
                write!(f, "{address} does not handle this command in its present state")
            }
            Self::NoReply { address } => {
                write!(f, "{address} handled the command without a reply; send such commands with `tell`")
            }
            Self::Panicked { address, message } => write!(f, "the code of {address} panicked: {message}"),
            Self::Stopped { address } => {
                write!(f, "{address} stopped while this command was stashed; send it again")
            }
            Self::Recovery { address, reason } => write!(f, "cannot recover {address}: {reason}"),
            Self::OutcomeUnknown(cause) => write!(
                f,
                "the write may or may not be stored; read back, or repeat it with the same id or key: {cause}"
            ),
            Self::Store(cause) => cause.fmt(f),
            Self::Sealed { subject, key_id } => f.write_str(&crate::sealed::explain(subject, key_id)),
            Self::ShuttingDown => f.write_str(
                "the engine is shutting down or has stopped; stored work goes on at the next `open`",
            ),
            Self::Standby => {
                f.write_str("this engine is a standby; call the active one, or await `Engine::wait_for_role`")
            }
        }
    }
}

/// The source of every [`Error`] that lies with the engine, its store or its build.
///
/// Wrappers such as `anyhow` and `#[error(transparent)]` hide an error's type, but forward its
/// source. So this is what can still be recognised in the error that a step returns.
#[derive(Debug, thiserror::Error)]
#[error("the engine could not serve the call")]
pub struct Outage;

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let lies_with_build =
            matches!(self, Self::NotRegistered { .. } | Self::Recovery { .. } | Self::Sealed { .. });
        if self.is_outage() || lies_with_build { Some(&Outage) } else { None }
    }
}

impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        match cause {
            StoreError::Sealed { subject, key_id } => Self::Sealed { subject, key_id },
            cause => Self::Store(cause),
        }
    }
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

    pub fn format_is_configured(name: &str) -> Self {
        let reason = "they change a format, which handles and messages must know without the engine; set formats in the type's own `options`";
        Self::invalid(format!("options that {name:?} is registered with"), reason)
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

    /// Whether another build's code or keys might not have met it.
    pub fn is_for_want_of_code(&self) -> bool {
        matches!(
            self,
            Self::NotRegistered { .. } | Self::Decode { .. } | Self::Recovery { .. } | Self::Sealed { .. }
        )
    }

    /// Whether its target cannot be rebuilt, however often this engine tries.
    pub fn is_unrecoverable(&self) -> bool {
        matches!(self, Self::Recovery { .. } | Self::Sealed { .. } | Self::Store(StoreError::Damaged { .. }))
    }

    /// Whether the engine or its store failed, rather than the request.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::OutcomeUnknown(_) | Self::Store(_) | Self::ShuttingDown | Self::Standby)
    }
}
