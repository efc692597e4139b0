//! What takes the space in a store.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use redrive_core::rows::{self, Space};
use redrive_core::scan::Scan;
use redrive_core::store::{Head, Key, KeyRange, KeyReader, LogFilter, Row};

use super::Admin;
use crate::{Error, Family, Kind, Offset};

/// The stored records of one sort and one type.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct SpaceUsed {
    /// The type that they belong to, unless they belong to the whole store.
    pub kind: Option<Kind>,
    /// What they are: `heads`, `events`, `snapshots`, `once keys`, `messages`, `timers`, `view rows`, `index terms`,
    /// `heartbeats`, `throttle rows`, `plans`, `actions` or `other`.
    pub records: &'static str,
    /// How many there are.
    pub count: u64,
    /// The bytes of their keys and contents. The store's own indexes and its free space come on top.
    pub bytes: u64,
}

/// What a store keeps with each event besides its address and content: its numbers, its time and a checksum.
const EVENT_ENVELOPE: usize = 24;

#[derive(Default)]
struct Tally {
    sums: BTreeMap<(Option<Kind>, &'static str), SpaceUsed>,
    bytes: u64,
}

impl Tally {
    fn add(&mut self, kind: Option<Kind>, records: &'static str, count: u64, bytes: usize) {
        let none = || SpaceUsed { kind: kind.clone(), records, count: 0, bytes: 0 };
        let sum = self.sums.entry((kind.clone(), records)).or_insert_with(none);
        sum.count += count;
        sum.bytes += bytes as u64;
        self.bytes += bytes as u64;
    }

    fn add_row(&mut self, row: &Row) {
        let is = |space| row.key.first() == Some(&(space as u8));
        let owned = [
            (Space::Inbox, "messages"),
            (Space::Timer, "timers"),
            (Space::Snapshot, "snapshots"),
            (Space::Once, "once keys"),
            (Space::View, "view rows"),
            (Space::Throttle, "throttle rows"),
            (Space::Heartbeat, "heartbeats"),
        ];
        let of_saga_type = [(Space::Shape, "plans"), (Space::Index, "index terms")];
        let bytes = row.key.len() + row.value.len();
        if let Some((_, records)) = owned.into_iter().find(|(space, _)| is(*space)) {
            let owner = rows::owner_of(&row.key).ok();
            self.add(owner.map(|(owner, _)| owner.kind().clone()), records, 1, bytes);
        } else if is(Space::Due) {
            // It is a timer's second row.
            let owner = rows::parse_due(&row.key).ok();
            self.add(owner.map(|(_, owner, _)| owner.kind().clone()), "timers", 0, bytes);
        } else if let Some((_, records)) = of_saga_type.into_iter().find(|(space, _)| is(*space))
            && let Some(kind) = saga_type(&row.key[1..])
        {
            self.add(Some(kind), records, 1, bytes);
        } else {
            self.add(None, if is(Space::Audit) { "actions" } else { "other" }, 1, bytes);
        }
    }
}

fn saga_type(key: &[u8]) -> Option<Kind> {
    let name = KeyReader::new(key).text().ok().filter(|name| !name.is_empty())?;
    Some(Kind::new(Family::Saga, &name))
}

impl Admin {
    /// What takes the space, by type and by sort of record, the largest first.
    ///
    /// It reads all that it counts. So it gives up, and returns `None`, once it has found more than `most_bytes`.
    pub async fn space(&self, most_bytes: u64) -> Result<Option<Vec<SpaceUsed>>, Error> {
        let (store, mut tally) = (self.reader().await?, Tally::default());
        let mut heads = Scan::heads(&*store, KeyRange::all(), None);
        while tally.bytes <= most_bytes
            && let Some((address, head)) = heads.next().await?
        {
            let bytes = Key::new().address(&address).len() + redrive_core::wire::encode::<Head>(&head).len();
            tally.add(Some(address.kind().clone()), "heads", 1, bytes);
        }
        let mut rows = Scan::rows(&*store, KeyRange::all());
        while tally.bytes <= most_bytes
            && let Some(row) = rows.next().await?
        {
            tally.add_row(&row);
        }
        // On a busy store, the log's end moves on.
        let end = store.position().await?.offset;
        let mut events = Scan::log(&*store, LogFilter::default(), Offset::START);
        while tally.bytes <= most_bytes
            && let Some(event) = events.next().await?.filter(|event| event.offset <= end)
        {
            let bytes = Key::new().address(&event.address).len() + EVENT_ENVELOPE + event.data.size();
            tally.add(Some(event.address.kind().clone()), "events", 1, bytes);
        }
        let mut sums = Vec::from_iter(tally.sums.into_values());
        sums.sort_by_key(|sum| Reverse(sum.bytes));
        Ok((tally.bytes <= most_bytes).then_some(sums))
    }
}
