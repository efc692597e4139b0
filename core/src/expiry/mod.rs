//! Expiry: going through what is stored from time to time, and removing what is too old.
//!
//! A sweep needs no index and no timers, so writes cost the same with it, and it reaches what was
//! stored before it was set. What it keeps is bounded by its age, and is read about ten times.

mod actions;
mod keys;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

pub use self::actions::Actions;
pub use self::keys::OnceKeys;
use crate::host::{Chore, Link, Node};
use crate::scan::{Cursor, Damage, Scan};
use crate::store::{Epoch, RowChange, StoreError, Write};
use crate::{Error, Timestamp, doubling};

const PASSES_IN_A_LIFETIME: u32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(24);
/// Enough to fill a commit, and half of a mailbox.
const AT_ONCE: usize = 512;

/// One sort of thing that expires.
pub trait Sweep: Send + Sync + 'static {
    /// What it sweeps, in words.
    fn subject(&self) -> String;

    /// Removes all that [has expired](Pass::has_expired).
    fn sweep<'a>(&'a self, pass: &'a Pass) -> BoxFuture<'a, Result<(), Error>>;
}

/// Has each tenure remove what `sweep` finds to be older than `lifetime`.
pub fn chore(sweep: impl Sweep, lifetime: Duration, link: Link) -> Chore {
    let sweep = Arc::new(sweep);
    Box::new(move |epoch| {
        let job = format!("the expiry of {}", sweep.subject());
        (job, Box::pin(repeat(sweep.clone(), lifetime, link.clone(), epoch)))
    })
}

async fn repeat(sweep: Arc<dyn Sweep>, lifetime: Duration, link: Link, epoch: Epoch) {
    let Ok(node) = link.node().await else { return };
    let (clock, mut failures) = (node.surroundings().clock.clone(), 0_u32);
    let period = (lifetime / PASSES_IN_A_LIFETIME).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    loop {
        let (began, subject, monitor) = (clock.now(), sweep.subject(), node.clone());
        let on_damage = Box::new(move |damage| monitor.note_damage(&subject, damage));
        let pass = Pass { node: node.clone(), epoch, began, lifetime, on_damage };
        let pause = match sweep.sweep(&pass).await {
            Ok(()) => {
                failures = 0;
                period
            }
            Err(error) => {
                tracing::warn!(subject = sweep.subject(), %error, "expiry failed, and is tried again");
                failures = failures.saturating_add(1);
                doubling(SHORTEST_PAUSE, period, failures)
            }
        };
        // The second sleep is for a wall clock that is set back.
        tokio::select! {
            biased;
            () = clock.sleep_until(began + pause) => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

/// One pass of a sweep.
pub struct Pass {
    node: Arc<Node>,
    epoch: Epoch,
    began: Timestamp,
    lifetime: Duration,
    on_damage: Box<dyn Fn(Damage) + Send + Sync>,
}

impl Pass {
    /// The node that it runs on.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Whether what was written at `time` is to go.
    pub fn has_expired(&self, time: Timestamp) -> bool {
        time + self.lifetime <= self.began
    }

    /// Has `scan` go past damage, which is then listed in the node's health.
    pub fn passing_damage<'a, C: Cursor>(&'a self, scan: Scan<'a, C>) -> Scan<'a, C> {
        scan.passing_damage(&*self.on_damage)
    }

    /// What `select` makes of the next items, up to as many as are removed together. Empty only at the end.
    pub async fn next_batch<C: Cursor, T>(
        &self,
        scan: &mut Scan<'_, C>,
        mut select: impl FnMut(C::Item) -> Result<Option<T>, StoreError>,
    ) -> Result<Vec<T>, Error> {
        let mut batch = Vec::new();
        while batch.len() < AT_ONCE
            && let Some(item) = scan.next().await?
        {
            match select(item) {
                Ok(selected) => batch.extend(selected),
                Err(error) => (self.on_damage)(Damage::Row(error)),
            }
        }
        Ok(batch)
    }

    /// Changes rows that no address owns.
    pub async fn commit(&self, rows: Vec<RowChange>) -> Result<(), Error> {
        let verdicts = self.node.store().commit(self.epoch, vec![Write::rows(rows)]).await?;
        Ok(verdicts.into_iter().collect::<Result<(), _>>()?)
    }
}

/// Fails if one of a batch's calls met an outage. An address that cannot be recovered says so itself,
/// and must not hold up the others.
pub fn check_outage(results: Vec<Result<(), Error>>) -> Result<(), Error> {
    let will_pass =
        |error: &Error| error.is_outage() && !matches!(error, Error::Store(StoreError::Damaged { .. }));
    results.into_iter().filter_map(Result::err).find(will_pass).map_or(Ok(()), Err)
}

crate::opaque_debug!(Pass);
