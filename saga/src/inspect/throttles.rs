//! Throttles as an operator sees them, read from the store with none of the application's code.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redrive_core::host::HeadNote;
use redrive_core::message::{Action, ThrottleLimits};
use redrive_core::rows::{self, Space};
use redrive_core::scan::Scan;
use redrive_core::store::{KeyRange, Reader, Row, StoreError};
use redrive_core::{Address, Error, Timestamp, wire};

use super::load_machine;
use crate::stored::throttle::{self, Holder, Overrides, Part, Starts, Waiter, key_of_waiter};
use crate::throttle::declared::Declaration;

const MOST_HOLDERS_LISTED: usize = 100;
const MOST_KEYS_LISTED: usize = 10;

/// A throttle as it stands: one that the application named, a step's `max_concurrent`, or `Limit::Steps`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct ThrottleInfo {
    /// Its address. The type is `throttle`, `max_concurrent` or `limit`, and the id is its name.
    pub address: Address,
    /// The limits that are in force.
    pub limits: ThrottleLimits,
    /// Those of them that an operator has set.
    pub overrides: ThrottleLimits,
    /// Whether an operator has paused it.
    pub paused: bool,
    /// How many attempts and runs hold a permit. It is not stored for `Limit::Steps`.
    pub holders: Option<u64>,
    /// The 100 that have held one longest.
    pub longest_holders: Vec<ThrottleHolder>,
    /// How many wait.
    pub waiters: u64,
    /// When the one that has waited longest began to.
    pub waiting_since: Option<Timestamp>,
    /// The ten keys with the most waiters, the busiest first, and how many each has.
    pub busiest_keys: Vec<(String, u64)>,
}

/// An attempt or a whole run that holds a throttle's permit.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct ThrottleHolder {
    /// The run.
    pub run: Address,
    /// The key that it counts under, which is empty if it gave none.
    pub key: String,
    /// When it was admitted.
    pub since: Timestamp,
}

#[derive(Default)]
pub(crate) struct Waiters {
    pub(crate) count: u64,
    pub(crate) oldest: Option<Timestamp>,
    pub(crate) busiest_keys: Vec<(String, u64)>,
}

/// Every throttle that has a row. It costs one read for each, since it jumps from one to the next.
pub(crate) async fn stored_throttles(store: &dyn Reader) -> Result<BTreeSet<Address>, StoreError> {
    let mut rows =
        Scan::rows(store, KeyRange::prefix(&rows::key(Space::Throttle))).first_page(1).passing_damage(&drop);
    let mut throttles = BTreeSet::new();
    while let Some(row) = rows.next().await? {
        if let Ok((throttle, _)) = rows::owner_of(&row.key) {
            rows.skip_to(&rows::all_owned(Space::Throttle, &throttle).end);
            throttles.insert(throttle);
        }
    }
    Ok(throttles)
}

fn keep_busiest(counts: &mut BTreeMap<Arc<str>, u64>) -> Vec<(Arc<str>, u64)> {
    let mut busiest = Vec::from_iter(std::mem::take(counts));
    busiest.sort_by_key(|(_, count)| Reverse(*count));
    busiest.truncate(MOST_KEYS_LISTED);
    busiest
}

/// Reads the whole queue, in bounded memory.
pub(crate) async fn count_waiters(store: &dyn Reader, throttle: &Address) -> Result<Waiters, StoreError> {
    const MOST_KEYS_COUNTED: usize = 4096;
    let (mut waiters, mut counts) = (Waiters::default(), BTreeMap::new());
    let range = KeyRange { start: Part::WaitingUndos.of(throttle).into(), ..Part::Waiting.all_of(throttle) };
    let mut rows = Scan::rows(store, range);
    while let Some(row) = rows.next().await? {
        let (key, waiter): (_, Waiter) =
            (key_of_waiter(&row.key)?, wire::decode(&row.value, "a throttle's waiter")?);
        waiters.count += 1;
        waiters.oldest = Some(waiters.oldest.map_or(waiter.since, |oldest| oldest.min(waiter.since)));
        // The rows come key by key, so the counts of the keys before this one are complete.
        if counts.len() >= MOST_KEYS_COUNTED && !counts.contains_key(&key) {
            counts = keep_busiest(&mut counts).into_iter().collect();
        }
        *counts.entry(key).or_default() += 1;
    }
    waiters.busiest_keys =
        keep_busiest(&mut counts).into_iter().map(|(key, count)| (key.to_string(), count)).collect();
    Ok(waiters)
}

pub(crate) async fn declaration(
    store: &dyn Reader,
    throttle: &Address,
) -> Result<Option<Declaration>, StoreError> {
    let row = store.row(&Part::Declaration.of(throttle)).await?;
    row.map(|row| wire::decode(&row, "a throttle's limits")).transpose()
}

pub(crate) async fn stored_overrides(
    store: &dyn Reader,
    throttle: &Address,
) -> Result<Overrides, StoreError> {
    Overrides::of(&store.head(throttle).await?.unwrap_or_default())
}

/// Every throttle of the build that last had the store, by address.
pub async fn throttles(store: &dyn Reader) -> Result<Vec<ThrottleInfo>, Error> {
    let mut throttles = Vec::new();
    for address in stored_throttles(store).await? {
        let Some(declared) = declaration(store, &address).await? else { continue };
        let overrides = match stored_overrides(store, &address).await {
            // The engine goes by the declared limits then, and `health` says so.
            Err(StoreError::Damaged { .. }) => Overrides::default(),
            overrides => declared.allowed(overrides?),
        };
        let waiters = count_waiters(store, &address).await?;
        let (mut holders, mut longest_holders) = (0, Vec::new());
        let mut rows = Scan::rows(store, Part::Holders.all_of(&address));
        while let Some(row) = rows.next().await? {
            holders += 1;
            if longest_holders.len() < MOST_HOLDERS_LISTED {
                let Holder { run, key, since, .. } = wire::decode(&row.value, "a throttle's holder")?;
                longest_holders.push(ThrottleHolder { run, key: key.to_string(), since });
            }
        }
        throttles.push(ThrottleInfo {
            limits: declared.limits_under(&address, overrides.limits),
            overrides: overrides.limits,
            paused: overrides.paused,
            holders: (address != throttle::of_all_steps()).then_some(holders),
            longest_holders,
            waiters: waiters.count,
            waiting_since: waiters.oldest,
            busiest_keys: waiters.busiest_keys,
            address,
        });
    }
    Ok(throttles)
}

/// What `action` leaves of a throttle's overrides, unless it is refused.
pub(crate) fn overrides_after(
    throttle: &Address,
    declared: Option<&Declaration>,
    before: Overrides,
    action: &Action,
) -> Result<Overrides, Error> {
    let refuse = |reason: &str| Err(Error::refused(throttle, reason));
    let Some(declared) = declared else {
        return refuse("the application has no such throttle; `redrive throttles` lists those that it has");
    };
    let before = declared.allowed(before);
    match action {
        Action::Pause | Action::Resume => Ok(Overrides { paused: *action == Action::Pause, ..before }),
        Action::Override(limits) if *limits == ThrottleLimits::NONE => {
            refuse("the override sets no limit; give at least one")
        }
        Action::Override(limits) => match (limits.fault(), &declared.ring) {
            (Some(fault), _) => refuse(fault),
            (None, Some(ring)) if limits.bounds_concurrency() => refuse(&format!(
                "its holders could then wait for each other for ever: {ring}; override only its rate"
            )),
            (None, _) => Ok(Overrides { limits: limits.over(before.limits), ..before }),
        },
        Action::ClearOverride => Ok(Overrides { limits: ThrottleLimits::NONE, ..before }),
        _ => refuse("a throttle can only be paused, resumed or overridden"),
    }
}

/// Fails as `throttle` would if it were given `action` now. It changes nothing.
pub async fn check_throttle_action(
    store: &dyn Reader,
    throttle: &Address,
    action: &Action,
) -> Result<(), Error> {
    let (declared, head) =
        (declaration(store, throttle).await?, store.head(throttle).await?.unwrap_or_default());
    // The host needs the note, but overrides in it that do not decode are replaced.
    HeadNote::of(&head)?;
    overrides_after(throttle, declared.as_ref(), Overrides::of(&head).unwrap_or_default(), action).map(drop)
}

/// Fails if a throttle's row does not decode, or names a run that does not say the same.
pub async fn verify_throttle_row(store: &dyn Reader, row: &Row) -> Result<(), Error> {
    let (_, mut rest) = rows::owner_of(&row.key)?;
    let run = match rest.byte()? {
        part if part == Part::Declaration as u8 => {
            return Ok(wire::decode::<Declaration>(&row.value, "its limits").map(drop)?);
        }
        part if part == Part::Starts as u8 => {
            return Ok(wire::decode::<Starts>(&row.value, "its starts").map(drop)?);
        }
        part if part == Part::Holders as u8 => match wire::decode::<Holder>(&row.value, "a holder")? {
            // The run may have yet to hear of it.
            Holder { has_started: false, .. } => return Ok(()),
            holder => holder.run,
        },
        _ => wire::decode::<Waiter>(&row.value, "a waiter")?.run,
    };
    let standings = match load_machine(store, &run).await {
        Err(Error::NotFound { .. }) => BTreeMap::new(),
        machine => machine?.standings,
    };
    if standings.iter().any(|(thread, standing)| standing.rows(&run, *thread).contains(row)) {
        return Ok(());
    }
    Err(StoreError::damaged(format!("it lists {run}, whose history does not say so")).into())
}
