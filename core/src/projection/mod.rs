//! Projections: consumers of one entity type's events that keep their place in the store.

mod behavior;
mod consumer;
mod handle;

use serde::{Deserialize, Serialize};

pub use self::behavior::ProjectionKind;
pub use self::handle::{ProjectionHandle, ViewHandle};
use crate::host::HeadNote;
use crate::query::Envelope;
use crate::store::{Offset, StoreError};
use crate::{BoxError, Entity, Format, Kind, Storable, wire};

type EventOf<E> = Envelope<<E as Entity>::Event>;

/// Hands events to something outside the store, in commit order, at least once.
///
/// The offset is stored after each page of events, so a crash repeats some. An envelope's id and
/// sequence number are the same each time, and can serve as an idempotency key.
pub trait Projection: Send + Sync + 'static {
    /// The projection's name in the store, shared with no other projection or view.
    const NAME: &'static str;
    /// Only events with this tag.
    const TAG: Option<&'static str> = None;

    /// Whose events it reads.
    type Source: Entity;

    /// Handles one event. After an error or a panic it gets the same event again, with backoff.
    fn handle(&self, event: &EventOf<Self::Source>) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// Folds events into rows that are kept in the store, in the commit of its offset, so that each
/// event counts exactly once.
pub trait View: Send + Sync + 'static {
    /// The view's name in the store, shared with no other view or projection.
    const NAME: &'static str;
    /// Only events with this tag.
    const TAG: Option<&'static str> = None;

    /// Whose events it reads.
    type Source: Entity;
    /// The value under each key.
    type Row: Storable;

    /// The keys of the rows that `event` changes. One that is given twice counts once.
    fn keys(&self, event: &EventOf<Self::Source>) -> Vec<String>;

    /// Changes the row under `key`, which is `None` if there is none, or is to be deleted. After
    /// an error or a panic, the view stops just before that event, and tries it again. It may be
    /// called again for earlier events too, on their earlier rows, so it must change nothing else.
    fn fold(
        &self,
        key: &str,
        row: &mut Option<Self::Row>,
        event: &EventOf<Self::Source>,
    ) -> Result<(), BoxError>;

    /// How rows are stored.
    fn format() -> Format<Self::Row> {
        Format::json()
    }
}

/// How far a projection or a view has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// Every event up to here is handled.
    pub offset: Offset,
    /// Whether an operator has paused it.
    pub paused: bool,
    /// Its failures in a row.
    pub failures: u32,
    /// The last of them.
    pub error: Option<String>,
}

impl Progress {
    #[doc(hidden)]
    pub fn of(note: &HeadNote) -> Result<Self, StoreError> {
        Ok(Bookmark::of(note)?.progress)
    }
}

/// What a projection reads, which is stored so that a tool can measure its lag.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Feed {
    /// The type whose events it reads.
    pub source: Kind,
    /// The tag that they must have.
    pub tag: Option<String>,
    /// Whether it folds them into the store.
    pub is_view: bool,
}

/// What a projection keeps in its stream's head.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Bookmark {
    /// How far it has come.
    pub progress: Progress,
    /// `None` in format 1.
    pub feed: Option<Feed>,
}

impl From<Progress> for Bookmark {
    fn from(progress: Progress) -> Self {
        Self { progress, feed: None }
    }
}

impl Bookmark {
    /// The bookmark in `note`.
    pub fn of(note: &HeadNote) -> Result<Self, StoreError> {
        if note.detail.is_empty() {
            return Ok(Self::default());
        }
        wire::decode_v2::<Progress, _>(&note.detail, "a projection's progress")
    }
}
