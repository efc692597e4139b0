//! A run's attempts, waits and retries, laid out in time.

use std::time::Duration;

use redrive::Timestamp;
use redrive::admin::{HistoryEntry, RunDetail};

use super::{Cell, Tone, run};
use crate::text;

const MOST_LANES: usize = 40;

pub struct Timeline {
    pub title: String,
    pub lanes: Vec<Lane>,
}

/// One instance of a node.
pub struct Lane {
    pub name: Cell,
    pub bars: Vec<Bar>,
    /// From its first bar to its last.
    pub took: String,
}

pub struct Bar {
    /// Where it begins and ends, from 0 to 1.
    pub start: f64,
    pub end: f64,
    pub tone: Tone,
    /// Whether nothing ran.
    pub is_idle: bool,
    pub words: String,
}

/// What a node is doing after `event`, and whether that is idle.
fn phase_after(event: &str) -> Option<(&'static str, Tone, bool)> {
    Some(match event {
        "started" => ("attempt", Tone::Busy, false),
        "undo started" => ("undo", Tone::Warning, false),
        "waiting" | "queued" | "deferred" => ("wait", Tone::Busy, true),
        "attempt failed" | "undo attempt failed" | "interrupted" => ("wait to retry", Tone::Warning, true),
        "stuck" | "child stuck" => ("stuck", Tone::Bad, true),
        _ => return None,
    })
}

fn ends_a_phase(entry: &HistoryEntry) -> bool {
    entry.took.is_some()
        || phase_after(entry.event).is_some()
        || matches!(entry.event, "skipped" | "undo skipped" | "confirmed")
}

/// The entries of one lane, and whether the run still stands there.
fn lanes(run: &RunDetail) -> Vec<(Vec<&HistoryEntry>, bool)> {
    let mut lanes: Vec<Vec<&HistoryEntry>> = Vec::new();
    for entry in run.history.iter().filter(|entry| entry.node.is_some() && ends_a_phase(entry)) {
        let is_same = |other: &HistoryEntry| {
            (&other.node, &other.item, &other.turn) == (&entry.node, &entry.item, &entry.turn)
        };
        match lanes.iter_mut().rev().find(|lane| is_same(lane[0])) {
            Some(lane) => lane.push(entry),
            None if phase_after(entry.event).is_some() => lanes.push(vec![entry]),
            None => {}
        }
    }
    let is_open = |entry: &HistoryEntry| {
        run.places.iter().any(|place| {
            (Some(&place.node), &place.item, &place.turn) == (entry.node.as_ref(), &entry.item, &entry.turn)
        })
    };
    lanes.into_iter().map(|lane| (lane[0], lane)).map(|(first, lane)| (lane, is_open(first))).collect()
}

pub(super) fn of(run: &RunDetail) -> Option<Timeline> {
    let (mut lanes, now) = (lanes(run), text::now().max(run.updated));
    let all = lanes.len();
    // Those in which the run still stands are the last to be left out.
    lanes.sort_by_key(|(lane, is_open)| (*is_open, lane[0].sequence));
    lanes.drain(..all.saturating_sub(MOST_LANES));
    lanes.sort_by_key(|(lane, _)| lane[0].sequence);

    let began = lanes.first()?.0[0].time;
    let span = if lanes.iter().any(|(_, is_open)| *is_open) { now } else { run.updated }.since(began);
    let fraction =
        |time: Timestamp| time.since(began).div_duration_f64(span.max(Duration::from_micros(1))).min(1.0);
    let lane = |(entries, is_open): (Vec<&HistoryEntry>, bool)| {
        let (mut bars, mut last) = (Vec::new(), entries[0].time);
        for (index, entry) in entries.iter().enumerate() {
            let Some((phase, tone, is_idle)) = phase_after(entry.event) else { continue };
            let (end, outcome) = match entries.get(index + 1) {
                Some(next) => (next.time, Some(next.event).filter(|_| !is_idle)),
                None => (if is_open { now } else { run.updated }, None),
            };
            let words = [phase, &text::roughly(end.since(entry.time))]
                .into_iter()
                .chain(outcome)
                .collect::<Vec<_>>()
                .join(", ");
            let tone = match outcome {
                Some("attempt failed" | "undo attempt failed") => Tone::Bad,
                Some(event) => run::event(event).tone,
                None => tone,
            };
            bars.push(Bar { start: fraction(entry.time), end: fraction(end), tone, is_idle, words });
            last = end;
        }
        Lane { name: run::node(entries[0]), bars, took: text::roughly(last.since(entries[0].time)) }
    };
    let which = if all > MOST_LANES { format!(", {MOST_LANES} of {all} nodes") } else { String::new() };
    Some(Timeline {
        title: format!("Timeline ({}{which})", text::roughly(span)),
        lanes: lanes.into_iter().map(lane).collect(),
    })
}
