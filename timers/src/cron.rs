//! Cron expressions in a time zone.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use redrive_core::{Error, Timestamp};
use serde::{Deserialize, Serialize};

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
const DAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
const FIELDS: [(&str, &str); 6] = [
    ("second", "0-59"),
    ("minute", "0-59"),
    ("hour", "0-23"),
    ("day of the month", "1-31 or L"),
    ("month", "1-12 or jan-dec"),
    ("day of the week", "0-7 or sun-sat"),
];

/// An expression and a zone, both in one spelling, so that equal schedules compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cron {
    pub(crate) expression: String,
    pub(crate) zone: String,
}

fn parse(expression: &str) -> Result<croner::Cron, croner::errors::CronError> {
    // With this rule `30 2,14 * * *` also names fixed times, which a clock change must not lose.
    CronParser::builder()
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .sloppy_ranges(true)
        .build()
        .parse(expression)
}

/// Lower case, single spaces, and numbers for names.
fn normalise(expression: &str) -> String {
    let mut text = expression
        .to_lowercase()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .replace(", ", ",")
        .replace(" ,", ",");
    text = match text.as_str() {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        other => other,
    }
    .to_owned();
    let mut fields: Vec<String> = text.split(' ').map(str::to_owned).collect();
    if let [.., month, day] = fields.as_mut_slice() {
        *month = each_part(&number_names(month, &MONTHS, 1), |part| unwrap_range(part, 1, 12));
        *day = each_part(&number_names(day, &DAYS, 0), |part| unwrap_range(&sunday_once(part), 0, 6));
    }
    fields.join(" ")
}

/// Replaces each word that is at least three letters of one of `names` by its number.
fn number_names(field: &str, names: &[&str], first: usize) -> String {
    let words = field.as_bytes().chunk_by(|a, b| a.is_ascii_alphabetic() == b.is_ascii_alphabetic());
    let numbered = words.map(|word| {
        match names.iter().position(|name| word.len() >= 3 && name.as_bytes().starts_with(word)) {
            Some(index) => (index + first).to_string(),
            None => String::from_utf8_lossy(word).into_owned(),
        }
    });
    numbered.collect()
}

fn each_part(list: &str, change: impl Fn(&str) -> String) -> String {
    list.split(',').map(change).collect::<Vec<_>>().join(",")
}

/// Splits a range that goes round the end of the week or the year, as `sat-mon` and `nov-feb` do.
fn unwrap_range(part: &str, first: u8, last: u8) -> String {
    match part.split_once('-').map(|(from, to)| (from.parse::<u8>(), to.parse::<u8>())) {
        Some((Ok(from), Ok(to))) if (first..from).contains(&to) && from <= last => {
            format!("{from}-{last},{first}-{to}")
        }
        _ => part.to_owned(),
    }
}

/// Sunday is 0 alone and at the start of a range, and 7 at the end of one.
fn sunday_once(part: &str) -> String {
    match part.split_once('-') {
        None if part == "7" => "0".to_owned(),
        Some(("7", last)) => format!("0-{last}"),
        Some((first, "0")) if first != "0" => format!("{first}-7"),
        _ => part.to_owned(),
    }
}

/// Names the first field that does not parse on its own.
fn fault(expression: &str) -> Option<String> {
    let fields: Vec<&str> = expression.split(' ').filter(|field| !field.is_empty()).collect();
    if !matches!(fields.len(), 5 | 6) {
        return Some(format!(
            "it has {} fields; give 5 (minute, hour, day of the month, month, day of the week), 6 \
             with seconds first, or one of @hourly, @daily, @weekly, @monthly and @yearly",
            fields.len()
        ));
    }
    (FIELDS.len() - fields.len()..).zip(fields).find_map(|(place, field)| {
        let mut alone = ["*"; 6];
        alone[place] = field;
        let (name, allowed) = FIELDS[place];
        parse(&alone.join(" "))
            .err()
            .map(|cause| format!("the {name} {field:?} is wrong ({cause}); use {allowed}"))
    })
}

impl Cron {
    pub(crate) fn new(expression: &str, zone: &str) -> Result<Self, Error> {
        let invalid = |reason| Error::invalid(format!("cron expression {expression:?}"), reason);
        let normal = normalise(expression);
        if let Some(reason) = fault(&normal) {
            return Err(invalid(reason));
        }
        let name = zone.split_whitespace().collect::<Vec<_>>().join("_");
        let found = TimeZone::get(&name).ok().and_then(|found| found.iana_name().map(str::to_owned));
        let unknown = || {
            Error::invalid(
                format!("time zone {zone:?}"),
                "use an IANA name, such as \"Europe/Berlin\" or \"UTC\"",
            )
        };
        let cron = Self { expression: normal, zone: found.ok_or_else(unknown)? };
        match cron.calendar()?.next_after(Timestamp::default()) {
            Some(_) => Ok(cron),
            None => Err(invalid(
                "it can never fire, because none of its months has that day of the month".to_owned(),
            )),
        }
    }

    pub(crate) fn calendar(&self) -> Result<Calendar, Error> {
        Ok(Calendar {
            pattern: parse(&self.expression)
                .map_err(|cause| Error::invalid(format!("cron expression {:?}", self.expression), cause))?,
            zone: TimeZone::get(&self.zone)
                .map_err(|cause| Error::invalid(format!("time zone {:?}", self.zone), cause))?,
        })
    }
}

/// A parsed [`Cron`].
pub(crate) struct Calendar {
    pattern: croner::Cron,
    zone: TimeZone,
}

impl Calendar {
    /// `time` in the zone, without its fraction of a second, since ticks have none.
    fn zoned(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(
            jiff::Timestamp::from_second(time.unix_micros().div_euclid(1_000_000))
                .ok()?
                .to_zoned_datetime(self.zone.clone()),
        )
    }

    pub(crate) fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let next = self.pattern.find_next_occurrence(&self.zoned(time)?, false).ok()?;
        Some(Timestamp::from_unix_micros(next.timestamp().as_microsecond()))
    }
}
