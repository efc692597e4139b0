//! The row, the sheet and the JSON of a throttle.

use redrive::admin::{Admin, Filter, ThrottleHolder, ThrottleInfo, ThrottleLimits};
use redrive::{Error, Family};

use super::listing::json_of;
use super::{Cell, Count, Listed, Sheet, Table, Tabular, Tone};
use crate::json::Object;
use crate::select::Facets;
use crate::text;

const KEYS_IN_A_ROW: usize = 3;
const KEY_CHARS_IN_A_ROW: usize = 40;

fn state(throttle: &ThrottleInfo) -> Cell {
    match (throttle.paused, throttle.waiters) {
        (true, _) => Cell::state("paused", Tone::Warning),
        (false, 0) => Cell::state("open", Tone::Good),
        (false, _) => Cell::state("queueing", Tone::Busy),
    }
}

/// A glance counts no further.
fn waiters(throttle: &ThrottleInfo) -> Cell {
    Cell::new(Count { number: throttle.waiters, is_partial: throttle.waiters == Admin::GLANCE as u64 })
}

fn holders(throttle: &ThrottleInfo) -> Cell {
    throttle.holders.map_or(Cell::new("-").toned(Tone::Quiet), Cell::new)
}

fn overrides(throttle: &ThrottleInfo) -> Option<Cell> {
    let is_overridden = throttle.overrides != ThrottleLimits::default();
    is_overridden.then(|| Cell::new(throttle.overrides).toned(Tone::Warning))
}

/// The busiest keys with their waiters. Those who gave no key have the empty one, which is left out.
fn busiest_keys(throttle: &ThrottleInfo) -> impl Iterator<Item = &(String, u64)> {
    throttle.busiest_keys.iter().filter(|(key, _)| !key.is_empty())
}

fn limits_json(limits: ThrottleLimits) -> Object {
    let rate = limits
        .rate
        .map(|(count, period)| Object::default().with("count", count).with("seconds", period.as_secs_f64()));
    Object::default()
        .with("at_once", limits.at_once)
        .with("at_once_per_key", limits.at_once_per_key)
        .with("rate", rate)
}

impl Tabular for ThrottleInfo {
    const COLUMNS: &[&str] =
        &["Type", "Name", "State", "Holders", "Waiters", "Oldest", "Limits", "Override", "Busiest keys"];
    const IS_TARGET: bool = true;

    fn cells(&self) -> Vec<Cell> {
        let keys: Vec<_> = busiest_keys(self)
            .take(KEYS_IN_A_ROW)
            .map(|(key, waiters)| format!("{} ({waiters})", text::shortened(key, KEY_CHARS_IN_A_ROW)))
            .collect();
        vec![
            Cell::type_of(&self.address),
            Cell::id(&self.address),
            state(self),
            holders(self),
            waiters(self),
            self.waiting_since.map(Cell::relative).unwrap_or_default(),
            Cell::new(self.limits),
            overrides(self).unwrap_or_default(),
            Cell::new(keys.join(", ")),
        ]
    }

    fn json(&self) -> Object {
        let keys = self
            .busiest_keys
            .iter()
            .map(|(key, waiters)| Object::default().with("key", key).with("waiters", waiters));
        Object::at(&self.address)
            .with("paused", self.paused)
            .with("limits", limits_json(self.limits))
            .with("overrides", limits_json(self.overrides))
            .with("holders", self.holders)
            .with("waiters", self.waiters)
            .with("waiting_since", self.waiting_since)
            .with("busiest_keys", keys.collect::<Vec<_>>())
    }
}

impl Listed for ThrottleInfo {
    const PLURAL: &str = "throttles";
    const FAMILIES: &[Family] = &[Family::Throttle];
    const FACETS: Facets = Facets::NONE;

    async fn page(
        admin: &Admin,
        filter: &Filter,
        after: Option<&Self>,
        limit: usize,
    ) -> Result<Vec<Self>, Error> {
        let mut throttles = admin.throttles().await?;
        throttles.retain(|throttle| filter.admits_untroubled(&throttle.address));
        throttles.retain(|throttle| after.is_none_or(|after| throttle.address > after.address));
        throttles.truncate(limit);
        Ok(throttles)
    }
}

impl Tabular for ThrottleHolder {
    const COLUMNS: &[&str] = &["Type", "Id", "Admitted", "Key"];

    fn cells(&self) -> Vec<Cell> {
        vec![Cell::type_of(&self.run), Cell::id(&self.run), Cell::relative(self.since), Cell::new(&self.key)]
    }

    fn json(&self) -> Object {
        Object::at(&self.run).with("key", &self.key).with("since", self.since)
    }
}

pub(super) fn fill(sheet: &mut Sheet, throttle: &ThrottleInfo) {
    let facts = [
        ("limits", Some(Cell::new(throttle.limits))),
        ("override", overrides(throttle)),
        ("holders", throttle.holders.map(Cell::new)),
        ("waiters", Some(waiters(throttle))),
        ("oldest waiter", throttle.waiting_since.map(Cell::moment)),
    ];
    sheet.facts.extend(facts.into_iter().filter_map(|(name, cell)| Some((name, cell?))));
    sheet.badge = state(throttle);
    let keys = busiest_keys(throttle).map(|(key, waiters)| vec![Cell::new(waiters), Cell::new(key)]);
    sheet.tables.push(Table::plain("Busiest keys", &["Waiters", "Key"], keys));
    sheet.tables.push(Table::of("Longest holders", &throttle.longest_holders));
}

pub(super) fn json(throttle: &ThrottleInfo) -> Object {
    throttle.json().with("longest_holders", json_of(&throttle.longest_holders))
}
