//! Reading every record, and checking each index against what it indexes.

use std::collections::BTreeMap;
use std::fmt::Display;

use parking_lot::Mutex;
use redrive_core::expiry::OnceKeys;
use redrive_core::host::HeadNote;
use redrive_core::message::{Audited, Remembered, Timer};
use redrive_core::rows::{self, Space};
use redrive_core::scan::{Cursor, Damage, Scan};
use redrive_core::snapshot::Snapshot;
use redrive_core::store::{Head, KeyRange, LogFilter, Marks, Reader, Row, format_of, marker_key};
use redrive_core::{revision, wire};
use redrive_saga::Summary;
use serde::de::IgnoredAny;

use super::{Admin, PendingMessage, RunDetail, Source};
use crate::{
    Address, Codec, Error, Family, Heartbeat, Offset, Payload, Progress, Status, StoreError, TimerInfo,
};

/// Past this, more findings tell an operator nothing new.
const MOST_FINDINGS: usize = 100;

/// What [`Admin::verify`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// How many runs, entities, records, named timers and projections it read.
    pub streams: u64,
    /// How many events.
    pub events: u64,
    /// How many messages, timers, snapshots and other rows.
    pub rows: u64,
    /// How many streams and rows it could check only as far as their checksums, since it has no key for them.
    pub sealed: u64,
    /// The first 100 things that are damaged, each named. Empty for a sound store.
    pub damage: Vec<String>,
}

impl Admin {
    /// Reads every record of the store as it is at this moment, replays every run, and checks the
    /// indexes. `progress` is told how many records each page had.
    ///
    /// Damage is reported in the result. An error means that the store could not be reached.
    pub async fn verify(&self, mut progress: impl FnMut(usize) + Send) -> Result<Verification, Error> {
        let store = match &self.source {
            Source::Engine(link) => link.node().await?.store().freeze().await?,
            Source::Store(store) => store.freeze().await?,
            Source::Socket(_) => self.freeze().await?,
        };
        let mut verifier = Verifier {
            store: &*store,
            progress: &mut progress,
            found: Verification::default(),
            marked: [0; 16],
            tagged: BTreeMap::new(),
        };
        verifier.streams().await?;
        verifier.log().await?;
        verifier.marks().await?;
        verifier.rows().await?;
        Ok(verifier.found)
    }
}

struct Verifier<'a> {
    store: &'a dyn Reader,
    progress: &'a mut (dyn FnMut(usize) + Send),
    found: Verification,
    /// How many heads have each flag, and how many events each tag.
    marked: [u64; 16],
    tagged: BTreeMap<String, u64>,
}

fn require(sound: bool, otherwise: impl FnOnce() -> String) -> Result<(), Error> {
    if sound { Ok(()) } else { Err(StoreError::damaged(otherwise()).into()) }
}

fn check_payload(payload: &Payload, what: impl Display) -> Result<(), Error> {
    let sound = payload.codec() != Codec::Json || payload.decode::<IgnoredAny>().is_ok();
    require(sound, || format!("{what} is not JSON"))
}

impl Verifier<'_> {
    /// Notes the damage in `result`, and passes any other failure on.
    fn note<T>(
        &mut self,
        place: impl Display,
        result: Result<T, impl Into<Error>>,
    ) -> Result<Option<T>, Error> {
        let detail = match result.map_err(Into::into) {
            Ok(value) => return Ok(Some(value)),
            Err(Error::Sealed { .. }) => {
                self.found.sealed += 1;
                return Ok(None);
            }
            Err(Error::Store(StoreError::Damaged { detail }) | Error::Recovery { reason: detail, .. }) => {
                detail
            }
            Err(Error::NotFound { .. }) => "it has a head and no history".to_owned(),
            Err(other @ Error::Store(StoreError::Truncated { .. } | StoreError::Foreign { .. })) => {
                other.to_string()
            }
            Err(other) => return Err(other),
        };
        if self.found.damage.len() < MOST_FINDINGS {
            self.found.damage.push(format!("{place}: {detail}"));
        }
        Ok(None)
    }

    /// Counts differ as a mere consequence of other damage, so they are compared only without it.
    fn compare(&mut self, index: impl Display, listed: u64, expected: u64) -> Result<(), Error> {
        let sound = listed == expected || !self.found.damage.is_empty();
        self.note(index, require(sound, || format!("it lists {listed} entries, and should list {expected}")))
            .map(drop)
    }

    /// The next page of a scan that goes past damage and leaves it in `passed`. Empty at the end.
    async fn page<C: Cursor>(
        &mut self,
        place: &str,
        scan: &mut Scan<'_, C>,
        passed: &Mutex<Vec<Damage>>,
    ) -> Result<Vec<C::Item>, Error> {
        let page = scan.next_page().await;
        for Damage::Row(error) | Damage::Stretch(error) in std::mem::take(&mut *passed.lock()) {
            self.note(place, Err::<(), _>(error))?;
        }
        let page =
            self.note(format_args!("{place}, past which nothing is checked"), page)?.unwrap_or_default();
        (self.progress)(page.len());
        Ok(page)
    }

    async fn streams(&mut self) -> Result<(), Error> {
        let passed = Mutex::new(Vec::new());
        let on_damage = |damage| passed.lock().push(damage);
        let mut scan = Scan::heads(self.store, KeyRange::all(), None).passing_damage(&on_damage);
        while let heads @ [_, ..] = &self.page("the index of streams", &mut scan, &passed).await?[..] {
            for (address, head) in heads {
                self.found.streams += 1;
                head.marks.bits().for_each(|bit| self.marked[usize::from(bit)] += 1);
                let checked = self.stream(address, head).await;
                self.note(address, checked)?;
            }
        }
        Ok(())
    }

    async fn stream(&mut self, address: &Address, head: &Head) -> Result<(), Error> {
        let sequences = head.trimmed + 1..=head.sequence;
        let mut events = Scan::events(self.store, address, sequences.clone());
        for number in sequences {
            let event =
                events.next().await?.filter(|event| event.sequence == number && event.address == *address);
            let event = event.ok_or_else(|| StoreError::damaged(format!("event {number} is missing")))?;
            check_payload(&event.data.payload, format_args!("event {number}"))?;
            for tag in event.data.tags {
                *self.tagged.entry(tag).or_default() += 1;
            }
            self.found.events += 1;
        }
        let note = HeadNote::of(head)?;
        match address.kind().family() {
            Family::Saga => {
                let listed = Summary::of(head)?.status;
                let RunDetail { status: replayed, terms, .. } =
                    redrive_saga::inspect(self.store, address).await?;
                for (index, term) in terms {
                    let is_listed = redrive_saga::has_term(self.store, address, &index, &term).await?;
                    require(is_listed, || format!("the index {index:?} does not list it"))?;
                }
                // An engine that had no key lists a run as blocked, and cannot add that to its history. It marks the run,
                // so that the next engine wakes it and lists it anew.
                let awaits_key = listed == Status::Blocked
                    && head.marks.contains(Marks::UNCONFIRMED)
                    && !replayed.is_finished();
                require(listed == replayed || awaits_key, || {
                    format!("it is listed as {listed}, and its history says {replayed}")
                })?;
            }
            Family::Signal => drop(redrive_saga::inspect_key(self.store, address, head).await?),
            Family::Timer => drop(TimerInfo::load(self.store, address).await?),
            Family::Projection => drop(Progress::of(&note)?),
            Family::Record => drop(revision::floor_in(&note)?),
            _ => {}
        }
        Ok(())
    }

    async fn log(&mut self) -> Result<(), Error> {
        // Damage in a stream's events has been named by its owner, which is of more use.
        if self.found.damage.is_empty() {
            let counted = self.count_log(None).await;
            let listed = self.note("the log", counted)?.unwrap_or_default();
            self.compare("the log", listed, self.found.events)?;
            for (tag, expected) in std::mem::take(&mut self.tagged) {
                let index = format!("the index of tag {tag:?}");
                let counted = self.count_log(Some(tag)).await;
                let listed = self.note(&index, counted)?.unwrap_or_default();
                self.compare(index, listed, expected)?;
            }
        }
        Ok(())
    }

    async fn count_log(&mut self, tag: Option<String>) -> Result<u64, Error> {
        let (mut log, mut count) = (Scan::log(self.store, LogFilter { kind: None, tag }, Offset::START), 0);
        while !log.is_done() {
            let events = log.next_page().await?.len();
            (self.progress)(events);
            count += events as u64;
        }
        Ok(count)
    }

    async fn marks(&mut self) -> Result<(), Error> {
        for bit in 0..16 {
            let index = format!("the index of flag {bit}");
            let counted = self.count_marked(Marks::bit(bit)).await;
            let listed = self.note(&index, counted)?.unwrap_or_default();
            self.compare(index, listed, self.marked[usize::from(bit)])?;
        }
        Ok(())
    }

    async fn count_marked(&mut self, mark: Marks) -> Result<u64, Error> {
        let (mut heads, mut count) = (Scan::heads(self.store, KeyRange::all(), Some(mark)), 0);
        while let Some((address, head)) = heads.next().await? {
            require(head.marks.contains(mark), || format!("it lists {address}, which lacks the flag"))?;
            count += 1;
        }
        Ok(count)
    }

    async fn rows(&mut self) -> Result<(), Error> {
        let passed = Mutex::new(Vec::new());
        let on_damage = |damage| passed.lock().push(damage);
        let mut scan = Scan::rows(self.store, KeyRange::all()).passing_damage(&on_damage);
        while let rows @ [_, ..] = &self.page("the rows", &mut scan, &passed).await?[..] {
            for row in rows {
                self.found.rows += 1;
                if let Err(error) = self.row(row).await {
                    let place = owner(row).map_or("a row".to_owned(), |owner| owner.to_string());
                    self.note(place, Err::<(), _>(error))?;
                }
            }
        }
        Ok(())
    }

    async fn row(&mut self, row: &Row) -> Result<(), Error> {
        let is = |space| in_space(row, space);
        if is(Space::Inbox) {
            PendingMessage::decode(row)?;
        } else if is(Space::Timer) {
            let (owner, mut rest) = rows::owner_of(&row.key)?;
            let (name, timer) = (rest.text()?, wire::decode::<Timer>(&row.value, "a timer")?);
            let scheduled = self.store.row(&rows::due(timer.next_try(), &owner, &name)).await?;
            require(scheduled.is_some(), || {
                format!("its timer {name:?} is not in the schedule, and would never fire")
            })?;
        } else if is(Space::Due) {
            let (due, owner, name) = rows::parse_due(&row.key)?;
            let timer = self.store.row(&rows::owned(Space::Timer, &owner).text(&name)).await?;
            let timer = timer.map(|timer| wire::decode::<Timer>(&timer, "a timer")).transpose()?;
            let sound = timer.is_some_and(|timer| timer.next_try() == due);
            require(sound, || format!("the schedule has timer {name:?} at {due}, and its owner does not"))?;
        } else if is(Space::Snapshot) {
            check_payload(&wire::decode::<Snapshot>(&row.value, "a snapshot")?.state, "a snapshot")?;
        } else if is(Space::Once) {
            Remembered::decode(&row.value)?;
        } else if is(Space::Undated) {
            OnceKeys::decode_undated(&row.value)?;
        } else if is(Space::Floor) {
            revision::decode_floor(&row.value)?;
        } else if is(Space::View) {
            check_payload(&wire::decode(&row.value, "a view's row")?, "a view's row")?;
        } else if is(Space::Throttle) {
            redrive_saga::verify_throttle_row(self.store, row).await?;
        } else if is(Space::Heartbeat) {
            check_payload(&Heartbeat::decode(&row.value)?.value, "a heartbeat")?;
        } else if is(Space::Index) {
            redrive_saga::verify_index_row(self.store, row).await?;
        } else if is(Space::Rollout) {
            redrive_saga::verify_rollout_row(row)?;
        } else if is(Space::Audit) {
            wire::decode::<Audited>(&row.value, "the record of an action")?;
        } else if row.key == *marker_key() {
            format_of(self.store).await?;
        }
        require(!is(Space::Loading), || "an import or a copy into this store did not finish".to_owned())
    }
}

fn in_space(row: &Row, space: Space) -> bool {
    row.key.first() == Some(&(space as u8))
}

fn owner(row: &Row) -> Option<Address> {
    if in_space(row, Space::Due) {
        return rows::parse_due(&row.key).ok().map(|(_, owner, _)| owner);
    }
    let owned = [
        Space::Inbox,
        Space::Timer,
        Space::Snapshot,
        Space::Once,
        Space::View,
        Space::Throttle,
        Space::Heartbeat,
    ];
    let (owner, _) =
        rows::owner_of(&row.key).ok().filter(|_| owned.iter().any(|space| in_space(row, *space)))?;
    Some(owner)
}
