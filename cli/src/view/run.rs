//! The sheet and the JSON of one run.

use redrive::admin::{HistoryEntry, NodeState, RunDetail};
use redrive::internal::saga::MOST_LISTED;
use redrive::{Address, Family, Heartbeat};

use super::listing::json_of;
use super::repair::instance;
use super::{Cell, Sheet, Table, Tabular, Tone, link_about, plan, timeline, title_of_latest};
use crate::json::{self, Object};
use crate::text;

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

/// The node of `entry`, with its item and its turn.
pub(super) fn node(entry: &HistoryEntry) -> Cell {
    let name =
        format!("{} {}", entry.node.as_deref().unwrap_or_default(), instance(&entry.item, &entry.turn));
    Cell::brief(Some(name.trim_end()))
}

impl Tabular for HistoryEntry {
    const COLUMNS: &[&str] = &["Time", "Event", "Node", "Took", "Detail", "Value"];

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::instant(self.time),
            event(self.event),
            node(self),
            Cell::new(self.took.map(text::roughly).unwrap_or_default()).toned(Tone::Quiet),
            match (&self.detail, &self.child) {
                (None, Some(child)) => Cell::address(child),
                (detail, _) => Cell::brief(detail.as_deref()),
            },
            // A step that returns nothing has this as its output.
            Cell::payload(self.value.as_ref().filter(|value| value.bytes() != b"null")),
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
            .with("item", &self.item)
            .with("turn", &self.turn)
            .with("took_seconds", self.took.map(|took| took.as_secs_f64()))
            .with("value", self.value.as_ref().map(json::payload))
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

pub fn children<'a>(title: &str, children: impl Iterator<Item = &'a Address>) -> Table {
    Table::plain(title, &["Type", "Id"], children.map(|child| vec![Cell::type_of(child), Cell::id(child)]))
}

/// Those that need an operator come first.
fn places(run: &RunDetail) -> Table {
    let mut places = run.places.clone();
    places.sort_by_key(|place| std::cmp::Reverse(place.state));
    let is_urgent = places.first().is_some_and(|place| {
        place.state == Some(NodeState::Stuck)
            && (place.child.is_some() || !instance(&place.item, &place.turn).is_empty())
    });
    Table { is_urgent, ..Table::of("Places", &places) }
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
    sheet.plan = plan::tree(run);
    sheet.timeline = timeline::of(run);
    let history = Table::of(title_of_latest("History", run.earlier_history), &run.history);
    let whole = (run.earlier_history > 0).then(|| ("All of it", link_about("history", &run.address, &[])));
    sheet.history = Some(Table { is_log: true, ..history }.with_more(whole));
    sheet.tables.push(places(run));
    let terms = run.terms.iter().map(|(index, term)| vec![Cell::new(index), Cell::new(term)]);
    sheet.tables.push(Table::plain("Terms", &["Index", "Term"], terms));
    sheet.tables.push(Table::of("Heartbeats", &run.heartbeats));
    let keys = awaited(run, Family::Signal).map(|key| vec![Cell::type_of(key), Cell::id(key)]);
    sheet.tables.push(Table::plain("Awaited keys", &["Signal", "Key"], keys));
    let all = (run.children.len() == MOST_LISTED)
        .then(|| ("All of them", link_about("children", &run.address, &[])));
    let title = if all.is_some() { "Children (the first 1,000)" } else { "Children" };
    sheet.tables.push(children(title, run.children.iter()).with_more(all));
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
