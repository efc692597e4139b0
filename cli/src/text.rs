//! Reading text, and putting users' text, instants and counts into words.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::SystemTime;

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

/// Such as `5m ago` or `in 3d`.
pub fn relative(time: Timestamp) -> String {
    let now = now();
    let amount = match now.since(time).max(time.since(now)).as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    if time > now { format!("in {amount}") } else { format!("{amount} ago") }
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
