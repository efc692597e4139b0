//! The queries that answer each [`Read`], and the meaning of their rows.

use redrive_core::store::{
    Epoch, Event, Found, Key, LogFilter, LogPage, Offset, Order, PAGE_BYTES, Page, Position, Read,
};

use crate::changes::stream_key;
use crate::database::only;
use crate::fault::Fault;
use crate::record::{self, bigint};
use crate::session::{Answers, Query};
use crate::{heads, schema};

/// No index lists events by type, so a read by type looks through this many offsets at a time.
const SCAN_OFFSETS: i64 = 1 << 16;

/// Where a read of the log after `$1` stops, if it looks through `$2` offsets. NULL is no limit.
const SCAN_END: &str = "least((SELECT last_offset FROM $counters), \
    (SELECT min(log_offset) FROM $schema.redrive_events WHERE log_offset > $1) + $2::bigint)";

const EVENT_KEY: &str = "int8send(log_offset)";

/// A page of the rows `from` a table, cut short on the server once it has [`PAGE_BYTES`]. The
/// row limit is `$3`.
fn page(key: &str, from: &str, rank: &str, order: Order) -> Query {
    let direction = if order == Order::Descending { "DESC" } else { "ASC" };
    Query::new(format!(
        "SELECT key, body, checksum FROM (\
           SELECT *, sum(size) OVER (ORDER BY rank {direction} ROWS UNBOUNDED PRECEDING) - size AS before FROM (\
             SELECT {key} AS key, body, checksum, size, {rank} AS rank FROM {from} \
             ORDER BY {rank} {direction} LIMIT $3\
           ) AS limited\
         ) AS sized WHERE before < {PAGE_BYTES} ORDER BY rank {direction}"
    ))
}

pub(crate) fn queries(read: &Read) -> Vec<Query> {
    let query = match read.clone() {
        Read::Head(address) => heads::query(vec![stream_key(&address)]),
        Read::Heads { range, mark, limit } => {
            let marked = mark.map_or_else(|| "true".to_owned(), schema::has_mark);
            let from = format!("$schema.redrive_streams WHERE key >= $1 AND key < $2 AND {marked}");
            page("key", &from, "key", Order::Ascending).bind(range.start).bind(range.end).bind(bigint(limit))
        }
        Read::Events { address, sequences, limit } => {
            let from = "$schema.redrive_events WHERE sequence BETWEEN $1 AND $2 \
                AND stream = (SELECT stream FROM $schema.redrive_streams WHERE key = $4)";
            page(EVENT_KEY, from, "sequence", Order::Ascending)
                .bind(bigint(*sequences.start()))
                .bind(bigint(*sequences.end()))
                .bind(bigint(limit))
                .bind(stream_key(&address))
        }
        Read::Log { filter, after, limit } => return log(filter, after, limit),
        Read::Rows { range, order, limit } => {
            let from = "$schema.redrive_rows WHERE key >= $1 AND key < $2";
            page("key", from, "key", order).bind(range.start).bind(range.end).bind(bigint(limit))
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
    let from =
        format!("{source} log_offset > $1 AND log_offset <= {SCAN_END} AND ($4::bytea IS NULL OR kind = $4)");
    let kind = filter.kind.map(|kind| Vec::from(Key::new().kind(&kind)));
    let events = page(EVENT_KEY, &from, "log_offset", Order::Ascending);
    let events = events.bind(after).bind(scan).bind(bigint(limit)).bind(kind);
    let ends = Query::new(format!("SELECT last_offset, {SCAN_END} FROM $counters"));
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
