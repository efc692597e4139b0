//! The settings of one entity type.

use std::sync::Arc;
use std::time::Duration;

use super::events::Events;
use super::{Entity, EventCodec, Snapshots};
use crate::host::{Passivation, Recovery, ReplayFilter};
use crate::snapshot::SnapshotSelection;
use crate::store::EventData;
use crate::{Error, Family, Format, Kind};

type OfEvent<E, T> = Box<dyn Fn(&<E as Entity>::State, &<E as Entity>::Event) -> T + Send + Sync>;

/// What [`Entity::options`] returns. Start from `EntityOptions::default()`.
#[must_use]
pub struct EntityOptions<E: Entity> {
    pub(super) family: Family,
    pub(crate) events: Events<E::Event>,
    pub(super) state: Format<E::State>,
    pub(super) commands: Format<E::Command>,
    pub(super) replies: Format<E::Reply>,
    pub(super) refusals: Format<E::Refusal>,
    pub(super) snapshots: Snapshots,
    pub(super) snapshot_when: Option<OfEvent<E, bool>>,
    pub(super) fold_version: u32,
    pub(super) tagger: Option<OfEvent<E, Vec<String>>>,
    pub(super) recovery: Recovery,
    pub(super) passivation: Passivation,
    /// Set where only the last event is kept: says whether that event is a deletion.
    pub(super) latest_only: Option<fn(&E::Event) -> bool>,
}

impl<E: Entity> Default for EntityOptions<E> {
    fn default() -> Self {
        Self {
            family: Family::Entity,
            events: Events { codec: Arc::new(Format::json()), upcasters: Vec::new() },
            state: Format::json(),
            commands: Format::json(),
            replies: Format::json(),
            refusals: Format::json(),
            snapshots: Snapshots::default(),
            snapshot_when: None,
            fold_version: 1,
            tagger: None,
            recovery: Recovery::default(),
            passivation: Passivation { idle: Duration::from_secs(120), most_active: 10_000 },
            latest_only: None,
        }
    }
}

impl<E: Entity> EntityOptions<E> {
    /// How events are stored: their codec, version, upcasters and adapter.
    pub fn event_format(mut self, format: Format<E::Event>) -> Self {
        self.events.codec = Arc::new(format);
        self
    }

    /// How the state is stored in snapshots.
    pub fn state_format(self, state: Format<E::State>) -> Self {
        Self { state, ..self }
    }

    /// How commands are stored in messages and timers.
    pub fn command_format(self, commands: Format<E::Command>) -> Self {
        Self { commands, ..self }
    }

    /// How replies are stored, for `ask_once` and for sagas.
    pub fn reply_format(self, replies: Format<E::Reply>) -> Self {
        Self { replies, ..self }
    }

    /// How refusals are stored, for `ask_once` and for sagas.
    pub fn refusal_format(self, refusals: Format<E::Refusal>) -> Self {
        Self { refusals, ..self }
    }

    /// Turns a stored event into none, one or many of today's, or returns `None` to leave it to
    /// the next upcaster and then to the [format](Self::event_format). Queries and projections
    /// see the same events as recovery.
    pub fn upcast_events(
        mut self,
        upcaster: impl Fn(&EventData) -> Result<Option<Vec<E::Event>>, Error> + Send + Sync + 'static,
    ) -> Self {
        self.events.upcasters.push(Arc::new(upcaster));
        self
    }

    /// Drops stored events of this name unread, so that their variant can be deleted.
    pub fn retire_event(self, name: &'static str) -> Self {
        self.upcast_events(move |stored| Ok((stored.name == name).then(Vec::new)))
    }

    /// Gives each event its tags, from the event and the state after it.
    pub fn tags(self, tagger: impl Fn(&E::State, &E::Event) -> Vec<String> + Send + Sync + 'static) -> Self {
        Self { tagger: Some(Box::new(tagger)), ..self }
    }

    /// How often snapshots are taken, and what is kept.
    pub fn snapshots(self, snapshots: Snapshots) -> Self {
        Self { snapshots, ..self }
    }

    /// Also takes a snapshot after a command for one of whose events this holds. Such a snapshot
    /// deletes nothing.
    pub fn snapshot_when(
        self,
        predicate: impl Fn(&E::State, &E::Event) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { snapshot_when: Some(Box::new(predicate)), ..self }
    }

    /// Which snapshots recovery may start from. Default: the latest.
    pub fn snapshot_selection(mut self, selection: SnapshotSelection) -> Self {
        self.recovery.snapshots = selection;
        self
    }

    /// Passes over snapshots that no longer decode, instead of failing the recovery. It cannot be
    /// combined with [`Snapshots::delete_events`].
    pub fn optional_snapshots(mut self) -> Self {
        self.recovery.snapshots_optional = true;
        self
    }

    /// The version of [`Entity::apply`], from 1. Raise it when the fold changes its meaning:
    /// snapshots from other versions are then ignored, and the events replayed. Where those have
    /// been deleted, recovery is refused.
    pub fn fold_version(self, fold_version: u32) -> Self {
        Self { fold_version, ..self }
    }

    /// What recovery does about overlapping writers. Default: fail.
    pub fn replay_filter(mut self, filter: ReplayFilter) -> Self {
        self.recovery.filter = filter;
        self
    }

    /// The longest that a recovery may take, not counting its wait for a permit. Default 30 s.
    pub fn recovery_timeout(mut self, timeout: Duration) -> Self {
        self.recovery.timeout = timeout;
        self
    }

    /// How long an idle entity stays in memory. Default 120 s; `Duration::MAX` means for ever.
    pub fn passivate_after(mut self, idle: Duration) -> Self {
        self.passivation.idle = idle;
        self
    }

    /// How many of this type stay in memory, past which the longest idle leave. Default 10,000.
    pub fn max_active(mut self, count: usize) -> Self {
        self.passivation.most_active = count;
        self
    }

    /// Makes this the type behind a durable state: each event replaces all before it.
    #[doc(hidden)]
    pub fn latest_only(
        mut self,
        codec: impl EventCodec<E::Event>,
        is_deletion: fn(&E::Event) -> bool,
    ) -> Self {
        self.events.codec = Arc::new(codec);
        self.recovery.starts_anywhere = true;
        Self { family: Family::State, snapshots: Snapshots::never(), latest_only: Some(is_deletion), ..self }
    }

    /// What `edit` makes of these, unless it changes a format.
    #[doc(hidden)]
    pub fn configured(self, edit: impl FnOnce(Self) -> Self) -> Result<Self, Error> {
        let (codec, upcasters) = (self.events.codec.clone(), self.events.upcasters.len());
        let before = (self.state.clone(), self.commands.clone(), self.replies.clone(), self.refusals.clone());
        let edited = edit(self);
        let is_same = Arc::ptr_eq(&codec, &edited.events.codec)
            && upcasters == edited.events.upcasters.len()
            && [before.0.stamp(), before.1.stamp(), before.2.stamp(), before.3.stamp()]
                == [
                    edited.state.stamp(),
                    edited.commands.stamp(),
                    edited.replies.stamp(),
                    edited.refusals.stamp(),
                ];
        if is_same { Ok(edited) } else { Err(Error::format_is_configured(E::NAME)) }
    }

    #[doc(hidden)]
    pub fn kind(&self) -> Kind {
        Kind::new(self.family, E::NAME)
    }

    #[doc(hidden)]
    pub fn formats(&self) -> (&Format<E::Command>, &Format<E::Reply>) {
        (&self.commands, &self.replies)
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        match self.snapshots.fault().or(self.recovery_fault()) {
            Some(reason) => Err(Error::invalid(format!("options of {}", self.kind()), reason)),
            None => self.kind().check(),
        }
    }

    fn recovery_fault(&self) -> Option<&'static str> {
        let (recovery, deletes) = (self.recovery, self.snapshots.delete_events);
        if deletes && recovery.snapshots_optional {
            Some(
                "with `optional_snapshots` a snapshot may be passed over, so `delete_events` would lose \
                 state; drop one of the two",
            )
        } else if deletes && recovery.snapshots == SnapshotSelection::NONE {
            Some(
                "`SnapshotSelection::NONE` needs every event, and `delete_events` removes them; drop one of the two",
            )
        } else if recovery.timeout.is_zero() {
            Some("a `recovery_timeout` of zero would fail every recovery; use `Duration::MAX` for no limit")
        } else {
            None
        }
    }
}

crate::opaque_debug!(EntityOptions<E: Entity>);
