//! Any spelling of a cron field fires at the values that plainly counting it out gives.

use std::collections::BTreeSet;

use chrono::{DateTime, Datelike, Timelike, Utc};
use fastrand::Rng;
use redrive::{Schedule, Timestamp};

use crate::app::*;

const MONTHS: [&str; 12] =
    ["jan", "Feb", "MARCH", "apr", "may", "june", "jul", "aug", "sept", "oct", "nov", "dec"];
const DAYS: [&str; 7] = ["sun", "Mon", "tues", "WED", "thu", "friday", "sat"];

/// The values of each field in order, and their names.
fn fields() -> [(Vec<u32>, &'static [&'static str]); 6] {
    [(0..60, &[][..]), (0..60, &[]), (0..24, &[]), (1..32, &[]), (1..13, &MONTHS), (0..7, &DAYS)]
        .map(|(values, names)| (values.collect(), names))
}

struct Field {
    text: String,
    values: BTreeSet<u32>,
}

impl Field {
    /// Only a day field that begins with a lone `*` leaves the choice of days to the other.
    fn is_any(&self) -> bool {
        self.text.split(',').next() == Some("*")
    }

    fn as_list(&self) -> String {
        if self.is_any() {
            return "*".to_owned();
        }
        Vec::from_iter(self.values.iter().map(u32::to_string)).join(",")
    }
}

fn entry(rng: &mut Rng, all: &[u32], names: &[&str], wildcards: bool) -> (String, Vec<u32>) {
    let is_week = all.len() == 7;
    // Low values are likelier, since Sunday and the hours of clock changes are among them.
    let place = |rng: &mut Rng| if rng.bool() { rng.usize(..3) } else { rng.usize(..all.len()) };
    let spell = |rng: &mut Rng, place: usize| match rng.u8(..4) {
        0 if !names.is_empty() => names[place].to_owned(),
        1 if is_week && place == 0 => "7".to_owned(),
        2 => format!("{:02}", all[place]),
        _ => all[place].to_string(),
    };
    let (mut from, mut to) = (place(rng), place(rng));
    if names.is_empty() && from > to {
        (from, to) = (to, from);
    }
    let (first, last) = (spell(rng, from), spell(rng, to));
    let (span, length) = match rng.u8(..5) {
        0 => return (first, vec![all[from]]),
        1 if wildcards => {
            from = 0;
            ("*".to_owned(), all.len())
        }
        _ if is_week && from == 0 && first != "7" && last == "7" => (format!("{first}-7"), 8),
        _ => (format!("{first}-{last}"), (all.len() + to - from) % all.len() + 1),
    };
    let counted = all.iter().copied().cycle().skip(from).take(length);
    match rng.usize(..3) {
        0 => (span, counted.collect()),
        scale => {
            let step = rng.usize(1..=[0, 3, 2 * all.len()][scale]);
            (format!("{span}/{step}"), counted.step_by(step).collect())
        }
    }
}

fn field(rng: &mut Rng, all: &[u32], names: &[&str], wildcards: bool) -> Field {
    let entries = (0..[1, 1, 2, 3][rng.usize(..4)]).map(|_| entry(rng, all, names, wildcards));
    let (texts, values): (Vec<_>, Vec<_>) = entries.unzip();
    Field { text: texts.join(","), values: values.into_iter().flatten().collect() }
}

/// The ticks in UTC, found by looking at each day and each time of day.
fn counted_out(fields: &[Field; 6], from: Timestamp, count: usize) -> Vec<Timestamp> {
    let [seconds, minutes, hours, days, months, weekdays] = fields;
    let on_the_day = |midnight: &Timestamp| {
        let date = DateTime::<Utc>::from(*midnight);
        assert_eq!(date.num_seconds_from_midnight(), 0);
        let by_day = days.values.contains(&date.day());
        let by_weekday = weekdays.values.contains(&date.weekday().num_days_from_sunday());
        let matches =
            if days.is_any() || weekdays.is_any() { by_day && by_weekday } else { by_day || by_weekday };
        matches && months.values.contains(&date.month())
    };
    let mut ticks = Vec::new();
    for midnight in (0..366 * 4 * count as u32).map(|day| from + DAY * day).filter(on_the_day) {
        for hour in &hours.values {
            for minute in &minutes.values {
                let start = midnight + HOUR * *hour + MINUTE * *minute;
                let times = seconds.values.iter().map(|second| start + SECOND * *second);
                ticks.extend(times.filter(|tick| *tick > from));
                if ticks.len() >= count {
                    ticks.truncate(count);
                    return ticks;
                }
            }
        }
    }
    ticks
}

fn fixed(text: &str, values: impl IntoIterator<Item = u32>) -> Field {
    Field { text: text.to_owned(), values: values.into_iter().collect() }
}

fn daily_at_half_past_two() -> [Field; 6] {
    let times = [("0", 0..1), ("30", 30..31), ("2", 2..3), ("*", 1..32), ("*", 1..13), ("*", 0..7)];
    times.map(|(text, values)| fixed(text, values))
}

fn text_of(fields: &[Field; 6], spell: impl Fn(&Field) -> String) -> String {
    fields.each_ref().map(spell).join(" ")
}

#[test]
fn an_expression_fires_at_the_times_that_its_fields_count_out() {
    let (mut rng, all) = (Rng::with_seed(14), fields());
    for _ in 0..1500 {
        // With few fields changed at once, the first ticks show every value of each.
        let mut fields = daily_at_half_past_two();
        for place in [rng.usize(..6), rng.usize(3..6)] {
            fields[place] = field(&mut rng, &all[place].0, all[place].1, true);
        }
        let (text, from) =
            (text_of(&fields, |field| field.text.clone()), at("01-01 00:00") + DAY * rng.u32(..365));
        match Schedule::cron(&text, "UTC") {
            Ok(schedule) => assert_eq!(schedule.upcoming(from, 40), counted_out(&fields, from, 40), "{text}"),
            Err(error) => assert_eq!(counted_out(&fields, from, 1), [], "{error}"),
        }
    }
}

#[test]
fn an_expression_meets_a_clock_change_as_the_list_of_its_values_does() {
    let changes = [
        ("Europe/Berlin", "03-27 22:00"),
        ("Europe/Berlin", "10-30 22:00"),
        ("Australia/Lord_Howe", "10-02 13:00"),
        ("America/Havana", "03-14 03:00"),
    ];
    let (mut rng, all) = (Rng::with_seed(10), fields());
    for _ in 0..300 {
        let mut fields = daily_at_half_past_two();
        for place in [rng.usize(..3), 2] {
            // A wildcard in the minute or the hour has a rule of its own.
            fields[place] = field(&mut rng, &all[place].0, &[], place == 0);
        }
        let (text, list) = (text_of(&fields, |field| field.text.clone()), text_of(&fields, Field::as_list));
        let (zone, from) = changes[rng.usize(..changes.len())];
        let ticks = |text: &str| Schedule::cron(text, zone).unwrap().upcoming(at(from), 20);
        assert_eq!(ticks(&text), ticks(&list), "{text} in {zone} from {from}");
    }
}
