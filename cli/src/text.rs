//! Reading text, and putting users' text, instants and counts into words.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use redrive::Timestamp;

/// An error and its causes. One of redrive's says all that there is, so its source is left out.
pub fn explain(error: &anyhow::Error) -> String {
    let mut causes = Vec::new();
    for cause in error.chain() {
        causes.push(cause.to_string());
        if cause.is::<redrive::Error>() {
            break;
        }
    }
    causes.join(": ")
}

/// The text in the file at `path`, or on standard input for `-`.
pub fn open(path: &Path) -> Result<impl BufRead + Send + use<>> {
    let bytes: Box<dyn Read + Send> = if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).with_context(|| format!("cannot read {path:?}"))?)
    };
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

/// Whether a terminal or a browser would obey `c` instead of showing it.
pub fn is_obeyed(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with escapes for what would be obeyed.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_obeyed(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// At most `chars` characters of `text`, and a mark if there were more.
pub fn shortened(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

const UNITS: [(&str, u128); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// Such as `7d` or `1h 30m`, to the millisecond.
pub fn exactly(duration: Duration) -> String {
    let (mut left, mut parts) = (duration.as_millis(), Vec::new());
    for (unit, millis) in UNITS {
        parts.extend((left >= millis).then(|| format!("{}{unit}", left / millis)));
        left %= millis;
    }
    if parts.is_empty() { "0s".to_owned() } else { parts.join(" ") }
}

/// Rounded to two units at most, such as `3d`, `2h 5m`, `1.5s` or `12ms`.
pub fn roughly(duration: Duration) -> String {
    let rounded_to =
        |unit: u64| exactly(Duration::from_secs(duration.as_secs().saturating_add(unit / 2) / unit * unit));
    match duration.as_millis() {
        0 => "<1ms".to_owned(),
        1..1000 => exactly(duration),
        millis @ 1000..10_000 if millis % 1000 >= 100 => {
            format!("{}.{}s", millis / 1000, millis % 1000 / 100)
        }
        1000..600_000 => rounded_to(1),
        600_000..172_800_000 => rounded_to(60),
        _ => rounded_to(3600),
    }
}

/// Such as `5m ago` or `in 3d`.
pub fn relative(time: Timestamp) -> String {
    let now = now();
    let amount = match now.since(time).max(time.since(now)).as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => roughly(Duration::from_mins((seconds + 30) / 60)),
    };
    if time > now { format!("in {amount}") } else { format!("{amount} ago") }
}

/// Such as `Mon 2027-01-04 08:00 JST`, with the seconds if it has any.
pub fn local(time: Timestamp, zone: &str) -> String {
    let zoned = jiff::Timestamp::from_microsecond(time.unix_micros()).and_then(|time| time.in_tz(zone));
    zoned.map_or(instant(time), |time| {
        time.strftime(if time.second() == 0 { "%a %F %H:%M %Z" } else { "%a %F %T %Z" }).to_string()
    })
}

/// To the millisecond, in a fixed width.
pub fn instant(time: Timestamp) -> String {
    jiff::Timestamp::from_microsecond(time.unix_micros())
        .map_or(time.to_string(), |time| format!("{time:.3}"))
}

/// Such as `1 attempt` or `3 attempts`.
pub fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}
