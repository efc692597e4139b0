//! The sheet and the JSON of one run.

use redrive::admin::{HistoryEntry, RunDetail};
use redrive::{Address, Family, Heartbeat};

use super::listing::json_of;
use super::{Cell, Sheet, Table, Tabular, Tone, plan, title_of_latest};
use crate::json::{self, Object};

pub(super) fn event(name: &str) -> Cell {
    let tone = match name {
        "confirmed" | "completed" | "passed" | "signal taken" | "request accepted" | "race won"
        | "unblocked" => Tone::Good,
        "failed" | "stuck" | "child stuck" | "blocked" | "overdue" => Tone::Bad,
        "attempt failed"
        | "undo attempt failed"
        | "signal refused"
        | "signal unread"
        | "signal given back"
        | "branch failed"
        | "branch undone"
        | "undoing held up"
        | "interrupted"
        | "cannot migrate"
        | "compensating"
        | "undone"
        | "compensated" => Tone::Warning,
        "operator" | "skipped" | "undo skipped" | "amended" | "new key" | "rewinding" | "rewound"
        | "migrated" => Tone::Busy,
        _ => Tone::Plain,
    };
    Cell::new(name).toned(tone)
}

impl Tabular for HistoryEntry {
    const COLUMNS: &[&str] = &["Time", "Event", "Node", "Detail"];

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::instant(self.time),
            event(self.event),
            Cell::brief(self.node.as_deref()),
            match (&self.detail, &self.child) {
                (None, Some(child)) => Cell::address(child),
                (detail, _) => Cell::brief(detail.as_deref()),
            },
        ]
    }

    fn json(&self) -> Object {
        Object::default()
            .with("sequence", self.sequence)
            .with("time", self.time)
            .with("event", self.event)
            .with("node", &self.node)
            .with("detail", &self.detail)
            .with("child", self.child.as_ref().map(Object::at))
    }
}

impl Tabular for Heartbeat {
    const COLUMNS: &[&str] = &["Step", "Stored", "Value"];

    fn cells(&self) -> Vec<Cell> {
        vec![Cell::new(&self.step), Cell::relative(self.time), Cell::payload(Some(&self.value))]
    }

    fn json(&self) -> Object {
        Object::default()
            .with("step", &self.step)
            .with("time", self.time)
            .with("value", json::payload(&self.value))
    }
}

pub(super) fn awaited(run: &RunDetail, family: Family) -> impl Iterator<Item = &Address> {
    run.waiting_for.iter().filter(move |address| address.kind().family() == family)
}

pub(super) fn fill(sheet: &mut Sheet, run: &RunDetail) {
    let list = |items: &[String]| (!items.is_empty()).then(|| Cell::new(items.join(", ")));
    let unread: Vec<_> = run.unread_signals.iter().map(|(name, count)| format!("{name} ({count})")).collect();
    let facts = [
        ("started", Some(Cell::moment(run.started))),
        ("updated", Some(Cell::moment(run.updated))),
        ("undone because", run.trigger.as_ref().map(Cell::new)),
        ("not undone", list(&run.not_undone)),
        ("parent", run.parent.as_ref().map(Cell::address)),
        ("restarts", (run.restarts > 0).then(|| Cell::new(run.restarts))),
        ("unread signals", list(&unread)),
    ];
    sheet.facts.extend(facts.into_iter().filter_map(|(name, cell)| Some((name, cell?))));
    sheet.facts.extend(awaited(run, Family::Throttle).map(|throttle| ("waits for", Cell::address(throttle))));
    sheet.badge = Cell::status_of_run(run.status, run.paused);
    sheet.problem = run.problem.as_ref().map(|problem| Cell::new(problem).toned(Tone::Bad));
    sheet.plan = plan::tree(&run.plan);
    sheet.history = Some(Table::of(title_of_latest("History", run.earlier_history), &run.history));
    sheet.tables.push(Table::of("Places", &run.places));
    let terms = run.terms.iter().map(|(index, term)| vec![Cell::new(index), Cell::new(term)]);
    sheet.tables.push(Table::plain("Terms", &["Index", "Term"], terms));
    sheet.tables.push(Table::of("Heartbeats", &run.heartbeats));
    let keys = awaited(run, Family::Signal).map(|key| vec![Cell::type_of(key), Cell::id(key)]);
    sheet.tables.push(Table::plain("Awaited keys", &["Signal", "Key"], keys));
    let children = run.children.iter().map(|child| vec![Cell::type_of(child), Cell::id(child)]);
    sheet.tables.push(Table::plain("Children", &["Type", "Id"], children));
    sheet.add_value("Data", &run.data);
    if run.input != run.data {
        sheet.add_value("Input", &run.input);
    }
}

pub(super) fn json(run: &RunDetail) -> Object {
    let unread = run
        .unread_signals
        .iter()
        .map(|(name, count)| Object::default().with("name", name).with("count", count));
    let terms =
        run.terms.iter().map(|(index, term)| Object::default().with("index", index).with("term", term));
    Object::at(&run.address)
        .with("status", run.status)
        .with("paused", run.paused)
        .with("problem", &run.problem)
        .with("started", run.started)
        .with("updated", run.updated)
        .with("trigger", run.trigger.as_ref().map(ToString::to_string))
        .with("not_undone", &run.not_undone)
        .with("restarts", run.restarts)
        .with("parent", run.parent.as_ref().map(Object::at))
        .with("children", run.children.iter().map(Object::at).collect::<Vec<_>>())
        .with("waiting_for", run.waiting_for.iter().map(Object::at).collect::<Vec<_>>())
        .with("places", json_of(&run.places))
        .with("terms", terms.collect::<Vec<_>>())
        .with("heartbeats", json_of(&run.heartbeats))
        .with("signals", &run.signals)
        .with("unread_signals", unread.collect::<Vec<_>>())
        .with("input", json::payload(&run.input))
        .with("data", json::payload(&run.data))
        .with("plan", run.plan.iter().map(plan::json).collect::<Vec<_>>())
        .with("history", json_of(&run.history))
        .with("earlier_history", run.earlier_history)
}
