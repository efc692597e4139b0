//! Cron expressions in a time zone.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use redrive_core::{Error, Timestamp};
use serde::{Deserialize, Serialize};

use crate::cron_field::{Field, has_number};

/// An expression, in lower case with numbers for names, and a zone.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub(crate) struct Cron {
    pub(crate) expression: String,
    pub(crate) zone: String,
}

/// By meaning, so that a timer keeps its place under another spelling.
impl PartialEq for Cron {
    fn eq(&self, other: &Self) -> bool {
        self.zone == other.zone && self.expanded() == other.expanded()
    }
}

fn parse(expanded: &[String]) -> Result<croner::Cron, croner::errors::CronError> {
    // With this rule `30 2,14 * * *` also names fixed times, which a clock change must not lose.
    CronParser::builder()
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .sloppy_ranges(true)
        .build()
        .parse(&expanded.join(" "))
}

/// The fields as they were written, or those that a nickname stands for.
fn split(expression: &str) -> Vec<String> {
    let text = Vec::from_iter(expression.split_whitespace()).join(" ").replace(", ", ",").replace(" ,", ",");
    let fields = match &*text.to_lowercase() {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ => &text,
    };
    fields.split_whitespace().map(str::to_owned).collect()
}

/// Names the first field that does not parse on its own.
fn fault(written: &[String]) -> Option<String> {
    if !matches!(written.len(), 5 | 6) {
        return Some(format!(
            "it has {} fields; give 5 (minute, hour, day of the month, month, day of the week), 6 \
             with seconds first, or one of @hourly, @daily, @weekly, @monthly and @yearly",
            written.len()
        ));
    }
    let (field, text) = Field::each(written).find(|(field, text)| {
        let alone =
            |other| if other == *field { field.expand(&field.numbered(text)) } else { "*".to_owned() };
        parse(&Field::ALL.map(alone)).is_err()
    })?;
    Some(format!("the {} {text:?} is wrong; use {}, and a step of 1 or more", field.name(), field.hint()))
}

/// Only Quartz needs the `?`, and it counts the week from Sunday as 1.
fn has_quartz_weekday(written: &[String]) -> bool {
    matches!(written, [.., day, _, weekday] if day == "?" && has_number(weekday))
}

/// Many machines have some zone files and lack others, such as the old names like `US/Eastern`.
fn find_zone(name: &str) -> Option<TimeZone> {
    TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name)).ok()
}

fn unknown_zone(name: &str) -> Error {
    Error::invalid(format!("time zone {name:?}"), "use an IANA name, such as \"Europe/Berlin\" or \"UTC\"")
}

impl Cron {
    pub(crate) fn new(expression: &str, zone: &str) -> Result<Self, Error> {
        let invalid = |reason: &str| Error::invalid(format!("cron expression {expression:?}"), reason);
        let written = split(expression);
        if let Some(reason) = fault(&written) {
            return Err(invalid(&reason));
        }
        let found = find_zone(&Vec::from_iter(zone.split_whitespace()).join("_"));
        let zone = found.as_ref().and_then(TimeZone::iana_name).ok_or_else(|| unknown_zone(zone))?;
        let numbered = Vec::from_iter(Field::each(&written).map(|(field, text)| field.numbered(text)));
        let cron = Self { expression: numbered.join(" "), zone: zone.to_owned() };
        if cron.calendar()?.next_after(Timestamp::default()).is_none() {
            return Err(invalid("it can never fire, because none of its months has that day of the month"));
        }
        if let Some(warning) = cron.warning() {
            tracing::warn!(expression, "{warning}");
        }
        if has_quartz_weekday(&written) {
            tracing::warn!(
                expression,
                "a numbered day of the week is a day later here than in Quartz, since 1 is Monday and not \
                 Sunday; write the day's name"
            );
        }
        Ok(cron)
    }

    /// Why it fires more often than its writer can have meant.
    pub(crate) fn warning(&self) -> Option<String> {
        let texts = Vec::from_iter(self.expression.split(' '));
        let (field, text) = Field::each(&texts).find(|(field, text)| field.has_wide_step(text))?;
        Some(format!(
            "the step of the {} {text:?} is wider than its field, so only its first value fires, each \
             time that comes round; use `Schedule::every` for an interval",
            field.name()
        ))
    }

    /// All six fields, in the one spelling of their meaning.
    fn expanded(&self) -> Vec<String> {
        let mut texts = Vec::from_iter(self.expression.split(' '));
        if texts.len() == 5 {
            texts.insert(0, "0");
        }
        Field::each(&texts).map(|(field, text)| field.expand(text)).collect()
    }

    pub(crate) fn calendar(&self) -> Result<Calendar, Error> {
        Ok(Calendar {
            pattern: parse(&self.expanded())
                .map_err(|cause| Error::invalid(format!("cron expression {:?}", self.expression), cause))?,
            zone: find_zone(&self.zone).ok_or_else(|| unknown_zone(&self.zone))?,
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
