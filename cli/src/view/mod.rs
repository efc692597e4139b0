//! What an operator is shown, in a form that suits both a terminal and a page.

mod cell;
mod charts;
mod count;
mod detail;
mod entity;
mod key;
mod listing;
mod node;
mod offer;
mod overview;
mod plan;
mod projection;
mod repair;
mod run;
mod schedule;
mod space;
mod throttle;
mod timeline;

use redrive::{Address, Payload};

pub use self::cell::{Cell, Form, Tone};
pub use self::charts::Chart;
pub use self::count::{Count, Depth};
pub use self::detail::{Absent, Detail, heading_of};
pub use self::entity::EVENTS;
pub use self::listing::{Listed, Pages, Tabular};
pub use self::offer::{Offer, Seen, Wish, places_below};
pub use self::overview::{Overview, engine_state};
pub use self::plan::Node;
pub use self::repair::{STATES, answer_json, effects, without_address};
pub use self::run::children;
pub use self::schedule::address_of_timer;
pub use self::space::Space;
pub use self::timeline::{Bar, Timeline};
use crate::json;

#[derive(Default)]
pub struct Row {
    pub cells: Vec<Cell>,
    pub offers: Vec<Offer>,
    /// What has become of actions on it that were stored.
    pub notes: Vec<Cell>,
}

impl Row {
    /// What it is about.
    pub fn address(&self) -> Option<&Address> {
        self.cells.iter().find_map(|cell| cell.address.as_ref())
    }
}

#[derive(Default)]
pub struct Table {
    pub title: String,
    pub columns: Vec<&'static str>,
    pub rows: Vec<Row>,
    /// Whether it comes before a run's plan and history.
    pub is_urgent: bool,
    /// Whether its rows are oldest first, as suits a terminal. A page turns them round.
    pub is_log: bool,
    /// Whether each row is something that actions are aimed at.
    pub lists_targets: bool,
    /// Links to what it leaves out.
    pub more: Vec<Cell>,
}

impl Table {
    pub fn of<T: Tabular>(title: impl Into<String>, items: &[T]) -> Self {
        let rows = items
            .iter()
            .map(|item| Row { cells: item.cells(), offers: item.offers(), ..Row::default() })
            .collect();
        Self {
            title: title.into(),
            columns: T::COLUMNS.to_vec(),
            rows,
            lists_targets: T::IS_TARGET,
            ..Self::default()
        }
    }

    pub fn has_offers(&self) -> bool {
        self.rows.iter().any(|row| !row.offers.is_empty())
    }

    pub fn has_notes(&self) -> bool {
        self.rows.iter().any(|row| !row.notes.is_empty())
    }

    fn plain(title: &str, columns: &[&'static str], rows: impl Iterator<Item = Vec<Cell>>) -> Self {
        let rows = rows.map(|cells| Row { cells, ..Row::default() }).collect();
        Self { title: title.to_owned(), columns: columns.to_vec(), rows, ..Self::default() }
    }

    fn with_more(mut self, links: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        self.more.extend(links.into_iter().map(|(label, link)| Cell::new(label).linked(link)));
        self
    }
}

/// All that is shown of one thing.
#[derive(Default)]
pub struct Sheet {
    pub kind: Cell,
    pub title: Cell,
    pub badge: Cell,
    pub problem: Option<Cell>,
    pub facts: Vec<(&'static str, Cell)>,
    pub charts_title: String,
    pub charts: Vec<Chart>,
    pub timeline: Option<Timeline>,
    pub plan: Vec<Node>,
    pub history: Option<Table>,
    pub tables: Vec<Table>,
    /// Titles, and indented JSON.
    pub values: Vec<(String, String)>,
}

impl Sheet {
    fn add_value(&mut self, title: impl Into<String>, payload: &Payload) {
        self.values.push((title.into(), json::indented(json::payload(payload))));
    }
}

/// The title of a table that leaves out `earlier` rows.
fn title_of_latest(title: &str, earlier: u64) -> String {
    if earlier == 0 { title.to_owned() } else { format!("{title} ({earlier} earlier not shown)") }
}

/// The console's page called `page`, with a query.
pub fn link(page: &str, fields: &[(&str, &str)]) -> String {
    format!("{page}?{}", serde_urlencoded::to_string(fields).expect("pairs of texts make a query"))
}

/// Like [`link`], about `address`. Any id survives in a query, while a form's field would change its line ends.
pub fn link_about(page: &str, address: &Address, more: &[(&str, &str)]) -> String {
    let kind = address.kind();
    link(
        page,
        &[&[("family", kind.family().as_str()), ("type", kind.name()), ("id", address.id())], more].concat(),
    )
}
