//! One field of a cron expression, counted out into its values.
//!
//! The cron library gives a range or a step another meaning than the list of its values, so it is
//! only ever shown the list. What is no number, range or step, such as `15w`, is left for it to judge.

use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    Second,
    Minute,
    Hour,
    Day,
    Month,
    Weekday,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];

/// One entry of a field's list, in its parts: `span/step#nth`.
struct Entry<'a> {
    span: &'a str,
    step: Option<&'a str>,
    /// Empty, or with its `#`.
    nth: &'a str,
}

impl<'a> Entry<'a> {
    fn of(text: &'a str) -> Self {
        let (rest, nth) = text.split_at(text.find('#').unwrap_or(text.len()));
        match rest.split_once('/') {
            Some(("", step)) => Self { span: "*", step: Some(step), nth },
            Some((span, step)) => Self { span, step: Some(step), nth },
            None => Self { span: rest, step: None, nth },
        }
    }
}

impl Field {
    pub(crate) const ALL: [Self; 6] =
        [Self::Second, Self::Minute, Self::Hour, Self::Day, Self::Month, Self::Weekday];

    /// Each of five or six texts, with its field.
    pub(crate) fn each<T>(texts: &[T]) -> impl Iterator<Item = (Self, &T)> {
        Self::ALL.into_iter().skip(Self::ALL.len().saturating_sub(texts.len())).zip(texts)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day of the month",
            Self::Month => "month",
            Self::Weekday => "day of the week",
        }
    }

    /// What to write in it.
    pub(crate) fn hint(self) -> &'static str {
        match self {
            Self::Second | Self::Minute => "0-59, with ranges from low to high",
            Self::Hour => "0-23, with ranges from low to high",
            Self::Day => "1-31 or L, with ranges from low to high",
            Self::Month => "1-12 or jan-dec",
            Self::Weekday => "0-7 or sun-sat",
        }
    }

    fn lowest(self) -> u16 {
        if matches!(self, Self::Day | Self::Month) { 1 } else { 0 }
    }

    /// How many different values it has.
    fn width(self) -> u16 {
        match self {
            Self::Second | Self::Minute => 60,
            Self::Hour => 24,
            Self::Day => 31,
            Self::Month => 12,
            Self::Weekday => 7,
        }
    }

    fn highest(self) -> u16 {
        // Sunday is also 7.
        if self == Self::Weekday { 7 } else { self.lowest() + self.width() - 1 }
    }

    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Month => &MONTHS,
            Self::Weekday => &WEEKDAYS,
            _ => &[],
        }
    }

    /// `text` in lower case, with a number for each word that is at least three letters of a name.
    pub(crate) fn numbered(self, text: &str) -> String {
        let text = text.to_lowercase();
        let words = text.as_bytes().chunk_by(|a, b| a.is_ascii_alphabetic() == b.is_ascii_alphabetic());
        let numbered = words.map(|word| {
            let is_short_for = |name: &&str| word.len() >= 3 && name.as_bytes().starts_with(word);
            match self.names().iter().position(is_short_for) {
                Some(index) => (index + usize::from(self.lowest())).to_string(),
                None => String::from_utf8_lossy(word).into_owned(),
            }
        });
        numbered.collect()
    }

    /// A [`numbered`](Self::numbered) field as a sorted list of its values. A wildcard stays where
    /// it means more than they do.
    pub(crate) fn expand(self, text: &str) -> String {
        let is_day = matches!(self, Self::Day | Self::Weekday);
        let text = if is_day { text.replace('?', "*") } else { text.to_owned() };
        let (both_days, list) = match text.strip_prefix('+') {
            Some(list) if self == Self::Weekday => ("+", list),
            _ => ("", &*text),
        };
        let mut entries = BTreeSet::new();
        for (place, written) in list.split(',').enumerate() {
            let entry = Entry::of(written);
            let follows_real_hours = matches!(self, Self::Minute | Self::Hour) && entry.span == "*";
            let defers_to_other_day = is_day && place == 0 && written == "*";
            match self.values(&entry) {
                Some(values) if !follows_real_hours && !defers_to_other_day => {
                    entries.extend(values.map(|value| format!("{value}{}", entry.nth)));
                }
                _ => entries.extend([written.to_owned()]),
            }
        }
        format!("{both_days}{}", Vec::from_iter(entries).join(","))
    }

    fn values(self, entry: &Entry<'_>) -> Option<impl Iterator<Item = u16>> {
        let (lowest, highest, width) = (self.lowest(), self.highest(), self.width());
        // The months and the week go round, as in `nov-feb` and `sat-mon`.
        let goes_round = !self.names().is_empty();
        let number = |text: &str| text.parse().ok().filter(|value| (lowest..=highest).contains(value));
        let (from, to) = match entry.span.split_once('-') {
            None if entry.span == "*" => (lowest, highest),
            None if entry.span.starts_with('+') => return None,
            None if entry.step.is_some() => (number(entry.span)?, highest),
            None => (number(entry.span)?, number(entry.span)?),
            Some((from, to)) => match (number(from)?, number(to)?) {
                (from, to) if from <= to => (from, to),
                (from, to) if goes_round => (from, to + width),
                _ => return None,
            },
        };
        let step: u16 = entry.step.map_or(Some(1), |step| step.parse().ok().filter(|step| *step > 0))?;
        Some((from..=to).step_by(step.into()).map(move |value| (value - lowest) % width + lowest))
    }

    /// Whether a step in `text` is more than the field can count.
    pub(crate) fn has_wide_step(self, text: &str) -> bool {
        let mut steps = text.split(',').filter_map(|entry| Entry::of(entry).step?.parse::<u16>().ok());
        steps.any(|step| step > self.width())
    }
}

/// Whether a value in `text` is given as a number, and not by its name. Steps do not count.
pub(crate) fn has_number(text: &str) -> bool {
    text.split(',').any(|entry| Entry::of(entry).span.contains(|letter: char| letter.is_ascii_digit()))
}
