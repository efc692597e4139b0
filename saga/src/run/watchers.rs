//! Those who wait for news of a run. They are kept apart from its activation, so that a run can
//! leave memory, or be reloaded, while someone waits for it.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use redrive_core::{Address, Error, Payload};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::decide::BLOCKED_CHILD;
use crate::machine::Machine;
use crate::run::attempt::AttemptId;
use crate::{Outcome, Status, Stop};

/// Orders a run's reports.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub(crate) sequence: u64,
    /// The node's number for the last heartbeat that was stored.
    pub(crate) heartbeat: u64,
}

/// A run as of one commit.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) revision: Revision,
    pub(crate) has_heartbeats: bool,
    pub(crate) status: Status,
    pub(crate) paused: bool,
    pub(crate) has_step_in_flight: bool,
    pub(crate) unread_signals: Vec<(String, usize)>,
    pub(crate) waiting_for: Vec<Address>,
    pub(crate) position: Vec<String>,
    pub(crate) data: Payload,
    pub(crate) outcome: Option<Outcome<()>>,
    /// The attempts in flight that are to stop.
    pub(crate) stops: Vec<(AttemptId, Stop)>,
}

impl Report {
    pub(crate) fn of(machine: &Machine, revision: Revision) -> Self {
        let stop = |(id, thread): (&_, _)| AttemptId::in_flight(machine, *id).zip(machine.stop_of(thread));
        Self {
            revision,
            has_heartbeats: !machine.beating.is_empty(),
            status: machine.status(),
            paused: machine.is_paused(),
            has_step_in_flight: machine.has_step_in_flight(),
            unread_signals: machine.unread.counts(),
            waiting_for: machine.waiting_for(),
            position: machine.position(),
            data: machine.root_data().clone(),
            outcome: machine.outcome(),
            stops: machine.threads.iter().map(|(id, thread)| (id, &**thread)).filter_map(stop).collect(),
        }
    }

    /// Whether only another build can take it further, or the child that it waits for.
    pub(crate) fn is_blocked(&self) -> bool {
        match &self.outcome {
            Some(Outcome::Stuck { failure, .. }) => failure.message.contains(BLOCKED_CHILD),
            outcome => matches!(outcome, Some(Outcome::Blocked(_))),
        }
    }
}

type News = Result<Arc<Report>, Error>;

/// Where one subscriber's latest news waits for it.
struct Slot {
    latest: Mutex<Option<News>>,
    filled: Notify,
    /// Whether it wants every change, not only an outcome.
    is_eager: bool,
}

#[derive(Default)]
struct Watched {
    /// The run is in memory and has no outcome on disk, so its next one is sure to be published.
    is_going: bool,
    slots: Vec<Arc<Slot>>,
}

#[derive(Default)]
struct Table {
    by_run: Mutex<HashMap<Address, Watched>>,
    /// How many slots are eager. While none is, most commits need not take the lock.
    eager: AtomicUsize,
}

#[derive(Clone, Default)]
pub(crate) struct Watchers(Arc<Table>);

impl Watchers {
    /// Changes what is kept for one run, and keeps nothing that says nothing.
    fn update<T>(&self, address: &Address, change: impl FnOnce(&mut Watched) -> T) -> T {
        let mut by_run = self.0.by_run.lock();
        let mut entry = match by_run.entry(address.clone()) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Watched::default()),
        };
        let result = change(entry.get_mut());
        if !entry.get().is_going && entry.get().slots.is_empty() {
            entry.remove();
        }
        result
    }

    pub(crate) fn subscribe(&self, address: &Address, is_eager: bool) -> Subscription {
        let slot = Arc::new(Slot { latest: Mutex::default(), filled: Notify::new(), is_eager });
        if is_eager {
            self.0.eager.fetch_add(1, Ordering::SeqCst);
        }
        let found_going = self.update(address, |watched| {
            watched.slots.push(slot.clone());
            watched.is_going
        });
        Subscription { slot, watchers: self.clone(), address: address.clone(), found_going }
    }

    pub(crate) fn set_going(&self, address: &Address, is_going: bool) {
        self.update(address, |watched| watched.is_going = is_going);
    }

    /// Another engine may take the runs further from here.
    pub(crate) fn forget_going(&self) {
        self.0.by_run.lock().retain(|_, watched| {
            watched.is_going = false;
            !watched.slots.is_empty()
        });
    }

    pub(crate) fn publish_change(&self, address: &Address, report: impl FnOnce() -> Report) {
        if self.0.eager.load(Ordering::SeqCst) > 0 {
            let slots = self.update(address, |watched| watched.slots.clone());
            fill(slots.iter().filter(|slot| slot.is_eager), || Ok(Arc::new(report())));
        }
    }

    pub(crate) fn publish_outcome(&self, address: &Address, report: impl FnOnce() -> Report) {
        self.publish_end(address, || Ok(Arc::new(report())));
    }

    pub(crate) fn fail(&self, address: &Address, error: &Error) {
        self.publish_end(address, || Err(error.clone()));
    }

    fn publish_end(&self, address: &Address, news: impl FnOnce() -> News) {
        let slots = self.update(address, |watched| {
            watched.is_going = false;
            watched.slots.clone()
        });
        fill(slots.iter(), news);
    }
}

fn fill<'a>(slots: impl Iterator<Item = &'a Arc<Slot>>, news: impl FnOnce() -> News) {
    let news = LazyCell::new(news);
    for slot in slots {
        *slot.latest.lock() = Some(news.clone());
        slot.filled.notify_one();
    }
}

pub(crate) struct Subscription {
    slot: Arc<Slot>,
    watchers: Watchers,
    address: Address,
    /// The run was going when this began, so no outcome can have been missed.
    pub(crate) found_going: bool,
}

impl Subscription {
    /// The next report that is later than the one at `revision`.
    pub(crate) async fn after(&mut self, revision: Revision) -> News {
        loop {
            let news = self.slot.latest.lock().take();
            match news {
                Some(Ok(report)) if report.revision <= revision => {}
                Some(news) => return news,
                None => {}
            }
            self.slot.filled.notified().await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.slot.is_eager {
            self.watchers.0.eager.fetch_sub(1, Ordering::SeqCst);
        }
        self.watchers
            .update(&self.address, |watched| watched.slots.retain(|slot| !Arc::ptr_eq(slot, &self.slot)));
    }
}
