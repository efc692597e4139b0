//! Reading every record, and checking each index against what it indexes.

use std::collections::BTreeMap;
use std::fmt::Display;

use redrive_core::host::Note;
use redrive_core::message::{Answer, Audited, Timer};
use redrive_core::rows::{self, Space};
use redrive_core::snapshot::Snapshot;
use redrive_core::store::{Head, KeyRange, LogFilter, Marks, Reader, Row, format_of, marker_key};
use redrive_core::wire;
use redrive_saga::Summary;
use serde::de::IgnoredAny;

use super::{Admin, PAGE, PendingMessage};
use crate::{Address, Codec, Error, Family, Offset, Payload, Progress, StoreError, TimerInfo};

/// Past this, more findings tell an operator nothing new.
const MOST_FINDINGS: usize = 100;

/// What [`Admin::verify`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// How many runs, entities, records, named timers and projections it read.
    pub streams: u64,
    /// How many events.
    pub events: u64,
    /// How many messages, timers, snapshots and other rows.
    pub rows: u64,
    /// The first 100 things that are damaged, each named. Empty for a sound store.
    pub damage: Vec<String>,
}

impl Admin {
    /// Reads every record of the store as it is at this moment, replays every run, and checks the
    /// indexes. `progress` is told how many records each page had.
    ///
    /// Damage is reported in the result. An error means that the store could not be reached.
    pub async fn verify(&self, mut progress: impl FnMut(usize) + Send) -> Result<Verification, Error> {
        let store = self.freeze().await?;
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

    async fn advance(&mut self, records: usize) {
        (self.progress)(records);
        tokio::task::yield_now().await;
    }

    async fn streams(&mut self) -> Result<(), Error> {
        let (mut range, mut limit) = (KeyRange::all(), PAGE);
        while !range.is_empty() {
            let page = self.store.next_heads(&mut range, None, limit).await;
            // Smaller pages reach the sound entries that come before a damaged one.
            if page.is_err() && limit > 1 {
                limit /= 2;
                continue;
            }
            let Some(heads) = self.note("the index of streams, which is not checked past this", page)? else {
                break;
            };
            for (address, head) in &heads {
                self.found.streams += 1;
                head.marks.bits().for_each(|bit| self.marked[usize::from(bit)] += 1);
                let checked = self.stream(address, head).await;
                self.note(address, checked)?;
            }
            self.advance(heads.len()).await;
        }
        Ok(())
    }

    async fn stream(&mut self, address: &Address, head: &Head) -> Result<(), Error> {
        let mut next = head.trimmed + 1;
        while next <= head.sequence {
            let events = self.store.events(address, next..=head.sequence, PAGE).await?.items;
            require(!events.is_empty(), || format!("event {next} is missing"))?;
            for event in events {
                require(event.sequence == next && event.address == *address, || {
                    format!("event {next} is missing")
                })?;
                check_payload(&event.data.payload, format_args!("event {next}"))?;
                event.data.tags.into_iter().for_each(|tag| *self.tagged.entry(tag).or_default() += 1);
                (next, self.found.events) = (next + 1, self.found.events + 1);
            }
        }
        let note = Note::of(head)?;
        match address.kind().family() {
            Family::Saga => {
                let listed = Summary::of(head)?.status;
                let replayed = redrive_saga::inspect(self.store, address).await?.status;
                require(listed == replayed, || {
                    format!("it is listed as {listed}, and its history says {replayed}")
                })?;
            }
            Family::Timer => drop(TimerInfo::load(self.store, address).await?),
            Family::Projection => drop(Progress::of(&note)?),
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
        let (filter, mut after, mut count) = (LogFilter { kind: None, tag }, Offset::START, 0);
        loop {
            let page = self.store.log(&filter, after, PAGE).await?;
            (after, count) = (page.reached, count + page.events.len() as u64);
            self.advance(page.events.len()).await;
            if page.reached >= page.end {
                return Ok(count);
            }
        }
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
        let (mut range, mut count) = (KeyRange::all(), 0);
        while !range.is_empty() {
            for (address, head) in self.store.next_heads(&mut range, Some(mark), PAGE).await? {
                require(head.marks.contains(mark), || format!("it lists {address}, which lacks the flag"))?;
                count += 1;
            }
            self.advance(0).await;
        }
        Ok(count)
    }

    async fn rows(&mut self) -> Result<(), Error> {
        let (mut range, mut limit) = (KeyRange::all(), PAGE);
        while !range.is_empty() {
            let page = self.store.next_rows(&mut range, limit).await;
            if page.is_err() && limit > 1 {
                limit /= 2;
                continue;
            }
            let Some(page) = self.note("the rows, which are not checked past this", page)? else { break };
            for row in &page {
                self.found.rows += 1;
                if let Err(error) = self.row(row).await {
                    let place = owner(row).map_or("a row".to_owned(), |owner| owner.to_string());
                    self.note(place, Err::<(), _>(error))?;
                }
            }
            self.advance(page.len()).await;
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
            wire::decode::<Answer>(&row.value, "a remembered answer")?;
        } else if is(Space::View) {
            check_payload(&wire::decode(&row.value, "a view's row")?, "a view's row")?;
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
    let owned = [Space::Inbox, Space::Timer, Space::Snapshot, Space::Once, Space::View];
    let (owner, _) =
        rows::owner_of(&row.key).ok().filter(|_| owned.iter().any(|space| in_space(row, *space)))?;
    Some(owner)
}
