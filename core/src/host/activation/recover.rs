//! How an activation comes by its state, and lets go of it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::mailbox::Wake;
use super::pending::{Input, Pending};
use super::tasks::Tasks;
use super::{Activation, Broken, End, Live, notify};
use crate::host::behavior::{Behavior, HeadNote, Lifecycle, Recovery, Timers, replay};
use crate::host::shared::{Grip, Resources, Stage};
use crate::rows::{self, Space};
use crate::scan::{Damage, Scan};
use crate::store::{Head, StoreError};
use crate::{Address, Error, panic};

/// How long a failed recovery answers for the address before it is tried again.
const BROKEN_FOR: Duration = Duration::from_secs(1);

/// What the store holds for an address.
#[derive(Default)]
struct Stored {
    head: Option<Head>,
    note: HeadNote,
    timers: Timers,
    replayed: u64,
    /// Why the behaviour cannot take it, which trying again would not change.
    misfit: Option<Error>,
}

async fn load_timers(resources: &Resources, owner: &Address) -> Result<Timers, StoreError> {
    let on_damage = |damage| resources.monitor.note_damage(format_args!("the timers of {owner}"), damage);
    let mut timers = Timers::default();
    let mut rows =
        Scan::rows(resources.reader(), rows::all_owned(Space::Timer, owner)).passing_damage(&on_damage);
    while let Some(row) = rows.next().await? {
        if let Err(error) = timers.restore(&row) {
            on_damage(Damage::Row(error));
        }
    }
    Ok(timers)
}

async fn rebuild(
    resources: &Resources,
    address: &Address,
    head: Head,
    behavior: Option<&mut Box<dyn Behavior>>,
) -> Result<Stored, Error> {
    let mut stored = Stored { note: HeadNote::of(&head)?, ..Stored::default() };
    if stored.note.has_timers {
        stored.timers = load_timers(resources, address).await?;
    }
    if let Some(behavior) = behavior {
        match replay(resources.reader(), address, &head, &mut **behavior).await {
            Ok(replayed) => stored.replayed = replayed,
            Err(Error::Store(cause)) if !matches!(cause, StoreError::Damaged { .. }) => {
                return Err(cause.into());
            }
            Err(misfit) => stored.misfit = Some(misfit),
        }
    }
    Ok(Stored { head: Some(head), ..stored })
}

async fn load(
    resources: &Resources,
    address: &Address,
    behavior: Option<&mut Box<dyn Behavior>>,
) -> Result<Stored, Error> {
    let limit = behavior.as_ref().map_or_else(Recovery::default, |behavior| behavior.recovery()).timeout;
    let late = |_| {
        let detail = format!(
            "the recovery of {address} took longer than {limit:?}; check the disk, take snapshots more often, or raise `recovery_timeout`"
        );
        Error::Store(StoreError::Unavailable { place: "the store".to_owned(), detail })
    };
    let Some(head) = timeout(limit, resources.reader().head(address)).await.map_err(late)?? else {
        return Ok(Stored::default());
    };
    let _permit = resources.recoveries.acquire().await;
    timeout(limit, Box::pin(rebuild(resources, address, head, behavior))).await.map_err(late)?
}

impl Activation {
    fn create(&self) -> Result<Box<dyn Behavior>, Error> {
        let factory =
            self.registry.factory.as_ref().ok_or_else(|| Error::not_registered(self.address.kind()))?;
        panic::catch(|| factory.create(&self.address))
            .map_err(|message| Error::panicked(&self.address, message))
    }

    /// Fails only for a reason that may pass. For any other, the state is [`Broken`].
    pub(super) async fn recover(&mut self, breakage: Option<Box<Error>>) -> Result<Live, Error> {
        let (term, address) = (&*self.registry.term, &self.address);
        let mut behavior = breakage.map_or_else(|| self.create(), |error| Err(*error));
        let loaded = load(&term.resources, address, behavior.as_mut().ok()).await;
        let failure = loaded.as_ref().map_or_else(Some, |stored| stored.misfit.as_ref());
        if let (Ok(behavior), Some(error)) = (&mut behavior, failure) {
            notify(&mut **behavior, Lifecycle::RecoveryFailed(error.clone()));
        }
        if let Some(Error::Store(damage @ StoreError::Damaged { .. })) = failure {
            term.resources.monitor.note_damage(address, Damage::Row(damage.clone()));
        }
        let Stored { head, note, timers, replayed, misfit } = loaded?;
        if let Some(reading) =
            behavior.as_mut().ok().and_then(|behavior| behavior.load(term.resources.reader()))
        {
            reading.await?;
        }

        // An instruction that was left while no engine ran must be seen before anything is driven again.
        let mut inbox = self.kept_inbox.take().map(|kept| *kept).unwrap_or_default();
        if head.is_some() && !self.holding.inboxes_scanned.load(Ordering::Acquire) {
            inbox.expect_more();
        }
        let head = head.unwrap_or_default();
        let unrecoverable = behavior.as_ref().ok().zip(misfit.as_ref());
        let listing =
            unrecoverable.and_then(|(behavior, error)| behavior.listing_while_unrecoverable(&head, error));
        let Head { sequence, marks, .. } = head;
        let behavior = match misfit.map_or(behavior, Err) {
            Ok(mut behavior) => {
                notify(&mut *behavior, Lifecycle::RecoveryCompleted { sequence, replayed });
                self.queue.push_front(Pending::of_host(Input::Recovered));
                Ok(behavior)
            }
            Err(reason) => {
                tracing::error!(%address, error = %reason, "recovery cannot succeed with this build");
                if listing.is_some() {
                    self.queue.push_front(Pending::of_host(Input::Recovered));
                }
                Err(Box::new(Broken { reason, stale_at: Instant::now() + BROKEN_FOR, listing }))
            }
        };
        Ok(Live {
            behavior,
            sequence,
            marks,
            note,
            timers,
            inbox,
            stash: VecDeque::new(),
            waits: Tasks::default(),
        })
    }

    /// Lets go of a recovered state, and leaves a wake-up for whatever the next one must still do.
    pub(super) fn discard(&mut self, mut live: Live, end: &End) {
        let term = &self.registry.term;
        live.inbox.give_back(live.stash.iter().chain(&self.queue).filter_map(Pending::to_message));
        self.queue.retain(Pending::outlives_reload);
        for stashed in live.stash.drain(..) {
            stashed.abandon(&match term.stage() {
                Stage::Serving => Error::Stopped { address: self.address.clone() },
                _ => term.refusal(),
            });
        }
        let wake = match end {
            End::Retired => {
                debug_assert!(
                    term.stage() != Stage::Serving
                        || self.holding.grip() != Grip::Held
                        || !live.inbox.has_unsettled(),
                    "{} retired with messages that nothing would wake it for",
                    self.address
                );
                None
            }
            End::Stopped if live.inbox.has_unsettled() => Some(Wake::ForMessages),
            End::Stopped => match live.timers.earliest_live() {
                Some(due) if due <= term.resources.surroundings.clock.now() => Some(Wake::ToLook),
                Some(due) => {
                    term.alarm.report(due);
                    None
                }
                None => None,
            },
            // Messages that this state handled may still be there, and their senders will not wake it again.
            _ if live.inbox.was_used() => Some(Wake::ForMessages),
            _ => Some(Wake::ToLook),
        };
        if let Some(wake) = wake {
            self.mailbox.lock().wake(wake);
        }
        // After these ends, all that the inbox knows is stored.
        if matches!(end, End::Stopped | End::Reload | End::TaskFailed) && live.inbox.was_used() {
            self.kept_inbox = Some(Box::new(std::mem::take(&mut live.inbox)));
        }
        match end {
            End::Retired | End::Stopped => live.notify(Lifecycle::Stopped),
            End::Broken(error) => live.notify(Lifecycle::RecoveryFailed((**error).clone())),
            _ => {}
        }
    }
}
