//! The templates, which escape everything that they are given.

use askama::Template;
use axum::http::StatusCode;
use redrive::Address;

use super::button::Button;
use super::choice::{Choice, Order};
use crate::select::Facets;
use crate::view::{Bar, Cell, Count, Form, Node, Row, Sheet, Table, Tone, link_about};

/// How many rows a listing has on a page.
pub(super) const ROWS: usize = 100;

/// The links and the titles of the pages in the menu.
pub(super) const MENU: [(&str, &str); 11] = [
    ("./", "Overview"),
    ("runs", "Runs"),
    ("entities", "Entities"),
    ("timers", "Timers"),
    ("schedules", "Schedules"),
    ("messages", "Messages"),
    ("keys", "Keys"),
    ("projections", "Projections"),
    ("throttles", "Throttles"),
    ("nodes", "Nodes"),
    ("actions", "Actions"),
];

#[derive(Default, Template)]
#[template(path = "page.html", whitespace = "minimize")]
pub(super) struct Page {
    pub status: StatusCode,
    /// The path of the overview.
    pub root: String,
    pub store: Cell,
    pub engine: Cell,
    /// What stays in view, wherever the page is scrolled.
    pub warning: String,
    pub read_only: bool,
    /// Whether it is too costly to update by itself.
    pub is_still: bool,
    /// The link of the menu's entry under which this belongs.
    pub section: &'static str,
    pub search: String,
    pub sheet: Sheet,
    pub buttons: Vec<Button>,
    pub in_bulk: Vec<Button>,
    pub tiles: Vec<Tile>,
    pub tabs: Vec<Link>,
    pub form: Option<FilterForm>,
    pub notes: Vec<Cell>,
    pub pager: Vec<Link>,
    /// What to say if no table has a row.
    pub if_empty: String,
}

impl Page {
    fn tables(&self, is_urgent: bool) -> impl Iterator<Item = &Table> {
        self.sheet.tables.iter().filter(move |table| table.is_urgent == is_urgent && !table.rows.is_empty())
    }

    fn is_empty(&self) -> bool {
        self.sheet.tables.iter().all(|table| table.rows.is_empty())
    }

    /// Whether it is about one thing, so that each part is kept short and the others stay within reach.
    fn is_detail(&self) -> bool {
        self.sheet.tables.len() > 1 && !self.sheet.kind.text().is_empty()
    }

    /// The names of its parts, to jump to.
    fn parts(&self) -> Vec<&str> {
        let sheet = &self.sheet;
        let drawn = sheet
            .history
            .iter()
            .map(|history| &history.title)
            .chain(sheet.timeline.iter().map(|timeline| &timeline.title));
        let titles = drawn
            .chain(sheet.values.iter().map(|(title, _)| title))
            .chain(self.tables(false).map(|table| &table.title));
        let parts = Vec::from_iter(titles.map(|title| name_of(title)));
        if self.is_detail() && parts.len() > 2 { parts } else { Vec::new() }
    }
}

pub(super) struct Tile {
    pub label: Cell,
    pub count: Count,
    pub href: String,
}

pub(super) struct Link {
    pub label: String,
    pub href: String,
    pub current: bool,
}

pub(super) struct FilterForm {
    pub choice: Choice,
    /// Each type's name, and whether it is the chosen one.
    pub types: Vec<(String, bool)>,
    pub facets: Facets,
}

/// The links to the pages on either side of `page`.
pub(super) fn pager(page: u16, has_next: bool, link: impl Fn(u16) -> String) -> Vec<Link> {
    let sides = [("Previous", page.checked_sub(1)), ("Next", page.checked_add(1).filter(|_| has_next))];
    let link = |(label, page): (&str, Option<u16>)| {
        Some(Link { label: label.to_owned(), href: link(page?), current: false })
    };
    sides.into_iter().filter_map(link).collect()
}

#[derive(Template)]
#[template(path = "plan.html", whitespace = "minimize")]
struct Plan<'a> {
    nodes: &'a [Node],
    forks: bool,
}

fn plan(nodes: &[Node]) -> Plan<'_> {
    Plan { nodes, forks: false }
}

fn inside(node: &Node) -> Plan<'_> {
    Plan { nodes: &node.children, forks: node.forks }
}

fn page_of(address: &Address) -> String {
    link_about("show", address, &[])
}

/// A title without the figures in brackets, which change.
fn name_of(title: &str) -> &str {
    title.split(" (").next().unwrap_or_default()
}

/// The id of the part with this title.
fn anchor(title: &str) -> String {
    format!("part-{}", name_of(title).to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
}

/// The rows as a page has them, each with a key that it keeps while a refresh shifts the others.
fn keyed_rows(table: &Table) -> Vec<(u32, &Row)> {
    let key = |row: &Row| {
        let cells = table.columns.iter().zip(&row.cells);
        let naming = cells.filter(|(column, _)| {
            [
                "Type", "Id", "Name", "Signal", "Key", "Timer", "Number", "Node", "Item", "Turn", "Time",
                "Event",
            ]
            .contains(column)
        });
        crc32fast::hash(Vec::from_iter(naming.map(|(_, cell)| cell.text())).join("\n").as_bytes())
    };
    let mut rows = Vec::from_iter(table.rows.iter().map(|row| (key(row), row)));
    if table.is_log {
        rows.reverse();
    }
    rows
}

/// Where a bar of a timeline begins, and its width, in hundredths. The shortest still shows.
fn extent(bar: &Bar) -> (String, String) {
    (format!("{:.1}", bar.start * 99.3), format!("{:.1}", ((bar.end - bar.start) * 99.3).max(0.7)))
}

/// The height of a chart's bar, in hundredths. The lowest that is not nothing still shows.
fn height(fraction: &f64) -> u8 {
    if *fraction > 0.0 { (fraction * 100.0).max(4.0) as u8 } else { 0 }
}

fn tone(tone: &Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Strong => "strong",
        Tone::Quiet => "quiet",
        Tone::Good => "good",
        Tone::Busy => "busy",
        Tone::Warning => "warning",
        Tone::Bad => "bad",
    }
}
