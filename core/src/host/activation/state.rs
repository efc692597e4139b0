//! How an activation comes by its state, and lets go of it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Activation, End, notify};
use crate::host::batch::{Live, Pending};
use crate::host::behavior::Broken;
use crate::host::inbox::Inbox;
use crate::host::timers::Timers;
use crate::host::{Behavior, Input, Lifecycle, Note, replay};
use crate::store::{Head, StoreError};
use crate::{Error, panic};

/// How long a failed recovery answers for the address before it is tried again.
const BROKEN_FOR: Duration = Duration::from_secs(1);

impl Activation {
    /// Fails only for a reason that may pass. For any other, the behaviour is a stand-in.
    pub(super) async fn recover(&mut self, breakage: Option<Error>) -> Result<Live, Error> {
        let (host, address) = (&*self.host, &self.address);
        let created = match (breakage, &self.registry.factory) {
            (Some(error), _) => Err(error),
            (None, None) => Err(Error::not_registered(address.kind())),
            (None, Some(factory)) => panic::catch(|| factory.create(address))
                .map_err(|message| Error::Panicked { address: address.clone(), message }),
        };
        let (mut behavior, mut breakage): (Box<dyn Behavior>, _) = match created {
            Ok(behavior) => (behavior, None),
            Err(error) => (Box::new(Broken(error.clone())), Some(error)),
        };
        let limit = behavior.recovery().timeout;
        let late = |_| {
            let detail = format!(
                "the recovery of {address} took longer than {limit:?}; check the disk, take snapshots more often, or raise `recovery_timeout`"
            );
            Error::Store(StoreError::Unavailable { place: "the store".to_owned(), detail })
        };
        let read = async {
            let Some(head) = timeout(limit, host.reader().head(address)).await.map_err(late)?? else {
                return Ok((Head::default(), Note::default(), Timers::default(), 0));
            };
            let _permit = host.recoveries.acquire().await;
            let rebuild = Box::pin(async {
                let note = Note::of(&head)?;
                let timers = if note.has_timers {
                    Timers::load(host.reader(), address).await?
                } else {
                    Timers::default()
                };
                let replayed = match &breakage {
                    None => replay(host.reader(), address, &head, &mut *behavior).await,
                    Some(error) => Err(error.clone()),
                };
                match replayed {
                    Err(Error::Store(cause)) if !matches!(cause, StoreError::Damaged { .. }) => {
                        Err(Error::Store(cause))
                    }
                    replayed => {
                        breakage = replayed.clone().err();
                        Ok((head, note, timers, replayed.unwrap_or(0)))
                    }
                }
            });
            timeout(limit, rebuild).await.map_err(late)?
        };
        let recovered: Result<_, Error> = read.await;
        if let Some(error) = recovered.as_ref().err().or(breakage.as_ref()) {
            notify(&mut *behavior, Lifecycle::RecoveryFailed(error.clone()));
        }
        let (head, note, timers, replayed) = recovered?;
        self.broken_until = breakage.as_ref().map(|_| Instant::now() + BROKEN_FOR);
        if let Some(error) = breakage {
            tracing::error!(%address, %error, "recovery cannot succeed with this build");
            behavior = Box::new(Broken(error));
        } else {
            notify(&mut *behavior, Lifecycle::RecoveryCompleted { sequence: head.sequence, replayed });
            self.queue.push_front(Pending::within(Input::RecoveryCompleted));
        }
        // An order that was left while no engine ran must be seen before anything is driven again.
        let mut inbox = Inbox::default();
        inbox.unread = head != Head::default() && !host.recipients_woken.load(Ordering::Acquire);
        Ok(Live {
            behavior,
            sequence: head.sequence,
            marks: head.marks,
            note,
            timers,
            inbox,
            stash: VecDeque::new(),
        })
    }

    /// Lets go of a recovered state, keeping what the next one must still do.
    pub(super) fn discard(&mut self, mut live: Live, end: &End) {
        self.waits.abort();
        self.queue.retain(Pending::outlives_reload);
        if !live.stash.is_empty() {
            let error = self
                .host
                .check_open()
                .err()
                .unwrap_or_else(|| Error::Stopped { address: self.address.clone() });
            live.stash.drain(..).for_each(|stashed| stashed.abandon(&error));
        }
        if matches!(end, End::Retired | End::Stopped) {
            notify(&mut *live.behavior, Lifecycle::Stopped);
        }
        // The scheduler may not come again for timers that were due, nor a sender for its messages.
        let mail = live.inbox.has_unsettled() || !matches!(end, End::Stopped) && live.inbox.was_used();
        let timer = live.timers.earliest_live().filter(|_| matches!(end, End::Stopped));
        let due = timer.is_some_and(|due| due <= self.host.surroundings.clock.now());
        timer.filter(|_| !due).inspect(|due| self.host.alarm.set(*due));
        self.passed_by = true;
        let mut queue = self.mailbox.lock();
        queue.mail |= mail;
        queue.nudged |= mail || due;
    }
}
