//! What an operator is shown, in a form that suits both a terminal and a page.

mod detail;
mod key;
mod listing;
mod node;
mod overview;
mod plan;
mod repair;
mod run;
mod space;
mod throttle;

use redrive::admin::Action;
use redrive::{Address, Payload, Status, Timestamp};

pub use self::detail::{Detail, EVENTS};
pub use self::listing::{Listed, Pages, Tabular, address_of_timer};
pub use self::overview::{Overview, engine_state};
pub use self::plan::Node;
pub use self::repair::{STATES, answer_json, effects};
pub use self::space::Space;
use crate::{json, text};

/// How much of an error or a value a table's cell shows.
const CELL_CHARS: usize = 300;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Quiet,
    Good,
    Busy,
    Warning,
    Bad,
}

/// What sort of text a cell holds, where a page can set them apart.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Words,
    State,
    Code,
}

/// A piece of text on one line, with nothing in it that a terminal would obey.
#[derive(Clone, Default)]
pub struct Cell {
    text: String,
    pub tone: Tone,
    /// What it names, for a link.
    pub address: Option<Address>,
    /// The instant that it tells of.
    pub time: Option<Timestamp>,
    pub form: Form,
}

impl Cell {
    pub fn new(text: impl ToString) -> Self {
        Self { text: text::visible(&text.to_string()), ..Self::default() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }

    fn brief(text: Option<&str>) -> Self {
        Self::new(text::shortened(text.unwrap_or_default(), CELL_CHARS))
    }

    fn state(name: impl ToString, tone: Tone) -> Self {
        Self { form: Form::State, tone, ..Self::new(name) }
    }

    pub fn status(status: Status) -> Self {
        let tone = match status {
            Status::Completed => Tone::Good,
            Status::Running | Status::Waiting => Tone::Busy,
            Status::Compensating | Status::Paused => Tone::Warning,
            Status::Stuck | Status::Blocked => Tone::Bad,
            _ => Tone::Quiet,
        };
        Self::state(status, tone)
    }

    /// The status of one run, with its pause if that is not the status.
    fn status_of_run(status: Status, paused: bool) -> Self {
        let cell = Self::status(status);
        if paused && status != Status::Paused {
            Self::state(format!("{status}, paused"), cell.tone)
        } else {
            cell
        }
    }

    fn type_of(address: &Address) -> Self {
        Self::new(address.kind().name())
    }

    fn id(address: &Address) -> Self {
        Self { address: Some(address.clone()), ..Self::new(address.id()) }
    }

    fn address(address: &Address) -> Self {
        // A timer's target has no id where each tick makes one up.
        let linked = Some(address.clone()).filter(|address| !address.id().is_empty());
        Self {
            address: linked,
            ..Self::new(format!("{} {}", address.kind().name(), address.id()).trim_end())
        }
    }

    fn relative(time: Timestamp) -> Self {
        Self { time: Some(time), ..Self::new(text::relative(time)) }
    }

    fn instant(time: Timestamp) -> Self {
        Self { time: Some(time), tone: Tone::Quiet, ..Self::new(text::instant(time)) }
    }

    fn moment(time: Timestamp) -> Self {
        Self::new(format!("{} ({})", text::instant(time), text::relative(time)))
    }

    fn payload(payload: Option<&Payload>) -> Self {
        let json = payload.map(|payload| json::line(json::payload(payload)));
        Self { form: Form::Code, ..Self::brief(json.as_deref()) }
    }
}

/// An action, and what it is aimed at.
pub type Deed = (Address, Action);

pub struct Row {
    pub cells: Vec<Cell>,
    pub offers: Vec<Deed>,
}

pub struct Table {
    pub title: String,
    pub columns: Vec<&'static str>,
    pub rows: Vec<Row>,
}

impl Table {
    pub fn of<T: Tabular>(title: impl Into<String>, items: &[T]) -> Self {
        let rows = items.iter().map(|item| Row { cells: item.cells(), offers: item.offers() }).collect();
        Self { title: title.into(), columns: T::COLUMNS.to_vec(), rows }
    }

    pub fn has_offers(&self) -> bool {
        self.rows.iter().any(|row| !row.offers.is_empty())
    }

    fn plain(title: &str, columns: &[&'static str], rows: impl Iterator<Item = Vec<Cell>>) -> Self {
        Self {
            title: title.to_owned(),
            columns: columns.to_vec(),
            rows: rows.map(|cells| Row { cells, offers: Vec::new() }).collect(),
        }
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
