//! When a snapshot is due, and what it lets go.

/// How often an entity takes a snapshot, and what it keeps. The default is every 30 events,
/// keeping two snapshots and every event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snapshots {
    every: Option<u64>,
    keep: u64,
    pub(super) delete_events: bool,
}

/// Sequence numbers up to which to delete; 0 for nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Expired {
    pub(super) events: u64,
    pub(super) snapshots: u64,
}

impl Snapshots {
    /// A snapshot each time the sequence number reaches or passes a multiple of `events`.
    pub fn every(events: u64) -> Self {
        Self { every: Some(events), keep: 2, delete_events: false }
    }

    /// No snapshots but those that are asked for. Any that exist are still used.
    pub fn never() -> Self {
        Self { every: None, ..Self::every(1) }
    }

    /// Deletes snapshots once they are `count` intervals old.
    #[must_use]
    pub fn keep(self, count: u64) -> Self {
        Self { keep: count, ..self }
    }

    /// Also deletes events that old, and keeps one more snapshot as the base of those that are
    /// left. Queries and projections that have not read them by then never will.
    #[must_use]
    pub fn delete_events(self) -> Self {
        Self { delete_events: true, ..self }
    }

    pub(super) fn fault(&self) -> Option<&'static str> {
        match self {
            Self { every: Some(0), .. } => {
                Some("`Snapshots::every(0)` is never due; use 1 or more, or `Snapshots::never`")
            }
            Self { keep: 0, .. } => {
                Some("`keep(0)` would delete each snapshot as it is taken; keep 1 or more")
            }
            Self { every: None, delete_events: true, .. } => {
                Some("`delete_events` acts at each interval, and `Snapshots::never` has none; use `every`")
            }
            _ => None,
        }
    }

    /// If a snapshot is due on going from `before` to `after`, what expires with it.
    pub(super) fn due(&self, before: u64, after: u64) -> Option<Expired> {
        let every = self.every.filter(|every| before / every < after / every)?;
        let old = after.saturating_sub(every.saturating_mul(self.keep));
        Some(match self.delete_events {
            true => Expired { events: old, snapshots: old.saturating_sub(1) },
            false => Expired { events: 0, snapshots: old },
        })
    }
}

impl Default for Snapshots {
    fn default() -> Self {
        Self::every(30)
    }
}
