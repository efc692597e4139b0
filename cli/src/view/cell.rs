//! One piece of text, with its tone and what it leads to.

use redrive::internal::core::sealed::PLACEHOLDER;
use redrive::{Address, Codec, Payload, Status, Timestamp};

use super::Count;
use crate::{json, text};

/// How much of an error or a value a table's cell shows.
const CELL_CHARS: usize = 300;
/// How much it can be unfolded to. A page has up to a thousand, and a value can have megabytes.
const UNFOLDED_CHARS: usize = 50_000;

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
    /// All of it, if `text` is only its beginning.
    whole: Option<String>,
    pub tone: Tone,
    /// What it names, for a link.
    pub address: Option<Address>,
    /// The page that it leads to, if it names nothing.
    pub link: Option<String>,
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

    pub fn is_folded(&self) -> bool {
        self.whole.is_some()
    }

    pub fn whole_text(&self) -> &str {
        self.whole.as_deref().unwrap_or(&self.text)
    }

    pub fn unfold(&mut self) {
        if let Some(whole) = self.whole.take() {
            self.text = whole;
        }
    }

    pub fn linked(self, link: String) -> Self {
        Self { link: Some(link), ..self }
    }

    pub fn count(count: Count, link: String) -> Self {
        if count.is_none() { Self::new(0).toned(Tone::Quiet) } else { Self::new(count).linked(link) }
    }

    pub fn brief(text: Option<&str>) -> Self {
        let text = text.unwrap_or_default();
        let is_longer = |chars| text.chars().nth(chars).is_some();
        let rest = if is_longer(UNFOLDED_CHARS) { " (the command's --json has the rest)" } else { "" };
        let whole =
            is_longer(CELL_CHARS).then(|| text::visible(&text::shortened(text, UNFOLDED_CHARS)) + rest);
        Self { whole, ..Self::new(text::shortened(text, CELL_CHARS)) }
    }

    pub fn state(name: impl ToString, tone: Tone) -> Self {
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
    pub fn status_of_run(status: Status, paused: bool) -> Self {
        let cell = Self::status(status);
        if paused && status != Status::Paused {
            Self::state(format!("{status}, paused"), cell.tone)
        } else {
            cell
        }
    }

    pub fn type_of(address: &Address) -> Self {
        Self::new(address.kind().name())
    }

    pub fn id(address: &Address) -> Self {
        Self { address: Some(address.clone()), ..Self::new(address.id()) }
    }

    pub fn address(address: &Address) -> Self {
        // A timer's target has no id where each tick makes one up.
        let linked = Some(address.clone()).filter(|address| !address.id().is_empty());
        Self {
            address: linked,
            ..Self::new(format!("{} {}", address.kind().name(), address.id()).trim_end())
        }
    }

    pub fn relative(time: Timestamp) -> Self {
        Self { time: Some(time), ..Self::new(text::relative(time)) }
    }

    pub fn instant(time: Timestamp) -> Self {
        Self { time: Some(time), tone: Tone::Quiet, ..Self::new(text::instant(time)) }
    }

    pub fn moment(time: Timestamp) -> Self {
        Self::new(format!("{} ({})", text::instant(time), text::relative(time)))
    }

    pub fn payload(payload: Option<&Payload>) -> Self {
        if payload.is_some_and(|payload| payload.codec() == Codec::Sealed) {
            return Self::new(PLACEHOLDER).toned(Tone::Quiet);
        }
        let json = payload.map(|payload| json::line(json::payload(payload)));
        Self { form: Form::Code, ..Self::brief(json.as_deref()) }
    }
}
