//! Setting, reading and cancelling named timers.

use futures::future::try_join_all;
use redrive_core::host::Link;
use redrive_core::message::{Action, Body, EncodedMessage, Message};
use redrive_core::scan::Scan;
use redrive_core::store::{Reader, StoreError};
use redrive_core::{Address, Error, Limit, Timestamp, When, query};

use crate::behavior::{Get, TimerKind};
use crate::named::{Change, Named, Occasion};
use crate::schedule::{Schedule, Timing};

const LOADS_AT_ONCE: usize = 16;

/// The most that a tick adds to the id of the run that it starts.
const TICK_SUFFIX_BYTES: usize = "@2027-03-01T09:00:00.123456Z#01234567".len();

/// A named timer as it stands.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct TimerInfo {
    /// Its name.
    pub name: String,
    /// Its schedule.
    #[serde(serialize_with = "in_words")]
    pub schedule: Schedule,
    /// The first instant that it has not fired for.
    pub next: Timestamp,
    /// Whom it sends to. The id is empty for a job.
    pub target: Address,
    /// Whether it is paused.
    pub paused: bool,
    /// Why it needs attention: its cron expression has a step that is wider than its field.
    pub warning: Option<String>,
}

fn in_words<S: serde::Serializer>(schedule: &Schedule, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(schedule)
}

impl TimerInfo {
    pub(crate) fn of(address: &Address, named: &Named) -> Option<Self> {
        let setting = named.setting.as_ref()?;
        let once = Timing::Once(When::At(setting.next));
        Some(Self {
            name: address.id().to_owned(),
            schedule: Schedule(setting.recurrence.clone().map_or(once, Timing::Recurring)),
            next: setting.next,
            target: setting.message.to.clone(),
            paused: setting.paused,
            warning: setting.warning(),
        })
    }

    /// The next `count` instants at which it fires, starting with [`next`](Self::next).
    pub fn upcoming(&self, count: usize) -> Vec<Timestamp> {
        let later = self.schedule.upcoming(self.next, count).into_iter().filter(|tick| *tick > self.next);
        std::iter::once(self.next).chain(later).take(count).collect()
    }

    #[doc(hidden)]
    pub async fn load(store: &dyn Reader, address: &Address) -> Result<Option<Self>, StoreError> {
        Ok(Self::of(address, &load(store, address).await?))
    }

    #[doc(hidden)]
    pub async fn load_message(
        store: &dyn Reader,
        address: &Address,
    ) -> Result<Option<EncodedMessage>, StoreError> {
        Ok(load(store, address).await?.setting.map(|setting| setting.message))
    }
}

async fn load(store: &dyn Reader, address: &Address) -> Result<Named, StoreError> {
    match store.events(address, 1..=u64::MAX, 1).await?.items.pop() {
        Some(event) => Named::decode(event.data.payload.bytes()),
        None => Ok(Named::default()),
    }
}

/// Fails if the named timer at `address` would refuse `action`.
pub async fn check_action(store: &dyn Reader, address: &Address, action: Action) -> Result<(), Error> {
    let named = load(store, address).await?;
    // No refusal depends on the time, and at the earliest one nothing is due.
    let occasion = Occasion { address, now: Timestamp::MIN, random: &|| 0 };
    named.after(Change::Operator(action), &occasion).map(drop)
}

/// The engine's named timers. A timer is never early, and fires once.
///
/// # Cancellation
///
/// Dropping a call's future does not take it back once it has reached the timer's mailbox.
#[derive(Clone, Debug)]
pub struct Timers {
    link: Link,
}

impl Timers {
    #[doc(hidden)]
    pub fn new(link: Link) -> Self {
        Self { link }
    }

    /// Returns whether the timer was set before.
    async fn change(&self, name: &str, change: Change) -> Result<bool, Error> {
        self.link.node().await?.call(&TimerKind::kind().address(name), change, None).await
    }

    /// Has `message` sent on `schedule`, in place of any timer of this name. It is on disk when
    /// this returns.
    ///
    /// A recurring timer whose interval, or expression and zone, is unchanged keeps its place, so
    /// an application can set it at each start. Each of its ticks starts a run of its own, with
    /// `@` and the tick's instant added to the id.
    pub async fn set(
        &self,
        name: &str,
        schedule: impl Into<Schedule>,
        message: impl Into<Message>,
    ) -> Result<(), Error> {
        let (schedule, message) = (schedule.into(), message.into());
        schedule.check()?;
        let node = self.link.node().await?;
        let message = message.into_encoded(node.limits())?;
        node.check_address(&TimerKind::kind().address(name))?;
        node.check_message(&message)?;
        let recurring = matches!(schedule.0, Timing::Recurring(_));
        if recurring && message.once.is_some() {
            return Err(Error::invalid(
                format!("timer {name:?}"),
                "its signal has a key, so only the first tick would count; drop the key",
            ));
        }
        if matches!(message.body, Body::Start { .. }) && (recurring || message.to.id().is_empty()) {
            let base = if message.to.id().is_empty() { name } else { message.to.id() };
            node.limits().check(
                Limit::IdBytes,
                base.len() + TICK_SUFFIX_BYTES,
                "the id of a timer's run, with its instant,",
            )?;
        }
        self.change(name, Change::Set(schedule.0, Box::new(message))).await.map(drop)
    }

    /// Removes a timer. Returns true if that was in time, so that it will never fire again; false
    /// if it has already fired, or was never set.
    pub async fn cancel(&self, name: &str) -> Result<bool, Error> {
        self.change(name, Change::Cancel).await
    }

    /// Holds a timer until [`resume`](Self::resume). Ticks that pass meanwhile count as missed.
    pub async fn pause(&self, name: &str) -> Result<(), Error> {
        self.change(name, Change::Pause(true)).await.map(drop)
    }

    /// Ends a pause.
    pub async fn resume(&self, name: &str) -> Result<(), Error> {
        self.change(name, Change::Pause(false)).await.map(drop)
    }

    /// The timer of this name, unless it has fired, was cancelled or was never set.
    pub async fn get(&self, name: &str) -> Result<Option<TimerInfo>, Error> {
        let address = TimerKind::kind().address(name);
        Ok(TimerInfo::of(&address, &self.link.node().await?.ask(&address, Get).await?))
    }

    /// Up to `limit` timers whose names begin with `prefix` and come after `after`, by name.
    pub async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<TimerInfo>, Error> {
        let (node, mut timers) = (self.link.node().await?, Vec::new());
        let range = query::id_range(&TimerKind::kind(), prefix, after);
        let mut heads = Scan::heads(node.reader(), range, None);
        while timers.len() < limit && !heads.is_done() {
            let mut addresses = Vec::new();
            while addresses.len() < LOADS_AT_ONCE.min(limit - timers.len())
                && let Some((address, _)) = heads.next().await?
            {
                addresses.push(address);
            }
            let loads = addresses.iter().map(|address| TimerInfo::load(node.reader(), address));
            timers.extend(try_join_all(loads).await?.into_iter().flatten());
        }
        Ok(timers)
    }
}
