//! The queries that answer each [`Read`], and the meaning of their rows.

use redrive_core::store::{
    Epoch, Event, Found, Key, LogFilter, LogPage, Offset, Order, PAGE_BYTES, Page, Position, Read,
};

use crate::changes::stream_key;
use crate::database::only;
use crate::fault::Fault;
use crate::record::{self, bigint};
use crate::schema;
use crate::session::{Answers, Query};

/// No index lists events by type, so a read by type looks through this many offsets at a time.
const SCAN_OFFSETS: i64 = 1 << 16;

/// Where a read of the log stops, given the parameters that hold its start and how many offsets it
/// looks through. NULL is no limit.
fn scan_end(after: &str, offsets: &str) -> String {
    format!(
        "least((SELECT last_offset FROM $counters), \
         (SELECT min(log_offset) FROM $schema.redrive_events WHERE log_offset > {after}) + {offsets}::bigint)"
    )
}

const EVENT_KEY: &str = "int8send(log_offset)";

/// A page of the rows `from` a table, cut short on the server once it has [`PAGE_BYTES`]. The
/// `limit` is `$1`.
fn page(key: &str, from: &str, rank: &str, order: Order, limit: usize) -> Query {
    let direction = if order == Order::Descending { "DESC" } else { "ASC" };
    Query::new(format!(
        "SELECT key, body, checksum FROM (\
           SELECT *, sum(size) OVER (ORDER BY rank {direction} ROWS UNBOUNDED PRECEDING) - size AS before FROM (\
             SELECT {key} AS key, body, checksum, size, {rank} AS rank FROM {from} \
             ORDER BY {rank} {direction} LIMIT $1\
           ) AS limited\
         ) AS sized WHERE before < {PAGE_BYTES} ORDER BY rank {direction}"
    ))
    .bind(bigint(limit))
}

/// The heads with these keys.
pub(crate) fn heads(keys: Vec<Vec<u8>>) -> Query {
    Query::new("SELECT key, body, checksum, stream FROM $schema.redrive_streams WHERE key = ANY($1)")
        .bind(keys)
}

/// A page of the rows with these keys.
pub(crate) fn rows(keys: Vec<Vec<u8>>) -> Query {
    page("key", "$schema.redrive_rows WHERE key = ANY($2)", "key", Order::Ascending, keys.len()).bind(keys)
}

pub(crate) fn queries(read: &Read) -> Vec<Query> {
    let query = match read.clone() {
        Read::Head(address) => heads(vec![stream_key(&address)]),
        Read::Heads { range, mark, limit } => {
            let marked = mark.map_or_else(|| "true".to_owned(), schema::has_mark);
            let from = format!("$schema.redrive_streams WHERE key >= $2 AND key < $3 AND {marked}");
            page("key", &from, "key", Order::Ascending, limit).bind(range.start).bind(range.end)
        }
        Read::Events { address, sequences, limit } => {
            let from = "$schema.redrive_events WHERE sequence BETWEEN $2 AND $3 \
                AND stream = (SELECT stream FROM $schema.redrive_streams WHERE key = $4)";
            page(EVENT_KEY, from, "sequence", Order::Ascending, limit)
                .bind(bigint(*sequences.start()))
                .bind(bigint(*sequences.end()))
                .bind(stream_key(&address))
        }
        Read::Log { filter, after, limit } => return log(filter, after, limit),
        Read::Rows { range, order, limit } => {
            let from = "$schema.redrive_rows WHERE key >= $2 AND key < $3";
            page("key", from, "key", order, limit).bind(range.start).bind(range.end)
        }
        Read::Position => Query::new("SELECT last_offset, epoch FROM $counters"),
    };
    vec![query]
}

fn log(filter: LogFilter, after: Offset, limit: usize) -> Vec<Query> {
    let (after, scan) = (bigint(u64::from(after)), filter.kind.as_ref().map(|_| SCAN_OFFSETS));
    let source = match filter.tag {
        Some(_) => "$schema.redrive_tags JOIN $schema.redrive_events USING (log_offset) WHERE tag = $5 AND",
        None => "$schema.redrive_events WHERE",
    };
    let end = scan_end("$2", "$3");
    let from =
        format!("{source} log_offset > $2 AND log_offset <= {end} AND ($4::bytea IS NULL OR kind = $4)");
    let kind = filter.kind.map(|kind| Vec::from(Key::new().kind(&kind)));
    let events =
        page(EVENT_KEY, &from, "log_offset", Order::Ascending, limit).bind(after).bind(scan).bind(kind);
    let ends = Query::new(format!("SELECT last_offset, {} FROM $counters", scan_end("$1", "$2")));
    vec![
        filter.tag.map(String::into_bytes).into_iter().fold(events, Query::bind),
        ends.bind(after).bind(scan),
    ]
}

/// The answer to `read`, from the rows that its [`queries`] gave.
pub(crate) fn found(read: &Read, answers: &Answers) -> Result<Found, Fault> {
    let rows = answers[0].iter();
    let events =
        |limit| Page::fill(rows.clone().map(record::event), limit, |event: &Event| event.data.size());
    Ok(match *read {
        Read::Head(_) => Found::Head(answers[0].first().map(record::head).transpose()?.map(|(_, head)| head)),
        Read::Heads { limit, .. } => {
            Found::Heads(Page::fill(rows.map(record::head), limit, |(_, head)| head.note.len())?)
        }
        Read::Events { limit, .. } => Found::Events(events(limit)?),
        Read::Log { after, limit, .. } => {
            let (Page { items: events, more }, ends) = (events(limit)?, only(&answers[1])?);
            let reached =
                if more { events.last().map_or(after, |event| event.offset) } else { offset(ends, 1)? };
            Found::Log(LogPage { events, reached, end: offset(ends, 0)? })
        }
        Read::Rows { limit, .. } => {
            Found::Rows(Page::fill(rows.map(record::row), limit, |row| row.value.len())?)
        }
        Read::Position => Found::Position(position(only(&answers[0])?)?),
    })
}

fn offset(row: &tokio_postgres::Row, column: usize) -> Result<Offset, Fault> {
    Ok(row.try_get::<_, i64>(column)?.cast_unsigned().into())
}

/// The counters in an answer that begins with `last_offset, epoch`.
pub(crate) fn position(row: &tokio_postgres::Row) -> Result<Position, Fault> {
    Ok(Position { offset: offset(row, 0)?, epoch: Epoch(row.try_get::<_, i64>(1)?.cast_unsigned()) })
}
