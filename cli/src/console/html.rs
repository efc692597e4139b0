//! The templates, which escape everything that they are given, and the links between pages.

use askama::Template;
use redrive::admin::{Action, Place};
use redrive::{Address, Family};
use serde::{Deserialize, Serialize};

use crate::view::{Cell, Deed, Form, Node, Sheet, Tone};
use crate::{json, text};

/// The links and the titles of the pages in the menu.
pub(super) const MENU: [(&str, &str); 10] = [
    ("./", "Overview"),
    ("runs", "Runs"),
    ("entities", "Entities"),
    ("timers", "Timers"),
    ("schedules", "Schedules"),
    ("messages", "Messages"),
    ("keys", "Keys"),
    ("projections", "Projections"),
    ("throttles", "Throttles"),
    ("actions", "Actions"),
];

#[derive(Default, Template)]
#[template(path = "page.html", whitespace = "minimize")]
pub(super) struct Page {
    pub store: Cell,
    pub engine: Cell,
    pub read_only: bool,
    /// The link of the menu's entry under which this belongs.
    pub section: String,
    pub search: String,
    pub sheet: Sheet,
    pub offers: Vec<Deed>,
    /// Where in a run its Retry and its Skip act.
    pub places: Vec<Place>,
    pub tiles: Vec<Tile>,
    pub tabs: Vec<Link>,
    pub pager: Vec<Link>,
    /// What to say if no table has a row.
    pub if_empty: String,
}

pub(super) struct Tile {
    pub label: Cell,
    pub count: u64,
    pub href: String,
}

pub(super) struct Link {
    pub label: String,
    pub href: String,
    pub current: bool,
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

/// An address in a query, where any id survives. A form's field would change its line ends.
#[derive(Serialize, Deserialize)]
pub(super) struct Target {
    family: Family,
    r#type: String,
    id: String,
}

impl Target {
    pub fn address(&self) -> Address {
        Address::new(self.family, &self.r#type, &self.id)
    }
}

pub(super) fn query(fields: impl Serialize) -> String {
    serde_urlencoded::to_string(fields).expect("the console's queries are flat")
}

fn query_of(address: &Address) -> String {
    let (kind, id) = (address.kind(), address.id().to_owned());
    query(Target { family: kind.family(), r#type: kind.name().to_owned(), id })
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

/// A button, and what its dialog says.
struct Button {
    label: String,
    question: String,
    consequence: &'static str,
    href: String,
    class: &'static str,
    takes_value: bool,
}

fn button((address, action): &Deed, places: &[Place]) -> Button {
    let on_run = address.kind().family() == Family::Saga;
    let on_key = address.kind().family() == Family::Signal;
    let (label, class, consequence) = match action {
        Action::Retry if on_key => {
            ("Retry", "primary", "Its overdue values go to the application's handler.")
        }
        Action::Signal { .. } if on_key => ("Signal", "", "The key keeps the value until a wait claims it."),
        Action::Forget if on_key => ("Forget oldest", "risky", "Its oldest value is removed for good."),
        Action::Retry => ("Retry", "primary", "It is tried again now. A step gets the same idempotency key."),
        Action::Skip => {
            ("Skip", "risky", "The run goes on as if the step or undo had succeeded, with no output.")
        }
        Action::Cancel if on_run => ("Cancel", "risky", "Every step that it has done is undone."),
        Action::Cancel | Action::CancelTimer(_) => {
            ("Cancel", "risky", "The timer is removed, and never fires.")
        }
        Action::Pause => ("Pause", "", "Nothing new starts until it is resumed."),
        Action::Resume => ("Resume", "primary", "It goes on from where it was paused."),
        Action::Signal { .. } | Action::KeyedSignal { .. } => {
            ("Signal", "", "The run keeps the value until its plan takes it.")
        }
        Action::Forget => ("Forget", "risky", "The run, its history and its children are removed for good."),
        Action::Interrupt => (
            "Interrupt",
            "risky",
            "Its overdue attempts end with an unknown outcome. If none is overdue, all in flight do.",
        ),
        Action::Rebuild => {
            ("Rebuild", "risky", "It starts again from the first event, with its view emptied.")
        }
        Action::Erase => ("Erase", "risky", "Its events, snapshots and timers are removed for good."),
        Action::FireTimer(_) if on_run => ("Fire now", "", "Its sleep ends, or its deadline passes, now."),
        Action::FireTimer(_) => ("Fire now", "", "It fires now. A recurring one also keeps its schedule."),
        Action::ClearOverride => ("Clear override", "", "The application's own limits hold again."),
        Action::RetryMessage(_) => ("Retry", "", "The message is delivered again now."),
        _ => ("Discard", "risky", "The message is removed for good, and whoever asked gets a refusal."),
    };
    let label = match action {
        Action::Signal { name, .. } => format!("{label} {}", text::visible(name)),
        Action::KeyedSignal { name, key, .. } => text::visible(&format!("{label} {name} for {key}")),
        _ => label.to_owned(),
    };
    let mut question = format!("{label}: {} {}", address.kind().name(), address.id());
    let mut href = format!("act?{}&{}", query_of(address), query([("action", json::line(action))]));
    if on_run && matches!(action, Action::Retry | Action::Skip) {
        question += &format!(", at {}", Vec::from_iter(places.iter().map(Place::to_string)).join(", "));
        href += &format!("&{}", query([("places", json::line(places))]));
    }
    Button {
        question: text::visible(&question),
        href,
        takes_value: matches!(action, Action::Signal { .. } | Action::KeyedSignal { .. }),
        label,
        consequence,
        class,
    }
}
