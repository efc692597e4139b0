//! The statements that store a [`Stage`]: one for each sort of change, with arrays as parameters.

use std::collections::{BTreeMap, BTreeSet};

use redrive_core::store::{Event, Key};
use redrive_core::{Address, wire};

use crate::record::{bigint, checksum};
use crate::session::Query;
use crate::stage::{Slot, Stage, Stream};

const INSERT_STREAMS: &str = "INSERT INTO $schema.redrive_streams (size, checksum, body, key, stream, marks) \
    SELECT * FROM unnest($1::int[], $2::int[], $3::bytea[], $4::bytea[], $5::bigint[], $6::int[])";

const UPDATE_STREAMS: &str = "UPDATE $schema.redrive_streams s \
    SET size = n.size, checksum = n.checksum, body = n.body, stream = n.stream, marks = n.marks \
    FROM unnest($1::int[], $2::int[], $3::bytea[], $4::bytea[], $5::bigint[], $6::int[]) \
    AS n (size, checksum, body, key, stream, marks) WHERE s.key = n.key";

const DELETE_STREAMS: &str = "DELETE FROM $schema.redrive_streams WHERE key = ANY($1)";

const INSERT_EVENTS: &str = "INSERT INTO $schema.redrive_events \
    (size, checksum, body, log_offset, stream, sequence, kind) SELECT * FROM \
    unnest($1::int[], $2::int[], $3::bytea[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bytea[])";

const INSERT_TAGS: &str =
    "INSERT INTO $schema.redrive_tags (tag, log_offset) SELECT * FROM unnest($1::bytea[], $2::bigint[])";

const TRIM: &str = "WITH gone AS (DELETE FROM $schema.redrive_events e \
    USING unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS t (stream, low, high) \
    WHERE e.stream = t.stream AND e.sequence BETWEEN t.low AND t.high RETURNING log_offset) \
    DELETE FROM $schema.redrive_tags WHERE log_offset = ANY(ARRAY(SELECT log_offset FROM gone))";

const DELETE_RANGES: &str = "DELETE FROM $schema.redrive_rows \
    USING unnest($1::bytea[], $2::bytea[]) AS r (low, high) WHERE key >= low AND key < high";

const DELETE_ROWS: &str = "DELETE FROM $schema.redrive_rows WHERE key = ANY($1)";

const PUT_ROWS: &str = "INSERT INTO $schema.redrive_rows (size, checksum, body, key) \
    SELECT * FROM unnest($1::int[], $2::int[], $3::bytea[], $4::bytea[]) ON CONFLICT (key) \
    DO UPDATE SET size = excluded.size, checksum = excluded.checksum, body = excluded.body";

/// `last_stream` rises with every commit, so that the row's newest version is the last in its index.
const UPDATE_COUNTERS: &str = "UPDATE $schema.redrive_store \
    SET epoch = $1, last_offset = $2, last_stream = greatest($3, last_stream + 1), visits = visits + $4 \
    WHERE last_stream = (SELECT last_stream FROM $counters)";

/// The three columns that heads, events and rows share.
#[derive(Default)]
struct Bodies {
    sizes: Vec<i32>,
    checksums: Vec<i32>,
    bodies: Vec<Vec<u8>>,
}

impl Bodies {
    /// `size` is what the item counts for in a page.
    fn push(&mut self, key: &[u8], body: Vec<u8>, size: usize) {
        self.sizes.push(size.try_into().unwrap_or(i32::MAX));
        self.checksums.push(checksum(key, &body));
        self.bodies.push(body);
    }

    /// The statement with its first three parameters, unless it would do nothing.
    fn query(self, text: &str) -> Option<Query> {
        unless_empty(self.sizes, text).map(|query| query.bind(self.checksums).bind(self.bodies))
    }
}

fn unless_empty<T: tokio_postgres::types::ToSql + Send + Sync + 'static>(
    first: Vec<T>,
    text: &str,
) -> Option<Query> {
    (!first.is_empty()).then(|| Query::new(text).bind(first))
}

pub(crate) fn stream_key(address: &Address) -> Vec<u8> {
    Key::new().address(address).into()
}

/// A visit tells the active engine to look for new rows.
pub(crate) fn queries(stage: Stage, is_visit: bool) -> Vec<Query> {
    let counters = Query::new(UPDATE_COUNTERS)
        .bind(bigint(stage.position.epoch.0))
        .bind(bigint(u64::from(stage.position.offset)))
        .bind(bigint(stage.last_stream))
        .bind(i64::from(is_visit));
    let (numbers, (lows, highs)): (Vec<_>, (Vec<_>, Vec<_>)) = stage
        .trims
        .into_iter()
        .map(|(number, lost)| (bigint(number), (bigint(*lost.start()), bigint(*lost.end()))))
        .unzip();
    let (starts, ends): (Vec<_>, Vec<_>) =
        stage.deleted_ranges.into_iter().map(|range| (range.start, range.end)).unzip();
    let removed = stage.streams.iter().filter(|(_, slot)| slot.is_stored && slot.stream.is_none());
    let deleted = stage.rows.iter().filter(|(_, value)| value.is_none());
    let queries = [
        heads(&stage.streams, false, INSERT_STREAMS),
        heads(&stage.streams, true, UPDATE_STREAMS),
        unless_empty(removed.map(|(address, _)| stream_key(address)).collect(), DELETE_STREAMS),
        events(&stage.events),
        tags(&stage.events),
        unless_empty(numbers, TRIM).map(|query| query.bind(lows).bind(highs)),
        unless_empty(starts, DELETE_RANGES).map(|query| query.bind(ends)),
        unless_empty(deleted.map(|(key, _)| key.clone()).collect(), DELETE_ROWS),
        rows(stage.rows),
        Some(counters),
    ];
    queries.into_iter().flatten().chain(stage.others).collect()
}

fn heads(streams: &BTreeMap<Address, Slot>, is_stored: bool, text: &str) -> Option<Query> {
    let (mut bodies, mut keys, mut numbers, mut marks) = (Bodies::default(), vec![], vec![], vec![]);
    for (address, slot) in streams.iter().filter(|(_, slot)| slot.is_changed && slot.is_stored == is_stored) {
        let Some(Stream { number, head }) = &slot.stream else { continue };
        let key = stream_key(address);
        bodies.push(&key, wire::encode(head), head.note.len());
        keys.push(key);
        numbers.push(bigint(*number));
        marks.push(i32::from(head.marks.0));
    }
    Some(bodies.query(text)?.bind(keys).bind(numbers).bind(marks))
}

fn events(events: &[(u64, Event)]) -> Option<Query> {
    let (mut bodies, mut offsets, mut numbers) = (Bodies::default(), vec![], vec![]);
    let (mut sequences, mut kinds) = (vec![], vec![]);
    for (number, event) in events {
        let offset = bigint(u64::from(event.offset));
        bodies.push(&offset.to_be_bytes(), wire::encode(event), event.data.size());
        offsets.push(offset);
        numbers.push(bigint(*number));
        sequences.push(bigint(event.sequence));
        kinds.push(Vec::from(Key::new().kind(event.address.kind())));
    }
    Some(bodies.query(INSERT_EVENTS)?.bind(offsets).bind(numbers).bind(sequences).bind(kinds))
}

fn tags(events: &[(u64, Event)]) -> Option<Query> {
    // An event may carry one tag twice.
    let distinct: BTreeSet<_> = events
        .iter()
        .flat_map(|(_, event)| event.data.tags.iter().map(|tag| (tag, u64::from(event.offset))))
        .collect();
    let (tags, offsets): (Vec<_>, Vec<_>) =
        distinct.into_iter().map(|(tag, offset)| (tag.as_bytes().to_vec(), bigint(offset))).unzip();
    Some(unless_empty(tags, INSERT_TAGS)?.bind(offsets))
}

fn rows(rows: BTreeMap<Vec<u8>, Option<Vec<u8>>>) -> Option<Query> {
    let (mut bodies, mut keys) = (Bodies::default(), vec![]);
    for (key, value) in rows.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        let size = value.len();
        bodies.push(&key, value, size);
        keys.push(key);
    }
    Some(bodies.query(PUT_ROWS)?.bind(keys))
}
