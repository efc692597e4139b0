//! What can go wrong in a store.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Why a store could not be opened, read or written. `place` names the file or the database.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's fields are explained by its message")]
pub enum StoreError {
    /// There is no store, and none was to be made.
    #[error("there is no store at {place}; check the spelling, or open it with the application first")]
    Missing { place: String },

    /// The file has no content.
    #[error("{place} is empty, which no store ever is; restore it from a backup, or delete it to start anew")]
    Empty { place: String },

    /// The file has lost its end.
    #[error("{place} is truncated; copy it again in full, or restore it from a backup")]
    Truncated { place: String },

    /// It belongs to some other program.
    #[error("{place} is not a redrive store; check the path (a new store needs one that does not exist yet)")]
    Foreign { place: String },

    /// A later release wrote it.
    #[error("{place} has the newer format {found}, and this build reads up to {supported}; upgrade redrive")]
    NewerFormat { place: String, found: u64, supported: u64 },

    /// Another engine has the file open.
    #[error("{place} is locked by another engine or process; stop that one first")]
    Locked { place: String },

    /// Stored bytes are not what was written.
    #[error("the store is damaged: {detail}; run `redrive verify`, and restore it from a backup")]
    Damaged { detail: String },

    /// There is no space left.
    #[error("the disk that holds {place} is full; free some space, and the engine goes on by itself")]
    Full { place: String },

    /// The disk or the database failed, perhaps only for now.
    #[error("cannot use {place}: {detail}")]
    Unavailable { place: String, detail: String },

    /// The store turned one write down, and certainly holds no part of it.
    #[error("the store rejected the write: {reason}")]
    Rejected { reason: String },

    /// A later engine has taken the store over.
    #[error("another engine has taken this store over")]
    Fenced,

    /// The store has been closed.
    #[error("the store is closed")]
    Closed,

    /// One of the engine's own records cannot be opened. Callers see it as `Error::Sealed`.
    #[doc(hidden)]
    #[error("{}", crate::sealed::explain(subject, key_id))]
    Sealed { subject: String, key_id: String },
}

impl StoreError {
    /// Reports damage that `detail` describes.
    pub fn damaged(detail: impl Display) -> Self {
        Self::Damaged { detail: detail.to_string() }
    }
}
