//! The row, the sheet and the JSON of a projection or a view.

use std::time::Duration;

use redrive::admin::{Admin, Filter, ProjectionSummary};
use redrive::{Error, Family};

use super::{Cell, Count, Listed, Sheet, Tabular, Tone};
use crate::json::Object;
use crate::select::Facets;
use crate::text;

/// A projection that keeps up has handled each event sooner than this.
const BEHIND_AFTER: Duration = Duration::from_secs(2);

const STALLED_AFTER: Duration = Duration::from_mins(1);

/// How long its oldest unhandled event has waited.
fn delay(projection: &ProjectionSummary) -> Option<Duration> {
    Some(text::now().since(projection.lag.as_ref()?.since?))
}

pub(super) fn is_behind(projection: &ProjectionSummary) -> bool {
    delay(projection).is_some_and(|delay| delay >= BEHIND_AFTER)
}

/// Whether it has had work for a minute, in which it has stored no progress.
fn is_stalled(projection: &ProjectionSummary) -> bool {
    let still_for = delay(projection).map(|delay| delay.min(text::now().since(projection.updated)));
    !projection.progress.paused && still_for.is_some_and(|time| time >= STALLED_AFTER)
}

fn state(projection: &ProjectionSummary) -> Cell {
    match &projection.lag {
        _ if projection.progress.paused => Cell::state("paused", Tone::Warning),
        _ if projection.progress.failures > 0 => Cell::state("failing", Tone::Bad),
        _ if is_stalled(projection) => Cell::state("stalled", Tone::Bad),
        _ if is_behind(projection) => Cell::state("behind", Tone::Warning),
        Some(_) => Cell::state("following", Tone::Good),
        None => Cell::state("following", Tone::Quiet),
    }
}

fn lag(projection: &ProjectionSummary) -> Cell {
    let Some(lag) = &projection.lag else { return Cell::new("unknown in format 1").toned(Tone::Quiet) };
    let events = Count { number: lag.events, is_partial: lag.is_partial };
    let plural = if lag.events == 1 { "" } else { "s" };
    match delay(projection) {
        _ if events.is_none() => Cell::new("none").toned(Tone::Quiet),
        Some(delay) => Cell::new(format!("{events} event{plural}, {}", text::roughly(delay))),
        None => Cell::new(format!("{events} events")),
    }
}

impl Tabular for ProjectionSummary {
    const COLUMNS: &[&str] = &["Name", "State", "Offset", "Updated", "Lag", "Error"];
    const IS_TARGET: bool = true;

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::id(&self.address),
            state(self),
            Cell::new(self.progress.offset),
            Cell::relative(self.updated),
            lag(self),
            Cell::brief(self.progress.error.as_deref()),
        ]
    }

    fn json(&self) -> Object {
        let lag = self.lag.as_ref().map(|lag| {
            Object::default()
                .with("events", lag.events)
                .with("partial", lag.is_partial)
                .with("since", lag.since)
                .with("stalled", is_stalled(self))
        });
        Object::at(&self.address)
            .with("offset", self.progress.offset)
            .with("paused", self.progress.paused)
            .with("failures", self.progress.failures)
            .with("error", &self.progress.error)
            .with("updated", self.updated)
            .with("lag", lag)
    }
}

impl Listed for ProjectionSummary {
    const PLURAL: &str = "projections";
    const FAMILIES: &[Family] = &[Family::Projection];
    const FACETS: Facets = Facets::AGE;

    async fn page(
        admin: &Admin,
        filter: &Filter,
        after: Option<&Self>,
        limit: usize,
    ) -> Result<Vec<Self>, Error> {
        admin.projections(filter, after.map(|projection| &projection.address), limit).await
    }
}

pub(super) fn fill(sheet: &mut Sheet, projection: &ProjectionSummary) {
    sheet.badge = state(projection);
    sheet.problem = projection.progress.error.as_ref().map(|error| Cell::new(error).toned(Tone::Bad));
    sheet.facts = vec![
        ("lag", lag(projection)),
        ("offset", Cell::new(projection.progress.offset)),
        ("failures in a row", Cell::new(projection.progress.failures)),
        ("updated", Cell::moment(projection.updated)),
    ];
}
