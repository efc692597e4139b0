//! The row, the sheet and the JSON of a named timer.

use redrive::admin::{Admin, Filter};
use redrive::{Address, Error, Family, TimerInfo, Timestamp};

use super::{Cell, Listed, Sheet, Table, Tabular, Tone};
use crate::json::Object;
use crate::select::Facets;
use crate::text;

const TICKS: usize = 5;

pub fn address_of_timer(timer: &TimerInfo) -> Address {
    Address::new(Family::Timer, "timer", &timer.name)
}

fn state(timer: &TimerInfo) -> Cell {
    if timer.paused { Cell::state("paused", Tone::Warning) } else { Cell::state("set", Tone::Busy) }
}

fn rule(timer: &TimerInfo) -> Cell {
    Cell::new(
        timer
            .schedule
            .interval()
            .map_or(timer.schedule.to_string(), |interval| format!("every {}", text::exactly(interval))),
    )
}

fn ticks(timer: &TimerInfo, count: usize) -> Vec<Timestamp> {
    let ticks = timer.upcoming(if timer.paused { 0 } else { count });
    ticks.into_iter().filter(|tick| *tick < Timestamp::MAX).collect()
}

fn in_own_zone(timer: &TimerInfo, tick: Timestamp) -> String {
    text::local(tick, timer.schedule.zone().unwrap_or("UTC"))
}

fn next(timer: &TimerInfo) -> Cell {
    match ticks(timer, 1).pop() {
        Some(tick) => Cell::new(format!("{} ({})", in_own_zone(timer, tick), text::relative(tick))),
        None => Cell::new(if timer.paused { "none while paused" } else { "never" }).toned(Tone::Quiet),
    }
}

impl Tabular for TimerInfo {
    const COLUMNS: &[&str] = &["Name", "State", "Next", "Schedule", "Target", "Warning"];
    const IS_TARGET: bool = true;

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::id(&address_of_timer(self)),
            state(self),
            next(self),
            rule(self),
            Cell::address(&self.target),
            Cell::brief(self.warning.as_deref()),
        ]
    }

    fn json(&self) -> Object {
        Object::at(&address_of_timer(self))
            .with("paused", self.paused)
            .with("next", self.next)
            .with("schedule", self.schedule.to_string())
            .with("target", Object::at(&self.target))
            .with("warning", &self.warning)
    }
}

impl Listed for TimerInfo {
    const PLURAL: &str = "named timers";
    const PAGE: &str = "schedules";
    const FAMILIES: &[Family] = &[Family::Timer];
    const FACETS: Facets = Facets::AGE;

    async fn page(
        admin: &Admin,
        filter: &Filter,
        after: Option<&Self>,
        limit: usize,
    ) -> Result<Vec<Self>, Error> {
        admin.named_timers(filter, after.map(|timer| &*timer.name), limit).await
    }
}

pub(super) fn fill(sheet: &mut Sheet, timer: &TimerInfo) {
    sheet.badge = state(timer);
    sheet.problem = timer.warning.as_ref().map(|warning| Cell::new(warning).toned(Tone::Warning));
    sheet.facts =
        vec![("schedule", rule(timer)), ("next", next(timer)), ("target", Cell::address(&timer.target))];
    let ticks = ticks(timer, TICKS)
        .into_iter()
        .map(|tick| vec![Cell::new(in_own_zone(timer, tick)), Cell::relative(tick)]);
    sheet.tables.push(Table::plain("Next ticks", &["Time", "Due"], ticks));
}

pub(super) fn json(timer: &TimerInfo) -> Object {
    timer.json().with("upcoming", ticks(timer, TICKS))
}
